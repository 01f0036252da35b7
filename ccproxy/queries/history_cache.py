"""What a server retains between requests, so that a new filter or message decodes only a few sessions."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from ccproxy.index.rollups import Dimensions, Partition
from ccproxy.queries.cost_columns import ColumnCodec, CostColumns, PartAmounts, sum_columns
from ccproxy.queries.grouping import CallTotals, Query, SelectedSession
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.observer import QueryObserver
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.change_detector import read_source_states
from ccproxy.sessions.indexer import IndexedSession

_WEEK_SECONDS = 7 * 86400
_MAX_CACHED_SUMS = 400


class CostCell(Struct, eq=False):
    """The cost records of one session that have the same dimensions and period."""

    period: str | None
    dimensions: Dimensions
    first_time: float
    last_time: float
    columns: CostColumns
    categories: list[PartAmounts]
    # Of the records that have a price.
    cost_usd: float
    # Its session has archived sums, which are apportioned to triggers and versions.
    has_shared_sums: bool


class SessionTotals(Struct, eq=False):
    """The selected calls of a session, and their sums."""

    selected: SelectedSession
    sums: CallTotals
    lower_bound_periods: set[str]
    # Set by `HistoryCache.load_cells`.
    cells: list[CostCell] | None = None


class _CachedSession(Struct):
    # Of its calls and its last activity.
    first_time: float
    last_time: float
    # Of all its calls, by the key of `_get_query_key`. None if no query selects the session.
    totals: dict[object, SessionTotals | None]


class HistoryCache:
    """Memoizes the sessions that lie inside a query's time range. It is not thread-safe."""

    def __init__(self) -> None:
        self.codec = ColumnCodec()
        self._history: IndexedHistory | None = None
        self._sessions: dict[bytes, tuple[IndexedSession, _CachedSession]] = {}
        self._sum_week = lru_cache(_MAX_CACHED_SUMS)(_sum_cells)
        self._opened_history: IndexedHistory | None = None
        self._file_states: object = None

    def open_history(self, data_directory: Path, observer: QueryObserver | None = None) -> IndexedHistory:
        """Return the current history. It is the same object as long as no source has changed."""
        catalog = SessionCatalog(data_directory)
        # They are read first, so that the next call detects what is written during the load.
        file_states = read_source_states(catalog)
        history = self._opened_history
        if not history or history.catalog.has_faults:
            history = IndexedHistory(catalog, observer)
        elif file_states != self._file_states:
            history = IndexedHistory(catalog, observer, loaded_sessions=history.sessions)
        self._opened_history = history
        self._file_states = file_states
        return history

    def select_sessions(self, history: IndexedHistory, query: Query) -> list[SessionTotals]:
        """Return the totals of the sessions that `query.select_sessions` selects."""
        self._update_sessions(history)
        start, end = query.filter.time_range
        matches_project = query.filter.build_project_matcher()
        query_key = _get_query_key(query)
        results = []
        for session, cached in self._sessions.values():
            if cached.last_time < start or cached.first_time >= end:
                continue
            if not matches_project(session.summary.metadata.project):
                continue
            if cached.first_time < start or cached.last_time >= end:
                results.append(_sum_calls(session, query))
                continue
            if query_key not in cached.totals:
                cached.totals[query_key] = _sum_calls(session, query)
            results.append(cached.totals[query_key])
        return [totals for totals in results if totals]

    def load_cells(self, history: IndexedHistory, query: Query, sessions: list[SessionTotals]) -> None:
        """Set the `cells` of `sessions`, which `select_sessions` has returned for `query`."""
        pending = [totals for totals in sessions if totals.cells is None]
        if not pending:
            return
        analyses = history.load_analyses([totals.selected for totals in pending])
        for totals, (selected, analysis) in zip(pending, analyses, strict=True):
            partitions = query.select_costs(selected.indexed, analysis.cost_rollups)
            has_shared_sums = any(rollup.shared_first_time is not None for rollup in analysis.cost_rollups)
            totals.cells = [self._build_cell(partition, has_shared_sums) for partition in partitions]

    def sum_cells(self, cells: list[CostCell]) -> CostColumns:
        """Sum `cells` by week first. Other ranges, and this one after a new message, share most weeks."""
        weeks: defaultdict[float, list[CostCell]] = defaultdict(list)
        for cell in cells:
            weeks[cell.first_time // _WEEK_SECONDS].append(cell)
        return sum_columns(
            self._sum_week(frozenset(week)) if len(week) > 1 else week[0].columns for week in weeks.values()
        )

    def _update_sessions(self, history: IndexedHistory) -> None:
        if history is self._history:
            return
        previous_sessions = self._sessions
        self._sessions = {}
        for session in history.sessions:
            key = history.analysis_cache.build_key(session)
            cached = previous_sessions[key][1] if key in previous_sessions else _create_cache_entry(session)
            for totals in filter(None, cached.totals.values()):
                totals.selected.indexed = session
            self._sessions[key] = (session, cached)
        self._history = history

    def _build_cell(self, partition: Partition[CostRecord], has_shared_sums: bool) -> CostCell:
        columns = self.codec.encode_records(partition.records)
        return CostCell(
            partition.group_name,
            partition.dimensions,
            partition.first_time,
            partition.last_time,
            columns,
            self.codec.sum_categories(columns),
            sum(columns.costs),
            has_shared_sums,
        )


def _get_query_key(query: Query) -> object:
    """Return all of `query` that the totals of a session inside its range depend on."""
    return query.group_by, query.filter.timezone


def _create_cache_entry(session: IndexedSession) -> _CachedSession:
    times = [session.summary.metadata.last_time or 0]
    for rollup in session.call_rollups:
        times += (rollup.first_time, rollup.last_time)
    return _CachedSession(min(times), max(times), {})


def _sum_calls(session: IndexedSession, query: Query) -> SessionTotals | None:
    selected = next(iter(query.select_sessions([session])), None)
    if not selected:
        return None
    lower_bound_periods = {
        partition.group_name
        for partition in selected.partitions
        if partition.group_name and selected.list_omissions(partition.records)
    }
    return SessionTotals(selected, selected.sum_calls(), lower_bound_periods)


def _sum_cells(cells: frozenset[CostCell]) -> CostColumns:
    # A fixed order gives the same rounding in every run.
    return sum_columns(cell.columns for cell in sorted(cells, key=lambda cell: cell.first_time))
