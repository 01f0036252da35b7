"""From 2.1.334 the client compacts a 1M window within 400,000 tokens."""

import pytest

from ccproxy import api
from ccproxy.analysis.advice.action_resolution import resolve_action
from ccproxy.analysis.advice.rules import session_settings
from ccproxy.schemas.advice import AdviceAction, Subject
from tests.builders import SessionBuilder, make_reply, make_usage, run_cli


def log_growing_session(index, version, model, call_count):
    session = SessionBuilder(f"0000000{index}-0000-4000-8000-000000000001", version)
    session.time += 3600 * index
    for call_index in range(call_count):
        session.log_user("go on")
        session.log_reply(make_reply([], make_usage(0, 20_000 + 5000 * call_index, 5000), model))
    return session


def get_window_savings():
    (finding,) = [finding for finding in api.advise().findings if finding.kind == "long_context"]
    return {action.value: action.saving_usd for action in finding.actions}


@pytest.mark.parametrize(
    ("model", "latest_version", "is_offered"),
    [
        ("claude-opus-4-8", "2.1.333", True),
        ("claude-opus-4-8", "2.1.334", False),
        ("claude-opus-4-6", "2.1.361", True),
    ],
)
def test_a_window_above_the_default_is_not_offered(model, latest_version, is_offered):
    action = AdviceAction(
        type="setting", code="compact_window", value=500_000, subjects=[Subject("model", model)]
    )
    assert (resolve_action(action, latest_version) is not None) is is_offered


def test_after_an_upgrade_only_windows_below_the_default_are_offered():
    log_growing_session(0, "2.1.250", "claude-opus-4-8", 180)
    assert 500_000 in get_window_savings()
    log_growing_session(1, "2.1.361", "claude-opus-4-8", 1)
    assert max(get_window_savings()) == 300_000


def test_a_smaller_window_is_credited_only_beyond_the_default(monkeypatch):
    monkeypatch.setattr(session_settings, "COMPACT_WINDOWS", (150_000, 400_000))
    log_growing_session(0, "2.1.250", "claude-opus-4-8", 180)
    savings = get_window_savings()
    log_growing_session(1, "2.1.361", "claude-opus-4-8", 1)
    assert get_window_savings() == {150_000: pytest.approx(savings[150_000] - savings[400_000])}


def test_the_gauge_and_the_agents_use_the_default(capsys):
    session = log_growing_session(0, "2.1.361", "claude-opus-5-6", 16)
    fields = {"path": session.get_agent_path("a1"), "isSidechain": True, "agentId": "a1"}
    session.log_user("look", **fields)
    session.log_reply(make_reply(model="claude-opus-5-6"), **fields)
    assert session.report().agents[0].context_window == 400_000
    assert "100,000 tokens, 25% of the context window" in run_cli(capsys, "report", session.id)[1]
