"""Start, watch and release a proxy process.

It is a separate process because mitmproxy keeps global state, so that neither terminal signals nor
a busy host program can block a stream, and so that it can outlive its owner.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self

import msgspec

from ccproxy.errors import CcproxyError
from ccproxy.formats.proxy_password import generate_password
from ccproxy.proxy import protocol, registry
from ccproxy.proxy.config import ProxyConfig, build_client_variables
from ccproxy.proxy.peer_processes import DependentProcess, get_uptime, list_descendant_pids
from ccproxy.proxy.protocol import CallDropped, Diagnostic, DiagnosticCode, ProxyEvent
from ccproxy.proxy.watchdog import spawn_detached_module

_decode_event: Callable[[bytes], ProxyEvent] = msgspec.json.Decoder(ProxyEvent).decode
_MAX_RESTART_ATTEMPTS = 3
_FLUSH_TIMEOUT_SECONDS = 5
# In heartbeat intervals: the limits on startup and, after the release, on silence and on the whole shutdown.
_MAX_STARTUP_INTERVALS = 90
_MAX_MISSED_SHUTDOWN_HEARTBEATS = 5
_MAX_SHUTDOWN_INTERVALS = 15


class ProxyProcess:
    """A context manager for a running proxy. The call counts are complete once the block has ended."""

    def __init__(
        self,
        data_directory: Path,
        config: ProxyConfig,
        port: int = 0,
        on_event: Callable[[ProxyEvent], None] | None = None,
        *,
        password: str | None = None,
        lingers: bool = False,
    ) -> None:
        """With `lingers`, the proxy outlives the block and this process while programs still use it."""
        self.recorded: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self.diagnostics: list[Diagnostic] = []
        # The programs for which the proxy lingers after the block.
        self.dependent_processes: list[DependentProcess] = []
        # The error that made the proxy use a temporary CA, if any.
        self.data_directory_error: str | None = None
        self.variables: dict[str, str] = {}
        self._on_event = on_event
        self._start_request = protocol.StartRequest(
            data_directory=str(data_directory),
            ca_parent_directory=str(data_directory),
            config=config,
            port=port,
            password=password or generate_password(),
            name=os.urandom(6).hex(),
            start_time=time.time(),
            start_uptime=get_uptime(),
            lingers=lingers,
            owner_pid=os.getpid(),
        )
        self._release_request: protocol.ReleaseRequest | None = None
        self._in_flight_count = 0
        self._missed_heartbeats = 0
        self._shutdown_intervals = 0
        self._is_ready = False
        self._was_unresponsive = False
        self._lock = threading.Lock()
        self._flushed = threading.Event()
        self._done = threading.Event()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def port(self) -> int:
        return self._start_request.port

    def __enter__(self) -> Self:
        threading.Thread(target=self._kill_if_unresponsive, name="ccproxy-guard", daemon=True).start()
        try:
            self._launch_with_ca_fallback()
        except BaseException:
            self._clean_up()
            raise
        threading.Thread(target=self._monitor_worker, name="ccproxy-watcher", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        candidate_pids = list_descendant_pids() if self._start_request.lingers else []
        with self._lock:
            self._release_request = protocol.ReleaseRequest(candidate_pids)
            self._missed_heartbeats = 0
            self._send_request(self._release_request)
        self._done.wait()

    def flush(self) -> None:
        """Wait until the completed calls are stored and counted."""
        with self._lock:
            if self._release_request or self._done.is_set():
                return
            self._flushed.clear()
            self._send_request(protocol.FlushRequest())
        self._flushed.wait(_FLUSH_TIMEOUT_SECONDS)

    def _launch_with_ca_fallback(self) -> None:
        try:
            self._launch_worker()
        except CcproxyError as error:
            # With a full or read-only data directory, the proxy can still forward and count dropped calls.
            self.data_directory_error = str(error)
            with contextlib.suppress(OSError):
                self._start_request.ca_parent_directory = tempfile.mkdtemp(prefix="ccproxy-")
            self._launch_worker()

    def _launch_worker(self) -> None:
        self._is_ready = False
        self._missed_heartbeats = 0
        self._shutdown_intervals = 0
        process = spawn_detached_module("ccproxy.proxy.worker", output=subprocess.PIPE)
        self._process = process
        assert process.stdin
        assert process.stdout
        self._input = process.stdin
        self._output = process.stdout
        self._send_request(self._start_request)
        line = self._output.readline()
        event = _decode_event(line) if line else None
        if not isinstance(event, protocol.ProxyReady):
            self._reap_worker()
            failure = event.reason if isinstance(event, protocol.ProxyFailed) else None
            raise CcproxyError(failure or "The proxy did not start. Run `ccproxy doctor`.")
        self._is_ready = True
        self._missed_heartbeats = 0
        self._start_request.port = event.port
        self.variables = build_client_variables(
            self._start_request.config, event.port, self._start_request.password, event.ca_bundle
        )

    def _send_request(self, message: protocol.StartRequest | protocol.OwnerRequest) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._input.write(msgspec.json.encode(message) + b"\n")
            self._input.flush()

    def _monitor_worker(self) -> None:
        try:
            self._read_events_with_restarts()
        finally:
            self._clean_up()
        self._reap_worker()

    def _read_events_with_restarts(self) -> None:
        may_restart_after_release = True
        while not self._read_events():
            with self._lock:
                self._reap_worker()
                if self._release_request:
                    # Only a new worker can tell whether any program still depends on the proxy.
                    is_needed = self._start_request.lingers and may_restart_after_release
                    may_restart_after_release = False
                else:
                    # The client retries a failed call, so a new proxy on the same port saves the session.
                    is_needed = True
                was_restarted = is_needed and any(
                    self._restart_worker() for _ in range(_MAX_RESTART_ATTEMPTS)
                )
            for _ in range(self._in_flight_count):
                self._handle_event(
                    CallDropped("They were in progress, or not yet stored, when the proxy process ended.")
                )
            if self._was_unresponsive:
                self._was_unresponsive = False
                self._handle_event(Diagnostic(DiagnosticCode.UNRESPONSIVE))
            elif was_restarted:
                self._handle_event(Diagnostic(DiagnosticCode.RESTARTED))
            if not was_restarted:
                if is_needed:
                    self._handle_event(Diagnostic(DiagnosticCode.DIED))
                return

    def _read_events(self) -> bool:
        """Handle events. Return True if the worker answered the release request, False if it died."""
        for line in self._output:
            self._missed_heartbeats = 0
            event = _decode_event(line) if line.endswith(b"\n") else protocol.Heartbeat()
            if isinstance(event, protocol.ProxyLingering):
                self.dependent_processes = event.programs
                return True
            if isinstance(event, protocol.ProxyExiting) and self._release_request:
                # All calls are stored, so skip the wait for interpreter shutdown.
                self._process.kill()
                self._process.wait()
                return True
            self._handle_event(event)
        return False

    def _restart_worker(self) -> bool:
        try:
            self._launch_worker()
        except (CcproxyError, OSError):
            return False
        if self._release_request:
            self._send_request(self._release_request)
        return True

    def _kill_if_unresponsive(self) -> None:
        # Count short waits, so that time spent suspended or asleep is not counted as missed heartbeats.
        while not self._done.wait(protocol.HEARTBEAT_INTERVAL_SECONDS):
            self._missed_heartbeats += 1
            if not self._is_ready:
                is_unresponsive = self._missed_heartbeats > _MAX_STARTUP_INTERVALS
            elif self._release_request:
                self._shutdown_intervals += 1
                is_unresponsive = (
                    self._missed_heartbeats > _MAX_MISSED_SHUTDOWN_HEARTBEATS
                    or self._shutdown_intervals > _MAX_SHUTDOWN_INTERVALS
                )
            else:
                is_unresponsive = self._missed_heartbeats > protocol.MAX_MISSED_HEARTBEATS
            if is_unresponsive and not self.dependent_processes:
                self._was_unresponsive = True
                self._process.kill()

    def _reap_worker(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()
        self._output.close()
        self._process.wait()

    def _clean_up(self) -> None:
        if not self.dependent_processes:
            registry.ProxyRegistryEntry(
                Path(self._start_request.data_directory), self._start_request.name
            ).remove()
            if self._start_request.ca_parent_directory != self._start_request.data_directory:
                shutil.rmtree(self._start_request.ca_parent_directory, ignore_errors=True)
        self._done.set()

    def _handle_event(self, event: ProxyEvent) -> None:
        if isinstance(event, protocol.CallStarted):
            self._in_flight_count += 1
        elif isinstance(event, protocol.CallRecorded | CallDropped | protocol.CallSkipped):
            self._in_flight_count -= 1
        if isinstance(event, protocol.CallRecorded):
            self.recorded[event.session_id] += 1
        elif isinstance(event, CallDropped):
            self.dropped[event.reason] += 1
        elif isinstance(event, protocol.FlushCompleted):
            self._flushed.set()
        elif isinstance(event, Diagnostic) and event not in self.diagnostics:
            self.diagnostics.append(event)
        if self._on_event and isinstance(event, protocol.CallRecorded | CallDropped | Diagnostic):
            self._on_event(event)
