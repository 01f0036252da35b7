"""The text of the status line. It imports nothing heavy."""

import time
import unicodedata
from collections.abc import Iterable, Iterator

from ccproxy.client.quota_windows import FIVE_HOUR, SEVEN_DAY
from ccproxy.formats.rate_limit_reports import ReportedValue
from ccproxy.live.status_file import StatusMetrics
from ccproxy.paths import get_basename
from ccproxy.views.formatting import UNKNOWN, format_usd, to_single_line

_JSON_FIELDS = (
    "message",
    "injected_tokens",
    "estimated",
    "context_tokens",
    "repeating_files",
    "loop_calls",
    "cache_expires_at",
)
_WINDOW_LABELS = {FIVE_HOUR: "5h", SEVEN_DAY: "week"}
_SEPARATOR = " · "
# The client indents the line, and truncates it before the terminal's edge.
_MARGIN_COLUMNS = 4


def format_status(
    metrics: StatusMetrics, values: Iterable[ReportedValue], now: float, columns: int | None, suffix: str = ""
) -> dict[str, object]:
    """Return the output of `statusline --json`: the line, and the metrics that are public.

    `values` are the limits that the client reported. `columns` is the terminal's width, if it is known.
    """
    quota = {
        value.kind: value.used_percent
        for value in values
        if value.kind in _WINDOW_LABELS and value.used_percent is not None
        if value.resets_at is None or now < value.resets_at
    }
    # Claude Code displays no hook message from a subagent, so only this line shows its loop while it runs.
    loop = f"loop: {loop_calls:,} calls" if (loop_calls := metrics.get("loop_calls")) else ""
    line = ""
    for layout in _iterate_layouts(metrics, quota, now):
        line = _SEPARATOR.join(filter(None, [loop, *layout])) + suffix
        if columns is None or _measure_width(line) <= columns - _MARGIN_COLUMNS:
            break
    output: dict[str, object] = {"line": line}
    output |= {name: value for name, value in metrics.items() if name in _JSON_FIELDS}
    output["is_cache_warm"] = _is_cache_warm(metrics, now)
    output["next_call_usd"] = _get_next_cost(metrics, now)
    output["quota_percent"] = quota
    return output


def _iterate_layouts(metrics: StatusMetrics, quota: dict[str, float], now: float) -> Iterator[list[str]]:
    """Yield the segments of the line, in ever shorter forms. The first ones shorten, and the rest omit."""
    if metrics.get("has_failed"):
        yield ["ccproxy: see `ccproxy report`"]
        return
    if "message" not in metrics:
        yield ["ccproxy: no calls yet"]
        return
    size = _format_tokens(metrics["context_tokens"], metrics.get("is_context_estimated", False))
    cache, short_cache = _format_cache(metrics, now)
    quota_text = _format_quota(quota)
    injected = f"{_format_tokens(metrics['injected_tokens'], metrics['estimated'], sign='+')} injected"
    repeats = _format_repeats(metrics["repeating_files"], 30)
    short_repeats = _format_repeats(metrics["repeating_files"], 12)
    yield [f"{size} context", cache, quota_text, f"last message {injected}", repeats]
    yield [f"{size} context", cache, quota_text, injected, repeats]
    yield [size, cache, quota_text, injected, short_repeats]
    yield [size, short_cache, quota_text, injected, short_repeats]
    yield [size, short_cache, quota_text, short_repeats]
    yield [size, short_cache, quota_text]
    yield [size, short_cache]
    yield [short_cache]


def _format_cache(metrics: StatusMetrics, now: float) -> tuple[str, str]:
    """Return the cache's state with the next call's cost, in a long and a short form."""
    # This is no lower bound, because another session can keep the system prompt cached.
    next_cost = f"next {format_usd(_get_next_cost(metrics, now), estimated=True)}"
    is_warm = _is_cache_warm(metrics, now)
    if is_warm is None:
        return f"cache {UNKNOWN}: {next_cost}", next_cost
    if not is_warm:
        return f"cache cold: {next_cost}", f"cold: {next_cost}"
    # An idle client may not run the command again, so the line gives the time and not a countdown.
    expiry = time.strftime("%H:%M", time.localtime(metrics["cache_expires_at"]))
    return f"cache warm until {expiry}: {next_cost}", f"warm: {next_cost}"


def _is_cache_warm(metrics: StatusMetrics, now: float) -> bool | None:
    expires_at = metrics.get("cache_expires_at")
    return None if expires_at is None else now < expires_at


def _get_next_cost(metrics: StatusMetrics, now: float) -> float | None:
    return metrics.get("warm_call_usd") if _is_cache_warm(metrics, now) else metrics.get("cold_call_usd")


def _format_quota(quota: dict[str, float]) -> str:
    """Show the five-hour window, and the week if it is fuller."""
    kinds = [FIVE_HOUR] if FIVE_HOUR in quota else []
    if quota.get(SEVEN_DAY, -1) > quota.get(FIVE_HOUR, -1):
        kinds.append(SEVEN_DAY)
    return ", ".join(f"{_WINDOW_LABELS[kind]} {quota[kind]:.0f}%" for kind in kinds)


def _format_repeats(paths: list[str], name_limit: int) -> str:
    if not paths:
        return ""
    other_count = f" +{len(paths) - 1}" if len(paths) > 1 else ""
    return f"{to_single_line(get_basename(paths[0]), name_limit)}{other_count} repeats"


def _format_tokens(tokens: int | None, is_estimated: bool, sign: str = "") -> str:
    if tokens is None:
        return UNKNOWN
    prefix = "~" if is_estimated else sign
    if tokens < 1000:
        return f"{prefix}{tokens}"
    return f"{prefix}{tokens / 1000:.{1 if tokens < 9950 else 0}f}k"


def _measure_width(line: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)
