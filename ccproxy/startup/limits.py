"""Compare a requested compact window, output limit or cache lifetime with the effective one."""

import time

from msgspec.structs import replace

from ccproxy.client import cost_settings
from ccproxy.client.model_ids import get_canonical_id
from ccproxy.client.precedence import Configuration, get_effective_limit, get_effective_value, iterate_values
from ccproxy.client.setting_overrides import SettingOverride
from ccproxy.errors import CcproxyError
from ccproxy.pricing.model_support import get_default_compact_window
from ccproxy.pricing.prices import Prices
from ccproxy.startup.first_call import FirstCallBreakdown


def check_limit(
    override: SettingOverride, call: FirstCallBreakdown, configuration: Configuration
) -> SettingOverride:
    """Return `override`, with a warning in `cost_of_losing` if it raises its limit.

    Raise CcproxyError if it leaves the limit unchanged.
    """
    if override.kind == "cache":
        _refuse_current_ttl(override, call, configuration)
    if override.kind not in ("compact-window", "output-limit"):
        return override
    requested = int(override.subject or 0)
    configured = get_effective_limit(override.settings, configuration, get_canonical_id(call.model or ""))
    if requested == configured:
        return override
    if override.kind == "output-limit":
        current = configured or cost_settings.DEFAULT_OUTPUT_LIMIT
        cause = f"the client already limits output to {current:,} characters. Choose a lower limit"
    elif context_window := _get_context_window(call):
        default_window = get_default_compact_window(call.model or "", call.client_version)
        current = min(configured or default_window or context_window, context_window)
        requested = min(requested, context_window)
        cause = (
            f"{call.model} already compacts within {current:,} tokens. "
            "Choose a smaller window, or name another model with -- --model NAME"
        )
    else:
        return override
    if requested == current:
        raise CcproxyError(f"{override.id} would have no effect: {cause}. Nothing was changed.")
    if requested > current:
        warning = f"It raises the limit from {current:,} to {requested:,}, so sessions can cost more."
        return replace(override, cost_of_losing=warning)
    return override


def _refuse_current_ttl(
    override: SettingOverride, call: FirstCallBreakdown, configuration: Configuration
) -> None:
    """Raise CcproxyError if the measured call has the lifetime of `override` without its setting."""
    if call.cache_ttls != {override.subject}:
        return
    path, value = next(iterate_values(override.settings))
    if get_effective_value(override.settings, configuration) != value:
        raise CcproxyError(
            f"{override.id} would have no effect: the client already requests that cache TTL. "
            f"To pin it anyway, set {'.'.join(path)} to {value} in your settings. Nothing was changed."
        )


def _get_context_window(call: FirstCallBreakdown) -> int | None:
    # A context above the default compact window selects the model's full context window.
    default_window = get_default_compact_window(call.model or "", call.client_version)
    context_tokens = default_window + 1 if default_window else 0
    return Prices().get_context_window(
        call.model, time.time(), context_tokens, call.long_context, call.client_version
    )
