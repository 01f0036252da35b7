"""Build a finding's title and remedy from its details and actions."""

from ccproxy.schemas.advice import LARGE_CONTEXT, LONG_CONTEXT, Finding, FindingDetails
from ccproxy.views.formatting import format_count, format_duration, format_number, to_single_line
from ccproxy.views.messages import actions, context_findings
from ccproxy.views.messages.subjects import (
    capitalize_sentence,
    describe_hook,
    describe_injection,
    format_list,
    get_subject_names,
)
from ccproxy.views.messages.wasted_calls import describe_run, find_cause, list_run_remarks

_CACHE_MISS_TITLES = {
    "cache_model": "A change of model invalidated the cache",
    "cache_effort": "A change of effort invalidated the cache",
    "cache_thinking": "A change of thinking invalidated the cache",
    "cache_speed": "A change of speed invalidated the cache",
    "cache_system": "The system prompt changed, and the cache missed",
    "cache_history": "Earlier messages changed, and the cache missed",
    "cache_resume": "A resume changed the prompt, and the cache missed",
    "cache_look_back": "One call added more blocks than the cache's lookback window",
    "cache_unknown": "The cache missed for no visible reason",
}
_UNUSED_NOUNS = {
    "unused_skills": "skill",
    "unused_bundled_skills": "bundled skill",
    "unused_plugins": "plugin",
    "unused_mcp": "MCP server",
}
_NO_ACTION_REASONS = {
    "cache_usage_limit": "Once the limit is reached, even /compact is refused.",
    "cache_release_change": "The first resume after an upgrade writes the cache again.",
    "cache_tool_search": "Without tool search, every call would include every tool.",
    "unused_bundled_skills": "This release has no setting that hides them.",
}


def format_title(finding: Finding, details: FindingDetails) -> str:
    if cause := find_cause(finding.kind, details):
        return capitalize_sentence(describe_run(cause, details))
    if noun := _UNUSED_NOUNS.get(finding.kind):
        names = get_subject_names(details.subjects, details.subjects[0].type) if details.subjects else []
        usage = "not seen in use" if "agents_missing" in details.signs else "never used"
        return f"{format_count(len(names), noun)} {usage}: {format_list(names, 2 if len(names) > 3 else 3)}"
    if context_title := context_findings.format_title(finding, details):
        return context_title
    if finding.kind == "background_sessions":
        return describe_background_sessions(details)
    if setting_title := _describe_session_setting(finding.kind, details):
        return setting_title
    inferred = ", inferred" if "inferred" in details.signs else ""
    text = f"{capitalize_sentence(_describe_event(finding.kind, details))} ({details.times:,}×{inferred})"
    if finding.kind == "file_resumes":
        return f"{text}, as {details.peak:,} of {details.out_of:,} prompts were resumes"
    return text


def format_remedy(finding: Finding, details: FindingDetails) -> str:
    steps = (
        actions.append_settings(description, action)
        for description, action in actions.describe_alternatives(finding.actions)
    )
    return " ".join([*get_remarks(finding, details), *steps])


def get_remarks(finding: Finding, details: FindingDetails) -> list[str]:
    """Return the sentences of the remedy that precede its actions."""
    flags = details.signs
    sentences = list_run_remarks(details)
    if "ended" in flags:
        sentences.append("The diffs have stopped.")
        if finding.actions:
            sentences.append("The step below would have stopped them sooner.")
    if "next_edit" in flags:
        sentences.append("No Read stops it on this release; the next Edit of the file does, or /compact.")
    if "other_key" in flags:
        sentences.append("Its Read used a different form of the path, and had no effect.")
    if "agents_missing" in flags:
        sentences.append("A subagent whose transcript is missing may have used some of them.")
    if finding.kind == "cache_expiry" and (releases := get_subject_names(details.subjects, "release")):
        sentences.append(
            f"Sessions on {releases[0]} wrote the 1-hour cache, and those on {releases[-1]} the 5-minute one."
        )
    if "capped" in flags:
        sentences.append(
            "The list of skills is at its limit, with some descriptions truncated: "
            "hiding a few saves little until the list is under it."
        )
    if finding.actions:
        return sentences
    if "overridden" in flags:
        return [
            *sentences,
            "A setting would lower this, but another setting or a variable of yours overrides it.",
        ]
    if finding.cost_usd is None:
        return [*sentences, "The model has no price, so ccproxy cannot tell whether any action saves money."]
    sentences.append("No known action would lower this cost.")
    if reason := _NO_ACTION_REASONS.get(finding.kind):
        sentences.append(reason)
    if "uncaptured" in flags and finding.kind in (
        "cache_unknown",
        "cache_system",
        "cache_tools",
        "cache_history",
        "cache_subagent_wake",
        "cache_unused",
    ):
        sentences.append("A capture would show what changed: start the client with `ccproxy run`.")
    return sentences


def get_evidence_command(finding: Finding) -> str | None:
    """Return the subcommand that shows the evidence for `finding`."""
    if finding.kind.startswith("cache_") and finding.kind != "cache_ttl":
        return "cache"
    if finding.kind in ("file_repeat", "file_resumes", "file_formatter", "file_change_large"):
        return "files"
    return None


def format_loop_selection(details: FindingDetails | None) -> list[str]:
    """Return the arguments with which `report` opens a finding's loop. Other findings have none."""
    if not details or details.message is None:
        return []
    return ["--agent", details.agent_id] if details.agent_id else ["--message", str(details.message)]


def describe_background_sessions(details: FindingDetails) -> str:
    projects = get_subject_names(details.subjects, "file")
    text = f"A program started {format_count(details.times, 'session')}"
    if projects:
        text += f" in {format_list(projects, 2)}"
    text += f", {format_duration(details.seconds)} apart"
    if openings := get_subject_names(details.subjects, "prompt"):
        text += f', each with "{openings[0]}…"'
    return f"{text} (inferred)"


def _describe_session_setting(kind: str, details: FindingDetails) -> str | None:
    calls = format_count(details.times, "call")
    models = format_list(get_subject_names(details.subjects, "model"), 2)
    match kind:
        case "long_context":
            suffix = f", {details.times:,} of them over {LONG_CONTEXT:,}" if details.times else ""
            return (
                f"{format_count(details.out_of, 'call')} had contexts over {LARGE_CONTEXT:,} tokens{suffix}"
            )
        case "cache_ttl":
            return "The 1-hour cache cost more in writes than it saved after breaks"
        case "model":
            return f"{calls} ran on {models}"
        case "subagent_model":
            return f"{calls} of subagents ran on {models}"
        case "effort":
            return f"The model used thinking in {calls}"
    return None


def _describe_event(kind: str, details: FindingDetails) -> str:
    """Describe an event that occurred `details.times` times."""
    subjects = details.subjects
    files = get_subject_names(subjects, "file")
    commands = get_subject_names(subjects, "command")
    match kind:
        case "file_repeat" | "file_resumes":
            diffs = f"The diff of {files[0]}" if len(files) == 1 else f"Diffs of {len(files)} files"
            return f"{diffs} {'was' if len(files) == 1 else 'were'} injected again unchanged"
        case "file_formatter":
            actor = describe_hook(subjects) if commands else "A hook, or format-on-save,"
            return f"{actor} rewrote a file after an edit"
        case "file_change_large":
            file_label = files[0] if len(files) == 1 else f"{len(files)} files"
            if commands:
                return f"Diffs of {file_label} were injected after {format_list(commands, 2)} ran"
            if "from_outside" in details.signs:
                return f"Diffs of {file_label} were caused by another program"
            return f"Diffs of {file_label} were injected"
        case "file_reread":
            return (
                f"{format_list(files, 2) or 'A file'} {'were' if len(files) > 1 else 'was'} "
                "read again unchanged"
            )
        case "large_output":
            return (
                f"{format_list(commands, 2) or 'A command'} printed up to "
                f"{format_number(details.peak)} tokens"
            )
        case "cache_expiry":
            return _describe_expiry(details)
        case "cache_usage_limit" if not details.seconds:
            return "The cache missed after a usage limit was hit, as it does with another model or account"
        case "cache_usage_limit":
            return f"The cache expired in a wait of {_format_wait(details)} for a usage limit to reset"
        case "cache_release_change":
            releases = format_list(sorted(get_subject_names(subjects, "release")))
            return f"A session changed between releases {releases}, and the cache missed"
        case "cache_skill":
            skills = format_list(get_subject_names(subjects, "skill"), 2)
            return f"The skill {skills} changed the effort or the model, and the cache missed"
        case "cache_subagent_wake":
            agents = format_list(get_subject_names(subjects, "agent"), 2)
            return f"A message woke {f'subagent {agents}' if agents else 'a subagent'}, and the cache missed"
        case "cache_unused":
            return _describe_unused_cache(details)
        case "cache_tool_search":
            return (
                f"ToolSearch loaded {format_list(get_subject_names(subjects, 'tool'), 2)}, "
                "and the cache missed"
            )
        case "cache_hook":
            return f"Context from {describe_hook(subjects)} moved at the next prompt, and the cache missed"
        case "cache_tools":
            servers = format_list(get_subject_names(subjects, "server"))
            tools = f"The tools of MCP server {servers}" if servers else "The tools"
            return f"{tools} changed, and the cache missed"
    if kind.endswith("_repeat"):
        return f"{describe_injection(subjects)} was injected again unchanged"
    if kind.endswith("_large"):
        return f"{describe_injection(subjects)} is large, at up to {format_number(details.peak)} tokens"
    return _CACHE_MISS_TITLES.get(kind) or to_single_line(kind)


def _describe_unused_cache(details: FindingDetails) -> str:
    if "not_cached" in details.signs:
        return "Calls resent their prompt, and neither read nor wrote the cache"
    if "stalled" in details.signs:
        return "The cached prefix stopped growing, and calls paid again for the rest"
    agents = format_list(get_subject_names(details.subjects, "agent"), 2)
    noun = f"Subagents of type {agents}" if agents else "Subagents of one type"
    return f"{noun} each wrote the same prefix again, up to {format_number(details.peak)} tokens"


def _format_wait(details: FindingDetails) -> str:
    duration = format_duration(details.seconds)
    return f"up to {duration}" if details.times > 1 else duration


def _describe_expiry(details: FindingDetails) -> str:
    tools = get_subject_names(details.subjects, "tool")
    agents = get_subject_names(details.subjects, "agent")
    cache = "The cache"
    if "subagent" in details.signs:
        cache = f"The cache of subagent {format_list(agents, 2)}" if agents else "A subagent's cache"
    delay = _format_wait(details)
    if tools:
        text = f"{cache} expired waiting {delay} for {format_list(tools, 2)}"
    elif "busy" in details.signs:
        text = f"{cache} expired during a reply or a tool call of {delay}"
    else:
        text = f"{cache} expired in a pause of {delay}"
    if "lifetime_fell" in details.signs:
        text += ", after a switch from 1 hour to 5 minutes"
        if details.call:
            text += f" at call {details.call}"
    return text
