"""Explore all history and the running sessions in a browser.

The app is served on loopback. Its address contains a token that gives access to your prompts and code, and
is valid until the command ends.
"""

import argparse
import json
import signal
from contextlib import ExitStack, suppress

from ccproxy.cli import options
from ccproxy.views.formatting import print_notice

EXAMPLES = """\
ccproxy web                        open it in the browser
ccproxy web --no-open --port 9000  only print the address"""

_MAX_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=options.parse_non_negative_int,
        metavar="N",
        help="listen on this port of 127.0.0.1; 0 is any free one (default: a fixed one, if it is free)",
    )
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if (args.port or 0) > _MAX_PORT:
        args.usage_error(f"--port must be from 0 to {_MAX_PORT}, not {args.port}")
    from ccproxy.web.browser import open_in_browser
    from ccproxy.web.server import open_server

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # `nohup` and background jobs ignore some of them on purpose.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        server = stack.enter_context(open_server(args.port))
        # No example session is running, so Now would be empty.
        login_url = server.get_login_url("/history" if args.example else "/")
        if not args.no_open:
            stack.enter_context(open_in_browser(login_url))
        if args.json:
            print(json.dumps({"url": login_url}), flush=True)
        else:
            print_notice("Serving until Ctrl-C. Keep this address private: it opens your prompts and code.")
            print(login_url, flush=True)
        server.serve_requests()
    return 0
