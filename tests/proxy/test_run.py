"""The behaviour of `ccproxy run` in a shell and a terminal."""

import os
import select
import shlex
import signal
import subprocess
import sys

import pytest

from tests.proxy import helpers
from tests.proxy.helpers import (
    CCPROXY_COMMAND,
    REPOSITORY_ROOT,
    TIMEOUT_SECONDS,
    build_python_command,
    read_stored_calls,
    run_ccproxy,
)

pytestmark = pytest.mark.slow

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")


def test_run_is_transparent_and_prints_a_summary(data_directory, start_server):
    child = build_python_command(
        "send_call(os.environ); print(sys.stdin.read()[::-1]); print('mine', file=sys.stderr); sys.exit(7)"
    )
    result = run_ccproxy("run", "--upstream", start_server().url, "--", *child, stdin="车 abc")
    assert result.returncode == 7
    assert result.stdout == "cba 车\n"
    assert result.stderr.startswith("mine\nccproxy: Captured 1 call")
    assert len(read_stored_calls(data_directory)) == 1


def test_summary_gives_the_size_of_a_large_capture_database(data_directory):
    data_directory.mkdir()
    (data_directory / "captures.db").touch()
    os.truncate(data_directory / "captures.db", 2_000_000_000)
    assert "takes 2.0 GB. To free space, run: ccproxy prune" in run_ccproxy("run", "--", "true").stderr


def test_data_directory_is_private(data_directory, start_server):
    command = [
        *CCPROXY_COMMAND,
        "run",
        "--upstream",
        start_server().url,
        "--",
        *build_python_command("send_call(os.environ)"),
    ]
    subprocess.run(command, env=helpers.build_environment(), umask=0, check=True)
    modes = {path: path.stat().st_mode for path in (data_directory, *data_directory.rglob("*"))}
    assert {path: mode for path, mode in modes.items() if mode & 0o077} == {}


def test_exit_codes_match_a_shells(tmp_path):
    (tmp_path / "plain").write_text("")
    assert run_ccproxy("run", "--", "sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM
    assert run_ccproxy("run", "--", tmp_path / "plain").returncode == 126
    missing = run_ccproxy("run", "--", "no-such-program")
    assert missing.returncode == 127
    assert "no such program" in missing.stderr
    assert "Specify the command" in run_ccproxy("run").stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_supervisors_signal_reaches_the_child(signal_number):
    child = ["sh", "-c", "trap 'exit 9' INT TERM; echo up; while :; do sleep 0.05; done"]
    command = [*CCPROXY_COMMAND, "run", "--", *child]
    env = helpers.build_environment()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) == 9


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("pass", "never connected"),
        ("send_call(os.environ, path='/api/hello')", "made no model call"),
        ("send_call(os.environ, cafile=certifi.where())", "does not trust"),
        ("send_call(os.environ, host='127.0.0.1', port={port})", "connected to 127.0.0.1:{port}"),
    ],
)
def test_run_explains_why_nothing_was_captured(start_server, closed_port, code, reason):
    child = build_python_command("import certifi; " + code.format(port=closed_port))
    stderr = run_ccproxy("run", "--upstream", start_server().url, "--", *child).stderr.splitlines()[-1]
    assert stderr.startswith("ccproxy: Nothing was captured.")
    assert reason.format(port=closed_port) in stderr


def test_run_names_the_settings_that_bypass_the_proxy():
    path = helpers.write_user_settings(https_proxy="http://me:CANARY@proxy.test:1")
    stderr = run_ccproxy("run", "--", "true").stderr
    assert f"{path} sets https_proxy" in stderr
    assert "CANARY" not in stderr


@pytest.mark.parametrize(
    "env", [{"ALL_PROXY": "socks5://me:CANARY@127.0.0.1:1"}, {"ANTHROPIC_BASE_URL": "CANARY"}]
)
def test_without_a_proxy_the_command_still_runs(env):
    child = ["sh", "-c", 'echo "[$https_proxy]"; exit 3']
    result = run_ccproxy("run", "--", *child, env=env)
    assert result.returncode == 3
    assert result.stdout == "[]\n"
    assert "Running without capture" in result.stderr
    assert "CANARY" not in result.stderr
    # It would reach the API that --upstream was to replace.
    refused = run_ccproxy("run", "--upstream", "http://127.0.0.1:1", "--", *child, env=env)
    assert refused.returncode == 1
    assert refused.stdout == ""


def test_dropped_calls_are_counted_with_an_unwritable_data_directory(data_directory, start_server):
    data_directory.write_text("")
    result = run_ccproxy(
        "run",
        "--upstream",
        start_server().url,
        "--",
        *build_python_command("send_call(os.environ); send_call(os.environ)"),
    )
    assert result.returncode == 0
    assert "2 calls not recorded" in result.stderr
    assert "CCPROXY_HOME" in result.stderr


def test_a_run_inside_a_run_records_once(data_directory, start_server):
    server = start_server()
    result = run_ccproxy(
        "run",
        "--upstream",
        server.url,
        "--",
        *CCPROXY_COMMAND,
        "run",
        "--",
        *build_python_command("send_call(os.environ)"),
    )
    assert result.returncode == 0
    assert len(server.requests) == len(read_stored_calls(data_directory)) == 1


class InteractiveShell:
    """An interactive bash with job control, in a terminal."""

    def __init__(self):
        self.terminal, child_terminal = pty.openpty()
        bootstrap_code = (
            "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
        )
        env = helpers.build_environment(PS1="prompt> ", HISTFILE=os.devnull)
        self.process = subprocess.Popen([sys.executable, "-c", bootstrap_code], stdin=child_terminal, env=env)
        os.close(child_terminal)
        self.unread_output = ""

    def send_keys(self, keys, expected):
        """Type `keys`, and return the output up to `expected`."""
        os.write(self.terminal, keys.encode())
        while expected not in self.unread_output:
            assert select.select([self.terminal], [], [], TIMEOUT_SECONDS)[0], self.unread_output
            self.unread_output += os.read(self.terminal, 4096).decode()
        output, _, self.unread_output = self.unread_output.partition(expected)
        return output


@pytest.fixture
def shell():
    shell = InteractiveShell()
    yield shell
    os.close(shell.terminal)
    shell.process.wait(TIMEOUT_SECONDS)


TERMINAL_PROGRAM = """
import os, signal, sys
from tests.proxy.helpers import send_call

def print_marker(text):
    os.write(1, f"<{text}>\\n".encode())

signal.signal(signal.SIGINT, lambda *_: print_marker("interrupted"))
signal.signal(signal.SIGWINCH, lambda *_: print_marker(os.get_terminal_size().columns))
signal.signal(signal.SIGCONT, lambda *_: print_marker("awake"))
# Python would sleep through a signal that comes just before it reads.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
print_marker("ready")
for line in sys.stdin:
    if line.startswith("suspend"):
        # In raw mode, the client turns Ctrl-Z into a signal itself.
        os.kill(0 if "group" in line else os.getpid(), signal.SIGSTOP)
    else:
        print_marker(send_call(os.environ)[0])
signal.setitimer(signal.ITIMER_REAL, 0)
sys.exit(5)
"""


def test_ctrl_c_ctrl_z_and_resizing(data_directory, start_server, shell, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(TERMINAL_PROGRAM)
    command = shlex.join(
        [*CCPROXY_COMMAND, "run", "--upstream", start_server().url, "--", sys.executable, str(program)]
    )
    output = shell.send_keys(f"PYTHONPATH={shlex.quote(str(REPOSITORY_ROOT))} {command}\n", "<ready>")
    output += shell.send_keys("\x03", "<interrupted>")
    termios.tcsetwinsize(shell.terminal, (30, 111))
    output += shell.send_keys("", "<111>")
    for keys in ("\x1a", "suspend\n", "suspend group\n"):
        assert "Stopped" in shell.send_keys(keys, "prompt> ")
        output += shell.send_keys("fg\n", "<awake>") + shell.send_keys("call\n", "<200>")
    assert "ccproxy:" not in output
    assert "<interrupted>" not in output
    assert "Captured 3 calls" in shell.send_keys("\x04", "prompt> ")
    shell.send_keys("echo code=$?\n", "code=5")
    assert len(read_stored_calls(data_directory)) == 3
