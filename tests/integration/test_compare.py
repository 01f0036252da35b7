"""`profile` and `compare` on what a real client sent and logged."""

import json
import time
import uuid

import pytest

from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.paths import get_data_directory
from ccproxy.store.applied_settings import AppliedOverride, write_applied_overrides
from tests.builders import run_cli, run_cli_json
from tests.clients import get_client_command


def run_session(api, sandbox):
    sandbox.session_id = str(uuid.uuid4())
    path = sandbox.write("cart.py", "total = 0\n" * 50)
    prompt = api.script_prompt(
        f"look {sandbox.session_id[:4]}",
        build_tool_call("Read", file_path=str(path)),
        build_tool_call("Bash", command="ls"),
    )
    with SdkDriver(sandbox) as driver:
        driver.send(prompt)
    return sandbox.session_id


def find_node(nodes, *path):
    matching_node = next(node for node in nodes if node["name"] == path[0])
    return find_node(matching_node["children"], *path[1:]) if path[1:] else matching_node


def test_a_denied_tool_and_an_upgrade_show_in_the_baseline(capsys, api, create_proxied_sandbox):
    sandbox = create_proxied_sandbox("2.1.250")
    first_session_id = run_session(api, sandbox)
    settings_path = sandbox.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Write"]}}))
    fields = {
        "file": str(settings_path),
        "project": str(sandbox.project),
        "client_version": None,
        "edits": [],
    }
    write_applied_overrides(
        get_data_directory(),
        [AppliedOverride(id="tool:Write", title="", time=time.time(), saving_tokens=None, **fields)],
    )
    second_session_id = run_session(api, sandbox)

    profile = run_cli_json(capsys, "profile")
    assert profile["total_cost_usd"] == pytest.approx(run_cli_json(capsys, "stats")["totals"]["cost_usd"])
    assert find_node(profile["tree"], "tool_results", "Read", str(sandbox.project / "cart.py"))["times"] == 2
    assert find_node(profile["tree"], "tool_results", "Bash", "ls")["times"] == 2

    comparison = run_cli_json(capsys, "compare", "--lever")
    assert (
        comparison["difference"]
        == run_cli_json(capsys, "compare", first_session_id, second_session_id)["difference"]
    )
    denied_tool = find_node(comparison["difference"], "baseline", "built-in tools", "Write")
    assert denied_tool["after"]["tokens"] == 0
    assert denied_tool["before"]["tokens"] > 100
    assert comparison["first_call_tokens"]["change"] == pytest.approx(
        -denied_tool["before"]["tokens"], rel=0.1
    )
    assert "Too few sessions to tell" in run_cli(capsys, "compare", "--lever")[1]

    sandbox.command = [*sandbox.command[: sandbox.command.index("--") + 1], *get_client_command("2.1.361")]
    run_session(api, sandbox)
    comparison = run_cli_json(capsys, "compare", "--upgrade")
    assert comparison["version"] == "2.1.361"
    assert comparison["before"]["sessions"] == 2
    assert comparison["after"]["sessions"] == 1
