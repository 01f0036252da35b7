"""The real proxy in front of a mock server, and the directory in which clients run against them."""

import itertools
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ccproxy.harness.mock_server import MockServer
from ccproxy.harness.sandbox import Sandbox
from ccproxy.proxy.config import build_proxy_config, build_proxy_url
from ccproxy.proxy.process import ProxyProcess

_OTHER_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")


class Harness:
    """A running proxy and a directory for sandboxes. Create one with `open_harness`."""

    def __init__(
        self, directory: Path, data_directory: Path, proxy: ProxyProcess, closed_port_url: str
    ) -> None:
        self.directory = directory
        # Where the proxy stores its captures.
        self.data_directory = data_directory
        self.proxy = proxy
        # Sends a client's HTTPS traffic to the proxy, and all other traffic to a closed port.
        self.variables = dict.fromkeys(_OTHER_PROXY_VARIABLES, closed_port_url) | proxy.variables
        # Paths appear in prompts, so all sandbox names have the same length.
        self._sandbox_numbers = itertools.count(1000)

    def create_sandbox(self, command: Sequence[str], root: Path | None = None) -> Sandbox:
        """Create a sandbox whose client uses the proxy, in `root` or in a new directory."""
        return Sandbox(root or self.directory / str(next(self._sandbox_numbers)), command, self.variables)


@contextmanager
def open_harness(
    directory: Path,
    server: MockServer,
    *,
    environment: Mapping[str, str] | None = None,
    api_urls: Sequence[tuple[str, str]] = (),
    allow_network: bool = False,
) -> Iterator[Harness]:
    """Start a proxy that sends every model call to `server`.

    `environment` configures the proxy. `api_urls` are further APIs to intercept, each with the name of the
    setting that gave it. Without `allow_network`, a connection to any other host goes to a closed port.
    """
    data_directory = directory / "store"
    # A bound socket that never listens refuses every connection, and reserves its port.
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        closed_port_url = build_proxy_url(closed_socket.getsockname()[1])
        proxy_environment = dict(environment or {})
        if not allow_network:
            proxy_environment["https_proxy"] = closed_port_url
        with ProxyProcess(
            data_directory, build_proxy_config(proxy_environment, server.url, api_urls)
        ) as proxy:
            yield Harness(directory, data_directory, proxy, closed_port_url)
