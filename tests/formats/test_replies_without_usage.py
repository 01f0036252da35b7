"""A gateway can give zero usage, no request id and one message id for every reply."""

import pytest

from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    run_cli_json,
)


def log_block(session, block, message_id="msg_same", **fields):
    session.log_reply(make_reply([block], make_usage(0, output=0), id=message_id), requestId="", **fields)


def count_calls(capsys):
    return run_cli_json(capsys, "stats")["totals"]["calls"]


def test_each_iteration_of_a_tool_loop_is_a_call(capsys):
    session = SessionBuilder()
    for _ in range(2):
        session.log_user("go")
        for _ in range(4):
            tool_call = make_tool_use("Read")
            log_block(session, tool_call)
            session.log_user(make_tool_result(tool_call, "text"))
        log_block(session, "Done.")
    assert count_calls(capsys) == 10
    assert session.report().totals.unpriced_calls == 10


def test_parallel_tool_calls_are_one_call(capsys):
    session = SessionBuilder()
    session.log_user("go")
    tool_calls = [make_tool_use("Read") for _ in range(3)]
    log_block(session, tool_calls[0])
    log_block(session, tool_calls[1])
    session.log_user(make_tool_result(tool_calls[0], "text"))
    log_block(session, tool_calls[2])
    assert count_calls(capsys) == 1


@pytest.mark.parametrize("evidence", ["block index", "unique ids"])
def test_a_result_in_the_middle_of_a_reply_does_not_end_it(capsys, evidence):
    session = SessionBuilder()
    session.log_user("hello")
    log_block(session, "Hello.", "msg_first" if evidence == "unique ids" else "msg_same")
    session.log_user("go")
    for index in range(2):
        fields = {"apiBlockIndex": index} if evidence == "block index" else {}
        tool_call = make_tool_use("Read")
        log_block(session, tool_call, **fields)
        session.log_user(make_tool_result(tool_call, "text"))
    assert count_calls(capsys) == 2
