"""When the parts of a call exceed its measured context by more than a counting error."""

# On real sessions the parts exceed the context by under 2%.
_MAX_EXCESS_SHARE = 0.1
_MAX_EXCESS_TOKENS = 1000


def is_overcounted(context_tokens: int | None, unexplained_tokens: int | None) -> bool:
    """Return whether the parts far exceed the context: an unlogged removal, or another tokenizer."""
    if not context_tokens or unexplained_tokens is None:
        return False
    return -unexplained_tokens > max(_MAX_EXCESS_TOKENS, _MAX_EXCESS_SHARE * context_tokens)
