"""Show whether a change worked: two profiles and their difference, per call and per message.

Name two sessions, or one of --at, --lever and --upgrade for all sessions before and after.
"""

import argparse
import shlex
from datetime import date

from ccproxy import api
from ccproxy.cli import options

EXAMPLES = """\
ccproxy compare 3bf62753 9a01c4de
ccproxy compare --at 2026-12-01 --project .
ccproxy compare --lever
ccproxy compare --upgrade --per message"""


def _parse_split_time(text: str) -> date:
    from ccproxy.queries.split_points import parse_split_time

    return options.parse_argument(parse_split_time, text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sessions",
        nargs="*",
        metavar="SESSION",
        help="an id, its prefix, or the path of a transcript or export",
    )
    split_options = parser.add_mutually_exclusive_group()
    split_options.add_argument(
        "--at", type=_parse_split_time, metavar="WHEN", help="as 2026-12-31 or 2026-12-31T14:30"
    )
    split_options.add_argument(
        "--lever",
        metavar="ID",
        help="a setting change by `startup --apply` (default: the latest)",
        nargs="?",
        const=True,
        default=False,
    )
    split_options.add_argument(
        "--upgrade",
        metavar="RELEASE",
        help="the upgrade to this release (default: the newest in use)",
        nargs="?",
        const=True,
        default=False,
    )
    options.add_filters(parser)
    parser.add_argument(
        "--per",
        choices=("call", "message"),
        default="call",
        help="compare the cost of a call or a message (default: call)",
    )
    parser.add_argument(
        "--lines", type=options.parse_non_negative_int, metavar="N", help="show up to N parts"
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    expected_session_count = 0 if args.at or args.lever or args.upgrade else 2
    if len(args.sessions) != expected_session_count:
        args.usage_error("name two sessions, or give one of --at, --lever and --upgrade")
    observer = options.TerminalObserver()
    comparison = api.compare(
        *args.sessions,
        at=args.at,
        lever=args.lever,
        upgrade=args.upgrade,
        **options.get_filter_arguments(args),
        observer=observer,
    )
    after = comparison.after
    if args.json:
        from ccproxy.views.json_output import print_json

        print_json(comparison)
        return 0
    if not observer.has_history:
        return 0
    from ccproxy.views.terminal.compare import DEFAULT_LINE_COUNT, print_comparison
    from ccproxy.views.terminal.layout import create_console, print_command

    terminal = create_console()
    print_comparison(terminal, comparison, args.per, args.lines or DEFAULT_LINE_COUNT)
    if args.sessions:
        print_command(terminal, "See the profile", shlex.join(["ccproxy", "profile", args.sessions[1]]))
    elif after.first_day:
        project = args.project or (comparison.lever and comparison.lever.project)
        args.project = project or None
        args.since = after.first_day
        print_command(
            terminal,
            "See the profile",
            shlex.join(["ccproxy", "profile", *options.format_filter_flags(args)]),
        )
    return 0
