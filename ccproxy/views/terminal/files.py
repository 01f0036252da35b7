"""Print `ccproxy files` in the terminal."""

from collections import Counter
from itertools import groupby

from rich.console import Console
from rich.text import Text

from ccproxy.schemas.files import FileEvent, FileReport
from ccproxy.schemas.session import Report
from ccproxy.views.formatting import format_count, format_number, format_usd, to_single_line
from ccproxy.views.messages import labels
from ccproxy.views.messages.files import (
    describe_file_event,
    describe_forecast,
    describe_read_effect,
    describe_spelling,
    format_files_summary,
    format_forecast,
    get_release_caveat,
    list_read_verdicts,
)
from ccproxy.views.terminal.layout import print_paragraph, print_section, print_table

_MAX_TIMELINES = 8
_MAX_TIMELINE_ROWS = 16
_MAX_OVERVIEW_ROWS = 12
_DIFF_EVENT_TYPES = ("injection", "unlogged_injection", "missing_injection")


def serialize_files_report(report: Report, files: list[FileReport]) -> dict[str, object]:
    return {
        "schema": report.schema,
        "session_id": report.session_id,
        "client_version": report.client_version,
        "source": report.source,
        "files": files,
    }


def print_files(console: Console, report: Report, files: list[FileReport], in_full: bool = False) -> None:
    print_paragraph(console, labels.format_heading(report), "bold")
    print_paragraph(console, format_files_summary(report, files))
    if caveat := get_release_caveat(report.client_version):
        print_paragraph(console, caveat, "yellow")
    notable_files = [file for file in files if in_full or _needs_timeline(file)]
    timeline_files = {
        file.key: file for file in (notable_files if in_full else notable_files[:_MAX_TIMELINES])
    }
    for file in timeline_files.values():
        _print_file(console, file, in_full)
    if other_files := [file for file in files if file.key not in timeline_files]:
        print_section(console, "Other files" if timeline_files else "Files")
        _print_overview(console, other_files)
    if timeline_files:
        console.line()
        print_paragraph(
            console,
            "#: the message. Line: in the transcript, or – if not there. "
            "“expected” marks a diff that was predicted but not seen; "
            f"“observed” and “inferred” refer to its cause. {labels.API_EQUIVALENT}",
            "dim",
        )


def _needs_timeline(file: FileReport) -> bool:
    has_separate_key = any(not spelling.same_key for spelling in file.spellings)
    return (
        has_separate_key
        or bool(file.expected_next_resume)
        or any(event.type in _DIFF_EVENT_TYPES for event in file.events)
    )


def _print_file(console: Console, file: FileReport, in_full: bool) -> None:
    print_section(console, to_single_line(file.key, 400))
    if file.injections:
        tokens = format_number(file.tokens, file.is_estimated)
        cost = format_usd(file.cost_usd, file.is_estimated)
        size = f"{format_count(file.injections, 'diff')}: {tokens} tokens, {cost}"
        print_paragraph(
            console,
            size + (f"; {format_number(file.repeat_tokens)} repeated" if file.repeat_tokens else ""),
            indent=2,
        )
    for spelling in file.spellings:
        text = f"Also {to_single_line(spelling.path, 400)} {describe_spelling(spelling)}."
        print_paragraph(console, text, "" if spelling.same_key else "yellow", indent=2, hanging_indent=2)
    _print_timeline(console, file.events, in_full)
    style = {"stopped": "green", "no_repeats": ""}.get(file.read_verdict or "no_repeats", "yellow")
    print_paragraph(console, describe_read_effect(file), style, indent=2)
    print_paragraph(console, describe_forecast(file), indent=2)
    for question, answer in list_read_verdicts(file):
        print_paragraph(console, f"{question} {answer}", indent=2)


def _print_timeline(console: Console, events: list[FileEvent], in_full: bool) -> None:
    rows = []
    for description, group in groupby(events, key=describe_file_event):
        similar_events = list(group)
        runs = [[event] for event in similar_events] if in_full else [similar_events]
        for run in runs:
            first = run[0]
            last = run[-1]
            message_range = str(first.message) + (f"–{last.message}" if last.message != first.message else "")
            count_prefix = f"{len(run)}× " if len(run) > 1 else ""
            rows.append((message_range, str(first.transcript_line or "–"), count_prefix + description, first))
    if not in_full and len(rows) > _MAX_TIMELINE_ROWS:
        print_paragraph(
            console,
            f"({format_count(len(rows) - _MAX_TIMELINE_ROWS, 'earlier row')}: add --all)",
            "dim",
            indent=2,
        )
        rows = rows[-_MAX_TIMELINE_ROWS:]
    message_width = max(len(row[0]) for row in rows)
    line_width = max(4, *(len(row[1]) for row in rows))
    print_paragraph(console, f"{'#':>{message_width}}  {'Line':>{line_width}}  Event", "dim", indent=2)
    for message_range, line, description, event in rows:
        style = "yellow" if event.repeat or event.unexpected else ""
        prefix = f"  {message_range:>{message_width}}  {line:>{line_width}}  "
        for text in Text(description).wrap(console, max(20, console.width - len(prefix))):
            console.print(Text(prefix + text.plain.rstrip(), style), soft_wrap=True)
            prefix = " " * len(prefix)


def _print_overview(console: Console, files: list[FileReport]) -> None:
    rows = []
    for file in files[:_MAX_OVERVIEW_ROWS]:
        event_counts = Counter(event.type for event in file.events)
        counts = (event_counts["read"], event_counts["edit"] + event_counts["write"], file.injections)
        tokens = format_number(file.tokens, file.is_estimated)
        rows.append(
            [to_single_line(file.key, 400), *map(format_number, counts), tokens, format_forecast(file)]
        )
    print_table(console, ["File", ">Reads", ">Edits", ">Diffs", ">Tokens", "Diff expected"], rows, shrink=0)
    if len(files) > _MAX_OVERVIEW_ROWS:
        print_paragraph(
            console,
            f"… and {format_number(len(files) - _MAX_OVERVIEW_ROWS)} more: add --all, or --file NAME.",
            "dim",
        )
