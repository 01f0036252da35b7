"""Totals from a real client's transcript, against the calls that the API received."""

import shutil

import pytest

from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from tests.builders import run_cli_json
from tests.clients import VERSIONS, get_client_command


class GatewayWithoutUsage(MockApi):
    """Responds with zero usage, one message id and no request id."""

    def answer_call(self, headers, body):
        status, _, message = super().answer_call(headers, body)
        return status, "", message | {"id": "msg_same", "usage": {"input_tokens": 0, "output_tokens": 0}}

    def _find_script_position(self, request):
        # The client merges replies that have one id, so the request no longer shows the step.
        prompt, _ = super()._find_script_position(request)
        return prompt, sum(call.prompt == prompt for call in self.received)


def create_sandbox(tmp_path, monkeypatch, version, api):
    sandbox = Sandbox(tmp_path / "sandbox", get_client_command(version), {"ANTHROPIC_BASE_URL": api.url})
    sandbox.write("cart.py", "total = 0\n")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(sandbox.config_dir))
    return sandbox


@pytest.mark.parametrize("version", VERSIONS)
def test_a_gateway_without_usage_or_ids_has_each_call_counted(capsys, tmp_path, monkeypatch, version):
    with GatewayWithoutUsage() as api:
        sandbox = create_sandbox(tmp_path, monkeypatch, version, api)
        read = build_tool_call("Read", file_path=str(sandbox.project / "cart.py"))
        with SdkDriver(sandbox) as driver:
            driver.send(api.script_prompt("first", *[read] * 4))
            driver.send(api.script_prompt("second", *[read] * 4))
    assert sum(call.prompt is not None for call in api.received) == 10
    totals = run_cli_json(capsys, "stats")["totals"]
    assert totals["calls"] == 10
    assert totals["is_lower_bound"] is True


@pytest.mark.parametrize("version", VERSIONS)
def test_deleting_a_subagents_file_never_lowers_an_exact_total(capsys, api, tmp_path, monkeypatch, version):
    sandbox = create_sandbox(tmp_path, monkeypatch, version, api)
    task = api.script_prompt(
        "read the cart", build_tool_call("Read", file_path=str(sandbox.project / "cart.py"))
    )
    spawn = build_tool_call(
        "Agent", description="Read", prompt=task, subagent_type="general-purpose", run_in_background=False
    )
    with SdkDriver(sandbox) as driver:
        driver.send(api.script_prompt("delegate", spawn))
    complete_totals = run_cli_json(capsys, "report")["totals"]
    assert complete_totals["calls"] == 4
    assert complete_totals["is_lower_bound"] is False
    shutil.rmtree(sandbox.find_transcript().with_suffix(""))
    monkeypatch.setenv("CCPROXY_HOME", str(tmp_path / "empty-home"))
    report = run_cli_json(capsys, "report")
    (agent,) = report["agents"]
    assert agent["description"] == "Read"
    assert agent["tool_calls"] == 1
    assert agent["transcript_missing"] is True
    is_exact = report["totals"]["cost_usd"] == pytest.approx(complete_totals["cost_usd"])
    assert report["totals"]["is_lower_bound"] != is_exact
