"""Describe what each action asks of the user, and why some savings are only upper bounds."""

import json
from typing import NamedTuple

from ccproxy.client.cost_settings import USER_SETTINGS
from ccproxy.models import Json
from ccproxy.pricing.cache_miss_costs import ONE_HOUR
from ccproxy.schemas.advice import LARGE_CONTEXT, ActionCode, AdviceAction
from ccproxy.views.formatting import format_count, format_number, to_single_line
from ccproxy.views.messages import context_findings
from ccproxy.views.messages.drawbacks import describe_compactions, describe_drawback
from ccproxy.views.messages.quota_use import format_amount
from ccproxy.views.messages.subjects import describe_hook, format_list, get_subject_names, get_subject_paths

UNKNOWN_SAVING = "The saving cannot be predicted."

_INSTRUCTIONS: dict[ActionCode, str] = {
    "upgrade": "Upgrade Claude Code to {version} or later.",
    "keep_running": "Keep one client running instead of resuming.",
    "format_once": "Format once per turn: move {formatter} to a Stop hook in your settings.",
    "hook_once": "Edit {hook} so that it prints only what is new; /hooks shows where it is set.",
    "hook_context": "Remove additionalContext from {hook}; /hooks shows where it is set.",
    "mention_once": "Mention {paths} with @ once; after that, its name is enough.",
    "leave_files": "Give Claude its own worktree, so that other programs do not change its files.",
    "rewrite_last": "Run {commands} last, when Claude's work on those files is done.",
    "other_worktree": "Run {commands} in another worktree, or after /clear.",
    "edit_by_tool": "Add to CLAUDE.md: change files with Edit, and not with shell commands.",
    "read_once": "Add to CLAUDE.md: do not read a file again unless it has changed.",
    "cap_output": "Send output beyond {value} characters to a file.",
    "hide_skills": "Hide these skills from Claude; you can still invoke them by name.",
    "disable_server": "Disable these servers.",
    "deny_tools": "Deny the task tools.",
    "hour_cache": "Use the 1-hour cache.",
    "short_cache": "Use the 5-minute cache.",
    "subagent_hour_cache": "Give subagents the 1-hour cache.",
    "shorter_break": "After a short break, send the next prompt within {lifetime}.",
    "shorter_wait": "If it waited for your approval, allow those {tools} calls under /permissions.",
    "compact_first": f"Above {LARGE_CONTEXT:,} tokens, run /compact before a long break.",
    "compact_window": "Set the auto-compact window to {value} tokens.",
    "choose_first": "Choose that setting before the first prompt, and do not change it.",
    "connect_first": "Connect {servers} before the first prompt, and keep it connected.",
    "steady_system": "Remove variable text from the system prompt that your program sets.",
    "separate_sessions": "Give a script or scheduled run its own session, or run both on the same release.",
    "skill_settings": "Remove `effort` and `model` from the front matter of the SKILL.md of {skills}.",
    "enable_cache": "Check that DISABLE_PROMPT_CACHING is unset, and that any gateway keeps cache_control.",
    "check_gateway": "Check that any gateway forwards each request unchanged, with every cache_control.",
    "cheaper_model": "Try {models}.",
    "cheaper_subagents": "Try {models} for all subagents.",
    "default_subagent_model": "Try {models} for subagents that specify no model.",
    "lower_effort": "Try a lower effort.",
    "stop_program": "Stop the plugin, hook or script that starts them, or use a smaller model and prompt.",
    "delete_job": "Ask Claude to delete its scheduled jobs before you leave, or run them in a small session.",
    "pass_stop_hook": "Let the hook pass when its input has `stop_hook_active` set; /hooks lists it.",
    "wait_once": "Add to CLAUDE.md: do not repeat a call to check again; wait with one blocking command.",
    "stop_retrying": "Add to CLAUDE.md: never repeat a failed call unchanged; fix the cause, or ask.",
    "notify_once": "Add to CLAUDE.md: monitors and agents report only when done, and get no reply.",
    "think_less": "Use a lower effort, so that the thinking fits in a reply.",
    "split_task": "Ask for the work in smaller parts, so that each fits in a reply.",
    "request_less": "Add to CLAUDE.md: ask {tools} for half as much, with a limit or a filter.",
    "disable_advisor": "Disable the advisor with /advisor.",
    "free_window": "Raise the auto-compact window, or reduce the baseline with `ccproxy startup`.",
    "limit_spawn_depth": "Stop subagents from starting other subagents.",
    "forbid_nesting": "Add to CLAUDE.md: a subagent does its task itself, and starts no other agent.",
}
_UPPER_BOUND_REASONS: dict[ActionCode, str] = {
    "mention_once": "Claude may read it again",
    "hide_large_skill": "Claude may look things up instead",
    "clear_instead": "Claude may need the summary",
    "leave_files": "Claude may need to see those changes",
    "rewrite_last": "Claude may need to see the changes",
    "other_worktree": "Claude may need to read those files",
    "shorter_break": "some breaks cannot be shortened",
    "edit_by_tool": "an Edit that replaces much text costs more",
    "read_once": "Claude may not comply",
    "stop_program": "you may need some of its work",
    "cap_output": "Claude may then read that file",
    "hide_skills": "other skills can fill the freed space",
    "disable_plugin": "other skills can fill the freed space",
    "deny_tools": "Claude may track its work another way",
    "shorter_wait": "the wait may have had another cause",
    "compact_first": "a summary loses detail",
    "compact_window": "a summary loses detail",
    "choose_first": "the earlier calls may cost more with it",
    "subagent_hour_cache": "the agents may share less of their prompt",
    "separate_sessions": "a resume can still change the prompt",
    "skill_settings": "the skill may think more at the session's effort",
    "check_gateway": "the cause may be in the API",
    "connect_first": "the earlier calls then include its tools",
    "cheaper_model": "it may need more calls, or give worse results",
    "cheaper_subagents": "it may need more calls, or give worse results",
    "default_subagent_model": "it may need more calls, or give worse results",
    "delete_job": "some of its runs may be needed",
    "pass_stop_hook": "some of the forced work may be needed",
    "wait_once": "Claude may not comply",
    "stop_retrying": "Claude may not comply",
    "notify_once": "some updates may be needed",
    "think_less": "a reply can still reach the limit",
    "split_task": "a reply can still reach the limit",
    "request_less": "Claude may need the rest",
    "disable_advisor": "the context then grows further",
    "limit_spawn_depth": "their parents then do the work",
    "forbid_nesting": "their parents then do the work",
    "lower_effort": "this counts all thinking, and some will remain",
}
_OVERRIDE_IDS: dict[ActionCode, str] = {
    "compact_window": "compact-window:{}",
    "cap_output": "output-limit:{}",
    "hour_cache": "cache:1h",
    "short_cache": "cache:5m",
    "subagent_hour_cache": "subagent-cache:1h",
}
# The kind of the `startup` overrides for each action whose ids depend on the directory's first call.
FIRST_CALL_OVERRIDE_KINDS: dict[ActionCode, str] = {
    "deny_tools": "tool",
    "hide_skills": "skill",
    "disable_server": "mcp",
    "disable_plugin": "plugin",
}
_PASTEABLE_PREFIXES = ("Add to CLAUDE.md: ", "Have the model ")
_DEFAULT_UPPER_BOUND_REASON = "the simulation assumes that the work stays the same"


class ApplyCommand(NamedTuple):
    label: str
    command: str


def format_instruction(action: AdviceAction) -> str:
    """Return the instruction for `action`, without its settings or commands."""
    if instruction := context_findings.format_instruction(action):
        return instruction
    subjects = action.subjects
    paths = _format_whole_list(get_subject_paths(subjects))
    if action.code == "read" and action.value:
        return f"Have the model Read {paths} with limit: {action.value}; a full Read does not stop it."
    if action.code == "read":
        return (
            f"Have the model Read all of {paths}, with that exact path and no other tool call in the reply."
        )
    if action.code == "halve":
        return _format_halving_instruction(action)
    if action.code == "hide_skills" and action.type == "edit":
        skills = get_subject_names(subjects, "skill")
        return f"Set `disable-model-invocation: true` in the SKILL.md of {_format_whole_list(skills)}."
    if action.code == "disable_plugin":
        plugins = get_subject_names(subjects, "plugin")
        return f"Under /plugin, disable {_format_whole_list(plugins)}."
    commands = get_subject_names(subjects, "command")
    return _INSTRUCTIONS[action.code].format(
        version=to_single_line(action.version or "", 20),
        formatter=commands[0] if commands else "the formatter",
        hook=describe_hook(subjects),
        paths=paths,
        commands=_format_whole_list(commands),
        tools=_format_whole_list(get_subject_names(subjects, "tool"), "or"),
        servers=_format_whole_list(get_subject_names(subjects, "server")),
        models=format_list(get_subject_names(subjects, "model")),
        skills=format_list(get_subject_names(subjects, "skill"), len(subjects)),
        value=format_number(action.value),
        lifetime="an hour" if action.value == ONE_HOUR else "5 minutes",
    )


def get_override_id(action: AdviceAction) -> str | None:
    """Return the id that `startup --apply` accepts for `action` in any directory, if there is one."""
    return _OVERRIDE_IDS[action.code].format(action.value) if action.code in _OVERRIDE_IDS else None


def is_first_call_override(action: AdviceAction) -> bool:
    """Return whether `startup` can measure `action` and write it. It cannot edit a skill's own file."""
    return action.code in FIRST_CALL_OVERRIDE_KINDS and (action.code, action.type) != ("hide_skills", "edit")


def get_apply_command(action: AdviceAction) -> ApplyCommand | None:
    if override_id := get_override_id(action):
        return ApplyCommand("Apply it", f"ccproxy startup --apply {override_id}")
    if is_first_call_override(action):
        return ApplyCommand("Measure and apply it", "ccproxy startup")
    return None


def get_pasteable_text(action: AdviceAction) -> str | None:
    """Return the part of the instruction that goes into CLAUDE.md or into a prompt, if there is one."""
    instruction = format_instruction(action)
    for prefix in _PASTEABLE_PREFIXES:
        if instruction.startswith(prefix):
            text = instruction.removeprefix(prefix)
            return text[0].upper() + text[1:]
    return None


def format_settings(settings: Json) -> str:
    return to_single_line(json.dumps(settings, ensure_ascii=False), 100_000)


def format_action(action: AdviceAction) -> str:
    return append_settings(format_instruction(action), action)


def append_settings(description: str, action: AdviceAction | None) -> str:
    return (
        f"{description}{describe_settings_location(action)} {format_settings(action.settings)}"
        if action and action.settings
        else description
    )


def get_upper_bound_reason(action: AdviceAction) -> str | None:
    return (
        _UPPER_BOUND_REASONS.get(action.code, _DEFAULT_UPPER_BOUND_REASON) if action.is_upper_bound else None
    )


def describe_saving(action: AdviceAction) -> str:
    """Describe the saving, and beside it the action's drawback."""
    return f"{_describe_amount(action)} {describe_drawback(action)}".rstrip()


def _describe_amount(action: AdviceAction) -> str:
    """Describe the saving and, if it takes several messages, the break-even point."""
    if action.saving_usd is None:
        return UNKNOWN_SAVING
    if reason := get_upper_bound_reason(action):
        return f"Saves at most {format_amount(action.saving_usd, action.saving_quota_use)}, as {reason}."
    text = f"Saves {format_amount(action.saving_usd, action.saving_quota_use)}"
    if action.basis == "inferred":
        text += " (inferred)"
    message_count = action.break_even_messages or 1
    if message_count > 1:
        text += f", and breaks even after {format_count(message_count, 'message')}"
    return f"{text}."


def describe_alternatives(actions: list[AdviceAction]) -> list[tuple[str, AdviceAction | None]]:
    """Return each action's description, paired with the action if its settings follow the description.

    Each additional auto-compact window gets one short sentence.
    """
    other_windows = [action for action in actions[1:] if action.code == actions[0].code == "compact_window"]
    descriptions: list[tuple[str, AdviceAction | None]] = [
        (f"{'Or: ' if index else ''}{format_instruction(action)} {describe_saving(action)}", action)
        for index, action in enumerate(actions)
        if action not in other_windows
    ]
    if other_windows:
        descriptions.extend((_describe_other_window(action), None) for action in other_windows)
    return descriptions


def _describe_other_window(action: AdviceAction) -> str:
    compactions = describe_compactions(action) or "no extra compactions"
    saving = format_amount(action.saving_usd, action.saving_quota_use)
    return f"Or {format_number(action.value)}: at most {saving}; {compactions}."


def describe_settings_location(action: AdviceAction | None) -> str:
    """Return the phrase that introduces the settings of `action`, if it has any."""
    return f" Add to {USER_SETTINGS}:" if action and action.settings else ""


def _format_whole_list(names: list[str], conjunction: str = "and") -> str:
    """An instruction names every subject, because "and 2 more" cannot be followed."""
    return format_list(names, len(names), conjunction)


def _format_halving_instruction(action: AdviceAction) -> str:
    if paths := get_subject_paths(action.subjects):
        return f"Reduce {paths[0]} to half its size: move what is rarely needed into a skill."
    if skills := get_subject_names(action.subjects, "skill"):
        return f"Reduce the SKILL.md of {skills[0]} to half its size: move details into separate files."
    return f"Edit {describe_hook(action.subjects)} so that it prints half as much."
