"""Describe an action's drawback in time or quality, and whether it was tested on a real client."""

from ccproxy.schemas.advice import ActionCode, AdviceAction, Drawback
from ccproxy.views.formatting import format_count, format_duration

TESTED_LEGEND = "Tested: `ccproxy lab --prove` runs the step on a real client."

_DRAWBACKS: dict[Drawback, str] = {
    "none": "none",
    "setup_time": "setup time",
    "manual_effort": "manual effort",
    "lost_context": "Claude sees less",
    "lost_feature": "Claude loses that feature",
    "weaker_replies": "replies may be worse",
}
_DRAWBACKS_BY_CODE: dict[ActionCode, str] = {
    "stop_program": "you lose the work of that program",
    "compact_first": "lost detail",
    "compact_window": "lost detail",
    "cap_output": "Claude sees only the start",
    "hide_skills": "Claude cannot invoke them",
    "hide_large_skill": "Claude cannot invoke it",
    "exclude_copies": "a session that starts there loses them too",
    "clear_instead": "no summary",
    "fork_skills": "they cannot see the conversation",
    "disable_plugin": "you lose their features and hooks",
    "disable_server": "you lose their tools",
    "shorter_wait": "those calls run unreviewed",
    "deny_tools": "no task list",
    "delete_job": "the job's work stops",
    "pass_stop_hook": "a turn can end unfinished",
    "disable_advisor": "no second opinion",
    "limit_spawn_depth": "subagents cannot delegate",
    "forbid_nesting": "subagents cannot delegate",
}


def describe_drawback(action: AdviceAction) -> str:
    """Return the sentences that follow a saving. An earlier release's export has no data for them."""
    if not action.drawback:
        return ""
    phrases = (describe_compactions(action), _DRAWBACKS_BY_CODE.get(action.code, _DRAWBACKS[action.drawback]))
    return f"Drawback: {'; '.join(filter(None, phrases))}. {'Tested' if action.is_tested else 'Not tested'}."


def describe_compactions(action: AdviceAction) -> str:
    """Describe the added compactions, as in "12 more compactions, ~34 min of waiting"."""
    if not action.added_compactions or action.added_compactions < 0:
        return ""
    compactions = format_count(action.added_compactions, "more compaction")
    return f"{compactions}, ~{format_duration(action.added_wait_seconds or 0)} of waiting"
