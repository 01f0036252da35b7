"""What `ccproxy doctor` checks in the data directory. It changes no stored data."""

import os
import shlex
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.index.database import find_corrupt_indexes
from ccproxy.models import Envelope, Exchange, RequestBody
from ccproxy.proxy.doctor_checks import DoctorCheck
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.sessions.catalog import SessionCatalog, get_redacted_directory
from ccproxy.sessions.ownership import ArchiveOwnership, group_sessions_by_directory
from ccproxy.sessions.redacted_format import read_redacted
from ccproxy.store import applied_settings, disk_cache, history_schema, schema
from ccproxy.store.capture_reader import CaptureReader
from ccproxy.store.capture_size import get_size_notice
from ccproxy.store.capture_writer import CaptureWriter
from ccproxy.store.faults import FaultLog
from ccproxy.store.transcript_archive import ArchivedTranscript, TranscriptArchive

_MIN_FREE_BYTES = 100 * 1024 * 1024
_MAX_LISTED_SESSIONS = 5


def check_stores(data_directory: Path) -> list[DoctorCheck]:
    checkers: dict[str, Callable[[Path], Iterator[DoctorCheck]]] = {
        "store": _check_captures,
        "history": _check_history,
        "applied": _check_applied_settings,
        "imports": _check_imported_reports,
        "cache": _check_caches,
    }
    checks = []
    for name, checker in checkers.items():
        try:
            for check in checker(data_directory):
                checks.append(check)
        except (CcproxyError, OSError) as error:
            checks.append(DoctorCheck(name, "problem", str(error)))
    return checks


def _check_captures(data_directory: Path) -> Iterator[DoctorCheck]:
    path = data_directory / schema.FILE_NAME
    if size_notice := get_size_notice(data_directory):
        yield DoctorCheck("store", "warning", size_notice)
    schema.connect(data_directory).close()
    _check_database(path, schema.MIGRATIONS)
    _write_test_capture(path)
    call_count, corrupt_ids = _read_all_calls(data_directory)
    if corrupt_ids:
        yield DoctorCheck("store", "problem", _describe_corrupt_rows(path, corrupt_ids))
    elif _is_readable_by_others(path):
        yield DoctorCheck("store", "problem", f"Other users can read the store. Run: chmod 600 {path}")
    elif shutil.disk_usage(data_directory).free < _MIN_FREE_BYTES:
        message = (
            f"The disk of {path} is nearly full. Free some space, or run: ccproxy prune --older-than 30d"
        )
        yield DoctorCheck("store", "warning", message)
    else:
        yield DoctorCheck("store", "ok", f"{path} (calls: {call_count:,})")


def _check_database(path: Path, migrations: schema.Migrations) -> None:
    """Raise CcproxyError if `path` is corrupt or cannot be opened for writing."""
    with schema.translate_storage_errors(path), closing(schema.open_database(path)) as db:
        schema.read_format_version(db, path, migrations)
        if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise CcproxyError(f"{path} is corrupt. Move or rename it, and ccproxy creates a new one.")
        # SQLite opens a file without write permission read-only, and says so only at the first write.
        db.execute("BEGIN IMMEDIATE")
        db.execute("CREATE TABLE write_test (value)")
        db.execute("ROLLBACK")


def _write_test_capture(path: Path) -> None:
    """Run the proxy's writer on an empty store beside `path`, and compare the two stores' tables."""
    with (
        schema.translate_storage_errors(path),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as directory,
    ):
        test_path = Path(directory, path.name)
        try:
            with closing(CaptureWriter(test_path.parent)) as writer:
                writer.add([Exchange(Envelope(started=time.time()), RequestBody((), (b"{}",), ()), b"")])
        except CcproxyError as error:
            raise CcproxyError(str(error).replace(str(test_path), str(path))) from error
        if not _read_table_definitions(test_path) <= _read_table_definitions(path):
            raise CcproxyError(f"{path} lacks a table. Move or rename it, and ccproxy creates a new one.")


def _read_table_definitions(path: Path) -> set[sqlite3.Row]:
    with closing(schema.connect(path.parent)) as db:
        return set(db.execute("SELECT sql FROM sqlite_master"))


def _read_all_calls(data_directory: Path) -> tuple[int, list[str]]:
    """Return the number of stored calls, and the ids of the sessions that have a corrupt one."""
    errors: list[CcproxyError] = []
    with closing(CaptureReader(data_directory, errors.append)) as reader:
        sessions = reader.list_sessions()
    corrupt_ids = []
    for session in sessions:
        # A reader caches every part that it has read, so each session gets its own.
        with closing(CaptureReader(data_directory)) as reader:
            try:
                for _ in reader.read_exchanges(session.session_id):
                    pass
            except schema.StoreCorrupt:
                corrupt_ids.append(session.session_id)
    if errors and not corrupt_ids:
        raise errors[0]
    return sum(session.calls for session in sessions), corrupt_ids


def _check_history(data_directory: Path) -> Iterator[DoctorCheck]:
    archive = TranscriptArchive(data_directory, FaultLog(prints_notices=False))
    if not archive.path.exists():
        return
    _check_database(archive.path, history_schema.MIGRATIONS)
    files = archive.list_files()
    files_by_session: dict[str, list[ArchivedTranscript]] = {}
    for file in files:
        files_by_session.setdefault(file.session_id, []).append(file)
    corrupt_ids = [
        session_id
        for session_id, session_files in files_by_session.items()
        if not _is_session_readable(archive, session_id, session_files)
    ]
    fault_count = archive.faults.count
    feeds = archive.read_quota_feeds()
    corrupt_feed_ids = (fault.session_id or "" for fault in archive.faults.list_since(fault_count))
    corrupt_ids = list(dict.fromkeys([*corrupt_ids, *corrupt_feed_ids]))
    if archive.blocking_error:
        raise archive.blocking_error
    if corrupt_ids:
        yield DoctorCheck("history", "problem", _describe_corrupt_rows(archive.path, corrupt_ids))
    elif _is_readable_by_others(archive.path):
        yield DoctorCheck(
            "history", "problem", f"Other users can read the archive. Run: chmod 600 {archive.path}"
        )
    else:
        yield DoctorCheck("history", "ok", f"{archive.path} (sessions: {len(files_by_session):,})")
    if reading_count := sum(run.type == "reading" for feed in feeds for run in feed.runs):
        message = f"{archive.path} (readings from the status line and the SDK: {reading_count:,})"
        yield DoctorCheck("quota", "ok", message)
    yield from _check_missing_directories(
        ArchiveOwnership(archive, SessionCatalog(data_directory).roots[:-1]), files
    )


def _is_session_readable(
    archive: TranscriptArchive, session_id: str, files: list[ArchivedTranscript]
) -> bool:
    fault_count = archive.faults.count
    archive.read_transcripts([file for file in files if not file.is_capture])
    archive.read_captures([file for file in files if file.is_capture])
    archive.read_profile(session_id, list[CostRecord])
    return archive.faults.count == fault_count


def _check_missing_directories(
    ownership: ArchiveOwnership, files: list[ArchivedTranscript]
) -> Iterator[DoctorCheck]:
    other_files = [file for file in files if not ownership.is_owned(file)]
    for directory, session_ids in group_sessions_by_directory(other_files).items():
        if not Path(directory).exists():
            config_directory = shlex.quote(str(Path(directory).parent))
            message = (
                f"The metrics from {config_directory} (sessions: {len(session_ids):,}) are not counted: it "
                "no longer exists, and nothing shows that it moved here. If they are yours, run: "
                f"CLAUDE_CONFIG_DIR={config_directory} ccproxy export --archive -o old.archive "
                "&& ccproxy import old.archive"
            )
            yield DoctorCheck("history", "warning", message)


def _check_applied_settings(data_directory: Path) -> Iterator[DoctorCheck]:
    path = data_directory / applied_settings.FILE_NAME
    if path.exists():
        yield DoctorCheck(
            "applied",
            "ok",
            f"{path} (levers: {len(applied_settings.read_applied_overrides(data_directory)):,})",
        )


def _check_imported_reports(data_directory: Path) -> Iterator[DoctorCheck]:
    directory = get_redacted_directory(data_directory)
    paths = sorted(directory.glob("*.json"))
    problems = []
    for path in paths:
        try:
            read_redacted(path)
        except (CcproxyError, OSError) as error:
            problems.append(
                DoctorCheck("imports", "problem", f"{error} Delete this copy before importing it again.")
            )
    yield from problems
    if paths and not problems:
        yield DoctorCheck("imports", "ok", f"{directory} (reports: {len(paths):,})")


def _check_caches(data_directory: Path) -> Iterator[DoctorCheck]:
    for path in (*find_corrupt_indexes(data_directory), *disk_cache.find_corrupt_caches(data_directory)):
        yield DoctorCheck("cache", "warning", f"{path} is corrupt. No result depends on it. Delete it.")


def _describe_corrupt_rows(path: Path, session_ids: list[str]) -> str:
    listed_ids = shlex.join(session_ids[:_MAX_LISTED_SESSIONS])
    return (
        f"{path} has corrupt rows (sessions: {len(session_ids):,}), so totals may be incomplete. Restore the "
        f"file from a backup, or delete those sessions: ccproxy prune --delete-metrics {listed_ids}"
    )


def _is_readable_by_others(path: Path) -> bool:
    return os.name == "posix" and bool(path.stat().st_mode & 0o077 and path.parent.stat().st_mode & 0o011)
