"""Pruning removes text. Only an explicit request removes metrics."""

import os
import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from ccproxy.paths import get_data_directory
from ccproxy.store import transcript_archive, transcript_metrics
from ccproxy.store.capture_reader import CaptureReader
from tests.builders import (
    SESSION_ID,
    START_TIME,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)
from tests.capture_formats import make_sample_calls, write_trace_log
from tests.make_example import EXAMPLE_PATH

PRUNE_ALL = ("prune", "--older-than", "0h")


def capture_session():
    """Capture two messages with an injection, a subagent, a title request and a failed call."""
    session = SessionBuilder()
    system = [make_text_block("Working directory: /shop")]
    messages = [make_user_turn(wrap_in_reminder(make_diff_text()), "Stock the marzipan.")]
    spawn = make_tool_use(
        "Agent", subagent_type="scout", prompt="Find marzipan.", description="marzipan hunt"
    )
    session.call(messages, make_reply([spawn], make_usage(100, write=3000)), system=system)
    session.call([make_user_turn("Find marzipan.")], headers={"x-claude-code-agent-id": "a1"})
    messages += [make_assistant_turn(spawn), make_user_turn(make_tool_result(spawn, "No marzipan."))]
    session.call(messages, make_reply(tokens=make_usage(50, read=3000)), system=system)
    session.call(
        [make_user_turn("Name this: More marzipan.")], headers={"x-claude-code-request-class": "title"}
    )
    messages += [make_assistant_turn(), make_user_turn("More marzipan.")]
    session.call(messages, status=529, system=system)
    session.call(messages, make_reply(tokens=make_usage(50, write=3100)), system=system)
    return session


def get_totals(capsys):
    stats = run_cli_json(capsys, "stats", "--by", "project")
    totals = {name: stats[name] for name in ("totals", "groups", "cache_misses", "line_sum")}
    return totals | {name: stats["calls_per_turn"][name] for name in ("turns", "median", "p90")}


def summarize_calls(report):
    return [
        [(call.cost_usd, call.status, call.agent_id, call.side) for call in message.calls]
        for message in report.messages
    ]


def get_category_costs(capsys):
    return {part["name"]: part["cost_usd"] for part in run_cli_json(capsys, "profile")["tree"]}


def test_pruning_a_capture_keeps_its_calls_messages_agents_and_profile(capsys):
    session = capture_session()
    totals = get_totals(capsys)
    costs = get_category_costs(capsys)
    injections = run_cli_json(capsys, "stats", "--injections")["injections"]
    before = session.report()
    assert "6 captured calls" in run_cli(capsys, *PRUNE_ALL)[1]
    after = session.report()
    with closing(CaptureReader(get_data_directory())) as reader:
        assert reader.list_sessions() == []
    assert get_totals(capsys) == totals
    assert get_category_costs(capsys) == pytest.approx(costs)
    assert run_cli_json(capsys, "stats", "--injections")["injections"]["total"] == injections["total"]
    assert summarize_calls(after) == summarize_calls(before)
    assert [(agent.agent_type, agent.spawned_by_call) for agent in after.agents] == [("scout", 1)]
    assert after.totals.injected_tokens is None
    assert [caveat.code for caveat in after.caveats] == ["pruned"]


def test_the_archive_has_none_of_the_pruned_text(capsys):
    capture_session()
    run_cli(capsys, "profile")
    run_cli(capsys, *PRUNE_ALL)
    run_cli(capsys, "profile")
    stored = [path.read_bytes() for path in get_data_directory().rglob("*") if path.is_file()]
    with closing(sqlite3.connect(get_data_directory() / transcript_archive.FILE_NAME)) as db:
        rows = db.execute("SELECT figures FROM transcripts UNION ALL SELECT parts FROM profiles").fetchall()
    assert len(rows) == 2
    stored += [transcript_metrics.zstd.decompress(data) for (data,) in rows]
    assert b"arzipan" not in b"".join(stored)
    assert b"cart.py" not in b"".join(stored)


def test_a_transcript_supplies_the_text_of_a_pruned_capture(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet="1\ttotal = 0")
    reply = session.call([make_user_turn("go")], make_reply(tokens=make_usage(5000, output=900)))
    session.log_reply(reply | {"usage": make_usage(5000, output=1)})
    run_cli(capsys, "prune", SESSION_ID)
    report = session.report()
    assert report.totals.calls == 1
    assert report.totals.output_tokens == 900
    assert [message.prompt for message in report.messages] == ["go"]
    assert [injection.kind for injection in report.injections()] == ["file_change"]


def test_pruning_by_age_leaves_the_metrics_of_deleted_transcripts(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_reply()
    os.utime(session.path, (START_TIME, START_TIME))
    totals = get_totals(capsys)
    session.path.unlink()
    assert run_cli_json(capsys, *PRUNE_ALL)["sessions"] == []
    assert get_totals(capsys) == totals
    listing = run_cli(capsys, *PRUNE_ALL, "--delete-metrics", "--dry-run")[1]
    assert "1 archived call" in listing
    assert "Would remove the text and metrics of 1 session" in listing
    assert get_totals(capsys) == totals
    run_cli(capsys, *PRUNE_ALL, "--delete-metrics")
    assert get_totals(capsys)["totals"]["calls"] == 0


def test_deleting_metrics_leaves_those_of_another_config_directory(capsys, monkeypatch):
    session = SessionBuilder()
    session.log_reply()
    totals = get_totals(capsys)
    session.path.unlink()
    with monkeypatch.context() as patch:
        patch.setenv("CLAUDE_CONFIG_DIR", os.environ["CLAUDE_CONFIG_DIR"] + "-other")
        assert run_cli(capsys, *PRUNE_ALL, "--delete-metrics")[0] == 0
    assert get_totals(capsys) == totals


@pytest.mark.parametrize("is_other_config_directory", [False, True])
def test_a_session_resumed_without_the_proxy_is_not_idle(capsys, monkeypatch, is_other_config_directory):
    session = SessionBuilder()
    session.time = time.time() - 126 * 86400
    session.log_reply(session.call([make_user_turn("go")]))
    os.utime(session.path, (session.time, session.time))
    run_cli(capsys, "stats")
    if is_other_config_directory:
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", os.environ["CLAUDE_CONFIG_DIR"] + "-other")
    command = ("prune", "--older-than", "30d", "--dry-run")
    assert len(run_cli_json(capsys, *command)["sessions"]) == 1
    session.log_user("again")
    assert run_cli_json(capsys, *command)["sessions"] == []


def test_pruning_an_import_keeps_its_totals_and_importing_it_again_adds_none(capsys):
    run_cli(capsys, "import", EXAMPLE_PATH)
    totals = get_totals(capsys)
    for _ in range(2):
        assert "2 imported transcripts" in run_cli(capsys, *PRUNE_ALL)[1]
        assert list((get_data_directory() / "imported").rglob("*.jsonl")) == []
        assert get_totals(capsys) == totals
        run_cli(capsys, "import", EXAMPLE_PATH)
        assert get_totals(capsys) == totals


def test_a_pruned_call_that_another_tool_captured_too_counts_once(capsys, tmp_path):
    calls = make_sample_calls()
    write_trace_log(tmp_path / "first.jsonl", calls)
    run_cli(capsys, "import", tmp_path / "first.jsonl")
    run_cli(capsys, *PRUNE_ALL)
    for call in calls:
        call.started += 0.5
    write_trace_log(tmp_path / "second.jsonl", calls)
    run_cli(capsys, "import", tmp_path / "second.jsonl")
    assert SessionBuilder().report().totals.calls == len(calls)


def test_pruning_by_age_leaves_a_redacted_export(capsys, tmp_path):
    run_cli(capsys, "export", EXAMPLE_PATH, "-o", tmp_path / "redacted.json")
    run_cli(capsys, "import", tmp_path / "redacted.json")
    totals = get_totals(capsys)
    run_cli(capsys, *PRUNE_ALL)
    assert get_totals(capsys) == totals
    assert "a redacted export" in run_cli(capsys, *PRUNE_ALL, "--delete-metrics")[1]
    assert get_totals(capsys)["totals"]["calls"] == 0


def test_no_text_is_removed_unless_its_metrics_are_archived(capsys):
    capture_session()
    (get_data_directory() / transcript_archive.FILE_NAME).write_bytes(b"not a database" * 100)
    assert run_cli(capsys, *PRUNE_ALL)[0] == 1
    with closing(CaptureReader(get_data_directory())) as reader:
        assert [session.calls for session in reader.list_sessions()] == [6]


def test_an_archive_export_carries_every_kind_of_session(capsys, tmp_path):
    capture_session()
    run_cli(capsys, *PRUNE_ALL)
    run_cli(capsys, "import", EXAMPLE_PATH)
    sessions = [SessionBuilder(digit * 8, project=f"/project{digit}") for digit in "12"]
    for session in sessions:
        session.log_user("Stock the marzipan.")
        session.log_reply()
    costs = get_category_costs(capsys)
    sessions[0].path.unlink()
    totals = get_totals(capsys)
    export_path = tmp_path / "history.archive"
    assert "4 sessions" in run_cli(capsys, "export", "--archive", "-o", export_path)[2]
    assert "nothing new" in run_cli(capsys, "import", export_path)[1]
    shutil.rmtree(get_data_directory())
    sessions[1].path.unlink()
    assert "added 4 archived sessions" in run_cli(capsys, "import", export_path)[1]
    assert "nothing new" in run_cli(capsys, "import", export_path)[1]
    assert get_totals(capsys) == totals
    assert get_category_costs(capsys) == pytest.approx(costs)


def test_an_archive_export_links_a_workflow_to_its_agents(capsys, tmp_path):
    session = SessionBuilder()
    workflow = make_tool_use("Workflow", script="run()")
    session.log_reply(make_reply([workflow]))
    session.log_user(make_tool_result(workflow, "Started."), toolUseResult={"runId": "wf_1", "taskId": "w1"})
    assert get_totals(capsys)["totals"]["is_lower_bound"]
    session.log_reply(path=session.get_agent_path("a1").parent / "workflows" / "wf_1" / "agent-a1.jsonl")
    run_cli(capsys, "export", "--archive", "-o", tmp_path / "history.archive")
    shutil.rmtree(session.path.parent)
    shutil.rmtree(get_data_directory())
    run_cli(capsys, "import", tmp_path / "history.archive")
    totals = get_totals(capsys)["totals"]
    assert totals["calls"] == 2
    assert totals["is_lower_bound"] is False


def test_a_later_archive_export_counts_no_call_or_line_twice(capsys, tmp_path):
    session = SessionBuilder()
    for number in range(2):
        session.log_user("go")
        session.log_reply()
        run_cli(capsys, "export", "--archive", SESSION_ID, "-o", tmp_path / f"{number}.archive")
    totals = get_totals(capsys)
    session.path.unlink()
    shutil.rmtree(get_data_directory())
    run_cli(capsys, "import", tmp_path / "0.archive", tmp_path / "1.archive")
    assert get_totals(capsys) == totals


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        (lambda data: data[:-9], "is corrupt"),
        (lambda data: data + b"more", "is corrupt"),
        (lambda data: data[:60] + bytes([data[60] ^ 1]) + data[61:], "is corrupt"),
        (lambda data: data.replace(b"export 1\n", b"export 1\r\n"), "is corrupt"),
        (lambda data: data.replace(b"export 1\n", b"export 2\n"), "newer ccproxy"),
    ],
)
def test_a_corrupt_archive_export_adds_nothing(capsys, tmp_path, change, expected_error):
    capture_session()
    export_path = tmp_path / "history.archive"
    run_cli(capsys, "export", "--archive", "-o", export_path)
    export_path.write_bytes(change(export_path.read_bytes()))
    shutil.rmtree(get_data_directory())
    code, _, err = run_cli(capsys, "import", export_path)
    assert code == 1
    assert expected_error in err
    assert not get_data_directory().exists()


@pytest.mark.parametrize("source", ["capture", "transcript"])
def test_values_that_need_text_are_unknown_without_it(capsys, tmp_path, source):
    if source == "capture":
        capture_session()
        run_cli(capsys, *PRUNE_ALL)
    else:
        session = SessionBuilder()
        session.log_user("go")
        session.log_reply()
        run_cli(capsys, "stats")
        session.path.unlink()
    run_cli(capsys, "export", "-o", tmp_path / "redacted.json")
    for session_ref in (SESSION_ID, tmp_path / "redacted.json"):
        report = run_cli_json(capsys, "report", session_ref)
        assert report["totals"]["carried_tokens"] is None
        assert {(row["typed_tokens"], row["carried_tokens"]) for row in report["messages"]} == {(None, None)}
    output = run_cli(capsys, "report")[1]
    assert re.search(r"1 \(not archived\) \d+ [\d.]+k? \? \? \? ", " ".join(output.split()))
    assert "See the text" not in output
    assert "? typed · ? injected · ? resent" in run_cli(capsys, "show", "--message", "1")[1]
    assert "Which files the model read or edited" in run_cli(capsys, "files")[1]
    assert run_cli(capsys, "report", "--html", tmp_path / "page.html")[0] == 0
    assert 'data-name="typed">0<' not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_files_says_that_its_list_is_partial_if_a_subagent_transcript_is_deleted(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet="1\ttotal = 0")
    session.log_reply()
    session.log_reply(path=session.get_agent_path("a1"))
    assert "There may be more" not in " ".join(run_cli(capsys, "files")[1].split())
    run_cli(capsys, "stats")
    session.get_agent_path("a1").unlink()
    assert "There may be more" in " ".join(run_cli(capsys, "files")[1].split())


def test_a_session_resumed_and_forked_after_a_prune_counts_each_call_once(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_reply(session.call([make_user_turn("go")]))
    run_cli(capsys, *PRUNE_ALL)
    fork = SessionBuilder("2" * 8)
    fork.time += 100
    fork.path.write_text(session.path.read_text().replace(SESSION_ID, "2" * 8))
    for resumed in (session, fork):
        resumed.log_user("again")
        resumed.log_reply(
            resumed.call([make_user_turn("go"), make_assistant_turn(), make_user_turn("again")])
        )
    totals = get_totals(capsys)
    assert totals["totals"]["calls"] == 3
    run_cli(capsys, *PRUNE_ALL)
    assert get_totals(capsys) == totals
    for resumed in (session, fork):
        resumed.path.unlink()
        assert get_totals(capsys) == totals


def test_pruned_costs_are_estimates_only_when_divided_by_trigger(capsys):
    capture_session()
    run_cli(capsys, *PRUNE_ALL)
    assert '"estimated"' not in run_cli(capsys, "profile", "--by", "model", "--json")[1]
    assert '"estimated"' in run_cli(capsys, "profile", "--by", "trigger", "--json")[1]
