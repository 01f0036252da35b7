"""Measure a new session's first call, and the tokens that each lever (setting change) would save.

Your own client starts, with your settings, and ccproxy acts as the API: no model call
leaves the machine, and no token is spent. Your hooks and MCP servers do start, and the
project's if you have trusted it. Only --apply and --undo change a file.
"""

import argparse
import os
import shlex
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.cli import EXIT_FAILURE, options
from ccproxy.cli.confirmation import ask_to_write
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from ccproxy.schemas.startup import SettingsChange, Startup
    from ccproxy.startup.client_config import ClientConfig
    from ccproxy.startup.override_selection import OverrideSelection

EXIT_OVER_LIMIT = 3
# An argument that expands to the ids of the recommended overrides.
RECOMMENDED = "recommended"

EXAMPLES = """\
ccproxy startup
ccproxy startup --try tool:Workflow bundled-skills
ccproxy startup --apply recommended
ccproxy startup --no-levers --max-tokens 25000
ccproxy startup -- claude --model sonnet"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "command",
        nargs="*",
        metavar="CLIENT",
        help="after --: the client and its arguments (default: claude)",
    )
    parser.add_argument(
        "--client",
        action="append",
        default=[],
        metavar="PATH",
        help="a Claude Code program or cli.js; a second one shows what an upgrade would add",
    )
    parser.add_argument(
        "--mode", choices=("interactive", "sdk"), help="the kind of session (default: interactive)"
    )
    action_group = parser.add_mutually_exclusive_group()
    action_group.add_argument(
        "--all", action="store_true", help="measure every lever, and not only the largest"
    )
    action_group.add_argument("--no-levers", action="store_true", help="measure only the first call")
    action_group.add_argument(
        "--try", dest="chosen", nargs="+", metavar="ID", help="measure these levers, alone and together"
    )
    action_group.add_argument(
        "--apply", nargs="+", metavar="ID", help="write these levers, or `recommended`, to your settings"
    )
    action_group.add_argument(
        "--undo", nargs="*", metavar="ID", help="revert these levers (default: the latest --apply)"
    )
    parser.add_argument(
        "--scope",
        choices=("user", "project", "local"),
        help="the settings file for --apply (default: user, or local for project items)",
    )
    parser.add_argument("--yes", action="store_true", help="do not ask before --apply or --undo")
    parser.add_argument(
        "--max-tokens",
        type=options.parse_non_negative_int,
        metavar="N",
        help="exit with 3 if the first call is larger",
    )
    parser.add_argument(
        "--upstream", metavar="URL", help="also intercept this gateway, which is in no setting"
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.paths import get_data_directory
    from ccproxy.startup import settings_writer
    from ccproxy.startup.client_config import read_client_config
    from ccproxy.startup.scratch import remove_stale_directories
    from ccproxy.startup.undo import undo_overrides

    remove_stale_directories()
    if args.scope and not args.apply:
        raise CcproxyError("--scope requires --apply.")
    is_change = bool(args.apply) or args.undo is not None
    if is_change and args.max_tokens is not None:
        raise CcproxyError("--max-tokens cannot be combined with --apply or --undo.")
    confirm = partial(_confirm_change, args)
    if args.undo is not None:
        change = undo_overrides(args.undo, Path.cwd(), get_data_directory(), confirm)
        return _report_change(args, change)
    configs = [
        read_client_config(command, os.environ, Path.cwd(), args.mode)
        for command in _build_client_commands(args)
    ]
    report = _run_measurement(args, configs)
    if args.apply:
        change = settings_writer.apply_overrides(
            configs[0], report, args.scope, get_data_directory(), confirm
        )
        return _report_change(args, change)
    _print_report(args, report)
    return _check_token_limit(report, args.max_tokens)


def _build_client_commands(args: argparse.Namespace) -> list[list[str]]:
    """Return the command of each client to measure.

    The arguments after -- are a client command or, if they start with an option, shared by all clients.
    """
    if args.command and not args.command[0].startswith("-"):
        commands = [args.command]
        shared_arguments = []
    else:
        commands = []
        shared_arguments = args.command
    commands += [[path, *shared_arguments] for path in args.client]
    max_clients = 1 if args.apply else 2
    if len(commands) > max_clients:
        raise CcproxyError("Specify one client, or two to compare them. --apply takes only one.")
    return commands or [["claude", *shared_arguments]]


def _run_measurement(args: argparse.Namespace, configs: "list[ClientConfig]") -> "Startup":
    from ccproxy.paths import get_data_directory
    from ccproxy.startup.measure import measure_startup
    from ccproxy.views.terminal.startup import StartupProgress

    upgrade_config = configs[1] if len(configs) > 1 else None
    ids = args.chosen or args.apply
    selection: OverrideSelection
    if ids and ids != [RECOMMENDED]:
        selection = ids
    elif args.all:
        selection = "all"
    elif args.no_levers or upgrade_config:
        selection = "none"
    else:
        selection = "default"
    other_apis = [args.upstream] if args.upstream else []
    progress = StartupProgress()
    # These signals raise KeyboardInterrupt, so that the clients and the scratch directory are cleaned up.
    signal_numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous_handlers = {
        number: signal.signal(number, signal.default_int_handler) for number in signal_numbers
    }
    try:
        return measure_startup(
            configs[0], get_data_directory(), selection, upgrade_config, other_apis, progress
        )
    finally:
        progress.clear()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _print_report(args: argparse.Namespace, report: "Startup") -> None:
    from ccproxy.views.json_output import print_json
    from ccproxy.views.terminal.layout import create_console
    from ccproxy.views.terminal.startup import print_startup

    if args.json:
        print_json(report)
        return
    # The commands that the report suggests must measure the same mode and client.
    arguments = ["--mode", args.mode] if args.mode else []
    client = _build_client_commands(args)[0]
    if client != ["claude"]:
        arguments += ["--", *client]
    print_startup(create_console(), report, f" {shlex.join(arguments)}".rstrip())


def _check_token_limit(report: "Startup", limit: int | None) -> int:
    from ccproxy.views.formatting import print_notice

    tokens = max(report.tokens, report.upgrade.tokens if report.upgrade else 0)
    if limit is None or tokens <= limit:
        return 0
    sys.stdout.flush()
    print_notice(f"The first call is {tokens:,} tokens, {tokens - limit:,} over the limit of {limit:,}.")
    return EXIT_OVER_LIMIT


def _confirm_change(args: argparse.Namespace, change: "SettingsChange") -> bool:
    from ccproxy.views.terminal.layout import create_console
    from ccproxy.views.terminal.startup import print_change

    output_console = create_console()
    if args.json:
        output_console.file = sys.stderr
    print_change(output_console, change)
    return args.yes or ask_to_write()


def _report_change(args: argparse.Namespace, change: "SettingsChange") -> int:
    from ccproxy.views.formatting import print_notice
    from ccproxy.views.json_output import print_json

    if args.json:
        print_json(change)
    sys.stdout.flush()
    if not change.ids:
        print_notice("Your settings already have these values. Nothing was changed.")
    elif not change.is_written:
        print_notice("Nothing was changed. Answer y, or pass --yes.")
        return EXIT_FAILURE
    elif args.apply:
        print_notice("Applied, for new sessions. To revert: ccproxy startup --undo")
        print_notice("After a few sessions, see whether it worked: ccproxy compare --lever")
    else:
        print_notice(f"Reverted {', '.join(change.ids)}.")
    return 0
