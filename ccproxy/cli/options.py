"""Arguments that several commands share."""

import argparse
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ccproxy.errors import CcproxyError
from ccproxy.queries.observer import QueryObserver

if TYPE_CHECKING:
    from ccproxy.queries.filters import SessionFilter
    from ccproxy.queries.history import IndexedHistory
    from ccproxy.schemas.call import CallDetail
    from ccproxy.schemas.detail import Detail
    from ccproxy.schemas.session import Report, SkippedLines

_FILTER_NAMES = ("project", "since", "until", "timezone")
NO_MATCH_MESSAGE = "No session matches --project, --since and --until. List them all with: ccproxy sessions"

_MAX_LISTED_LINES = 8
_MAX_LISTED_FILES = 10


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_unit(parser: argparse.ArgumentParser, default_description: str = "usd") -> None:
    parser.add_argument(
        "--unit",
        choices=("usd", "quota"),
        help=f"list prices, or subscription quota (default: {default_description})",
    )


def format_unit_flags(args: argparse.Namespace) -> list[str]:
    return ["--unit", args.unit] if args.unit else []


def add_session(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "session",
        nargs="?",
        metavar="SESSION",
        help="an id, its prefix, or the path of a transcript or export "
        "(default: the session that runs this command, else this project's latest)",
    )
    parser.add_argument(
        "--tokenizer",
        choices=("ctok", "tiktoken"),
        default="ctok",
        help="the tokenizer that counts each part (default: ctok)",
    )


def add_session_or_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "session",
        nargs="?",
        metavar="SESSION",
        help="an id, its prefix, or the path of a transcript or export (default: all history)",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--message", type=parse_non_negative_int, metavar="N", help="only this message: its # in the report"
    )
    selection.add_argument("--agent", metavar="ID", help="only this subagent: its id, or a prefix of it")


def format_selection_flags(args: argparse.Namespace) -> list[str]:
    """Return the options of `add_selection` as command-line arguments, if either is set."""
    if args.message is not None:
        return ["--message", str(args.message)]
    return [] if args.agent is None else ["--agent", args.agent]


def add_project(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--project", help="only this project: a directory name, or a path")


def add_filters(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    parser.add_argument(
        "--since",
        type=_check_time,
        metavar="WHEN",
        help="such as 2026-12-31, 2026-12-31T20:00, today, 5h or 7d",
    )
    parser.add_argument(
        "--until", type=_check_time, metavar="WHEN", help="the end of the range; a date is inclusive"
    )
    parser.add_argument(
        "--timezone",
        type=_check_timezone,
        metavar="ZONE",
        help="for days and times (default: this machine's)",
    )


def add_grouping(parser: argparse.ArgumentParser, purpose: str, default: str | None = None) -> None:
    from ccproxy.queries.grouping import GROUPINGS

    help_text = f"{purpose}: {', '.join(GROUPINGS)}"
    if default:
        help_text += f" (default: {default})"
    parser.add_argument("--by", choices=GROUPINGS, default=default, metavar="GROUP", help=help_text)


def get_filter_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `add_filters` as keyword arguments of the API."""
    return {name: getattr(args, name) for name in _FILTER_NAMES}


def build_filter(args: argparse.Namespace) -> "SessionFilter":
    from ccproxy.queries.filters import SessionFilter

    return SessionFilter.parse(**get_filter_arguments(args))


def format_filter_flags(args: argparse.Namespace) -> list[str]:
    """Return the given filters as command-line arguments, for a suggested command."""
    filters = get_filter_arguments(args).items()
    return [argument for name, value in filters if value is not None for argument in (f"--{name}", value)]


def _check_time(text: str) -> str:
    from ccproxy.queries.filters import SessionFilter

    parse_argument(lambda since: SessionFilter.parse(since=since), text)
    return text


def _check_timezone(name: str) -> str:
    from ccproxy.queries.filters import parse_timezone

    parse_argument(parse_timezone, name)
    return name


def parse_argument[Value](parse: Callable[[str], Value], text: str) -> Value:
    try:
        return parse(text)
    except CcproxyError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number; give digits only, such as 5000")
    return int(text)


def load_selected_report(args: argparse.Namespace, suggested_option: str | None = None) -> "Report":
    """Load the report of `args.session`.

    On failure, the error suggests that the argument was meant as the value of `suggested_option`.
    """
    from ccproxy import api
    from ccproxy.views.progress import show_elapsed_time

    try:
        with show_elapsed_time("Counting tokens"):
            report = api.report(args.session, tokenizer=args.tokenizer, unit=getattr(args, "unit", None))
    except CcproxyError as error:
        if not suggested_option:
            raise
        raise CcproxyError(
            f"{error}\nOr did you mean {suggested_option} {shlex.quote(args.session)}?"
        ) from error
    print_skipped_lines(report.skipped)
    return report


def format_session_ref(args: argparse.Namespace, report: "Report | Detail | CallDetail") -> str:
    """Return the shell-quoted session reference for a suggested command."""
    return shlex.quote(args.session or report.session_id[:8])


class TerminalObserver(QueryObserver):
    """Prints the progress and the notices of a query to stderr."""

    def __init__(self) -> None:
        from ccproxy.sessions.process_pool import allow_spawned_workers

        allow_spawned_workers()
        self.has_history = True
        self._reported_files: set[str] = set()

    def create_progress(self, activity: str) -> Callable[[int, int], None]:
        from ccproxy.views.progress import ScanProgress

        return ScanProgress(activity)

    def track_activity(self, activity: str) -> AbstractContextManager[None]:
        from ccproxy.views.progress import show_elapsed_time

        return show_elapsed_time(activity)

    def report_empty_history(self, message: str) -> None:
        from ccproxy.views.formatting import print_notice

        self.has_history = False
        print_notice(message)

    def report_skipped_lines(self, skipped: "list[SkippedLines]") -> None:
        print_skipped_lines([file for file in skipped if file.file not in self._reported_files])
        self._reported_files.update(file.file for file in skipped)


def load_history(observer: QueryObserver) -> "IndexedHistory":
    from ccproxy.paths import get_data_directory
    from ccproxy.queries.history import IndexedHistory
    from ccproxy.sessions.catalog import SessionCatalog

    return IndexedHistory(SessionCatalog(get_data_directory()), observer)


def print_skipped_lines(skipped: "list[SkippedLines]") -> None:
    from ccproxy.views.formatting import format_count, print_notice

    for file in skipped[:_MAX_LISTED_FILES]:
        line_numbers = ", ".join(map(str, file.lines[:_MAX_LISTED_LINES]))
        if len(file.lines) > _MAX_LISTED_LINES:
            line_numbers += ", …"
        print_notice(
            f"Skipped {format_count(len(file.lines), 'corrupt line')} in {file.file}: {line_numbers}"
        )
    unlisted_count = len(skipped) - _MAX_LISTED_FILES
    if unlisted_count > 0:
        print_notice(f"{format_count(unlisted_count, 'more file')} had corrupt lines; --json lists them.")
