"""Stop the recording of running proxies. Their programs keep their connections.

A proxy that `run` left running exits after its last program does. `ccproxy doctor` lists them.
"""

import argparse

from ccproxy.errors import CcproxyError
from ccproxy.paths import get_data_directory

EXAMPLES = """\
ccproxy stop          every proxy
ccproxy stop 41873    the one on this port"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("port", nargs="?", type=int, metavar="PORT", help="only the proxy on this port")


def run(args: argparse.Namespace) -> int:
    from ccproxy.proxy import registry

    selected_proxies = [
        proxy
        for proxy in registry.list_running_proxies(get_data_directory())
        if args.port in (None, proxy.record.port)
    ]
    if not selected_proxies and args.port is not None:
        raise CcproxyError(f"No proxy is running on port {args.port}. See: ccproxy doctor")
    for proxy in selected_proxies:
        proxy.entry.stop_recording()
        print(f"The proxy on port {proxy.record.port} has stopped recording. It still forwards traffic.")
    if not selected_proxies:
        print("No proxy is running.")
    return 0
