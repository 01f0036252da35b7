"""The view of a call equals what the mock API received from a real client."""

import json

import pytest

from ccproxy.api import show
from ccproxy.formats.content import parse_blocks
from ccproxy.harness.messages import build_tool_call, get_content_blocks
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.paths import get_data_directory
from ccproxy.sessions.report_loader import load_report

_PROMPT_FIELDS = ("tools", "system", "messages")


def assert_matches_request(detail, received_call):
    body = json.loads(received_call.body)
    expected_parameters = {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}
    assert detail.parameters == expected_parameters | {
        "anthropic-beta": received_call.headers["anthropic-beta"]
    }
    for block, tool in zip(detail.list_section("tools"), body["tools"], strict=True):
        assert block.name == tool["name"]
        assert block.text.startswith(tool["description"])
        assert (
            json.loads(block.text.removeprefix(tool["description"]))["input_schema"] == tool["input_schema"]
        )
    assert [block.text for block in detail.list_section("system")] == [raw["text"] for raw in body["system"]]
    expected_blocks = [
        (index, message["role"], raw)
        for index, message in enumerate(received_call.messages)
        for raw in get_content_blocks(message["content"])
    ]
    assert [
        (block.message_index, block.role, block.type, block.text) for block in detail.list_section("messages")
    ] == [(index, role, raw["type"], parse_blocks([raw])[0].text) for index, role, raw in expected_blocks]
    raw_blocks = [*body["tools"], *body["system"], *(raw for _, _, raw in expected_blocks)]
    expected_breakpoints = [index for index, raw in enumerate(raw_blocks, 1) if "cache_control" in raw]
    assert [block.index for block in detail.blocks if block.cache_control] == expected_breakpoints


@pytest.mark.parametrize(
    ("version", "uses_threads"), [("2.1.71", False), ("2.1.361", False), ("2.1.361", True)]
)
def test_view_equals_the_received_request(api, create_proxied_sandbox, version, uses_threads):
    sandbox = create_proxied_sandbox(version, uses_threads)
    sandbox.write("CLAUDE.md", "Use tabs.\n")
    sandbox.write("cart.py", "".join(f"item_{index} = {index}\n" for index in range(400)))
    path = str(sandbox.project / "cart.py")
    read_call = build_tool_call("Read", file_path=path)
    edit_call = build_tool_call("Edit", file_path=path, old_string="item_7 = 7", new_string="item_7 = 8")
    agent_call = build_tool_call("Agent", description="Look", prompt="look", subagent_type="general-purpose")
    with SdkDriver(sandbox) as driver:
        driver.send(api.script_prompt("edit @cart.py", read_call, edit_call))
        driver.send(api.script_prompt("delegate it", agent_call))
    with SdkDriver(sandbox) as driver:
        driver.send("explain it")
    report = load_report(sandbox.session_id, get_data_directory())
    received_calls = {call.request_id: call for call in api.received}
    details = [show(sandbox.session_id, call=call.number, diff=True) for call in report.calls()]
    assert len(details) == len(received_calls)
    assert any(detail.call.agent_id for detail in details)
    assert any("thread" in detail.limitations for detail in details) == uses_threads
    for detail in details:
        assert_matches_request(detail, received_calls[detail.call.request_id])
        assert (
            sum(block.tokens + block.framing_tokens for block in detail.blocks) == detail.call.counted_tokens
        )
        injections = [injection for block in detail.blocks for injection in block.injections]
        assert sum(injection.tokens for injection in injections) == detail.call.injected_tokens
        assert all(injection.range for injection in injections)
        if detail.cache_miss:
            assert detail.diff.first_difference.location == detail.cache_miss.first_difference
    first_blocks = [block for block in details[0].blocks if block.cache_control]
    read_blocks = [block for block in details[1].blocks if block.cache == "read"]
    assert details[1].diff.first_difference is None
    assert read_blocks[-1].text == first_blocks[-1].text
