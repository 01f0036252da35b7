"""Archive the metrics of transcripts as they are read. A failed write stops no command."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from ccproxy.models import TranscriptData
from ccproxy.schemas.cost_records import WITHOUT_TEXT, CostRecord
from ccproxy.sessions.anonymized_costs import anonymize_cost_records, restore_cost_records
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.store import transcript_metrics
from ccproxy.store.transcript_archive import IMPORT_PREFIX, ArchivedProfile, ArchivedTranscript
from ccproxy.store.transcript_discovery import TranscriptFile


class PendingArchive(Struct):
    rows: list[tuple[ArchivedTranscript, bytes]] = []
    moved_paths: list[str] = []


def is_archived(catalog: SessionCatalog, entry: SessionFiles) -> bool:
    for transcript in entry.transcripts:
        if _needs_archiving(catalog, transcript, entry.archived_transcripts):
            return False
    return True


def build_pending_archive(
    catalog: SessionCatalog, sources: SessionSources, archived: Mapping[str, ArchivedTranscript]
) -> PendingArchive:
    packed = [
        (
            build_archived_transcript(sources.session_id, file, reader.transcript_data),
            transcript_metrics.pack_transcript(reader.transcript_data),
        )
        for file, reader in sources.open_transcripts.values()
        # A file that was deleted between listing and reading must not replace its archived row.
        if _needs_archiving(catalog, file, archived)
        and (reader.transcript_data.conversations or file.path not in archived)
    ]
    # An import counts for every config directory, so a transcript in one of them does not replace it.
    return PendingArchive(
        packed, [path for path in sources.moved_paths if not path.startswith(IMPORT_PREFIX)]
    )


def build_archived_transcript(
    session_id: str, file: TranscriptFile, transcript: TranscriptData
) -> ArchivedTranscript:
    call_count = sum(len(conversation.calls) for conversation in transcript.conversations)
    return ArchivedTranscript(
        file.path,
        session_id,
        file.fingerprint,
        file.modified,
        transcript.cwd,
        transcript.last_time,
        call_count,
    )


def archive_transcripts(catalog: SessionCatalog, pending: Iterable[PendingArchive]) -> None:
    pending = list(pending)
    rows = [row for archive in pending for row in archive.rows]
    with catalog.tolerate_write_failure():
        if rows:
            catalog.ownership.save()
        catalog.archive.save_metrics(rows, (path for archive in pending for path in archive.moved_paths))


def build_pending_profiles(
    catalog: SessionCatalog, entry: SessionFiles, records: list[CostRecord]
) -> list[ArchivedProfile]:
    """Return the session's profile to archive, or nothing once some text is deleted.

    The profile that was archived before the deletion has more detail.
    """
    if entry.deleted_transcripts or not any(
        catalog.is_client_transcript(transcript.path) for transcript in entry.transcripts
    ):
        return []
    if entry.archived_captures and any(record.path == WITHOUT_TEXT for record in records):
        return []
    return [pack_profile(entry.session_id, records)]


def pack_profile(session_id: str, records: list[CostRecord]) -> ArchivedProfile:
    return ArchivedProfile(
        session_id, transcript_metrics.encode_and_compress(anonymize_cost_records(records))
    )


def archive_profiles(catalog: SessionCatalog, profiles: list[ArchivedProfile]) -> None:
    with catalog.tolerate_write_failure():
        catalog.archive.save_profiles(profiles)


def restore_archived_profile(
    catalog: SessionCatalog, entry: SessionFiles, records: list[CostRecord]
) -> list[CostRecord]:
    if not (entry.deleted_transcripts or entry.archived_captures):
        return records
    return restore_cost_records(records, catalog.archive.read_profile(entry.session_id, list[CostRecord]))


def _needs_archiving(
    catalog: SessionCatalog, transcript: TranscriptFile, archived: Mapping[str, ArchivedTranscript]
) -> bool:
    row = archived.get(transcript.path)
    # A prefix matches, so that deleting a subagent's metadata file does not erase its archived type.
    is_current = row is not None and f"{row.fingerprint} ".startswith(f"{transcript.fingerprint} ")
    return not is_current and catalog.is_client_transcript(transcript.path)
