"""List sessions with their project, first prompt, cost and state."""

import argparse

from ccproxy import api
from ccproxy.cli import options

EXAMPLES = """\
ccproxy sessions
ccproxy sessions --since today --sort cost
ccproxy sessions --search "src/*.py"
ccproxy sessions --project . --limit 0"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_filters(parser)
    parser.add_argument(
        "--search", metavar="TEXT", help="only those with this text or glob in a prompt, file or command"
    )
    parser.add_argument(
        "--sort",
        choices=("time", "cost"),
        default="time",
        help="latest or most expensive first (default: time)",
    )
    parser.add_argument(
        "--limit",
        type=options.parse_non_negative_int,
        metavar="N",
        help="show the first N; 0 shows all (default: 25, and all with --json)",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.schemas.session import SCHEMA

    observer = options.TerminalObserver()
    rows = api.sessions(
        **options.get_filter_arguments(args), sort=args.sort, search=args.search, observer=observer
    )
    if args.json:
        from ccproxy.views.json_output import print_json

        print_json({"schema": SCHEMA, "sessions": rows[: args.limit or None]})
    elif rows:
        from ccproxy.views.terminal.layout import create_console
        from ccproxy.views.terminal.sessions import print_sessions

        print_sessions(create_console(), rows, 25 if args.limit is None else args.limit)
    elif observer.has_history:
        print("No session matches. List them all with: ccproxy sessions")
    return 0
