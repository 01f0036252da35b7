"""Only content that the client sent is counted. `tests/integration/conftest.py` checks real clients."""

import os
from pathlib import Path

import pytest

from benchmarks import inputs
from ccproxy import api
from ccproxy.paths import get_data_directory
from tests import cached_session_builder
from tests.builders import run_cli
from tests.clients import ROOT, require_public_data
from tests.history_builder import build_work_session
from tests.overcount import find_overcounted_calls, load_reports
from tests.sessions.history_model import SESSION_OPERATIONS, HistoryModel


def assert_no_overcount(reports, min_call_count):
    assert sum(bool(call.context_tokens) for report in reports for call in report.calls()) >= min_call_count
    assert find_overcounted_calls(reports) == []


@pytest.mark.parametrize(("name", "call_count"), [("sessions", 1649), ("transcripts", 878)])
def test_public_transcripts(name, call_count):
    assert_no_overcount(load_reports(get_data_directory(), require_public_data(name)), call_count)


@pytest.mark.parametrize("name", ["wire", "later-models"])
def test_public_captures(capsys, tmp_path, name):
    assert run_cli(capsys, "import", *require_public_data(name).glob("*.jsonl"))[0] == 0
    assert_no_overcount(load_reports(get_data_directory(), tmp_path), 50)


def test_example_session():
    assert_no_overcount([api.report(str(ROOT / "captures" / "example.ccproxy"))], 5)


def test_benchmark_sessions(tmp_path):
    inputs.write_transcripts(tmp_path, seed=1, total_bytes=500_000, files=2)
    inputs.write_long_session(tmp_path, seed=2, calls=100, caches=True)
    assert_no_overcount(load_reports(get_data_directory(), tmp_path), 100)


def test_generated_sessions():
    build_work_session(0xA0000000, messages=5)
    builder = cached_session_builder.CachedSessionBuilder(tools=[cached_session_builder.make_mcp_tool("db")])
    builder.send_prompt(
        cached_session_builder.make_read_step(),
        cached_session_builder.make_shell_step(),
        injected=[
            cached_session_builder.make_skill_listing("ship"),
            cached_session_builder.make_hook_output(),
        ],
    )
    builder.pause(10).send_prompt(cached_session_builder.make_read_step(count=2000))
    history_model = HistoryModel("none", scan=lambda: None)
    for index, operation in enumerate(SESSION_OPERATIONS):
        history_model.apply_operation(index % 4, operation)
    assert_no_overcount(load_reports(get_data_directory(), Path(os.environ["CLAUDE_CONFIG_DIR"])), 20)
