"""Render the page of `ccproxy profile --html`, which is also the History view."""

import shlex

from msgspec.structs import replace

from ccproxy.queries.grouping import GROUPINGS
from ccproxy.queries.part_findings import select_findings
from ccproxy.queries.parts import is_subject_part, select_categories
from ccproxy.schemas.cost_records import (
    BASELINE,
    FEES,
    INJECTIONS,
    PROMPTS,
    REPLIES,
    THINKING,
    TOOL_RESULTS,
    UNEXPLAINED,
)
from ccproxy.schemas.profile import ProfileNode, build_parent_node
from ccproxy.schemas.profile_page import CostBreakdown, ProfilePageData, WindowRow
from ccproxy.schemas.quota_use import QuotaUse
from ccproxy.views.formatting import get_unique_path_suffixes
from ccproxy.views.html.chart import build_cost_chart
from ccproxy.views.html.document import render_page
from ccproxy.views.html.flame_graph import build_frames
from ccproxy.views.html.history_links import HistoryLinks
from ccproxy.views.html.largest_subjects import list_largest_subjects
from ccproxy.views.html.pagination import Page
from ccproxy.views.messages import advice as advice_messages
from ccproxy.views.messages import history as history_messages
from ccproxy.views.messages import profile as profile_messages
from ccproxy.views.messages.quota import format_window_name
from ccproxy.views.messages.quota_use import get_shown_percent
from ccproxy.views.messages.reports import add_advice_messages, add_finding_messages

# From the bottom of a bar up. Each is also a CSS class.
_CATEGORY_NAMES = (BASELINE, INJECTIONS, TOOL_RESULTS, THINKING, REPLIES, PROMPTS, FEES, UNEXPLAINED)
_SCRIPTS = ("shared.js", "profile_state.js")


def render_profile_page(
    page_data: ProfilePageData,
    session_ref: str | None = None,
    history_links: HistoryLinks | None = None,
    windows: Page[WindowRow] | None = None,
) -> str:
    """Render the page. `session_ref` identifies a single session in suggested commands, instead of its id."""
    history_links = history_links or HistoryLinks()
    profile = page_data.profile
    categories = _sum_categories(select_categories(profile))
    for finding in page_data.findings or ():
        add_finding_messages(finding)
    advice_caveats = []
    if page_data.advice:
        # The profile's caveats already report the omissions and the quota's scale.
        advice = replace(add_advice_messages(page_data.advice), omissions=[], quota_scale=None)
        advice_caveats = advice_messages.get_caveats(advice)
    group = page_data.focus.group if page_data.focus else None
    part = page_data.focus.part if page_data.focus else None
    # A chosen file or command is marked among the others.
    branch = None if part and is_subject_part(part) else part
    focus_nodes = select_categories(profile, group, part)
    focus_categories = _sum_categories(focus_nodes)
    part_findings = None
    if part and page_data.advice:
        part_findings = select_findings(page_data.advice.findings, part, focus_nodes)
    is_chart_in_quota = any(period.quota_units for period in page_data.over_time)
    bars = _convert_to_percents(page_data) if is_chart_in_quota else page_data.over_time
    charted_names = {name for bar in bars for name in bar.parts}
    scripts = (*_SCRIPTS, "profile.js") if profile.sessions else _SCRIPTS
    return render_page(
        "profile.html",
        ("page.css", "history.css", "profile.css", *scripts),
        history_links.links,
        command="profile",
        title=profile_messages.format_scope(profile) if profile.sessions else "History",
        is_redacted=page_data.redacted,
        session_ref=session_ref or (profile.session_id and shlex.quote(profile.session_id[:8])),
        page_data=page_data,
        history_links=history_links,
        windows=windows,
        groupings=GROUPINGS,
        categories=categories,
        category_names=_CATEGORY_NAMES,
        focus_total=build_parent_node("", focus_categories),
        headlines=_get_headline_metrics(focus_categories, part),
        part_findings=part_findings,
        frames=build_frames(profile, "/".join(filter(None, (group, branch)))),
        colours={profile_messages.format_node_name((name,)): name for name in _CATEGORY_NAMES},
        chart=build_cost_chart(bars, _CATEGORY_NAMES, "{:,g}%" if is_chart_in_quota else "${:,g}"),
        chart_categories=[category for category in categories if category.name in charted_names],
        is_chart_in_quota=is_chart_in_quota,
        most_expensive_period=max(range(len(bars)), key=lambda index: bars[index].cost_usd or 0, default=0),
        subjects=list_largest_subjects(select_categories(profile, group, branch)),
        is_subject_list_focused=bool(branch or (group and not part)),
        projects=get_unique_path_suffixes(row.project for row in page_data.most_expensive if row.project),
        caveats=profile_messages.get_caveats(profile),
        advice_caveats=advice_caveats,
        history_messages=history_messages,
        format_node_name=profile_messages.format_node_name,
        format_window_name=format_window_name,
        is_estimate=profile_messages.is_estimate,
    )


def _convert_to_percents(page_data: ProfilePageData) -> list[CostBreakdown]:
    """Return the periods with their quota as `parts`."""
    total = page_data.profile.total_quota_use
    percent_per_unit = get_shown_percent(total) / total.units if total and total.units else 0.0
    return [
        replace(period, parts={name: units * percent_per_unit for name, units in period.quota_units.items()})
        for period in page_data.over_time
    ]


def _sum_categories(nodes: list[ProfileNode]) -> list[ProfileNode]:
    """Return one node for each cost category that `nodes` have, which repeat it for each group."""
    category_sums = (
        build_parent_node(name, [node for node in nodes if node.name == name]) for name in _CATEGORY_NAMES
    )
    return [category for category in category_sums if category.children]


def _get_headline_metrics(
    categories: list[ProfileNode], part: str | None
) -> list[tuple[str, str, float | None, QuotaUse | None, bool]]:
    """Return the glossary term, the label, the two amounts and whether they are estimates."""
    is_estimate = profile_messages.is_estimate
    metrics = [
        ("injection", "Injections", category.cost_usd, category.quota_use, is_estimate(category))
        for category in categories
        if category.name == INJECTIONS and not part
    ]
    total = build_parent_node("", categories)
    is_miss_estimate = bool(part) and is_estimate(total)
    metrics.append(
        ("cache miss", "Added by cache misses", total.miss_cost_usd, total.miss_quota_use, is_miss_estimate)
    )
    return metrics
