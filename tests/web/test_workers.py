import os
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from ccproxy.errors import CcproxyError
from ccproxy.web import polling_worker
from ccproxy.web.workers import call_in_worker

_SERVER_SCRIPT = """
import time
from ccproxy.sessions import process_pool
from ccproxy.web.workers import Worker

def block_process(_):
    print("busy", flush=True)
    time.sleep(120)

def block_pool(_):
    list(process_pool.map_jobs(block_process, [(0, 2**30), (1, 2**30)], None))

if __name__ == "__main__":
    Worker({target}).wait_for_exit()
"""


@pytest.mark.parametrize("target", ["block_process", "block_pool"])
def test_busy_worker_exits_when_server_is_killed(tmp_path, target):
    script_path = tmp_path / "server.py"
    script_path.write_text(_SERVER_SCRIPT.format(target=target))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script_path], **pipes) as server:
        assert server.stdout.read(4) == b"busy"
        server.kill()
        # Every descendant inherits the pipes, so they end only when all have exited.
        _, errors = server.communicate(timeout=60)
    assert errors == b""


def test_worker_that_dies_raises_a_user_error():
    with pytest.raises(CcproxyError, match="ended without a result"):
        call_in_worker(partial(os._exit, 1))


def create_read_handler():
    """The handler returns the text of a file, and so blocks on a FIFO until that is written."""
    return Path.read_text


def test_polling_worker_returns_previous_result_while_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(polling_worker, "_MAX_RESULT_AGE_SECONDS", float("inf"))
    file_path = tmp_path / "file"
    file_path.write_text("first")
    fifo_path = tmp_path / "fifo"
    os.mkfifo(fifo_path)
    with closing(polling_worker.PollingWorker(create_read_handler)) as worker:
        assert worker.poll(file_path, 60) == "first"
        assert worker.poll(fifo_path, 0) == "first"
        monkeypatch.setattr(polling_worker, "_MAX_RESULT_AGE_SECONDS", -1)
        assert worker.poll(fifo_path, 0) is None
        fifo_path.write_text("outdated")
        assert worker.poll(file_path, 60) != "outdated"
        assert worker.poll(file_path, 60) == "first"
