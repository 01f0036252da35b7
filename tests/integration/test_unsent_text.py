"""Which transcript text real clients send, checked against the requests that the mock API receives."""

import json
import time
import uuid

import pytest

from ccproxy.harness import mock_api
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.paths import get_data_directory
from tests.clients import VERSIONS, get_client_command
from tests.overcount import load_reports

NEWEST = VERSIONS[-1]
MODEL_ARGUMENTS = ["--model", "claude-opus-4-6"]
THINKING = {"type": "thinking", "thinking": "Weigh the options. " * 1000, "signature": "c2ln"}


@pytest.fixture(autouse=True)
def stream_thinking(monkeypatch):
    """The mock API streams only text and tool calls."""
    stream_events = mock_api.generate_stream_events

    def stream_events_with_thinking(message):
        for event in stream_events(message):
            if event["type"] == "content_block_delta" and message["content"][event["index"]] == THINKING:
                for field in ("thinking", "signature"):
                    yield event | {"delta": {"type": f"{field}_delta", field: THINKING[field]}}
            else:
                yield event

    monkeypatch.setattr(mock_api, "generate_stream_events", stream_events_with_thinking)


def create_sandbox(api, tmp_path, version):
    return Sandbox(tmp_path / "sandbox", get_client_command(version), {"ANTHROPIC_BASE_URL": api.url})


def load_report(sandbox):
    (report,) = load_reports(sandbox.root / "data", sandbox.config_dir)
    return report


def get_last_request_text(api):
    return json.dumps([request for request in api.received if request.prompt][-1].messages)


def append_lines(sandbox, *records):
    existing_records = map(json.loads, sandbox.find_transcript().read_text().splitlines())
    parent = [record for record in existing_records if record["type"] == "assistant"][-1]
    common_fields = {
        name: parent[name] for name in ("sessionId", "cwd", "version", "timestamp", "isSidechain")
    }
    with sandbox.find_transcript().open("a") as file:
        for record in records:
            parent = record | common_fields | {"parentUuid": parent["uuid"], "uuid": str(uuid.uuid4())}
            file.write(json.dumps(parent) + "\n")


@pytest.mark.parametrize("version", ["2.1.150", NEWEST])
def test_a_reply_of_only_thinking_is_not_sent(api, tmp_path, version):
    sandbox = create_sandbox(api, tmp_path, version)
    with SdkDriver(sandbox, MODEL_ARGUMENTS) as driver:
        driver.send(api.script_prompt("one", THINKING))
        driver.send(api.script_prompt("two"))
    assert "Weigh the options." in sandbox.find_transcript().read_text()
    assert "Weigh the options." not in get_last_request_text(api)
    assert load_report(sandbox).get_latest_main_call().thinking_tokens == 0


def test_cut_results_and_stripped_thinking_are_not_sent(api, tmp_path):
    sandbox = create_sandbox(api, tmp_path, NEWEST)
    with SdkDriver(sandbox, MODEL_ARGUMENTS) as driver:
        driver.send(api.script_prompt("one", [THINKING, build_tool_call("Bash", command="seq 3000")]))
    reply = next(message for message in api.received[-1].messages if message["role"] == "assistant")
    attachments = [
        {"type": "thinking_stripped", "scope": "all"},
        {"type": "tool_results_cut", "callIds": [reply["content"][-1]["id"]], "standIn": "(removed)"},
    ]
    # The server decides when a client writes these lines. A resumed client obeys them.
    lines = [{"type": "attachment", "attachment": attachment} for attachment in attachments]
    append_lines(sandbox, *lines)
    with SdkDriver(sandbox, MODEL_ARGUMENTS) as driver:
        driver.send(api.script_prompt("two"))
    assert "Weigh the options." not in get_last_request_text(api)
    assert r"2998\n2999" not in get_last_request_text(api)
    *_, before, after = (call for call in load_report(sandbox).calls() if call.is_main)
    assert before.conversation_tokens > 8000
    assert after.conversation_tokens < 200


@pytest.mark.parametrize(("version", "expected_counts"), [("2.1.150", [0, 1, 2]), (NEWEST, [0, 2, 2])])
def test_a_stop_hooks_reason_is_counted_as_often_as_it_is_sent(
    api, tmp_path, create_proxied_sandbox, version, expected_counts
):
    """The reason is logged twice: as a meta line, and as a `hook_blocking_error` attachment."""
    reason = "The suites are not summed up yet."
    sandbox = create_proxied_sandbox(version)
    decision = json.dumps({"decision": "block", "reason": reason + " Run them." * 40})
    sandbox.write("gate.sh", f"[ -e blocked ] && exit 0\ntouch blocked\necho '{decision}'\n")
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "sh gate.sh"}]}]}
    sandbox.write(".claude/settings.json", json.dumps({"hooks": hooks}))
    with SdkDriver(sandbox) as driver:
        driver.send(api.script_prompt("one"))
        driver.send(api.script_prompt("two"))
    sent_counts = [json.dumps(request.messages).count(reason) for request in api.received if request.prompt]
    assert sent_counts == expected_counts
    for data_directory in (get_data_directory(), tmp_path / "no-capture"):
        (report,) = load_reports(data_directory, sandbox.config_dir)
        injections = [injection for injection in report.injections() if reason in injection.text]
        call_numbers = [call.number for call in report.calls() if call.is_main]
        counts = [sum(injection.call <= number for injection in injections) for number in call_numbers]
        assert counts == expected_counts
        assert {injection.kind for injection in injections} == {"hook"}
        assert [miss.cause for miss in report.cache_misses] == ([] if version == NEWEST else ["history"])


def test_only_a_restart_is_a_resume(api, tmp_path):
    """Each reply is large enough that the client writes a `last-prompt` line after it."""
    sandbox = create_sandbox(api, tmp_path, "2.1.150")
    large_reply = {"type": "text", "text": "word " * 7000}
    for prompts in (["one", "two"], ["three"]):
        with SdkDriver(sandbox) as driver:
            for prompt in prompts:
                driver.send(api.script_prompt(prompt, large_reply))
                wait_until_prompt_is_logged(sandbox, prompt)
    assert [call.after for call in load_report(sandbox).calls()] == [[], [], ["resume"]]


def wait_until_prompt_is_logged(sandbox, prompt):
    deadline = time.monotonic() + 30
    while not (
        sandbox.find_transcript() and f'"lastPrompt":"{prompt}"' in sandbox.find_transcript().read_text()
    ):
        assert time.monotonic() < deadline, f"The client wrote no last-prompt line for {prompt!r}."
        time.sleep(0.05)
    # A shorter pause between two prompts is never classified as a restart.
    time.sleep(0.3)
