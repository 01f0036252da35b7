"""Install ccproxy's status line, warnings and /ccproxy command in your Claude Code settings.

Your own status line and hooks keep working, and no request changes. Nothing is blocked unless you give a
stop limit. Run it again to change the limits: a limit that you omit is removed.
"""

import argparse
import math
import os
import sys
from pathlib import Path

from ccproxy.cli import EXIT_FAILURE
from ccproxy.cli.confirmation import ask_to_write

EXAMPLES = """\
ccproxy setup
ccproxy setup --warn-cost 2
ccproxy setup --yes --stop-cost 10 --stop-quota 95
ccproxy setup --undo"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask before writing")
    parser.add_argument("--client", metavar="PATH", help="a Claude Code program or cli.js (default: claude)")
    parser.add_argument(
        "--warn-cost", type=_parse_positive_number, metavar="USD", help="warn when one message costs more"
    )
    parser.add_argument(
        "--stop-cost", type=_parse_positive_number, metavar="USD", help="stop a message that costs more"
    )
    parser.add_argument(
        "--stop-quota",
        type=_parse_percent,
        metavar="PERCENT",
        help="stop a turn once this much of a subscription's limit is used",
    )
    parser.add_argument("--undo", action="store_true", help="remove all that setup installed")


def run(args: argparse.Namespace) -> int:
    from ccproxy.client.settings import read_layers
    from ccproxy.live.limits import Limits
    from ccproxy.paths import get_data_directory
    from ccproxy.setup.environment import detect_client_version, refuse_cached_environment
    from ccproxy.setup.installation_checks import describe_overrides
    from ccproxy.setup.installer import SetupPlan
    from ccproxy.views.formatting import print_notice
    from ccproxy.views.messages.setup import describe_capture_need, describe_stop_limits
    from ccproxy.views.terminal.layout import create_console, print_paragraph
    from ccproxy.views.terminal.startup import print_file_changes

    limits = Limits(args.warn_cost, args.stop_cost, args.stop_quota)
    if args.undo and any(limits):
        args.usage_error("--undo takes no limit")
    plan = SetupPlan(os.environ, Path.cwd(), get_data_directory())
    if args.undo:
        plan.uninstall()
        notes = []
    else:
        refuse_cached_environment()
        plan.install(limits)
        notes = [
            describe_stop_limits(limits),
            describe_capture_need(detect_client_version(args.client)),
            *describe_overrides(read_layers(os.environ, Path.cwd())),
        ]
    changes = plan.list_changes()
    console = create_console()
    print_file_changes(console, changes)
    for note in notes:
        print_paragraph(console, note)
    sys.stdout.flush()
    if not changes:
        print_notice(f"{'Not installed' if args.undo else 'Already installed'}. Nothing was changed.")
        return 0
    if not (args.yes or ask_to_write()):
        print_notice("Nothing was changed. Answer y, or pass --yes.")
        return EXIT_FAILURE
    plan.commit()
    print_notice(
        "Removed." if args.undo else "Installed, for new sessions. To remove it: ccproxy setup --undo"
    )
    return 0


def _parse_positive_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as 2.50")
    return number


def _parse_percent(text: str) -> float:
    percent = _parse_positive_number(text.removesuffix("%"))
    if percent > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is above 100; give a percentage, such as 95")
    return percent
