"""Describe a tracked file: its events, the causes of its diffs, and the effect of a Read."""

from collections import Counter

from ccproxy.client.releases import NEWEST_MEASURED, OLDEST_MEASURED, is_measured, is_newer_than_measured
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.files import (
    FileEvent,
    FileReport,
    PathAlias,
    ReadEffect,
    group_diffs_by_change,
    has_diff_size,
)
from ccproxy.schemas.session import Report
from ccproxy.views.formatting import format_count, format_number, format_usd, to_single_line

_MISSING_TEXT = "Text of this session was deleted or pruned, and the archive has no file names."

_EVENT_LABELS = {
    "edit": "Edit",
    "write": "Write",
    "attached": "Sent in full by Claude Code, for an @-mention or after a compaction",
    "loaded": "Loaded as instructions",
    "reformatted": "A hook changed it; Claude Code sent a notice instead of a diff",
    "resume": "Resume",
    "compaction": "Compaction",
    "missing_injection": "No diff was injected, though ccproxy expected one",
}
_READ_LABELS = {"whole": "Read", "partial": "partial Read", "unchanged": "Read"}
_CAUSES = {
    "own_edit": "the model's own edit",
    "hook": "a hook changed it",
    "bash": "a shell command changed it",
    "subagent": "a subagent changed it",
    "outside": "changed outside the session",
    "resume": "the resume restored an older copy for comparison",
    "sdk_prompt": "each SDK prompt compares with an older copy",
    "always_tracked": "instructions are always watched, and these changed",
    "unknown": "cause unknown",
}
_EVIDENCE = {
    "edit_call": "edited in message {message}",
    "hook_reported": "Claude Code reported it in message {message}",
    "hook_ran": "{command} ran after the edit",
    "right_after_edit": "it changed right after the edit",
    "command_names_file": "{command} names it",
    "command_rewrites_files": "{command} rewrites files",
    "right_after_command": "it changed during {command}",
    "nothing_ran": "no tool wrote to it",
    "commands_ran": "commands ran, but none names it",
    "start_hook": "its start hook ran",
    "other_client": "the client changed",
    "earlier_history": "the first call has earlier messages",
    "exit_line": "the client logged its exit",
    "skills_again": "the skill list was injected again",
    "diff_needs_it": "only a resume explains the next diff",
}
_REMEDIES = {
    "read_whole": "Yes: a full Read after the last edit, as the only tool call in its reply.",
    "read_part": "Yes: a Read with limit: 1, but not a full Read.",
    "read_this_key": "Yes: a full Read, with exactly the path above.",
    "next_edit": "Not on this release. The file's next Edit or /compact does.",
}
_SAVING_WITHOUT_DIFF_SIZE = "Unknown, because the size of the diffs is unknown."
_SAVING_WITHOUT_DATA = "Unknown: the estimate needs a repeated diff, the file's size and a price."
_PATH_VARIANT_LABELS = {
    "symlink": "through a symlink",
    "same_content": "a link, inferred from its name and content",
    "relative": "relative",
    "dots": "with . or ..",
    "tilde": "with ~",
    "case": "letter case",
    "unicode": "Unicode form",
    "windows": "Windows spelling",
}


def describe_file_event(event: FileEvent) -> str:
    """Describe `event` briefly, with its cause and the evidence for that."""
    agent_suffix = " (subagent)" if event.agent_id else ""
    if event.type == "read":
        read_name = _format_read_name(event.extent, event.other_key)
        stub_suffix = ", answered “unchanged”" if event.extent == "unchanged" else ""
        return f"{read_name[0].upper()}{read_name[1:]}{stub_suffix}{agent_suffix}"
    if not event.cause:
        count_suffix = f", the last of {event.times}" if event.times > 1 else ""
        evidence = _format_evidence(event) if event.evidence else ""
        return f"{_EVENT_LABELS[event.type]}{count_suffix}{agent_suffix}{evidence}"
    noun = "Same diff" if event.repeat else "Diff"
    tokens = format_number(event.tokens, event.estimated)
    size = f", {tokens} tokens" if has_diff_size(event) else ", size unknown"
    if event.type != "injection":
        size = f" expected{size}"
    cause = _CAUSES[event.cause]
    if event.other_key and event.cause == event.changed_by:
        cause = f"edited through another path, {to_single_line(event.other_key)}"
    unexpected_suffix = ". ccproxy did not expect it" if event.unexpected else ""
    return f"{noun}{agent_suffix}{size}: {cause}{_format_evidence(event)}{unexpected_suffix}"


def _format_evidence(event: FileEvent) -> str:
    is_evidence_for_cause = event.cause in (None, event.changed_by, "always_tracked")
    if not (event.evidence and is_evidence_for_cause):
        return f" ({event.basis})"
    command = f"`{to_single_line(event.command)}`" if event.command else "a command"
    return f" ({event.basis}: {_EVIDENCE[event.evidence].format(command=command, message=event.changed_in)})"


def _format_read_name(extent: str | None, other_key: str | None) -> str:
    name = _READ_LABELS[extent or "whole"]
    return f"{name} through another path ({to_single_line(other_key)})" if other_key else name


def describe_read_effect(file: FileReport) -> str:
    """Describe whether a Read stopped the file's repeated diff, with the token counts."""
    trial = file.trial
    if file.injections is None and any(len(group) > 1 for group in group_diffs_by_change(file.events)):
        return "Its diff repeated (inferred): the prompt grew where it was expected."
    if file.injections is None:
        return "Whether its diff repeated is unknown: this client does not log diffs."
    if not trial:
        return "Its diff never repeated." if file.injections else "No diff of it was injected."
    occasion = "resume" if trial.occasion == "resume" else "prompt"
    before = f"{format_number(trial.tokens_per_message_before)} tokens per message"
    diff_tokens = next((event.tokens for event in reversed(file.events) if event.repeat), None)
    # The mean is less than the diff's size if some messages had no diff.
    mean_note = (
        ""
        if diff_tokens in (None, trial.tokens_per_message_before)
        else f" (a mean; each diff is {format_number(diff_tokens)})"
    )
    if trial.read_message is None:
        return f"Its diff repeated, at {before}{mean_note}, and no Read has followed."
    read = f"{_format_read_name(trial.extent, trial.other_key)} in message {trial.read_message}"
    cost = f"The Read itself cost {format_number(trial.read_tokens)} tokens."
    if file.read_verdict == "untested":
        return f"Its diff repeated, at {before}{mean_note}. No {occasion} has tested the {read} yet. {cost}"
    comparison = f"{before} before{mean_note}, {format_number(trial.tokens_per_message_after)} after"
    if file.read_verdict == "stopped":
        return f"The {read} stopped it: {comparison}. {cost}"
    return f"The {read} did not stop it{_describe_read_failure(trial)}: {comparison}. {cost}"


def _describe_read_failure(trial: ReadEffect) -> str:
    is_stub = trial.extent == "unchanged" and not trial.other_key
    return ", as the client answered “unchanged”" if is_stub else ""


def describe_remedies(file: FileReport) -> str:
    """Describe whether a Read stops the file's diff on this release, and what else does."""
    answer = next((_REMEDIES[code] for code in file.remedies if code in _REMEDIES), "No.")
    alternatives = []
    if "keep_running" in file.remedies:
        alternatives.append("keeping one client running")
    if file.fixed_in:
        alternatives.append(f"Claude Code {to_single_line(str(file.fixed_in), 40)} or later")
    if not alternatives:
        return answer
    introduction = "It stops with" if answer == "No." else "It also stops with"
    return f"{answer} {introduction} {' or '.join(alternatives)}."


def describe_read_saving(file: FileReport) -> str | None:
    """Describe whether that Read lowers the total cost. Return None if no Read stops the diff."""
    if not (read_saving := file.read_worth):
        if not any(code.startswith("read") for code in file.remedies):
            return None
        lacks_sizes = file.injections is None and not any(map(has_diff_size, file.events))
        return _SAVING_WITHOUT_DIFF_SIZE if lacks_sizes else _SAVING_WITHOUT_DATA
    messages = format_count(read_saving.break_even_messages or 0, "message")
    amount = format_usd(abs(read_saving.saving_usd))
    read = (
        f"The Read in message {read_saving.message} has"
        if read_saving.was_made
        else f"Made in message {read_saving.message}, it would have"
    )
    if read_saving.saving_usd > 0:
        return f"Yes. {read} saved ~{amount} net, breaking even after {messages}."
    loss = f"{read} cost ~{amount} more than it saved"
    if read_saving.break_even_messages:
        return f"Not yet. {loss}. At this rate it breaks even after {messages}."
    return (
        f"No. {loss}: one more call, and ~{format_number(read_saving.tokens)} tokens in every later prompt."
    )


def format_forecast(file: FileReport) -> str:
    if file.expected_next_prompt or file.expected_next_resume:
        return "next prompt" if file.expected_next_prompt else "next resume"
    return "?" if file.expected_next_prompt is None else "only if it changes"


def get_release_caveat(version: str | None) -> str | None:
    if not version or is_measured(version):
        return None
    is_newer = is_newer_than_measured(version)
    direction = "newer" if is_newer else "older"
    nearest = NEWEST_MEASURED if is_newer else OLDEST_MEASURED
    return (
        f"Claude Code {to_single_line(version, 40)} is {direction} than "
        "any release that ccproxy has measured, "
        f"and is assumed to behave like {nearest}. `ccproxy lab --check` tests that, offline."
    )


def describe_forecast(file: FileReport) -> str:
    if file.expected_next_prompt or file.expected_next_resume:
        return f"A diff is expected on the {format_forecast(file)}."
    if file.expected_next_prompt is None:
        return "Whether another diff will be injected is unknown."
    return "Another diff is expected only if it changes, or has since the last call."


def describe_spelling(spelling: PathAlias) -> str:
    effect = (
        "tracked as the same file"
        if spelling.same_key
        else "tracked separately, so a Read of that path has no effect here"
    )
    return f"({_PATH_VARIANT_LABELS[spelling.kind]}): {effect}"


def list_read_verdicts(file: FileReport) -> list[tuple[str, str]]:
    """Return the questions about a Read that apply to `file`, each with its answer."""
    # No remedy is needed if the diff never repeated and no other is expected.
    if file.read_verdict == "no_repeats" and file.has_ended:
        return []
    verdicts = []
    if file.remedies and not (file.read_verdict == "stopped" and file.has_ended):
        verdicts.append(("Does a Read stop it?", describe_remedies(file)))
    if saving_text := describe_read_saving(file):
        verb = "Was" if file.read_worth and file.read_worth.was_made else "Is"
        verdicts.append((f"{verb} that worth it?", saving_text))
    return verdicts


def format_files_summary(report: Report, files: list[FileReport]) -> str:
    events = [event for file in files for event in file.events]
    event_counts = Counter(event.type for event in events if not (event.type == "read" and event.other_key))
    scope = format_count(len(report.messages), "message")
    if resumes := sum("resume" in call.after for call in report.calls()):
        scope += f" and {format_count(resumes, 'resume')}"
    lacks_text = any(caveat.code == "deleted" for caveat in report.caveats) or any(
        message.typed_tokens is None for message in report.messages
    )
    if not files and lacks_text:
        return f"Which files the model read or edited in {scope} is unknown. {_MISSING_TEXT}"
    if not files:
        return f"In {scope} the model read and edited no file, and no diff was seen."
    edit_count = event_counts["edit"] + event_counts["write"]
    operations = f"{format_count(event_counts['read'], 'Read')} and {format_count(edit_count, 'edit')}"
    summary = f"{format_count(len(files), 'file')}, with {operations} in {scope}."
    if lacks_text:
        summary += f" There may be more. {_MISSING_TEXT}"
    diffs = [event for event in events if event.type == "injection"]
    if diffs:
        is_estimated = any(event.estimated for event in diffs)
        cost = format_usd(sum_known_costs(event.cost_usd for event in diffs), is_estimated)
        tokens = format_number(sum(event.tokens or 0 for event in diffs), is_estimated)
        repeat_tokens = sum(file.repeat_tokens or 0 for file in files)
        repeats = (
            f"{format_number(repeat_tokens)} of the tokens were repeats."
            if repeat_tokens
            else "None repeated."
        )
        summary += f" {format_count(len(diffs), 'diff')} injected: {tokens} tokens, {cost}. {repeats}"
    elif files[0].injections is not None:
        summary += " No diff was injected."
    if event_counts["unlogged_injection"] or files[0].injections is None:
        summary += (
            f" This client does not log diffs; from the edits, ccproxy expects "
            f"{format_count(event_counts['unlogged_injection'], 'unlogged diff')}. "
            f"{_describe_unlogged_growth(events)}`ccproxy run` would show them."
        )
    if mismatch_count := event_counts["missing_injection"] + sum(event.unexpected for event in diffs):
        summary += f" Claude Code differed from ccproxy's prediction {format_count(mismatch_count, 'time')}."
    return summary


def _describe_unlogged_growth(events: list[FileEvent]) -> str:
    diffs = [event for event in events if event.type == "unlogged_injection" and event.tokens]
    if not diffs:
        return ""
    tokens = format_number(sum(event.tokens or 0 for event in diffs), estimated=True)
    cost = format_usd(sum_known_costs(event.cost_usd for event in diffs), estimated=True)
    return f"Unlogged growth of the prompt matches {format_number(len(diffs))}: {tokens} tokens, {cost}. "
