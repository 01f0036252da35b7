"""Describe one call's request and its blocks, for the terminal and the web app."""

import json
from collections.abc import Sequence

from ccproxy.schemas.call import (
    UNLOGGED_BASELINE,
    UNLOGGED_INJECTION,
    BlockInjection,
    CacheState,
    CallDetail,
    Exclusion,
    Limitation,
    RequestBlock,
    Section,
)
from ccproxy.views.formatting import (
    UNKNOWN,
    format_cost,
    format_count,
    format_number,
    format_usd,
    to_single_line,
)
from ccproxy.views.messages import labels
from ccproxy.views.messages.cache import describe_miss, describe_unused_reason

SECTION_TITLES: dict[Section, str] = {
    "tools": "Tools",
    "system": "System prompt",
    "messages": "Messages",
    "reply": "Reply",
}
BOUNDARY_NOTE = "The API measures the cache's token counts. Their positions are inferred from those counts."
_SOURCE_LABELS = {"wire": "captured", "transcript": "from the transcript", None: "without text"}
_LIMITATIONS: dict[Limitation, str] = {
    "transcript_only": "This is what the transcript shows, not the request as it was sent: the client logs "
    "only some of the parameters, injections and wrappers. To see all of a request, use `ccproxy run`.",
    "pruned": "This call was captured, but `ccproxy prune` has removed its request.",
    "no_text": "No text of this request is available: it was not logged, or only its metrics are archived.",
    "redacted": "This is a redacted export, which has the metrics of each call but no text.",
    "thread": "This request continues a message thread, and sent only its last messages. The earlier ones "
    "are rebuilt from the previous requests and replies.",
    "partial_thread": "The start of its message thread was not captured, so those tokens are unexplained.",
    "server_compaction": "The API replaces the messages before a compaction block with that block, so they "
    "are not listed.",
    "copied": "Another session made this call, and its cost is counted there.",
    "overcounted": "The blocks far exceed the context that the API measured, so their counts are unreliable.",
}
_EXCLUSIONS: dict[Exclusion, str] = {
    "deferred": "deferred: counted where it is loaded",
    "billing_header": "billing header: not part of the prompt",
    "earlier_thinking": "dropped by the API: thinking of an earlier turn",
    "expired_turn": "dropped by the API: its turn has ended",
}
_TYPE_LABELS = {
    "tool_use": "call",
    "tool_result": "result",
    UNLOGGED_BASELINE: "not logged",
    UNLOGGED_INJECTION: "not logged",
}
_MISSING_TEXTS = {
    UNLOGGED_BASELINE: "The transcript lacks the system prompt and the tools.",
    UNLOGGED_INJECTION: "Only the growth of the prompt shows this text.",
    "thinking": "The API did not return this thinking.",
    "redacted_thinking": "The API did not return this thinking.",
}


def add_call_messages(detail: CallDetail) -> CallDetail:
    detail.notes = [_LIMITATIONS[limitation] for limitation in detail.limitations]
    return detail


def list_call_facts(detail: CallDetail) -> list[str]:
    call = detail.call
    facts = [to_single_line(call.model or "unknown model", 60), _SOURCE_LABELS[detail.source]]
    if call.side:
        facts.append(f"side call: {to_single_line(call.side, 40)}")
    return facts + [f"after a {event}" for event in call.after]


def summarize_call(detail: CallDetail) -> str:
    call = detail.call
    sentences = [f"This call failed: {to_single_line(call.error).rstrip('.')}."] if call.error else []
    if cache := detail.cache:
        sentences.append(
            f"It sent {format_number(call.context_tokens)} tokens: {cache.read_tokens:,} read from the "
            f"cache, {cache.written_tokens:,} written to it and {cache.uncached_tokens:,} uncached."
        )
    elif call.context_tokens:
        sentences.append(f"It sent {call.context_tokens:,} tokens.")
    else:
        sentences.append("The API reported no size for its prompt.")
    if call.injected_tokens:
        sentences.append(f"Of the prompt, {format_injected_tokens(detail)} tokens are injections.")
    if call.is_billed and "copied" not in detail.limitations:
        cost = "is unknown" if call.cost_usd is None else f"was {format_call_cost(detail)}"
        sentences.append(f"Its cost {cost}.")
    return " ".join(sentences)


def format_call_cost(detail: CallDetail) -> str:
    return format_cost(detail.call.cost_usd, detail.has_partial_output)


def format_injected_tokens(detail: CallDetail) -> str:
    is_estimated = any(injection.estimated for block in detail.blocks for injection in block.injections)
    return format_number(detail.call.injected_tokens, is_estimated)


def format_output_tokens(detail: CallDetail) -> str:
    tokens = format_number(detail.call.output_tokens)
    return f"≥ {tokens}" if detail.has_partial_output else tokens


def describe_cache_loss(detail: CallDetail) -> str | None:
    """Describe the call's cache miss, or else the prefix that it could have read from the cache."""
    if miss := detail.cache_miss:
        loss = f"{miss.tokens:,} tokens were paid for again, {format_usd(miss.extra_cost_usd)} extra"
        return f"Cache miss: {loss}. {describe_miss(miss)}"
    return describe_unused_reason(detail.unused_cache) if detail.unused_cache else None


def describe_reconciliation(detail: CallDetail) -> str | None:
    """Say how the blocks add up to the measured prompt."""
    if not detail.blocks:
        return None
    counts = f"{format_token_sum(detail.blocks)} tokens in blocks + {detail.framing_tokens:,} of API framing"
    unexplained_tokens = detail.call.unexplained_tokens
    if unexplained_tokens is None:
        return f"{counts}. No measured size confirms them."
    remainder = "+ {:,} unexplained" if unexplained_tokens >= 0 else "- {:,} overcounted"
    return f"{counts} {remainder.format(abs(unexplained_tokens))} = {detail.call.context_tokens:,} measured."


def describe_reply(detail: CallDetail) -> str:
    stop_reason = to_single_line(detail.stop_reason or UNKNOWN, 40)
    return f"{format_output_tokens(detail)} output tokens · stop reason: {stop_reason}"


def describe_cache_starts(detail: CallDetail) -> dict[int, str]:
    """Return a label for each range of the cache, by the index of its first block."""
    if not detail.cache:
        return {}
    read_label = f"Read from the cache: {detail.cache.read_tokens:,} tokens"
    labels_by_state: dict[CacheState, str] = {
        "read": f"{read_label} from here",
        "partly_read": f"{read_label}, ending in this block",
        "written": f"Written to the cache: {detail.cache.written_tokens:,} tokens from here",
        "uncached": f"Uncached: {detail.cache.uncached_tokens:,} tokens from here",
    }
    first_indexes = {block.cache: block.index for block in reversed(detail.blocks) if block.cache}
    if "partly_read" in first_indexes:
        labels_by_state["written"] = labels_by_state["written"].replace("from here", "from that point")
    return {index: f"{labels_by_state[state]} (inferred)" for state, index in first_indexes.items()}


def format_token_sum(blocks: Sequence[RequestBlock]) -> str:
    """Format the tokens of `blocks`, which may be only one."""
    if any(block.tokens is None for block in blocks) and not any(block.tokens for block in blocks):
        return UNKNOWN
    is_estimated = any(block.basis == "estimated" and block.tokens for block in blocks)
    tokens = format_number(sum(block.tokens or 0 for block in blocks), is_estimated)
    is_lower_bound = any(block.is_lower_bound or block.tokens is None for block in blocks)
    if is_lower_bound and tokens == "0":
        return UNKNOWN
    return f"≥ {tokens}" if is_lower_bound else tokens


def summarize_blocks(blocks: Sequence[RequestBlock]) -> str:
    return f"{format_count(len(blocks), 'block')} · {format_token_sum(blocks)} tokens"


def format_block_label(block: RequestBlock) -> str:
    name = to_single_line(block.name or "", 80)
    type_label = _TYPE_LABELS.get(block.type) or to_single_line(block.type.replace("_", " "), 40)
    if block.section == "tools":
        return name
    if name:
        return f"{name} {type_label}"
    return to_single_line(block.role or "system", 20) if block.type == "text" else type_label


def format_block_position(block: RequestBlock) -> str:
    if block.transcript_line:
        return f"line {block.transcript_line}"
    return (
        "" if block.message_index is None or block.type == UNLOGGED_INJECTION else f"[{block.message_index}]"
    )


def list_block_notes(block: RequestBlock) -> list[str]:
    notes = [_EXCLUSIONS[block.exclusion]] if block.exclusion else []
    if block.is_error:
        notes.append("error")
    if len(block.images) == 1:
        notes.append("image {}×{}".format(*block.images[0]))
    elif block.images:
        notes.append(format_count(len(block.images), "image"))
    if block.pdf_pages:
        notes.append(format_count(block.pdf_pages, "PDF page"))
    if block.loaded_tools:
        notes.append(f"loads {to_single_line(', '.join(block.loaded_tools))}")
    return notes


def describe_missing_text(block: RequestBlock) -> str:
    default_text = "The transcript lacks this text." if block.injections else "No text."
    return _MISSING_TEXTS.get(block.type, default_text)


def format_breakpoint(block: RequestBlock) -> str:
    return f"cache_control {to_single_line(block.cache_control or '', 10)}"


def list_injection_facts(injection: BlockInjection, call_number: int) -> list[str]:
    """Return the size of `injection`, when it entered, and its transcript line."""
    if injection.is_continuation:
        return ["continued"]
    facts = [f"{format_number(injection.tokens, injection.estimated)} tokens"]
    if injection.call == call_number:
        facts.append("new")
    if injection.repeat:
        facts.append("repeat")
    return [*facts, labels.format_transcript_location(injection)]


def format_parameter_value(value: object) -> str:
    if value is None:
        return "(not set)"
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply)"
