"""Inside a Claude Code session, that session is the default."""

import time

import pytest

from ccproxy import api
from ccproxy.live.poller import create_poller
from ccproxy.paths import get_data_directory
from tests.builders import (
    SessionBuilder,
    make_diff_text,
    make_text_block,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)

ENCLOSING_SESSION_ID = "1" * 8
LATEST_SESSION_ID = "2" * 8


@pytest.fixture(autouse=True)
def two_sessions(tmp_path, monkeypatch):
    """Capture two sessions. Only the enclosing session has an injection."""
    monkeypatch.chdir(tmp_path)
    system = [make_text_block(f"Working directory: {tmp_path}")]
    SessionBuilder(ENCLOSING_SESSION_ID).call(
        [make_user_turn(wrap_in_reminder(make_diff_text()), "go")], system=system
    )
    latest = SessionBuilder(LATEST_SESSION_ID)
    latest.time += 100
    latest.call([make_user_turn("go")], system=system)
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", ENCLOSING_SESSION_ID)


@pytest.mark.parametrize("command", ["report", "files", "cache", "show"])
def test_commands_default_to_the_enclosing_session(capsys, command):
    assert run_cli_json(capsys, command) == run_cli_json(capsys, command, ENCLOSING_SESSION_ID)
    assert run_cli_json(capsys, command) != run_cli_json(capsys, command, LATEST_SESSION_ID)


def test_export_watch_and_api_default_to_the_enclosing_session(capsys):
    assert "ccproxy-11111111.ccproxy" in run_cli(capsys, "export", "--full")[2]
    assert (
        create_poller(None, get_data_directory()).poll(time.time()).report.session_id == ENCLOSING_SESSION_ID
    )
    assert api.report().session_id == ENCLOSING_SESSION_ID


def test_limit_applies_to_the_enclosing_session(capsys, monkeypatch):
    assert run_cli(capsys, "report", "--max-injected", 0)[0] == 3
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "")
    assert run_cli(capsys, "report", "--max-injected", 0)[0] == 0


def test_unknown_enclosing_session_is_reported_and_fails_the_limit(capsys, caplog, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "33333333")
    assert run_cli_json(capsys, "report")["session_id"] == LATEST_SESSION_ID
    assert "CLAUDE_CODE_SESSION_ID names session 33333333" in caplog.text
    exit_code, _, stderr = run_cli(capsys, "report", "--max-injected", 0)
    assert exit_code == 1
    assert "names session 33333333" in stderr
