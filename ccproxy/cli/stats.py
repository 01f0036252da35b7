"""Total the tokens and dollars of all sessions, counting each call once."""

import argparse

from ccproxy import api
from ccproxy.cli import options

EXAMPLES = """\
ccproxy stats
ccproxy stats --since 2026-12-01 --by day
ccproxy stats --since 5h --by session
ccproxy stats --project . --injections"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_filters(parser)
    options.add_grouping(parser, "group by", default="model")
    parser.add_argument(
        "--injections", action="store_true", help="add what was injected; slower the first time"
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    observer = options.TerminalObserver()
    filters = options.get_filter_arguments(args)
    stats = api.stats(**filters, by=args.by, injections=args.injections, observer=observer)
    if args.json:
        from ccproxy.views.json_output import print_json

        print_json(stats)
    elif observer.has_history and not stats.totals.sessions:
        print(options.NO_MATCH_MESSAGE)
    elif observer.has_history:
        from ccproxy.views.terminal.layout import create_console
        from ccproxy.views.terminal.stats import print_stats

        print_stats(create_console(), stats)
    return 0
