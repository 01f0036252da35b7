"""The processes and connections that a current Claude Code starts, and the routes that it uses."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from ccproxy.cli import main
from ccproxy.harness.harness import open_harness
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.pty_driver import PtyDriver
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.proxy import registry
from ccproxy.store.full_export import FullExportReader
from tests.clients import get_client_command, skip_or_fail
from tests.proxy import helpers
from tests.proxy.helpers import (
    CCPROXY_COMMAND,
    TIMEOUT_SECONDS,
    create_proxy_responder,
    read_stored_calls,
    wait_until,
)
from tests.proxy.providers import is_model_call

pytestmark = pytest.mark.usefixtures("kill_leftover_processes")
FETCH_SCRIPT = "import sys, urllib.request; print('got', urllib.request.urlopen(sys.argv[1]).read().decode())"


class ShellSandbox(Sandbox):
    """A sandbox that runs commands as the user's shell would."""

    def run_command(self, *command, directory=None, **variables):
        env = self.build_environment() | variables
        options = {
            "stdin": subprocess.DEVNULL,
            "capture_output": True,
            "text": True,
            "timeout": TIMEOUT_SECONDS,
        }
        return subprocess.run(command, env=env, cwd=directory or self.project, **options)

    def run_client(self, *arguments, **options):
        return self.run_command(*get_client_command("2.1.361"), *arguments, **options)

    def run_client_with_ccproxy(self, *arguments, upstream=None, **options):
        run_arguments = ["run"]
        if upstream:
            run_arguments += ["--upstream", upstream]
        return self.run_command(
            *CCPROXY_COMMAND, *run_arguments, "--", *get_client_command("2.1.361"), *arguments, **options
        )


@pytest.fixture
def gateway(start_server, company_ca, model_responder):
    def respond(handler):
        return handler.send_reply(b"the page") if handler.path == "/page" else model_responder(handler)

    return start_server(
        respond, company_ca.create_server_context("localhost", "api.anthropic.com", "shop.test")
    )


@pytest.fixture
def sandbox(tmp_path, data_directory, start_server, gateway, company_ca):
    """A sandbox whose API is at the default host, behind the company's proxy."""
    variables = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(company_ca.file))
    variables |= {
        "https_proxy": start_server(create_proxy_responder(gateway)).url,
        "CLAUDE_CODE_MAX_RETRIES": "1",
    }
    command = [*CCPROXY_COMMAND, "run", "--", *get_client_command("2.1.361")]
    return ShellSandbox(tmp_path / "sandbox", command, variables | {"CCPROXY_HOME": str(data_directory)})


def was_received(api, prompt):
    return any(call.prompt == prompt for call in api.received)


def was_captured(data_directory, prompt):
    return any(prompt.encode() in bytes(record.request) for record in read_stored_calls(data_directory))


def dump_received_messages(api):
    return json.dumps([call.messages for call in api.received])


def test_background_jobs_work_with_and_without_ccproxy(sandbox, api, data_directory):
    result = sandbox.run_client_with_ccproxy("--bg", api.script_prompt("first job"))
    assert result.returncode == 0, result.stderr
    assert re.search(r"stays on port \d+ for claude", result.stderr), result.stderr
    wait_until(lambda: was_captured(data_directory, "first job"))
    assert sandbox.run_command(*CCPROXY_COMMAND, "stop").returncode == 0
    assert sandbox.run_client("--bg", api.script_prompt("second job")).returncode == 0
    wait_until(lambda: was_received(api, "second job"))
    sandbox.run_client("daemon", "stop", "--any")
    wait_until(lambda: not registry.list_running_proxies(data_directory))
    assert not was_captured(data_directory, "second job")


def test_a_session_that_is_sent_to_the_background(sandbox, api, data_directory):
    with PtyDriver(sandbox) as session:
        session.send(api.script_prompt("in front"))
        session.submit(
            f"/background {api.script_prompt('now behind')}", lambda: session.process.poll() is not None
        )
        assert "stays on port" in session.get_screen()
    wait_until(lambda: was_captured(data_directory, "now behind"))


def test_job_of_an_earlier_supervisor_is_captured_and_can_be_resumed(sandbox, api, data_directory):
    sandbox.run_client("--bg", api.script_prompt("first job"))
    wait_until(lambda: was_received(api, "first job"))
    result = sandbox.run_client_with_ccproxy("--bg", api.script_prompt("second job"))
    assert "stays on port" in result.stderr, result.stderr
    wait_until(lambda: was_captured(data_directory, "second job"))
    job_id = re.search(r"claude stop (\w+)", result.stdout)[1]
    sandbox.run_client("stop", job_id)
    wait_until(lambda: not registry.list_running_proxies(data_directory))
    (state_path,) = sandbox.config_dir.glob(f"jobs/{job_id}/state.json")
    resumed_result = sandbox.run_client(*json.loads(state_path.read_text())["respawnFlags"], "-p", "hi")
    assert resumed_result.stdout.strip() == "Done."
    assert not was_captured(data_directory, "first job")


def test_a_teammate_in_a_pane_is_captured_and_given_no_password(sandbox, api, data_directory):
    tmux = shutil.which("tmux")
    if not tmux:
        skip_or_fail("tmux is needed for a teammate's pane")
    tmux_wrapper = sandbox.write(
        "bin/tmux", f'#!/bin/sh\necho "$@" >> {sandbox.project}/commands\nexec {tmux} "$@"'
    )
    tmux_wrapper.chmod(0o755)
    sandbox.variables |= {
        "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1",
        "PATH": f"{tmux_wrapper.parent}:{os.environ['PATH']}",
    }
    spawn_teammate_call = build_tool_call("Agent") | {
        "input": {"name": "mate", "description": "helps", "prompt": "count the stock"}
    }
    with contextlib.closing(PtyDriver(sandbox, ["--teammate-mode", "tmux"])) as session:
        session.wait_until(session.has_input_box)
        session.submit(
            api.script_prompt("team up", spawn_teammate_call), lambda: was_received(api, "team up")
        )
        session.wait_until(lambda: "idle_notification" in dump_received_messages(api))
        wait_until(lambda: len(read_stored_calls(data_directory)) == len(api.received))
    commands = (sandbox.project / "commands").read_text()
    assert "https_proxy=http://127.0.0.1" in commands
    assert "ccproxy-key" not in commands


def test_labs_interactive_client_cannot_reach_npms_registry(tmp_path, api, start_server):
    """The machine's npmrc makes npm bypass every proxy variable."""
    registry = start_server()
    npmrc = tmp_path / "npmrc"
    npmrc.write_text(f"registry={registry.url}\nnoproxy=127.0.0.1\n")
    with open_harness(tmp_path, api) as harness:
        sandbox = Sandbox(
            tmp_path / "box",
            get_client_command("2.1.71"),
            harness.variables | {"npm_config_globalconfig": str(npmrc)},
        )

        def has_queried_registry():
            logs = (log.read_text() for log in sandbox.home.glob(".npm/_logs/*"))
            return registry.requests or any("title npm view" in log and "verbose exit" in log for log in logs)

        with contextlib.closing(PtyDriver(sandbox)) as session:
            session.wait_until(has_queried_registry)
    assert not registry.requests


@pytest.mark.parametrize("has_password", [True, False])
def test_an_editors_client_through_serve(sandbox, api, data_directory, has_password):
    """An editor starts it in SDK mode, with variables that may date from before there was a password."""
    with subprocess.Popen(
        [*CCPROXY_COMMAND, "serve", "--json"], env=sandbox.build_environment(), stdout=subprocess.PIPE
    ) as serve_process:
        try:
            variables_json = serve_process.stdout.readline().decode()
            sandbox.variables |= json.loads(
                variables_json if has_password else re.sub("me:[^@]+@", "", variables_json)
            )
            sandbox.command = get_client_command("2.1.361")
            with SdkDriver(sandbox) as session:
                assert session.send(api.script_prompt("from the editor"))["result"] == "Done."
        finally:
            serve_process.terminate()
    assert was_captured(data_directory, "from the editor")


def test_a_nohup_job_keeps_https_after_the_session(sandbox, api, data_directory):
    fetch = shlex.join([sys.executable, "-c", FETCH_SCRIPT, "https://shop.test/page"])
    sandbox.write("job.sh", f"until [ -e go ]; do sleep 0.1; done; {fetch} > draft 2>&1; mv draft fetched")
    prompt = api.script_prompt(
        "start it", build_tool_call("Bash", command="nohup setsid sh job.sh >/dev/null 2>&1 &")
    )
    assert "stays on port" in sandbox.run_client_with_ccproxy("-p", prompt, "--allowedTools", "Bash").stderr
    sandbox.write("go", "")
    wait_until((sandbox.project / "fetched").exists)
    assert (sandbox.project / "fetched").read_text() == "got the page\n"


def test_client_continues_after_kill_9_of_run(sandbox, api, data_directory):
    with SdkDriver(sandbox) as session:
        session.send(api.script_prompt("before"))
        (proxy,) = registry.list_running_proxies(data_directory)
        session.process.kill()
        wait_until(
            lambda: (
                registry.list_running_proxies(data_directory)[0].record.watchdog_pid
                != proxy.record.watchdog_pid
            )
        )
        message = {
            "type": "user",
            "message": {"role": "user", "content": api.script_prompt("after the kill")},
        }
        session.process.stdin.write(json.dumps(message).encode() + b"\n")
        session.process.stdin.flush()
        wait_until(lambda: was_captured(data_directory, "after the kill"))


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_script_in_the_session_calls_the_apis_host(sandbox, api, data_directory, sandboxed):
    if sandboxed and not (shutil.which("bwrap") and shutil.which("socat")):
        skip_or_fail("the client's sandbox needs bubblewrap and socat")
    if sandboxed and sandbox.run_command("bwrap", "--unshare-all", "--bind", "/", "/", "true").returncode:
        pytest.skip("this machine allows no namespaces")
    hosts = ["api.anthropic.com", "shop.test"]
    sandbox_settings = {"enabled": sandboxed, "failIfUnavailable": True, "network": {"allowedDomains": hosts}}
    (sandbox.config_dir / "settings.json").write_text(json.dumps({"sandbox": sandbox_settings}))
    fetches = [shlex.join([sys.executable, "-c", FETCH_SCRIPT, f"https://{host}/page"]) for host in hosts]
    prompt = api.script_prompt(
        "fetch", build_tool_call("Bash", command="; ".join([*fetches, "echo via $https_proxy"]))
    )
    result = sandbox.run_client_with_ccproxy("-p", prompt, "--allowedTools", "Bash")
    assert "got the page\\ngot the page" in dump_received_messages(api), dump_received_messages(api)[-1500:]
    assert ("ccproxy-key" in dump_received_messages(api)) != sandboxed
    assert "Captured 2 calls" in result.stderr


def test_the_password_is_in_no_command_line_capture_or_export(
    sandbox, api, data_directory, tmp_path, monkeypatch
):
    (sandbox.config_dir / "settings.json").write_text(json.dumps({"env": sandbox.variables}))
    script = "echo $https_proxy | tee url; ps -ww -o args -p $PPID > commands"
    sandbox.run_client_with_ccproxy(
        "-p", api.script_prompt("show", build_tool_call("Bash", command=script)), "--allowedTools", "Bash"
    )
    password = urlsplit((sandbox.project / "url").read_text().strip()).password
    commands = (sandbox.project / "commands").read_text()
    assert password in dump_received_messages(api)
    assert "--settings" in commands
    assert password not in commands
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(sandbox.config_dir))
    monkeypatch.chdir(sandbox.project)
    assert main(["export", "--full", "-o", str(tmp_path / "all.ccproxy")]) == 0
    logs = FullExportReader(tmp_path / "all.ccproxy").extract_transcripts(tmp_path / "unpacked")
    assert logs
    assert was_captured(data_directory, "ccproxy-key-xxx")
    assert not was_captured(data_directory, password)
    files = [
        path for root in (data_directory, tmp_path / "unpacked") for path in root.rglob("*") if path.is_file()
    ]
    assert not [path for path in files if password.encode() in path.read_bytes()]


@pytest.fixture
def repository_subdirectory(sandbox, gateway):
    """A subdirectory of a repository whose root settings specify a gateway."""
    del sandbox.variables["https_proxy"]
    sandbox.run_command("git", "init")
    env = {"ANTHROPIC_BASE_URL": f"https://localhost:{gateway.port}"}
    sandbox.write(".claude/settings.local.json", json.dumps({"env": env}))
    return sandbox.write("sub/keep", "").parent


def test_local_settings_at_the_git_root(
    sandbox, repository_subdirectory, gateway, start_server, model_responder, data_directory
):
    other_server = start_server(model_responder)
    options = {"directory": repository_subdirectory, "ANTHROPIC_BASE_URL": other_server.url}
    assert (
        f"https://localhost:{gateway.port} is captured"
        in sandbox.run_command(*CCPROXY_COMMAND, "doctor", **options).stdout
    )
    assert sandbox.run_client_with_ccproxy("-p", "hi", **options).stdout == "Done.\n"
    assert len(read_stored_calls(data_directory)) == len([*filter(is_model_call, gateway.requests)]) == 1
    assert not other_server.requests
    gateway.requests.clear()
    assert (
        sandbox.run_client_with_ccproxy(
            "-p", "hi", upstream=other_server.url, directory=repository_subdirectory
        ).stdout
        == "Done.\n"
    )
    assert any(map(is_model_call, other_server.requests))
    assert not gateway.requests


def test_an_upstream_stops_a_client_that_a_script_starts_elsewhere(
    sandbox, repository_subdirectory, gateway, start_server
):
    script = [
        "sh",
        "-c",
        'cd "$0" && exec "$@"',
        repository_subdirectory,
        *get_client_command("2.1.361"),
        "-p",
        "hi",
    ]
    run_arguments = [*CCPROXY_COMMAND, "run", "--upstream", start_server().url, "--"]
    result = sandbox.run_command(*run_arguments, *script, directory=sandbox.home, CLAUDE_CODE_MAX_RETRIES="0")
    assert not gateway.requests
    assert f"localhost:{gateway.port} was refused" in result.stderr


def test_client_without_our_ca_continues_uncaptured(sandbox, company_ca, data_directory):
    """This happens to a later background job if its project's settings specify another CA."""
    client_command = [
        "env",
        f"NODE_EXTRA_CA_CERTS={company_ca.file}",
        "CLAUDE_CODE_MAX_RETRIES=5",
        *get_client_command("2.1.361"),
    ]
    result = sandbox.run_command(*CCPROXY_COMMAND, "run", "--", *client_command, "-p", "hi")
    assert result.stdout == "Done.\n"
    assert "passed through without capture" in result.stderr
    assert not read_stored_calls(data_directory)


def test_expired_ca_is_renewed(sandbox, data_directory):
    sandbox.run_command(*CCPROXY_COMMAND, "run", "--", "true")
    helpers.set_ca_expiry(data_directory, days_left=-1)
    assert sandbox.run_client_with_ccproxy("-p", "hi").stdout == "Done.\n"
    assert read_stored_calls(data_directory)


@pytest.mark.parametrize(
    ("provider", "host", "variables"),
    [
        ("AWS", "aws-external-anthropic.us-west-2.api.aws", {"AWS_REGION": "us-west-2"}),
        ("GOOGLE_CLOUD", "claude.googleapis.com", {"ANTHROPIC_GOOGLE_CLOUD_PROJECT": "shop"}),
        ("MANTLE", "bedrock-mantle.us-west-2.api.aws", {"AWS_REGION": "us-west-2"}),
    ],
)
def test_recent_providers_are_captured(
    sandbox, start_server, company_ca, model_responder, data_directory, provider, host, variables
):
    server = start_server(model_responder, company_ca.create_server_context(host))
    name = provider if provider == "MANTLE" else f"ANTHROPIC_{provider}"
    variables |= {f"CLAUDE_CODE_USE_{name}": "1", f"CLAUDE_CODE_SKIP_{name}_AUTH": "1"}
    variables |= {
        f"{name}_WORKSPACE_ID": "shop",
        "https_proxy": start_server(create_proxy_responder(server)).url,
    }
    variables |= {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
    result = sandbox.run_client_with_ccproxy("-p", "hi", **variables)
    assert result.stdout == "Done.\n", result.stdout + result.stderr
    assert len(read_stored_calls(data_directory)) == len([*filter(is_model_call, server.requests)])
