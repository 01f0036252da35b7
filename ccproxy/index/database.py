"""The index's SQLite file. A missing, corrupt, locked or read-only file changes no result.

Rows are immutable. Their key follows from the state of the session's files, so concurrent processes that
write one key write the same rows. Every row has a checksum over its key and all its columns.
"""

import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path
from typing import Any, Literal

import msgspec

from ccproxy.index.rollups import ROLLUP_COLUMNS
from ccproxy.paths import CACHE_DIRECTORY_NAME
from ccproxy.store.disk_cache import INDEX_PATTERN, connect_cache, get_build_fingerprint, is_corruption_error
from ccproxy.store.schema import open_database

type Table = Literal[
    "sessions", "calls", "quota_calls", "analyses", "cost_records", "advice", "search", "results"
]
type Row = tuple[Any, ...]

# A key starts with this many bytes that identify the state of one session's files, or of all.
STATE_BYTES = 16

_COLUMNS: dict[Table, tuple[str, ...]] = {
    "sessions": ("summary",),
    "calls": ROLLUP_COLUMNS,
    "quota_calls": ("calls",),
    "analyses": ("analysis",),
    "cost_records": ROLLUP_COLUMNS,
    "advice": ("value",),
    "search": ("value",),
    "results": ("inputs_hash", "result"),
}
# The columns have no type, so that SQLite converts no value and the checksums hold.
_SCHEMA = "CREATE TABLE IF NOT EXISTS states (state PRIMARY KEY) WITHOUT ROWID;" + "".join(
    f"CREATE TABLE IF NOT EXISTS {table} "
    f"(checksum, key, position, row_count, {', '.join(columns)}, PRIMARY KEY (key, position));"
    for table, columns in _COLUMNS.items()
)
# These can be held in memory as a whole.
_SMALL_TABLES = ("sessions", "calls", "quota_calls")
_MAX_KEYS_PER_QUERY = 500
_MAX_PENDING_BYTES = 4 << 20

_encode = msgspec.msgpack.Encoder().encode


class IndexDatabase:
    """Without `data_directory`, and for rows that cannot be written there, the tables are in memory."""

    def __init__(self, data_directory: Path | None) -> None:
        self._path: Path | None = None
        if data_directory:
            self._path = (
                data_directory / CACHE_DIRECTORY_NAME / INDEX_PATTERN.replace("*", get_build_fingerprint())
            )
        self._is_file_writable = True
        self._file: sqlite3.Connection | None = None
        self._memory: sqlite3.Connection | None = None
        self._pending: dict[tuple[Table, bytes], Sequence[Row]] = {}
        self._pending_bytes = 0

    def read(self, table: Table, keys: Sequence[bytes]) -> dict[bytes, list[Row]]:
        """Return the rows of each of `keys` whose rows are all present and intact."""
        if self._is_scan_faster(table, len(keys)):
            # The rows of a key are inserted together, and so are adjacent.
            all_rows = dict(_verify_rows(self._select(f"SELECT * FROM {table}")))
            return {key: all_rows[key] for key in keys if key in all_rows}
        rows: dict[bytes, list[Row]] = {}
        for batch in batched(sorted(keys), _MAX_KEYS_PER_QUERY):
            query = (
                f"SELECT * FROM {table} WHERE key IN ({','.join('?' * len(batch))}) ORDER BY key, position"
            )
            rows.update(_verify_rows(self._select(query, batch)))
        return rows

    def list_keys(self, table: Table) -> set[bytes]:
        """Return the keys in `table`, without verifying their rows."""
        return {key for (key,) in self._select(f"SELECT key FROM {table}")}

    def write(self, table: Table, key: bytes, rows: Sequence[Row]) -> None:
        """Queue `rows` to replace those of `key`."""
        self._pending[table, key] = rows
        self._pending_bytes += sum(len(value) for row in rows for value in row if isinstance(value, bytes))
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self._flush()

    def retain_states(self, states: set[bytes]) -> None:
        """Delete and overwrite the rows of all other states, which can hold text of deleted transcripts."""
        outdated = [row for row in self._select("SELECT state FROM states") if row[0] not in states]
        if not (outdated and self._file):
            return
        try:
            with self._file:
                self._file.executemany("DELETE FROM states WHERE state = ?", outdated)
                key_ranges = [(state, state + b"\xff" * STATE_BYTES) for (state,) in outdated]
                for table in _COLUMNS:
                    self._file.executemany(f"DELETE FROM {table} WHERE key BETWEEN ? AND ?", key_ranges)
        except (sqlite3.Error, TypeError) as error:
            if _is_lock_error(error):
                self._is_file_writable = False
            else:
                self._abandon_file(error)

    def close(self) -> None:
        """Write the queued rows and close the file, which the next operation opens again."""
        self._flush()
        self._close_file()

    def _is_scan_faster(self, table: Table, key_count: int) -> bool:
        """A scan takes a quarter of the time of a lookup for each row."""
        if table not in _SMALL_TABLES or key_count <= _MAX_KEYS_PER_QUERY:
            return False
        state_count: int = sum(count for (count,) in self._select("SELECT count(*) FROM states"))
        return 2 * key_count > state_count

    def _select(self, query: str, parameters: Sequence[object] = ()) -> list[Row]:
        self._flush()
        rows = []
        try:
            if file := self._open_file():
                rows = file.execute(query, parameters).fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            self._abandon_file(error)
        if self._memory:
            rows += self._memory.execute(query, parameters)
        return rows

    def _flush(self) -> None:
        pending = self._pending
        if not pending:
            return
        self._pending = {}
        self._pending_bytes = 0
        try:
            if self._is_file_writable and (file := self._open_file()):
                _replace_rows(file, pending)
                return
        except (sqlite3.Error, UnicodeError) as error:
            self._is_file_writable = False
            if is_corruption_error(error):
                self._abandon_file(error)
        if not self._memory:
            self._memory = sqlite3.connect(":memory:", check_same_thread=False)
            self._memory.executescript(_SCHEMA)
        _replace_rows(self._memory, pending)

    def _open_file(self) -> sqlite3.Connection | None:
        if self._path and not self._file:
            try:
                self._file = connect_cache(self._path, _SCHEMA)
            except OSError:
                self._path = None
        return self._file

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _abandon_file(self, error: Exception) -> None:
        """Stop using the file. Unless another process holds its lock, delete it, so that it is rebuilt."""
        self._close_file()
        if self._path and not _is_lock_error(error):
            with suppress(OSError):
                self._path.unlink()
        self._path = None


def find_corrupt_indexes(data_directory: Path) -> list[Path]:
    return [
        path
        for path in sorted((data_directory / CACHE_DIRECTORY_NAME).glob(INDEX_PATTERN))
        if _is_corrupt(path)
    ]


def _is_corrupt(path: Path) -> bool:
    try:
        with closing(open_database(path, "mode=ro")) as connection:
            rows = (row for table in _COLUMNS for row in connection.execute(f"SELECT * FROM {table}"))
            return any(row[0] != _compute_checksum(row[1:]) for row in rows)
    except (sqlite3.Error, UnicodeError) as error:
        return is_corruption_error(error)


def _is_lock_error(error: Exception) -> bool:
    name: str = getattr(error, "sqlite_errorname", "")
    return name.startswith("SQLITE_BUSY")


def _compute_checksum(values: Row) -> int:
    return zlib.crc32(_encode(values))


def _verify_rows(stored_rows: Iterable[Row]) -> Iterator[tuple[bytes, list[Row]]]:
    """Yield each key that has all its rows, with the rows' own columns."""
    rows: list[Row] = []
    previous_key = None
    for stored in stored_rows:
        checksum, key, position, row_count = stored[:4]
        if position == 0 or key != previous_key:
            rows = []
        previous_key = key
        if position == len(rows) and checksum == _compute_checksum(stored[1:]):
            rows.append(stored[4:])
            if len(rows) == row_count:
                yield key, rows


def _replace_rows(connection: sqlite3.Connection, pending: dict[tuple[Table, bytes], Sequence[Row]]) -> None:
    keys: defaultdict[Table, list[Row]] = defaultdict(list)
    stored_rows: defaultdict[Table, list[Row]] = defaultdict(list)
    for (table, key), rows in pending.items():
        keys[table].append((key,))
        for position, row in enumerate(rows):
            values = (key, position, len(rows), *row)
            stored_rows[table].append((_compute_checksum(values), *values))
    states = {(key[:STATE_BYTES],) for _, key in pending}
    with connection:
        connection.executemany("INSERT OR IGNORE INTO states VALUES (?)", states)
        for table, table_keys in keys.items():
            connection.executemany(f"DELETE FROM {table} WHERE key = ?", table_keys)
            placeholders = ",".join("?" * (4 + len(_COLUMNS[table])))
            connection.executemany(f"INSERT INTO {table} VALUES ({placeholders})", stored_rows[table])
