"""The sentences of `ccproxy quota`."""

import time

from ccproxy.client.quota_windows import FIVE_HOUR, SEVEN_DAY, get_window_families, get_window_seconds
from ccproxy.schemas.quota import ExcludedCalls, Quota, QuotaContributor, QuotaWeights, QuotaWindow
from ccproxy.views.formatting import UNKNOWN, format_count, format_duration, format_usd, to_single_line
from ccproxy.views.messages.quota_use import describe_cache_read_weight

NO_SUBSCRIPTION = (
    "There is no subscription window: these calls are billed to an API key or a cloud provider. "
    "See what they cost with: ccproxy stats"
)
LIKELY_API_KEY = (
    "Nothing shows a subscription, and these sessions use the 5-minute cache, as an API key does. "
    "With an API key there is no subscription window, and the windows below do not apply."
)
NO_READINGS = (
    "No usage reading has been recorded. Install the status line with `ccproxy setup`, or use "
    "`ccproxy run`, to collect readings."
)
UNATTRIBUTED = "not from this machine's calls (chat, other devices)"

_WINDOW_NAMES = {FIVE_HOUR: "5-hour", SEVEN_DAY: "week"}
_EXCLUSION_REASONS = {
    "api": "billed to an API key or another provider",
    "extra_usage": "in fast mode or past a limit (extra usage, or another account)",
}
# A cause is named if it accounts for this much of a contributor.
_MIN_CAUSE_FRACTION = 0.5
_MAX_QUOTED_CHARACTERS = 24
_DAY_SECONDS = 86400
# An older reading is shown with its age.
_MAX_FRESH_SECONDS = 900


def format_window_name(kind: str) -> str:
    if kind in _WINDOW_NAMES:
        return _WINDOW_NAMES[kind]
    if kind.startswith(SEVEN_DAY) and get_window_seconds(kind):
        return to_single_line(f"{get_window_families(kind)[0].capitalize()} week", 24)
    return to_single_line(kind, 24)


def format_window_names(windows: list[QuotaWindow]) -> list[str]:
    has_several_accounts = len({window.account for window in windows}) > 1
    return [
        format_window_name(window.kind)
        + (f" ({to_single_line((window.account or UNKNOWN)[:6])})" if has_several_accounts else "")
        for window in windows
    ]


def format_quota_percent(value: float | None) -> str:
    """Format a modelled percent."""
    if value is None:
        return UNKNOWN
    if 0 < value < 0.05:
        return "<0.1%"
    return f"~{value:.1f}%" if 0 < abs(value) < 0.95 else f"~{value:.0f}%"


def format_clock_time(timestamp: float, now: float) -> str:
    """Format a local time, with its weekday if it is not today's, and its date if that would be ambiguous."""
    local_time = time.localtime(timestamp)
    if local_time[:3] == time.localtime(now)[:3]:
        return time.strftime("%H:%M", local_time)
    is_near = abs(timestamp - now) < 6 * _DAY_SECONDS
    return time.strftime("%a %H:%M" if is_near else "%Y-%m-%d %H:%M", local_time)


def describe_weights(weights: QuotaWeights) -> str:
    text = describe_cache_read_weight(weights.cache_read, weights.is_cache_read_fitted, weights.published_on)
    if weights.model_factors:
        factors = (f"{to_single_line(model)} ×{factor:g}" for model, factor in weights.model_factors.items())
        text += f" Also fitted: {', '.join(factors)}."
    return f"Anthropic publishes no formula, so ~ marks an estimate. {text}"


def describe_window_state(window: QuotaWindow, now: float) -> str:
    """Describe an open window, such as "62% used, resets 19:20 · at this rate full at ~17:05"."""
    if window.resets_at is None:
        state = "use and reset unknown"
        if window.limit_hit_at is not None:
            state = f"limit hit at {format_clock_time(window.limit_hit_at, now)}, reset unknown"
        return f"{state} · {format_count(window.calls, 'call')} in the last 7 days"
    reset = f"resets {'~' if window.basis == 'inferred' else ''}{format_clock_time(window.resets_at, now)}"
    if window.limit_hit_at is not None:
        return f"limit hit at {format_clock_time(window.limit_hit_at, now)}, {reset}"
    if window.used_percent is None or window.read_at is None:
        return f"use unknown, {reset} (inferred) · {format_count(window.calls, 'call')}"
    text = f"{window.used_percent:.0f}% used"
    if now - window.read_at > _MAX_FRESH_SECONDS:
        text += f" {format_duration(now - window.read_at)} ago"
        if (window.estimated_percent or 0) >= window.used_percent + 1:
            text += f", now {format_quota_percent(window.estimated_percent)}"
    text += f", {reset}"
    if window.projected_full_at is not None:
        text += f" · at this rate full at ~{format_clock_time(window.projected_full_at, now)}"
    return text


def describe_pace(window: QuotaWindow, now: float) -> str | None:
    """Name what drives the pace, if the window will be full at that pace."""
    pace = window.pace
    if not pace or window.projected_full_at is None:
        return None
    rate = format_quota_percent(pace.percent_per_hour)
    text = f"Usage rate since {format_clock_time(pace.since, now)}: {rate} an hour"
    elsewhere_fraction = (pace.unattributed_percent_per_hour or 0) / pace.percent_per_hour
    driver = next(iter(pace.drivers), None)
    driver_fraction = driver.share * (1 - elsewhere_fraction) if driver else 0
    if elsewhere_fraction > driver_fraction:
        return f"{text}, {format_quota_percent(100 * elsewhere_fraction)} of it {UNATTRIBUTED}."
    if not driver:
        return f"{text}."
    scope = "this machine's part" if pace.unattributed_percent_per_hour is None else "it"
    source = f"{to_single_line(driver.session_id[:8])}, {driver.reason}"
    return f"{text}, {format_quota_percent(100 * driver_fraction)} of {scope} from {source}."


def describe_excluded_calls(excluded: ExcludedCalls) -> str:
    cost = "" if excluded.cost_usd is None else f" ({format_usd(excluded.cost_usd)})"
    return (
        f"Not counted: {format_count(excluded.calls, 'call')}{cost} {_EXCLUSION_REASONS[excluded.billing]}."
    )


def add_quota_messages(quota: Quota) -> Quota:
    for window in quota.windows:
        for contributor in (*window.contributors, *(window.pace.drivers if window.pace else ())):
            contributor.reason = _describe_contributor(contributor)
    return quota


def _describe_contributor(contributor: QuotaContributor) -> str:
    text = to_single_line(contributor.text, _MAX_QUOTED_CHARACTERS)
    quoted_text = f' "{text}"' if text else ""
    calls = format_count(contributor.calls, "call")
    if contributor.trigger == "scheduled":
        return f"scheduled job{quoted_text}, {format_count(contributor.runs, 'run')} with no prompt"
    if contributor.trigger == "stop_hook":
        return f"a Stop hook blocked {format_count(contributor.runs, 'time')}, forcing {calls}"
    if contributor.trigger == "notification":
        return f"{format_count(contributor.runs, 'notification')} from background tasks, {calls}"
    if contributor.miss_fraction >= _MIN_CAUSE_FRACTION:
        event = "the cache had expired" if contributor.is_cache_expired else "a cache miss"
        cause = f"{event} at {_format_context(contributor.miss_context_tokens or 0)}"
    elif contributor.subagent_fraction >= _MIN_CAUSE_FRACTION:
        cause = f"{calls}, mostly for subagents"
    else:
        bound = "up to " if contributor.calls > 1 else ""
        cause = f"{calls} at {bound}{_format_context(contributor.max_context_tokens)}"
    return f"message {contributor.message}{quoted_text}: {cause}"


def _format_context(tokens: int) -> str:
    return f"{tokens / 1000:.0f}k" if tokens >= 1000 else format_count(tokens, "token")
