"""Describe the cost of continuing a session, compacting it, and starting a fresh one."""

from ccproxy.schemas.advice import LARGE_CONTEXT
from ccproxy.schemas.next_call import NextAction, NextCall, NextOption
from ccproxy.views.formatting import format_count, format_duration, format_usd

_ACTION_LABELS: dict[NextAction, str] = {"continue": "continue", "compact": "/compact", "clear": "/clear"}
# For how long after its latest call a session is likely to be resumed.
_SMALL_SESSION_SECONDS = 86400
_LARGE_SESSION_SECONDS = 30 * 86400


def is_next_relevant(next_call: NextCall, idle_seconds: float) -> bool:
    """Return whether the session has a price, and may still be continued after `idle_seconds`."""
    if next_call.get_option("continue").first_call_usd is None:
        return False
    is_large = next_call.context_tokens >= LARGE_CONTEXT
    return idle_seconds < (_LARGE_SESSION_SECONDS if is_large else _SMALL_SESSION_SECONDS)


def describe_next(next_call: NextCall, now: float) -> list[str]:
    """Return a heading, and one line for each option."""
    return [_describe_cache(next_call, now), *map(_describe_option, next_call.options)]


def _describe_cache(next_call: NextCall, now: float) -> str:
    heading = "Estimated cost per call, by option"
    if next_call.cache_expires_at is None:
        return heading
    if not next_call.is_cache_warm:
        return f"{heading}; cache cold"
    return f"{heading}; cache warm for {format_duration(max(0, next_call.cache_expires_at - now))}"


def _describe_option(option: NextOption) -> str:
    first_cost = format_usd(option.first_call_usd, estimated=True)
    later_cost = format_usd(option.later_call_usd, estimated=True)
    line = f"{_ACTION_LABELS[option.action]:<8}  {first_cost:>7} first, then {later_cost:>7}"
    if option.action == "continue" or option.first_call_usd is None:
        return line
    return f"{line} · {_describe_break_even(option.break_even_calls)}"


def _describe_break_even(call_count: int | None) -> str:
    if call_count is None:
        return "never breaks even"
    if call_count == 0:
        return "cheaper immediately"
    return f"break-even in {format_count(call_count, 'call')}"
