"""The warnings that span sessions."""

import time

import pytest

from ccproxy.formats.rate_limit_reports import RateLimitReport, ReportedValue
from ccproxy.live.account_warnings import AccountMonitor
from ccproxy.live.poller import create_poller
from ccproxy.live.warning_tracker import WarningTracker
from ccproxy.paths import get_data_directory
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.store.quota_recorder import record_report
from ccproxy.views.messages.alerts import format_alerts
from ccproxy.views.messages.cost_warnings import format_warning
from tests.builders import SESSION_ID, START_TIME, make_user_turn
from tests.views.sample_sessions import build_numbered_session

RESETS_AT = START_TIME + 5 * 3600


def find_warnings(now):
    return AccountMonitor(SessionRepository(get_data_directory())).find_warnings(now)


def replay_readings(monkeypatch, percents, start_minutes):
    """Report one of `percents` every 5 minutes, and return the issued warnings."""
    tracker = WarningTracker()
    warnings = []
    for index, percent in enumerate(percents):
        now = START_TIME + 60 * (start_minutes + 5 * index)
        value = ReportedValue("reading", "five_hour", percent, RESETS_AT)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=now: now)
            record_report(get_data_directory(), RateLimitReport("status_line", SESSION_ID, [value]))
        warnings += tracker.issue(find_warnings(now))
    return warnings


def test_a_limit_that_will_be_hit_warns_as_its_use_doubles(monkeypatch):
    warnings = replay_readings(monkeypatch, range(5, 100, 5), start_minutes=5)
    assert [warning.forecast.used_percent for warning in warnings] == [20, 40, 80]
    assert warnings[0].forecast.full_at == pytest.approx(START_TIME + 100 * 60)
    assert format_warning(warnings[0], START_TIME).startswith("ccproxy: The 5-hour limit is 20% used.")
    assert find_warnings(RESETS_AT + 1) == []


@pytest.mark.parametrize(("percents", "start_minutes"), [(range(30, 40), 120), (range(60, 80, 5), 275)])
def test_a_limit_that_resets_first_does_not_warn(monkeypatch, percents, start_minutes):
    assert replay_readings(monkeypatch, percents, start_minutes) == []


def test_watch_forecasts_from_captured_readings():
    session = build_numbered_session(1)
    for utilization in ("0.3", "0.6"):
        session.time += 600
        headers = {
            "anthropic-ratelimit-unified-5h-utilization": utilization,
            "anthropic-ratelimit-unified-5h-reset": str(int(RESETS_AT)),
        }
        session.call([make_user_turn(utilization)], response_headers=headers)
    snapshot = create_poller(session.id, get_data_directory()).poll(session.time)
    assert [alert.kind for alert in format_alerts(snapshot, session.time)] == ["quota_limit"]


def write_one_call_session(index, entrypoint):
    session = build_numbered_session(index)
    session.time = START_TIME + 60 * index
    session.log_user(f"Summarize observation {index}", entrypoint=entrypoint)
    session.log_reply(entrypoint=entrypoint)
    return session


def test_a_program_that_starts_sessions_warns_while_it_runs():
    tracker = WarningTracker()
    warnings = []
    for index in range(1, 25):
        session = write_one_call_session(index, "sdk-cli")
        warnings += tracker.issue(find_warnings(session.time))
    assert [warning.details.times for warning in warnings] == [10, 20]
    assert format_warning(warnings[0], 0).startswith("ccproxy: A program started 10 sessions in shop, 60 s")
    assert warnings[0].cost_usd == pytest.approx(10 * session.report().totals.cost_usd)
    assert find_warnings(session.time + 3600) == []


def test_only_one_session_of_a_series_and_every_interactive_session_is_told():
    entrypoints = ["sdk-cli"] * 12 + ["cli"] * 2
    sessions = [write_one_call_session(index, entrypoint) for index, entrypoint in enumerate(entrypoints, 1)]
    repository = SessionRepository(get_data_directory())
    monitor = AccountMonitor(repository)
    warning_counts = []
    for session in sessions[-5:]:
        open_session = repository.open(repository.catalog.find(session.id))
        open_session.refresh()
        warning_counts.append(len(monitor.find_hook_warnings(sessions[-1].time, open_session)))
    assert warning_counts == [1, 0, 0, 1, 1]


def test_a_dozen_interactive_sessions_do_not_warn():
    for index in range(1, 13):
        session = write_one_call_session(index, "cli")
    assert find_warnings(session.time) == []
