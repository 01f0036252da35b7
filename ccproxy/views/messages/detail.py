"""The sentences of one message's or one agent's detail."""

from collections import Counter
from collections.abc import Mapping

from ccproxy.client.tools import SHELL_TOOLS
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.detail import (
    AgentDetail,
    AgentStatus,
    CostPart,
    Detail,
    compute_context_range,
    has_missing_calls,
)
from ccproxy.schemas.session import CallReport
from ccproxy.schemas.tool_groups import ToolGroup
from ccproxy.views.formatting import (
    UNKNOWN,
    format_cost,
    format_count,
    format_duration,
    format_percent,
    format_usd,
    to_single_line,
)
from ccproxy.views.messages.cache import describe_miss
from ccproxy.views.messages.omissions import format_total
from ccproxy.views.messages.profile import format_compact_number
from ccproxy.views.messages.triggers import describe_untyped_calls

_MIN_PART_SHARE = 0.001
_OUTCOME_VERBS: dict[AgentStatus, str] = {
    "completed": "returned",
    "failed": "failed",
    "stopped": "was stopped",
    "unknown": "returned",
}
_TOOL_STAT_NOUNS = {
    "reads": ("read", "reads"),
    "searches": ("search", "searches"),
    "commands": ("command", "commands"),
    "edits": ("edit", "edits"),
    "other_calls": ("other call", "other calls"),
    "lines_added": ("line added", "lines added"),
    "lines_removed": ("line removed", "lines removed"),
}


def list_heading_parts(detail: Detail) -> list[str]:
    if detail.message:
        title = f"Message {detail.message.index} {_quote(detail.message.prompt, 24, detail.redacted)}"
    else:
        assert detail.agent
        agent = detail.agent.agent
        title = f"Agent {to_single_line(agent.agent_id, 40)} {_quote(agent.description, 40)}"
    parts = [title.rstrip()]
    if detail.calls:
        parts.append(_format_calls(detail))
    elif detail.message:
        parts.append("no calls")
    return [*parts, format_detail_cost(detail) or "cost unknown"]


def format_detail_cost(detail: Detail) -> str | None:
    if detail.cost_usd is not None:
        return format_total(detail.cost_usd, detail)
    if detail.estimated_cost_usd is not None:
        return format_usd(detail.estimated_cost_usd, estimated=True)
    return None


def describe_detail(detail: Detail) -> str:
    """Return the sentences that say what the message or agent cost, and why."""
    noun = "message" if detail.message else "agent"
    cost = format_detail_cost(detail)
    if detail.calls:
        outcome = f"and cost {cost}" if cost else "whose cost is unknown"
        return f"This {noun} made {_format_calls(detail)}, {outcome}. {describe_largest_part(detail)}".strip()
    if detail.message and not detail.agents:
        return "This message made no calls in this session."
    outcome = f"It cost {cost}" if cost else "Its cost is unknown"
    return f"No transcript or capture has the calls of this {noun}. {outcome}."


def _format_calls(detail: Detail) -> str:
    agents = [row.agent for row in ([detail.agent] if detail.agent else detail.agents)]
    prefix = "≥ " if has_missing_calls(detail.omissions, agents) else ""
    calls = prefix + format_count(len(detail.calls), "call")
    if not detail.context:
        return calls
    sizes = map(_format_tokens, (detail.context.min_tokens, detail.context.max_tokens))
    return f"{calls} at {' to '.join(dict.fromkeys(sizes))} of context"


def format_call_count(count: int, is_lower_bound: bool) -> str:
    return f"{'≥ ' if is_lower_bound else ''}{count:,}"


def format_peak_context(calls: list[CallReport], is_lower_bound: bool = False) -> str:
    if context := compute_context_range(calls):
        return f"{'≥ ' if is_lower_bound else ''}{_format_tokens(context.max_tokens)}"
    return UNKNOWN if calls else ""


def _format_tokens(tokens: int) -> str:
    return format_compact_number(tokens).replace(" ", "")


def _quote(text: str | None, limit: int, is_redacted: bool = False) -> str:
    return f'"{to_single_line(text, limit)}"' if text and not is_redacted else ""


def list_significant_parts(detail: Detail) -> list[CostPart]:
    """Return the parts, except negligible ones such as the few uncached tokens of every call."""
    min_cost = _MIN_PART_SHARE * (detail.cost_usd or 0.0)
    return [part for part in detail.parts if part.cost_usd >= min_cost or part.misses or part.is_lower_bound]


def describe_largest_part(detail: Detail) -> str:
    """Return a sentence on the most expensive part, or an empty string if no cost is known."""
    if not detail.parts:
        return ""
    part = detail.parts[0]
    share = format_percent(part.cost_usd, detail.cost_usd, part.basis == "estimated")
    scope = "its known cost" if detail.is_lower_bound else "its cost"
    description = describe_part(part).removesuffix(".")
    return f"The largest part of {scope}, {format_part_cost(part)} ({share}), paid for {description}."


def format_part_cost(part: CostPart) -> str:
    if part.is_lower_bound:
        return format_cost(part.cost_usd, is_lower_bound=True)
    return format_usd(part.cost_usd, part.basis == "estimated")


def describe_part(part: CostPart) -> str:
    calls = format_count(part.calls, "call")
    tokens = "1 token" if part.tokens == 1 else f"{_format_tokens(part.tokens)} tokens"
    if part.kind == "cache_miss":
        cause = describe_miss(part.misses[0])
        if part.calls == 1:
            return f"a cache miss of {tokens}, at call {part.misses[0].call}: {cause}"
        return f"{part.calls:,} cache misses of {tokens} in total. The largest: {cause}"
    return {
        "context": f"resending the context in {calls}",
        "cache_write": f"writing {tokens} to the cache",
        "uncached_input": f"{tokens} of uncached input",
        "output": f"{tokens} of output",
        "fees": "web searches and other server-side work",
        "side_calls": f"{calls} that Claude Code made for its own tasks",
        "not_itemized": f"{calls} that the export does not itemize",
    }[part.kind]


def list_triggers(detail: Detail) -> list[str]:
    return list(filter(None, [_describe_prompted_calls(detail), *describe_untyped_calls(detail.calls)]))


def _describe_prompted_calls(detail: Detail) -> str | None:
    """Count the calls that a prompt caused. `describe_untyped_calls` describes the others."""
    prompted_count = sum(call.trigger == "prompt" for call in detail.calls)
    if not prompted_count:
        return None
    if prompted_count == len(detail.calls):
        return "your prompt"
    costs = (call.cost_usd for call in detail.calls if call.trigger == "prompt" and call.is_billed)
    return f"your prompt · {format_count(prompted_count, 'call')} · {format_usd(sum_known_costs(costs))}"


def rank_tool_groups(groups: list[ToolGroup]) -> list[ToolGroup]:
    """Sort `groups` by size. Failures and repeats add to it, since they show what went wrong."""
    return sorted(groups, key=lambda group: -(group.count + (group.failures or 0) + (group.repeats or 0)))


def describe_tool_group(group: ToolGroup, file_names: Mapping[str, str]) -> str:
    """Describe `group`. `file_names` maps paths to shorter names."""
    label = f"{group.count:,}× {to_single_line(group.name, 60)}"
    if group.subject:
        subject = to_single_line(file_names.get(group.subject, group.subject), 60)
        label += f" `{subject}`" if group.name in SHELL_TOOLS else f" {subject}"
    parts = [label]
    if group.failures == group.count:
        parts.append("all failed" if group.count > 1 else "failed")
    elif group.failures:
        parts.append(f"{group.failures:,} failed")
    if group.repeats:
        parts.append(format_count(group.repeats, "repeat"))
    return ", ".join(parts)


def summarize_tool_groups(groups: list[ToolGroup]) -> str:
    """Count the calls of `groups` by tool alone."""
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.name] += group.count
    names = [f"{count:,}× {to_single_line(name, 40)}" for name, count in counts.most_common(3)]
    ellipsis = ", …" if len(counts) > len(names) else ""
    return f"and {counts.total():,} more: {', '.join(names)}{ellipsis}"


def describe_recorded_work(detail: AgentDetail) -> list[str]:
    """Describe what the parent's transcript records of an agent whose tool calls are unknown."""
    parts = [] if detail.agent.tool_calls is None else [format_count(detail.agent.tool_calls, "tool call")]
    return parts + [
        format_count(count, *_TOOL_STAT_NOUNS[name]) for name, count in detail.tool_stats.items() if count
    ]


def format_agent_line(detail: AgentDetail) -> str:
    agent = detail.agent
    name = _quote(agent.description, 36) or to_single_line(agent.agent_type or "", 36)
    parts = [f"{to_single_line(agent.agent_id, 40)} {name}".rstrip()]
    if detail.calls is None:
        estimate = agent.estimated_cost_usd
        parts += [
            "no transcript",
            "cost unknown" if estimate is None else format_usd(estimate, estimated=True),
        ]
    else:
        parts += [format_count(detail.calls, "call"), format_cost(detail.cost_usd, agent.is_lower_bound)]
    return " · ".join(parts)


def get_result_title(detail: AgentDetail) -> str:
    return {"failed": "Failed", "stopped": "Stopped"}.get(detail.status, "Returned")


def describe_outcome(detail: AgentDetail, limit: int) -> str | None:
    """Return None if neither the result nor a failure is known."""
    if detail.result or detail.status in ("failed", "stopped"):
        return f"{_OUTCOME_VERBS[detail.status]} {_quote(detail.result, limit)}".rstrip()
    return None


def summarize_agent_work(detail: AgentDetail, file_names: Mapping[str, str]) -> list[str]:
    """Describe the agent's two largest groups of tool calls, and its outcome."""
    groups = rank_tool_groups(detail.tool_groups or [])[:2]
    work = [describe_tool_group(group, file_names) for group in groups] or describe_recorded_work(detail)[:1]
    return list(filter(None, [*work, describe_outcome(detail, 60)]))


def list_origin_parts(detail: AgentDetail) -> list[str]:
    agent = detail.agent
    parts = [to_single_line(text, 40) for text in (agent.agent_type, agent.model or "unknown model") if text]
    parent = f" by agent {to_single_line(agent.parent_id, 40)}" if agent.parent_id else ""
    parts.append(f"started in message {agent.message}{parent}")
    if agent.seconds is not None:
        parts.append(format_duration(agent.seconds))
    if agent.calls is None and agent.final_tokens is not None:
        parts.append(f"ended at {_format_tokens(agent.final_tokens)} of context")
    return parts


def format_agents_total(agents: list[AgentDetail], noun: str) -> str:
    """Return a phrase such as "20 nested agents · 64 calls · $1.42"."""
    parts = [format_count(len(agents), noun)]
    known_agents = [detail for detail in agents if detail.calls is not None]
    if known_agents:
        cost = sum_known_costs(detail.cost_usd for detail in known_agents)
        parts.append(format_count(sum(detail.calls or 0 for detail in known_agents), "call"))
        parts.append(format_cost(cost, any(detail.agent.is_lower_bound for detail in agents)))
    if missing_count := len(agents) - len(known_agents):
        parts.append(f"{missing_count:,} with no transcript" if known_agents else "no transcript")
    return " · ".join(parts)
