"""Load a session's report by its id, a prefix of its id, or a file path."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import msgspec

from ccproxy.analysis.next_options import estimate_next
from ccproxy.errors import CcproxyError
from ccproxy.schemas.session import Report
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.redacted_format import is_redacted_export, read_redacted
from ccproxy.sessions.session import OpenSession
from ccproxy.sessions.session_repository import LoadedReport, SessionRepository
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.store.archive_export import is_archive_export
from ccproxy.store.full_export import FullExportReader, is_full_export
from ccproxy.store.transcript_discovery import get_project_roots, read_first_value_cached


def load_report(
    session_ref: str | None,
    home: Path,
    tokenizer: str = "ctok",
    config: list[Path] | None = None,
) -> Report:
    """Return the report of `session_ref`: an id, a prefix, a path, or None for the default session."""
    return load_report_and_analysis(
        session_ref, SessionRepository(home, tokenizer, get_project_roots(home, config))
    ).report


def load_report_and_analysis(
    session_ref: SessionFiles | str | None, repository: SessionRepository
) -> LoadedReport:
    loaded = _load_from_reference(session_ref, repository)
    # `next` depends on the clock, so it is set after every cache and export has been read.
    if loaded.analysis:
        loaded.report.next = estimate_next(loaded.analysis, time.time())
    elif loaded.report.next:
        loaded.report.next = loaded.report.next.advance_to(time.time())
    return loaded


def _load_from_reference(
    session_ref: SessionFiles | str | None, repository: SessionRepository
) -> LoadedReport:
    if isinstance(session_ref, SessionFiles) or not (session_ref and Path(session_ref).is_file()):
        entry = session_ref if isinstance(session_ref, SessionFiles) else repository.catalog.find(session_ref)
        loaded = repository.load_report(entry)
        if not (loaded.report.messages or entry.transcripts) and repository.catalog.list_omissions(
            entry.session_id
        ):
            raise CcproxyError(f"Cannot read session {entry.session_id}. Run: ccproxy doctor")
        return loaded
    path = Path(session_ref)
    header = _read_header(path)
    if is_redacted_export(header):
        return LoadedReport(read_redacted(path), None)
    if is_archive_export(header):
        raise CcproxyError(f"{path} contains the metrics of many sessions. Add them with: ccproxy import")
    if is_full_export(header):
        with _open_full_export(FullExportReader(path), repository) as (session, temporary_directory):
            report = session.build_report(repository.build_advice_environment)
            return LoadedReport(_replace_temporary_paths(path, temporary_directory, report), session.analysis)
    session = repository.open_transcript(path)
    report = session.build_report(repository.build_advice_environment)
    if not report.messages and not report.project:
        raise _build_no_conversation_error(path)
    return LoadedReport(repository.add_fault_omissions(report), session.analysis)


def is_export(path: Path) -> bool:
    header = _read_header(path)
    return is_full_export(header) or is_redacted_export(header)


def load_session(
    session_ref: str | None, repository: SessionRepository, is_live: bool = False
) -> OpenSession:
    """Open a session whose captures or transcripts are on this machine."""
    if session_ref and Path(session_ref).is_file():
        path = Path(session_ref)
        if is_export(path):
            raise CcproxyError(f"{session_ref} is already an export. Copy it, or omit --full to redact it.")
        if not read_first_value_cached(session_ref, "sessionId"):
            raise _build_no_conversation_error(path)
        return repository.open_transcript(path, is_live)
    entry = repository.catalog.find(session_ref)
    if entry.redacted:
        raise CcproxyError(f"Session {entry.session_id} was imported without its text. Omit --full.")
    if not (entry.transcripts or entry.stored):
        raise CcproxyError(
            f"Only the metrics of session {entry.session_id} are left. Omit --full, or use --archive."
        )
    return repository.open(entry, is_live)


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _build_no_conversation_error(path: Path) -> CcproxyError:
    return CcproxyError(
        f"{path} contains no Claude Code conversation. If it is another tool's capture: ccproxy import"
    )


@contextmanager
def _open_full_export(
    export_reader: FullExportReader, repository: SessionRepository
) -> Iterator[tuple[OpenSession, Path]]:
    copied: set[int | str | None] = {
        *export_reader.copied,
        *(int(name) for name in export_reader.copied if name.isdecimal() and len(name) <= 20),
    }
    with tempfile.TemporaryDirectory(prefix="ccproxy-") as temporary_directory:
        transcripts = export_reader.extract_transcripts(Path(temporary_directory))
        sources = SessionSources(
            export_reader.session_id,
            lambda after: islice(enumerate(export_reader.read_exchanges(), 1), after, None),
            lambda: transcripts,
        )
        yield repository.create_session(sources, lambda _: copied), Path(temporary_directory)


def _replace_temporary_paths(export: Path, temporary_directory: Path, report: Report) -> Report:
    """Replace the paths of the temporary files in `report` with paths under `export`."""
    encoded = msgspec.json.encode(report)
    for directory in temporary_directory.iterdir():
        encoded = encoded.replace(_encode_path_prefix(directory), _encode_path_prefix(export))
    return msgspec.json.decode(encoded, type=Report)


def _encode_path_prefix(path: Path) -> bytes:
    """Return `path` and a separator as they appear inside a JSON string."""
    return msgspec.json.encode(os.fsencode(f"{path}{os.sep}").decode(errors="replace"))[1:-1]
