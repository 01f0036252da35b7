"""The costs that a filter selects, optionally narrowed to a group and a part, in dollars and in quota."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from ccproxy.queries.cost_columns import PartAmounts
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import APPORTIONED_GROUPINGS, UNKNOWN, Query
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.history_cache import CostCell, HistoryCache, SessionTotals
from ccproxy.queries.profile import ProfileBuilder
from ccproxy.queries.profile_page import ChartBuilder
from ccproxy.queries.quota_unit import CountedFractions, QuotaUnit
from ccproxy.schemas.profile import OTHER, Profile
from ccproxy.schemas.profile_page import CostBreakdown


class Focus(Struct, frozen=True):
    """A node of the flame graph, or a file or a command in all its branches."""

    # The grouping of the tree, and one of its groups.
    group_by: str | None = None
    group: str | None = None
    # One of `list_containing_parts`.
    part: str | None = None
    # If set, all groups but this many of the most expensive form the group `OTHER`.
    max_group_count: int | None = None

    @property
    def is_set(self) -> bool:
        return bool(self.group or self.part)


# Cells are summed by group, by model and counted fractions if the unit is quota, and by whether their
# records are apportioned.
type _SumKey = tuple[str | None, str | None, CountedFractions | None, bool]


class CostSelection:
    def __init__(
        self,
        cache: HistoryCache,
        history: IndexedHistory,
        session_filter: SessionFilter,
        focus: Focus,
        unit: QuotaUnit | None = None,
        period: str = "day",
    ) -> None:
        """`period` is "hour" or "day"."""
        self._requested_unit = unit
        self._unit = unit if unit and unit.applies else None
        self._history = history
        self._cache = cache
        self._focus = focus
        self._group_query = Query(session_filter, focus.group_by)
        query = Query(session_filter, period)
        self.sessions = cache.select_sessions(history, query)
        cache.load_cells(history, query, self.sessions)
        self._key_ids = cache.codec.find_key_ids(focus.part) if focus.part else None
        self._merged_groups: set[str] = set()
        if focus.group_by and focus.max_group_count:
            self._merged_groups = set(self._rank_groups()[focus.max_group_count :]) - {focus.group}

    def iterate_amounts(self, session: SessionTotals) -> Iterator[tuple[str | None, PartAmounts, float]]:
        """Yield the sums of the focus in `session`, each with its period and its quota units."""
        focus = self._focus
        for cell in session.cells or ():
            if focus.group and self._get_group_name(session, cell) != focus.group:
                continue
            fractions = self._compute_fractions(session, cell)
            for amounts in self._select_amounts(cell):
                units = 0.0
                if self._unit and fractions:
                    units = self._unit.compute_units(
                        cell.dimensions.model, fractions, amounts.fresh_units, amounts.read_units
                    )
                yield cell.period, amounts, units

    def sum_session(self, session: SessionTotals, chart: ChartBuilder | None = None) -> CostBreakdown | None:
        """Return the cost of the focus in `session` and add it to `chart`, or None if it does not occur."""
        all_amounts = list(self.iterate_amounts(session))
        if not all_amounts:
            return None
        row = CostBreakdown(name=session.selected.indexed.entry.session_id, calls=session.sums.call_count)
        for period, amounts, units in all_amounts:
            row.add_amounts(amounts.category, amounts.cost_usd, units)
            row.is_estimate |= amounts.is_estimate
            if chart:
                chart.add_amounts(period, amounts.category, amounts.cost_usd, units)
        if chart:
            chart.add_lower_bounds(session.lower_bound_periods)
        return row

    def build_profile(self) -> Profile:
        """Return the profile of all selected costs, whatever the focus."""
        builder = ProfileBuilder(self._group_query, unit=self._requested_unit)
        cells: defaultdict[_SumKey, list[CostCell]] = defaultdict(list)
        for session in self.sessions:
            builder.add_call_totals(session.sums)
            for cell in session.cells or ():
                builder.add_times((cell.first_time, cell.last_time))
                cells[self._build_sum_key(session, cell)].append(cell)
        for (group_name, model, fractions, is_apportioned), group in cells.items():
            records = self._cache.codec.decode_records(self._cache.sum_cells(group), is_apportioned)
            builder.add_records(records, group_name, model, fractions)
        profile = builder.build_profile(self._history.catalog.list_omissions())
        profile.skipped = self._history.skipped
        return profile

    def _build_sum_key(self, session: SessionTotals, cell: CostCell) -> _SumKey:
        group_by = self._focus.group_by
        return (
            self._get_group_name(session, cell) if group_by else None,
            cell.dimensions.model if self._unit else None,
            self._compute_fractions(session, cell),
            cell.has_shared_sums and group_by in APPORTIONED_GROUPINGS,
        )

    def _rank_groups(self) -> list[str]:
        costs: defaultdict[str, float] = defaultdict(float)
        for session in self.sessions:
            for cell in session.cells or ():
                costs[self._get_group_name(session, cell)] += cell.cost_usd
        return sorted(costs, key=costs.__getitem__, reverse=True)

    def _select_amounts(self, cell: CostCell) -> list[PartAmounts]:
        part = self._focus.part
        if self._key_ids is None:
            return cell.categories
        if category := [amounts for amounts in cell.categories if amounts.category == part]:
            return category
        return self._cache.codec.sum_categories(cell.columns, self._key_ids)

    def _get_group_name(self, session: SessionTotals, cell: CostCell) -> str:
        indexed = session.selected.indexed
        name = self._group_query.get_group_name(indexed, cell.dimensions, cell.period) or UNKNOWN
        return OTHER if name in self._merged_groups else name

    def _compute_fractions(self, session: SessionTotals, cell: CostCell) -> CountedFractions | None:
        if not self._unit:
            return None
        session_id = session.selected.indexed.entry.session_id
        return self._unit.compute_counted_fractions(
            session_id, cell.dimensions, cell.first_time, cell.last_time
        )
