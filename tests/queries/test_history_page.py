"""The memoized sums of the History and Sessions views agree with the commands."""

import pytest

from ccproxy import api
from ccproxy.paths import get_data_directory
from ccproxy.queries.cost_selection import Focus
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query
from ccproxy.queries.history_cache import HistoryCache
from ccproxy.queries.history_page import build_history_page
from ccproxy.queries.parts import select_categories
from ccproxy.queries.quota_unit import load_history_unit
from ccproxy.queries.session_table import SessionTable
from ccproxy.schemas.profile import OTHER, build_parent_node, walk_tree
from tests.builders import make_reply
from tests.history_builder import SECONDS_PER_DAY, build_work_session

FILTERS = [
    {},
    {"since": "2026-12-02"},
    {"since": "2026-12-03", "until": "2026-12-03"},
    {"until": "2026-12-04", "project": "shop"},
    {"timezone": "Pacific/Auckland"},
    {"since": "2030-01-01"},
]


@pytest.fixture
def sessions():
    sessions = [
        build_work_session(1, messages=4, pause=SECONDS_PER_DAY),
        build_work_session(2, day=1, path="/blog/post.py", project="/blog"),
        build_work_session(3, day=2, tool="Edit"),
        build_work_session(4, day=20),
    ]
    sessions[1].log_reply(make_reply(model="a-model-with-no-price"))
    return sessions


def build_page(cache, focus, unit=None, **filters):
    history = cache.open_history(get_data_directory())
    quota_unit = load_history_unit(history) if unit else None
    return build_history_page(cache, history, SessionFilter.parse(**filters), focus, quota_unit)


def flatten_profile(profile):
    values = {
        name: getattr(profile, name)
        for name in (
            "sessions",
            "calls",
            "messages",
            "total_cost_usd",
            "is_lower_bound",
            "deleted_sessions",
            "first_day",
            "last_day",
        )
    }
    for path, node in walk_tree(profile.tree):
        for name in ("amount", "cost_usd", "miss_cost_usd", "tokens", "times", "basis"):
            values[path, name] = getattr(node, name)
        values[path, "miss_units"] = node.miss_quota_use and node.miss_quota_use.units
    return values


@pytest.mark.parametrize(
    ("by", "unit"), [(None, None), ("project", "quota"), ("hour", None), ("trigger", None)]
)
def test_tree_equals_the_profile_for_each_filter_and_after_each_change(sessions, by, unit):
    cache = HistoryCache()
    changes = [lambda: None, lambda: build_work_session(3, session=sessions[2]), sessions[0].path.unlink]
    for apply_change in changes:
        apply_change()
        for filters in FILTERS:
            page = build_page(cache, Focus(by), unit, **filters)
            expected = api.profile(by=by, unit=unit, **filters)
            assert flatten_profile(page.profile) == pytest.approx(flatten_profile(expected))
            charted_cost = sum(period.cost_usd or 0 for period in page.over_time)
            assert charted_cost == pytest.approx(expected.total_cost_usd)


def test_an_hourly_chart_leaves_the_tree_of_a_deleted_transcript_counted():
    session = build_work_session(1, messages=3, pause=3600)
    day = api.profile().first_day
    session.path.unlink()
    page = build_page(HistoryCache(), Focus(), since=day, until=day)
    assert page.period == "hour"
    assert flatten_profile(page.profile) == pytest.approx(flatten_profile(api.profile(since=day, until=day)))


def test_each_node_is_a_part_with_its_cost(sessions):
    cache = HistoryCache()
    for path, node in walk_tree(api.profile(by="project").tree):
        page = build_page(cache, Focus("project", path[0], "/".join(path[1:]) or None))
        assert page.focus.cost_usd == pytest.approx(node.cost_usd), path
        total = build_parent_node("", select_categories(page.profile, page.focus.group, page.focus.part))
        assert total.tokens == node.tokens, path


def test_the_smallest_groups_form_one_group_that_leads_to_its_sessions(sessions):
    cache = HistoryCache()
    focus = Focus("session", OTHER, max_group_count=1)
    page = build_page(cache, focus)
    assert {node.name for node in page.profile.tree} == {sessions[0].id, OTHER}
    assert page.profile.total_cost_usd == pytest.approx(api.profile().total_cost_usd)
    table = SessionTable(cache, cache.open_history(get_data_directory()), SessionFilter(), focus)
    assert table.compute_totals().sessions == 3


def test_a_file_is_summed_over_its_branches(sessions):
    nodes = [node for _, node in walk_tree(api.profile().tree) if node.name == "/shop/cart.py"]
    page = build_page(HistoryCache(), Focus(part="file:/shop/cart.py"))
    assert len(nodes) == 3
    assert page.focus.sessions == 3
    assert page.focus.cost_usd == pytest.approx(sum(node.cost_usd for node in nodes))


@pytest.mark.parametrize("sort", ["time", "cost"])
def test_table_has_the_rows_of_the_command(sessions, sort):
    cache = HistoryCache()
    for filters in FILTERS:
        history = cache.open_history(get_data_directory())
        table = SessionTable(cache, history, SessionFilter.parse(**filters), Focus())
        rows = table.build_rows(table.sort_sessions(sort))
        assert [row.session for row in rows] == api.sessions(sort=sort, **filters)


def test_only_changed_and_divided_sessions_are_decoded_again(sessions, monkeypatch):
    cache = HistoryCache()
    build_page(cache, Focus())
    decoded_ids = []
    select_costs = Query.select_costs

    def record_session(query, session, *arguments):
        decoded_ids.append(session.entry.session_id)
        return select_costs(query, session, *arguments)

    monkeypatch.setattr(Query, "select_costs", record_session)
    build_page(cache, Focus("model"), project="shop")
    assert decoded_ids == []
    build_page(cache, Focus(), since="2026-12-02", until="2026-12-30")
    assert decoded_ids == [sessions[0].id]
    build_work_session(4, session=sessions[3])
    build_page(cache, Focus())
    assert decoded_ids == [sessions[0].id, sessions[3].id]
