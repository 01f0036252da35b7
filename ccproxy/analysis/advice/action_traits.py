"""What is known about an action apart from its saving: its drawback, and whether the lab validates it."""

from msgspec.structs import replace

from ccproxy.schemas.advice import ActionCode, AdviceAction, Drawback
from ccproxy.schemas.finding_kinds import FindingKind

# The name of the `lab --prove` case that runs the action on a real client, for a finding of that kind.
PROOF_NAMES: dict[tuple[FindingKind, ActionCode], str] = {
    ("file_repeat", "read"): "read",
    ("file_resumes", "read"): "read-line",
    ("file_resumes", "keep_running"): "keep-running",
    ("cache_resume", "keep_running"): "keep-running",
    ("file_resumes", "upgrade"): "upgrade-diffs",
    ("file_formatter", "format_once"): "formatter",
    ("cache_hook", "hook_context"): "hook-context",
    ("cache_hook", "upgrade"): "upgrade-hook",
    ("instructions_large", "halve"): "instructions",
    ("file_repeat", "upgrade"): "upgrade-edits",
    ("skill_body_large", "hide_large_skill"): "bundled-skill",
    ("skill_body_large", "upgrade"): "upgrade-skill",
    ("duplicate_text", "exclude_copies"): "worktrees",
    ("duplicate_text", "upgrade"): "upgrade-worktrees",
    ("duplicate_text", "keep_one_copy"): "copies",
    ("skills_restored", "clear_instead"): "clear",
    ("skills_restored", "fork_skills"): "fork",
    ("file_reread", "read_once"): "rereads",
    ("large_output", "cap_output"): "outputs",
    ("file_change_large", "leave_files"): "outside",
    ("file_change_large", "edit_by_tool"): "shell-edits",
    ("file_mention_repeat", "mention_once"): "mentions",
    ("hook_repeat", "hook_once"): "hook-once",
    ("cache_expiry", "hour_cache"): "hour-cache",
    ("cache_ttl", "short_cache"): "short-cache",
    ("cache_expiry", "subagent_hour_cache"): "subagent",
    ("cache_expiry", "shorter_break"): "break",
    ("cache_expiry", "compact_first"): "compact-first",
    ("cache_effort", "choose_first"): "effort",
    ("cache_skill", "skill_settings"): "skill-effort",
    ("cache_subagent_wake", "upgrade"): "upgrade-wake",
    ("cache_unused", "enable_cache"): "no-cache",
    ("cache_unused", "subagent_hour_cache"): "agent-starts",
    ("long_context", "compact_window"): "window",
    ("unused_skills", "hide_skills"): "skills",
    ("unused_mcp", "disable_server"): "server",
    ("stop_hook_loop", "pass_stop_hook"): "stop-hook",
    ("stop_hook_loop", "upgrade"): "upgrade-stop-hook",
    ("repeated_tool_call", "wait_once"): "polling",
    ("repeated_tool_call", "stop_retrying"): "retries",
    ("nested_agents", "limit_spawn_depth"): "spawn-depth",
}
# Any other action takes manual effort if it is a habit, and otherwise setup time.
DRAWBACKS: dict[ActionCode, Drawback] = {
    "hour_cache": "none",
    "short_cache": "none",
    "subagent_hour_cache": "none",
    "read": "manual_effort",
    "compact_first": "lost_context",
    "compact_window": "lost_context",
    "cap_output": "lost_context",
    "halve": "lost_context",
    "exclude_copies": "lost_context",
    "clear_instead": "lost_context",
    "fork_skills": "lost_context",
    "hide_large_skill": "lost_feature",
    "measure_startup": "none",
    "hook_context": "lost_context",
    "separate_sessions": "lost_context",
    "skill_settings": "lost_feature",
    "hide_skills": "lost_feature",
    "disable_plugin": "lost_feature",
    "disable_server": "lost_feature",
    "deny_tools": "lost_feature",
    "stop_program": "lost_feature",
    "cheaper_model": "weaker_replies",
    "cheaper_subagents": "weaker_replies",
    "default_subagent_model": "weaker_replies",
    "lower_effort": "weaker_replies",
    "think_less": "weaker_replies",
    "request_less": "lost_context",
    "delete_job": "lost_feature",
    "pass_stop_hook": "lost_feature",
    "disable_advisor": "lost_feature",
    "limit_spawn_depth": "lost_feature",
    "forbid_nesting": "lost_feature",
}


def add_traits(action: AdviceAction, kind: FindingKind) -> AdviceAction:
    """Return a copy of `action`, for a finding of `kind`, with `is_tested` and `drawback` set."""
    default_drawback: Drawback = "manual_effort" if action.type == "habit" else "setup_time"
    return replace(
        action,
        is_tested=(kind, action.code) in PROOF_NAMES,
        drawback=DRAWBACKS.get(action.code, default_drawback),
    )
