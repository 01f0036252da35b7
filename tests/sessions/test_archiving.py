"""When the client deletes a transcript, its metrics stay in the archive and its text does not."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ccproxy.models import Usage
from ccproxy.paths import get_data_directory
from ccproxy.store import transcript_archive, transcript_metrics
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_assistant_turn,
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

PINNED_METRICS_PATH = Path(__file__).with_name("figures-1.zst")


def log_conversation(session):
    """Log a conversation in which each text has a word that must not be archived."""
    session.log_user("Stock the marzipan.")
    spawn = make_tool_use(
        "Agent", subagent_type="scout", prompt="Find marzipan.", description="marzipan hunt"
    )
    session.log_reply(make_reply(["Marzipan, then.", spawn], make_usage(100, 2000, 300, 400, 50)))
    session.log_user("Find marzipan.", path=session.get_agent_path("a1"))
    session.log_reply(path=session.get_agent_path("a1"))
    session.log_user(make_tool_result(spawn, "No marzipan."), toolUseResult={"agentId": "a1"})
    session.log_error("API Error: out of marzipan")
    return session


def delete_transcripts(session):
    shutil.rmtree(session.path.parent)


@pytest.mark.parametrize("command", [("stats", "--injections"), ("sessions",), ("report",), ("profile",)])
def test_metrics_outlive_the_transcript_and_its_text_does_not(capsys, command):
    session = log_conversation(SessionBuilder())
    run_cli(capsys, *command)
    delete_transcripts(session)
    stats = run_cli_json(capsys, "stats")
    (row,) = run_cli_json(capsys, "sessions")["sessions"]
    assert stats["totals"]["calls"] == 2
    assert stats["totals"]["cache_write_tokens"] == 700
    assert row["transcript_deleted"] is True
    assert row["first_prompt"] is None
    assert row["state"] == "dead"
    assert [(agent["agent_type"], agent["message"]) for agent in stats["subagents"]["agents"]] == [
        ("scout", 1)
    ]
    report = session.report()
    assert report.totals.cost_usd == pytest.approx(row["cost_usd"])
    assert report.totals.injected_tokens is None
    stored = b"".join(path.read_bytes() for path in get_data_directory().rglob("*") if path.is_file())
    with closing(sqlite3.connect(get_data_directory() / transcript_archive.FILE_NAME)) as db:
        stored += b"".join(
            transcript_metrics.zstd.decompress(data)
            for (data,) in db.execute("SELECT figures FROM transcripts")
        )
    assert b"arzipan" not in stored


def test_archived_metrics_are_removed_only_by_prune(capsys):
    session = log_conversation(SessionBuilder())
    run_cli(capsys, "stats")
    delete_transcripts(session)
    shutil.rmtree(get_data_directory() / "cache")
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 2
    assert "Only the metrics" in run_cli(capsys, "export", SESSION_ID, "--full")[2]
    assert "add --delete-metrics" in run_cli(capsys, "prune", SESSION_ID[:8])[2]
    (removed,) = run_cli_json(capsys, "prune", SESSION_ID[:8], "--delete-metrics")["sessions"]
    assert removed["session_id"] == SESSION_ID
    assert removed["archived_calls"] == 2
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 0


def test_archived_metrics_count_only_for_their_config_directory(capsys, monkeypatch):
    session = log_conversation(SessionBuilder())
    config_directory = os.environ["CLAUDE_CONFIG_DIR"]
    run_cli(capsys, "stats")
    delete_transcripts(session)
    for directory, calls in ((f"{config_directory}-other", 0), (config_directory, 2)):
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", directory)
        assert run_cli_json(capsys, "stats")["totals"]["calls"] == calls


def test_a_moved_transcript_is_not_archived_twice(capsys):
    session = log_conversation(SessionBuilder())
    before = run_cli_json(capsys, "stats")
    session.path.parent.rename(session.path.parent.with_name("-moved"))
    assert [run_cli_json(capsys, "stats") for _ in range(2)] == [before] * 2
    assert len(transcript_archive.TranscriptArchive(get_data_directory()).list_files()) == 2


def test_a_newer_format_is_rejected_and_not_modified(capsys, caplog):
    log_conversation(SessionBuilder())
    run_cli(capsys, "stats")
    path = get_data_directory() / transcript_archive.FILE_NAME
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {len(transcript_archive.MIGRATIONS) + 1}")
    stored = path.read_bytes()
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 2
    assert "newer ccproxy" in caplog.text
    assert path.read_bytes() == stored


def test_metrics_of_format_1_are_read_completely():
    transcript = transcript_metrics.unpack_transcript(PINNED_METRICS_PATH.read_bytes(), Path("gone.jsonl"))
    (main,) = transcript.conversations
    (call,) = main.calls
    assert transcript.cwd == "/shop"
    assert main.error == "API error"
    assert main.spawning_tool_ids.keys() == {"a1"}
    assert call.model == "claude-sonnet-4-6"
    assert call.usage == Usage(100, 2000, 300, 400, 50, 2800)
    assert call.prompt == main.prompts[0]
    assert call.delegations[0].agent_type == "scout"
    assert call.line == 2
    assert main.cost_states[0].by_model == {"claude-sonnet-4-6": Usage(7, output=9)}


def test_a_capture_keeps_its_prompts_when_its_transcript_is_deleted(capsys):
    session = SessionBuilder()
    messages = [make_user_turn(wrap_in_reminder(make_diff_text()), "one")]
    session.log_user("one")
    session.log_reply(session.call(messages))
    session.log_user("two")
    session.call([*messages, make_assistant_turn(), make_user_turn("two")], status=529)
    run_cli(capsys, "stats")
    delete_transcripts(session)
    report = session.report()
    assert [(message.prompt, len(message.calls)) for message in report.messages] == [("one", 1), ("two", 1)]
    assert report.transcript is None
    assert next(report.injections()).in_transcript is None


@pytest.mark.parametrize("has_new_call", [False, True])
def test_a_recreated_transcript_erases_no_archived_metrics(capsys, has_new_call):
    session = log_conversation(SessionBuilder())
    run_cli(capsys, "stats")
    session.path.write_text('{"type":"last-prompt"}\n')
    if has_new_call:
        session.log_user("on")
        session.log_reply()
    for _ in range(2):
        assert (
            run_cli_json(capsys, "stats")["totals"]["calls"]
            == session.report().totals.calls
            == 2 + has_new_call
        )


def test_archived_metrics_follow_a_moved_and_symlinked_config_directory(capsys):
    session = log_conversation(SessionBuilder())
    config_directory = Path(os.environ["CLAUDE_CONFIG_DIR"])
    log_conversation(SessionBuilder("4" * 8, slug="-stays"))
    run_cli(capsys, "stats")
    delete_transcripts(session)
    config_directory.symlink_to(config_directory.rename(config_directory.with_name("elsewhere")))
    assert [run_cli_json(capsys, "stats")["totals"]["calls"] for _ in range(2)] == [4, 4]


def test_an_imported_export_with_as_many_calls_replaces_archived_metrics(capsys, tmp_path):
    session = log_conversation(SessionBuilder())
    run_cli(capsys, "export", SESSION_ID, "-o", tmp_path / "export.json")
    delete_transcripts(session)
    run_cli(capsys, "import", tmp_path / "export.json")
    assert session.report().redacted is True
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 2


def test_a_full_export_reports_missing_calls(capsys, tmp_path):
    session = log_conversation(SessionBuilder())
    run_cli(capsys, "stats")
    session.get_agent_path("a1").unlink()
    assert "lacks 1 call" in run_cli(capsys, "export", SESSION_ID, "--full", "-o", tmp_path / "full")[2]
