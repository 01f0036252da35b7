"""The archive of metrics, which outlive their transcripts and captures. It cannot be rebuilt."""

import math
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ccproxy.errors import CcproxyError
from ccproxy.formats.compression import zstd
from ccproxy.models import TranscriptData, are_valid_timestamps
from ccproxy.store import quota_feeds, schema, transcript_metrics
from ccproxy.store.capture_metrics import CaptureMetrics, unpack_capture_metrics
from ccproxy.store.faults import FaultLog, ReadFault
from ccproxy.store.history_schema import (
    FILE_NAME,
    FIRST_FORMAT_WITH_DIRECTORIES,
    FIRST_FORMAT_WITH_QUOTA,
    MIGRATIONS,
)

# These rows belong to no config directory. A capture's `figures` comes from `pack_capture_metrics`.
CAPTURE_PREFIX = "capture:"
IMPORT_PREFIX = "import:"

DECODE_ERRORS = (zstd.ZstdError, ValueError, TypeError, IndexError)

# As in `os.fsdecode`, whose call overhead would dominate the listing of a large archive.
_PATH_ENCODING = sys.getfilesystemencoding()
_PATH_ERRORS = sys.getfilesystemencodeerrors()

# The casts keep a row with a corrupt column listed, so that it can be read, reported or deleted.
_SELECT_FILES = (
    "SELECT CAST(path AS BLOB), CAST(session_id AS BLOB), CAST(stamp AS BLOB), CAST(modified AS REAL),"
    " CAST(cwd AS BLOB), CAST(last_time AS REAL), CAST(calls AS INTEGER) FROM transcripts"
)


class ArchivedTranscript(Struct, frozen=True):
    """A row of the `transcripts` table without its metrics."""

    path: str
    session_id: str
    fingerprint: str
    modified: float
    cwd: str | None
    last_time: float | None
    calls: int

    @property
    def is_capture(self) -> bool:
        return self.path.startswith(CAPTURE_PREFIX)

    @property
    def directory_name(self) -> str:
        return Path(self.path).parent.name


class ArchivedProfile(NamedTuple):
    session_id: str
    packed: bytes


class ProjectsDirectory(NamedTuple):
    """A `projects` directory of Claude Code. A relative path that does not apply is empty."""

    # The real path, with a trailing separator.
    path: str
    home_relative: str
    data_relative: str


def build_row_path(prefix: str, session_id: str, data: bytes, directory_name: str = "capture") -> str:
    """Return the key of a row that no file backs. Archiving the same `data` again replaces the row.

    `directory_name` is that of a transcript's parent directory, which is the only link to its workflow.
    """
    digest = blake2b(os.fsencode(session_id) + data, digest_size=16).hexdigest()
    return str(Path(prefix + digest, directory_name, "metrics"))


class TranscriptArchive:
    """Reads and writes `history.db`. Before the first write it reads as empty and creates no file.

    A read never raises for a storage fault: it adds the fault to `faults`, and returns what is readable.
    """

    def __init__(self, data_directory: Path, faults: FaultLog | None = None) -> None:
        self._data_directory = data_directory
        self.path = data_directory / FILE_NAME
        self.faults = faults or FaultLog()
        # Writes raise this error: after a failed read, they could replace rows that were never read.
        self.blocking_error: CcproxyError | None = None

    def list_files(self, session_id: str | None = None) -> list[ArchivedTranscript]:
        if not session_id:
            self.blocking_error = None
        with self._open_for_reading() as db:
            if db and session_id:
                rows = db.execute(f"{_SELECT_FILES} WHERE session_id = ?", [os.fsencode(session_id)])
                return list(map(_parse_file_row, rows))
            if db:
                return self._list_all_files(db)
        return []

    def read_transcripts(self, files: list[ArchivedTranscript]) -> list[TranscriptData]:
        return self.read_rows(
            files, lambda file, data: transcript_metrics.unpack_transcript(data, Path(file.path))
        )

    def read_captures(self, files: list[ArchivedTranscript]) -> list[CaptureMetrics]:
        return self.read_rows(files, lambda file, data: unpack_capture_metrics(data, Path(file.path)))

    def read_rows[Row](
        self, files: list[ArchivedTranscript], decode: Callable[[ArchivedTranscript, bytes], Row]
    ) -> list[Row]:
        """Return the result of `decode` for each file's stored metrics, skipping corrupt rows."""
        if not files:
            return []
        rows: list[Row] = []
        query = "SELECT CAST(figures AS BLOB) FROM transcripts WHERE path = ?"
        with self._open_for_reading() as db:
            if not db:
                return []
            for file in files:
                with self._skip_corrupt_row("metrics", file.session_id):
                    stored = db.execute(query, [os.fsencode(file.path)]).fetchall()
                    rows += [decode(file, data) for (data,) in stored]
        return rows

    def read_profile[Record](self, session_id: str, result_type: type[list[Record]]) -> list[Record]:
        query = "SELECT CAST(parts AS BLOB) FROM profiles WHERE session_id = ?"
        with (
            self._open_for_reading() as db,
            self._skip_corrupt_row("profile", session_id, may_hide_calls=False),
        ):
            if not db:
                return []
            for (data,) in db.execute(query, [os.fsencode(session_id)]):
                return msgspec.msgpack.decode(zstd.decompress(data), type=result_type)
        return []

    def read_quota_feeds(self, since: float = -math.inf) -> list[quota_feeds.QuotaFeed]:
        """Return the feeds that have a value at `since` or later, skipping corrupt ones."""
        feeds = []
        with self._open_for_reading() as db:
            if db and schema.read_format_version(db, self.path, MIGRATIONS) >= FIRST_FORMAT_WITH_QUOTA:
                for feed_id, session_id in quota_feeds.list_feeds(db, since):
                    with self._skip_corrupt_row("quota", session_id, may_hide_calls=False):
                        feeds += quota_feeds.read_feed(db, feed_id)
        return feeds

    def save_quota_feeds(self, feeds: list[quota_feeds.QuotaFeed]) -> set[str]:
        """Merge `feeds` with the stored ones, and return the ids of the sessions that gained a value."""
        if not feeds:
            return set()
        with self._open_for_writing() as db, schema.begin_transaction(db):
            return {feed.session_id for feed in feeds if quota_feeds.merge_feed(db, feed)}

    def list_directories(self) -> list[ProjectsDirectory]:
        """Return the `projects` directories in the order of first use."""
        query = (
            "SELECT CAST(path AS BLOB), CAST(home_relative AS BLOB), CAST(data_relative AS BLOB)"
            " FROM directories ORDER BY id"
        )
        return [ProjectsDirectory(*row) for row in self._select_paths(query)]

    def list_moves(self) -> set[tuple[str, str]]:
        """Return the old and new path of each `projects` directory that is known to have moved."""
        rows = self._select_paths("SELECT CAST(source AS BLOB), CAST(target AS BLOB) FROM moves")
        return {(source, target) for source, target in rows}

    def save_directories(self, directories: list[ProjectsDirectory], moves: set[tuple[str, str]]) -> None:
        with self._open_for_writing() as db, schema.begin_transaction(db):
            db.executemany(
                "INSERT INTO directories (path, home_relative, data_relative) VALUES (?, ?, ?)"
                " ON CONFLICT (path) DO UPDATE"
                " SET home_relative = excluded.home_relative, data_relative = excluded.data_relative",
                map(_encode_paths, directories),
            )
            db.executemany("INSERT OR IGNORE INTO moves VALUES (?, ?)", map(_encode_paths, moves))

    def save_metrics(
        self,
        packed_files: Iterable[tuple[ArchivedTranscript, bytes]],
        moved_paths: Iterable[str] = (),
        is_durable: bool = False,
    ) -> None:
        """Save each file's packed metrics, and delete `moved_paths`, whose calls are now in other files.

        With `is_durable` the rows are on disk when it returns, so that their source can be deleted.
        """
        rows = [
            (
                os.fsencode(file.path),
                os.fsencode(file.session_id),
                file.fingerprint,
                file.modified,
                file.cwd,
                file.last_time,
                file.calls,
                data,
            )
            for file, data in packed_files
        ]
        stale_keys = [[os.fsencode(path)] for path in moved_paths]
        if rows or stale_keys:
            with self._open_for_writing() as db:
                if is_durable:
                    db.execute("PRAGMA synchronous = FULL")
                with schema.begin_transaction(db):
                    db.executemany("INSERT OR REPLACE INTO transcripts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
                    db.executemany("DELETE FROM transcripts WHERE path = ?", stale_keys)

    def rename_file(self, file: ArchivedTranscript, new_path: str) -> ArchivedTranscript:
        """Return the renamed row. On failure return `file`, and block the writes that could replace it."""
        try:
            with self._open_for_writing() as db:
                query = "UPDATE OR REPLACE transcripts SET path = ? WHERE path = ? AND stamp = ?"
                db.execute(query, (os.fsencode(new_path), os.fsencode(file.path), file.fingerprint))
        except CcproxyError as error:
            self.blocking_error = error
            return file
        return replace(file, path=new_path)

    def save_profiles(self, profiles: list[ArchivedProfile]) -> None:
        if profiles:
            rows = [(os.fsencode(session_id), packed) for session_id, packed in profiles]
            with self._open_for_writing() as db, schema.begin_transaction(db):
                db.executemany(
                    "INSERT INTO profiles VALUES (?, ?) ON CONFLICT (session_id)"
                    " DO UPDATE SET parts = excluded.parts WHERE parts != excluded.parts",
                    rows,
                )

    def delete_sessions(self, session_ids: list[str], files: list[ArchivedTranscript]) -> None:
        """Delete the rows of `files`, and the profiles and quota feeds of `session_ids`."""
        if not (session_ids and self.path.exists()):
            return
        with self._open_for_writing() as db:
            db.execute("PRAGMA secure_delete = ON")
            with schema.begin_transaction(db):
                paths = (file.path for file in files)
                db.executemany("DELETE FROM transcripts WHERE path = ?", zip(map(os.fsencode, paths)))
                db.executemany(
                    "DELETE FROM profiles WHERE session_id = ?", zip(map(os.fsencode, session_ids))
                )
                quota_feeds.delete_feeds(db, session_ids)
            # Without space for a copy the file keeps its size, and later rows reuse the free pages.
            with suppress(schema.StoreFull), schema.translate_storage_errors(self.path):
                db.execute("VACUUM")

    def _list_all_files(self, db: sqlite3.Connection) -> list[ArchivedTranscript]:
        with self._catch_store_error():
            return list(map(_parse_file_row, db.execute(_SELECT_FILES)))
        # A table scan stops at the first corrupt page. The index reaches the rows after it.
        files = []
        query = "SELECT rowid FROM transcripts INDEXED BY transcripts_by_session ORDER BY session_id"
        for (row_id,) in db.execute(query).fetchall():
            with suppress(sqlite3.DatabaseError):
                files += list(map(_parse_file_row, db.execute(f"{_SELECT_FILES} WHERE rowid = ?", [row_id])))
        return files

    def _select_paths(self, query: str) -> list[list[str]]:
        with self._open_for_reading() as db:
            if db and schema.read_format_version(db, self.path, MIGRATIONS) >= FIRST_FORMAT_WITH_DIRECTORIES:
                return [list(map(os.fsdecode, row)) for row in db.execute(query)]
        return []

    @contextmanager
    def _skip_corrupt_row(
        self, row_type: str, session_id: str, may_hide_calls: bool = True
    ) -> Iterator[None]:
        try:
            with self._catch_store_error():
                yield
        except DECODE_ERRORS as error:
            message = f"The {row_type} row of session {session_id} in {self.path} is corrupt ({error})."
            self.faults.add(ReadFault(self.path, message, session_id, may_hide_calls))

    @contextmanager
    def _catch_store_error(self) -> Iterator[None]:
        try:
            with schema.translate_storage_errors(self.path):
                yield
        except CcproxyError as error:
            self.blocking_error = error
            self.faults.add(ReadFault(self.path, str(error)))

    @contextmanager
    def _open_for_reading(self) -> Iterator[sqlite3.Connection | None]:
        """Yield None for a missing or unreadable file. A database error ends the caller's block."""
        db = None
        with self._catch_store_error():
            db = schema.connect_for_reading(self.path, MIGRATIONS)
        try:
            with self._catch_store_error():
                yield db
        finally:
            if db:
                db.close()

    @contextmanager
    def _open_for_writing(self) -> Iterator[sqlite3.Connection]:
        if self.blocking_error:
            raise self.blocking_error
        with (
            schema.translate_storage_errors(self.path),
            closing(schema.connect(self._data_directory, FILE_NAME, MIGRATIONS)) as db,
        ):
            yield db


def _parse_file_row(row: Sequence[Any]) -> ArchivedTranscript:
    path, session_id, fingerprint, modified, cwd, last_time, call_count = row
    return ArchivedTranscript(
        (path or b"").decode(_PATH_ENCODING, _PATH_ERRORS),
        (session_id or b"").decode(_PATH_ENCODING, _PATH_ERRORS),
        (fingerprint or b"").decode(_PATH_ENCODING, _PATH_ERRORS),
        modified if modified and are_valid_timestamps(modified) else 0.0,
        cwd and cwd.decode(errors="replace"),
        last_time,
        call_count or 0,
    )


def _encode_paths(paths: Iterable[str]) -> list[bytes]:
    return list(map(os.fsencode, paths))
