"""Calls that precede a transcript's first prompt."""

import pytest

from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)

SUMMARY = "The totals are fixed. " * 200


@pytest.fixture(params=["transcript", "capture"])
def session(request):
    """A compaction, three calls, and then the first prompt with one call."""
    session = SessionBuilder()
    history = [make_user_turn(SUMMARY)]

    def add_reply(block):
        reply = make_reply([block], make_usage(20_000))
        if request.param == "capture":
            session.call(history, reply)
        session.log_reply(reply)
        history.append(make_assistant_turn(block))

    session.log_line("system", subtype="compact_boundary")
    session.log_user(SUMMARY, isCompactSummary=True)
    for _ in range(2):
        tool_call = make_tool_use("Bash", command="true")
        add_reply(tool_call)
        session.log_user(make_tool_result(tool_call, "ok"))
        history.append(make_user_turn(make_tool_result(tool_call, "ok")))
    add_reply("Done.")
    session.log_user("thanks")
    history.append(make_user_turn("thanks"))
    add_reply("Done.")
    return session


def test_calls_before_the_first_prompt_form_their_own_message(capsys, session):
    messages = run_cli_json(capsys, "report")["messages"]
    rows = [(message["index"], message["prompt"], len(message["calls"])) for message in messages]
    assert rows == [(1, "", 3), (2, "thanks", 1)]
    assert messages[0]["transcript_line"] is None
    assert messages[0]["injected_tokens"] > 1000
    assert messages[1]["injected_tokens"] == 0


def test_show_and_budgets_use_the_same_indexes(capsys, session):
    assert "The totals are fixed." in run_cli(capsys, "show", "--message", 1)[1]
    assert "Message 2 of 2" in run_cli(capsys, "show")[1]
    assert "Message 1 is over" in run_cli(capsys, "report", session.id, "--max-injected", 500)[2]


def test_the_session_list_names_the_first_real_prompt(capsys, session):
    (row,) = run_cli_json(capsys, "sessions")["sessions"]
    assert row["first_prompt"] == "thanks"
    assert row["messages"] == 2


def test_a_side_call_before_the_first_prompt_adds_no_message():
    session = SessionBuilder()
    session.log_attachment("model_call", source="title", came={"usage": make_usage()})
    session.log_user("one")
    session.log_reply()
    assert [(message.prompt, len(message.calls)) for message in session.report().messages] == [("one", 2)]
