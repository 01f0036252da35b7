"""Explain each file diff that Claude Code injected, whether a Read stops it, and what that saves."""

import argparse

from ccproxy.cli import options
from ccproxy.errors import CcproxyError

EXAMPLES = """\
ccproxy files
ccproxy files --file cart.py
ccproxy files 3bf62753 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session(parser)
    parser.add_argument("--file", metavar="TEXT", help="the full timeline of files whose path contains TEXT")
    parser.add_argument("--all", action="store_true", help="every file's whole timeline")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.views.json_output import print_json
    from ccproxy.views.terminal.files import print_files, serialize_files_report
    from ccproxy.views.terminal.layout import create_console

    report = options.load_selected_report(args, "--file" if "." in (args.session or "") else None)
    substring = args.file or ""
    files = [file for file in report.files if any(substring in path for path in (file.key, *file.aliases))]
    if args.file and not files:
        raise CcproxyError(f"No file of this session has {args.file} in its path. Omit --file to list them.")
    if args.json:
        print_json(serialize_files_report(report, files))
    else:
        print_files(create_console(), report, files, in_full=args.all or bool(args.file))
    return 0
