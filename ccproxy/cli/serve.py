"""Keep a proxy running for editors and services, and print the variables that they need."""

import argparse
import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.paths import get_data_directory
from ccproxy.views.formatting import format_count, print_notice

EXAMPLES = """\
ccproxy serve                the same port as last time
ccproxy serve --port 8484
ccproxy serve --json         the variables as JSON, for an editor's settings"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="listen on this port of 127.0.0.1 (0: any free one)")
    parser.add_argument("--upstream", metavar="URL", help="forward API requests to URL instead")
    parser.add_argument("--json", action="store_true", help="print the variables as one line of JSON")


def run(args: argparse.Namespace) -> int:
    import json
    import queue

    from ccproxy.proxy import diagnostic_messages, serve_address
    from ccproxy.proxy.launch import CommandLaunch
    from ccproxy.proxy.process import ProxyProcess
    from ccproxy.proxy.protocol import CallDropped, CallRecorded, Diagnostic, DiagnosticCode, ProxyEvent

    if not 0 <= (args.port or 0) <= 65535:
        raise CcproxyError(f"--port {args.port} is out of range. Use a number from 0 to 65535.")
    data_directory = get_data_directory()
    port = (
        (serve_address.read_saved_port(data_directory) or serve_address.find_unused_port())
        if args.port is None
        else args.port
    )
    if (
        port
        and port == serve_address.read_saved_port(data_directory)
        and serve_address.is_listening("127.0.0.1", port)
    ):
        raise CcproxyError(
            f"`ccproxy serve` seems to be running on port {port}. Use it, or choose another with --port."
        )
    launch = CommandLaunch([], os.environ, Path.cwd(), args.upstream, port)
    if args.upstream and launch.hidden_route:
        launch.check()
    events: queue.SimpleQueue[ProxyEvent] = queue.SimpleQueue()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    proxy = ProxyProcess(
        data_directory,
        launch.config,
        port,
        events.put,
        password=serve_address.load_or_create_serve_password(data_directory),
    )
    with proxy, contextlib.suppress(KeyboardInterrupt):
        if proxy.data_directory_error:
            print_notice(f"These variables are valid for this run only. {proxy.data_directory_error}")
        elif port:
            with contextlib.suppress(OSError):
                serve_address.save_port(data_directory, port)
        print_notice(f"Listening on 127.0.0.1:{proxy.port}; Ctrl-C stops. Give the client these variables:")
        print(
            json.dumps(proxy.variables) if args.json else _format_shell_assignments(proxy.variables),
            flush=True,
        )
        for override in launch.overrides:
            if override.layer.env[override.name] != proxy.variables.get(override.name):
                print_notice(str(override))
        dropped_count = 0
        session_ids = set[str]()
        while True:
            try:
                # On Windows, Ctrl-C does not interrupt a wait without a timeout.
                event = events.get(timeout=1)
            except queue.Empty:
                continue
            if isinstance(event, CallDropped):
                dropped_count += 1
                print_notice(f"A call was not recorded ({dropped_count:,} so far). {event.reason}")
            elif isinstance(event, CallRecorded) and event.session_id not in session_ids:
                session_ids.add(event.session_id)
                print_notice(f"Capturing session {event.session_id[:8]}.")
            elif isinstance(event, Diagnostic) and (warning := diagnostic_messages.format_warning(event)):
                if event.code is DiagnosticCode.DIED:
                    raise CcproxyError(warning)
                print_notice(warning)
    dropped_suffix = f", {proxy.dropped.total():,} not recorded" if proxy.dropped else ""
    print_notice(
        f"Stopped. Captured {format_count(proxy.recorded.total(), 'call')}{dropped_suffix}. "
        "See: ccproxy sessions"
    )
    return 0


def _format_shell_assignments(variables: dict[str, str]) -> str:
    if sys.platform == "win32":
        quoted = {name.upper(): value.replace("'", "''") for name, value in variables.items()}
        return "\n".join(f"$env:{name} = '{value}'" for name, value in quoted.items())
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
