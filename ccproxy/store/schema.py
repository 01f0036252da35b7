"""Open a database of stored data, creating or migrating it."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from ccproxy.errors import CcproxyError
from ccproxy.paths import create_private_directory
from ccproxy.store import faults

FILE_NAME = "captures.db"
_APPLICATION_ID = int.from_bytes(b"ccpx")
_BUSY_TIMEOUT_SECONDS = 5.0
_RETRY_SECONDS = 0.01
_MAX_WAL_BYTES = 4 * 1024 * 1024
# More than the 32 KiB that SQLite allocates for a WAL index.
_PROBE_BYTES = 64 * 1024
_FILE_SYSTEM_CODES = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")
_MISSING_OBJECT_ERRORS = ("no such table", "no such column")

# Append only: a database at version N has had the first N applied.
type Migrations = tuple[tuple[str, ...], ...]

MIGRATIONS: Migrations = (
    (
        # A row of `pieces` is a chunk of a request, stored once, and compressed against `base` if it has one.
        "CREATE TABLE pieces (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE,"
        " base INTEGER, data BLOB NOT NULL)",
        # A link is a list of messages: the list `parent` (0 is the empty one), then `piece`.
        "CREATE TABLE links (id INTEGER PRIMARY KEY, parent INTEGER NOT NULL, piece INTEGER NOT NULL,"
        " UNIQUE (parent, piece))",
        "CREATE TABLE calls (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE,"
        " session_id TEXT NOT NULL, started REAL NOT NULL, link INTEGER NOT NULL,"
        " frame BLOB NOT NULL, response BLOB NOT NULL)",
        "CREATE INDEX calls_by_session ON calls (session_id, id)",
        # Incremented by every deletion, so that running proxies discard their cached ids.
        "CREATE TABLE generation (number INTEGER NOT NULL)",
        "INSERT INTO generation VALUES (0)",
    ),
)


class StoreLocked(CcproxyError):
    """Another process holds a lock on the database. A retry can succeed."""


class StoreCorrupt(CcproxyError):
    """The file is not a valid database of its format, and must not be written to."""


class StoreUnwritable(CcproxyError):
    """The file system refuses writes. The stored data is intact."""


class StoreFull(StoreUnwritable):
    """The file system has no free space."""


def connect(
    data_directory: Path,
    file_name: str = FILE_NAME,
    migrations: Migrations | None = None,
    timeout_seconds: float | None = None,
) -> sqlite3.Connection:
    """Open a database for writing, creating or migrating it. The default is the capture database."""
    path = data_directory / file_name
    migrations = migrations or MIGRATIONS
    with translate_storage_errors(path):
        create_private_directory(data_directory)
        if not path.exists():
            # SQLite gives its side files the mode of this one.
            path.touch(mode=0o600)
        db = open_database(path, timeout_seconds=timeout_seconds)
        try:
            if read_format_version(db, path, migrations) < len(migrations):
                _migrate(db, path, migrations)
            # A `prune` that was killed on a full disk leaves another mode, in which readers block the proxy.
            _enter_wal_mode(db)
            db.execute("PRAGMA synchronous = NORMAL")
            # Without a limit, the WAL file would stay as large as the largest call.
            db.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
        except BaseException:
            db.close()
            raise
    return db


def connect_for_reading(path: Path, migrations: Migrations | None = None) -> sqlite3.Connection | None:
    """Open `path` without migrating it, also on a read-only or full disk. Return None if it has no tables."""
    with translate_storage_errors(path):
        if not path.exists():
            return None
    try:
        return _open_if_initialized(path, "mode=rw", migrations)
    except StoreUnwritable as error:
        # WAL mode needs to create side files. `immutable` needs none, but would ignore committed frames.
        if has_wal_frames(path):
            raise
        db = _open_if_initialized(path, "mode=ro&immutable=1", migrations)
        faults.report_write_failure(path.parent, error)
        return db


def has_wal_frames(path: Path) -> bool:
    try:
        return Path(f"{path}-wal").stat().st_size > 0
    except OSError:
        return False


@contextmanager
def connect_exclusively(path: Path) -> Iterator[sqlite3.Connection]:
    """Open `path` outside WAL mode, which needs more space. The caller chooses the journal mode."""
    with translate_storage_errors(path), closing(open_database(path)) as db:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        db.execute("PRAGMA temp_store = MEMORY")
        # Leaving and entering WAL mode change only the header, and must succeed with no free space.
        db.execute("PRAGMA journal_mode = MEMORY")
        try:
            yield db
        finally:
            db.execute("PRAGMA journal_mode = MEMORY")
            _enter_wal_mode(db)


def open_database(
    path: Path, uri_parameters: str = "mode=rw", timeout_seconds: float | None = None
) -> sqlite3.Connection:
    # The empty authority keeps a UNC path valid, and quoting keeps "?" and "#" part of the file name.
    uri_path = quote(os.fsencode(path.absolute().as_posix()), safe="/:")
    uri = f"file:///{uri_path.removeprefix('/')}?{uri_parameters}"
    return sqlite3.connect(
        uri,
        timeout=timeout_seconds or _BUSY_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


def _open_if_initialized(
    path: Path, uri_parameters: str, migrations: Migrations | None
) -> sqlite3.Connection | None:
    with translate_storage_errors(path), ExitStack() as cleanup:
        db = cleanup.enter_context(closing(open_database(path, uri_parameters)))
        if not read_format_version(db, path, migrations):
            return None
        cleanup.pop_all()
        return db


@contextmanager
def translate_storage_errors(path: Path) -> Iterator[None]:
    """Convert a disk or database error into a CcproxyError whose message gives a next step."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        error_type, remedy = _diagnose_error(path, error)
        raise error_type(f"Cannot use the store {path}: {error}. {remedy}") from error


def _diagnose_error(path: Path, error: sqlite3.Error | OSError) -> tuple[type[CcproxyError], str]:
    """Return the type of error to raise, and a sentence with the cause and the next step."""
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_BUSY"):
        return StoreLocked, "Close the program that has locked it."
    if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or str(error).startswith(_MISSING_OBJECT_ERRORS):
        return StoreCorrupt, "Move or rename it, and ccproxy creates a new one."
    if not (isinstance(error, OSError) or code.startswith(_FILE_SYSTEM_CODES)):
        return CcproxyError, f"SQLite {sqlite3.sqlite_version} rejected a statement. Please report this."
    # SQLite reports a side file that it cannot create or extend without the system's error number.
    error_number = error.errno if isinstance(error, OSError) else _probe_directory(path.parent)
    if code == "SQLITE_FULL" or error_number in (errno.ENOSPC, errno.EDQUOT):
        return StoreFull, "The disk has no free space. Free some space, for example with `ccproxy prune`."
    if error_number == errno.EROFS:
        return StoreUnwritable, "The file system is read-only. Set CCPROXY_HOME to a writable directory."
    if error_number in (errno.EFBIG, errno.EIO) or (code.startswith("SQLITE_IOERR") and not error_number):
        return StoreUnwritable, "Check the disk for errors, its free space and any limit on file size."
    return StoreUnwritable, "Check the path and its permissions, or set CCPROXY_HOME to another directory."


def _probe_directory(directory: Path) -> int | None:
    """Return the error number of writing a temporary file in `directory`, or None if that succeeds."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return error.errno
    return None


@contextmanager
def begin_transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def read_format_version(db: sqlite3.Connection, path: Path, migrations: Migrations | None = None) -> int:
    """Return the format version. Raise CcproxyError for another program's file or a newer format."""
    migrations = migrations or MIGRATIONS
    format_version, application_id, object_count = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if object_count and application_id != _APPLICATION_ID:
        raise CcproxyError(
            f"{path} is another program's database. Move it, or set CCPROXY_HOME to another directory."
        )
    if format_version > len(migrations):
        raise CcproxyError(
            f"The store {path} is from a newer ccproxy (format {format_version}; this release reads up to "
            f"{len(migrations)}). Upgrade ccproxy, or set CCPROXY_HOME to another directory."
        )
    return int(format_version)


def _migrate(db: sqlite3.Connection, path: Path, migrations: Migrations) -> None:
    # Most rows are a few kilobytes, and would leave larger pages half empty.
    db.execute("PRAGMA page_size = 1024")
    _enter_wal_mode(db)
    with begin_transaction(db):
        # Another process may have migrated while this one waited for the lock.
        for migration in migrations[read_format_version(db, path, migrations) :]:
            for statement in migration:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def _enter_wal_mode(db: sqlite3.Connection) -> None:
    """Switch to WAL mode, retrying while the database is busy.

    The statement ignores the busy timeout when two processes create the database at once.
    """
    deadline = _compute_busy_deadline(db)
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_SECONDS)


def truncate_wal(db: sqlite3.Connection) -> bool:
    """Empty the write-ahead log, and return False if a reader prevents that until the busy timeout.

    The statement ignores the busy timeout while another connection runs its own checkpoint.
    """
    deadline = _compute_busy_deadline(db)
    while True:
        is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not is_busy or time.monotonic() > deadline:
            return not is_busy
        time.sleep(_RETRY_SECONDS)


def _compute_busy_deadline(db: sqlite3.Connection) -> float:
    timeout_milliseconds: int = db.execute("PRAGMA busy_timeout").fetchone()[0]
    return time.monotonic() + timeout_milliseconds / 1000
