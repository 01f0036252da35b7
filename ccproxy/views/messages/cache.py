"""Describe cache misses, and prefixes that the cache could have served."""

from collections import defaultdict
from collections.abc import Iterable

from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.cache import MissTrigger, MissTriggerType, UnusedCache, UnusedCacheReason
from ccproxy.schemas.session import CacheMiss
from ccproxy.views.formatting import format_count, format_duration, format_number, format_usd, to_single_line
from ccproxy.views.messages.subjects import format_list

_MISS_CAUSES = {
    "expiry": "The cache expired",
    "model": "The model changed",
    "tools": "The tools changed",
    "system": "The system prompt changed",
    "effort": "The effort changed",
    "thinking": "The thinking setting changed",
    "speed": "The speed changed",
    "history": "Earlier messages changed",
    "hook": "A hook's context moved at the next prompt",
    "compaction": "A compaction replaced the history",
    "microcompaction": "The client cleared old tool results",
    "look_back": "20 or more blocks were added at once, more than the cache's lookback window",
    "stalled": "The cached prefix stopped growing",
    "unknown": "The cause is unknown",
}
_BASIS_LABELS = {"api": "reported by the API", "observed": "observed", "inferred": "inferred"}
# The other triggers add nothing to the sentence of their cause.
_TRIGGER_SENTENCES: dict[MissTriggerType, str] = {
    "tool_wait": "It waited for {names}.",
    "usage_limit": "A usage limit had refused the previous request.",
    "release_change": "Claude Code changed from {releases}.",
    "skill": "The skill {names} sets its own model or effort (inferred).",
    "subagent_wake": "A message had just woken the subagent.",
    "tool_search": "ToolSearch had just loaded {names}.",
}
_UNUSED_REASONS: dict[UnusedCacheReason, str] = {
    "not_cached": "Nothing was read from the cache or written to it",
    "stalled": "The cached prefix stopped growing, and the rest was sent as uncached input",
    "agent_start": "A subagent wrote the prefix that an earlier one of its type had sent",
}


def format_cache_ttl(seconds: int) -> str:
    return "1-hour" if seconds >= 3600 else "5-minute"


def describe_miss(miss: CacheMiss) -> str:
    """Describe the cause of `miss`, and then its trigger."""
    trigger = _describe_trigger(miss.trigger) if miss.trigger else ""
    return f"{_describe_cause(miss)} {trigger}".rstrip()


def describe_unused_reason(row: UnusedCache) -> str:
    return f"{_UNUSED_REASONS[row.reason]} ({row.basis})."


def summarize_unused_cache(rows: Iterable[UnusedCache]) -> list[tuple[UnusedCache, str]]:
    """Return, for each reason and basis, the first of its `rows` and a description of their total."""
    groups: defaultdict[tuple[str, str], list[UnusedCache]] = defaultdict(list)
    for row in rows:
        groups[row.reason, row.basis].append(row)
    return [(group[0], _describe_unused_total(group)) for group in groups.values()]


def _describe_unused_total(rows: list[UnusedCache]) -> str:
    is_estimated = rows[0].reason == "agent_start"
    calls = format_count(len(rows), "call")
    tokens = format_number(sum(row.tokens for row in rows), is_estimated)
    extra_cost = format_usd(sum_known_costs(row.extra_cost_usd for row in rows), is_estimated)
    return f"{calls} could have read {tokens} tokens from the cache: {extra_cost} extra"


def _describe_cause(miss: CacheMiss) -> str:
    cause = _MISS_CAUSES.get(miss.cause, to_single_line(miss.cause))
    detail = to_single_line(miss.detail)
    if miss.cause == "unknown":
        return f"{cause}, but {detail}." if detail else f"{cause}."
    if miss.cause == "expiry":
        detail = (
            f"{format_duration(miss.gap_seconds)} passed, "
            f"with a {format_cache_ttl(miss.lifetime_seconds)} TTL"
        )
    if detail.startswith("after"):
        cause += f" {detail}"
    elif detail:
        cause += f": {detail}"
    return f"{cause} ({_BASIS_LABELS.get(miss.basis, 'inferred')})."


def _describe_trigger(trigger: MissTrigger) -> str:
    names = [to_single_line(name, 60) for name in trigger.get_names()]
    template = _TRIGGER_SENTENCES.get(trigger.type, "")
    return template.format(names=format_list(names) or "a tool", releases=" to ".join(names))
