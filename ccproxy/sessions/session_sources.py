"""Read a session's transcripts, captures and archive rows, then read them incrementally."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ccproxy.formats.json_utils import as_text
from ccproxy.models import Call, Exchange, TranscriptData
from ccproxy.sessions.archived_captures import select_archived_calls, select_capture_transcripts
from ccproxy.store.capture_metrics import CaptureMetrics
from ccproxy.store.transcript_discovery import TranscriptFile, read_agent_metadata

if TYPE_CHECKING:
    from ccproxy.formats.capture_parser import CaptureParser

_TAIL_BYTES = 4096

type ReadExchanges = Callable[[int], Iterable[tuple[int, Exchange]]]


class TranscriptReader(Protocol):
    transcript_data: TranscriptData

    def refresh(self) -> None: ...


def _create_full_reader(path: Path, session_id: str, agent_id: str | None) -> TranscriptReader:
    # The full reader is slow to import, and totals do not need it.
    from ccproxy.formats.full_transcript import FullTranscriptReader

    return FullTranscriptReader(path, session_id, agent_id)


class SessionSources:
    def __init__(
        self,
        session_id: str,
        read_exchanges: ReadExchanges,
        list_files: Callable[[], list[TranscriptFile]],
        read_deleted: Callable[[list[TranscriptFile]], list[TranscriptData]] = lambda _: [],
        read_archived_captures: Callable[[], list[CaptureMetrics]] = list,
    ) -> None:
        """`read_exchanges(n)` yields the captured calls after number n, and `list_files()` returns the
        current transcripts. `read_deleted(files)` returns the archived metrics of the deleted ones."""
        self.session_id = session_id
        self.read_exchanges = read_exchanges
        self.list_files = list_files
        self._read_deleted = read_deleted
        self.create_reader: Callable[[Path, str, str | None], TranscriptReader] = _create_full_reader
        self._read_archived_captures = read_archived_captures
        # The captured calls, both archived and with their text.
        self.captured_calls: list[Call] = []
        self.open_transcripts: dict[str, tuple[TranscriptFile, TranscriptReader]] = {}
        # The paths of deleted files whose calls are all in the remaining files.
        self.moved_paths: list[str] = []
        # Incremented when a file is deleted, rewritten or superseded, which invalidates what was read.
        self.generation = 0
        self._deleted: list[TranscriptData] = []
        self._tail_checksums: dict[str, int | None] = {}
        self._last_exchange = 0

    @property
    def transcripts(self) -> list[TranscriptData]:
        return [*(reader.transcript_data for _, reader in self.open_transcripts.values()), *self._deleted]

    def refresh(self) -> bool:
        """Read new data, and return whether there was any."""
        previous_call_count = len(self.captured_calls)
        for number, exchange in self.read_exchanges(self._last_exchange):
            self._last_exchange = max(self._last_exchange, number)
            self.captured_calls.append(self._parser.parse(exchange))
        files = {file.path: file for file in self.list_files()}
        invalid_paths = [
            path for path in self.open_transcripts if path not in files or self._was_rewritten(files[path])
        ]
        has_new_main = any(
            not file.agent_id and path not in self.open_transcripts for path, file in files.items()
        )
        for path in invalid_paths:
            del self.open_transcripts[path]
        changed = [
            file
            for path, file in files.items()
            if path not in self.open_transcripts or self.open_transcripts[path][0].size != file.size
        ]
        for file in changed:
            self._read_file(file)
        self.open_transcripts = {path: self.open_transcripts[path] for path in files}
        is_reset = bool(invalid_paths or has_new_main or not self.generation)
        if is_reset:
            self.generation += 1
            self._load_deleted(list(files.values()))
            self._merge_archived_captures()
        return is_reset or bool(changed) or len(self.captured_calls) > previous_call_count

    def get_state(self) -> dict[str, object]:
        """Return all that has been read: every attribute but the functions that read."""
        return {name: value for name, value in vars(self).items() if not callable(value)}

    def set_state(self, state: dict[str, object]) -> None:
        vars(self).update(state)

    def _was_rewritten(self, file: TranscriptFile) -> bool:
        """Return whether `file` changed other than by appending: the client can remove its last lines."""
        previous_file = self.open_transcripts[file.path][0]
        return previous_file.fingerprint != file.fingerprint and (
            file.size <= previous_file.size
            or _compute_tail_checksum(Path(file.path), previous_file.size) != self._tail_checksums[file.path]
        )

    @cached_property
    def _parser(self) -> "CaptureParser":
        from ccproxy.formats.capture_parser import CaptureParser

        return CaptureParser()

    def _read_file(self, file: TranscriptFile) -> None:
        path = Path(file.path)
        if file.path in self.open_transcripts:
            reader = self.open_transcripts[file.path][1]
        else:
            reader = self.create_reader(path, self.session_id, file.agent_id)
        self._tail_checksums[file.path] = _compute_tail_checksum(path, file.size)
        self.open_transcripts[file.path] = (file, reader)
        # The client deletes old transcripts whenever it starts.
        with suppress(FileNotFoundError):
            reader.refresh()
            metadata = read_agent_metadata(path) if file.agent_id else None
            if not metadata:
                return
            tool_id = as_text(metadata.get("toolUseId"))
            for conversation in reader.transcript_data.conversations:
                conversation.agent_type = as_text(metadata.get("agentType")) or None
                conversation.description = as_text(metadata.get("description")) or None
                if conversation.agent_id and tool_id:
                    conversation.spawning_tool_ids[conversation.agent_id] = tool_id

    def _load_deleted(self, files: list[TranscriptFile]) -> None:
        self._deleted = []
        self.moved_paths = []
        if archived := self._read_deleted(files):
            present_keys = {key for transcript in self.transcripts for key in get_call_keys(transcript)}
            self.moved_paths = [
                str(transcript.path)
                for transcript in archived
                if files and get_call_keys(transcript) <= present_keys
            ]
            self._deleted = _drop_older_copies(
                [transcript for transcript in archived if str(transcript.path) not in self.moved_paths]
            )

    def _merge_archived_captures(self) -> None:
        captures = self._read_archived_captures()
        stored_calls = [call for call in self.captured_calls if not call.is_archived]
        self.captured_calls = [*select_archived_calls(captures, stored_calls), *stored_calls]
        self._deleted += select_capture_transcripts(captures, self.transcripts)


def _drop_older_copies(transcripts: list[TranscriptData]) -> list[TranscriptData]:
    """Remove duplicates: an imported transcript can be archived twice, but its costs count once."""
    keys = {transcript: get_call_keys(transcript) for transcript in transcripts}
    copies_by_origin: defaultdict[object, list[TranscriptData]] = defaultdict(list)
    for transcript in sorted(
        transcripts, key=lambda transcript: (len(keys[transcript]), transcript.last_time or 0), reverse=True
    ):
        agent_ids = frozenset(conversation.agent_id for conversation in transcript.conversations)
        newer_copies = copies_by_origin[transcript.first_time, agent_ids]
        if not any(keys[transcript] <= keys[newer] for newer in newer_copies):
            newer_copies.append(transcript)
    retained = {transcript for copies in copies_by_origin.values() for transcript in copies}
    return [transcript for transcript in transcripts if transcript in retained]


def _compute_tail_checksum(path: Path, size: int) -> int | None:
    """Return the checksum of the bytes that are now just before offset `size`."""
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as stream:
        return zlib.crc32(stream.read(size - stream.seek(max(0, size - _TAIL_BYTES))))
    return None


def get_call_keys(transcript: TranscriptData) -> set[object]:
    """Return the keys of the calls in `transcript`. A call without ids is identified by its time and line."""
    calls = (call for conversation in transcript.conversations for call in conversation.calls)
    return {call.key or (call.started, call.line) for call in calls}
