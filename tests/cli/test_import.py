import codecs
import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from ccproxy.formats.imports import claude_tap
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.paths import get_data_directory
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from ccproxy.sessions.report_loader import load_report
from ccproxy.store.full_export import FullExportReader
from tests import capture_formats
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_reply,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
    summarize_injections,
)
from tests.capture_formats import (
    CANARY,
    WRITERS,
    make_sample_calls,
    read_data_directory_bytes,
    write_trace_log,
)
from tests.clients import get_client_command, require_public_data
from tests.make_example import EXAMPLE_PATH


def import_and_count_calls(capsys, *paths):
    return sum(file["calls_added"] for file in run_cli_json(capsys, "import", *paths)["files"])


def assert_sample_session_is_stored():
    report = load_report(SESSION_ID, get_data_directory())
    assert [message.prompt for message in report.messages] == ["修好 the totals", "thanks"]
    assert summarize_injections(report.messages[1]) == [("file_change", "/shop/cart.py", False)]
    assert [(call.status, call.context_tokens) for call in report.calls()] == [
        (200, 100),
        (401, None),
        (200, 150),
    ]
    assert all(call.request_id.startswith("req_msg_") and call.baseline_tokens for call in report.calls())


@pytest.mark.parametrize("write_capture", WRITERS)
def test_each_format_is_detected_and_credentials_are_removed(write_capture, tmp_path, capsys):
    directory = tmp_path / "in"
    directory.mkdir()
    write_capture(directory / "capture", make_sample_calls())
    assert CANARY.encode() in (directory / "capture").read_bytes()
    exit_code, stdout, stderr = run_cli(capsys, "import", directory)
    assert exit_code == 0
    assert stderr == ""
    assert "added 3 calls" in stdout
    assert_sample_session_is_stored()
    assert os.listdir(directory) == ["capture"]  # noqa: PTH208
    run_cli(capsys, "export", "--full", "-o", tmp_path / "full")
    exported = repr(list(FullExportReader(tmp_path / "full").read_exchanges()))
    exported += run_cli(capsys, "export", "--format", "ndjson", "--full")[1]
    assert "is no key" in exported
    assert CANARY not in exported
    assert CANARY.encode() not in read_data_directory_bytes()


@pytest.mark.parametrize("write_first_capture", WRITERS)
def test_call_is_stored_once_across_formats(write_first_capture, tmp_path, capsys):
    calls = make_sample_calls()
    write_first_capture(tmp_path / "first", calls)
    assert import_and_count_calls(capsys, tmp_path / "first") == 3
    for write_capture in WRITERS:
        write_capture(tmp_path / write_capture.__name__, calls)
        assert import_and_count_calls(capsys, tmp_path / write_capture.__name__) == 0
    assert_sample_session_is_stored()


def test_already_captured_call_is_not_added_even_if_logged_twice(tmp_path, capsys):
    calls = make_sample_calls()
    SessionBuilder().call(calls[0].body["messages"], calls[0].reply)
    write_trace_log(tmp_path / "log", calls + calls)
    assert import_and_count_calls(capsys, tmp_path / "log") == 2


def test_calls_with_reused_gateway_ids_are_all_imported(tmp_path, capsys):
    calls = make_sample_calls()[::2]
    calls[1].reply = calls[0].reply
    write_trace_log(tmp_path / "log", calls)
    assert [import_and_count_calls(capsys, tmp_path / "log") for _ in range(2)] == [2, 0]


def test_calls_without_response_are_distinguished_by_timestamp(tmp_path, capsys):
    for number, call in enumerate(make_sample_calls()[1:]):
        (tmp_path / f"{number}").write_text(
            json.dumps(capture_formats.make_trace_record(call) | {"response": None})
        )
    assert [import_and_count_calls(capsys, tmp_path / name) for name in "0101"] == [1, 1, 0, 0]
    assert {call.error for call in load_report(SESSION_ID, get_data_directory()).calls()} == {
        "no response was logged"
    }


def test_thread_start_can_be_imported_after_its_continuation(tmp_path, capsys):
    first_call = make_sample_calls()[0]
    session = SessionBuilder()
    session.time += 100
    thread = {"type": "continue", "previous_message_id": first_call.reply["id"]}
    session.call([make_user_turn("thanks")], make_reply(tokens=make_usage(150)), thread=thread)
    write_trace_log(tmp_path / "log", [first_call])
    assert import_and_count_calls(capsys, tmp_path / "log") == 1
    assert all(call.counted_tokens for call in session.report().calls())


@pytest.mark.parametrize(
    "write_capture", [write_trace_log, capture_formats.write_tap_log, capture_formats.write_tap_export]
)
def test_bom_and_crlf_are_accepted(write_capture, tmp_path, capsys):
    path = tmp_path / "capture"
    write_capture(path, make_sample_calls())
    path.write_bytes(codecs.BOM_UTF8 + b"\r\n" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert import_and_count_calls(capsys, path) == 3
    assert_sample_session_is_stored()


@pytest.mark.parametrize("make_record", [capture_formats.make_trace_record, capture_formats.make_tap_record])
def test_key_order_is_ignored(make_record, tmp_path, capsys):
    lines = (json.dumps(make_record(call), sort_keys=True) for call in make_sample_calls())
    (tmp_path / "log").write_text("\n".join(lines))
    assert import_and_count_calls(capsys, tmp_path / "log") == 3
    assert_sample_session_is_stored()


def test_corrupt_and_unknown_files_are_reported_and_others_are_imported(tmp_path, capsys):
    directory = tmp_path / "in" / "deep"
    directory.mkdir(parents=True)
    log = directory / "log.jsonl"
    write_trace_log(log, make_sample_calls())
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"{broken\n" + b"".join(lines) + lines[0][:99])
    (directory / "notes.txt").write_text("hello")
    (directory / "cut.ccproxy").write_bytes(EXAMPLE_PATH.read_bytes()[:-9])
    exit_code, _, stderr = run_cli(capsys, "import", tmp_path / "in", tmp_path / "absent")
    assert exit_code == 1
    for expected_error in (
        "corrupt: line 1",
        "truncated",
        "notes.txt: its format",
        "cut.ccproxy is corrupt",
        "absent",
    ):
        assert expected_error in stderr
    assert_sample_session_is_stored()
    assert len(run_cli_json(capsys, "sessions")["sessions"]) == 1


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "it is empty"),
        (b'[\n  {\n    "turn": 1}]', "--format compact"),
        (b'{"parentUuid":null}\n', "ccproxy report PATH"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b'{"__claude_tap_compact_trace__":{"version":2},"records":[],"blobs":{}}', "format 2 is not known"),
        (b'{"ccproxy_redacted_export":99}', "newer ccproxy"),
        (b"999999999999:4:type;", "over 128 MiB"),
        (b"SQLite format 3\0" + b"x" * 999, "not a database"),
    ],
)
def test_import_error_states_the_reason(content, expected_error, tmp_path, capsys):
    (tmp_path / "file").write_bytes(content)
    exit_code, _, stderr = run_cli(capsys, "import", tmp_path / "file")
    assert exit_code == 1
    assert expected_error in stderr
    assert not get_data_directory().exists()


def test_database_with_infinite_view_is_rejected(tmp_path, capsys):
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        infinite_query = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT 1, 2 FROM n"
        db.execute(f"CREATE VIEW records (session_id, payload_json) AS {infinite_query}")
    assert "not claude-tap's" in run_cli(capsys, "import", tmp_path / "db")[2]


def test_blob_references_cannot_exceed_the_body_limit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(claude_tap, "MAX_BODY_BYTES", 100)
    capture_formats.write_tap_export(tmp_path / "export", make_sample_calls())
    exit_code, stdout, stderr = run_cli(capsys, "import", tmp_path / "export")
    assert exit_code == 1
    assert "added 1 call" in stdout
    assert "record 2, record 3" in stderr


def test_non_model_requests_are_skipped(tmp_path, capsys):
    record = capture_formats.make_trace_record(
        make_sample_calls()[0], "https://api.example/v1/messages/count_tokens"
    )
    (tmp_path / "log").write_text(json.dumps(record))
    exit_code, stdout, _ = run_cli(capsys, "import", tmp_path / "log")
    assert exit_code == 0
    assert stdout == f"{tmp_path / 'log'} (claude-trace log)\n  no model calls\n"


def test_body_log_index_cannot_reference_outside_files(tmp_path, capsys):
    call = make_sample_calls()[0]
    directory = tmp_path / "log"
    directory.mkdir()
    for path in (tmp_path / "a.request.json", directory / "b.request.json"):
        path.write_text(json.dumps(call.body))
    (directory / "req_1.response.json").write_text(json.dumps(call.reply))
    entry = {"request_file": "../a.request.json", "response_file": "req_1.response.json"}
    (directory / "index.jsonl").write_text(json.dumps(entry))
    exit_code, stdout, stderr = run_cli(capsys, "import", directory)
    assert exit_code == 1
    assert "no model calls" in stdout
    assert "missing a file: line 1" in stderr


def test_body_log_without_index_is_rejected(tmp_path, capsys):
    first, _, second = make_sample_calls()
    for name, value in (("a.request", first.body), ("b.request", second.body), ("c.response", first.reply)):
        (tmp_path / f"{name}.json").write_text(json.dumps(value))
    exit_code, _, stderr = run_cli(capsys, "import", tmp_path)
    assert exit_code == 1
    assert "c.response.json" in stderr
    assert not get_data_directory().exists()


def wait_until_logged(directory, call_count):
    """Wait for the body log of `call_count` calls. The client does not flush it at exit."""
    for _ in range(600):
        index = directory / "index.jsonl"
        is_indexed = not index.exists() or len(index.read_bytes().splitlines()) == call_count
        if is_indexed and sum(file.stat().st_size > 0 for file in directory.glob("*.json")) == 2 * call_count:
            return
        time.sleep(0.05)


@pytest.mark.parametrize("version", ["2.1.250", "2.1.361"])
def test_real_client_body_log_matches_proxy_capture(version, tmp_path, capsys, monkeypatch):
    proxy_data_directory = tmp_path / "live"
    directory = tmp_path / "bodies"
    logging_variables = {"OTEL_LOG_RAW_API_BODIES": f"file:{directory}", "CLAUDE_CODE_ENABLE_TELEMETRY": "1"}
    with MockApi() as api, ProxyProcess(proxy_data_directory, build_proxy_config({}, api.url)) as proxy:
        variables = proxy.variables | logging_variables | {"CLAUDE_CODE_TETHER_LIVE": "1"}
        sandbox = Sandbox(tmp_path / "box", get_client_command(version), variables)
        with SdkDriver(sandbox) as driver:
            driver.send(
                api.script_prompt("one", build_tool_call("Read", file_path=str(sandbox.write("a.py", "a\n"))))
            )
            driver.send(api.script_prompt("two"))
            wait_until_logged(directory, len(api.received))
    if version == "2.1.361":
        assert any(b'"continue"' in request.body for request in api.received)
    assert import_and_count_calls(capsys, directory) == len(api.received)

    def summarize_session(data_directory):
        report = load_report(sandbox.session_id, data_directory)
        calls = [
            (call.request_id, call.context_tokens, call.counted_tokens, call.cost_usd)
            for call in report.calls()
        ]
        return calls, [summarize_injections(message) for message in report.messages]

    assert summarize_session(get_data_directory()) == summarize_session(proxy_data_directory)
    monkeypatch.setenv("CCPROXY_HOME", str(proxy_data_directory))
    assert import_and_count_calls(capsys, directory) == 0


def test_public_calls_are_imported_once(capsys):
    assert [import_and_count_calls(capsys, require_public_data("wire")) for _ in range(2)] == [74, 0]
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 74
