"""Run a client on a pseudo-terminal, read its output and send it keys."""

import contextlib
import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.harness.processes import POLL_SECONDS, TIMEOUT_SECONDS, format_excerpt, kill_process_tree

_WINDOW_SIZE = (50, 200)
# The interval after which a key that had no effect is sent again.
_RETRY_SECONDS = 2.0
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|.)")
_TITLE = re.compile(r"\x1b\]0;(.)")
_IDLE_SYMBOL = "✳"
_INPUT_BOX = "❯"
_CLEAR_LINE = "\x15"
_ENTER = "\r"
# A new session has no controlling terminal until it opens one, and only then do signals work.
_ACQUIRE_TERMINAL_SCRIPT = "import os,sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class PtyProcess:
    def __init__(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        if sys.platform == "win32":
            raise CcproxyError("Interactive mode is unavailable on Windows. Use --mode sdk.")
        import termios

        self._output = b""
        self._terminal_fd, client_fd = os.openpty()
        termios.tcsetwinsize(client_fd, _WINDOW_SIZE)
        self.process = subprocess.Popen(
            [sys.executable, "-IS", "-c", _ACQUIRE_TERMINAL_SCRIPT, *command],
            cwd=cwd,
            env=env,
            stdin=client_fd,
        )
        os.close(client_fd)

    def close(self) -> None:
        kill_process_tree(self.process)
        os.close(self._terminal_fd)
        self.process.wait()

    def get_screen(self, offset: int = 0) -> str:
        """Return the client's output from byte `offset`, without escape sequences."""
        return _ESCAPES.sub("", self._output[offset:].decode(errors="replace"))

    def has_input_box(self) -> bool:
        return _INPUT_BOX in self.get_screen()

    def is_idle(self) -> bool:
        """Return whether the client is idle. While it works, the window title starts with a spinner."""
        start = self._output.rfind(b"\x1b]0;")
        title = _TITLE.match(self._output[start : start + 12].decode(errors="ignore"))
        return not title or title[1] == _IDLE_SYMBOL

    def submit(self, text: str, is_accepted: Callable[[], bool], timeout: float = TIMEOUT_SECONDS) -> None:
        """Type `text`, and press Enter until `is_accepted` returns true.

        Keys can be lost while the client starts, and an early Enter counts as pasted text.
        """
        deadline = time.monotonic() + timeout
        offset = len(self._output)
        suffix = "".join(text.split())[-12:]
        while time.monotonic() < deadline:
            self._send_keys(f"\x1b[200~{text}\x1b[201~" if "\n" in text else text)
            if self.poll_until(lambda: _contains_input(self.get_screen(offset), suffix), 2 * _RETRY_SECONDS):
                break
            self._send_keys(_CLEAR_LINE)
            self.poll_until(lambda: False, _RETRY_SECONDS / 4)
        while time.monotonic() < deadline:
            self._send_keys(_ENTER)
            if self.poll_until(is_accepted, _RETRY_SECONDS):
                return
        raise self.create_error("did not accept the prompt")

    def wait_until(self, condition: Callable[[], bool]) -> None:
        if not self.poll_until(condition, TIMEOUT_SECONDS):
            raise self.create_error("did not answer")

    def poll_until(self, condition: Callable[[], bool], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            has_exited = self.process.poll() is not None
            time.sleep(POLL_SECONDS)
            with contextlib.suppress(OSError):
                while select.select([self._terminal_fd], [], [], 0)[0]:
                    data = os.read(self._terminal_fd, 65536)
                    if not data:
                        break
                    self._output += data
            if condition():
                return True
            if has_exited:
                raise self.create_error("ended before it answered")
            if time.monotonic() > deadline:
                return False

    def create_error(self, problem: str) -> CcproxyError:
        return CcproxyError(f"The client {problem}. Its screen: {format_excerpt(self.get_screen())}")

    def _send_keys(self, keys: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._terminal_fd, keys.encode())


def _contains_input(screen: str, suffix: str) -> bool:
    """Return whether `screen` shows `suffix`, or the placeholder that replaces a long input."""
    compact_screen = "".join(screen.split())
    return suffix in compact_screen or "[Pastedtext" in compact_screen
