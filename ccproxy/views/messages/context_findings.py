"""The titles and instructions of the findings about what fills the context."""

from ccproxy.schemas.advice import AdviceAction, Finding, FindingDetails, Subject
from ccproxy.views.formatting import format_count, format_number, format_percent
from ccproxy.views.messages.subjects import format_list, get_subject_names, get_subject_paths


def format_title(finding: Finding, details: FindingDetails) -> str | None:
    """Return None for a finding of another kind."""
    inferred = ", inferred" if "inferred" in details.signs else ""
    match finding.kind:
        case "large_baseline":
            return _describe_baseline(finding, details)
        case "duplicate_text":
            names = _list_names(details.subjects, get_subject_names(details.subjects, "file"))
            listed_names = format_list(list(dict.fromkeys(names)), 2)
            if "in_worktree" in details.signs:
                event = f"Worktrees loaded their copies of the project's {listed_names}"
            else:
                event = f"Text already in the context was sent again with {listed_names}"
            return f"{event} ({details.times:,}×{inferred})"
        case "skills_restored":
            skills = get_subject_names(details.subjects, "skill")
            actor = "A compaction" if details.times == 1 else f"{details.times:,} compactions"
            return (
                f"{actor} sent {format_count(len(skills), 'skill')} of earlier messages again: "
                f"{format_list(skills, 2 if len(skills) > 3 else 3)}"
            )
    return None


def format_instruction(action: AdviceAction) -> str | None:
    """Return None for an action of another finding."""
    paths = get_subject_paths(action.subjects)
    skills = get_subject_names(action.subjects, "skill")
    match action.code:
        case "exclude_copies":
            return "Exclude those copies."
        case "keep_one_copy":
            names = _list_names(action.subjects, paths)
            return f"Keep each shared text in only one of {format_list(names, len(names))}."
        case "hide_large_skill":
            return f"Hide {format_list(skills)} from Claude; you can still invoke it by name."
        case "clear_instead":
            return "When the work with a skill is done, run /clear instead of /compact."
        case "fork_skills":
            return (
                f"Set `context: fork` in the SKILL.md of {format_list(skills, len(skills))}, "
                "so that each runs in a subagent."
            )
        case "measure_startup":
            location = f" in {paths[0]}" if paths else ""
            return f"Run `ccproxy startup`{location}. It measures each part, and what disabling it saves."
    return None


def _list_names(subjects: list[Subject], file_names: list[str]) -> list[str]:
    skills = [f"the skill {name}" for name in get_subject_names(subjects, "skill")]
    hooks = [f"the {event} hook" for event in get_subject_names(subjects, "event")]
    return [*file_names, *skills, *hooks]


def _describe_baseline(finding: Finding, details: FindingDetails) -> str:
    """`finding.tokens` and `details.out_of` are the sums of the sessions' baselines and context windows."""
    is_estimated = "uncaptured" in details.signs
    session_count = max(1, details.times)
    mean_tokens = round(finding.tokens / session_count)
    actor = "The session" if session_count == 1 else f"{session_count:,} sessions"
    text = f"{actor} started at {format_number(mean_tokens, is_estimated)} tokens"
    if mean_tokens != details.peak:
        text += " on average"
    if details.out_of:
        text += f", {format_percent(finding.tokens, details.out_of)} of the context window"
    if servers := get_subject_names(details.subjects, "server"):
        return f"{text}, with the tools of {format_list(servers, 2)}"
    return f"{text}, for a reason that the transcript does not show" if is_estimated else text
