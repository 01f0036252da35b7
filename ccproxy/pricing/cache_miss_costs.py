"""Derive cache misses and their cost from usage counts alone, for both `cache` and `stats`."""

from ccproxy.client.model_ids import get_model_family
from ccproxy.models import Usage
from ccproxy.pricing.prices import Rates

FIVE_MINUTES = 300
ONE_HOUR = 3600
# The token count at a cache breakpoint varies slightly from call to call.
MIN_MISS_TOKENS = 64
# The API does not cache a short prefix. This is the largest minimum of any model.
MIN_CACHEABLE_TOKENS = 4096


def is_cacheable(model: str | None, usage: Usage) -> bool:
    """Return whether the API would cache this prompt. Other makers' models may have no cache, or no count."""
    return usage.context >= MIN_CACHEABLE_TOKENS and bool(get_model_family(model or ""))


def get_cache_ttl(usage: Usage, previous_ttl: int | None) -> int | None:
    """Return the TTL in seconds of a call's cache entry. A call that only reads retains `previous_ttl`."""
    if usage.first_pass and usage.first_pass.estimated:
        # The API caches a server tool's results for five minutes, whichever TTL the client requests.
        return ONE_HOUR if usage.cache_write_1h else previous_ttl
    prompt_usage = usage.prompt
    if prompt_usage.cache_write_5m:
        return FIVE_MINUTES
    return ONE_HOUR if prompt_usage.cache_write_1h else previous_ttl


def count_rewritten_tokens(previous_usage: Usage, usage: Usage) -> int:
    """Return the tokens that the previous call cached and this call did not read from the cache."""
    if usage.is_waived:
        return 0
    previous_prompt = previous_usage.prompt
    prompt = usage.prompt
    cached_tokens = previous_prompt.cache_read + previous_prompt.cache_write
    if cached_tokens <= prompt.cache_read:
        return 0
    missed_tokens = min(cached_tokens, previous_prompt.context, prompt.context) - prompt.cache_read
    return missed_tokens if missed_tokens >= MIN_MISS_TOKENS else 0


def compute_extra_cost(tokens: int, usage: Usage, rates: Rates | None) -> float | None:
    """Return the cost of `tokens` in excess of a cache read. They directly follow the cached prefix."""
    if not rates:
        return None
    prompt_usage = usage.prompt
    write_1h_tokens = min(tokens, prompt_usage.cache_write_1h)
    write_5m_tokens = min(tokens - write_1h_tokens, prompt_usage.cache_write_5m)
    uncached_tokens = tokens - write_1h_tokens - write_5m_tokens
    actual_cost = (
        write_1h_tokens * rates.cache_write_1h
        + write_5m_tokens * rates.cache_write_5m
        + uncached_tokens * rates.input
    )
    return actual_cost - tokens * rates.cache_read
