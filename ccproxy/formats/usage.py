"""Parse the API's usage object, as it appears in responses and transcripts."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ccproxy.formats.json_utils import as_object, as_objects, as_text
from ccproxy.models import Json, Usage

# These passes are billed, but excluded from the top-level counts.
_SEPARATE_PASSES = {"compaction": "compaction", "advisor_message": "advisor"}
_DECLINED_ATTEMPT = "declined attempt"
# A refusal before any output is free in every other category.
_BILLED_REFUSAL_CATEGORIES = ("bio", "frontier_llm", "reasoning_extraction")

# A count outside this range is corrupt, and would overflow a sum.
type Count = Annotated[int, Meta(ge=0, le=2**40)] | None


class _CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: Count = None


class _ServerToolUse(Struct, gc=False):
    web_search_requests: Count = None
    web_fetch_requests: Count = None
    code_execution_requests: Count = None


class _OutputDetails(Struct, gc=False):
    thinking_tokens: Count = None


class RawUsage(Struct, gc=False):
    """The fields are in the API's order, which decodes fastest."""

    input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_read_input_tokens: Count = None
    output_tokens: Count = None
    output_tokens_details: _OutputDetails | None = None
    server_tool_use: _ServerToolUse | None = None
    cache_creation: _CacheCreation | None = None
    inference_geo: str | None = None
    iterations: "list[RawUsage] | None" = None
    speed: str | None = None
    type: str | None = None
    model: str | None = None


def convert_raw_usage(raw: RawUsage) -> Usage:
    """Convert `raw`, treating every refusal as billed. Apply `waive_free_refusals` if `may_be_refused`."""
    usage = _convert_single_pass(raw)
    if raw.iterations and len(raw.iterations) > 1:
        return _apply_iterations(usage, raw.iterations)
    if tools := raw.server_tool_use:
        run_count = (
            usage.web_searches + (tools.web_fetch_requests or 0) + (tools.code_execution_requests or 0)
        )
        if run_count:
            return replace_first_pass(usage, _estimate_first_pass(usage, run_count + 1))
    return usage


def parse_usage(value: object) -> Usage | None:
    try:
        return convert_raw_usage(msgspec.convert(value, RawUsage, strict=False)) if value else None
    except (msgspec.ValidationError, RecursionError):
        return None


def parse_message_usage(message: Json) -> Usage | None:
    """Return the billed usage of a complete reply."""
    usage = parse_usage(message.get("usage"))
    if usage and may_be_refused(usage, as_text(message.get("stop_reason"))):
        return waive_free_refusals(usage, message)
    return usage


def may_be_refused(usage: Usage, stop_reason: str | None) -> bool:
    return stop_reason == "refusal" or len(usage.extra) > 0


def waive_free_refusals(usage: Usage, message: Json) -> Usage:
    """Waive each attempt that was refused before any output, unless its category is a billed one."""
    declined_models = dict.fromkeys(
        model for model, pass_usage in usage.extra if pass_usage.kind == _DECLINED_ATTEMPT
    )
    # A fallback block follows each declined attempt, but may use a different name for its model.
    fallback_blocks = [
        block for block in as_objects(message.get("content")) if block.get("type") == "fallback"
    ]
    categories = {
        model: as_object(block.get("trigger")).get("category")
        for model, block in zip(declined_models, fallback_blocks, strict=False)
    }
    extra = []
    for model, pass_usage in usage.extra:
        is_declined = pass_usage.kind == _DECLINED_ATTEMPT
        is_pass_waived = is_declined and _is_free_refusal(pass_usage, categories.get(model))
        extra.append((model, replace(pass_usage, is_waived=is_pass_waived)))
    category = as_object(message.get("stop_details")).get("category")
    is_waived = message.get("stop_reason") == "refusal" and _is_free_refusal(usage, category)
    return replace(usage, extra=tuple(extra), is_waived=is_waived)


def replace_first_pass(usage: Usage, first_pass: Usage) -> Usage:
    return replace(usage, context=first_pass.context, first_pass=first_pass)


def _is_free_refusal(refused: Usage, category: object) -> bool:
    return not refused.output and category not in _BILLED_REFUSAL_CATEGORIES


def _convert_single_pass(raw: RawUsage) -> Usage:
    uncached_tokens = raw.input_tokens or 0
    read_tokens = raw.cache_read_input_tokens or 0
    write_tokens = raw.cache_creation_input_tokens or 0
    write_1h_tokens = 0
    if raw.cache_creation and (logged_1h_tokens := raw.cache_creation.ephemeral_1h_input_tokens):
        write_1h_tokens = logged_1h_tokens if logged_1h_tokens < write_tokens else write_tokens
    return Usage(
        uncached_tokens,
        read_tokens,
        write_tokens - write_1h_tokens,
        write_1h_tokens,
        raw.output_tokens or 0,
        uncached_tokens + read_tokens + write_tokens,
        (raw.server_tool_use.web_search_requests or 0) if raw.server_tool_use else 0,
        raw.speed == "fast",
        raw.inference_geo == "us",
        (),
        raw.output_tokens_details.thinking_tokens if raw.output_tokens_details else None,
    )


def _apply_iterations(usage: Usage, iterations: list[RawUsage]) -> Usage:
    has_fallback = any(iteration.type == "fallback_message" for iteration in iterations)
    final_model = iterations[-1].model
    extra: list[tuple[str | None, Usage]] = []
    first_pass = None
    for iteration in iterations:
        is_declined = has_fallback and iteration.type == "message" and iteration.model != final_model
        kind = _DECLINED_ATTEMPT if is_declined else _SEPARATE_PASSES.get(iteration.type or "")
        pass_usage = replace(_convert_single_pass(iteration), kind=kind, us_only=usage.us_only)
        if kind:
            extra.append((iteration.model, pass_usage))
        if kind in (None, "compaction"):
            first_pass = first_pass or pass_usage
    usage = replace(usage, extra=tuple(extra))
    return (
        replace_first_pass(usage, first_pass) if first_pass and first_pass.context != usage.context else usage
    )


def _estimate_first_pass(total: Usage, pass_count: int) -> Usage:
    """Estimate the first pass from the sum of all passes.

    Each pass reads the prompt and the results so far, which the API caches for five minutes.
    """
    mean_context = total.context // pass_count
    context = max(mean_context - total.cache_write_5m // 2, mean_context // 2)
    write_1h_tokens = min(total.cache_write_1h, context)
    read_tokens = min(total.cache_read, context - write_1h_tokens)
    uncached_tokens = min(total.input, context - write_1h_tokens - read_tokens)
    write_5m_tokens = context - write_1h_tokens - read_tokens - uncached_tokens
    return Usage(
        uncached_tokens, read_tokens, write_5m_tokens, write_1h_tokens, context=context, estimated=True
    )
