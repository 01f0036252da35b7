"""Detect that a session has changed, without reading or analyzing it."""

import hashlib
from contextlib import closing, suppress
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.queries.session_cache import find_session
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.store.capture_reader import CaptureReader

# Until the longest cache TTL has passed, the cache's state and the findings change without a new call.
_RECENT_SECONDS = 3600 + 120
_RECENT_VERSION_SECONDS = 60


class SessionVersionReader:
    def __init__(self, data_directory: Path, session_ref: str) -> None:
        catalog = SessionCatalog(data_directory)
        entry = find_session(catalog, session_ref)
        self._data_directory = data_directory
        self._session_id = entry.session_id
        self._list_files = catalog.open_sources(entry, is_listed=False).list_files

    def read_version(self, now: float) -> str:
        """Return a hash that changes with the session's sources, and each minute while they are recent."""
        files = self._list_files()
        call_id, call_started = self._read_latest_capture()
        is_recent = now - max([call_started, *(file.modified for file in files)]) < _RECENT_SECONDS
        state = (files, call_id, now // _RECENT_VERSION_SECONDS if is_recent else None)
        return hashlib.sha256(repr(state).encode()).hexdigest()[:16]

    def _read_latest_capture(self) -> tuple[int, float]:
        # The session's report names a fault of the capture database.
        with suppress(CcproxyError), closing(CaptureReader(self._data_directory)) as reader:
            return reader.read_latest_call(self._session_id) or (0, 0.0)
        return 0, 0.0
