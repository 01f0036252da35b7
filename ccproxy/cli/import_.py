"""Add captures to the store, without their credentials. Importing twice adds nothing.

It reads claude-trace logs, claude-tap databases and exports, Claude Code's body
log, mitmproxy flow files and ccproxy's exports, and directories that contain them."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.cli import EXIT_FAILURE, options
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from ccproxy.export.importer import FileImportResult

EXAMPLES = """\
ccproxy import .claude-trace/
ccproxy import ~/.local/share/claude-tap/traces.sqlite3 flows.mitm"""

_MAX_LISTED_LOCATIONS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a capture, or a directory of captures"
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.export.importer import import_paths
    from ccproxy.formats.escaping import escape_control_characters
    from ccproxy.paths import get_data_directory
    from ccproxy.views.formatting import format_count, to_single_line

    results = []
    for result in import_paths(args.paths, get_data_directory()):
        results.append(result)
        if not args.json and (result.sessions or not result.problem):
            print(
                escape_control_characters(
                    f"{result.path} ({result.format})\n  {_summarize_additions(result)}"
                ),
                flush=True,
            )
        _print_problems(result)
    session_ids = list(dict.fromkeys(session_id for result in results for session_id in result.sessions))
    if args.json:
        from ccproxy.schemas.session import SCHEMA
        from ccproxy.views.json_output import print_json

        print_json({"schema": SCHEMA, "files": results})
    elif session_ids:
        next_command = f"report {to_single_line(session_ids[0], 36)}" if len(session_ids) == 1 else "sessions"
        print(f"{format_count(len(session_ids), 'session')}. Next: ccproxy {next_command}")
    if not any(result.format or result.failed for result in results):
        raise CcproxyError("No capture was found. `ccproxy import --help` lists the known formats.")
    return EXIT_FAILURE if any(result.failed for result in results) else 0


def _summarize_additions(result: "FileImportResult") -> str:
    from ccproxy.views.formatting import format_count

    added_counts = {
        "call": result.calls_added,
        "transcript": result.transcripts_added,
        "report": result.reports_added,
        "archived session": result.archived_sessions_added,
    }
    added = " and ".join(format_count(count, noun) for noun, count in added_counts.items() if count)
    if added:
        summary = f"added {added}"
    elif result.sessions:
        summary = "nothing new"
    else:
        summary = "no model calls"
    if result.calls_known:
        summary += f"; {format_count(result.calls_known, 'call')} already stored"
    return summary


def _print_problems(result: "FileImportResult") -> None:
    from ccproxy.views.formatting import print_notice

    locations_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for failure in result.unread:
        locations_by_reason[failure.reason].append(failure.location)
    for reason, locations in locations_by_reason.items():
        listing = ", ".join(locations[:_MAX_LISTED_LOCATIONS])
        if len(locations) > _MAX_LISTED_LOCATIONS:
            listing += f" and {len(locations) - _MAX_LISTED_LOCATIONS:,} more"
        print_notice(f"Skipped in {result.path}, as {reason}: {listing}")
    if result.problem:
        print_notice(result.problem)
