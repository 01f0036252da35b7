import pytest

from tests.builders import SessionBuilder, make_reply, make_tool_use, make_usage
from tests.cached_session_builder import CachedSessionBuilder, find_action, make_read_step, make_shell_step


def build_paused_session(minutes, count=3, **options):
    builder = CachedSessionBuilder(**options).send_prompt(make_read_step(count=1000))
    for _ in range(count):
        builder.pause(minutes).send_prompt()
    return builder


def get_growing_session_findings(call_count, version="2.1.358"):
    session = SessionBuilder(version=version)
    for number in range(call_count):
        session.log_user("go on")
        session.log_reply(make_reply(tokens=make_usage(0, 20_000 + 4000 * number, 4000)))
    return {finding.kind: finding for finding in session.report().findings}


def test_the_one_hour_cache_and_shorter_pauses_save_what_was_predicted():
    builder = build_paused_session(8)
    finding = builder.get_finding("cache_expiry")
    hour_cache_action = find_action(finding, "hour_cache")
    shorter_pause_action = find_action(finding, "shorter_break")
    assert hour_cache_action.saving_usd == pytest.approx(
        builder.total_cost_usd - build_paused_session(8, ttl="1h").total_cost_usd, rel=0.01
    )
    assert shorter_pause_action.saving_usd == pytest.approx(
        builder.total_cost_usd - build_paused_session(4).total_cost_usd, rel=0.01
    )
    assert hour_cache_action.break_even_messages == 2
    assert finding.actions == [hour_cache_action, shorter_pause_action]


@pytest.mark.parametrize(
    ("version", "settings"),
    [
        ("2.1.358", {"promptCacheTtl": "1h"}),
        ("2.1.150", {"env": {"ENABLE_PROMPT_CACHING_1H": "1"}}),
        ("2.1.71", None),
    ],
)
def test_the_setting_is_one_that_this_release_has(version, settings):
    hour_cache_action = find_action(
        build_paused_session(20, version=version).get_finding("cache_expiry"), "hour_cache"
    )
    assert (hour_cache_action and hour_cache_action.settings) == settings


def test_a_shorter_break_is_not_advised_if_any_pause_is_long():
    builder = build_paused_session(8).pause(16 * 60).send_prompt()
    assert [action.code for action in builder.get_finding("cache_expiry").actions] == ["hour_cache"]


def test_pauses_longer_than_an_hour_have_no_action():
    finding = build_paused_session(90).get_finding("cache_expiry")
    assert finding.actions == []
    assert finding.remedy.startswith("No known action")


def test_the_short_cache_is_advised_only_without_pauses():
    builder = build_paused_session(1, ttl="1h")
    assert builder.get_finding("cache_ttl").saving_usd == pytest.approx(
        builder.total_cost_usd - build_paused_session(1).total_cost_usd, rel=0.01
    )
    assert not build_paused_session(8, ttl="1h").get_finding("cache_ttl")


def test_a_wait_for_a_tool_is_not_attributed_to_the_user():
    finding = (
        CachedSessionBuilder()
        .send_prompt(make_read_step(count=1000), (*make_shell_step(), 420))
        .get_finding("cache_expiry")
    )
    assert finding.title == "The cache expired waiting 7 min for Bash (1×)"
    assert "break" not in finding.actions[0].text
    assert "/compact" not in finding.remedy


@pytest.mark.parametrize(
    ("tool_name", "seconds", "is_approval"),
    [
        ("Edit", 420, True),
        ("Bash", 7200, True),
        ("Bash", 420, False),
        ("Agent", 7200, False),
        ("AskUserQuestion", 7200, False),
        ("mcp__ci__wait", 7200, False),
    ],
)
def test_an_allow_rule_is_advised_only_if_run_time_cannot_explain_the_wait(tool_name, seconds, is_approval):
    slow_step = (make_tool_use(tool_name), "ok", seconds)
    builder = CachedSessionBuilder().send_prompt(make_read_step(count=1000), slow_step)
    action = find_action(builder.get_finding("cache_expiry"), "shorter_wait")
    assert bool(action) == is_approval


def test_a_drop_of_the_cache_lifetime_is_named_with_its_call():
    session = SessionBuilder()
    for tokens in (
        make_usage(0, write_1h=15_000),
        make_usage(0, 15_000, write_1h=20),
        make_usage(0, 15_020, 20),
        make_usage(0, 0, 15_060),
    ):
        session.time += 360
        session.log_user("go on")
        session.log_reply(make_reply(tokens=tokens))
    finding = next(finding for finding in session.report().findings if finding.kind == "cache_expiry")
    assert "after a switch from 1 hour to 5 minutes at call 3" in finding.title
    assert find_action(finding, "hour_cache").saving_usd == pytest.approx(15_040 * 3.45e-6 - 40 * 2.25e-6)


def test_the_largest_window_with_most_of_the_saving_comes_first_with_its_price():
    finding = get_growing_session_findings(80)["long_context"]
    assert finding.title == "60 calls had contexts over 100,000 tokens, 35 of them over 200,000"
    min_saving = 0.75 * max(action.saving_usd for action in finding.actions)
    recommended = finding.actions[0]
    assert min_saving <= recommended.saving_usd < finding.cost_usd
    assert recommended.value == max(
        action.value for action in finding.actions if action.saving_usd >= min_saving
    )
    # The context grows from 24,000 to 340,000 tokens, and a window of 200,000 is full at 167,000.
    counts = {action.value: action.added_compactions for action in finding.actions}
    assert counts == {150_000: 3, 200_000: 2, 300_000: 1}
    assert "2 more compactions, ~6 min of waiting" in finding.remedy
    assert all(
        window_action.settings == {"autoCompactWindow": window_action.value}
        for window_action in finding.actions
    )
    assert "at most" in finding.remedy
    assert "a summary loses detail" in finding.remedy


def test_no_window_is_advised_where_it_would_not_save_or_cannot_be_set():
    assert "long_context" not in get_growing_session_findings(12)
    assert "long_context" not in get_growing_session_findings(80, "2.1.71")


def get_long_pause_finding(version):
    session = SessionBuilder(version=version)
    for pause, tokens in (
        (0, make_usage(0, 0, 20_000)),
        (0, make_usage(0, 20_000, 130_000)),
        (9000, make_usage(0, 0, 150_100)),
    ):
        session.time += pause
        session.log_user("go on")
        session.log_reply(make_reply(tokens=tokens))
    return next(finding for finding in session.report().findings if finding.kind == "cache_expiry")


def test_a_large_context_gets_advice_to_compact_before_a_long_pause():
    finding = get_long_pause_finding("2.1.86")
    assert [advised_action.code for advised_action in finding.actions] == ["compact_first"]
    assert 0.5 * finding.cost_usd < finding.saving_usd < finding.cost_usd


def test_compacting_first_is_not_advised_if_the_summary_call_cannot_read_the_cache():
    assert get_long_pause_finding("2.1.85").actions == []
