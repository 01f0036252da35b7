"""Follow sessions live, in a second pane: the context, each call, injections, and alerts."""

import argparse
import os
import sys
import time

from ccproxy.cli import options

EXAMPLES = """\
ccproxy watch             follow whichever session is active
ccproxy watch 3bf62753    stay on one session
ccproxy watch --json      one line for each change, until interrupted"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.live.installed_hooks import read_installed_limits
    from ccproxy.live.poller import POLL_SECONDS, create_poller
    from ccproxy.paths import get_data_directory

    warn_cost_usd = read_installed_limits(os.environ).warn_cost_usd
    poller = create_poller(args.session, get_data_directory(), args.tokenizer, warn_cost_usd)
    if not args.json and sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from ccproxy.views.tui.app import WatchApp

        app = WatchApp(poller)
        app.run()
        return app.return_code or 0

    from ccproxy.views.tui.stream import StreamFormatter

    formatter = StreamFormatter(args.json)
    while True:
        now = time.time()
        if lines := formatter.format_changes(poller.poll(now), now):
            print(*lines, sep="\n", flush=True)
        if poller.is_final:
            return 0
        time.sleep(POLL_SECONDS)
