"""Describe a run of wasted calls."""

from ccproxy.client.tools import get_tool_server
from ccproxy.schemas.advice import FindingDetails
from ccproxy.schemas.finding_kinds import FINDING_KIND_BY_CAUSE, WasteCause
from ccproxy.views.formatting import format_count, format_duration, format_number, format_usd
from ccproxy.views.messages.subjects import describe_hook, format_list, get_subject_names


def find_cause(kind: str, details: FindingDetails) -> WasteCause | None:
    """Return the cause of a finding of wasted calls, by default the first of its `kind`, or else None."""
    causes = (cause for cause, cause_kind in FINDING_KIND_BY_CAUSE.items() if cause_kind == kind)
    return details.cause or next(causes, None)


def describe_run(cause: WasteCause, details: FindingDetails) -> str:
    """Describe `details.times` rounds of `details.out_of` calls in all."""
    subjects = details.subjects
    times = format_count(details.times, "time")
    calls = format_count(details.out_of, "call")
    # Only a single run has a first call, and so a duration.
    duration = f" in {format_duration(details.seconds)}" if details.call and details.seconds >= 1 else ""
    tool_names = [*get_subject_names(subjects, "command"), *get_subject_names(subjects, "tool")]
    tools = format_list(tool_names, 2)
    verb = "were" if len(tool_names) > 1 else "was"
    replies = f"{details.times:,} {'reply' if details.times == 1 else 'replies'}"
    compactions = format_count(details.times, "automatic compaction")
    match cause:
        case "job":
            job_ids = get_subject_names(subjects, "job")
            jobs = f"{'Jobs' if len(job_ids) > 1 else 'Job'} {format_list(job_ids, 2)}"
            source = jobs if job_ids else "A scheduled task"
            return f"{source} ran {times}{duration} with no prompt from you ({calls})"
        case "stop_hook":
            return f"{describe_hook(subjects)} blocked {times}, and forced {calls}"
        case "notification":
            senders = format_list(get_subject_names(subjects, "sender"), 2)
            notifications = f"Notifications from {senders}" if senders else "Notifications"
            return f"{notifications} woke Claude {times} and led to no new work ({calls})"
        case "polling":
            return f"{tools or 'A sleep'} {verb} repeated {times} with the same result ({calls})"
        case "waiting":
            return f"{tools or 'A sleep'} {verb} repeated {times}, with a wait each time ({calls})"
        case "failure":
            return f"{tools or 'A tool call'} {verb} retried {times} with the same failure ({calls})"
        case "long_thinking":
            return f"{replies} reached the output limit while still thinking"
        case "long_tool_input":
            return f"{replies} reached the output limit inside a tool call"
        case "nesting":
            return f"Subagents started {format_count(details.times, 'nested agent')}, which made {calls}"
        case "advisor":
            return f"{compactions} ran early, each after an advisor call"
        case "tool_results":
            return f"Results of {tools} caused {compactions}{duration}"
        case "large_prompt":
            return f"{compactions}{duration} still left up to {format_number(details.peak)} tokens"


def list_run_remarks(details: FindingDetails) -> list[str]:
    remarks = []
    if "edits_files" in details.signs:
        remarks.append("Rounds that edited a file did real work, so no saving includes them.")
    if details.cause == "advisor":
        remarks.append("Claude Code counted the context twice after each advisor call.")
    if details.cause == "tool_results" and any(get_tool_server(subject.name) for subject in details.subjects):
        remarks.append("A lower MAX_MCP_OUTPUT_TOKENS also limits each result.")
    if details.unlogged_cost_usd:
        estimate = format_usd(details.unlogged_cost_usd)
        remarks.append(f"The compaction calls are not logged, and cost ~{estimate} more.")
    return remarks
