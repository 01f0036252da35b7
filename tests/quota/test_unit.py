"""`--unit quota` on `profile`, `advise` and `report`."""

import random

import pytest

from ccproxy import api
from ccproxy.errors import CcproxyError
from ccproxy.schemas.profile import walk_tree
from ccproxy.sessions import analysis_cache
from tests.builders import (
    START_TIME,
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)
from tests.quota.evidence import make_quota_headers
from tests.quota.helpers import OPUS, RESET_TIME
from tests.quota.test_command import FIRST_ID, SECOND_ID, fixed_clock, log_message  # noqa: F401

# The published weight of an input token of `OPUS`.
OPUS_WEIGHT = 2.2
REMINDER = f"<system-reminder>\n{'Remember the house style. ' * 400}\n</system-reminder>"


def write_interleaved_sessions():
    """Each message of the first session takes 2 points, and the second session 10 between them."""
    first = SessionBuilder(FIRST_ID)
    second = SessionBuilder(SECOND_ID)
    for index in range(4):
        log_message(first, 600 * index, make_usage(32_000, output=0), percent=12 * index)
        log_message(second, 600 * index + 300, make_usage(160_000, output=0), percent=12 * index + 2)


def write_growing_session(has_readings):
    session = SessionBuilder(FIRST_ID)
    for index in range(40):
        usage = make_usage(0, read=20_000 + 10_000 * index, write_1h=10_000, output=100)
        log_message(session, 60 * index, usage, percent=index if has_readings else None)


def test_a_message_gets_its_own_movement_and_names_the_other_session(capsys):
    write_interleaved_sessions()
    change = api.report(FIRST_ID).messages[2].quota[0]
    assert change.used == 0.24
    assert change.moved == pytest.approx(0.02, abs=0.003)
    (other,) = change.other_sessions
    assert other.session_id == SECOND_ID
    assert other.moved == pytest.approx(0.10, abs=0.01)
    assert "from bbbbbbbb" in run_cli(capsys, "report", FIRST_ID)[1]


def test_report_and_profile_agree_and_keep_their_dollars():
    write_interleaved_sessions()
    report = api.report(FIRST_ID, unit="quota")
    profile = api.profile(FIRST_ID, message=2, unit="quota")
    assert report.messages[1].quota_use.percent == pytest.approx(2, abs=0.3)
    assert profile.total_quota_use.percent == pytest.approx(report.messages[1].quota_use.percent)
    assert report.totals.cost_usd == api.report(FIRST_ID).totals.cost_usd
    assert profile.total_cost_usd == api.profile(FIRST_ID, message=2).total_cost_usd
    groups = api.profile(by="session", unit="quota").tree
    assert [group.quota_use.share for group in groups] == pytest.approx([5 / 6, 1 / 6], abs=0.001)


def test_the_injected_part_of_a_message_is_that_of_its_profile(capsys):
    session = SessionBuilder(FIRST_ID)
    history = []
    for index in range(4):
        history.append(make_user_turn(REMINDER, "ok"))
        session.time = START_TIME + 60 * index
        reply = make_reply(tokens=make_usage(0, read=3000 * index, write=3000, output=50), model=OPUS)
        headers = make_quota_headers({"5h-utilization": 0.02 * index, "5h-reset": int(RESET_TIME)})
        session.call(history, reply, response_headers=headers)
        history.append(make_assistant_turn())
    message = api.report(FIRST_ID, unit="quota").messages[2]
    parts = {node.name: node for node in api.profile(FIRST_ID, message=3, unit="quota").tree}
    assert 0 < message.injected_quota_use.percent < message.quota_use.percent
    assert message.injected_quota_use.percent == pytest.approx(parts["injections"].quota_use.percent)
    output = run_cli(capsys, "report", FIRST_ID, "--message", 3, "--unit", "quota")[1]
    assert "of a 5-hour limit. Of that, ~" in output


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("group_by", [None, "hour"])
def test_the_parts_sum_to_the_units_of_the_calls(seed, group_by):
    generator = random.Random(seed)
    session = SessionBuilder(FIRST_ID)
    totals = []
    for index in range(12):
        uncached, read, write, output = (generator.randrange(20_000) for _ in range(4))
        log_message(session, 500 * index, make_usage(uncached, read=read, write_1h=write, output=output))
        totals.append((uncached + 1.25 * write + 5 * output, read))
    profile = api.profile(by=group_by, unit="quota")
    cache_read = profile.quota_scale.cache_read
    expected_units = OPUS_WEIGHT * sum(fresh + cache_read * read for fresh, read in totals)
    assert sum(node.quota_use.units for node in profile.tree) == pytest.approx(expected_units)


def test_without_a_reading_percents_are_null_and_shares_are_shown(capsys):
    write_growing_session(has_readings=False)
    profile = api.profile(unit="quota")
    assert {node.quota_use.percent for _, node in walk_tree(profile.tree)} == {None}
    assert sum(node.quota_use.share for node in profile.tree) == pytest.approx(1)
    report = run_cli_json(capsys, "report", FIRST_ID, "--unit", "quota")
    assert report["totals"]["quota_use"]["percent"] is None
    assert "No reading gives the limit's size" in run_cli(capsys, "advise", "--unit", "quota")[1]
    assert api.advise().ranked_by == "usd"


@pytest.mark.parametrize("command", ["profile", "advise", "report"])
def test_an_api_key_has_no_window(capsys, command):
    headers = {"anthropic-ratelimit-requests-limit": "50"}
    SessionBuilder(FIRST_ID).call([make_user_turn("Hello")], response_headers=headers)
    output = run_cli(capsys, command, FIRST_ID, "--unit", "quota")[1]
    assert "There is no subscription window" in output
    assert "$" in output


def test_an_api_key_session_uses_none_of_a_subscribers_quota(capsys):
    write_growing_session(has_readings=True)
    expected_advice = api.advise()
    headers = {"anthropic-ratelimit-requests-limit": "50"}
    reply = make_reply(tokens=make_usage(150_000), model=OPUS)
    SessionBuilder(SECOND_ID).call([make_user_turn("Hello")], reply, response_headers=headers)
    advice = api.advise()
    assert advice.total_cost_usd > expected_advice.total_cost_usd
    assert advice.total_quota_use.units == pytest.approx(expected_advice.total_quota_use.units)
    groups = api.profile(by="session", unit="quota").tree
    assert [group.quota_use.share for group in groups] == pytest.approx([1, 0])
    for command in ("profile", "advise", "report"):
        assert "There is no subscription window" in run_cli(capsys, command, SECOND_ID, "--unit", "quota")[1]


def test_calls_between_a_limit_hit_and_its_reset_use_no_quota():
    session = SessionBuilder(FIRST_ID)
    log_message(session, 0, make_usage(10_000, output=0))
    session.log_limit_hit(quotaLimits={"rateLimitType": "five_hour", "resetsAt": int(RESET_TIME)})
    log_message(session, 120, make_usage(50_000, output=0))
    expected_units = pytest.approx(OPUS_WEIGHT * 10_000)
    assert api.profile(unit="quota").total_quota_use.units == expected_units
    assert api.profile(FIRST_ID, unit="quota").total_quota_use.units == expected_units
    assert api.advise().total_quota_use.units == expected_units
    report = api.report(FIRST_ID, unit="quota")
    assert report.totals.quota_use.units == expected_units
    assert report.messages[-1].quota_use is None


def test_report_in_quota_has_one_note_on_its_figures(capsys):
    write_interleaved_sessions()
    output = run_cli(capsys, "report", FIRST_ID, "--unit", "quota")[1]
    assert "inj. quota" in output
    assert "Quota is in percent" in output
    assert "Quota readings are whole" not in output


def test_a_subscriber_gets_advice_by_quota_with_true_dollars(capsys):
    write_growing_session(has_readings=True)
    advice = api.advise()
    dollar_advice = api.advise(unit="usd")
    assert advice.ranked_by == "quota"
    assert advice.total_cost_usd == dollar_advice.total_cost_usd
    # The one-hour cache costs more dollars, but no more quota.
    assert "cache_ttl" in [finding.kind for finding in dollar_advice.findings]
    assert "cache_ttl" not in [finding.kind for finding in advice.findings]
    (trade_off,) = advice.trade_offs
    assert 0 < trade_off.saving_quota_use.share < 1
    assert 0 < trade_off.saving_usd < advice.total_cost_usd
    assert "Ranked by subscription quota" in run_cli(capsys, "advise")[1]


def test_a_new_fit_analyzes_no_session_again(monkeypatch):
    write_growing_session(has_readings=False)
    api.advise(unit="usd")
    monkeypatch.setattr(analysis_cache, "_analyze_session", lambda *_, **__: pytest.fail("analyzed again"))
    event = {"status": "allowed", "rateLimitType": "five_hour", "utilization": 0.4, "resetsAt": RESET_TIME}
    message = {"type": "rate_limit_event", "rate_limit_info": event, "session_id": FIRST_ID}
    assert api.record_rate_limit_event(message)
    assert api.advise().ranked_by == "quota"
    assert api.profile(unit="quota").total_quota_use.units > 0


def test_folded_stacks_weigh_units(capsys):
    write_interleaved_sessions()
    lines = run_cli(capsys, "profile", "--unit", "quota", "--format", "folded")[1].splitlines()
    total = sum(int(line.rpartition(" ")[2]) for line in lines)
    assert total == pytest.approx(OPUS_WEIGHT * 4 * 192_000, rel=0.001)


@pytest.mark.parametrize("arguments", [["profile"], ["profile", FIRST_ID], ["report", FIRST_ID]])
@pytest.mark.parametrize("flags", [[], ["--redact"]])
def test_pages_show_quota(capsys, tmp_path, arguments, flags):
    write_interleaved_sessions()
    path = tmp_path / "page.html"
    assert run_cli(capsys, *arguments, "--unit", "quota", "--html", path, *flags)[0] == 0
    page = path.read_text()
    assert "% of a 5-hour limit" in page
    assert "publishes no quota formula" in page


def test_an_unknown_unit_is_an_error():
    with pytest.raises(CcproxyError, match="usd or quota"):
        api.profile(unit="euro")


def test_the_best_compact_window_is_larger_in_quota_than_in_dollars():
    session = SessionBuilder(FIRST_ID)
    for index in range(100):
        log_message(session, 20 * index, make_usage(0, read=20_000 + 8000 * index, write_1h=8000, output=100))
    windows = {
        unit: finding.actions[0].value
        for unit in ("usd", "quota")
        for finding in api.advise(unit=unit).findings
        if finding.kind == "long_context"
    }
    assert windows["quota"] > windows["usd"]
