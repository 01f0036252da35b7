"""The data of the profile page, for one session, and the chart and the ranking that all history shares."""

import heapq
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal, cast

from ccproxy.analysis.timeline.periods import PERIODS, get_local_date, get_period_name
from ccproxy.queries.advice import list_quota_findings, load_session_environment
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query
from ccproxy.queries.profile import ProfileBuilder
from ccproxy.queries.quota_unit import QuotaUnit
from ccproxy.schemas.advice import Finding
from ccproxy.schemas.profile_page import CostBreakdown, ProfilePageData

if TYPE_CHECKING:
    from ccproxy.sessions.session_repository import LoadedReport

type Period = Literal["hour", "day", "week", "month"]

# The category of a cost of which only the sum is known.
_UNSPLIT = "unsplit"
_MAX_EXPENSIVE_ROWS = 10
_MAX_BARS = 92
# A wrong clock must not fill the chart with empty periods.
_MAX_FILLED_PERIODS = 3660


def build_session_page(
    loaded: "LoadedReport",
    session_filter: SessionFilter,
    group_by: str | None = None,
    unit: QuotaUnit | None = None,
) -> ProfilePageData:
    """The chart is by message, unless `group_by` is a period or only the costs of days are known."""
    # It imports the whole analysis, which a repeated query over all history does not need.
    from ccproxy.queries.cost_batches import has_all_transcripts, iterate_batch_costs

    report, session_analysis = loaded
    messages: dict[int, CostBreakdown] = {}
    for batch, records_by_trigger in iterate_batch_costs(report, session_analysis, session_filter.time_range):
        message = report.messages[batch.message - 1]
        row = messages.setdefault(
            batch.message, CostBreakdown(name=str(batch.message), prompt=message.prompt)
        )
        row.calls += len(batch.calls)
        for records in records_by_trigger.values():
            for record in records:
                row.add_amounts(record.path[0], record.cost_usd)
        day = get_local_date(batch.calls[0].started, session_filter.timezone)
        for call in batch.calls:
            row.add_day_cost(day, call.cost_usd)
        if day and (report.skipped or message.is_lower_bound):
            row.lower_bound_days.add(day)
    builder = ProfileBuilder(Query(session_filter, None if group_by in PERIODS else group_by), unit=unit)
    session, analysis = builder.add_report(loaded)
    page = ProfilePageData(
        profile=builder.build_profile(),
        period="message",
        over_time=list(messages.values()),
        most_expensive=select_most_expensive(messages.values()),
        findings=_get_findings(loaded, session_filter, unit),
        client_version=report.client_version,
        redacted=report.redacted,
    )
    has_text = session_analysis is not None and has_all_transcripts(session_analysis)
    if not has_text:
        for row in page.most_expensive:
            row.parts = {} if row.cost_usd is None else {_UNSPLIT: row.cost_usd}
    if group_by in PERIODS or not has_text:
        chart = ChartBuilder()
        for row in messages.values():
            chart.add_lower_bounds(row.lower_bound_days)
        for partition in Query(session_filter, "day").select_costs(session.indexed, analysis.cost_rollups):
            for record in partition.records:
                chart.add_amounts(partition.group_name, record.path[0], record.cost_usd)
        page.period, page.over_time = chart.build_bars(group_by)
    return page


def _get_findings(
    loaded: "LoadedReport", session_filter: SessionFilter, unit: QuotaUnit | None
) -> list[Finding] | None:
    # It imports the whole analysis, which a repeated query over all history does not need.
    from ccproxy.analysis.advice.rule_runner import add_findings

    report, session_analysis = loaded
    if session_analysis and unit and unit.applies:
        return list_quota_findings(loaded, session_filter, unit)
    if all(session_filter.includes_time(call.started) for call in report.calls()):
        return report.findings
    if not session_analysis:
        return None
    add_findings(
        report, session_analysis, load_session_environment(session_analysis), session_filter.time_range
    )
    return report.findings


class ChartBuilder:
    """Sums amounts by day, or if `is_hourly` by hour."""

    def __init__(self, is_hourly: bool = False) -> None:
        self._lower_bound_periods: set[str] = set()
        self._is_hourly = is_hourly
        self._periods: dict[str, CostBreakdown] = {}

    def add_amounts(
        self, period: str | None, category: str, cost_usd: float | None, quota_units: float = 0.0
    ) -> None:
        if period and (cost_usd is not None or quota_units):
            name = period if self._is_hourly else get_day(period)
            if name not in self._periods:
                self._periods[name] = CostBreakdown(name=name)
            self._periods[name].add_amounts(category, cost_usd, quota_units)

    def add_lower_bounds(self, periods: set[str]) -> None:
        self._lower_bound_periods.update(periods if self._is_hourly else map(get_day, periods))

    def build_bars(self, group_by: str | None) -> tuple[Period, list[CostBreakdown]]:
        """Unless `group_by` names a period, use the shortest one that gives at most `_MAX_BARS` bars."""
        names = self._list_period_names()
        period = cast(Period, group_by) if group_by in PERIODS else _choose_period(len(names))
        bars: dict[str, CostBreakdown] = {}
        for name in names:
            bar_name = name if self._is_hourly else get_period_name(name, period) or name
            bar = bars.setdefault(bar_name, CostBreakdown(name=bar_name))
            if name in self._lower_bound_periods:
                bar.lower_bound_days.add(name)
            if amounts := self._periods.get(name):
                for category in amounts.parts | amounts.quota_units:
                    bar.add_amounts(
                        category, amounts.parts.get(category), amounts.quota_units.get(category, 0)
                    )
        return "hour" if self._is_hourly else period, list(bars.values())

    def _list_period_names(self) -> list[str]:
        """Return the periods that have amounts, and those between them."""
        if not self._periods:
            return []
        step = timedelta(hours=1 if self._is_hourly else 24)
        first = datetime.fromisoformat(min(self._periods)).replace(tzinfo=None)
        last = datetime.fromisoformat(max(self._periods)).replace(tzinfo=None)
        count = (last - first) // step + 1
        pattern = "%Y-%m-%dT%H:00" if self._is_hourly else "%Y-%m-%d"
        filled_count = count if count <= _MAX_FILLED_PERIODS else 0
        filled_names = ((first + step * offset).strftime(pattern) for offset in range(filled_count))
        return sorted({*self._periods, *filled_names})


def get_day(period: str) -> str:
    """Return the day of `period`, which is a day or an hour."""
    return period.partition("T")[0]


def _choose_period(day_count: int) -> Period:
    if day_count <= _MAX_BARS:
        return "day"
    return "week" if day_count <= 7 * _MAX_BARS else "month"


def select_most_expensive(rows: Iterable[CostBreakdown]) -> list[CostBreakdown]:
    rows_with_calls = (row for row in rows if row.calls)
    return heapq.nlargest(
        _MAX_EXPENSIVE_ROWS,
        rows_with_calls,
        key=lambda row: (row.total_quota_units, row.cost_usd or 0, row.calls),
    )
