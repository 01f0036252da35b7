import contextlib
import json
import shlex
import subprocess

from ccproxy.proxy.serve_address import read_saved_port
from ccproxy.store import schema
from tests.proxy import helpers
from tests.proxy.helpers import (
    CCPROXY_COMMAND,
    TIMEOUT_SECONDS,
    build_python_command,
    read_stored_calls,
    run_ccproxy,
    send_call,
)


@contextlib.contextmanager
def run_serve(*arguments, **env):
    pipe = subprocess.PIPE
    command = [*CCPROXY_COMMAND, "serve", *arguments]
    with subprocess.Popen(
        command, env=helpers.build_environment(**env), stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            assert "Listening" in process.stderr.readline()
            yield process
        finally:
            process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 0
        assert "Stopped" in process.stderr.read()


def test_variables_are_unchanged_after_a_restart(data_directory, start_server):
    upstream_arguments = ("--upstream", start_server().url)
    with run_serve(*upstream_arguments) as process:
        lines = [shlex.split(process.stdout.readline()) for _ in range(3)]
        variables = dict(assignment.split("=", 1) for _, assignment in lines)
        assert send_call(variables)[0] == 200
    # The user has put them in the shell's profile by now.
    with run_serve(*upstream_arguments, "--json", **variables) as process:
        assert json.loads(process.stdout.readline()) == variables
        assert send_call(variables)[0] == 200
        assert (
            "already goes through"
            in run_ccproxy("run", "--", *build_python_command("send_call(os.environ)"), env=variables).stderr
        )
    assert (
        run_ccproxy(
            "run", *upstream_arguments, "--", *build_python_command("send_call(os.environ)"), env=variables
        ).returncode
        == 0
    )
    assert len(read_stored_calls(data_directory)) == 4


def test_port_in_use_is_an_error(data_directory, start_server):
    port = start_server().port
    result = run_ccproxy("serve", "--port", port)
    assert result.returncode == 1
    assert f"port {port}" in result.stderr
    assert "--port" in result.stderr
    assert read_saved_port(data_directory) is None
    assert "65535" in run_ccproxy("serve", "--port", 70000).stderr


def test_dropped_call_is_reported_immediately(data_directory, start_server):
    data_directory.mkdir()
    (data_directory / schema.FILE_NAME).write_text("not a database, " * 100)
    with run_serve("--port", "0", "--json", "--upstream", start_server().url) as process:
        assert send_call(json.loads(process.stdout.readline()))[0] == 200
        assert "not recorded" in process.stderr.readline()
