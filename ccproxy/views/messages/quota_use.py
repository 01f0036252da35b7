"""Amounts in either unit, and the notes of `--unit quota`."""

import math

from ccproxy.schemas.quota_use import LimitKind, QuotaScale, QuotaUse
from ccproxy.views.formatting import UNKNOWN, format_usd

_LIMIT_NAMES: dict[LimitKind, str] = {"five_hour": "a 5-hour limit", "seven_day": "a weekly limit"}
_NO_WINDOW = (
    "There is no subscription window: these calls are billed to an API key, to a cloud provider "
    "or as extra usage, so the amounts are in dollars."
)
_NO_SIZE = "No reading gives the limit's size, so these are shares of the quota that these calls used."


def format_modelled_percent(percent: float | None) -> str:
    if percent is None:
        return UNKNOWN
    size = round(abs(percent), 9)
    sign = "-" if percent < 0 and size else ""
    if 0 < size < 0.005:
        return f"{sign}<0.01%"
    precision = 0 if not size or size >= 9.95 else 1 if size >= 0.095 else 2
    return f"~{sign}{size:,.{precision}f}%"


def get_shown_percent(use: QuotaUse) -> float:
    return 100 * use.share if use.percent is None else use.percent


def format_use(use: QuotaUse | None, shows_share: bool = False) -> str:
    """Format the percent of the limit, or the share if `shows_share` is set or the percent is unknown."""
    if not use:
        return UNKNOWN
    return format_modelled_percent(100 * use.share if shows_share else get_shown_percent(use))


def describe_use(use: QuotaUse) -> str:
    """Format `use` with what it is a percent of, such as "~2.0% of a 5-hour limit"."""
    return f"{format_use(use)} of {'the quota used' if use.percent is None else _LIMIT_NAMES[use.kind]}"


def format_amount(cost_usd: float | None, use: QuotaUse | None) -> str:
    """Format an amount in quota if it has one, and else in dollars."""
    return describe_use(use) if use else format_usd(cost_usd)


def describe_injected_use(use: QuotaUse, injected_use: QuotaUse | None) -> str:
    """Describe a message's or a session's use, with the part that paid for injections."""
    is_whole = use.percent is None and math.isclose(use.share, 1)
    text = "It used an unknown part of a limit" if is_whole else f"It used {describe_use(use)}"
    if not injected_use:
        return f"{text}. The injected part is unknown."
    if not injected_use.units:
        return f"{text}. None of that was injected."
    share = format_modelled_percent(100 * injected_use.units / use.units)
    amount = "" if use.percent is None else f" ({format_use(injected_use)} of the limit)"
    return f"{text}. Of that, {share} was injected{amount}."


def describe_cache_read_weight(weight: float, is_fitted: bool, published_on: str | None = None) -> str:
    amount = f"{100 * weight:g}% of uncached input" if weight else "free"
    if is_fitted:
        return f"Cache reads count as {amount} (fitted to your readings)."
    date = f", published on {published_on}" if published_on else ""
    return f"Cache reads count as {amount} (third-party measurement{date})."


def list_scale_notes(scale: QuotaScale | None) -> list[str]:
    if not scale:
        return []
    if scale.billing == "api":
        return [_NO_WINDOW]
    method = (
        "Anthropic publishes no quota formula, so ~ marks an estimate. "
        f"{describe_cache_read_weight(scale.cache_read, scale.is_cache_read_fitted)}"
    )
    if scale.percent_per_unit is None:
        return [_NO_SIZE, method]
    return [f"Quota is in percent of {_LIMIT_NAMES[scale.kind]}. {method}"]
