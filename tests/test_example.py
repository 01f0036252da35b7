import json
import os
import re
import shlex
import time

import pytest

from ccproxy.cli import main
from ccproxy.client.session_variable import SESSION_ID_VARIABLE
from ccproxy.formats.content import parse_baseline
from ccproxy.paths import get_data_directory
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.report_loader import load_report
from ccproxy.store.full_export import FullExportReader
from tests.builders import run_cli, run_cli_json
from tests.make_example import (
    ADVISED_EXAMPLE_PATH,
    EXAMPLE_PATH,
    EXAMPLE_SESSION_ID,
    LOOP_SESSION_ID,
    PACKAGED_DIRECTORY,
    PLACEHOLDER_PREFIX,
    RETRY_COUNT,
    REVIEW_SESSION_ID,
)


def test_example_has_expected_injections_and_findings():
    report = load_report(str(EXAMPLE_PATH), get_data_directory())
    assert report.project == "/home/dev/shop"
    assert report.client_version == "2.1.71"
    assert report.source == "wire"
    diffs_by_message = [
        [injection for injection in message.injections if injection.kind == "file_change"]
        for message in report.messages
    ]
    assert [[injection.repeat for injection in message_diffs] for message_diffs in diffs_by_message] == [
        [],
        [False],
        [True],
        [True],
        [True],
        [],
    ]
    assert all(
        injection.tokens > 3000 and injection.in_transcript is False
        for message_diffs in diffs_by_message
        for injection in message_diffs
    )
    assert [(miss.message, miss.cause) for miss in report.cache_misses] == [(4, "history")]
    assert [(agent.message, agent.agent_type) for agent in report.agents] == [(3, "general-purpose")]
    assert {"release", "price-check"} <= {
        skill.name for injection in report.injections() for skill in injection.skills
    }
    assert "other" not in {injection.kind for injection in report.injections()}
    assert all(abs(call.unexplained_tokens) < call.context_tokens / 20 for call in report.calls())
    assert report.findings


def test_opening_example_adds_no_session(capsys):
    exit_code, stdout, stderr = run_cli(capsys, "report", EXAMPLE_PATH)
    assert exit_code == 0
    assert stderr == ""
    assert "谁调用" in stdout
    assert "cart.py diff" in stdout
    assert SessionCatalog(get_data_directory()).list_sessions() == []


def test_advised_read_saves_predicted_amount():
    before, after = (
        load_report(str(path), get_data_directory()) for path in (EXAMPLE_PATH, ADVISED_EXAMPLE_PATH)
    )
    (read_action,) = (action for action in before.findings[0].actions if action.type == "read")
    assert before.totals.cost_usd - after.totals.cost_usd == pytest.approx(read_action.saving_usd, rel=0.1)


@pytest.mark.parametrize(
    "command", ["report", "profile", "files", "cache", "watch", "show --message 1", "show --message 2"]
)
def test_no_command_prints_a_placeholder(capsys, command):
    exit_code, stdout, stderr = run_cli(capsys, *command.split(), EXAMPLE_PATH)
    assert exit_code == 0
    assert stderr == ""
    assert "5ca1ab1e" in stdout
    assert "placeholder" not in stdout


@pytest.mark.parametrize("path", sorted(PACKAGED_DIRECTORY.glob("*.ccproxy")), ids=lambda path: path.name)
def test_example_contains_no_client_prompt_or_scratch_path(tmp_path, path):
    export = FullExportReader(path)
    texts = [(tmp_path / transcript.path).read_bytes() for transcript in export.extract_transcripts(tmp_path)]
    for exchange in export.read_exchanges():
        baseline = parse_baseline(json.loads(bytes(exchange.request)))
        descriptions = [json.loads(tool.definition)["description"] for tool in baseline.tools]
        assert all(
            re.fullmatch(re.escape(PLACEHOLDER_PREFIX) + r"( text)+\]", text)
            for text in (*baseline.system, *descriptions)
        )
        texts += [bytes(exchange.request), exchange.response]
    assert not any(b"/tmp" in text for text in texts)
    assert path.stat().st_size < 100_000


def test_files_offers_no_remedy_for_a_single_past_diff(capsys):
    stdout = run_cli(capsys, "files", ADVISED_EXAMPLE_PATH)[1]
    assert "never repeated" in stdout
    assert "Does a Read stop it?" not in stdout


@pytest.mark.parametrize("path", [EXAMPLE_PATH, ADVISED_EXAMPLE_PATH])
def test_packaged_copy_equals_the_file_in_captures(path):
    assert (PACKAGED_DIRECTORY / path.name).read_bytes() == path.read_bytes()


def test_example_flag_neither_reads_nor_changes_the_history(capsys, monkeypatch, tmp_path):
    run_cli(capsys, "import", EXAMPLE_PATH)
    monkeypatch.setenv(SESSION_ID_VARIABLE, EXAMPLE_SESSION_ID)
    original_environment = dict(os.environ)
    original_files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert run_cli_json(capsys, "--example", "report")["session_id"] == LOOP_SESSION_ID
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == original_files
    assert dict(os.environ) == original_environment
    assert "--example" not in run_cli(capsys, "report")[1]


def test_example_flag_excludes_the_sessions_of_the_user(capsys, monkeypatch, tmp_path):
    projects_directory = tmp_path / "claude" / "projects"
    export = FullExportReader(EXAMPLE_PATH)
    export.session_id = "own-session"
    export.extract_transcripts(projects_directory)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(projects_directory.parent))
    assert "own-session" in run_cli(capsys, "sessions", "--json")[1]
    assert "own-session" not in run_cli(capsys, "--example", "sessions", "--json")[1]


@pytest.mark.parametrize("day_count", [1, 3000])
def test_quota_shows_the_last_window_on_any_later_date(capsys, monkeypatch, day_count):
    exchanges = FullExportReader(PACKAGED_DIRECTORY / "example-loop.ccproxy").read_exchanges()
    now = next(exchanges).envelope.started + day_count * 86400
    monkeypatch.setattr(time, "time", lambda: now)
    stdout = run_cli(capsys, "--example", "quota")[1]
    assert "No window is open." in stdout
    assert re.findall(r"% +(\w{8})  shop  message 1", stdout) == [LOOP_SESSION_ID[:8], REVIEW_SESSION_ID[:8]]
    assert "The limit was hit" in stdout


def test_suggested_command_opens_the_looping_subagent(capsys):
    stdout = run_cli(capsys, "--example", "report")[1]
    command = re.search(r"ccproxy (--example report \w+ --agent \w+)", stdout)[1]
    exit_code, stdout, _ = run_cli(capsys, *shlex.split(command))
    assert exit_code == 0
    assert f"{RETRY_COUNT}× Bash" in stdout


def test_advise_finds_the_loop(capsys):
    finding = run_cli_json(capsys, "--example", "advise")["findings"][0]
    assert [action["code"] for action in finding["actions"]] == ["stop_retrying"]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("--example", "needs one of these commands: profile"),
        ("--example prune", "needs one of these commands: profile"),
        ("quota --example", "ccproxy --example quota"),
    ],
)
def test_misplaced_example_flag_is_a_usage_error(capsys, arguments, expected_error):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert expected_error in capsys.readouterr().err
