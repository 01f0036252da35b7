"""Check that calls from this shell and project can be captured, that every store is intact, and that what
`ccproxy setup` installed works.

It contacts nothing beyond this machine and does not run the client. For a problem, it prints the fix and
exits with 1.
"""

import argparse
import os
from pathlib import Path

from ccproxy.formats.escaping import escape_control_characters
from ccproxy.paths import get_data_directory
from ccproxy.views.formatting import format_count

EXAMPLES = """\
ccproxy doctor
ccproxy doctor --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the checks as JSON")


def run(args: argparse.Namespace) -> int:
    import json
    import shutil
    import textwrap

    import msgspec

    from ccproxy.proxy.doctor_checks import run_proxy_checks
    from ccproxy.sessions.store_checks import check_stores
    from ccproxy.setup.installation_checks import check_installation

    checks = [
        *check_stores(get_data_directory()),
        *run_proxy_checks(get_data_directory(), os.environ, Path.cwd()),
        *check_installation(os.environ, Path.cwd()),
    ]
    problem_count = sum(check.status == "problem" for check in checks)
    if args.json:
        print(
            json.dumps(
                {"schema": 1, "ok": not problem_count, "checks": msgspec.to_builtins(checks)}, indent=2
            )
        )
        return int(problem_count > 0)
    # Do not break paths across lines, so that they can be copied.
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False
    )
    for check in checks:
        wrapper.initial_indent = f"{check.status:<9}{check.name:<10}"
        wrapper.subsequent_indent = " " * len(wrapper.initial_indent)
        print(wrapper.fill(escape_control_characters(check.message)))
    print(
        f"\n{format_count(problem_count, 'problem')} to fix."
        if problem_count
        else "\nReady: ccproxy run -- claude"
    )
    return int(problem_count > 0)
