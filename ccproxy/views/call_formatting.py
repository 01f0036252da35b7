"""Format calls and their context for both the HTML pages and the live view."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import or_

from ccproxy.client.injection_prefixes import UNLOGGED
from ccproxy.schemas.overcount import is_overcounted
from ccproxy.schemas.session import Agent, CallReport, Injection, Message
from ccproxy.views.formatting import UNKNOWN, format_duration, format_number, format_percent, to_single_line
from ccproxy.views.messages.triggers import describe_trigger

CONTEXT_CATEGORIES = ("baseline", "injected", "conversation", "thinking", "unexplained")


def get_context_sizes(call: CallReport) -> dict[str, int | None]:
    """Return the token count of each context category. "unexplained" includes any unknown category.

    Thinking is subtracted from the conversation. It is unknown in an export that does not separate it.
    """
    conversation_tokens = call.conversation_tokens and call.conversation_tokens - (call.thinking_tokens or 0)
    token_counts = (
        call.baseline_tokens,
        call.injected_tokens,
        conversation_tokens,
        call.thinking_tokens,
        call.unexplained_tokens,
    )
    return dict(zip(CONTEXT_CATEGORIES, token_counts, strict=True))


def has_unreliable_split(call: CallReport) -> bool:
    return is_overcounted(call.context_tokens, call.unexplained_tokens)


def format_context_sizes(
    call: CallReport, is_injected_estimated: bool = False, is_thinking_estimated: bool = False
) -> dict[str, str]:
    """Format the token count of each context category.

    The caller says whether injections and thinking are estimates, because `call` does not record that.
    """
    if has_unreliable_split(call):
        return dict.fromkeys(CONTEXT_CATEGORIES, UNKNOWN)
    estimated = {
        "baseline": call.baseline_estimated,
        "injected": is_injected_estimated,
        "thinking": is_thinking_estimated,
    }
    return {
        name: format_number(size, bool(size and estimated.get(name)))
        for name, size in get_context_sizes(call).items()
    }


def get_estimate_flags(messages: Iterable[Message]) -> list[bool]:
    """Return for each message whether its calls paid for an estimated injection, new or carried."""
    return list(accumulate((message.estimated for message in messages), or_))


def get_stack_offsets(call: CallReport) -> list[int]:
    """Return each context category's end offset, clamped to the measured size, which counts can exceed."""
    ends = []
    end = 0
    for size in get_context_sizes(call).values():
        end = min(end + max(0, size or 0), call.context_tokens or 0)
        ends.append(end)
    return ends


def format_cache_hit_rate(call: CallReport) -> str:
    total_input_tokens = (
        (call.input_tokens or 0) + (call.cache_read_tokens or 0) + (call.cache_write_tokens or 0)
    )
    return format_percent(call.cache_read_tokens, total_input_tokens)


def format_latency(call: CallReport) -> str:
    return UNKNOWN if call.seconds is None else format_duration(call.seconds)


def get_call_notes(call: CallReport) -> list[str]:
    """Return notes on what distinguishes `call`, the most severe first."""
    notes = []
    if call.error:
        notes.append(f"failed: {to_single_line(call.error)}")
    if has_unreliable_split(call):
        notes.append("split unreliable")
    if trigger := describe_trigger(call):
        notes.append(trigger)
    notes += [f"after a {event}" for event in call.after]
    if call.side:
        notes.append(f"side call: {to_single_line(call.side, 40)}")
    tools = [f"{name} ×{count}" if count > 1 else name for name, count in Counter(call.tools_called).items()]
    if tools:
        notes.append(to_single_line(", ".join(tools)))
    return notes


def describe_missing_text(injection: Injection) -> str:
    reason = (
        "it is inferred from the growth of the prompt" if injection.kind == UNLOGGED else "it was not stored"
    )
    return f"No text: {reason}."


def group_agents_by_parent[A: Agent](agents: Sequence[A]) -> dict[str | None, list[A]]:
    """Group `agents` by parent id. The key None has the main agent's children and the orphaned agents."""
    children: defaultdict[str | None, list[A]] = defaultdict(list)
    seen_ids: set[str] = set()
    for agent in agents:
        children[agent.parent_id if agent.parent_id in seen_ids else None].append(agent)
        seen_ids.add(agent.agent_id)
    return dict(children)
