import os
import pty
import subprocess
import sys

BLOCKING_SCRIPT = """
import ccproxy.views.progress

with ccproxy.views.progress.show_elapsed_time("Counting"):
    input()
"""


def test_elapsed_time_is_shown_on_a_terminal_and_then_cleared():
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_SCRIPT], stdin=subprocess.PIPE, stderr=slave_fd
    ) as child:
        output = os.read(master_fd, 1000)
        child.communicate(b"\n")
    while not output.endswith(b" \r"):
        output += os.read(master_fd, 1000)
    os.close(master_fd)
    os.close(slave_fd)
    assert child.returncode == 0
    assert output.startswith(b"Counting: ")
