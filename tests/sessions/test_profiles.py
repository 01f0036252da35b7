import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy import api
from ccproxy.formats.compression import zstd
from ccproxy.paths import get_data_directory
from ccproxy.schemas.cost_records import DELETED, CostRecord
from ccproxy.schemas.profile import OTHER, build_profile_tree, walk_tree
from ccproxy.store.disk_cache import clear_all_caches
from tests.builders import SESSION_ID, run_cli, run_cli_json
from tests.clients import require_public_data
from tests.history_builder import SECONDS_PER_DAY, build_work_session

COST_RECORDS = st.builds(
    CostRecord,
    path=st.lists(st.sampled_from(["a", "b", OTHER]), min_size=1, max_size=4).map(tuple),
    day=st.none(),
    model=st.none(),
    agent=st.none(),
    basis=st.sampled_from(["measured", "counted", "estimated"]),
    tokens=st.integers(-99, 99),
    cost_usd=st.none() | st.integers(-99, 99).map(float),
)
FILTERS = [
    [],
    ["--since", "2026-12-02", "--timezone", "Asia/Kathmandu"],
    ["--until", "2026-12-01", "--timezone", "UTC"],
    ["--project", "farm"],
    ["--since", "2030-01-01"],
]


def get_costs_by_path(profile):
    return {path: part.cost_usd for path, part in walk_tree(profile.tree)}


def get_top_level_costs(profile):
    return {part.name: part.cost_usd for part in profile.tree}


@given(st.lists(COST_RECORDS))
def test_a_part_is_the_sum_of_its_children_and_unknown_is_not_zero(records):
    tree = build_profile_tree(records)
    assert sum(part.tokens for part in tree) == sum(record.tokens for record in records)
    assert sum(part.cost_usd or 0 for part in tree) == sum(record.cost_usd or 0 for record in records)
    for part in tree:
        part_records = [record for record in records if record.path[0] == part.name]
        assert (part.cost_usd is None) == all(record.cost_usd is None for record in part_records)
        assert (part.basis == "estimated") == any(record.basis == "estimated" for record in part_records)
    for _, part in walk_tree(tree):
        assert len({child.name for child in part.children}) == len(part.children)
        if part.children:
            assert part.tokens == sum(child.tokens for child in part.children)
            assert (part.cost_usd or 0) == sum(child.cost_usd or 0 for child in part.children)


def build_mixed_history():
    build_work_session(1, pause=SECONDS_PER_DAY / 3, messages=5)
    build_work_session(2, day=9, project="/farm", model="claude-opus-4-8")
    build_work_session(3, day=40, model="a-model-with-no-price")


def assert_equals_stats(capsys, filters, by):
    profile = run_cli_json(capsys, "profile", *filters, "--by", by)
    stats = run_cli_json(capsys, "stats", *filters, "--by", by)
    totals = stats["totals"]
    assert [profile[name] for name in ("sessions", "calls", "unpriced_calls")] == [
        totals[name] for name in ("sessions", "calls", "unpriced_calls")
    ]
    assert profile["total_cost_usd"] == pytest.approx(totals["cost_usd"])
    groups = {group["name"]: group["cost_usd"] for group in stats["groups"]}
    assert {part["name"]: part["cost_usd"] for part in profile["tree"]} == pytest.approx(groups)


@pytest.mark.parametrize("by", ["model", "project", "day", "week", "month"])
@pytest.mark.parametrize("filters", FILTERS)
def test_the_top_level_equals_stats(capsys, filters, by):
    build_mixed_history()
    assert_equals_stats(capsys, filters, by)


@pytest.mark.parametrize("name", ["sessions", "transcripts"])
def test_the_top_level_equals_stats_on_real_sessions(capsys, monkeypatch, name):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data(name)))
    for by in ("model", "project", "day"):
        assert_equals_stats(capsys, [], by)
    assert_equals_stats(capsys, ["--since", "2025-07-20", "--until", "2026-06-15"], "week")


def test_a_week_is_named_by_its_monday():
    build_mixed_history()
    assert list(get_top_level_costs(api.profile(by="week", timezone="UTC"))) == [
        "2026-11-30",
        "2026-12-07",
        "2027-01-04",
    ]
    assert list(get_top_level_costs(api.profile(by="month", timezone="UTC"))) == ["2026-12", "2027-01"]


def test_one_session_is_its_share_of_history():
    session = build_work_session(1, pause=SECONDS_PER_DAY / 3, messages=5)
    build_work_session(2, project="/farm")
    for days in ({}, {"since": "2026-12-02", "timezone": "UTC"}):
        session_profile = api.profile(session.path, **days)
        project_profile = api.profile(project="shop", **days)
        assert get_costs_by_path(session_profile) == pytest.approx(get_costs_by_path(project_profile))
        assert session_profile.calls == project_profile.calls
        assert session_profile.messages == project_profile.messages


def test_no_price_is_unknown_and_not_free():
    build_work_session(1, model="a-model-with-no-price")
    profile = api.profile()
    assert profile.total_cost_usd is None
    assert set(get_costs_by_path(profile).values()) == {None}


@pytest.mark.parametrize(
    "arguments", [{"by": "year"}, {"since": "May"}, {"timezone": "Mars"}, {"session": SESSION_ID}]
)
def test_the_api_rejects_invalid_arguments(arguments):
    with pytest.raises(api.CcproxyError):
        api.profile(**arguments)


def test_a_deleted_transcript_leaves_its_parts_and_none_of_its_names(capsys):
    session = build_work_session(1, path="/shop/canary.py", tool="mcp__canary__look")
    other = build_work_session(2, path="/shop/canary.py").path
    before = api.profile()
    for path in (session.path, other):
        path.unlink()

    after = api.profile()
    assert get_top_level_costs(after) == pytest.approx(get_top_level_costs(before))
    assert after.deleted_sessions == 2
    for path in (("tool_results", "Read"), ("injections", "file_change")):
        assert get_costs_by_path(after)[path] == pytest.approx(get_costs_by_path(before)[path])
    assert "deleted" in run_cli(capsys, "profile", session.id)[1]
    injections = run_cli_json(capsys, "stats", "--injections")["injections"]
    assert injections["by_kind"][0]["name"] == "file_change"
    assert injections["incomplete_sessions"] == 0
    with closing(sqlite3.connect(get_data_directory() / "history.db")) as db:
        archived = [zstd.decompress(data) for (data,) in db.execute("SELECT parts FROM profiles")]
        assert len(archived) == 2
        assert not any(b"canary" in data for data in archived)
        assert run_cli(capsys, "prune", session.id, "--delete-metrics")[0] == 0
        assert db.execute("SELECT count(*) FROM profiles").fetchone() == (1,)


def test_an_archived_profile_is_estimated_in_another_time_zone(capsys):
    session = build_work_session(1, pause=SECONDS_PER_DAY / 3, messages=5)
    before = api.profile(timezone="UTC")
    session.path.unlink()
    after = api.profile(timezone="Pacific/Kiritimati")
    assert get_top_level_costs(after) == pytest.approx(get_top_level_costs(before))
    assert [part.basis for part in after.tree] == [part.basis for part in before.tree]
    days = api.profile(timezone="Pacific/Kiritimati", by="day").tree
    assert {day.basis for day in days} == {"estimated"}
    assert_equals_stats(capsys, ["--timezone", "Pacific/Kiritimati"], "day")


@pytest.mark.parametrize("profiled_first", [False, True])
def test_calls_that_were_never_profiled_are_labelled(capsys, profiled_first):
    session = build_work_session(1)
    profiled_cost = api.profile().total_cost_usd if profiled_first else 0
    build_work_session(1, session=session)
    total_cost = run_cli_json(capsys, "stats")["totals"]["cost_usd"]
    session.path.unlink()
    profile = api.profile()
    assert profile.total_cost_usd == pytest.approx(total_cost)
    assert get_costs_by_path(profile)["unexplained", DELETED] == pytest.approx(total_cost - profiled_cost)
    assert "Injected: at least" in run_cli(capsys, "stats", "--injections")[1]


def test_advice_from_cached_simulations_equals_uncached_advice(capsys):
    sessions = [build_work_session(number, pause=1200, messages=12, baseline=150_000) for number in range(3)]
    for filters in ([], ["--since", "2026-12-01", "--timezone", "Pacific/Pago_Pago"], []):
        build_work_session(0, pause=1200, baseline=160_000, session=sessions[0])
        cached = run_cli_json(capsys, "advise", *filters)
        clear_all_caches(get_data_directory())
        assert cached["total_saving_usd"] > 0
        assert cached == run_cli_json(capsys, "advise", *filters)
