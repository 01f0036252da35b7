"""Decide which connections to the API's host are intercepted.

A program that does not trust our CA would fail on its certificate, and the connection cannot be recovered.
So the client's connections are intercepted, and other programs' only on evidence that they trust the CA.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ccproxy.client.processes import matches_client_cipher_suites
from ccproxy.proxy.config import EXTRA_CA_VARIABLE, TOOL_CA_VARIABLES
from ccproxy.proxy.diagnostic_reporter import DiagnosticReporter
from ccproxy.proxy.peer_processes import PeerProcess
from ccproxy.proxy.protocol import DiagnosticCode

# A single disconnect during a handshake may only mean that the program was exiting.
_MAX_REJECTIONS = 2

type CallerKey = int | tuple[int, ...]


@dataclass
class Tunnel:
    host: str
    # Whether the User-Agent is that of curl, git or a similar tool.
    is_tool: bool = False
    # The header that the program sent for the user's own proxy.
    proxy_authorization: str | None = None
    peer: PeerProcess | None = None
    # The ClientHello's cipher suites, which identify the TLS library.
    cipher_suites: tuple[int, ...] = ()
    is_used: bool = False

    @property
    def caller_key(self) -> CallerKey:
        """The key under which trust is recorded.

        Clients differ in the CAs that they were given, so a client's key is its pid. A script is a new
        process each time, so its key is its cipher suites.
        """
        return self.peer.pid if self.peer and self.peer.is_client else self.cipher_suites


class InterceptPolicy:
    def __init__(
        self,
        ca_bundle_path: str,
        is_inherited: bool,
        is_recording: Callable[[], bool],
        reporter: DiagnosticReporter,
    ) -> None:
        """With `is_inherited`, programs get the proxy from a command that started them, not by choice."""
        self._ca_bundle_path = ca_bundle_path
        self._is_inherited = is_inherited
        self._is_recording = is_recording
        self._reporter = reporter
        self._rejection_counts: Counter[CallerKey] = Counter()
        self._trusting_callers: set[CallerKey] = set()
        self._unverified_hosts: set[str] = set()

    def should_intercept(self, tunnel: Tunnel) -> bool:
        # The program may trust a server that we cannot verify. Passed through, it verifies that itself.
        if not self._is_recording() or tunnel.host in self._unverified_hosts:
            return False
        if not self._is_intercept_target(tunnel):
            self._reporter.report(DiagnosticCode.OTHER_PROGRAM, tunnel.host)
            return False
        if (
            tunnel.caller_key not in self._trusting_callers
            and self._rejection_counts[tunnel.caller_key] >= _MAX_REJECTIONS
        ):
            self._reporter.report(DiagnosticCode.PASSED_THROUGH, tunnel.host)
            return False
        return True

    def record_acceptance(self, tunnel: Tunnel) -> None:
        self._trusting_callers.add(tunnel.caller_key)

    def record_rejection(self, tunnel: Tunnel) -> None:
        self._rejection_counts[tunnel.caller_key] += _MAX_REJECTIONS

    def record_disconnect(self, tunnel: Tunnel) -> None:
        self._rejection_counts[tunnel.caller_key] += 1

    def record_unverified_host(self, host: str) -> None:
        self._unverified_hosts.add(host)

    def _is_intercept_target(self, tunnel: Tunnel) -> bool:
        peer = tunnel.peer
        if peer and not peer.is_client:
            arguments_and_ca_paths = [*peer.command, *(peer.env.get(name, "") for name in TOOL_CA_VARIABLES)]
            if any(self._ca_bundle_path in value for value in arguments_and_ca_paths):
                return True
            if not (peer.has_proxy_variables or self._is_inherited):
                return not tunnel.is_tool
            if peer.is_session_script or EXTRA_CA_VARIABLE not in peer.env:
                return False
        # The client also relays its sandbox's connections, which have their own programs' ClientHello.
        return matches_client_cipher_suites(tunnel.cipher_suites)
