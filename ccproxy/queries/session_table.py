"""The sessions of the web app's list. Only those of the page that is shown become full rows."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from ccproxy.client.projects import get_project_root
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.queries.cost_selection import CostSelection, Focus
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.history_cache import HistoryCache, SessionTotals
from ccproxy.queries.history_page import remove_chart_grouping
from ccproxy.queries.quota_unit import QuotaUnit
from ccproxy.queries.session_list import build_session_row, classify_rows
from ccproxy.queries.session_search import SessionSearch
from ccproxy.schemas.profile_page import CostBreakdown, FocusTotals, SessionTableRow, SessionTableTotals

SORT_KEYS = ("time", "cost", "calls", "part", "quota")


class SessionTable:
    def __init__(
        self,
        cache: HistoryCache,
        history: IndexedHistory,
        session_filter: SessionFilter,
        focus: Focus,
        unit: QuotaUnit | None = None,
        search: str | None = None,
    ) -> None:
        self._filter = session_filter
        self._focus = remove_chart_grouping(focus)
        self._unit = unit if unit and unit.applies else None
        # The cost of the focus, and the quota. Only they need the cost records.
        self._breakdowns: dict[SessionTotals, CostBreakdown] = {}
        if self._focus.is_set or self._unit:
            period = "hour" if focus.group_by == "hour" else "day"
            selection = CostSelection(cache, history, session_filter, self._focus, unit, period)
            for session in selection.sessions:
                if breakdown := selection.sum_session(session):
                    self._breakdowns[session] = breakdown
            sessions = list(self._breakdowns) if self._focus.is_set else selection.sessions
        else:
            sessions = cache.select_sessions(history, Query(session_filter, "day"))
        self._search = SessionSearch(history, search) if search else None
        if self._search:
            session_ids = self._search.find_session_ids([session.selected.indexed for session in sessions])
            sessions = [
                session for session in sessions if session.selected.indexed.entry.session_id in session_ids
            ]
        self._sessions = sessions
        self._total_units = sum(map(self._get_units, sessions))
        self._has_storage_faults = bool(history.catalog.list_omissions())

    def compute_totals(self) -> SessionTableTotals:
        sessions = self._sessions
        totals = SessionTableTotals(
            sessions=len(sessions),
            cost_usd=sum_known_costs(session.sums.cost_usd for session in sessions),
            is_lower_bound=self._has_storage_faults or any(session.sums.omissions for session in sessions),
            quota_use=self._unit and self._unit.scale.build_use(self._total_units, self._total_units),
        )
        if self._focus.is_set:
            breakdowns = [self._breakdowns[session] for session in sessions]
            totals.focus = FocusTotals.from_breakdowns(self._focus.group, self._focus.part, breakdowns)
        return totals

    def sort_sessions(self, sort: str) -> list[SessionTotals]:
        """Return the sessions in descending order of one of `SORT_KEYS`, with unknown values last."""
        keys: dict[str, Callable[[SessionTotals], float | None]] = {
            "time": _get_last_active,
            "cost": attrgetter("sums.cost_usd"),
            "calls": attrgetter("sums.call_count"),
            "part": self._get_part_cost,
            "quota": self._get_units,
        }
        get_value = keys[sort]

        def get_rank(session: SessionTotals) -> tuple[bool, float, float]:
            value = get_value(session)
            return value is not None, value or 0, _get_last_active(session)

        return sorted(self._sessions, key=get_rank, reverse=True)

    def build_rows(self, sessions: Sequence[SessionTotals]) -> list[SessionTableRow]:
        indexed_sessions = [session.selected.indexed for session in sessions]
        matches = self._search.load_matches(indexed_sessions) if self._search else {}
        rows = []
        session_rows = classify_rows(
            [build_session_row(session.selected, self._filter) for session in sessions]
        )
        for session, row in zip(sessions, session_rows, strict=True):
            row.match = matches.get(row.session_id)
            quota_use = self._unit and self._unit.scale.build_use(self._get_units(session), self._total_units)
            rows.append(SessionTableRow(row, self._breakdowns.get(session), quota_use))
        return rows

    def _get_units(self, session: SessionTotals) -> float:
        breakdown = self._breakdowns.get(session)
        return breakdown.total_quota_units if breakdown else 0.0

    def _get_part_cost(self, session: SessionTotals) -> float | None:
        breakdown = self._breakdowns.get(session)
        return breakdown.cost_usd if breakdown else None


def list_projects(history: IndexedHistory) -> tuple[str, ...]:
    projects = map(get_project_root, history.overview.working_directories)
    return tuple(dict.fromkeys(filter(None, projects)))


def _get_last_active(session: SessionTotals) -> float:
    indexed = session.selected.indexed
    return indexed.summary.metadata.last_time or indexed.entry.last_active
