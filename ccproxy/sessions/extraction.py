"""Build archive rows from the sources that still have their text: captures and transcripts."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.sessions import archiving
from ccproxy.sessions.analysis_cache import ANALYSIS_SLOWDOWN, get_repository
from ccproxy.sessions.archived_captures import extract_capture_metrics
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.process_pool import ProgressCallback, map_jobs
from ccproxy.store import transcript_metrics
from ccproxy.store.capture_metrics import pack_capture_metrics
from ccproxy.store.faults import ReadFault
from ccproxy.store.transcript_archive import (
    CAPTURE_PREFIX,
    IMPORT_PREFIX,
    ArchivedProfile,
    ArchivedTranscript,
    build_row_path,
)
from ccproxy.store.transcript_discovery import TranscriptFile


class SessionMetrics(Struct):
    rows: list[tuple[ArchivedTranscript, bytes]]
    profile: ArchivedProfile
    # If there are any, `rows` may lack calls.
    faults: list[ReadFault]


def get_imported_transcripts(catalog: SessionCatalog, entry: SessionFiles) -> list[TranscriptFile]:
    return [
        transcript for transcript in entry.transcripts if not catalog.is_client_transcript(transcript.path)
    ]


def extract_metrics(
    catalog: SessionCatalog,
    sessions: list[tuple[SessionFiles, frozenset[int]]],
    progress: ProgressCallback | None = None,
    includes_client_transcripts: bool = False,
) -> Iterator[SessionMetrics]:
    """Yield the metrics of `sessions` in order. Each is an entry and the keys of its copied calls."""
    extract = partial(
        _extract_session, catalog.data_directory, tuple(catalog.roots), includes_client_transcripts
    )
    jobs = [((entry, copied), entry.size) for entry, copied in sessions]
    for metrics in map_jobs(extract, jobs, progress, ANALYSIS_SLOWDOWN):
        catalog.faults.merge(metrics.faults)
        yield metrics


def _extract_session(
    data_directory: Path,
    roots: tuple[Path, ...],
    includes_client_transcripts: bool,
    job: tuple[SessionFiles, frozenset[int]],
) -> SessionMetrics:
    entry, copied = job
    repository = get_repository(data_directory, roots)
    fault_count = repository.catalog.faults.count
    report, analysis = repository.load_report(entry, copied)
    assert analysis
    rows = []
    if entry.stored:
        capture = extract_capture_metrics(analysis)
        data = pack_capture_metrics(capture)
        file = ArchivedTranscript(
            path=build_row_path(CAPTURE_PREFIX, entry.session_id, data),
            session_id=entry.session_id,
            fingerprint="",
            modified=entry.stored.last_started,
            cwd=capture.transcript_data.cwd,
            last_time=capture.transcript_data.last_time,
            calls=len(capture.calls),
        )
        rows.append((file, data))
    transcripts_by_path = {transcript.path: transcript for transcript in analysis.transcripts}
    files = (
        entry.transcripts
        if includes_client_transcripts
        else get_imported_transcripts(repository.catalog, entry)
    )
    for transcript_file in files:
        transcript = transcripts_by_path[Path(transcript_file.path)]
        data = transcript_metrics.pack_transcript(transcript)
        file = archiving.build_archived_transcript(entry.session_id, transcript_file, transcript)
        row_path = build_row_path(IMPORT_PREFIX, entry.session_id, data, file.directory_name)
        rows.append((replace(file, path=row_path), data))
    profile = archiving.pack_profile(entry.session_id, report.leaves)
    return SessionMetrics(rows, profile, repository.catalog.faults.list_since(fault_count))
