"""Decode and store finished calls on a thread of their own, off the forwarding path."""

import queue
import threading
from collections.abc import Callable
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.formats.http_sanitizer import RawExchange, build_sanitized_exchange
from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.models import Exchange
from ccproxy.proxy.protocol import CallDropped, CallRecorded
from ccproxy.store.capture_writer import CaptureWriter
from ccproxy.store.schema import StoreLocked

# Calls wait in memory while the store is locked; past this they are dropped and counted.
_MAX_WAITING_BYTES = 256 * 1024 * 1024
_BACKLOG_THRESHOLD_BYTES = 4 * 1024 * 1024


def describe_error_without_secrets(error: Exception) -> str:
    """Return a CcproxyError's message, or only the type of another error, which could quote a header."""
    return str(error) if isinstance(error, CcproxyError) else f"internal error ({type(error).__name__})"


class CallRecorder:
    """Stores calls, and calls `notify` once for each: as recorded or as dropped."""

    def __init__(self, data_directory: Path, notify: Callable[[CallRecorded | CallDropped], None]) -> None:
        self._data_directory = data_directory
        self.notify = notify
        self._request_splitter = RequestSplitter()
        self._writer: CaptureWriter | None = None
        self._queue: queue.SimpleQueue[tuple[Callable[[], RawExchange], int] | None] = queue.SimpleQueue()
        self._is_closing = False
        self._is_store_locked = False
        self._submitted_bytes = 0
        self._processed_bytes = 0
        self._submitted_count = 0
        self._processed_count = 0
        self._thread = threading.Thread(target=self._process_queue, name="ccproxy-recorder", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._submitted_bytes > self._processed_bytes

    @property
    def has_backlog(self) -> bool:
        """Whether backpressure would help: not while the store is locked, or for a single large call."""
        queued_bytes = self._submitted_bytes - self._processed_bytes
        return (
            not self._is_store_locked
            and self._submitted_count - self._processed_count > 1
            and queued_bytes > _BACKLOG_THRESHOLD_BYTES
        )

    def submit(self, build_exchange: Callable[[], RawExchange], size: int) -> None:
        if self._submitted_bytes - self._processed_bytes > _MAX_WAITING_BYTES:
            self.notify(
                CallDropped(
                    "Too many calls were waiting for the store. Close the program that has locked it."
                )
            )
            return
        self._submitted_bytes += size
        self._submitted_count += 1
        self._queue.put((build_exchange, size))

    def close(self) -> None:
        """Wait until every submitted call is stored or reported as dropped."""
        self._is_closing = True
        self._queue.put(None)
        self._thread.join()

    def _process_queue(self) -> None:
        while not (self._is_closing and self._queue.empty()):
            self._store_batch()
        self._close_writer()

    def _store_batch(self) -> None:
        """Store all queued calls in one transaction, so that a slow store catches up."""
        batch = [self._queue.get()]
        while not self._queue.empty():
            batch.append(self._queue.get())
        exchanges = []
        for build_exchange, _ in filter(None, batch):
            try:
                exchanges.append(build_sanitized_exchange(build_exchange(), self._request_splitter))
            except Exception as error:
                self.notify(CallDropped(describe_error_without_secrets(error)))
        if exchanges:
            for event in self._store_exchanges(exchanges):
                self.notify(event)
        self._processed_count += len(batch)
        self._processed_bytes += sum(size for _, size in filter(None, batch))

    def _store_exchanges(self, exchanges: list[Exchange]) -> list[CallRecorded | CallDropped]:
        while True:
            try:
                self._writer = self._writer or CaptureWriter(self._data_directory)
                session_ids = self._writer.add(exchanges)
                self._is_store_locked = False
                return [CallRecorded(session_id) for session_id in session_ids]
            except Exception as error:
                # Each attempt has already waited for the lock.
                if isinstance(error, StoreLocked) and not self._is_closing:
                    self._is_store_locked = True
                    continue
                self._close_writer()
                if isinstance(error, CcproxyError) or len(exchanges) == 1:
                    return [CallDropped(describe_error_without_secrets(error))] * len(exchanges)
                # Store the calls one by one, so that one invalid call does not drop the batch.
                return [event for exchange in exchanges for event in self._store_exchanges([exchange])]

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
