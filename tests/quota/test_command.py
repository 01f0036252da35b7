"""`ccproxy quota` and `api.quota`, from transcripts and captures."""

import re
import sqlite3
import time
from contextlib import closing

import pytest

from benchmarks.simulated_account import SimulatedAccount
from ccproxy import api
from ccproxy.paths import get_data_directory
from ccproxy.views.messages.quota_use import describe_cache_read_weight
from tests.builders import (
    START_TIME,
    SessionBuilder,
    make_reply,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)
from tests.quota.evidence import make_quota_headers
from tests.quota.helpers import DAY, HOUR, OPUS, RESET_TIME

NOW = START_TIME + 2 * HOUR
FIRST_ID = "aaaaaaaa-0000-4000-8000-000000000001"
SECOND_ID = "bbbbbbbb-0000-4000-8000-000000000002"


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: NOW)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def log_message(session, offset, usage, prompt="Go on.", percent=None, model=OPUS, **reply_fields):
    """Log a prompt and its reply. With `percent`, the call is also captured, with that reading."""
    reply = make_reply(tokens=usage, model=model, **reply_fields)
    session.time = START_TIME + offset
    session.log_user(prompt)
    if percent is not None:
        headers = make_quota_headers({"5h-utilization": percent / 100, "5h-reset": int(RESET_TIME)})
        session.call([make_user_turn(prompt)], reply, response_headers=headers)
    session.log_reply(reply)


def write_metered_sessions():
    """Write 30 points of one session, 8 points elsewhere, and a cache rebuild of 25 points in another."""
    first = SessionBuilder(FIRST_ID)
    second = SessionBuilder(SECOND_ID)
    # One point is 16,000 input tokens.
    log_message(second, 60, make_usage(0, write_1h=320_000, output=0), "Start.", percent=0)
    for index in range(15):
        percent = 25 + 2 * index + (8 if index > 6 else 0)
        log_message(first, HOUR + 200 * index, make_usage(32_000, output=0), percent=percent)
    log_message(second, 2 * HOUR - 300, make_usage(0, write_1h=320_000, output=0), "thanks", percent=63)
    log_message(first, 2 * HOUR - 60, make_usage(1, output=0), percent=88)


def get_window(quota, kind="five_hour"):
    return next(window for window in quota["windows"] if window["kind"] == kind)


def summarize_shares(window):
    return {session["session_id"]: session["share"] for session in window["sessions"]}


def test_window_is_attributed_to_sessions_and_to_use_elsewhere(capsys):
    write_metered_sessions()
    quota = run_cli_json(capsys, "quota")
    window = get_window(quota)
    assert (quota["schema"], quota["billing"]) == (1, "subscription")
    assert (window["started_at"], window["resets_at"], window["basis"]) == (
        START_TIME,
        RESET_TIME,
        "readings",
    )
    assert (window["used_percent"], window["calls"]) == (88, 18)
    assert window["unattributed_percent"] == pytest.approx(8, abs=1)
    percents = {session["session_id"]: session["percent"] for session in window["sessions"]}
    assert percents == pytest.approx({SECOND_ID: 50, FIRST_ID: 30}, abs=1)
    assert NOW < window["projected_full_at"] < NOW + 900
    assert window["pace"]["drivers"][0]["reason"] == 'message 2 "thanks": the cache had expired at 320k'
    assert window["cost_usd"] == pytest.approx(run_cli_json(capsys, "stats")["totals"]["cost_usd"])
    for name in ("sessions", "triggers", "parts", "contributors"):
        assert sum(row["share"] for row in window[name]) == pytest.approx(1), name


def test_terminal_gives_a_reason_on_each_row(capsys):
    write_metered_sessions()
    _, stdout, _ = run_cli(capsys, "quota")
    assert "5-hour   88% used, resets 14:00 · at this rate full at ~11:" in stdout
    assert '~25%  bbbbbbbb  shop  message 2 "thanks": the cache had expired at 320k' in stdout
    assert "~30%  aaaaaaaa  shop  16 messages" in stdout
    assert re.search("~[789]%  not from this machine", stdout)
    assert "ccproxy report aaaaaaaa" in stdout
    assert max(map(len, stdout.splitlines())) <= 80


def test_without_readings_shares_follow_the_published_weights(capsys):
    log_message(SessionBuilder(FIRST_ID), 700, make_usage(0, read=400_000, write_1h=8000, output=0))
    log_message(SessionBuilder(SECOND_ID), 900, make_usage(0, output=8000), model="claude-sonnet-5-5")
    quota = run_cli_json(capsys, "quota")
    window = get_window(quota)
    assert (quota["billing"], quota["is_api_key_likely"]) == ("unknown", False)
    assert (quota["weights"]["basis"], quota["weights"]["cache_read"]) == ("published", 0.025)
    assert (window["basis"], window["started_at"]) == ("inferred", START_TIME + 600)
    assert summarize_shares(window) == pytest.approx({FIRST_ID: 44 / 104, SECOND_ID: 60 / 104})
    for name in ("used_percent", "unattributed_percent", "projected_full_at", "limit_hit_at"):
        assert window[name] is None, name
    assert [session["percent"] for session in window["sessions"]] == [None, None]
    assert "Shares of this machine's use" in run_cli(capsys, "quota")[1]


def test_history_has_the_limit_hit_and_leaves_out_the_extra_usage(capsys):
    session = SessionBuilder()
    log_message(session, -9 * DAY, make_usage(write_1h=9000))
    limits = {"status": "rejected", "rateLimitType": "five_hour", "resetsAt": RESET_TIME - 9 * DAY}
    session.log_limit_hit(quotaLimits=limits)
    hit_time = session.time
    log_message(session, HOUR - 9 * DAY, make_usage(write=9000))
    assert run_cli_json(capsys, "quota")["windows"] == []
    assert "ccproxy quota --history" in run_cli(capsys, "quota")[1]
    quota = run_cli_json(capsys, "quota", "--history")
    (window,) = quota["windows"]
    assert (window["limit_hit_at"], window["calls"]) == (hit_time, 1)
    assert window["sessions"][0]["percent"] is None
    assert [(row["billing"], row["calls"]) for row in quota["excluded"]] == [("extra_usage", 1)]
    assert "The limit was hit at 2026-11-22 09:00" in run_cli(capsys, "quota", "--history")[1]


@pytest.mark.parametrize(
    ("fields", "usage_fields", "billing"),
    [
        ({"id": "msg_bdrk_01"}, {}, "api"),
        ({"id": "msg_vrtx_01"}, {}, "api"),
        ({"model": "us.anthropic.claude-opus-5-5-v1:0"}, {}, "api"),
        ({"model": "kimi-k2"}, {}, "api"),
        ({}, {"speed": "fast"}, "extra_usage"),
    ],
)
def test_call_that_no_subscription_pays_for_is_excluded(capsys, fields, usage_fields, billing):
    log_message(SessionBuilder(FIRST_ID), 0, make_usage(write_1h=9000))
    log_message(SessionBuilder(SECOND_ID), 60, make_usage(write=9000) | usage_fields, **fields)
    quota = run_cli_json(capsys, "quota")
    assert summarize_shares(get_window(quota)) == {FIRST_ID: 1}
    assert [(row["billing"], row["calls"]) for row in quota["excluded"]] == [(billing, 1)]


def test_api_key_user_is_told_that_there_is_no_window(capsys):
    headers = {"anthropic-ratelimit-requests-remaining": "49"}
    SessionBuilder().call([make_user_turn("Hello.")], response_headers=headers)
    assert (api.quota().billing, api.quota(history=True).windows) == ("api", [])
    assert run_cli(capsys, "quota")[1].startswith("There is no subscription window")


def test_one_program_with_an_api_key_does_not_hide_the_other_sessions():
    headers = {"anthropic-ratelimit-requests-remaining": "49"}
    SessionBuilder(SECOND_ID).call([make_user_turn("Hello.")], response_headers=headers)
    log_message(SessionBuilder(FIRST_ID), 0, make_usage(write_1h=9000))
    assert [session.session_id for session in api.quota().windows[0].sessions] == [FIRST_ID]


def test_five_minute_cache_only_suggests_an_api_key(capsys):
    log_message(SessionBuilder(), 0, make_usage(write=9000))
    assert (api.quota().billing, api.quota().is_api_key_likely) == ("unknown", True)
    assert "as an API key does" in " ".join(run_cli(capsys, "quota")[1].split())


def test_empty_history_has_no_window(capsys):
    assert run_cli_json(capsys, "quota")["windows"] == []


def test_fork_does_not_count_the_calls_that_it_copied():
    original = SessionBuilder(FIRST_ID)
    log_message(original, 0, make_usage(write_1h=9000))
    fork = SessionBuilder(SECOND_ID)
    fork.path.write_text(original.path.read_text())
    log_message(fork, 60, make_usage(read=9000))
    assert [api.quota().windows[0].calls for _ in range(2)] == [2, 2]


def test_result_survives_a_lost_index_row_and_deleted_transcripts():
    write_metered_sessions()
    expected = api.quota().windows[0].sessions
    (index_path,) = (get_data_directory() / "cache").glob("index*.db")
    with closing(sqlite3.connect(index_path)) as connection, connection:
        connection.execute("DELETE FROM quota_calls")
    assert api.quota().windows[0].sessions == expected
    for session_id in (FIRST_ID, SECOND_ID):
        SessionBuilder(session_id).path.unlink()
    assert api.quota().windows[0].sessions == expected


def test_many_small_sessions_are_one_row(capsys):
    for index in range(40):
        session = SessionBuilder(f"{index:08}-0000-4000-8000-000000000000", project="/observer")
        log_message(session, 60 * index, make_usage(write_1h=9000))
    assert "~100%            observer  smaller amounts in 40 sessions" in run_cli(capsys, "quota")[1]


def test_prompt_cannot_control_the_terminal(capsys):
    log_message(SessionBuilder(), 0, make_usage(write_1h=9000), "\x1b[2J[bold]你好\n" * 9)
    _, stdout, _ = run_cli(capsys, "quota")
    assert "\x1b" not in stdout
    assert "[bold]你好" in stdout


def test_simulated_account_is_attributed_from_its_captures():
    (truth,) = SimulatedAccount(3000, "bursts", window_count=1).windows
    sessions = {session_id: SessionBuilder(session_id) for session_id in truth.session_percents}
    for call, reading in zip(truth.calls, truth.readings, strict=True):
        usage = make_usage(0, call.read_tokens, write_1h=call.write_tokens, output=call.output_tokens)
        offset = call.started - START_TIME
        log_message(sessions[call.session_id], offset, usage, percent=reading.used_percent, model=call.model)
    window = api.quota(history=True).windows[0]
    percents = {session.session_id: session.percent for session in window.sessions}
    assert percents == pytest.approx(truth.session_percents, abs=2)
    assert window.unattributed_percent == pytest.approx(truth.elsewhere_percent, abs=3)


def test_scheduled_job_is_a_row_apart_from_the_preceding_message():
    session = SessionBuilder()
    log_message(session, 0, make_usage(write_1h=9000), "Start.")
    for _ in range(3):
        session.log_user("check the deploy", isMeta=True, scheduledTaskId="job1")
        session.log_reply(make_reply(tokens=make_usage(0, read=9000, output=1000), model=OPUS))
    window = api.quota().windows[0]
    assert [row.reason for row in window.contributors] == [
        'scheduled job "check the deploy", 3 runs with no prompt',
        'message 1 "Start.": 1 call at 9k',
    ]
    assert [(row.trigger, row.calls) for row in window.triggers] == [("scheduled", 3), ("prompt", 1)]


@pytest.mark.parametrize(
    ("weight", "is_fitted", "expected"),
    [
        (0.0, False, "Cache reads count as free (third-party measurement)."),
        (0.07, True, "Cache reads count as 7% of uncached input (fitted to your readings)."),
    ],
)
def test_cache_read_weight_is_described(weight, is_fitted, expected):
    assert describe_cache_read_weight(weight, is_fitted) == expected


def test_unexplained_tokens_are_not_worded_like_use_elsewhere(capsys):
    write_metered_sessions()
    _, stdout, _ = run_cli(capsys, "quota")
    assert "By part: tokens of unknown origin ~" in stdout


def test_a_models_limit_hit_without_a_reset_is_shown(capsys):
    session = SessionBuilder(FIRST_ID)
    log_message(session, 0, make_usage(10_000))
    session.log_limit_hit("You've hit your Opus limit")
    assert (
        "reset unknown · 1 call" in run_cli(capsys, "quota")[1].partition("limit hit at")[2].splitlines()[0]
    )
