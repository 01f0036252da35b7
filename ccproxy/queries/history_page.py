"""The data of the profile page for all history, which `profile --html` and the web app share."""

import math
import time

from ccproxy.analysis.timeline.periods import PERIODS
from ccproxy.queries.cost_selection import CostSelection, Focus
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.history_cache import HistoryCache, SessionTotals
from ccproxy.queries.profile_page import ChartBuilder, get_day, select_most_expensive
from ccproxy.queries.quota_unit import QuotaUnit
from ccproxy.schemas.profile_page import CostBreakdown, FocusTotals, ProfilePageData

# A range of up to two days, with a change of the clock, has a bar for each hour.
_MAX_HOURLY_SECONDS = 49 * 3600


def build_history_page(
    cache: HistoryCache,
    history: IndexedHistory,
    session_filter: SessionFilter,
    focus: Focus,
    unit: QuotaUnit | None = None,
) -> ProfilePageData:
    """Return the page without its advice. `focus` narrows the chart and the sessions, and not the tree.

    A day, week or month in `focus.group_by` applies to the chart, and any other grouping to the tree.
    """
    group_by = focus.group_by
    tree_focus = remove_chart_grouping(focus)
    is_hourly = group_by not in PERIODS and _is_short_range(session_filter)
    period = "hour" if is_hourly or group_by == "hour" else "day"
    selection = CostSelection(cache, history, session_filter, tree_focus, unit, period)
    chart = ChartBuilder(is_hourly)
    rows = [row for session in selection.sessions if (row := selection.sum_session(session, chart))]
    most_expensive = select_most_expensive(rows)
    sessions = {session.selected.indexed.entry.session_id: session for session in selection.sessions}
    for row in most_expensive:
        _add_session_details(row, sessions[row.name], selection)
    if is_hourly and group_by != "hour":
        # The daily sums of a deleted transcript become estimates once they are split by hour.
        selection = CostSelection(cache, history, session_filter, tree_focus, unit)
    profile = selection.build_profile()
    period_name, over_time = chart.build_bars(group_by)
    page = ProfilePageData(
        profile=profile, period=period_name, over_time=over_time, most_expensive=most_expensive
    )
    if tree_focus.is_set:
        page.focus = FocusTotals.from_breakdowns(tree_focus.group, tree_focus.part, rows)
    return page


def remove_chart_grouping(focus: Focus) -> Focus:
    return Focus(part=focus.part) if focus.group_by in (None, *PERIODS) else focus


def _is_short_range(session_filter: SessionFilter) -> bool:
    start, end = session_filter.time_range
    if end == math.inf:
        end = time.time()
    return 0 < end - start <= _MAX_HOURLY_SECONDS


def _add_session_details(row: CostBreakdown, session: SessionTotals, selection: CostSelection) -> None:
    summary = session.selected.indexed.summary
    row.project = summary.metadata.project
    row.prompt = next(filter(None, summary.prompts), "")
    row.lower_bound_days = set(map(get_day, session.lower_bound_periods))
    for period, amounts, _ in selection.iterate_amounts(session):
        row.add_day_cost(period and get_day(period), amounts.cost_usd)
