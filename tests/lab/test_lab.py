import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest

from ccproxy.client.releases import RELEASE_CHANGES, ReleaseBehaviours
from ccproxy.harness.harness import open_harness
from ccproxy.harness.mock_api import MockApi
from ccproxy.lab.behaviour_checks import CHECKS
from ccproxy.lab.experiment import MAX_RETAINED_RUNS, plan_release_sweep, select_scenarios
from ccproxy.lab.scenario_summary import REMEDIES, summarize_outcomes
from ccproxy.lab.scenarios import SCENARIOS
from ccproxy.paths import get_data_directory
from ccproxy.schemas.lab import PromptMeasurement, ScenarioResult
from ccproxy.views.messages.behaviours import BEHAVIOUR_DESCRIPTIONS
from tests.builders import run_cli, run_cli_json
from tests.clients import get_client_path
from tests.proxy.helpers import build_proxy_auth_headers


@pytest.fixture
def isolate_path(tmp_path, monkeypatch):
    """Return a function that sets PATH to a directory without Claude Code, and returns that directory."""
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    (bin_directory / "node").symlink_to(shutil.which("node") or sys.executable)

    def set_path():
        monkeypatch.setenv("PATH", str(bin_directory))
        return bin_directory

    return set_path


def test_default_client_is_claude_and_its_capture_is_readable_but_not_in_the_user_store(capsys, isolate_path):
    client_program = get_client_path("2.1.361")
    (isolate_path() / "claude").symlink_to(client_program)
    code, out, err = run_cli(capsys, "lab", "changed", "key-slashes", "--mode", "sdk")
    assert code == 0
    assert "2 of 2" in err
    assert "1 0 0" in out
    assert "2.1.361" in out
    assert "it needs Windows" in out
    command = shlex.split(next(line for line in out.splitlines() if "ccproxy files" in line))
    assert run_cli_json(capsys, *command[1:])["files"][0]["injections"] == 1
    assert run_cli(capsys, "report")[0] == 1
    assert not Path(os.environ["CLAUDE_CONFIG_DIR"]).exists()


def test_missing_client_error_names_the_option(capsys, isolate_path):
    isolate_path()
    code, _, err = run_cli(capsys, "lab")
    assert code == 1
    assert "--client PATH" in err
    assert not get_data_directory().exists()


def test_invalid_client_fails_in_both_modes_and_old_runs_are_deleted(capsys, tmp_path):
    broken_client = tmp_path / "broken"
    broken_client.write_text("#!/bin/sh\necho no such option >&2\nexit 2\n")
    broken_client.chmod(0o700)
    for day in range(1, 9):
        old_directory = get_data_directory() / "lab" / f"2020010{day}-000000-x"
        old_directory.mkdir(parents=True)
        os.utime(old_directory, (0, 0))
    code, out, _ = run_cli(capsys, "lab", "changed", "--client", broken_client, "--json")
    outcomes = json.loads(out)["clients"][0]["outcomes"]
    assert code == 1
    assert ["no such option" in result["error"] for result in outcomes] == [True, True]
    assert len(list((get_data_directory() / "lab").iterdir())) == MAX_RETAINED_RUNS


@pytest.mark.parametrize("arguments", [["nonesuch"], ["--random", "0"], ["edit", "--random", "2"]])
def test_invalid_scenario_arguments_are_rejected(capsys, isolate_path, arguments):
    isolate_path()
    code, _, err = run_cli(capsys, "lab", *arguments)
    assert code == 1
    assert "--list" in err or "--random" in err


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--sweep"], "--check"),
        (["--check", "edit"], "no SCENARIO"),
        (["--release", "1.0.0 --global"], "is not a release"),
        (["--release", "2.1.71"], "requires npm"),
    ],
)
def test_invalid_release_arguments_are_rejected(capsys, isolate_path, arguments, expected_error):
    isolate_path()
    code, _, err = run_cli(capsys, "lab", *arguments)
    assert code == 1
    assert expected_error in err


def test_a_release_is_installed_for_its_run_and_then_deleted(capsys, isolate_path, tmp_path):
    client_program = get_client_path("2.1.361")
    prefix_file = tmp_path / "prefix"
    npm = isolate_path() / "npm"
    npm.write_text(
        f"#!{sys.executable}\nimport pathlib, sys\n"
        f"pathlib.Path({str(prefix_file)!r}).write_text(prefix := sys.argv[-2])\n"
        "package = pathlib.Path(prefix, 'node_modules/@anthropic-ai/claude-code-here')\n"
        "package.mkdir(parents=True)\n"
        f"(package / 'claude').symlink_to({client_program!r})\n"
    )
    npm.chmod(0o700)
    (client,) = run_cli_json(capsys, "lab", "key-none", "--mode", "sdk", "--release", "latest")["clients"]
    assert (client["client"], client["version"]) == ("latest", "2.1.361")
    assert not Path(prefix_file.read_text()).exists()


def test_every_behaviour_has_a_check_and_a_message_and_the_sweep_covers_each_change():
    assert list(CHECKS) == list(BEHAVIOUR_DESCRIPTIONS) == list(ReleaseBehaviours.__struct_fields__)
    checks_by_release = {plan.client: plan.checks for plan in plan_release_sweep(list(CHECKS), [])}
    assert all(
        {*change.changed} <= {*checks_by_release[change.previous]} & {*checks_by_release[change.release]}
        for change in RELEASE_CHANGES
    )


def test_list_has_all_scenarios_and_the_default_set_is_smaller(capsys):
    assert len(run_cli_json(capsys, "lab", "--list")["scenarios"]) == len(SCENARIOS)
    assert "write-read" in run_cli(capsys, "lab", "--list")[1]
    assert (
        len(select_scenarios([], ["sdk"], False)) < len(select_scenarios([], ["sdk"], True)) == len(SCENARIOS)
    )
    assert {name for remedy in REMEDIES for name in remedy[:2]} <= {scenario.name for scenario in SCENARIOS}


def test_the_proxy_blocks_all_hosts_except_the_api(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other_server, MockApi() as api:
        other_server.setblocking(False)
        with open_harness(tmp_path, api) as harness:
            variables = harness.variables
            proxy = urllib.parse.urlsplit(variables["HTTPS_PROXY"])
            target = f"127.0.0.1:{other_server.getsockname()[1]}"
            for request in (f"CONNECT {target}", f"GET http://{target}/"):
                with socket.create_connection((proxy.hostname, proxy.port), timeout=60) as connection:
                    head = (
                        f"Host: {target}\r\nProxy-Authorization: "
                        f"{build_proxy_auth_headers(variables)['Proxy-Authorization']}"
                    )
                    connection.sendall(f"{request} HTTP/1.1\r\n{head}\r\n\r\n".encode())
                    if b" 200 " in connection.recv(4096):
                        connection.sendall(b"hello\r\n\r\n")
                        connection.recv(4096)
        with pytest.raises(BlockingIOError):
            other_server.accept()


def test_the_scratch_project_is_never_under_the_users_instructions(tmp_path):
    (tmp_path / "CLAUDE.md").touch()
    code = "from ccproxy.harness import sandbox; print(sandbox.find_isolated_temp_directory())"
    temp_directory = subprocess.check_output(
        [sys.executable, "-c", code], env={"TMPDIR": str(tmp_path)}, text=True
    )
    assert not Path(temp_directory.strip()).is_relative_to(tmp_path)


def build_outcome(name, mode, *counts):
    probes = [PromptMeasurement(after_resume=True, entered=count, tokens=count) for count in counts]
    return ScenarioResult(scenario=name, title="", mode=mode, probes=probes)


def test_a_remedy_is_evaluated_only_if_its_control_has_a_diff():
    failing = [build_outcome(name, "sdk", 1, 1) for name in ("write", "write-read")]
    passing = [build_outcome("write", "interactive", 1, 0), build_outcome("write-read", "interactive", 0, 0)]
    conclusions = summarize_outcomes("9.9", failing + passing)
    assert [sentence for sentence in conclusions if "Read" in sentence] == [
        "On 9.9 in SDK mode a Read does not stop re-injection on resume."
    ]
