"""Remove the text of sessions' captures and imports, and free its space.

Every total stays the same, unless you add --delete-metrics. Claude Code's own transcripts are never touched.
"""

import argparse
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.cli import EXIT_FAILURE, options
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from ccproxy.sessions.catalog import SessionCatalog
    from ccproxy.sessions.pruning import PruneTarget

EXAMPLES = """\
ccproxy prune --older-than 30d --dry-run
ccproxy prune 3bf62753
ccproxy prune 3bf62753 --delete-metrics    also remove it from every total"""

_SECONDS_PER_UNIT = {"h": 3600, "d": 86400, "w": 7 * 86400}
_MAX_LISTED_SESSIONS = 20


def _parse_age(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,6}) ?([hdw])", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age; write it as 12h, 30d or 8w")
    return int(match[1]) * _SECONDS_PER_UNIT[match[2]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="*", metavar="SESSION", help="an id, or its prefix")
    parser.add_argument(
        "--older-than",
        type=_parse_age,
        metavar="AGE",
        help="every session and lab run inactive for 12h, 30d, 8w…",
    )
    parser.add_argument(
        "--delete-metrics", action="store_true", help="also delete their metrics, which lowers the totals"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list what would be removed, and remove nothing"
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.paths import get_data_directory
    from ccproxy.sessions import pruning
    from ccproxy.sessions.catalog import SessionCatalog
    from ccproxy.sessions.process_pool import allow_spawned_workers
    from ccproxy.views.progress import ScanProgress

    if bool(args.sessions) == (args.older_than is not None):
        raise CcproxyError(
            "Specify either sessions or an age, as in: ccproxy prune --older-than 30d --dry-run"
        )
    allow_spawned_workers()
    catalog = SessionCatalog(get_data_directory())
    size_bytes = pruning.measure_disk_usage(catalog.data_directory)
    if not args.dry_run:
        pruning.remove_outdated_caches(catalog)
    selected, lab_runs = _select_targets(catalog, args)
    removed = selected
    if not args.dry_run:
        pruning.remove_paths(lab_runs)
        if args.delete_metrics:
            pruning.prune_text_and_metrics(catalog, selected)
        else:
            removed = pruning.prune_text(catalog, selected, ScanProgress("Archiving metrics"))
    freed_bytes = (
        None if args.dry_run else max(0, size_bytes - pruning.measure_disk_usage(catalog.data_directory))
    )
    if args.json:
        _print_json(args, removed, lab_runs, freed_bytes)
    else:
        _print_sessions(args, removed)
        _print_summary(args, len(removed), len(lab_runs), size_bytes, freed_bytes)
    _print_skipped(selected, removed)
    return EXIT_FAILURE if len(removed) < len(selected) else 0


def _select_targets(
    catalog: "SessionCatalog", args: argparse.Namespace
) -> "tuple[list[PruneTarget], list[Path]]":
    from ccproxy.sessions import pruning

    if args.sessions:
        return pruning.find_sessions_by_id(catalog, args.sessions, args.delete_metrics), []
    cutoff = time.time() - args.older_than
    targets = pruning.find_idle_sessions(catalog, cutoff, args.delete_metrics)
    return targets, pruning.find_idle_lab_runs(catalog.data_directory, cutoff)


def _print_json(
    args: argparse.Namespace, targets: "list[PruneTarget]", lab_runs: list[Path], freed_bytes: int | None
) -> None:
    from ccproxy.schemas.session import SCHEMA
    from ccproxy.views.json_output import print_json

    sessions = [
        {
            "session_id": target.entry.session_id,
            "calls": target.entry.stored.calls if target.entry.stored else 0,
            "imported_transcripts": len(target.imported_transcripts),
            "archived_calls": target.archived_call_count if args.delete_metrics else 0,
            "redacted_export": bool(args.delete_metrics and target.redacted_path),
            "quota_readings": args.delete_metrics and target.has_reported_quota,
        }
        for target in targets
    ]
    print_json(
        {
            "schema": SCHEMA,
            "dry_run": args.dry_run,
            "delete_metrics": args.delete_metrics,
            "sessions": sessions,
            "lab_runs": [path.name for path in lab_runs],
            "freed_bytes": freed_bytes,
        }
    )


def _print_sessions(args: argparse.Namespace, targets: "list[PruneTarget]") -> None:
    from ccproxy.views.formatting import format_count, to_single_line

    listed_targets = targets if args.dry_run else targets[:_MAX_LISTED_SESSIONS]
    for target in listed_targets:
        entry = target.entry
        contents = []
        if entry.stored:
            contents.append(format_count(entry.stored.calls, "captured call"))
        if target.imported_transcripts:
            contents.append(format_count(len(target.imported_transcripts), "imported transcript"))
        if args.delete_metrics and target.archived_files:
            contents.append(format_count(target.archived_call_count, "archived call"))
        if args.delete_metrics and target.redacted_path:
            contents.append("a redacted export")
        if args.delete_metrics and target.has_reported_quota:
            contents.append("quota readings")
        suffix = (
            " (its transcript still counts)" if args.delete_metrics and target.has_client_transcript else ""
        )
        day = time.strftime("%Y-%m-%d", time.localtime(target.last_active))
        print(f"{to_single_line(entry.session_id, 36):36}  {day}  {', '.join(contents)}{suffix}")


def _print_summary(
    args: argparse.Namespace, session_count: int, lab_run_count: int, size_bytes: int, freed_bytes: int | None
) -> None:
    from ccproxy.views.formatting import format_count

    content = "text and metrics" if args.delete_metrics else "text"
    subject = f"the {content} of {format_count(session_count, 'session')}"
    if lab_run_count:
        subject += f", and {format_count(lab_run_count, 'lab run')}"
    if freed_bytes is None:
        print(f"Would remove {subject}. The data directory takes {_format_size(size_bytes)}.")
    else:
        print(f"Removed {subject}. Freed {_format_size(freed_bytes)} of {_format_size(size_bytes)}.")
    if not args.delete_metrics:
        print("Metrics are kept, so calls, tokens and costs stay in every total.")
    elif session_count:
        print("Calls that are in no transcript are removed from every total, and cannot be restored.")


def _print_skipped(selected: "list[PruneTarget]", removed: "list[PruneTarget]") -> None:
    from ccproxy.views.formatting import print_notice

    removed_ids = {target.entry.session_id for target in removed}
    for target in selected:
        if target.entry.session_id not in removed_ids:
            print_notice(
                f"Session {target.entry.session_id} was not pruned, because some of its metrics cannot be "
                "read. To remove it from every total, name it with --delete-metrics."
            )


def _format_size(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB" if size_bytes >= 1e6 else f"{size_bytes / 1e3:.0f} kB"
