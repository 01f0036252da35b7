"""Track how the sessions that are not shown ended their last turn, without analysing them."""

import time
from contextlib import suppress
from pathlib import Path

from ccproxy.analysis.timeline.session_metadata import SessionMetadata
from ccproxy.formats.usage_only_transcript import UsageOnlyReader
from ccproxy.schemas.session import Report
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.session import OpenSession
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.store.transcript_discovery import TranscriptFile

# One update reads for about this long, and leaves the remaining sessions to the next.
_READ_BUDGET_SECONDS = 0.1

# The error that a session ended on, whether its turn ended, and its client's version.
type SessionStatus = tuple[str | None, bool, str | None]
type _StatusReader = UsageOnlyReader | OpenSession | None


def get_session_status(report: Report | SessionMetadata) -> SessionStatus:
    return report.error, report.turn_ended, report.client_version


class SessionStatusCache:
    def __init__(self, repository: SessionRepository) -> None:
        self._repository = repository
        self._cached: dict[str, tuple[SessionFiles, _StatusReader, SessionStatus]] = {}

    def update(self, entries: list[SessionFiles]) -> dict[str, SessionStatus]:
        """Return the statuses by session id, and evict the sessions that are not among `entries`."""
        session_ids = {entry.session_id for entry in entries}
        self._cached = {
            session_id: cached for session_id, cached in self._cached.items() if session_id in session_ids
        }
        deadline = time.monotonic() + _READ_BUDGET_SECONDS
        for entry in entries:
            cached_entry, reader, _ = self._cached.get(entry.session_id, (None, None, None))
            if entry != cached_entry:
                if cached_entry and not _is_continuation(cached_entry, entry):
                    reader = None
                # One unreadable file must not stop the view of another.
                with suppress(OSError):
                    self._cached[entry.session_id] = (entry, *self._read_status(entry, reader))
                if time.monotonic() > deadline:
                    break
        return {session_id: status for session_id, (_, _, status) in self._cached.items()}

    def _read_status(self, entry: SessionFiles, reader: _StatusReader) -> tuple[_StatusReader, SessionStatus]:
        main_file = _find_main_transcript(entry)
        if not main_file:
            if entry.redacted:
                return None, get_session_status(self._repository.load_report(entry).report)
            session = (
                reader if isinstance(reader, OpenSession) else self._repository.open(entry, is_live=True)
            )
            session.refresh()
            return session, get_session_status(session.analysis.get_metadata())
        if not isinstance(reader, UsageOnlyReader):
            reader = UsageOnlyReader(Path(main_file.path), entry.session_id)
        reader.refresh()
        conversations = reader.transcript_data.conversations
        conversation = next(
            (conversation for conversation in conversations if conversation.agent_id is None), None
        )
        if not conversation:
            return reader, (None, True, None)
        client_version = conversation.calls[-1].client_version if conversation.calls else None
        return reader, (conversation.error, not conversation.awaits_reply, client_version)


def _find_main_transcript(entry: SessionFiles) -> TranscriptFile | None:
    return next((file for file in entry.transcripts if not file.agent_id), None)


def _is_continuation(old_entry: SessionFiles, new_entry: SessionFiles) -> bool:
    """Return whether a reader of `old_entry` is still valid: its transcript neither moved nor shrank."""
    old_file = _find_main_transcript(old_entry)
    new_file = _find_main_transcript(new_entry)
    if old_file and new_file:
        return old_file.path == new_file.path and old_file.size <= new_file.size
    return old_file == new_file
