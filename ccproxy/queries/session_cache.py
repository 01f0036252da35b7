"""Keep the recently viewed sessions open for a server, within a memory limit."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.queries.cached_session import CachedSession
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.session_repository import SessionRepository

# The estimated memory of all open sessions. Those in use stay open even if they exceed it.
MAX_CACHE_BYTES = 100 << 20
# Before a session is read, its calls are assumed to be as small as they can be.
_MAX_BYTES_PER_SOURCE_BYTE = 10


class UnknownSessionError(CcproxyError):
    """No session, or more than one, has the requested id or prefix."""


def find_session(catalog: SessionCatalog, session_ref: str) -> SessionFiles:
    """Return the session whose id is, or starts with, `session_ref`, which is never treated as a path."""
    try:
        return catalog.find(session_ref)
    except CcproxyError as error:
        raise UnknownSessionError(str(error)) from error


@dataclass
class _CacheSlot:
    # Held by the request that loads or uses `session`.
    lock: threading.Lock = field(default_factory=threading.Lock)
    session: CachedSession | None = None
    estimated_bytes: int = 0
    # The requests that hold `lock` or wait for it.
    request_count: int = 0


class SessionCache:
    """A least-recently-used cache of open sessions, each with its own lock."""

    def __init__(self, data_directory: Path, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._data_directory = data_directory
        self._max_bytes = max_bytes
        # By session id, the least recently used first.
        self._slots: dict[str, _CacheSlot] = {}
        self._slots_lock = threading.Lock()
        # Sessions that may each exceed `max_bytes` are loaded one at a time.
        self._oversized_load_lock = threading.Lock()

    @contextmanager
    def open(self, session_ref: str) -> Iterator[CachedSession]:
        """Yield the current state of the session that `find_session` returns for `session_ref`."""
        session_id = session_ref
        if session_ref not in self._slots:
            session_id = find_session(SessionCatalog(self._data_directory), session_ref).session_id
        with self._pin_slot(session_id) as slot, slot.lock:
            # The contexts of rendered templates are reference cycles, and would retain an outdated report.
            gc.collect(1)
            session = self._take_refreshed_session(slot) or self._load_session(session_id, slot)
            slot.session = session
            self._resize_slot(slot, session.estimate_bytes())
            yield session

    @contextmanager
    def _pin_slot(self, session_id: str) -> Iterator[_CacheSlot]:
        """Yield the slot of `session_id`, which is not evicted during the block."""
        with self._slots_lock:
            slot = self._slots.pop(session_id, None) or _CacheSlot()
            slot.request_count += 1
            self._slots[session_id] = slot
        try:
            yield slot
        finally:
            with self._slots_lock:
                slot.request_count -= 1
                if not (slot.session or slot.request_count):
                    del self._slots[session_id]

    @staticmethod
    def _take_refreshed_session(slot: _CacheSlot) -> CachedSession | None:
        """Remove the session before refreshing it, so that an error leaves no partial update cached."""
        session = slot.session
        slot.session = None
        return session if session and session.refresh() else None

    def _load_session(self, session_id: str, slot: _CacheSlot) -> CachedSession:
        # A repository records storage faults, so each session has its own.
        repository = SessionRepository(self._data_directory)
        entry = find_session(repository.catalog, session_id)
        max_session_bytes = entry.size * _MAX_BYTES_PER_SOURCE_BYTE
        with self._oversized_load_lock if max_session_bytes > self._max_bytes else nullcontext():
            self._resize_slot(slot, max_session_bytes)
            session = CachedSession(repository, entry)
            session.read_sources()
        return session

    def _resize_slot(self, slot: _CacheSlot, estimated_bytes: int) -> None:
        """Set the size of `slot`, and evict idle sessions until all fit."""
        with self._slots_lock:
            slot.estimated_bytes = estimated_bytes
            slot_count = len(self._slots)
            total_bytes = sum(other.estimated_bytes for other in self._slots.values())
            for session_id in list(self._slots):
                if total_bytes > self._max_bytes and not self._slots[session_id].request_count:
                    total_bytes -= self._slots.pop(session_id).estimated_bytes
            has_evicted = len(self._slots) < slot_count
        if has_evicted:
            # An analysis has reference cycles.
            gc.collect()
