"""Save an open session's state in the cache, so that a later process analyzes only the new calls."""

import time
import zlib
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.models import TranscriptData
from ccproxy.pricing.prices import Prices, get_price_list_fingerprint
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.session import FindCopied, OpenSession, find_installed_extensions
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.sessions.state_pickling import StatePicklingError, dump_state, load_state
from ccproxy.store.capture_reader import CaptureReader
from ccproxy.store.checkpoint_files import MAX_TOTAL_BYTES, CheckpointFile
from ccproxy.store.transcript_discovery import TranscriptFile, build_transcript_file, read_agent_metadata
from ccproxy.tokens.counting import Tokenizer

# A shorter session is analyzed about as fast as its checkpoint is written and read.
MIN_CALL_COUNT = 100
# The checkpoint of a larger session could be evicted as soon as it is written.
_MAX_SOURCE_BYTES = MAX_TOTAL_BYTES // 2
# Writing takes time proportional to the session, so a checkpoint is replaced only after this much growth.
REWRITE_GROWTH_FACTOR = 1.1
# A session with a call in this period is likely to grow.
ACTIVE_SECONDS = 3600
# Enough to rewind about a hundred calls.
_SAVED_UNDO_ENTRIES = 3000
_READ_BYTES = 1 << 20


class _FilePrefix(Struct, frozen=True):
    size: int
    # Of the first `size` bytes, and of a subagent's metadata.
    checksum: int


class _Checkpoint(Struct):
    """A serialized state, and the inputs from which it was computed."""

    prefixes_by_path: dict[str, _FilePrefix]
    # The start time and id of each captured call.
    captures: list[tuple[float, int]]
    environment: str
    state: memoryview


class CheckpointedSession(OpenSession):
    """A session whose first `refresh` resumes from a checkpoint, if its sources have only grown since."""

    def __init__(
        self,
        catalog: SessionCatalog,
        entry: SessionFiles,
        sources: SessionSources,
        tokenizer: Tokenizer,
        prices: Prices,
        find_copied: FindCopied,
        is_named: bool,
    ) -> None:
        """`is_named` means that the user asked for this session, and not for a history that includes it."""
        super().__init__(sources, tokenizer, prices, find_copied, is_live=True)
        self._catalog = catalog
        self._entry = entry
        self._is_named = is_named
        self._file = CheckpointFile(catalog.data_directory, entry.session_id, tokenizer.name)

    def refresh(self) -> bool:
        if self._generation:
            return super().refresh()
        # Archived metrics replace text that was deleted, which a checkpoint must not retain.
        if self._entry.deleted_transcripts or self._entry.archived_captures:
            self._file.remove()
            return super().refresh()
        was_requested = self._file.exists()
        fault_count = self._catalog.faults.count
        is_restored = was_requested and self._restore_checkpoint()
        initial_analysis = self.analysis
        initial_call_count = len(initial_analysis.attributed_calls)
        super().refresh()
        if is_restored and self.analysis is initial_analysis:
            self._update_copied_calls()
        call_count = len(self.analysis.attributed_calls)
        if self.analysis is initial_analysis and call_count <= initial_call_count * REWRITE_GROWTH_FACTOR:
            return True
        self._file.remove()
        is_worth_saving = call_count >= MIN_CALL_COUNT and self._entry.size <= _MAX_SOURCE_BYTES
        if not is_worth_saving or self._catalog.faults.count != fault_count:
            return True
        if was_requested or (self._is_active() and not self._is_named):
            self._save_checkpoint()
        elif self._is_named:
            # Most reports are not repeated, so the first only leaves an empty file as a marker.
            self._file.write(b"")
        return True

    def _is_active(self) -> bool:
        return abs(time.time() - self.analysis.attributed_calls[-1].call.started) < ACTIVE_SECONDS

    def _update_copied_calls(self) -> None:
        """Restart the analysis if other sessions have changed which of its calls are copies."""
        copied = self._find_copied(self.analysis)
        if set(copied) != set(self._copied):
            self._restart_analysis()
        else:
            self._copied = copied
        self.analysis.advance(self._copied)

    def _restore_checkpoint(self) -> bool:
        try:
            checkpoint = msgspec.msgpack.decode(self._file.read(), type=_Checkpoint)
            if not self._has_only_grown(checkpoint):
                return False
            state = load_state(checkpoint.state, self._tokenizer, self._prices)
        except (msgspec.DecodeError, StatePicklingError, CcproxyError, OSError):
            return False
        _, source_state, analysis, undo_log, copied = state
        if checkpoint.environment != self._describe_environment(analysis.transcripts):
            return False
        self.sources.set_state(source_state)
        self.analysis = analysis
        self._undo_log = undo_log
        self._copied = copied
        self._generation = self.sources.generation
        return True

    def _has_only_grown(self, checkpoint: _Checkpoint) -> bool:
        files = {file.path: file for file in self._entry.transcripts}
        return self._list_captures()[: len(checkpoint.captures)] == checkpoint.captures and all(
            path in files and _read_prefix(files[path], prefix.size) == prefix
            for path, prefix in checkpoint.prefixes_by_path.items()
        )

    def _save_checkpoint(self) -> None:
        files = [file for file, _ in self.sources.open_transcripts.values()]
        analysis = self.analysis
        with suppress(StatePicklingError, CcproxyError, OSError):
            prefixes_by_path = {file.path: _read_prefix(file, file.size) for file in files}
            captures = self._list_captures()
            # If a source changed while it was read, the state may cover other data than these inputs.
            if len(captures) != len(self.sources.captured_calls) or any(map(_has_changed, files)):
                return
            self._undo_log.discard_oldest(_SAVED_UNDO_ENTRIES)
            # Pickle recurses into each object that it has not yet written, and a call links to all earlier
            # ones. Writing the calls first, and in order, bounds the depth.
            ordered_calls = (
                analysis.transcripts,
                self.sources.captured_calls,
                analysis.timeline.calls,
                analysis.attributed_calls,
            )
            state = dump_state(
                (ordered_calls, self.sources.get_state(), analysis, self._undo_log, self._copied)
            )
            environment = self._describe_environment(analysis.transcripts)
            checkpoint = _Checkpoint(prefixes_by_path, captures, environment, memoryview(state))
            self._file.write(msgspec.msgpack.encode(checkpoint))

    def _list_captures(self) -> list[tuple[float, int]]:
        if not self._entry.stored:
            return []
        with closing(CaptureReader(self._catalog.data_directory)) as reader:
            return reader.list_calls(self.session_id)

    def _describe_environment(self, transcripts: list[TranscriptData]) -> str:
        """Return a text that changes with every input of the analysis other than its sources and code."""
        extensions = find_installed_extensions(transcripts).compute_fingerprint()
        return ascii((get_price_list_fingerprint(), extensions))


def _read_prefix(file: TranscriptFile, size: int) -> _FilePrefix:
    path = Path(file.path)
    checksum = zlib.crc32(ascii(read_agent_metadata(path)).encode()) if file.agent_id else 0
    with path.open("rb") as stream:
        while chunk := stream.read(min(_READ_BYTES, size - stream.tell())):
            checksum = zlib.crc32(chunk, checksum)
        return _FilePrefix(stream.tell(), checksum)


def _has_changed(file: TranscriptFile) -> bool:
    return file != build_transcript_file(file.path, Path(file.path).stat(), file.agent_id, file.session_id)
