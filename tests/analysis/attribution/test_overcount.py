"""The output when a client removes text from its prompt without logging that."""

import pytest

from ccproxy.export.redaction import redact_report
from ccproxy.schemas.overcount import is_overcounted
from ccproxy.views import call_formatting
from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    run_cli,
    run_cli_json,
)
from tests.overcount import find_overcounted_calls


@pytest.fixture
def session():
    """Calls 3 and 4 no longer hold a result of 40,000 tokens."""
    session = SessionBuilder()
    tool_call = make_tool_use("Read", file_path="/shop/a.txt")
    session.log_user("read it")
    session.log_reply(make_reply([tool_call], make_usage(3, write=20_000, output=50)))
    session.log_user(make_tool_result(tool_call, "word " * 40_000))
    session.log_reply(make_reply(tokens=make_usage(3, 20_000, 40_070)))
    for _ in range(2):
        session.log_user("go on")
        session.log_reply(make_reply(tokens=make_usage(3, 20_000, 100)))
    return session


@pytest.mark.parametrize(
    ("context_tokens", "unexplained_tokens", "expected"),
    [
        (100_000, -10_001, True),
        (100_000, -10_000, False),
        (2000, -1001, True),
        (2000, -1000, False),
        (100_000, 90_000, False),
        (None, None, False),
    ],
)
def test_overcount_threshold(context_tokens, unexplained_tokens, expected):
    assert is_overcounted(context_tokens, unexplained_tokens) is expected


def test_find_overcounted_calls_returns_the_affected_calls(session):
    assert [number for _, number, _, _ in find_overcounted_calls([session.report()])] == [3, 4]


def test_the_report_gives_no_shares_for_an_unreliable_split(capsys, session):
    output = " ".join(run_cli(capsys, "report")[1].split())
    assert "The split is unreliable: the parts exceed this by " in output
    assert "unreliable for 2 of the calls" in output
    assert "199%" not in output


def test_the_json_and_the_redacted_report_mark_the_calls(capsys, session):
    report = run_cli_json(capsys, "report")
    calls = [call for message in report["messages"] for call in message["calls"]]
    assert [call["is_overcounted"] for call in calls] == [False, False, True, True]
    assert {"code": "overcounted", "count": 2} in report["caveats"]
    assert ("unexplained", "overcounted context") in {
        record.path for record in redact_report(session.report()).leaves
    }


def test_the_page_and_the_live_view_show_no_values_for_the_parts(session):
    _, reliable_call, unreliable_call, _ = session.report().calls()
    assert set(call_formatting.format_context_sizes(unreliable_call).values()) == {"?"}
    assert "split unreliable" in call_formatting.get_call_notes(unreliable_call)
    assert "?" not in call_formatting.format_context_sizes(reliable_call).values()


@pytest.mark.parametrize("names_session", [True, False])
def test_the_profile_says_that_the_split_is_unreliable(capsys, session, names_session):
    arguments = ["profile", session.id] if names_session else ["profile"]
    profile = run_cli_json(capsys, *arguments)
    assert profile["overcounted_calls"] == 2
    assert profile["total_cost_usd"] == pytest.approx(session.report().totals.cost_usd)
    assert "unreliable for 2 of the calls" in " ".join(run_cli(capsys, *arguments)[1].split())
