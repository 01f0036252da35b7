"""The sentence of each warning: what happens, its cost so far, and one step."""

from ccproxy.schemas.advice import FindingDetails
from ccproxy.schemas.cost_warnings import CostWarning, LimitForecast
from ccproxy.schemas.finding_kinds import WasteCause
from ccproxy.views.formatting import format_cost, format_count, format_number, format_usd
from ccproxy.views.messages.actions import format_instruction
from ccproxy.views.messages.findings import describe_background_sessions
from ccproxy.views.messages.quota import format_clock_time, format_window_name
from ccproxy.views.messages.subjects import capitalize_sentence, format_list, get_subject_names
from ccproxy.views.messages.wasted_calls import describe_run

WARNING_PREFIX = "ccproxy: "

# Each step ends a loop that is running. `advise` has those that prevent the next one.
_LOOP_STEPS: dict[WasteCause, str] = {
    "job": "If you no longer need it, ask Claude to delete it.",
    "stop_hook": "Press Esc, and let the hook pass when `stop_hook_active` is set.",
    "polling": "Press Esc, and tell Claude to move on or to wait with one command.",
    "waiting": "Press Esc, and tell Claude to wait with one command.",
    "failure": "Press Esc, and tell Claude to fix the cause or to move on.",
    "notification": "Ask Claude to stop the sender.",
    "long_thinking": "Press Esc, and ask for a smaller part of the work.",
    "long_tool_input": "Press Esc, and ask for the output in smaller parts.",
    "tool_results": "Tell Claude to ask that tool for less.",
    "advisor": "Disable the advisor with /advisor.",
    "large_prompt": "See what fills the prompt with `ccproxy startup`.",
    "nesting": "Press Esc, and tell Claude that subagents must not start agents.",
}


def format_warning(warning: CostWarning, now: float) -> str:
    return f"{WARNING_PREFIX}{_describe_warning(warning, now)} {_get_warning_step(warning)}"


def _describe_warning(warning: CostWarning, now: float) -> str:
    details = warning.details
    if warning.forecast:
        return _describe_forecast(warning.forecast, now)
    if warning.kind == "expired_cache":
        cost = f" for {format_usd(warning.cost_usd, estimated=True)}" if warning.cost_usd else ""
        tokens = format_number(details.peak)
        return f"The cache has expired (inferred): the next message rewrites {tokens} tokens{cost}."
    if details.cause:
        location = " in a subagent" if details.agent_id else ""
        event = capitalize_sentence(describe_run(details.cause, details)) + location
    elif warning.kind == "repeated_diff":
        event = _describe_diffs(details)
    elif warning.kind == "background_sessions":
        event = describe_background_sessions(details)
    else:
        calls = format_count(details.out_of, "call")
        event = f"This message exceeded {format_usd(warning.limit_usd)} ({calls})"
    return f"{event}: {_describe_cost(warning)}."


def _get_warning_step(warning: CostWarning) -> str:
    if warning.details.cause:
        return _LOOP_STEPS[warning.details.cause]
    if warning.action:
        return format_instruction(warning.action)
    if warning.kind == "repeated_diff":
        if "next_edit" in warning.details.signs:
            return "No Read stops it, but Claude's next Edit of the file does."
        return "See whether stopping it saves money with `ccproxy files`."
    return {
        "message_cost": "If it is still running, Esc stops it.",
        "expired_cache": "For a new task, run /clear first.",
        "quota_limit": "See what uses it with `ccproxy quota`.",
        "background_sessions": "Stop the plugin, hook or script that starts them.",
    }[warning.kind]


def _describe_cost(warning: CostWarning) -> str:
    if warning.cost_usd is None:
        return "cost unknown"
    if warning.is_estimated:
        return f"{format_usd(warning.cost_usd, estimated=True)} so far"
    return f"{format_cost(warning.cost_usd, warning.is_lower_bound)} so far"


def _describe_diffs(details: FindingDetails) -> str:
    files = get_subject_names(details.subjects, "file")
    diffs = f"{'Diffs' if len(files) > 1 else 'The diff'} of {format_list(files, 2)}"
    inference = " (inferred)" if "inferred" in details.signs else ""
    return f"{diffs} repeated {format_count(details.times, 'time')} with no change{inference}"


def _describe_forecast(forecast: LimitForecast, now: float) -> str:
    return (
        f"The {format_window_name(forecast.window_kind)} limit is {forecast.used_percent:.0f}% used. "
        f"At this rate it is reached at {format_clock_time(forecast.full_at, now)}, "
        f"and it resets at {format_clock_time(forecast.resets_at, now)}."
    )
