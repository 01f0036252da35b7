"""A total is exact, or it says that it is a lower bound, with the reason and an estimate."""

import json
import shutil
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from ccproxy.formats.reply_size import convert_line_block, exceeds_any_estimate, measure_reply
from ccproxy.formats.transcript_schema import LineBlock
from ccproxy.formats.usage_only_transcript import UsageOnlyReader
from ccproxy.models import Call, Usage
from ccproxy.paths import get_data_directory
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.session_tail import SessionTail
from ccproxy.tokens.usage_estimates import has_placeholder_output
from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)

FORK_ID = "7c0ffee0-0000-4000-8000-000000000002"
HAIKU = "claude-haiku-4-5"
LONG_TEXT = "Each price is rounded before the sum. " * 100


def get_reasons(totals):
    return {omission["reason"]: omission["count"] for omission in totals["omissions"]}


def get_totals(capsys, session):
    """Return the totals of `report`, after checking that every other command gives the same."""
    totals = run_cli_json(capsys, "report", session.id)["totals"]
    (row,) = run_cli_json(capsys, "sessions")["sessions"]
    stats = run_cli_json(capsys, "stats", "--by", "day")
    profiles = [run_cli_json(capsys, "profile"), run_cli_json(capsys, "profile", session.id)]
    advice = [run_cli_json(capsys, "advise"), run_cli_json(capsys, "advise", session.id)]
    for other in (row, stats["totals"], *stats["groups"], *profiles, *advice):
        assert other["is_lower_bound"] == totals["is_lower_bound"]
        assert get_reasons(other) == get_reasons(totals)
        assert other["estimated_cost_usd"] == pytest.approx(totals["estimated_cost_usd"])
    assert stats["totals"]["cost_usd"] == pytest.approx(totals["cost_usd"])
    return totals


def log_spawn(session, tool="Agent"):
    spawn = make_tool_use(
        tool, description="Survey the tests", prompt="Survey them.", subagent_type="Explore"
    )
    session.log_user("go")
    session.log_reply(make_reply([spawn], make_usage(20_000, output=90)))
    return spawn


def log_outcome(session, spawn, **outcome):
    session.log_user(make_tool_result(spawn, "Done."), toolUseResult=outcome)
    session.log_reply(make_reply(tokens=make_usage(20_100)))


def log_progress(session, spawn, reply):
    line = {"type": "assistant", "uuid": f"inner-{reply['id']}", "requestId": f"req_{reply['id']}"}
    data = {"type": "agent_progress", "agentId": "a1", "message": line | {"message": reply}}
    session.log_line("progress", data=data, parentToolUseID=spawn["id"])


def log_agent_file(session, replies, path=None):
    fields = {"path": path or session.get_agent_path("a1"), "isSidechain": True, "agentId": "a1"}
    session.log_user("Survey them.", **fields)
    for reply in replies:
        session.log_reply(reply, **fields)


def build_agent_replies():
    return [
        make_reply([make_tool_use("Glob", pattern="*")], make_usage(size, output=60))
        for size in (30_000, 31_000)
    ]


def build_notification(task_id, usage_tags):
    quoted = "<result><usage><tool_uses>999</tool_uses></usage></result>"
    return f"<task-notification><task-id>{task_id}</task-id>{quoted}<usage>{usage_tags}</usage>"


def test_a_complete_session_is_exact(capsys):
    session = SessionBuilder()
    spawn = log_spawn(session)
    log_agent_file(session, build_agent_replies())
    log_outcome(session, spawn, agentId="a1", totalTokens=31_060, totalToolUseCount=2)
    totals = get_totals(capsys, session)
    assert totals["is_lower_bound"] is False
    assert totals["estimated_cost_usd"] is None
    assert "≥" not in run_cli(capsys, "report")[1]


def test_a_subagent_without_a_file_is_listed_from_its_result(capsys):
    session = SessionBuilder()
    outcome = {"totalTokens": 30_000, "totalToolUseCount": 10, "totalDurationMs": 4500}
    log_outcome(session, log_spawn(session), agentId="a1", resolvedModel=HAIKU, **outcome)
    totals = get_totals(capsys, session)
    assert get_reasons(totals) == {"missing_subagents": 1}
    assert totals["calls"] == 2
    (agent,) = session.report().agents
    assert agent.description == "Survey the tests"
    assert agent.final_tokens == 30_000
    assert agent.tool_calls == 10
    assert agent.seconds == 4.5
    assert agent.calls is None
    assert agent.cost_usd is None
    assert totals["estimated_cost_usd"] == pytest.approx(totals["cost_usd"] + agent.estimated_cost_usd)
    for command in ("report", "stats", "sessions", "profile", "advise"):
        assert "≥ $0.12" in run_cli(capsys, command)[1]


@pytest.mark.parametrize("line_type", ["user", "attachment"])
def test_a_background_subagent_takes_its_size_from_the_notification(line_type):
    session = SessionBuilder()
    log_outcome(session, log_spawn(session), agentId="a1", status="async_launched")
    tags = "<subagent_tokens>700</subagent_tokens><tool_uses>3</tool_uses><duration_ms>2000</duration_ms>"
    if line_type == "user":
        session.log_user(build_notification("a1", tags))
    else:
        session.log_attachment("queued_command", prompt=build_notification("a1", tags))
    (agent,) = session.report().agents
    assert agent.final_tokens == 700
    assert agent.tool_calls == 3
    assert agent.seconds == 2.0
    assert agent.estimated_cost_usd is None


def test_a_workflow_counts_its_agents_until_its_files_exist(capsys):
    session = SessionBuilder()
    log_outcome(session, log_spawn(session, "Workflow"), runId="wf_1", taskId="w1")
    assert get_reasons(get_totals(capsys, session)) == {"missing_workflows": 1}
    session.log_user(build_notification("w1", "<agent_count>24</agent_count>"))
    assert get_reasons(get_totals(capsys, session)) == {"missing_subagents": 24}
    path = session.get_agent_path("a1").parent / "workflows" / "wf_1" / "agent-a1.jsonl"
    log_agent_file(session, build_agent_replies(), path)
    assert get_reasons(get_totals(capsys, session)) == {}


def test_a_teammate_is_not_a_missing_subagent(capsys):
    session = SessionBuilder()
    log_outcome(session, log_spawn(session), agentId="checker@shop", status="teammate_spawned")
    assert get_reasons(get_totals(capsys, session)) == {}


@pytest.mark.parametrize("has_file", [False, True])
@pytest.mark.parametrize("final_tokens", [31_060, 35_000])
def test_calls_in_progress_lines_count_once(capsys, has_file, final_tokens):
    session = SessionBuilder(version="2.1.38")
    spawn = log_spawn(session, "Task")
    replies = build_agent_replies()
    for reply in replies:
        log_progress(session, spawn, reply)
    if has_file:
        log_agent_file(session, replies)
    log_outcome(session, spawn, agentId="a1", totalTokens=final_tokens)
    totals = get_totals(capsys, session)
    assert totals["calls"] == 4
    assert totals["input_tokens"] == 101_100
    lacks_last_call = final_tokens == 35_000 and not has_file
    assert totals["is_lower_bound"] == lacks_last_call
    (agent,) = session.report().agents
    assert agent.agent_type == "Explore"
    assert agent.calls == 2
    assert agent.spawned_by_call == 1


def test_a_file_that_appears_later_replaces_the_progress_lines():
    session = SessionBuilder(version="2.1.38")
    spawn = log_spawn(session, "Task")
    replies = build_agent_replies()
    log_progress(session, spawn, replies[0])
    repository = SessionRepository(get_data_directory())
    live = repository.open(repository.catalog.find(session.id), is_live=True)
    live.refresh()
    assert live.analysis.compute_totals().calls == 2
    log_agent_file(session, replies)
    live.refresh()
    assert live.analysis.compute_totals() == session.report().totals
    assert live.analysis.compute_totals().calls == 3


def test_a_fork_neither_repeats_nor_misses_its_parents_subagent(capsys):
    parent = SessionBuilder(version="2.1.38")
    spawn = log_spawn(parent, "Task")
    replies = build_agent_replies()
    log_progress(parent, spawn, replies[0])
    log_agent_file(parent, replies)
    log_outcome(parent, spawn, agentId="a1", totalTokens=31_060)
    fork = SessionBuilder(FORK_ID, version="2.1.38")
    fork.time = parent.time + 100
    shutil.copy(parent.path, fork.path)
    fork.log_user("again")
    fork.log_reply()
    totals = run_cli_json(capsys, "stats")["totals"]
    assert totals["calls"] == 5
    assert totals["is_lower_bound"] is False
    assert fork.report().agents == []


def log_placeholder_replies(session, count):
    """Each reply is 1,050 tokens by the context's growth, and is logged as 1."""
    for index in range(count):
        session.log_user("more")
        tokens = make_usage(20_000 + 1050 * index, output=1)
        session.log_reply(make_reply([LONG_TEXT], tokens, stop_reason=None))


def test_placeholder_output_is_a_lower_bound_with_an_estimate(capsys):
    session = SessionBuilder(version="2.1.29")
    log_placeholder_replies(session, 3)
    totals = get_totals(capsys, session)
    (omission,) = totals["omissions"]
    assert totals["output_tokens"] == 3
    assert omission["reason"] == "placeholder_output"
    assert omission["count"] == 3
    assert omission["estimated_tokens"] == pytest.approx(3 * 1050, rel=0.1)
    assert omission["estimated_cost_usd"] == pytest.approx(omission["estimated_tokens"] * 15e-6)
    assert list(session.report().injections()) == []
    assert "measured by the API" not in run_cli(capsys, "stats")[1]


def test_a_finished_reply_without_a_stop_reason_is_exact(capsys):
    session = SessionBuilder(version="2.0.55")
    session.log_user("more")
    session.log_reply(make_reply([LONG_TEXT], make_usage(output=900), stop_reason=None))
    session.log_user("thanks")
    session.log_reply(make_reply(["Done."], make_usage(output=4), stop_reason=None))
    assert get_totals(capsys, session)["is_lower_bound"] is False


def test_a_capture_supplies_the_final_output_count(capsys):
    session = SessionBuilder(version="2.1.29")
    session.log_user("more")
    reply = session.call(
        [{"role": "user", "content": "more"}], make_reply([LONG_TEXT], make_usage(output=900))
    )
    session.log_reply(reply | {"stop_reason": None, "usage": make_usage(output=1)})
    totals = get_totals(capsys, session)
    assert totals["output_tokens"] == 900
    assert totals["is_lower_bound"] is False


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    values=st.lists(st.text(min_size=1, max_size=40), min_size=1, max_size=4),
    ensure_ascii=st.booleans(),
    reads_each_line=st.booleans(),
)
def test_a_replys_size_depends_only_on_its_content(tmp_path, values, ensure_ascii, reads_each_line):
    path = tmp_path / f"{uuid.uuid4()}.jsonl"
    path.touch()
    reader = UsageOnlyReader(path, None)
    for value in values:
        blocks = [{"type": "thinking", "thinking": value}, make_tool_use("Write", content=value)]
        message = make_reply(blocks, id="msg_1", stop_reason=None)
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps({"type": "assistant", "message": message}, ensure_ascii=ensure_ascii), file=file)
        if reads_each_line:
            reader.refresh()
    reader.refresh()
    (call,) = reader.transcript_data.conversations[0].calls
    character_count = sum(map(len, values))
    assert call.reply_size.text_characters == character_count
    assert call.reply_size.tool_input_characters == character_count + len("content") * len(values)
    assert call.reply_size.tool_call_count == len(values)


def log_compaction(session):
    session.log_user("go")
    session.log_reply(make_reply(tokens=make_usage(0, write=100_000)))
    session.log_line("system", subtype="compact_boundary", compactMetadata={"preTokens": 101_000})
    session.log_user("s" * 3800, isCompactSummary=True)
    session.log_reply(make_reply(tokens=make_usage(5000)))


def test_a_compaction_without_usage_is_estimated(capsys):
    session = SessionBuilder()
    log_compaction(session)
    (omission,) = get_totals(capsys, session)["omissions"]
    assert omission["reason"] == "unlogged_compactions"
    assert omission["estimated_cost_usd"] == pytest.approx(100_000 * 0.3e-6 + 1000 * 3e-6 + 1000 * 15e-6)


def test_the_clients_own_total_makes_the_sum_exact(capsys):
    session = SessionBuilder(version="2.1.330")
    log_outcome(session, log_spawn(session), agentId="a1", totalTokens=30_000)
    totals = {"claude-sonnet-4-6": {"inputTokens": 70_100, "outputTokens": 500}}
    session.log_line("cost-state", modelUsage=totals, timestamp=None)
    assert get_totals(capsys, session)["is_lower_bound"] is False
    assert [agent.calls for agent in session.report().agents] == [None]


def test_output_without_input_is_a_lower_bound(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_reply(make_reply(tokens=make_usage(0, output=40)))
    assert get_reasons(get_totals(capsys, session)) == {"unreported_input": 1}


def test_corrupt_lines_and_unknown_prices_make_a_lower_bound(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_reply()
    with session.path.open("a") as file:
        file.write('{"type": "assistant", "mess\n')
    session.log_user("again")
    session.log_reply(make_reply(model="an-unlisted-model"))
    assert get_reasons(get_totals(capsys, session)) == {"unpriced_calls": 1, "corrupt_lines": 1}


def test_omissions_outlive_the_transcript_and_survive_redaction(capsys, tmp_path, monkeypatch):
    session = SessionBuilder()
    log_placeholder_replies(session, 2)
    log_compaction(session)
    log_outcome(session, log_spawn(session), agentId="a1", resolvedModel=HAIKU, totalTokens=30_000)
    expected = get_totals(capsys, session)["omissions"]
    assert len(expected) == 3
    export = tmp_path / "shared.json"
    assert run_cli(capsys, "export", session.id, "-o", export)[0] == 0
    session.path.unlink()
    assert get_totals(capsys, session)["omissions"] == expected
    monkeypatch.setenv("CCPROXY_HOME", str(tmp_path / "other-home"))
    assert run_cli(capsys, "import", export)[0] == 0
    assert run_cli_json(capsys, "stats")["totals"]["omissions"] == expected


def test_a_range_has_only_its_own_omissions(capsys):
    session = SessionBuilder(version="2.1.29")
    log_placeholder_replies(session, 1)
    session.time += 86_400
    session.log_user("more")
    session.log_reply()
    stats = run_cli_json(capsys, "stats", "--by", "day", "--timezone", "UTC")
    assert [group["is_lower_bound"] for group in stats["groups"]] == [True, False]
    profile = run_cli_json(capsys, "profile", "--timezone", "UTC", "--since", "2026-12-02")
    assert profile["is_lower_bound"] is False


def test_a_session_without_a_call_names_its_client(capsys):
    SessionBuilder(version="2.1.330").log_user("go")
    (row,) = run_cli_json(capsys, "sessions")["sessions"]
    assert row["client_version"] == "2.1.330"
    assert row["state_detail"] == "The client ended in the middle of a turn."
    for command in ("cache", "profile", "report"):
        assert "No call has been made yet." in run_cli(capsys, command)[1]


@pytest.mark.parametrize(("has_file", "expected"), [(True, "never used"), (False, "not seen in use")])
def test_nothing_is_unused_for_certain_beside_a_missing_subagent(capsys, has_file, expected):
    session = SessionBuilder()
    listing = "\n".join(f"- skill-{index}: {LONG_TEXT[:1500]}" for index in range(5))
    session.log_attachment("skill_listing", content=listing, skillCount=5, isInitial=True)
    spawn = log_spawn(session)
    if has_file:
        log_agent_file(session, [make_reply()])
    log_outcome(session, spawn, agentId="a1")
    titles = [finding["title"] for finding in run_cli_json(capsys, "advise")["findings"]]
    assert any(expected in title for title in titles), titles


def test_a_total_that_adds_only_another_models_call_leaves_placeholders_missing(capsys):
    session = SessionBuilder(version="2.1.330")
    log_placeholder_replies(session, 1)
    totals = {
        "claude-sonnet-4-6": {"inputTokens": 20_000, "outputTokens": 1050},
        HAIKU: {"inputTokens": 300, "outputTokens": 10},
    }
    session.log_line("cost-state", modelUsage=totals, timestamp=None)
    totals = get_totals(capsys, session)
    assert totals["output_tokens"] == 11
    assert get_reasons(totals) == {"placeholder_output": 1}


def test_injections_are_incomplete_beside_a_missing_subagent(capsys):
    session = SessionBuilder(version="2.1.330")
    spawn = log_spawn(session)
    log_outcome(session, spawn, agentId="a1")
    assert run_cli(capsys, "report", session.id, "--max-injected", 1000)[0] == 1
    assert run_cli_json(capsys, "stats", "--injections")["injections"]["incomplete_sessions"] == 1
    log_agent_file(session, [make_reply()])
    assert run_cli(capsys, "report", session.id, "--max-injected", 1000)[0] == 0
    assert run_cli_json(capsys, "stats", "--injections")["injections"]["incomplete_sessions"] == 0


def test_a_subagent_with_an_unpriced_call_is_a_lower_bound():
    session = SessionBuilder()
    spawn = log_spawn(session)
    log_agent_file(session, [*build_agent_replies(), make_reply(model="an-unlisted-model")])
    log_outcome(session, spawn, agentId="a1")
    (agent,) = session.report().agents
    assert agent.is_lower_bound


def test_rows_stacks_and_live_messages_mark_a_lower_bound(capsys):
    session = SessionBuilder(version="2.1.29")
    log_placeholder_replies(session, 1)
    session.log_user("more")
    session.log_reply()
    for row_type in ("calls", "parts"):
        lines = run_cli(capsys, "export", "--format", "ndjson", "--rows", row_type)[1].splitlines()
        flags = {(row["message"], row["message_is_lower_bound"]) for row in map(json.loads, lines)}
        assert flags == {(1, True), (2, False)}
    assert "Not in the total: 1 reply's output" in run_cli(capsys, "profile", "--format", "folded")[2]
    repository = SessionRepository(get_data_directory())
    update = SessionTail(repository, repository.open_transcript(session.path, is_live=True)).update()
    assert [message.is_lower_bound for message in update.messages] == [True, False]


def test_a_call_that_is_captured_and_in_a_progress_line_counts_once(capsys):
    session = SessionBuilder(version="2.1.38")
    spawn = log_spawn(session)
    for reply in build_agent_replies():
        session.call([make_user_turn("Survey them.")], reply)
        log_progress(session, spawn, reply)
    log_outcome(session, spawn, agentId="a1", totalTokens=31_060)
    totals = get_totals(capsys, session)
    assert totals["calls"] == 4
    assert totals["is_lower_bound"] is False


@given(
    text=st.text(max_size=400),
    output_tokens=st.integers(1, 400),
    model=st.sampled_from([HAIKU, "claude-opus-5"]),
)
def test_a_reply_that_is_not_measured_is_never_a_placeholder(text, output_tokens, model):
    blocks = [
        LineBlock("thinking", thinking=Raw(json.dumps(text).encode())),
        LineBlock("tool_use", input=Raw(json.dumps({"content": text}, ensure_ascii=False).encode())),
    ]
    size = measure_reply(map(convert_line_block, blocks))
    call = Call(
        source="transcript", started=0, model=model, usage=Usage(output=output_tokens), reply_size=size
    )
    assert not (exceeds_any_estimate(blocks, output_tokens) and has_placeholder_output(call))
