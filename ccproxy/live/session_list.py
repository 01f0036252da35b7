"""The latest sessions on disk and their states, for `watch` and for the Now view."""

from collections.abc import Collection, Iterable

from ccproxy.live.session_status import SessionStatus, SessionStatusCache
from ccproxy.live.snapshot import SessionListItem
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.change_detector import ChangeDetector
from ccproxy.sessions.client_status import ClientStatus
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.state import SessionState, classify_session_state

RECENT_SECONDS = 30 * 60
MAX_LISTED_SESSIONS = 50
# While a store has a fault, everything is read again at this interval, because it may have been repaired.
FAULT_RETRY_SECONDS = 15


class SessionList:
    def __init__(self, repository: SessionRepository) -> None:
        self._catalog = repository.catalog
        self._change_detector = ChangeDetector(repository.catalog)
        self._statuses = SessionStatusCache(repository)
        self._all_entries: list[SessionFiles] = []
        self.entries: dict[str, SessionFiles] = {}
        # The most recently active first. They have no state.
        self.items: list[SessionListItem] = []

    def has_changes(self) -> bool:
        return self._change_detector.has_changes()

    def reload_entries(self, retained_ids: Collection[str | None], pinned_id: str | None = None) -> None:
        """List the latest sessions, and `retained_ids` however old they are. Then call `track_changes`."""
        self._change_detector.snapshot_directories()
        self._all_entries = self._catalog.list_sessions()
        projects = [
            (entry, entry.project)
            for index, entry in enumerate(self._all_entries)
            if index < MAX_LISTED_SESSIONS or entry.session_id in retained_ids
        ]
        # A file with no `cwd` contains only metadata records.
        usable_entries = [
            (entry, path) for entry, path in projects if path or entry.stored or entry.session_id == pinned_id
        ]
        self.entries = {entry.session_id: entry for entry, _ in usable_entries}
        self.items = [
            SessionListItem(entry.session_id, path, entry.last_active, None) for entry, path in usable_entries
        ]

    def track_changes(self, entries: Iterable[SessionFiles]) -> None:
        """Make each `has_changes` check all files of `entries`. Other sessions are checked in turn."""
        self._change_detector.snapshot_transcripts(entries, self._all_entries)

    def select_recent_entries(self, retained_ids: Collection[str | None], now: float) -> list[SessionFiles]:
        return [
            self.entries[item.session_id]
            for item in self.items
            if item.session_id in retained_ids or now - item.last_active < RECENT_SECONDS
        ]

    def read_statuses(self, entries: list[SessionFiles]) -> dict[str, SessionStatus]:
        return self._statuses.update(entries)

    def classify_states(
        self, statuses: dict[str, SessionStatus], client_statuses: dict[str, ClientStatus], now: float
    ) -> dict[str, SessionState]:
        last_active_by_id = {item.session_id: item.last_active for item in self.items}
        return {
            session_id: classify_session_state(
                *status, now - last_active_by_id.get(session_id, 0), client_statuses.get(session_id)
            )
            for session_id, status in statuses.items()
        }


def describe_fault(catalog: SessionCatalog) -> str | None:
    fault = next(iter(catalog.faults), None)
    return f"Totals may be incomplete. {fault.message}" if fault else None
