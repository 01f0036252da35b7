"""Tests of the rules that derive calls from a transcript's lines."""

import json

import pytest

from ccproxy.formats.responses import parse_response
from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    run_cli_json,
)

THINKING = {"type": "thinking", "thinking": "", "signature": "c2ln"}


@pytest.mark.parametrize("request_id", [None, "req_same"])
def test_replies_with_the_same_id_are_distinguished_by_prompt_size(request_id):
    session = SessionBuilder()
    read_call = make_tool_use("Read")
    session.log_user("go")
    for size in (20_000, 20_100, 20_200):
        session.log_reply(make_reply([read_call], make_usage(size), id="msg_same"), requestId=request_id)
        session.log_user(make_tool_result(read_call, "ok"))
    assert [call.input_tokens for call in session.report().calls()] == [20_000, 20_100, 20_200]


def test_parallel_tool_calls_with_results_between_them_are_one_call():
    session = SessionBuilder()
    session.log_user("go")
    for read_call in (make_tool_use("Read"), make_tool_use("Read")):
        session.log_reply(make_reply([read_call], id="msg_same"), requestId=None)
        session.log_user(make_tool_result(read_call, "ok"))
    assert [call.tools_called for call in session.report().calls()] == [["Read", "Read"]]


def test_reply_copied_by_a_fork_without_usage_is_not_a_call():
    session = SessionBuilder()
    session.log_line("system", subtype="compact_boundary")
    session.log_reply(make_reply(tokens=make_usage(0, output=0)), timestamp="2026-11-30T09:00:00Z")
    session.log_user("go")
    session.log_reply()
    assert session.report().totals.calls == 1


@pytest.mark.parametrize(
    ("version", "block", "stop_reason", "is_truncated"),
    [
        ("2.1.330", THINKING, None, True),
        ("2.1.330", "Half a sen", None, True),
        ("2.1.330", "Done.", "end_turn", False),
        ("2.1.71", THINKING, None, True),
        ("2.1.71", "An old client gives no stop reason.", None, False),
    ],
)
def test_truncated_stream_leaves_the_turn_unfinished(capsys, version, block, stop_reason, is_truncated):
    session = SessionBuilder(version=version)
    session.log_user("go")
    session.log_reply(make_reply([block], stop_reason=stop_reason))
    assert session.report().turn_ended is not is_truncated
    (row,) = run_cli_json(capsys, "sessions")["sessions"]
    assert (row["state"] == "unknown" or "middle of a turn" in (row["state_detail"] or "")) is is_truncated


def test_a_worktree_is_part_of_its_project(capsys):
    for index, cwd in enumerate(("/shop", "/shop/.claude/worktrees/x")):
        session = SessionBuilder(f"{index}" * 8, project=cwd, slug=cwd.replace("/", "-"))
        session.log_user("go")
        session.log_reply()
    groups = run_cli_json(capsys, "stats", "--by", "project")["groups"]
    assert [(group["name"], group["calls"]) for group in groups] == [("/shop", 2)]


def test_zero_usage_from_a_gateway_is_an_unknown_cost(capsys):
    session = SessionBuilder()
    reply = make_reply(tokens=make_usage(0, output=0))
    session.log_user("go")
    session.log_reply(reply)
    assert parse_response(json.dumps(reply).encode()).usage is None
    totals = run_cli_json(capsys, "stats")["totals"]
    assert totals["calls"] == 1
    assert totals["unpriced_calls"] == 1
    assert totals["cost_usd"] is None
    report = session.report()
    assert report.totals.cost_usd is None
    (reply_record,) = [record for record in report.leaves if record.path[0] == "replies"]
    assert reply_record.tokens > 0
    assert reply_record.cost_usd is None


def test_wrong_timestamp_does_not_shift_other_calls(capsys):
    session = SessionBuilder()
    for timestamp_fields in ({}, {"timestamp": "2031-01-01T00:00:00Z"}, {}, {}):
        session.log_user("go", **timestamp_fields)
        session.log_reply(**timestamp_fields)
    assert run_cli_json(capsys, "stats", "--until", "2026-12-31")["totals"]["calls"] == 3


def test_a_compaction_that_is_logged_as_a_subagent_is_a_side_call(capsys):
    session = SessionBuilder(version="2.1.89")
    reply = make_reply(tokens=make_usage(20_000))
    for path in (session.path, session.get_agent_path("acompact-1f2e")):
        session.log_user("go", path=path)
        session.log_reply(reply, path=path)
    session.log_user("Your task is to create a detailed summary", path=path)
    session.log_reply(make_reply(tokens=make_usage(21_000, output=900)), path=path)
    report = session.report()
    assert [(call.side, call.input_tokens) for call in report.calls()] == [
        (None, 20_000),
        ("compaction", 21_000),
    ]
    assert report.agents == []
    assert run_cli_json(capsys, "stats")["subagents"]["count"] == 0
