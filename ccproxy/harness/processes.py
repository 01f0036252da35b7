"""Run a client until a condition holds, and kill it with everything that it started."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from ccproxy.errors import CcproxyError

TIMEOUT_SECONDS = 90
POLL_SECONDS = 0.02
_GRACE_SECONDS = 1
_MAX_EXCERPT_LENGTH = 500
# 36 is PR_SET_CHILD_SUBREAPER.
_SUBREAPER_SCRIPT = (
    "import ctypes,os,sys; ctypes.CDLL(None).prctl(36,1,0,0,0); os.execv(sys.argv[1],sys.argv[1:])"
)


def wrap_as_subreaper(command: Sequence[str]) -> list[str]:
    """On Linux, make `command` adopt its orphaned descendants, so that `kill_process_tree` finds them."""
    if sys.platform == "linux":
        return [sys.executable, "-IS", "-c", _SUBREAPER_SCRIPT, *command]
    return list(command)


def format_excerpt(output: str) -> str:
    """Return the end of a client's `output` on one line, for an error message."""
    return " ".join(output.split())[-_MAX_EXCERPT_LENGTH:] or "nothing"


def run_until_called(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    output_path: Path,
    has_called: Callable[[], bool],
    timeout: float,
) -> None:
    """Run a client in print mode, and kill it when `has_called` reports its model call."""
    with output_path.open("w+b") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + timeout
            while not has_called():
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    excerpt = format_excerpt(output.read().decode(errors="replace"))
                    raise CcproxyError(f"The client made no model call. Its output: {excerpt}")
                time.sleep(POLL_SECONDS)
        finally:
            kill_process_tree(process)
            process.wait()


def kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Kill `process` before it can run its session-end hooks. Its descendants get time to clean up."""
    if process.poll() is not None:
        return
    descendants: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        client = psutil.Process(process.pid)
        client.suspend()
        descendants = client.children(recursive=True)
    process.kill()
    deadline = time.monotonic() + _GRACE_SECONDS
    for child in descendants:
        with contextlib.suppress(psutil.Error):
            child.terminate()
    for child in descendants:
        with contextlib.suppress(psutil.Error):
            while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            child.kill()
