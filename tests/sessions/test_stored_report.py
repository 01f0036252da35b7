"""A stored report needs no analysis, and always equals the report that an analysis would give."""

import json
import os
import random
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from ccproxy import api
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.paths import CACHE_DIRECTORY_NAME, CHECKPOINT_DIRECTORY_NAME, get_data_directory
from ccproxy.sessions import advice_environment, stored_report
from ccproxy.sessions.indexer import SessionIndexer
from tests.builders import SessionBuilder, make_reply, make_tool_result, make_tool_use, make_usage, run_cli
from tests.cached_session_builder import (
    CachedSessionBuilder,
    make_hook_output,
    make_read_step,
    make_skill_listing,
)
from tests.sessions.history_model import GATEWAYS, SESSION_OPERATIONS, HistoryModel

OTHER_SESSION_ID = "ffffffff-0000-4000-8000-000000000001"


@pytest.fixture(autouse=True)
def store_short_sessions(monkeypatch):
    monkeypatch.setattr(stored_report, "MIN_CALL_COUNT", 1)


def list_stored_reports():
    return list((get_data_directory() / CACHE_DIRECTORY_NAME / CHECKPOINT_DIRECTORY_NAME).glob("*.report-*"))


def analyze_report(session_id, **options):
    for path in list_stored_reports():
        path.unlink()
    return api.report(session_id, **options)


def forbid_analysis(monkeypatch):
    monkeypatch.setattr(SessionAnalysis, "__init__", Mock(side_effect=AssertionError))


def create_logged_session():
    session_model = HistoryModel("none").add()
    session_model.is_captured = False
    for _ in range(3):
        session_model.send_prompt_with_diff()
    return session_model


def log_subagent_session():
    session = SessionBuilder()
    spawn = make_tool_use("Agent", subagent_type="scout", prompt="Find the total.")
    agent_fields = {"path": session.get_agent_path("a1"), "isSidechain": True}
    session.log_user("go")
    session.log_reply(make_reply([spawn]))
    session.log_user("Find the total.", **agent_fields)
    session.log_reply(make_reply(["It is 7."], make_usage(uncached=0)), **agent_fields)
    session.log_user(make_tool_result(spawn, "It is 7."), toolUseResult={"agentId": "a1"})
    session.log_reply()


def list_finding_kinds(session_id):
    return {finding.kind for finding in api.report(session_id).findings}


def log_skill_use(name):
    session = SessionBuilder(OTHER_SESSION_ID)
    session.log_user("go")
    session.log_reply(make_reply([make_tool_use("Skill", skill=name)]))
    # This makes it the latest session.
    os.utime(session.path, (0, session.time + 365 * 86400))


@pytest.mark.parametrize(
    "command", ["report", "report --json", "report --message 2 --json", "show", "files --json", "cache"]
)
def test_repeat_needs_no_analysis(capsys, monkeypatch, command):
    create_logged_session()
    expected_output = run_cli(capsys, *command.split())
    assert expected_output[0] == 0
    forbid_analysis(monkeypatch)
    assert run_cli(capsys, *command.split()) == expected_output


@pytest.mark.parametrize("options", ["--agent a1 --json", "--message 1 --json"])
def test_agent_detail_needs_no_analysis(capsys, monkeypatch, options):
    log_subagent_session()
    expected_output = run_cli(capsys, "report", *options.split())
    assert "Find the total." in expected_output[1]
    assert "unreported_input" in expected_output[1]
    forbid_analysis(monkeypatch)
    assert run_cli(capsys, "report", *options.split()) == expected_output


def test_quota_report_needs_no_analysis(capsys, monkeypatch):
    builder = CachedSessionBuilder()
    for _ in range(4):
        builder.send_prompt(make_read_step(count=1000), injected=[make_hook_output()])
    expected_output = run_cli(capsys, "report", "--unit", "quota", "--json")
    report = json.loads(expected_output[1])
    assert report["totals"]["injected_quota_use"]["units"] > 0
    assert report["findings"][0]["saving_quota_use"]
    forbid_analysis(monkeypatch)
    assert run_cli(capsys, "report", "--unit", "quota", "--json") == expected_output


@pytest.mark.parametrize("options", [[], ["--redact"]])
def test_page_needs_no_analysis(capsys, monkeypatch, tmp_path, options):
    log_subagent_session()
    run_cli(capsys, "report", "--html", tmp_path / "first.html", *options)
    forbid_analysis(monkeypatch)
    run_cli(capsys, "report", "--html", tmp_path / "second.html", *options)
    page = (tmp_path / "second.html").read_text("utf-8")
    assert ("Find the total." in page) == (not options)
    # Each redaction has its own pseudonyms.
    if not options:
        assert page == (tmp_path / "first.html").read_text("utf-8")


@pytest.mark.parametrize("seed", range(4))
def test_stored_reports_follow_a_changing_history(capsys, seed):
    generator = random.Random(seed)
    history = HistoryModel(GATEWAYS[seed % len(GATEWAYS)], scan=lambda: run_cli(capsys, "stats"))
    for _ in range(8):
        history.apply_operation(generator.randrange(2), generator.choice(SESSION_OPERATIONS))
        session_ids = [session_model.session.id for session_model in history.sessions]
        reports = list(map(api.report, session_ids))
        details = [api.report(report.session_id, message=len(report.messages)) for report in reports]
        assert details == [analyze_report(item.session_id, message=len(item.messages)) for item in reports]
        assert reports == list(map(analyze_report, session_ids))
        for session_id in session_ids:
            api.report(session_id)


def test_calls_that_become_copies_are_not_counted():
    session_model = create_logged_session()
    session_model.branch()
    fork_id = session_model.model.sessions[-1].session.id
    path = session_model.session.path
    hidden_path = path.rename(path.with_suffix(".hidden"))
    assert api.report(fork_id).totals.calls == 4
    hidden_path.rename(path)
    assert api.report(fork_id).totals.calls == 1


def test_installed_skill_changes_the_report():
    session = SessionBuilder()
    session.log_user("go")
    session.log_attachment("skill_listing", content="- ship: Ships it.")
    session.log_reply(make_reply(tokens=make_usage(6000)))
    initial_report = api.report(session.id)
    skill_directory = Path(os.environ["CLAUDE_CONFIG_DIR"], "skills", "ship")
    skill_directory.mkdir(parents=True)
    (skill_directory / "SKILL.md").touch()
    assert api.report(session.id) != initial_report


def test_findings_follow_settings_and_other_sessions(monkeypatch):
    builder = CachedSessionBuilder(day=30)
    builder.send_prompt(make_read_step(count=1000), injected=[make_skill_listing("ship", size=200)])
    session_id = builder.session.id
    assert "unused_skills" in list_finding_kinds(session_id)
    forbid_analysis(monkeypatch)
    settings_path = Path(os.environ["CLAUDE_CONFIG_DIR"], "settings.json")
    settings_path.parent.mkdir(parents=True, exist_ok=True)
    settings_path.write_text(json.dumps({"skillOverrides": {"ship": "off"}}))
    assert "unused_skills" not in list_finding_kinds(session_id)
    settings_path.unlink()
    assert "unused_skills" in list_finding_kinds(session_id)
    log_skill_use("ship")
    assert "unused_skills" not in list_finding_kinds(session_id)


def test_next_call_follows_the_clock(monkeypatch):
    session_id = CachedSessionBuilder().send_prompt().session.id
    expires_at = api.report(session_id).next.cache_expires_at
    forbid_analysis(monkeypatch)
    monkeypatch.setattr(time, "time", lambda: expires_at - 1)
    assert api.report(session_id).next.is_cache_warm
    monkeypatch.setattr(time, "time", lambda: expires_at + 1)
    assert not api.report(session_id).next.is_cache_warm


def test_stored_report_is_private_and_removed_with_transcript(capsys):
    session = create_logged_session().session
    api.report(session.id)
    (path,) = list_stored_reports()
    assert b"cart.py" in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    content = path.read_bytes()
    session.path.unlink()
    log_skill_use("ship")
    for arguments in (("report", session.id), ("report", OTHER_SESSION_ID), ("stats",)):
        path.write_bytes(content)
        assert "cart.py" not in run_cli(capsys, *arguments)[1]
        assert not path.exists()


def test_quota_changes_are_attributed_on_each_use(capsys, monkeypatch):
    example_paths = Path(api.__file__).with_name("example").glob("*.ccproxy")
    run_cli(capsys, "import", *map(str, example_paths))
    session_ids = [row.session_id for row in api.sessions()]
    expected_reports = list(map(api.report, session_ids))
    assert any(message.quota for report in expected_reports for message in report.messages)
    forbid_analysis(monkeypatch)
    assert list(map(api.report, session_ids)) == expected_reports


def test_corrupt_report_is_replaced():
    session = create_logged_session().session
    expected_report = api.report(session.id)
    (path,) = list_stored_reports()
    path.write_bytes(path.read_bytes().replace(b"cart.py", b"cart.px"))
    assert api.report(session.id) == expected_report


def test_deleted_archive_is_written_again():
    session = create_logged_session().session
    api.report(session.id)
    (get_data_directory() / "history.db").unlink()
    api.report(session.id)
    shutil.rmtree(session.path.parent)
    assert api.report(session.id).totals.calls == 3


def test_small_unused_extension_needs_no_history(monkeypatch):
    monkeypatch.setattr(advice_environment, "load_session_summaries", Mock(side_effect=AssertionError))
    builder = CachedSessionBuilder().send_prompt(injected=[make_skill_listing("ship", size=1)])
    assert "unused_skills" not in list_finding_kinds(builder.session.id)


def test_history_is_read_only_until_extension_is_used(monkeypatch):
    monkeypatch.setattr(advice_environment, "_FIRST_BATCH_SIZE", 1)
    builder = CachedSessionBuilder().send_prompt(injected=[make_skill_listing("ship", size=200)])
    log_skill_use("ship")
    read_ids = []
    load_sessions = SessionIndexer.load_sessions

    def record_ids(indexer, entries):
        read_ids.extend(entry.session_id for entry in entries)
        return load_sessions(indexer, entries)

    monkeypatch.setattr(SessionIndexer, "load_sessions", record_ids)
    assert "unused_skills" not in list_finding_kinds(builder.session.id)
    assert read_ids == [OTHER_SESSION_ID]
