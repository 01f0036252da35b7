"""Run a command through the proxy, and record its calls to the model."""

import argparse
import contextlib
import os
import threading
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.paths import get_data_directory
from ccproxy.views.formatting import format_count, print_notice

EXAMPLES = """\
ccproxy run -- claude
ccproxy run -- claude --resume
ccproxy run -- python agent.py"""

_MAX_LISTED_SESSIONS = 3
_SUMMARY_TIMEOUT_SECONDS = 1.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--upstream URL] -- COMMAND ..."
    parser.add_argument("--upstream", metavar="URL", help="forward API requests to URL instead")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run")


def run(args: argparse.Namespace) -> int:
    from ccproxy.proxy.child import CommandStartError

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise CcproxyError("Specify the command to run, as in: ccproxy run -- claude")
    try:
        return _run_with_capture(command, args.upstream)
    except CommandStartError as error:
        print_notice(str(error))
        return error.exit_code


def _run_with_capture(command: list[str], upstream: str | None) -> int:
    from ccproxy.proxy import diagnostic_messages
    from ccproxy.proxy.child import run_child
    from ccproxy.proxy.launch import CommandLaunch, get_inherited_upstream
    from ccproxy.proxy.process import ProxyProcess
    from ccproxy.proxy.serve_address import is_listening, read_saved_port
    from ccproxy.store.capture_size import get_size_notice

    data_directory = get_data_directory()
    port = read_saved_port(data_directory)
    with contextlib.ExitStack() as exit_stack:
        try:
            launch = CommandLaunch(command, os.environ, Path.cwd(), upstream, port)
            is_served = port and launch.uses_serve_proxy and not upstream and is_listening("127.0.0.1", port)
            if not is_served:
                launch.check()
                proxy = exit_stack.enter_context(ProxyProcess(data_directory, launch.config, lingers=True))
                child_command, child_env = launch.build_command(proxy.variables)
        except (CcproxyError, OSError) as error:
            # Without the proxy, calls meant for the upstream would go to the real API.
            if upstream or get_inherited_upstream(os.environ):
                raise
            exit_stack.close()
            print_notice(f"Running without capture. {error}")
            exit_code = run_child(command, os.environ)
            print_notice("Nothing was captured: the command ran without the proxy. See: ccproxy doctor")
            return exit_code
        if is_served:
            print_notice(f"The command already goes through ccproxy serve, on port {port}.")
            return run_child(command, os.environ)
        exit_code = run_child(child_command, child_env)
    # The terminal may have been closed, and the exit code is still the command's.
    with contextlib.suppress(OSError):
        for warning in filter(None, map(diagnostic_messages.format_warning, proxy.diagnostics)):
            print_notice(warning)
        for reason, call_count in proxy.dropped.items():
            print_notice(f"{format_count(call_count, 'call')} not recorded. {reason}")
        if proxy.recorded:
            _print_capture_summary(proxy.recorded)
        elif not (proxy.dropped or proxy.dependent_processes):
            print_notice(
                "Nothing was captured. "
                f"{diagnostic_messages.explain_empty_capture(launch, proxy.diagnostics)}"
            )
        if proxy.dependent_processes:
            print_notice(
                diagnostic_messages.format_lingering_notice(
                    proxy.port, proxy.dependent_processes, proxy.diagnostics
                )
            )
        if size_notice := get_size_notice(data_directory):
            print_notice(size_notice)
    return exit_code


def _print_capture_summary(call_counts: dict[str, int]) -> None:
    summaries: dict[str, str] = {}
    summary_thread = threading.Thread(
        target=_load_injection_summaries,
        args=(list(call_counts)[-_MAX_LISTED_SESSIONS:], summaries),
        daemon=True,
    )
    summary_thread.start()
    # The timeout keeps the token counting of a long session from delaying the shell prompt.
    with contextlib.suppress(KeyboardInterrupt):
        summary_thread.join(_SUMMARY_TIMEOUT_SECONDS)
    earlier_counts = list(call_counts.values())[:-_MAX_LISTED_SESSIONS]
    if earlier_counts:
        earlier_calls = format_count(sum(earlier_counts), "call")
        earlier_sessions = format_count(len(earlier_counts), "earlier session")
        print_notice(f"Captured {earlier_calls} in {earlier_sessions}.")
    for session_id, call_count in list(call_counts.items())[-_MAX_LISTED_SESSIONS:]:
        print_notice(f"Captured {format_count(call_count, 'call')}. See: ccproxy report {session_id[:8]}")
        if session_id in summaries:
            print_notice(summaries[session_id])


def _load_injection_summaries(session_ids: list[str], summaries: dict[str, str]) -> None:
    from ccproxy.sessions.report_loader import load_report
    from ccproxy.views.messages import labels

    # The exit code is the command's, whatever happens here; `report` would name the problem.
    with contextlib.suppress(Exception):
        for session_id in reversed(session_ids):
            summaries[session_id] = labels.format_injection_summary(
                load_report(session_id, get_data_directory())
            )
