"""Estimate usage that was never logged, without a tokenizer. docs/tokens.md gives the accuracy."""

import math

from ccproxy.client.model_ids import get_model_generation
from ccproxy.formats.reply_size import MAX_PLACEHOLDER_TOKENS
from ccproxy.models import Call, ReplySize, Usage

# Characters per token of prose and of tool inputs. The vocabulary changed with generation 4.7.
_OLD_CHARACTERS_PER_TOKEN = (3.8, 3.2)
_NEW_CHARACTERS_PER_TOKEN = (2.6, 2.4)
_FIRST_WITH_NEW_VOCABULARY = (4, 7)
_TOOL_CALL_OVERHEAD_TOKENS = 50
# Several tool calls often share one reply.
_CALLS_PER_TOOL_CALL = 0.6
# A subagent's mean context as a share of its last one.
_MEAN_CONTEXT_SHARE = 0.75
_OUTPUT_TOKENS_PER_CALL = 350


def estimate_output_tokens(size: ReplySize, model: str | None) -> int:
    has_new_vocabulary = get_model_generation(model or "") >= _FIRST_WITH_NEW_VOCABULARY
    text_ratio, tool_ratio = _NEW_CHARACTERS_PER_TOKEN if has_new_vocabulary else _OLD_CHARACTERS_PER_TOKEN
    tokens = size.text_characters / text_ratio + size.tool_input_characters / tool_ratio
    return math.ceil(tokens) + size.tool_call_count * _TOOL_CALL_OVERHEAD_TOKENS


def has_placeholder_output(call: Call) -> bool:
    """Return whether the call's output count is too small to be its final one.

    A missing stop reason does not decide that: old clients omit it from finished replies too.
    """
    if not (call.reply_size and call.usage):
        return False
    # The text of thinking is a summary or empty, so it gives no size to compare with.
    if call.reply_size.has_thinking and call.usage.output <= MAX_PLACEHOLDER_TOKENS:
        return True
    return 2 * call.usage.output < estimate_output_tokens(call.reply_size, call.model)


def estimate_missing_output(call: Call) -> int:
    """Return the output tokens of a call beyond its placeholder count."""
    if not (call.reply_size and call.usage):
        return 0
    return max(0, estimate_output_tokens(call.reply_size, call.model) - call.usage.output)


def estimate_subagent_usage(final_tokens: int, tool_call_count: int, inherited_tokens: int) -> Usage:
    """Estimate a subagent's calls from the size of its last one.

    `inherited_tokens` is the parent's context, if the agent is a fork that reads it from the cache.
    """
    call_count = 1 + round(_CALLS_PER_TOOL_CALL * tool_call_count)
    added_tokens = max(0, final_tokens - inherited_tokens)
    read_tokens = call_count * inherited_tokens + round((call_count - 1) * _MEAN_CONTEXT_SHARE * added_tokens)
    return Usage(
        cache_read=read_tokens,
        cache_write_5m=added_tokens,
        output=call_count * _OUTPUT_TOKENS_PER_CALL,
        context=final_tokens,
    )


def estimate_compaction_usage(
    context_tokens: int, cached_tokens: int, summary_characters: int, model: str | None
) -> Usage:
    """Estimate the call that summarized `context_tokens`, of which `cached_tokens` were in the cache."""
    read_tokens = min(cached_tokens, context_tokens)
    return Usage(
        input=context_tokens - read_tokens,
        cache_read=read_tokens,
        output=estimate_output_tokens(ReplySize(summary_characters), model),
        context=context_tokens,
    )
