"""A disk cache of computed values. A deleted, corrupt or unreadable cache changes no result."""

import importlib.util
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path

import msgspec

from ccproxy.paths import (
    CACHE_DIRECTORY_NAME,
    CHECKPOINT_DIRECTORY_NAME,
    create_private_directory,
)
from ccproxy.store.schema import open_database
from ccproxy.store.status_cache import get_status_directory

_BUSY_TIMEOUT_SECONDS = 1.0
_MAX_UNSAVED_BYTES = 1 << 20
_LIBRARIES_WITH_DATA = ("ctok", "genai_prices", "tiktoken")
_SCHEMA = "CREATE TABLE IF NOT EXISTS memo (key BLOB PRIMARY KEY, value BLOB)"
INDEX_PATTERN = "index-*.db"
# The caches with this prefix hold no text, and do not depend on ccproxy's build.
_TOKEN_CACHE_PREFIX = "tokens-"


@cache
def get_build_fingerprint() -> str:
    """Return a hash of the code and data that fill the caches, so that no stale value is found."""
    source_paths = _find_source_files(str(Path(__file__).parent.parent))
    library_paths = (spec.origin for spec in map(importlib.util.find_spec, _LIBRARIES_WITH_DATA) if spec)
    file_stats = map(os.stat, filter(None, (*source_paths, *library_paths)))
    file_versions = sorted((file_stat.st_size, file_stat.st_mtime_ns) for file_stat in file_stats)
    return f"{zlib.crc32(repr(file_versions).encode()):08x}"


def _find_source_files(directory: str) -> Iterator[str]:
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".json")):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                yield from _find_source_files(entry.path)


def get_local_timezone_fingerprint() -> str:
    """Zones with equal names and offsets can differ in the dates of their clock changes."""
    rules = b""
    with suppress(OSError):
        rules = Path("/etc/localtime").read_bytes()
    return ascii((time.tzname, time.timezone, os.environ.get("TZ"), zlib.crc32(rules)))


def hash_key(text: str, byte_count: int = 16) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=byte_count).digest()


def encode_exactly[Value](value: Value, value_type: type[Value]) -> bytes | None:
    """Return `value` as MessagePack, or None if decoding it as `value_type` would give another value."""
    try:
        encoded = msgspec.msgpack.encode(value)
        decoded = msgspec.msgpack.decode(encoded, type=value_type)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        return None
    # 1 equals 1.0, but is printed differently.
    return encoded if decoded == value and msgspec.msgpack.encode(decoded) == encoded else None


def clear_all_caches(data_directory: Path) -> None:
    directory = data_directory / CACHE_DIRECTORY_NAME
    _remove_files(
        (
            *_list_cache_files(directory),
            *directory.glob("*-journal"),
            *directory.glob(f"{CHECKPOINT_DIRECTORY_NAME}/*"),
            *Path(get_status_directory(data_directory)).glob("*"),
        )
    )


def _list_cache_files(directory: Path) -> list[Path]:
    return [*directory.glob("*.memo"), *directory.glob(INDEX_PATTERN)]


def find_corrupt_caches(data_directory: Path) -> list[Path]:
    return [
        path for path in sorted((data_directory / CACHE_DIRECTORY_NAME).glob("*.memo")) if _is_corrupt(path)
    ]


def _is_corrupt(path: Path) -> bool:
    query = "SELECT CAST(key AS BLOB), CAST(coalesce(value, '') AS BLOB) FROM memo"
    try:
        with closing(open_database(path, "mode=ro")) as db:
            return any(
                value[:4] != _compute_checksum(key or b"", value[4:]) for key, value in db.execute(query)
            )
    except sqlite3.Error as error:
        return is_corruption_error(error)


def is_corruption_error(error: Exception) -> bool:
    """Return whether `error` shows corruption. One without a SQLite code is a decoding error."""
    name: str = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"))


def _remove_files(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _compute_checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)


class DiskCache:
    """A key-value cache in the data directory `home`. If that is None, it stores nothing.

    Its values are discarded when ccproxy changes. If they follow from the distribution `library` alone,
    they are discarded only when that has another version.
    """

    def __init__(self, home: Path | None, name: str, library: str | None = None) -> None:
        self._directory = home / CACHE_DIRECTORY_NAME if home else None
        self._name = name
        self._library = library
        self._path: Path | None = None
        self._db: sqlite3.Connection | None = None
        self._unsaved: dict[bytes, bytes] = {}
        self._unsaved_bytes = 0

    def get(self, key: bytes) -> bytes | None:
        if key in self._unsaved:
            return self._unsaved[key]
        try:
            query = "SELECT CAST(value AS BLOB) FROM memo WHERE key = ?"
            db = self._open()
            row = db and db.execute(query, (key,)).fetchone()
        except sqlite3.Error as error:
            self._disable_after_error(error)
            return None
        stored: bytes = (row and row[0]) or b""
        return stored[4:] if stored[:4] == _compute_checksum(key, stored[4:]) else None

    def put(self, key: bytes, value: bytes) -> None:
        self._unsaved[key] = value
        self._unsaved_bytes += len(key) + len(value)
        if self._unsaved_bytes > _MAX_UNSAVED_BYTES:
            self.save()

    def save(self) -> None:
        """Write the unsaved values, and close the file until it is needed again."""
        unsaved = self._unsaved
        self._unsaved = {}
        self._unsaved_bytes = 0
        if unsaved:
            with self._suppress_database_errors() as db:
                rows = ((key, _compute_checksum(key, value) + value) for key, value in unsaved.items())
                if db:
                    with db:
                        db.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", rows)
        self._close()

    @contextmanager
    def _suppress_database_errors(self) -> Iterator[sqlite3.Connection | None]:
        try:
            yield self._open()
        except sqlite3.Error as error:
            self._disable_after_error(error)

    def _open(self) -> sqlite3.Connection | None:
        if self._directory and not self._db:
            fingerprint = (
                _get_library_fingerprint(self._library) if self._library else get_build_fingerprint()
            )
            self._path = self._directory / f"{self._name}-{fingerprint}.memo"
            try:
                self._db = connect_cache(self._path, _SCHEMA)
            except OSError:
                self._directory = None
            except sqlite3.Error as error:
                self._disable_after_error(error)
        return self._db

    def _close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _disable_after_error(self, error: sqlite3.Error) -> None:
        self._close()
        if self._path and not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            _remove_files([self._path])
        self._directory = None


@cache
def _get_library_fingerprint(library: str) -> str:
    """Return a hash of the version, since reinstalling a library changes the times of its files.

    It is read from the name of the metadata directory: importing `importlib.metadata` takes 30 ms.
    """
    spec = importlib.util.find_spec(library)
    assert spec is not None, f"library {library!r} is not installed"
    site_directory = Path(spec.origin or "").parent.parent
    names = sorted(path.name for path in site_directory.glob(f"{library}-*.dist-info"))
    return f"{zlib.crc32(repr(names).encode()):08x}"


def connect_cache(path: Path, schema: str) -> sqlite3.Connection:
    """Open or create the cache at `path`, whose name ends in a hyphen and a fingerprint."""
    if not path.exists():
        # Outdated caches would never be read again, and may hold text of deleted transcripts.
        _remove_files(
            other
            for other in _list_cache_files(create_private_directory(path.parent))
            if _is_outdated(other, path)
        )
        path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False)
    try:
        db.executescript(f"PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; {schema}")
    except (sqlite3.Error, UnicodeError):
        db.close()
        raise
    return db


def _is_outdated(path: Path, new_path: Path) -> bool:
    name, _, fingerprint = path.stem.rpartition("-")
    if name.startswith(_TOKEN_CACHE_PREFIX):
        return path != new_path and name == new_path.stem.rpartition("-")[0]
    return fingerprint != get_build_fingerprint()
