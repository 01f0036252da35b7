"""Print the text that was injected with one message, or the whole request of one call."""

import argparse

from ccproxy.cli import options
from ccproxy.errors import CcproxyError

EXAMPLES = """\
ccproxy show                        the latest message
ccproxy show 3bf62753 --message 2
ccproxy show --call 9               every block of call 9's request
ccproxy show --call 9 --diff        what changed since the call before
ccproxy show --call 9 --block 14    the full text of one block"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session(parser)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--message",
        type=options.parse_non_negative_int,
        metavar="N",
        help="its # in the report (default: the last)",
    )
    selection.add_argument(
        "--call",
        type=options.parse_non_negative_int,
        metavar="N",
        help="a whole request: the call's number, as in report --message",
    )
    parser.add_argument("--diff", action="store_true", help="with --call: what differs from the call before")
    parser.add_argument(
        "--block", type=options.parse_non_negative_int, metavar="N", help="with --call: one block in full"
    )
    parser.add_argument("--full", action="store_true", help="with --call: the full text of every block")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.call is not None:
        _show_call(args)
    elif args.diff or args.full or args.block is not None:
        raise CcproxyError(
            "--diff, --block and --full need --call N. List the calls: ccproxy report --message N"
        )
    else:
        _show_message(args)
    return 0


def _show_call(args: argparse.Namespace) -> None:
    from ccproxy import api
    from ccproxy.queries.call_detail import find_block
    from ccproxy.views.json_output import print_json
    from ccproxy.views.progress import show_elapsed_time
    from ccproxy.views.terminal.call import CallPrinter, serialize_block
    from ccproxy.views.terminal.layout import create_console

    with show_elapsed_time("Counting tokens"):
        detail = api.show(args.session, call=args.call, diff=args.diff, tokenizer=args.tokenizer)
    options.print_skipped_lines(detail.skipped)
    block = None if args.block is None else find_block(detail, args.block)
    if args.json:
        print_json(serialize_block(detail, block) if block else detail)
    elif block:
        CallPrinter(create_console(), detail, is_full=True).print_block(block)
    else:
        command = f"ccproxy show {options.format_session_ref(args, detail)} --call {args.call}"
        CallPrinter(create_console(), detail, args.full).print_call(command)


def _show_message(args: argparse.Namespace) -> None:
    from ccproxy.views.json_output import print_json
    from ccproxy.views.terminal.layout import create_console
    from ccproxy.views.terminal.show import print_message, serialize_message

    report = options.load_selected_report(args, "--message" if (args.session or "").isdecimal() else None)
    index = len(report.messages) if args.message is None else args.message
    if not 1 <= index <= len(report.messages):
        valid_range = f"messages 1 to {len(report.messages)}" if report.messages else "no messages"
        session_ref = options.format_session_ref(args, report)
        raise CcproxyError(f"This session has {valid_range}. List them with: ccproxy report {session_ref}")
    if args.json:
        print_json(serialize_message(report, report.messages[index - 1]))
    else:
        print_message(create_console(), report, report.messages[index - 1])
