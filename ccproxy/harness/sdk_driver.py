"""Drive a real client the way the Agent SDK does."""

import json
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import Self

from ccproxy.errors import CcproxyError
from ccproxy.formats.json_utils import parse_object_or_empty
from ccproxy.harness.processes import TIMEOUT_SECONDS, format_excerpt, kill_process_tree
from ccproxy.harness.sandbox import Sandbox
from ccproxy.models import Json

_STREAMING_ARGUMENTS = ("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json")


class SdkDriver:
    """One client process, for a `with` block. A second block on the same sandbox is a resume."""

    def __init__(
        self,
        sandbox: Sandbox,
        arguments: Sequence[str] = (),
        on_event: Callable[[Json], object] | None = None,
    ) -> None:
        """`on_event` receives each line of the client's output."""
        self._on_event = on_event
        self._stderr_path = sandbox.root / "stderr.txt"
        self._has_timed_out = False
        with self._stderr_path.open("wb") as stderr:
            self.process = subprocess.Popen(
                [*sandbox.command, *_STREAMING_ARGUMENTS, *sandbox.build_session_arguments(), *arguments],
                cwd=sandbox.project,
                env=sandbox.build_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            # An orphaned descendant can hold the pipe open, so do not read it to its end.
            kill_process_tree(self.process)
            self.process.wait()

    def send(self, prompt: str) -> Json:
        """Send `prompt`, and return the client's `result` line, once the turn has ended."""
        assert self.process.stdin
        assert self.process.stdout
        message = {"type": "user", "message": {"role": "user", "content": prompt}}
        # A launcher's child inherits the pipe, so killing only the launcher would not end the read.
        watchdog = threading.Timer(TIMEOUT_SECONDS, self._kill_after_timeout)
        watchdog.start()
        try:
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()
            for line in self.process.stdout:
                event = parse_object_or_empty(line)
                if self._on_event:
                    self._on_event(event)
                if event.get("type") == "result":
                    return event
        except BrokenPipeError:
            pass
        finally:
            watchdog.cancel()
        problem = "did not answer" if self._has_timed_out else "ended before it answered"
        excerpt = format_excerpt(self._stderr_path.read_text(errors="replace"))
        raise CcproxyError(f"The client {problem}. Its output: {excerpt}")

    def _kill_after_timeout(self) -> None:
        self._has_timed_out = True
        kill_process_tree(self.process)
