"""`stats` and `sessions`, with a test for each mistake that readers of transcripts have made."""

import json
import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from ccproxy.formats.usage_only_transcript import UsageOnlyReader
from ccproxy.paths import get_data_directory
from ccproxy.sessions import process_pool
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_diff_text,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)

OTHER_ID = "7c0ffee0-0000-4000-8000-000000000002"


@pytest.fixture
def stats(capsys):
    return lambda *arguments: run_cli_json(capsys, "stats", *arguments)


@pytest.fixture
def sessions(capsys):
    return lambda *arguments: run_cli_json(capsys, "sessions", *arguments)["sessions"]


def start_session(*args, **options):
    session = SessionBuilder(*args, **options)
    session.log_user("hello")
    return session


def test_lines_of_one_call_are_not_summed(stats):
    session = start_session()
    reply = make_reply(tokens=make_usage(100))
    for _ in range(3):
        session.log_reply(reply)
    output = stats()
    assert output["totals"]["calls"] == 1
    assert output["totals"]["input_tokens"] == 100
    assert output["line_sum"]["lines"] == 3
    assert output["line_sum"]["tokens"] == 315


def test_without_a_request_id_a_message_id_holds_within_its_session(stats):
    for session in (start_session(), start_session(OTHER_ID)):
        for _ in range(2):
            session.log_reply(make_reply(id="msg_same"), requestId=None)
    assert stats()["totals"]["calls"] == 2


def test_the_usage_with_the_most_output_is_used(stats):
    session = start_session()
    reply = make_reply()
    for output in (1, 300, 2):
        session.log_reply(reply | {"usage": make_usage(output=output)})
    assert stats()["totals"]["output_tokens"] == session.report().totals.output_tokens == 300


def test_a_call_logged_again_much_later_counts_once(stats):
    session = start_session()
    reply = make_reply()
    session.log_attachment("edited_text_file", filename="/a.py", snippet="1\ta")
    for message in (reply, None, None, None, None, None, reply | {"usage": make_usage(output=50)}):
        session.log_reply(message)
    output = stats("--injections")
    assert output["totals"]["calls"] == 6
    assert output["totals"]["output_tokens"] == 75
    assert output["injections"]["total"]["entries"] == 1


def test_an_unusual_tool_result_is_not_a_corrupt_line(stats):
    start_session().log_user(
        make_tool_result({"id": "t"}, "ok"), toolUseResult={"agentId": 3, "kind": [], "sent": True}
    )
    assert stats()["skipped_lines"] == 0


def test_history_copied_to_another_file_counts_once_and_for_the_original(stats, sessions):
    original = start_session()
    fork = start_session(OTHER_ID)
    reply = make_reply()
    for session in (original, fork):
        session.log_attachment("edited_text_file", filename="/a.py", snippet="1\ta")
        session.log_reply(reply)
    fork.log_user("more")
    fork.log_reply()
    output = stats("--injections")
    assert output["totals"]["calls"] == 2
    assert output["injections"]["total"]["entries"] == 1
    assert [row["calls"] for row in sessions()] == [1, 1]
    fork_report = fork.report()
    assert [(len(message.calls), message.injected_tokens) for message in fork_report.messages] == [
        (0, 0),
        (1, 0),
    ]
    assert fork_report.messages[1].carried_tokens == original.report().totals.injected_tokens > 0


def test_synthetic_lines_and_usage_inside_a_result_are_no_calls(stats):
    session = start_session()
    spawn = make_tool_use("Agent")
    session.log_reply(make_reply([spawn]))
    session.log_user(make_tool_result(spawn, "ok"), toolUseResult={"usage": make_usage(9999)})
    session.log_reply(make_reply(model="<synthetic>"))
    assert stats()["totals"]["calls"] == 1
    assert stats()["totals"]["input_tokens"] == 10


def test_subagents_are_found_in_every_layout(stats):
    session = start_session()
    spawn = make_tool_use("Agent", subagent_type="scout", description="look")
    spawning = make_reply([spawn])
    session.log_reply(spawning)
    session.log_reply(isSidechain=True)
    nested = session.get_agent_path("nested")
    workflow = nested.parent / "workflows" / "w1" / "agent-deep.jsonl"
    for path in (
        session.path.with_name("agent-flat.jsonl"),
        nested,
        workflow,
        workflow.with_name("journal.jsonl"),
    ):
        session.log_reply(make_reply(model="claude-haiku-4-5"), path=path, isSidechain=True)
    nested.with_suffix(".meta.json").write_text(json.dumps({"toolUseId": spawn["id"]}))
    output = stats()
    assert output["totals"]["sessions"] == 1
    assert output["totals"]["calls"] == 5
    assert output["subagents"]["count"] == 4
    (scout,) = (agent for agent in output["subagents"]["agents"] if agent["agent_type"])
    assert scout["model"] == "claude-haiku-4-5"
    assert scout["context_window"] == 200_000
    assert scout["spawned_by_request"] == f"req_{spawning['id']}"
    assert output["calls_per_turn"]["max"] == session.report().totals.calls == 5


def test_dead_means_no_real_reply_after_the_error(stats, sessions):
    dead = start_session()
    recovered = start_session(OTHER_ID)
    dead.log_error()
    dead.log_line("last-prompt")
    dead.log_reply(make_reply(model="<synthetic>"))
    recovered.log_error()
    recovered.log_reply()
    assert {row["session_id"]: row["state"] for row in sessions()} == {
        SESSION_ID: "dead",
        OTHER_ID: "finished",
    }
    assert [(row["session_id"], row["error"]) for row in stats()["dead_sessions"]] == [
        (SESSION_ID, "API Error: 529 Busy.")
    ]


def test_a_turn_starts_only_at_a_real_prompt(stats):
    session = start_session()
    read = make_tool_use("Read")
    session.log_reply(make_reply([read]))
    session.log_user(make_tool_result(read, "text"))
    session.log_user("A caveat.", isMeta=True)
    session.log_user("<command-name>/model</command-name>")
    session.log_user("<local-command-stdout>Set.</local-command-stdout>")
    session.log_user("[Request interrupted by user]")
    session.log_user("/compact")
    session.log_user("A task ended.", origin={"kind": "task-notification"})
    session.log_reply()
    assert stats()["calls_per_turn"]["turns"] == 1
    assert len(session.report().messages) == 1


def test_a_lone_surrogate_a_null_field_and_spaces_drop_no_line(stats):
    session = start_session()
    session.log_reply(make_reply(["cut \ud83d"]))
    session.log_reply(
        make_reply(tokens=make_usage() | {"cache_read_input_tokens": None, "cache_creation": None})
    )
    session.log_reply()
    session.path.write_text("".join(json.dumps(json.loads(line)) + "\n" for line in session.path.open()))
    assert stats()["totals"]["calls"] == 3
    assert stats()["skipped_lines"] == 0
    assert session.report().totals.calls == 3


def test_corrupt_lines_are_skipped_and_reported_and_a_partial_last_line_is_pending(capsys, stats):
    session = start_session()
    for corrupt_bytes in (b"\0" * 50 + b"\n", b'{"type":"assi', b'{"torn":'):
        session.log_reply()
        with session.path.open("ab") as file:
            file.write(corrupt_bytes)
    assert stats()["totals"]["calls"] == 3
    assert stats()["skipped_lines"] == 2
    for command in ("stats", "sessions", "report"):
        assert f"Skipped 2 corrupt lines in {session.path}: 3, 5" in run_cli(capsys, command)[2]


def test_files_are_streamed():
    session = start_session()
    read = make_tool_use("Read")
    for _ in range(200):
        session.log_user(make_tool_result(read, "x" * 100_000))
    tracemalloc.start()
    UsageOnlyReader(session.path, SESSION_ID).refresh()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < session.path.stat().st_size / 10


def test_the_project_is_the_lines_cwd_and_not_the_slug(stats, sessions):
    start_session(project="C:\\Users\\dev\\my-shop", slug="C--Users-dev-my-shop").log_reply()
    start_session(OTHER_ID, project="/srv/my/shop").log_reply()
    assert [row["project"] for row in sessions("--project", "my-shop")] == ["C:\\Users\\dev\\my-shop"]
    assert [group["name"] for group in stats("--project", "/srv", "--by", "project")["groups"]] == [
        "/srv/my/shop"
    ]


def test_a_missing_transcript_is_not_hidden_text(stats, sessions):
    session = SessionBuilder()
    session.call([make_user_turn(wrap_in_reminder(make_diff_text()), "hello")])
    assert next(session.report().injections()).in_transcript is None
    assert stats()["totals"]["calls"] == 1
    assert sessions()[0]["first_prompt"] == "hello"


def test_days_are_in_one_stated_zone(stats):
    start_session().log_reply()  # At 09:00 UTC.
    for timezone, day in (("UTC", "2026-12-01"), ("Pacific/Honolulu", "2026-11-30")):
        output = stats("--by", "day", "--timezone", timezone, "--since", day, "--until", day)
        assert output["timezone"] == timezone
        assert [group["name"] for group in output["groups"]] == [day]
    assert stats("--timezone", "UTC", "--until", "2026-11-30")["totals"]["sessions"] == 0


def test_captured_calls_add_only_what_the_transcript_lacks(stats):
    session = start_session()
    session.log_reply(session.call([make_user_turn("hello")]))
    session.call([make_user_turn("a title for: hello")], tools=[])
    session.call([make_user_turn("hello")], status=529)
    assert stats()["totals"]["calls"] == 2
    assert stats()["calls_per_turn"]["max"] == 2


def test_cold_rebuilds_agree_with_the_cache_command(capsys, stats):
    session = start_session()
    for pause in (0, 400, 10):
        session.time += pause
        session.log_user("on")
        session.log_reply(make_reply(tokens=make_usage(0, write=20_000)))
    output = stats()
    assert output["cold_rebuilds"]["calls"] == 1
    assert output["cache_misses"]["calls"] == 2
    assert output["cache_misses"]["extra_cost_usd"] == pytest.approx(
        run_cli_json(capsys, "cache")["totals"]["extra_cost_usd"]
    )


def test_the_index_and_the_pool_change_no_result(stats, monkeypatch):
    session = start_session()
    session.log_reply()
    start_session(OTHER_ID).log_reply()
    stats("--injections")
    session.log_attachment("edited_text_file", filename="/a.py", snippet="1\ta")
    session.log_reply()
    indexed = stats("--injections")
    shutil.rmtree(get_data_directory())
    monkeypatch.setattr(process_pool, "_BATCH_BYTES", 1)
    monkeypatch.setattr(process_pool, "_MIN_FORK_BYTES", 1)
    monkeypatch.setattr(process_pool, "_MIN_SPAWN_BYTES", 1)
    assert stats("--injections") == indexed
    assert indexed["totals"]["calls"] == 3
    assert indexed["injections"]["by_file"][0]["name"] == "/a.py"


def test_an_empty_history_reports_the_searched_directory(capsys):
    for command, expected in (("stats", 0), ("sessions", 0), ("report", 1)):
        code, _, err = run_cli(capsys, command)
        assert code == expected
        assert os.environ["CLAUDE_CONFIG_DIR"] in err


def write_status(pid, **fields):
    directory = Path(os.environ["CLAUDE_CONFIG_DIR"]) / "sessions"
    directory.mkdir(exist_ok=True)
    status = {"pid": pid, "sessionId": SESSION_ID, "startedAt": time.time() * 1000} | fields
    (directory / "1.json").write_text(json.dumps(status))


@pytest.mark.parametrize(("status", "state"), [("waiting", "waiting"), ("busy", "working"), ("idle", "idle")])
def test_a_status_file_counts_only_while_its_process_lives(sessions, status, state):
    start_session().log_reply(make_reply([make_tool_use("Bash")]))
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as client:
        write_status(client.pid, status=status)
        assert sessions()[0]["state"] == state
        write_status(client.pid, status=status, startedAt=1000)
        assert sessions()[0]["state"] == "finished"
        write_status(client.pid, status=status)
        client.communicate(b"\n")
    assert sessions()[0]["state"] == "finished"


def test_an_old_client_cannot_say_whether_it_waits(capsys, sessions):
    start_session(version="2.1.71").log_reply(make_reply([make_tool_use("Bash")]))
    assert sessions()[0]["state"] == "unknown"
    assert "writes no status file" in run_cli(capsys, "sessions")[1]


def test_captured_usage_overrides_transcript_usage(stats):
    session = start_session()
    reply = session.call([make_user_turn("hello")], make_reply(tokens=make_usage(output=9000)))
    session.log_reply(reply | {"usage": make_usage(output=1)}, requestId=None)
    totals = stats()["totals"]
    assert totals["calls"] == 1
    assert totals["output_tokens"] == 9000
    assert stats()["line_sum"]["lines"] == 1


def test_a_capture_distinguishes_calls_that_a_gateway_gave_one_id(stats):
    session = start_session()
    for input_tokens in (1000, 90_000):
        reply = make_reply(tokens=make_usage(input_tokens), id="msg_same")
        session.log_reply(
            session.call([make_user_turn("hello")], reply, response_headers={"request-id": ""}),
            requestId=None,
        )
    assert stats()["totals"]["input_tokens"] == 91_000


def test_a_call_without_usage_is_unpriced(stats):
    start_session().log_reply(make_reply() | {"usage": None})
    totals = stats()["totals"]
    assert totals["calls"] == 1
    assert totals["unpriced_calls"] == 1
    assert totals["cost_usd"] is None


def test_the_latest_of_a_sessions_two_files_gives_its_state(sessions):
    start_session().log_error()
    moved = SessionBuilder(slug="-elsewhere")
    moved.time += 100
    moved.log_user("again")
    moved.log_reply()
    assert sessions()[0]["state"] == "finished"
    assert moved.report().error is None


def test_goal_is_a_prompt_although_it_has_local_output():
    session = SessionBuilder()
    session.log_user("<command-name>/goal</command-name><command-args>pass the tests</command-args>")
    session.log_user("<local-command-stdout>Goal set: pass the tests</local-command-stdout>")
    session.log_user("The client's instruction.", isMeta=True)
    session.log_reply()
    session.log_user("<command-name>/goal</command-name><command-args>clear</command-args>")
    session.log_user("<local-command-stdout>Cleared.</local-command-stdout>")
    session.log_user("A task ended.", origin={"kind": "task-notification"})
    session.log_reply()
    assert [message.prompt for message in session.report().messages] == ["/goal pass the tests"]
