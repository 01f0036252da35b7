"""A repeated query reads its stored result, and any changed input gives the result of a first run."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from ccproxy import api
from ccproxy.errors import CcproxyError
from ccproxy.paths import CACHE_DIRECTORY_NAME, get_data_directory
from ccproxy.queries import advice, session_list
from ccproxy.sessions.client_status import ClientStatus
from ccproxy.sessions.indexer import SessionIndexer
from ccproxy.store.disk_cache import encode_exactly
from ccproxy.store.transcript_archive import TranscriptArchive
from tests.builders import run_cli, run_cli_json
from tests.sessions.history_model import HistoryModel

COMMANDS = ["profile", "advise", "stats", "sessions"]


@pytest.fixture
def session_model():
    session_model = HistoryModel("none").add()
    session_model.is_captured = False
    for _ in range(5):
        session_model.send_prompt_with_diff()
    return session_model


def run_without_cache(capsys, *arguments):
    shutil.rmtree(get_data_directory() / CACHE_DIRECTORY_NAME)
    return run_cli_json(capsys, *arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_repeat_loads_no_session(capsys, monkeypatch, session_model, command):
    expected_output = run_cli(capsys, command, "--json")
    monkeypatch.setattr(SessionIndexer, "fill_all_sessions", Mock(side_effect=AssertionError))
    assert run_cli(capsys, command, "--json") == expected_output


@pytest.mark.parametrize("command", COMMANDS)
def test_new_call_changes_result(capsys, session_model, command):
    initial_result = run_cli_json(capsys, command)
    session_model.send_prompt()
    result = run_cli_json(capsys, command)
    assert result != initial_result
    assert result == run_without_cache(capsys, command)


def test_relative_project_follows_working_directory(capsys, monkeypatch, tmp_path, session_model):
    monkeypatch.chdir("/")
    assert run_cli_json(capsys, "profile", "--project", "./shop")["sessions"] == 1
    monkeypatch.chdir(tmp_path)
    assert run_cli_json(capsys, "profile", "--project", "./shop")["sessions"] == 0


def test_local_timezone_is_an_input(capsys, monkeypatch, session_model):
    results = []
    # Only the offsets differ.
    for zone in ("ABC-3", "ABC+3"):
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            results.append(run_cli_json(capsys, "stats", "--by", "hour"))
        time.tzset()
    assert results[0]["groups"] != results[1]["groups"]


def test_changed_settings_are_ranked_again(capsys, monkeypatch, session_model):
    rank_findings = Mock(wraps=advice.rank_findings)
    monkeypatch.setattr(advice, "rank_findings", rank_findings)
    run_cli(capsys, "advise")
    Path(os.environ["CLAUDE_CONFIG_DIR"], "settings.json").write_text(json.dumps({"model": "haiku"}))
    run_cli(capsys, "advise")
    run_cli(capsys, "advise")
    assert rank_findings.call_count == 2


def test_session_state_is_not_stored(capsys, monkeypatch, session_model):
    session_model.session.log_error()
    assert len(run_cli_json(capsys, "stats")["dead_sessions"]) == 1
    assert run_cli_json(capsys, "sessions")["sessions"][0]["state"] == "dead"
    statuses = {session_model.session.id: Mock(ClientStatus, status="busy")}
    monkeypatch.setattr(session_list, "read_client_statuses", lambda: statuses)
    assert run_cli_json(capsys, "stats")["dead_sessions"] == []
    assert run_cli_json(capsys, "sessions")["sessions"][0]["state"] == "working"


def test_failed_archive_write_is_retried(capsys, monkeypatch, session_model):
    save_profiles = Mock(side_effect=CcproxyError("The disk is full."))
    monkeypatch.setattr(TranscriptArchive, "save_profiles", save_profiles)
    run_cli(capsys, "profile")
    run_cli(capsys, "profile")
    assert save_profiles.call_count == 2


def test_stored_text_is_removed_with_transcript(capsys, session_model):
    run_cli(capsys, "profile")
    (index_path,) = (get_data_directory() / CACHE_DIRECTORY_NAME).glob("index-*.db")
    assert b"cart.py" in index_path.read_bytes()
    session_model.session.path.unlink()
    run_cli(capsys, "stats")
    assert b"cart.py" not in index_path.read_bytes()


@pytest.mark.parametrize(("value", "value_type"), [(1, float), ("\udcff", str), (1 << 70, int), ((), list)])
def test_value_that_would_change_is_not_encoded(value, value_type):
    assert encode_exactly(value, value_type) is None


def test_repeat_imports_no_parser_and_no_prices(session_model):
    script = "import sys; from ccproxy import api; api.profile(); api.stats(); print(*sys.modules)"
    api.profile()
    api.stats()
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "ccproxy.queries.stats" in modules
    assert "ccproxy.formats.transcript_parser" not in modules
    assert "ccproxy.pricing.prices" not in modules
