"""The client's own total shows calls that have no line."""

import json

import pytest

from tests.builders import MODEL, SessionBuilder, make_reply, make_usage, make_user_turn, run_cli_json

FORK_SESSION_ID = "7c0ffee0-0000-4000-8000-000000000002"


def log_exchange(session, input_tokens, output_tokens=10):
    session.log_user("go")
    session.log_reply(make_reply(tokens=make_usage(input_tokens, output=output_tokens)))


def append_cost_state(session, input_tokens, output_tokens, start_time=1):
    total = {f"{MODEL}[1m]": {"inputTokens": input_tokens, "outputTokens": output_tokens}}
    with session.path.open("a") as file:
        file.write(json.dumps({"type": "cost-state", "startTime": start_time, "modelUsage": total}) + "\n")


def build_compacted_session():
    session = SessionBuilder(version="2.1.330")
    log_exchange(session, 20_000)
    session.log_line("system", subtype="compact_boundary")
    log_exchange(session, 5000)
    append_cost_state(session, 46_000, 1020)
    return session


def list_side_calls(session):
    return [
        (call.side, call.input_tokens, call.output_tokens) for call in session.report().calls() if call.side
    ]


def test_a_compaction_without_a_line_is_billed(capsys):
    session = build_compacted_session()
    assert list_side_calls(session) == [("compaction", 21_000, 1000)]
    assert session.report().totals.cost_usd == pytest.approx(0.1533)
    assert run_cli_json(capsys, "stats")["totals"]["cost_usd"] == pytest.approx(0.1533)


def test_the_total_continues_across_a_resume():
    session = build_compacted_session()
    log_exchange(session, 6000)
    append_cost_state(session, 52_300, 1035)
    assert list_side_calls(session) == [("compaction", 21_000, 1000), ("unlogged", 300, 5)]


def test_a_total_that_restarted_is_not_compared_with_the_previous_total():
    session = build_compacted_session()
    log_exchange(session, 6000)
    append_cost_state(session, 6300, 15, start_time=2)
    assert list_side_calls(session)[1:] == [("unlogged", 300, 5)]


def test_a_total_below_the_logged_usage_is_ignored():
    session = SessionBuilder()
    log_exchange(session, 20_000, output_tokens=500)
    append_cost_state(session, 30_000, 100)
    assert list_side_calls(session) == []


def test_a_captured_compaction_is_not_billed_twice():
    session = SessionBuilder()
    log_exchange(session, 20_000)
    session.call(
        [make_user_turn("Your task is to create a detailed summary")],
        make_reply(tokens=make_usage(21_000, output=1000)),
    )
    append_cost_state(session, 41_000, 1010)
    assert list_side_calls(session) == [("compaction", 21_000, 1000)]


@pytest.mark.parametrize("first_line", [0, 2], ids=["whole", "from the compaction on"])
@pytest.mark.parametrize("with_totals", [True, False])
def test_a_fork_does_not_bill_the_total_that_it_inherits(capsys, first_line, with_totals):
    parent = build_compacted_session()
    fork = SessionBuilder(FORK_SESSION_ID)
    fork.time = parent.time + 100
    fork.log_line("queue-operation")
    with fork.path.open("a") as file:
        file.writelines(parent.path.read_text().splitlines(True)[first_line : None if with_totals else -1])
    log_exchange(fork, 6000)
    append_cost_state(fork, 52_000, 1030)
    assert list_side_calls(fork) == []
    assert run_cli_json(capsys, "stats")["totals"]["input_tokens"] == 52_000


def test_a_compaction_with_unknown_cost_is_noted():
    session = SessionBuilder()
    log_exchange(session, 20_000)
    session.log_line("system", subtype="compact_boundary")
    log_exchange(session, 5000)
    assert any("compaction logged without usage" in note for note in session.report().notes)
    append_cost_state(session, 46_000, 1020)
    assert not any("compaction logged without usage" in note for note in session.report().notes)


def log_total(session, input_tokens, output_tokens, start_time, written_time):
    session.log_line(
        "cost-state",
        timestamp=None,
        startTime=round(start_time * 1000),
        totalDuration=round((written_time - start_time) * 1000),
        modelUsage={MODEL: {"inputTokens": input_tokens, "outputTokens": output_tokens}},
    )


@pytest.mark.parametrize("earlier_call_count", [0, 1], ids=["at the head", "in the middle"])
def test_a_total_that_precedes_its_calls_does_not_repeat_them(capsys, earlier_call_count):
    session = SessionBuilder(version="2.1.361")
    start_time = session.time
    for _ in range(earlier_call_count):
        log_exchange(session, 20_000)
    call_count = earlier_call_count + 1
    log_total(session, 20_000 * call_count, 10 * call_count, start_time, session.time + 0.8)
    log_exchange(session, 20_000)
    session.time += 10
    log_exchange(session, 100)
    totals = run_cli_json(capsys, "stats")["totals"]
    assert totals["calls"] == call_count + 1
    assert totals["input_tokens"] == 20_000 * call_count + 100
    log_total(session, 20_000 * call_count + 400, 10 * call_count + 15, start_time, session.time)
    assert list_side_calls(session) == [("unlogged", 300, 5)]


def test_an_empty_total_at_the_head_of_a_fork_does_not_hide_the_inherited_one():
    parent = build_compacted_session()
    fork = SessionBuilder(FORK_SESSION_ID)
    fork.time = parent.time + 100
    log_total(fork, 0, 0, fork.time, fork.time)
    with fork.path.open("a") as file:
        file.writelines(parent.path.read_text().splitlines(True)[2:-1])
    parent.path.unlink()
    log_exchange(fork, 6000)
    append_cost_state(fork, 52_000, 1030)
    assert list_side_calls(fork) == []
