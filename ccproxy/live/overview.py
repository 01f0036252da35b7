"""Poll all recent sessions, for a view that shows them side by side."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.errors import CcproxyError
from ccproxy.live.session_follower import FollowerResult, ListedSession, SessionFollower, SessionOverview
from ccproxy.live.session_list import FAULT_RETRY_SECONDS, SessionList, describe_fault
from ccproxy.live.snapshot import Snapshot
from ccproxy.schemas.cost_warnings import CostWarning
from ccproxy.sessions.client_status import read_client_statuses
from ccproxy.sessions.session_repository import SessionRepository

# A finished session is analyzed only while all analyzed sessions together stay below this size.
_MAX_ANALYZED_BYTES = 32 * 1024 * 1024
# A larger session takes seconds to open, which would delay the updates of all others.
_MAX_SMALL_SESSION_BYTES = 4 * 1024 * 1024


class Overview(Struct, frozen=True):
    # The most recently active first.
    sessions: tuple[SessionOverview, ...] = ()
    # The warnings that span sessions.
    warnings: tuple[CostWarning, ...] = ()
    problem: str | None = None
    has_history: bool = True
    # The caller analyzes these in another process, and passes the result to `merge_result`.
    large_sessions: list[ListedSession] = []

    def merge_result(self, result: FollowerResult) -> "Overview":
        """Add the analyses in `result`. It may be older than the sessions' states, which are retained."""
        sessions = []
        for session in self.sessions:
            analyzed = result.sessions.get(session.item.session_id, session)
            snapshot = replace(analyzed.snapshot, state=session.item.state)
            sessions.append(replace(analyzed, item=session.item, snapshot=snapshot))
        warnings = {warning.key: warning for warning in (*self.warnings, *result.warnings)}
        problem = self.problem or result.problem
        return replace(self, sessions=tuple(sessions), warnings=tuple(warnings.values()), problem=problem)


class OverviewPoller:
    def __init__(self, data_directory: Path, warn_cost_usd: float | None = None) -> None:
        self._data_directory = data_directory
        self._warn_cost_usd = warn_cost_usd
        self._reset_readers(0)

    def poll(self, now: float) -> Overview:
        if now >= self._retry_at and describe_fault(self._catalog):
            self._reset_readers(now)
        try:
            return self._build_overview(now)
        except (CcproxyError, OSError) as error:
            self._reset_readers(now)
            return Overview(problem=str(error))

    def _reset_readers(self, now: float) -> None:
        repository = SessionRepository(self._data_directory)
        self._catalog = repository.catalog
        self._list = SessionList(repository)
        self._follower = SessionFollower(self._data_directory, self._warn_cost_usd)
        self._client_ids: set[str] = set()
        self._retry_at = now + FAULT_RETRY_SECONDS

    def _build_overview(self, now: float) -> Overview:
        listed_sessions = self._list_recent_sessions(now)
        small_sessions: list[ListedSession] = []
        large_sessions: list[ListedSession] = []
        for entry, item in _select_analyzed_sessions(listed_sessions):
            is_small = entry.size <= _MAX_SMALL_SESSION_BYTES or self._follower.is_following(entry.session_id)
            (small_sessions if is_small else large_sessions).append((entry, item))
        result = self._follower.poll(small_sessions, now)
        overview = Overview(
            tuple(SessionOverview(item, Snapshot()) for _, item in listed_sessions),
            problem=describe_fault(self._catalog),
            has_history=bool(self._list.items),
            large_sessions=large_sessions,
        )
        return overview.merge_result(result)

    def _list_recent_sessions(self, now: float) -> list[ListedSession]:
        client_statuses = read_client_statuses()
        if self._list.has_changes() or client_statuses.keys() != self._client_ids:
            self._client_ids = set(client_statuses)
            self._list.reload_entries(self._client_ids)
            self._list.track_changes(self._list.select_recent_entries(self._client_ids, now))
        entries = [
            entry
            for entry in self._list.select_recent_entries(self._client_ids, now)
            if entry.stored or entry.transcripts
        ]
        states = self._list.classify_states(self._list.read_statuses(entries), client_statuses, now)
        items = {item.session_id: item for item in self._list.items}
        return [
            (entry, replace(items[entry.session_id], state=states.get(entry.session_id))) for entry in entries
        ]


def _select_analyzed_sessions(listed_sessions: list[ListedSession]) -> list[ListedSession]:
    selected = [(entry, item) for entry, item in listed_sessions if item.state and not item.is_finished]
    total_bytes = sum(entry.size for entry, _ in selected)
    for entry, item in listed_sessions:
        if item.is_finished and total_bytes + entry.size <= _MAX_ANALYZED_BYTES:
            selected.append((entry, item))
            total_bytes += entry.size
    return selected
