"""The profile of one session, or of the sessions that a query selects."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from ccproxy.analysis.timeline.periods import QUARTER_HOUR_SECONDS, get_local_date
from ccproxy.index.rollups import Partition, Rollup
from ccproxy.queries.grouping import UNKNOWN, CallTotals, Query, SelectedSession
from ccproxy.queries.history import IndexedHistory, index_report
from ccproxy.schemas.cost_records import (
    DELETED,
    NAME_NOT_ARCHIVED,
    OVERCOUNTED,
    CategoryPath,
    CostRecord,
    QuotaUnits,
)
from ccproxy.schemas.omissions import Omission, set_omissions
from ccproxy.schemas.profile import Profile, ProfileTreeBuilder
from ccproxy.sessions.analysis_cache import CachedAnalysis, build_analysis

if TYPE_CHECKING:
    from ccproxy.queries.quota_unit import CountedFractions, QuotaUnit
    from ccproxy.sessions.session_repository import LoadedReport


class ProfileBuilder:
    """Add each session, then build the profile. Its memory does not grow with the number of records."""

    def __init__(self, query: Query, is_collapsed: bool = False, unit: "QuotaUnit | None" = None) -> None:
        self._unit = unit if unit and unit.applies else None
        self._units: defaultdict[CategoryPath, float] = defaultdict(float)
        self._miss_units: defaultdict[CategoryPath, float] = defaultdict(float)
        self._query = query
        self._is_collapsed = is_collapsed
        self._tree = ProfileTreeBuilder()
        self._times: list[float] = []
        self._omissions: list[Omission] = []
        self._profile = Profile(
            sessions=0,
            total_cost_usd=None,
            timezone=query.filter.timezone_name,
            grouped_by=query.group_by,
            quota_scale=unit.scale if unit else None,
            tree=[],
        )

    def add_session(self, session: SelectedSession, analysis: CachedAnalysis) -> list[Partition[CostRecord]]:
        """Add the selected calls and costs of `session`, and return those costs."""
        return self.add_rollups(session, analysis.cost_rollups)

    def add_rollups(
        self, session: SelectedSession, cost_rollups: list[Rollup]
    ) -> list[Partition[CostRecord]]:
        self.add_call_totals(session.sum_calls())
        if self._query.group_by == "agent":
            self._profile.agents += [agent for agent in session.list_agents() if agent.calls]
        partitions = self._query.select_costs(session.indexed, cost_rollups, self._is_collapsed)
        session_id = session.indexed.entry.session_id
        for partition in partitions:
            times = (partition.first_time, partition.last_time)
            dimensions = partition.dimensions
            fractions = self._unit and self._unit.compute_counted_fractions(session_id, dimensions, *times)
            self.add_times(times)
            self.add_records(partition.records, partition.group_name, dimensions.model, fractions)
        return partitions

    def add_call_totals(self, totals: CallTotals) -> None:
        profile = self._profile
        profile.sessions += 1
        profile.deleted_sessions += totals.has_deleted_transcripts
        profile.messages += totals.message_count
        profile.calls += totals.call_count
        profile.unpriced_calls += totals.unpriced_call_count
        self._omissions += totals.omissions

    def add_times(self, times: Iterable[float]) -> None:
        """Extend the profile's range of days."""
        self._times += times

    def add_records(
        self,
        records: Iterable[CostRecord],
        group_name: str | None,
        model: str | None,
        fractions: "CountedFractions | None",
    ) -> None:
        """`model` and `fractions` are needed only if the unit is quota."""
        prefix = (group_name or UNKNOWN,) if self._query.group_by else ()
        add_record = self._tree.add
        unit = self._unit
        for record in records:
            if record.path == OVERCOUNTED:
                self._profile.overcounted_calls += record.times
            add_record(record, prefix)
            if unit and fractions:
                units = record.quota_units or QuotaUnits()
                path = prefix + record.path
                self._units[path] += unit.compute_units(model, fractions, units.fresh, units.read)
                self._miss_units[path] += unit.weights.compute_miss_units(
                    model, fractions.fresh * units.missed
                )

    def _set_quota_uses(self, unit: "QuotaUnit") -> None:
        total_units = sum(self._units.values())
        self._profile.total_quota_use = unit.scale.build_use(total_units, total_units)
        for path, units in self._units.items():
            miss_use = unit.scale.build_use(self._miss_units[path], total_units)
            self._tree.set_quota_use(path, unit.scale.build_use(units, total_units), miss_use)

    def add_report(self, loaded: "LoadedReport") -> tuple[SelectedSession, CachedAnalysis]:
        """Make it the profile of one named session. Return the rows that were built for that session."""
        report = loaded.report
        session = self._query.select_calls(index_report(loaded))
        analysis = build_analysis(*loaded)
        self.add_session(session, analysis)
        self._omissions += session.indexed.entry.omissions
        self._profile.session_id = report.session_id
        self._profile.skipped = report.skipped
        if any(DELETED in record.path or NAME_NOT_ARCHIVED in record.path for record in report.leaves):
            self._profile.deleted_sessions += 1
        return session, analysis

    def build_profile(self, storage_omissions: Iterable[Omission] = ()) -> Profile:
        profile = self._profile
        if self._unit:
            self._set_quota_uses(self._unit)
        profile.tree = self._tree.build_tree()
        if self._query.is_grouped_by_time:
            profile.tree.sort(key=lambda group: group.name)
        if profile.unpriced_calls < profile.calls or not profile.calls:
            profile.total_cost_usd = sum((node.cost_usd or 0.0 for node in profile.tree), 0.0)
        if known_times := [timestamp for timestamp in self._times if timestamp >= QUARTER_HOUR_SECONDS]:
            profile.first_day = get_local_date(min(known_times), self._query.filter.timezone)
            profile.last_day = get_local_date(max(known_times), self._query.filter.timezone)
        return set_omissions(profile, profile.total_cost_usd, [*self._omissions, *storage_omissions])


def profile_session(loaded: "LoadedReport", query: Query, unit: "QuotaUnit | None" = None) -> Profile:
    builder = ProfileBuilder(query, unit=unit)
    builder.add_report(loaded)
    return builder.build_profile()


def profile_history(
    history: IndexedHistory,
    query: Query,
    max_detailed_periods: int | None = None,
    unit: "QuotaUnit | None" = None,
) -> Profile:
    """With more than `max_detailed_periods` periods, each has only its top-level categories.

    Every period repeats every path in its prompts, so whole trees take time in proportion to both.
    """
    compute = partial(_compute_profile, history, query, max_detailed_periods, unit)
    inputs = (max_detailed_periods if query.is_grouped_by_time else None, unit and unit.fingerprint)
    return history.load_result(f"profile {query.group_by}", query.filter, Profile, compute, inputs)


def _compute_profile(
    history: IndexedHistory, query: Query, max_detailed_periods: int | None, unit: "QuotaUnit | None"
) -> Profile:
    selected = query.select_sessions(history.sessions)
    is_collapsed = (
        query.is_grouped_by_time
        and max_detailed_periods is not None
        and _count_groups(selected) > max_detailed_periods
    )
    builder = ProfileBuilder(query, is_collapsed, unit)
    for session, analysis in history.load_analyses(selected):
        builder.add_session(session, analysis)
    profile = builder.build_profile(history.catalog.list_omissions())
    profile.skipped = history.skipped
    return profile


def _count_groups(selected: list[SelectedSession]) -> int:
    names = {
        partition.group_name
        for session in selected
        for partition in session.partitions
        if any(record.usage.calls for record in partition.records)
    }
    return len(names)
