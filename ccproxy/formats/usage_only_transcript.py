"""Parse a transcript's calls and prompts without their text, which totals do not need."""

from collections import deque
from pathlib import Path

from ccproxy.formats.transcript_parser import TranscriptParser
from ccproxy.formats.transcript_schema import decode_line
from ccproxy.models.transcripts import PROMPT_PREVIEW_CHARACTERS


class UsageOnlyReader:
    """An incremental reader of a transcript's usage. `refresh` reads the new lines."""

    def __init__(self, path: Path, session_id: str | None, agent_id: str | None = None) -> None:
        self._parser = TranscriptParser(path, session_id, agent_id, decode_line, PROMPT_PREVIEW_CHARACTERS)
        self.transcript_data = self._parser.transcript_data

    def refresh(self) -> None:
        deque(self._parser.read(), maxlen=0)
