"""Drive a real client in interactive mode, through a pseudo-terminal."""

import sys
from collections.abc import Sequence
from typing import Self

from ccproxy.client.prompts import LOCAL_OUTPUT_TAGS
from ccproxy.formats.full_transcript import FullTranscriptReader
from ccproxy.harness.pty_process import PtyProcess
from ccproxy.harness.sandbox import Sandbox
from ccproxy.models import Conversation

IS_AVAILABLE = sys.platform != "win32"


class PtyDriver(PtyProcess):
    """One client process, for a `with` block. A second block on the same sandbox is a resume."""

    def __init__(self, sandbox: Sandbox, arguments: Sequence[str] = ()) -> None:
        self._sandbox = sandbox
        self._transcript: FullTranscriptReader | None = None
        command = [*sandbox.command, *sandbox.build_session_arguments(), *arguments]
        super().__init__(command, sandbox.project, sandbox.build_environment())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if not error and self.process.poll() is None:
                self.submit("/exit", lambda: self.process.poll() is not None)
        finally:
            self.close()

    def send(self, prompt: str) -> None:
        """Send `prompt`, and return once the turn has ended."""
        self.wait_until(self.has_input_box)
        start_line = self._get_last_line_number()
        self.submit(prompt, lambda: self._get_last_line_number() > start_line or not self.is_idle())
        self.wait_until(lambda: self._has_answered(start_line) and self.is_idle())

    def _read_conversation(self) -> Conversation | None:
        if not self._transcript and (path := self._sandbox.find_transcript()):
            self._transcript = FullTranscriptReader(path)
        if self._transcript:
            self._transcript.refresh()
        return next(iter(self._transcript.transcript_data.conversations), None) if self._transcript else None

    def _get_last_line_number(self) -> int:
        """Return the transcript line of the latest prompt, tool result or reply."""
        if not (conversation := self._read_conversation()):
            return 0
        lines = [turn.location.line for turn in conversation.turns if turn.location and turn.role == "user"]
        lines += [marker.line for marker in conversation.markers if marker.type == "api_error_message"]
        return max([*lines, *(call.line or 0 for call in conversation.calls if not call.side)], default=0)

    def _has_answered(self, start_line: int) -> bool:
        """Return whether the transcript has a final reply, error or command output after `start_line`.

        An old client can write an immediate reply before its prompt, so their order is ignored.
        """
        if not (conversation := self._read_conversation()):
            return False
        turns = (turn for turn in conversation.turns if turn.location and turn.location.line > start_line)
        texts = (block.text for turn in turns for block in turn.blocks)
        replies = [call for call in conversation.calls if not call.side and (call.line or 0) > start_line]
        return (
            any(text.startswith(LOCAL_OUTPUT_TAGS) for text in texts)
            or any(
                marker.type == "api_error_message" and marker.line > start_line
                for marker in conversation.markers
            )
            or any(all(block.type != "tool_use" for block in call.reply) for call in replies[-1:])
        )
