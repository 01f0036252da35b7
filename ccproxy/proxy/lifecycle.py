"""The lifecycle of a proxy process: it runs while its owner does, then while any program uses it."""

import asyncio
import contextlib
import os
import queue
import shutil
import sys
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec

from ccproxy.proxy import registry, settings_file, watchdog
from ccproxy.proxy.addon import CaptureAddon
from ccproxy.proxy.auth import ProxyAuthAddon
from ccproxy.proxy.peer_processes import DependentFinder, DependentProcess
from ccproxy.proxy.protocol import (
    HEARTBEAT_INTERVAL_SECONDS,
    MAX_MISSED_HEARTBEATS,
    FlushCompleted,
    Heartbeat,
    OwnerRequest,
    ProxyEvent,
    ProxyLingering,
    ReleaseRequest,
    StartRequest,
)

_FLUSH_TIMEOUT_SECONDS = 1.0
# A command's subprocesses, such as MCP servers, exit shortly after it.
_EXIT_POLL_DELAYS_SECONDS = (0.05, 0.15, 0.3)
_POLL_INTERVAL_SECONDS = 3.0
# A program that restarts itself can be missed once.
_MAX_IDLE_POLLS = 2

_decode_request: Callable[[bytes], OwnerRequest] = msgspec.json.Decoder(OwnerRequest).decode


class ProxyEventWriter:
    """Writes events to the owner on a thread, so that a suspended owner does not block a stream."""

    def __init__(self) -> None:
        self._queue = queue.SimpleQueue[ProxyEvent | None]()
        self._thread = threading.Thread(target=self._write_events, daemon=True)
        self._thread.start()
        self.emit = self._queue.put

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _write_events(self) -> None:
        for event in iter(self._queue.get, None):
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), msgspec.json.encode(event) + b"\n")


class ProxyLifecycle:
    def __init__(
        self,
        start: StartRequest,
        settings_path: Path,
        capture: CaptureAddon,
        proxy_auth: ProxyAuthAddon,
        event_writer: ProxyEventWriter,
    ) -> None:
        """`start` has the port on which the proxy listens."""
        self._start = start
        self._settings_path = settings_path
        self._capture = capture
        self._proxy_auth = proxy_auth
        self._event_writer = event_writer
        self._entry = registry.ProxyRegistryEntry(Path(start.data_directory), start.name)
        self._dependent_finder = DependentFinder(
            start.port, start.start_uptime, ignored_pids=filter(None, [start.owner_pid])
        )
        self._watchdog_fd: int | None = None
        self._is_released = False
        registry.list_running_proxies(Path(start.data_directory))
        self._register(start.owner_pid or os.getpid())

    async def run(self) -> None:
        """Handle the owner's requests, and return when the proxy is no longer needed."""
        self._heartbeat_task = asyncio.create_task(self._send_heartbeats())
        async for request in _read_requests():
            await self._flush()
            if isinstance(request, ReleaseRequest):
                self._dependent_finder.add_candidates([*self._start.candidate_pids, *request.candidate_pids])
                break
            self._event_writer.emit(FlushCompleted())
        self._is_released = True
        if not self._start.lingers:
            return
        programs = await self._find_remaining_dependents()
        if programs:
            self._start_watchdog(programs)
            self._event_writer.emit(ProxyLingering(programs))
            await self._linger()

    def shut_down(self) -> None:
        if self._is_released:
            self._entry.remove()
            if self._start.ca_parent_directory != self._start.data_directory:
                shutil.rmtree(self._start.ca_parent_directory, ignore_errors=True)
        self._notify_watchdog(watchdog.SHUTDOWN_BYTE)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            self._event_writer.emit(Heartbeat())
            self._notify_watchdog(watchdog.HEARTBEAT_BYTE)

    async def _flush(self) -> None:
        # A client can exit on a stream's last event, before the proxy has seen the end of the stream.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT_SECONDS):
                while self._capture.is_busy:
                    await asyncio.sleep(0.005)

    def _find_dependents(self) -> list[DependentProcess]:
        return self._dependent_finder.find(
            settings_file.find_jobs_using_settings(
                self._settings_path, Path(self._start.config.client_config_directory)
            )
        )

    async def _find_remaining_dependents(self) -> list[DependentProcess]:
        for delay in (0, *_EXIT_POLL_DELAYS_SECONDS):
            await asyncio.sleep(delay)
            programs = await asyncio.to_thread(self._find_dependents)
            if not programs:
                break
        return programs

    async def _linger(self) -> None:
        idle_poll_count = 0
        while idle_poll_count < _MAX_IDLE_POLLS:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            is_used = await asyncio.to_thread(self._find_dependents) or self._proxy_auth.has_connections
            idle_poll_count = 0 if is_used else idle_poll_count + 1

    def _start_watchdog(self, programs: list[DependentProcess]) -> None:
        with contextlib.suppress(OSError):
            # Leave the user's working directory, so that it can be unmounted.
            os.chdir(Path.cwd().anchor)
        with contextlib.suppress(OSError):
            restart_request = msgspec.structs.replace(
                self._start, owner_pid=None, candidate_pids=[program.pid for program in programs]
            )
            self._watchdog_process = watchdog.spawn_detached_module(
                "ccproxy.proxy.watchdog", str(os.getpid()), str(MAX_MISSED_HEARTBEATS)
            )
            assert self._watchdog_process.stdin
            self._watchdog_process.stdin.write(msgspec.json.encode(restart_request) + b"\n")
            self._watchdog_process.stdin.flush()
            self._watchdog_fd = self._watchdog_process.stdin.fileno()
            os.set_blocking(self._watchdog_fd, False)
            self._register(self._watchdog_process.pid)

    def _notify_watchdog(self, byte: bytes) -> None:
        if self._watchdog_fd is not None:
            with contextlib.suppress(OSError):
                os.write(self._watchdog_fd, byte)

    def _register(self, watchdog_pid: int) -> None:
        start = self._start
        settings_path = str(self._settings_path)
        self._entry.write(
            registry.ProxyRecord(
                start.port,
                os.getpid(),
                watchdog_pid,
                start.start_time,
                start.start_uptime,
                settings_path,
                start.config.client_config_directory,
            )
        )


async def _read_requests() -> AsyncIterator[OwnerRequest]:
    lines = asyncio.Queue[bytes]()
    loop = asyncio.get_running_loop()

    def read_lines() -> None:
        with contextlib.suppress(RuntimeError):
            for line in iter(read_owner_line, b""):
                loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, msgspec.json.encode(ReleaseRequest()))

    threading.Thread(target=read_lines, daemon=True).start()
    while True:
        yield _decode_request(await lines.get())


def read_owner_line() -> bytes:
    """Return the owner's next line, or b"" once it has exited.

    The read is unbuffered, because a thread that blocks in `sys.stdin` would abort interpreter shutdown.
    """
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as unbuffered:
        line = unbuffered.readline()
    return line if line.endswith(b"\n") else b""
