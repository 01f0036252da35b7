"""Show what used the 5-hour and weekly limits of a subscription, and when they will be full."""

import argparse

from ccproxy.cli import options

EXAMPLES = """\
ccproxy quota
ccproxy quota --history"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--history", action="store_true", help="show all windows, not only the open ones")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.queries.quota import compute_quota
    from ccproxy.views.messages.quota import add_quota_messages

    observer = options.TerminalObserver()
    history = options.load_history(observer)
    quota = add_quota_messages(compute_quota(history, args.history, falls_back_to_latest=not args.json))
    if args.json:
        from ccproxy.views.json_output import print_json

        print_json(quota)
    elif observer.has_history or quota.windows:
        from ccproxy.views.terminal.layout import create_console
        from ccproxy.views.terminal.quota import print_quota

        print_quota(create_console(), quota, args.history)
    return 0
