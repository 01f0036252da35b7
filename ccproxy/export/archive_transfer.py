"""Carry the metrics of sessions to another machine, as an archive export."""

from datetime import date
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ccproxy.formats.compression import zstd
from ccproxy.formats.usage_only_transcript import UsageOnlyReader
from ccproxy.models import Call, TranscriptData, are_valid_timestamps
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.sessions.archived_captures import select_archived_calls
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.extraction import extract_metrics
from ccproxy.sessions.indexer import IndexedSession
from ccproxy.sessions.process_pool import ProgressCallback
from ccproxy.sessions.session_sources import get_call_keys
from ccproxy.store import transcript_metrics
from ccproxy.store.archive_export import ExportedRow, ExportedSession, read_archive_export
from ccproxy.store.capture_metrics import CaptureMetrics, unpack_capture_metrics
from ccproxy.store.full_export import build_corrupt_export_error, sanitize_file_name
from ccproxy.store.quota_feeds import QuotaFeed
from ccproxy.store.size_limit import check_unpacked_size
from ccproxy.store.transcript_archive import (
    CAPTURE_PREFIX,
    DECODE_ERRORS,
    IMPORT_PREFIX,
    ArchivedProfile,
    ArchivedTranscript,
    build_row_path,
)


class ArchiveImport(Struct):
    session_ids: list[str]
    # The sessions that had calls or quota readings which this machine lacked.
    added_count: int


def collect_sessions(
    catalog: SessionCatalog,
    sessions: list[IndexedSession],
    feeds: list[QuotaFeed],
    progress: ProgressCallback | None = None,
) -> list[ExportedSession]:
    """Return the metrics of `sessions`, none of which may be a redacted export, and `feeds`."""
    exported = {}
    with_text = []
    for session in sessions:
        entry = session.entry
        profile = catalog.archive.read_profile(entry.session_id, list[CostRecord])
        exported[entry.session_id] = ExportedSession(
            entry.session_id,
            catalog.archive.read_rows([*entry.deleted_transcripts, *entry.archived_captures], _build_row),
            transcript_metrics.encode_and_compress(profile) if profile else None,
        )
        if entry.stored or entry.transcripts:
            with_text.append((entry, session.copied))
    for metrics in extract_metrics(catalog, with_text, progress, includes_client_transcripts=True):
        target = exported[metrics.profile.session_id]
        target.rows += [_build_row(file, data) for file, data in metrics.rows]
        target.profile = metrics.profile.packed
    for feed in feeds:
        target = exported.setdefault(feed.session_id, ExportedSession(feed.session_id, [], None))
        # An import counts for every config directory.
        target.quota_feeds.append(replace(feed, transcript_path=""))
    return list(exported.values())


def import_archive(path: Path, catalog: SessionCatalog) -> ArchiveImport:
    """Add the rows of the export at `path` that have new calls. A corrupt export adds nothing."""
    sessions = read_archive_export(path)
    entries = {entry.session_id: entry for entry in catalog.list_sessions()}
    rows: list[tuple[ArchivedTranscript, bytes]] = []
    profiles = []
    for session in sessions:
        known_keys, known_calls = _read_local_calls(catalog, entries.get(session.session_id))
        try:
            new_rows = _select_new_rows(session, known_keys, known_calls)
            if new_rows and session.profile:
                _check_profile(session.profile)
                profiles.append(ArchivedProfile(session.session_id, session.profile))
        except (*DECODE_ERRORS, RecursionError) as error:
            raise build_corrupt_export_error(path, error) from error
        rows += new_rows
    catalog.archive.save_metrics(rows, is_durable=True)
    catalog.archive.save_profiles(profiles)
    added_ids = {file.session_id for file, _ in rows}
    added_ids |= catalog.archive.save_quota_feeds(
        [feed for session in sessions for feed in session.quota_feeds]
    )
    return ArchiveImport([session.session_id for session in sessions if session.rows], len(added_ids))


def _build_row(file: ArchivedTranscript, data: bytes) -> ExportedRow:
    """Return the exported row. Decompression verifies the checksum, so no corrupt row is exported."""
    zstd.decompress(data)
    return ExportedRow(file.is_capture, file.modified, file.directory_name, data)


def _read_local_calls(catalog: SessionCatalog, entry: SessionFiles | None) -> tuple[set[object], list[Call]]:
    """Return the keys of the session's logged calls, and its captured calls."""
    if not entry:
        return set(), []
    sources = catalog.open_sources(entry, is_listed=False)
    sources.create_reader = UsageOnlyReader
    sources.refresh()
    return {
        key for transcript in sources.transcripts for key in get_call_keys(transcript)
    }, sources.captured_calls


def _select_new_rows(
    session: ExportedSession, known_keys: set[object], known_calls: list[Call]
) -> list[tuple[ArchivedTranscript, bytes]]:
    rows = []
    for row in session.rows:
        check_unpacked_size(row.data)
        if row.is_capture:
            metrics = unpack_capture_metrics(row.data, Path())
            is_new = bool(select_archived_calls([metrics], known_calls))
        else:
            transcript = transcript_metrics.unpack_transcript(row.data, Path())
            metrics = CaptureMetrics(
                [call for conversation in transcript.conversations for call in conversation.calls], transcript
            )
            is_new = not (known_keys and get_call_keys(transcript) <= known_keys)
        _check_times(row.modified, metrics.calls, metrics.transcript_data)
        if is_new:
            prefix = CAPTURE_PREFIX if row.is_capture else IMPORT_PREFIX
            file = ArchivedTranscript(
                path=build_row_path(
                    prefix, session.session_id, row.data, sanitize_file_name(row.directory_name)
                ),
                session_id=session.session_id,
                fingerprint="",
                modified=row.modified,
                cwd=metrics.transcript_data.cwd,
                last_time=metrics.transcript_data.last_time,
                calls=len(metrics.calls),
            )
            rows.append((file, row.data))
    return rows


def _check_times(modified: float, calls: list[Call], transcript: TranscriptData) -> None:
    times = [modified, transcript.first_time, transcript.last_time]
    for call in calls:
        times += [call.started, call.ended, call.prompt.time if call.prompt else None]
        if call.quota_status and (hit := call.quota_status.limit_hit):
            times += [hit.time, hit.resets_at]
    for conversation in transcript.conversations:
        times += [prompt.time for prompt in conversation.prompts]
        for hit in conversation.limit_hits:
            times += [hit.time, hit.resets_at]
        for state in conversation.cost_states:
            times += [state.previous_time, state.compaction_time]
    if not are_valid_timestamps(*times):
        raise ValueError("a time is out of range")


def _check_profile(packed: bytes) -> None:
    check_unpacked_size(packed)
    for record in msgspec.msgpack.decode(zstd.decompress(packed), type=list[CostRecord]):
        if not record.path:
            raise ValueError("a cost record has no name")
        if record.day is not None:
            date.fromisoformat(record.day)
