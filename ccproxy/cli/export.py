"""Write a session to one file that `ccproxy report` opens anywhere, or rows to query.
By default it contains metrics, but no prompt, code, path or account id."""

import argparse
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.cli import options
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ccproxy.queries.filters import SessionFilter
    from ccproxy.sessions.session_repository import LoadedReport

EXAMPLES = """\
ccproxy export                        the latest session, for a bug report
ccproxy export 3bf62753 --full        with all its text
ccproxy export --archive              all metrics, for another machine
ccproxy export --format csv > calls.csv          every call of every session
ccproxy export --format ndjson --rows parts --label ana --since 2026-12-01"""

_ROW_ONLY_OPTIONS = ("rows", "label", "project", "since", "until", "timezone")
_ARCHIVE_INCOMPATIBLE_OPTIONS = ("full", "format", "rows", "label", "since", "until", "timezone")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session(parser)
    parser.add_argument("--full", action="store_true", help="keep prompts, code, paths and ids")
    parser.add_argument(
        "--archive",
        action="store_true",
        help="write metrics and project paths for `import`; of all sessions, unless one is named",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="default: ccproxy-ID.json or .ccproxy; for rows, - (stdout)"
    )
    parser.add_argument(
        "--format", choices=("csv", "ndjson"), help="write rows; of all sessions, unless one is named"
    )
    parser.add_argument(
        "--rows", choices=("calls", "injections", "parts"), help="what a row is (default: calls)"
    )
    parser.add_argument("--label", metavar="NAME", help="a label for every row, such as a user's name")
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    if args.archive:
        _write_archive(args)
    elif args.format:
        _write_rows(args)
    elif given_options := [name for name in _ROW_ONLY_OPTIONS if getattr(args, name) is not None]:
        raise CcproxyError(
            f"--{given_options[0]} needs a format for rows. Add --format csv or --format ndjson."
        )
    elif args.full:
        _write_full(args)
    else:
        _write_redacted(args)
    return 0


def _write_redacted(args: argparse.Namespace) -> None:
    from ccproxy.export.redacted_export import encode_redacted
    from ccproxy.export.redaction import redact_report
    from ccproxy.store.output_file import open_private_output
    from ccproxy.views.formatting import print_notice
    from ccproxy.views.messages.reports import add_messages

    report = add_messages(redact_report(options.load_selected_report(args)))
    if args.output == "-":
        sys.stdout.buffer.write(encode_redacted(report))
        return
    path = _resolve_output_path(args, report.session_id, ".json")
    with open_private_output(path) as file:
        file.write(encode_redacted(report))
    print_notice(f"Wrote {path}, without prompts, code or paths.")


def _write_full(args: argparse.Namespace) -> None:
    from ccproxy.export.full_export import export_full_session
    from ccproxy.paths import get_data_directory
    from ccproxy.sessions.report_loader import load_session
    from ccproxy.sessions.session_repository import SessionRepository
    from ccproxy.views.formatting import format_count, print_notice

    if args.output == "-":
        raise CcproxyError("A full export is binary. Specify a file with -o FILE.")
    session = load_session(args.session, SessionRepository(get_data_directory(), args.tokenizer))
    path = _resolve_output_path(args, session.session_id, ".ccproxy")
    export_full_session(session, path)
    print_notice(f"Wrote {path}. It contains your prompts, code, paths and account id.")
    transcript_calls = (
        attributed_call
        for attributed_call in session.analysis.attributed_calls
        if attributed_call.call.source == "transcript" and attributed_call.call.is_billed
    )
    omitted_count = sum(
        not attributed_call.call.history
        and (
            attributed_call.call.is_archived
            or bool(attributed_call.transcript and attributed_call.transcript.is_deleted)
        )
        for attributed_call in transcript_calls
    )
    if omitted_count:
        print_notice(
            f"It lacks {format_count(omitted_count, 'call')} whose text is deleted. "
            "The default export includes them."
        )


def _write_archive(args: argparse.Namespace) -> None:
    from ccproxy.export.archive_transfer import collect_sessions
    from ccproxy.queries.grouping import Query
    from ccproxy.sessions.catalog import get_redacted_directory
    from ccproxy.sessions.reported_quota import list_owned_feeds
    from ccproxy.store.archive_export import write_archive_export
    from ccproxy.views.formatting import format_count, print_notice
    from ccproxy.views.progress import ScanProgress

    if given_options := [name for name in _ARCHIVE_INCOMPATIBLE_OPTIONS if getattr(args, name)]:
        raise CcproxyError(f"--archive writes the metrics of whole sessions. Omit --{given_options[0]}.")
    if args.output == "-":
        raise CcproxyError("An archive export is binary. Specify a file with -o FILE.")
    history = options.load_history(options.TerminalObserver())
    catalog = history.catalog
    sessions = history.sessions
    if args.session:
        entry = catalog.find(args.session, [session.entry for session in sessions])
        sessions = [session for session in sessions if session.entry is entry]
    if args.project is not None:
        sessions = [
            session.indexed for session in Query(options.build_filter(args)).select_sessions(sessions)
        ]
    exportable = [session for session in sessions if not session.entry.redacted]
    if redacted_count := len(sessions) - len(exportable):
        print_notice(
            f"Excluded {format_count(redacted_count, 'redacted export')}. "
            f"Copy and import {get_redacted_directory(catalog.data_directory)} too."
        )
    session_ids = {session.entry.session_id for session in sessions}
    feeds = list_owned_feeds(catalog, session_ids)
    if args.session or args.project is not None:
        feeds = [feed for feed in feeds if feed.session_id in session_ids]
    if not (exportable or feeds):
        raise CcproxyError("There is no session to export. List them with: ccproxy sessions")
    path = Path(args.output or "ccproxy-history.archive")
    exported = collect_sessions(catalog, exportable, feeds, ScanProgress("Counting tokens"))
    write_archive_export(path, exported)
    print_notice(
        f"Wrote {path}: the metrics and project paths of {format_count(len(exported), 'session')}, no text."
    )


def _resolve_output_path(args: argparse.Namespace, session_id: str, suffix: str) -> Path:
    from ccproxy.store.full_export import sanitize_file_name

    path = Path(
        args.output or f"ccproxy-{sanitize_file_name(session_id).removeprefix('session-')[:8]}{suffix}"
    )
    _check_output_is_not_source(args, path)
    return path


def _check_output_is_not_source(args: argparse.Namespace, path: Path) -> None:
    if args.session and Path(args.session).resolve() == path.resolve():
        raise CcproxyError(f"The export would replace its source, {path}. Specify another file with -o FILE.")


def _write_rows(args: argparse.Namespace) -> None:
    from contextlib import ExitStack

    from ccproxy.export.tabular import RowOptions, write_rows
    from ccproxy.store.output_file import open_private_output
    from ccproxy.views.formatting import format_count, print_notice

    session_filter = options.build_filter(args)
    sessions = (
        _load_named_session(args) if args.session else _load_selected_sessions(session_filter, args.tokenizer)
    )
    row_options = RowOptions(
        row_type=args.rows or "calls",
        as_csv=args.format == "csv",
        full=args.full,
        label=args.label,
        time_range=session_filter.time_range,
    )
    has_output_file = args.output not in (None, "-")
    with ExitStack() as exit_stack:
        if has_output_file:
            _check_output_is_not_source(args, Path(args.output))
        file = (
            exit_stack.enter_context(open_private_output(Path(args.output)))
            if has_output_file
            else sys.stdout.buffer
        )
        text_stream = io.TextIOWrapper(file, encoding="utf-8", newline="")
        exit_stack.callback(text_stream.detach)
        row_count = write_rows(text_stream, sessions, row_options)
    if has_output_file:
        print_notice(f"Wrote {format_count(row_count, 'row')} to {args.output}.")


def _load_named_session(args: argparse.Namespace) -> "Iterator[LoadedReport]":
    from ccproxy.paths import get_data_directory
    from ccproxy.queries.history import load_named_session

    if args.project is not None:
        raise CcproxyError("--project cannot be combined with SESSION. Omit one of them.")
    observer = options.TerminalObserver()
    session_filter = options.build_filter(args)
    return iter(
        [load_named_session(args.session, get_data_directory(), session_filter, observer, args.tokenizer)]
    )


def _load_selected_sessions(session_filter: "SessionFilter", tokenizer: str) -> "Iterator[LoadedReport]":
    """Return an iterator that loads the matching sessions lazily, oldest first."""
    from ccproxy.paths import get_data_directory
    from ccproxy.queries.grouping import Query
    from ccproxy.queries.history import IndexedHistory
    from ccproxy.sessions.indexer import list_skipped_lines
    from ccproxy.sessions.session_repository import SessionRepository
    from ccproxy.views.formatting import print_notice

    repository = SessionRepository(get_data_directory(), tokenizer)
    history = IndexedHistory(repository.catalog)
    if not history.sessions:
        raise CcproxyError(repository.catalog.describe_no_sessions())
    sessions = [session.indexed for session in Query(session_filter).select_sessions(history.sessions)]
    if not sessions:
        print_notice(options.NO_MATCH_MESSAGE)
    options.print_skipped_lines(list_skipped_lines(sessions))
    return (repository.load_report(session.entry, session.copied) for session in reversed(sessions))
