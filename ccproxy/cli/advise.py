"""Rank recommended changes by their net saving, with the steps to apply them. It needs no capture."""

import argparse
import shlex

from ccproxy import api
from ccproxy.cli import options

EXAMPLES = """\
ccproxy advise
ccproxy advise --project . --since 2026-12-01
ccproxy advise --all
ccproxy advise --unit usd
ccproxy advise 3bf62753"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session_or_history(parser)
    options.add_filters(parser)
    parser.add_argument(
        "--all", action="store_true", help="every finding with all its actions, not the top five"
    )
    options.add_unit(parser, "quota if readings show a subscription")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    observer = options.TerminalObserver()
    advice = api.advise(
        args.session or None, **options.get_filter_arguments(args), unit=args.unit, observer=observer
    )
    if args.json:
        from ccproxy.views.json_output import print_json

        print_json(advice)
    elif advice.sessions or advice.sessions_left_out:
        from ccproxy.views.terminal.advise import print_advice
        from ccproxy.views.terminal.layout import create_console

        selection_arguments = [*([args.session] if args.session else []), *options.format_filter_flags(args)]
        show_all_command = shlex.join(
            [
                "ccproxy",
                "advise",
                *selection_arguments,
                *options.format_unit_flags(args),
                "--all",
            ]
        )
        print_advice(
            create_console(),
            advice,
            None if args.all else show_all_command,
            not selection_arguments,
            args.session,
        )
    elif observer.has_history:
        print(options.NO_MATCH_MESSAGE)
    return 0
