import os
import signal
import subprocess
import sys
import threading
from unittest.mock import MagicMock

import psutil
import pytest

from ccproxy.sessions import process_pool
from tests.proxy.helpers import wait_until

SCRIPT = """
import os, threading
print("started", flush=True)
from ccproxy.sessions.process_pool import map_jobs

def work(number):
    return number, os.getpid()

if {threads}:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
done = list(map_jobs(work, [(number, 10**8) for number in range(6)], None))
print([number for number, _ in done], done[0][1] != os.getpid())
"""


@pytest.mark.parametrize("threads", [False, True])
def test_a_script_with_no_main_guard_runs_once_and_no_thread_is_forked(tmp_path, threads):
    script = tmp_path / "unguarded.py"
    script.write_text(SCRIPT.format(threads=threads))
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    expects_fork = not threads and sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1
    assert output.splitlines() == ["started", f"[0, 1, 2, 3, 4, 5] {expects_fork}"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
@pytest.mark.parametrize(
    ("thread_count", "megabytes", "expected_methods"),
    [(1, 6, []), (1, 16, ["fork"]), (2, 16, []), (2, 40, ["spawn"])],
)
def test_spawning_needs_more_data_than_forking(monkeypatch, thread_count, megabytes, expected_methods):
    create_executor = MagicMock()
    create_executor.return_value.map = map
    monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", create_executor)
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()] * thread_count)
    monkeypatch.setattr(process_pool, "_count_cores", lambda: 2)
    monkeypatch.setattr(process_pool, "_is_spawn_allowed", True)
    jobs = [(index, 1 << 20) for index in range(megabytes)]
    assert list(process_pool.map_jobs(abs, jobs, None)) == list(range(megabytes))
    assert [call.args[1].get_start_method() for call in create_executor.call_args_list] == expected_methods


BLOCKING_SCRIPT = """
import os, sys, threading
from ccproxy.errors import CcproxyError
from ccproxy.sessions import process_pool

def block_forever(_):
    os.write(1, b"%d\\n" % os.getpid())
    threading.Event().wait()

if __name__ == "__main__":
    process_pool._count_cores = lambda: 2
    process_pool.allow_spawned_workers()
    if sys.argv[1] == "spawn":
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    try:
        # The executor starts to watch a spawned worker only at the next job, so there is a third one.
        list(process_pool.map_jobs(block_forever, [(index, 10**8) for index in range(3)], None))
    except CcproxyError as error:
        sys.exit(str(error))
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(params=["fork", "spawn"])
def running_pool(request, tmp_path):
    script = tmp_path / "blocking.py"
    script.write_text(BLOCKING_SCRIPT)
    command = [sys.executable, script, request.param]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        yield parent, workers
        parent.kill()
        for worker in filter(is_alive, workers):
            worker.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_their_parent(running_pool, signal_number):
    parent, workers = running_pool
    parent.send_signal(signal_number)
    assert parent.wait() == -signal_number
    wait_until(lambda: not any(map(is_alive, workers)))


def test_killed_worker_gives_a_clear_error(running_pool):
    parent, workers = running_pool
    workers[0].kill()
    _, stderr = parent.communicate(timeout=60)
    assert stderr.startswith("A worker process was killed")
    assert not any(map(is_alive, workers))
