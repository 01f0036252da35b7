"""The proxy runs as long as any program depends on it, and no longer."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from ccproxy.api import capture
from ccproxy.proxy import protocol, registry, watchdog
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from ccproxy.proxy.protocol import DiagnosticCode
from ccproxy.proxy.serve_address import is_listening
from tests.proxy import helpers
from tests.proxy.helpers import (
    CCPROXY_COMMAND,
    SSE_EVENTS,
    TIMEOUT_SECONDS,
    build_python_command,
    read_stored_calls,
    run_ccproxy,
    send_call,
    wait_until,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals"),
    pytest.mark.usefixtures("kill_leftover_processes"),
]
# It makes a call for each line that it is sent.
CALLER_COMMAND = build_python_command(
    "print('up', flush=True); [print(send_call(os.environ)[0], flush=True) for _ in sys.stdin]"
)
PIPE_OPTIONS = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def trigger_call(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def get_only_proxy_record(data_directory):
    (proxy,) = registry.list_running_proxies(data_directory)
    return proxy.record


def assert_all_processes_exited(data_directory, tmp_path):
    wait_until(lambda: not helpers.find_processes_by_environment(f"{tmp_path}{os.sep}"))
    assert not list(data_directory.glob("proxies/*"))


@contextlib.contextmanager
def start_run(server, *command):
    arguments = [*CCPROXY_COMMAND, "run", "--upstream", server.url, "--", *command]
    with subprocess.Popen(
        arguments, env=helpers.build_environment(), stderr=subprocess.PIPE, **PIPE_OPTIONS
    ) as process:
        assert process.stdout.readline() == "up\n"
        yield process


@contextlib.contextmanager
def start_orphaned_job(server):
    """Yield a `nohup` job whose command has exited. It keeps the pipes; `run_stderr` is `run`'s output."""
    with start_run(
        server, "sh", "-c", 'exec 3<&0; nohup "$@" <&3 2>/dev/null & exit 7', "sh", *CALLER_COMMAND
    ) as job:
        assert job.wait(TIMEOUT_SECONDS) == 7
        job.run_stderr = job.stderr.read()
        yield job


def test_orphaned_job_is_reported_listed_and_served(data_directory, start_server, tmp_path):
    with start_orphaned_job(start_server()) as job:
        port = get_only_proxy_record(data_directory).port
        assert f"stays on port {port} for python" in job.run_stderr
        assert f"ccproxy stop {port}" in job.run_stderr
        assert trigger_call(job) == "200"
        assert wait_until(lambda: read_stored_calls(data_directory))
        checks = json.loads(run_ccproxy("doctor", "--json").stdout)["checks"]
        (message,) = (check["message"] for check in checks if check["name"] == "running")
        assert f"port {port}" in message
        assert "for python" in message
        assert "It records;" in message
        assert run_ccproxy("stop", port + 1).returncode == 1
        assert run_ccproxy("stop", port).returncode == 0
        assert trigger_call(job) == "200"
        assert "records nothing" in " ".join(run_ccproxy("doctor").stdout.split())
    assert_all_processes_exited(data_directory, tmp_path)
    assert len(read_stored_calls(data_directory)) == 1
    assert run_ccproxy("stop").stdout == "No proxy is running.\n"


def test_lingering_proxy_is_restarted_when_killed(data_directory, start_server, tmp_path):
    with start_orphaned_job(start_server()) as job:
        run_ccproxy("stop")
        first_record = get_only_proxy_record(data_directory)
        os.kill(first_record.pid, signal.SIGKILL)
        wait_until(
            lambda: [
                proxy
                for proxy in registry.list_running_proxies(data_directory)
                if proxy.record.pid != first_record.pid
            ]
        )
        # Without it, a listing during the restart would remove the entry and the marker of `stop`.
        assert psutil.Process(first_record.watchdog_pid).status() != psutil.STATUS_ZOMBIE
        assert trigger_call(job) == "200"
    assert_all_processes_exited(data_directory, tmp_path)
    assert not read_stored_calls(data_directory)


def test_watchdog_kills_a_proxy_without_heartbeats():
    with (
        subprocess.Popen(["sleep", "300"]) as unresponsive_process,
        watchdog.spawn_detached_module(
            "ccproxy.proxy.watchdog", str(unresponsive_process.pid), "1"
        ) as watchdog_process,
    ):
        watchdog_process.stdin.write(b"start\n" + watchdog.HEARTBEAT_BYTE)
        watchdog_process.stdin.flush()
        assert unresponsive_process.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
        watchdog_process.stdin.write(watchdog.SHUTDOWN_BYTE)


def test_the_command_is_still_captured_after_kill_9_of_run(data_directory, start_server, tmp_path):
    with start_run(start_server(), *CALLER_COMMAND) as process:
        process.kill()
        process.wait()
        wait_until(lambda: get_only_proxy_record(data_directory).watchdog_pid != process.pid)
        assert trigger_call(process) == "200"
    assert_all_processes_exited(data_directory, tmp_path)
    assert len(read_stored_calls(data_directory)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to their ancestor")
def test_daemon_with_a_hidden_environment_keeps_the_proxy_running():
    result = run_ccproxy("run", "--", "sh", "-c", "env -i setsid sleep 300 >/dev/null 2>&1 & echo $!")
    psutil.Process(int(result.stdout)).kill()
    assert f"for sleep ({int(result.stdout)})" in result.stderr


def test_program_without_the_proxy_variables_does_not_keep_it_running(data_directory):
    script = "env -u https_proxy -u HTTPS_PROXY sleep 300 >/dev/null 2>&1 &"
    assert "stays" not in run_ccproxy("run", "--", "sh", "-c", script).stderr
    assert not registry.list_running_proxies(data_directory)


def test_suspended_worker_is_killed_and_its_dropped_calls_are_counted(data_directory, start_server, tmp_path):
    server = start_server(
        lambda handler: (
            handler.start_stream(SSE_EVENTS[0]) if "messages" in handler.path else handler.send_reply(b"")
        )
    )
    script = "from tests.proxy.helpers import open_tunnel, send_post; "
    script += "connection = open_tunnel(os.environ).thing; send_post(connection).read1()"
    # The worker reports a started call after a delay; a second request shows that the delay has passed.
    script += "; import time; time.sleep(0.1); send_call(os.environ, path='/hello')"
    with start_run(
        server, *build_python_command(f"{script}; print('up', flush=True); input(); sys.exit(4)")
    ) as process:
        os.kill(get_only_proxy_record(data_directory).pid, signal.SIGSTOP)
        _, stderr = process.communicate("\n", TIMEOUT_SECONDS)
    assert process.returncode == 4
    assert "did not respond" in stderr
    assert "1 call not recorded" in stderr
    assert_all_processes_exited(data_directory, tmp_path)


def test_unresponsive_worker_is_replaced_during_a_session(data_directory, start_server, monkeypatch):
    with ProxyProcess(data_directory, build_proxy_config({}, start_server().url)) as proxy:
        with monkeypatch.context() as patch:
            patch.setattr(protocol, "MAX_MISSED_HEARTBEATS", 1)
            os.kill(proxy.pid, signal.SIGSTOP)
            wait_until(lambda: proxy.diagnostics)
        assert send_call(proxy.variables)[0] == 200
    assert proxy.diagnostics[0].code is DiagnosticCode.UNRESPONSIVE
    assert proxy.recorded


def test_api_proxy_lingers_for_a_program_that_outlives_the_block(
    data_directory, start_server, tmp_path, caplog, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    with capture(upstream=start_server().url, cwd=tmp_path) as proxy:
        program = subprocess.Popen(CALLER_COMMAND, env=helpers.build_environment(**proxy.env), **PIPE_OPTIONS)
        program.stdout.readline()
    with program:
        assert proxy.staying_for == [program.pid]
        assert f"({program.pid})" in caplog.text
        assert trigger_call(program) == "200"
        port = get_only_proxy_record(data_directory).port
    assert_all_processes_exited(data_directory, tmp_path)
    assert len(read_stored_calls(data_directory)) == 1
    assert wait_until(lambda: not is_listening("127.0.0.1", port))


def test_stale_entry_from_a_system_crash_is_removed(data_directory):
    settings_path = data_directory / "settings.json"
    settings_path.parent.mkdir()
    for path in (settings_path, settings_path.with_suffix(".own")):
        path.write_text("{}")
    registry.ProxyRegistryEntry(data_directory, "old").write(
        registry.ProxyRecord(1, os.getpid(), os.getpid(), 0, 0, str(settings_path), str(data_directory))
    )
    assert registry.list_running_proxies(data_directory) == []
    assert [path.name for path in data_directory.rglob("*")] == ["proxies"]
