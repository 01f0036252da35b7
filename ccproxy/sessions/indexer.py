"""Keep the `sessions` and `calls` tables current, with each call counted once however many files copy it."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from ccproxy.index.database import STATE_BYTES, IndexDatabase
from ccproxy.index.rollups import Rollup
from ccproxy.schemas.session import SkippedLines
from ccproxy.sessions import archiving
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.deduplication import CallKeys, find_duplicate_calls
from ccproxy.sessions.process_pool import ProgressCallback, map_jobs
from ccproxy.sessions.session_summary import EMPTY_SUMMARY, SessionSummary
from ccproxy.store.checkpoint_files import retain_checkpoints
from ccproxy.store.disk_cache import hash_key
from ccproxy.store.faults import ReadFault
from ccproxy.store.status_cache import remove_orphaned_status_files

if TYPE_CHECKING:
    from ccproxy.sessions.session_reader import ReadResult

# The last rows are written after the workers have finished, while the other cores are idle.
_MAX_PENDING_ARCHIVE_BYTES = 1024 * 1024

_decode_summary = msgspec.msgpack.Decoder(SessionSummary).decode


class IndexedSession(Struct):
    entry: SessionFiles
    summary: SessionSummary
    call_rollups: list[Rollup]
    # The keys of the calls that its files only copy from another session.
    copied: frozenset[int] = frozenset()
    # A hash of its id and of the state of its files.
    state: bytes = b""
    # Its row of the `quota_calls` table, once it has been built or loaded. Only the quota needs it.
    encoded_quota_calls: bytes | None = None

    def build_key(self, variant: str = "") -> bytes:
        """Return the key of its rows. `variant` names any other input on which they depend."""
        if not (variant or self.copied):
            return self.state
        return self.state + hash_key(f"{variant} {sorted(self.copied)}", 8)


class SessionIndexer:
    def __init__(
        self,
        catalog: SessionCatalog,
        is_persistent: bool = True,
        loaded_sessions: Iterable[IndexedSession] = (),
    ) -> None:
        """Those of `loaded_sessions` whose files have not changed are not decoded again."""
        self.catalog = catalog
        self._loaded_sessions = {session.build_key(): session for session in loaded_sessions}
        self.database = IndexDatabase(catalog.data_directory if is_persistent else None)

    def load_all_sessions(self, progress: ProgressCallback | None = None) -> list[IndexedSession]:
        """Return every session, the latest first. Only those whose files have changed are read."""
        sessions = create_empty_sessions(self.catalog.list_sessions())
        readable_sessions = self.fill_all_sessions(sessions, progress)
        self.remove_outdated_data(sessions)
        return readable_sessions

    def fill_all_sessions(
        self, sessions: list[IndexedSession], progress: ProgressCallback | None = None
    ) -> list[IndexedSession]:
        """Fill in the empty `sessions` of the whole history, and return those that could be read."""
        self._fill_sessions(sessions, progress)
        copied_calls = find_duplicate_calls(
            {session.entry.session_id: session.summary.call_keys for session in sessions}
        )
        forks = [session for session in sessions if session.entry.session_id in copied_calls]
        for fork in forks:
            fork.copied = frozenset(copied_calls[fork.entry.session_id])
            fork.encoded_quota_calls = None
        self._fill_sessions(forks)
        unreadable_paths = {str(fault.path) for fault in self.catalog.faults}
        return [
            session
            for session in sessions
            if not (session.entry.redacted and session.entry.redacted.path in unreadable_paths)
        ]

    def remove_outdated_data(self, sessions: list[IndexedSession]) -> None:
        """Remove from the caches all that does not belong to `sessions`, the whole history."""
        self.database.retain_states({hash_history_state(sessions), *(session.state for session in sessions)})
        self.database.close()
        ids_with_transcript = (
            session.entry.session_id
            for session in sessions
            if any(transcript.agent_id is None for transcript in session.entry.transcripts)
        )
        remove_orphaned_status_files(self.catalog.data_directory, ids_with_transcript)
        remove_orphaned_checkpoints(self.catalog, (session.entry for session in sessions))

    def load_sessions(
        self, entries: list[SessionFiles], progress: ProgressCallback | None = None
    ) -> list[IndexedSession]:
        """Return the sessions of `entries` as if no other session held their calls."""
        sessions = create_empty_sessions(entries)
        self._fill_sessions(sessions, progress)
        return sessions

    def load_quota_calls(self, sessions: list[IndexedSession]) -> list[bytes]:
        """Return the encoded calls of `sessions`. One whose row is missing or corrupt is read again."""
        keys = {session.build_key(): session for session in sessions if session.encoded_quota_calls is None}
        for key, rows in self.database.read("quota_calls", list(keys)).items():
            keys.pop(key).encoded_quota_calls = rows[0][0]
        self._read_sessions(list(keys.values()))
        return [session.encoded_quota_calls for session in sessions if session.encoded_quota_calls]

    def find_copied_calls(
        self, session_id: str, call_keys: CallKeys, others: list[SessionFiles]
    ) -> dict[int, str]:
        """Return the keys of the calls in `call_keys` that one of `others` owns, with that owner's id."""
        keys_by_session = {
            other.entry.session_id: other.summary.call_keys for other in self.load_sessions(others)
        }
        return find_duplicate_calls(keys_by_session | {session_id: call_keys})[session_id]

    def add_faults(self, session: IndexedSession, faults: list[ReadFault]) -> None:
        """Record faults met in reading `session`. They change its state, so no complete row is reused."""
        self.catalog.faults.merge(faults)
        session.entry.omissions = self.catalog.list_omissions(session.entry.session_id)
        session.state = _hash_state(session.entry)

    def _fill_sessions(
        self, sessions: list[IndexedSession], progress: ProgressCallback | None = None
    ) -> None:
        unfilled = list(self._fill_from_memory(sessions)) if self._loaded_sessions else sessions
        self._read_sessions(list(self._fill_from_database(unfilled)), progress)

    def _fill_from_memory(self, sessions: list[IndexedSession]) -> Iterator[IndexedSession]:
        """Yield the sessions that were not loaded before."""
        for session in sessions:
            loaded = self._loaded_sessions.pop(session.build_key(), None)
            if loaded and archiving.is_archived(self.catalog, session.entry):
                session.summary = loaded.summary
                session.call_rollups = loaded.call_rollups
                session.encoded_quota_calls = loaded.encoded_quota_calls
            else:
                yield session

    def _read_sessions(self, stale: list[IndexedSession], progress: ProgressCallback | None = None) -> None:
        if not stale:
            self.database.close()
            return
        # It imports the parsers and the prices, which an unchanged history does not need.
        from ccproxy.sessions.session_reader import read_session

        # The largest sessions run first, so that the workers finish at about the same time.
        stale.sort(key=lambda session: -session.entry.size)
        # A forked process must not inherit an open database.
        self.database.close()
        jobs = [((session.entry, session.copied), session.entry.size) for session in stale]
        results = self._archive_results(map_jobs(partial(read_session, self.catalog), jobs, progress))
        for session, result in zip(stale, results, strict=True):
            session.summary = _decode_summary(result.encoded_summary)
            session.call_rollups = result.call_rollups
            session.encoded_quota_calls = result.encoded_quota_calls
            entry = session.entry
            if result.moved_paths:
                entry.archived_transcripts = {
                    key: file
                    for key, file in entry.archived_transcripts.items()
                    if key not in result.moved_paths
                }
                session.state = _hash_state(entry)
            # An incomplete summary is not stored, so that every run reports the fault until it is repaired.
            if result.faults:
                self.add_faults(session, result.faults)
            else:
                key = session.build_key()
                self.database.write("calls", key, [rollup.to_row() for rollup in result.call_rollups])
                self.database.write("quota_calls", key, [(result.encoded_quota_calls,)])
                self.database.write("sessions", key, [(result.encoded_summary,)])
        self.database.close()

    def _fill_from_database(self, sessions: list[IndexedSession]) -> Iterator[IndexedSession]:
        """Yield the sessions that have to be read from their files."""
        keys = [session.build_key() for session in sessions]
        summary_rows = self.database.read("sessions", keys)
        call_rows = self.database.read("calls", keys)
        for session, key in zip(sessions, keys, strict=True):
            if key in summary_rows and (session.copied or archiving.is_archived(self.catalog, session.entry)):
                session.summary = _decode_summary(summary_rows.pop(key)[0][0])
                session.call_rollups = list(map(Rollup.from_row, call_rows.pop(key, ())))
                if len(session.call_rollups) == session.summary.rollup_count:
                    continue
            yield session

    def _archive_results(self, results: "Iterator[ReadResult]") -> "Iterator[ReadResult]":
        pending = []
        pending_bytes = 0
        for result in results:
            pending.append(result.pending_archive)
            pending_bytes += sum(len(packed) for _, packed in result.pending_archive.rows)
            if pending_bytes > _MAX_PENDING_ARCHIVE_BYTES:
                archiving.archive_transcripts(self.catalog, pending)
                pending = []
                pending_bytes = 0
            yield result
        archiving.archive_transcripts(self.catalog, pending)


def remove_orphaned_checkpoints(catalog: SessionCatalog, entries: Iterable[SessionFiles]) -> None:
    """Checkpoints and stored reports hold text, which must not outlive its source. `entries` are all."""
    ids_with_all_text = (
        entry.session_id
        for entry in entries
        if not (entry.deleted_transcripts or entry.archived_captures or entry.redacted)
    )
    retain_checkpoints(catalog.data_directory, ids_with_all_text)


def _hash_state(entry: SessionFiles) -> bytes:
    return hash_key(f"{entry.session_id} {entry.fingerprint}", STATE_BYTES)


def create_empty_sessions(entries: list[SessionFiles]) -> list[IndexedSession]:
    """Return sessions that have only their entry and state."""
    return [IndexedSession(entry, EMPTY_SUMMARY, [], state=_hash_state(entry)) for entry in entries]


def hash_history_state(sessions: list[IndexedSession]) -> bytes:
    """Return the state of rows that depend on all of `sessions`."""
    return hash_key(b"".join([session.state for session in sessions]).hex(), STATE_BYTES)


def list_skipped_lines(sessions: Iterable[IndexedSession]) -> list[SkippedLines]:
    return [file for session in sessions for file in session.summary.skipped]
