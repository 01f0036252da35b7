"""Read calls from the capture database."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ccproxy.errors import CcproxyError
from ccproxy.formats.compression import zstd
from ccproxy.models import Envelope, Exchange, RequestBody
from ccproxy.store import schema
from ccproxy.store.blob_codec import decompress_blob, unpack_frame

# The next call of a conversation diverges within this many messages of its end.
_CACHED_PREFIXES_PER_CALL = 4
_MAX_CACHED_MESSAGE_LISTS = 256


class StoredSession(msgspec.Struct, frozen=True, array_like=True):
    session_id: str
    calls: int
    last_call_id: int
    last_started: float


class CaptureReader:
    """Reads `captures.db`. A missing database reads as empty, and is not created."""

    def __init__(
        self, data_directory: Path, on_corruption: Callable[[CcproxyError], None] | None = None
    ) -> None:
        """With `on_corruption`, a corrupt row is reported to it and skipped. Otherwise the row raises."""
        self._data_directory = data_directory
        self._on_corruption = on_corruption
        self._db: sqlite3.Connection | None = None
        self._generation = -1
        self._chunks_by_id: dict[int, bytes] = {}
        self._messages_by_link_id: dict[int, tuple[bytes, ...]] = {}

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def list_sessions(self) -> list[StoredSession]:
        with self._open_snapshot() as db:
            if not db:
                return []
            query = "SELECT session_id, count(*), max(id), max(started) FROM calls GROUP BY session_id"
            with self._skip_corruption("The list of sessions"):
                return msgspec.convert(db.execute(query).fetchall(), list[StoredSession])
            return self._list_sessions_from_index(db)

    def _list_sessions_from_index(self, db: sqlite3.Connection) -> list[StoredSession]:
        """List sessions without a table scan, which one corrupt page would stop."""
        sessions = []
        query = "SELECT CAST(session_id AS TEXT), count(*), max(id) FROM calls GROUP BY session_id"
        for session_id, call_count, last_call_id in db.execute(query).fetchall():
            calls = self._list_calls(db, session_id, 0)
            last_started = calls[-1][0] if calls else 0.0
            sessions.append(StoredSession(session_id, call_count, last_call_id, last_started))
        return sessions

    def list_calls(self, session_id: str) -> list[tuple[float, int]]:
        with self._open_snapshot() as db:
            return self._list_calls(db, session_id, 0) if db else []

    def read_latest_call(self, session_id: str) -> tuple[int, float] | None:
        """Return the id and start time of the call of `session_id` that was stored last."""
        query = "SELECT id, CAST(started AS REAL) FROM calls WHERE session_id = ? ORDER BY id DESC LIMIT 1"
        with self._open_snapshot() as db:
            return db.execute(query, (session_id,)).fetchone() if db else None

    def _list_calls(self, db: sqlite3.Connection, session_id: str, after: int) -> list[tuple[float, int]]:
        """Return the start time and id of each readable call, in ascending order."""
        calls = []
        query = "SELECT id FROM calls WHERE session_id = ? AND id > ?"
        for (call_id,) in db.execute(query, (session_id, after)).fetchall():
            with self._skip_corruption(f"A call of session {session_id}"):
                (started,) = _fetch_row(db, "SELECT CAST(started AS REAL) FROM calls WHERE id = ?", call_id)
                calls.append((started, call_id))
        return sorted(calls)

    def read_exchanges(self, session_id: str, after: int = 0) -> Iterator[tuple[int, Exchange]]:
        """Yield the id and exchange of each call whose id is above `after`, ordered by start time.

        That is not always id order, because an import can add earlier calls.
        """
        with self._open_snapshot() as db:
            if not db:
                return
            for _, call_id in self._list_calls(db, session_id, after):
                if exchange := self._read_exchange(db, session_id, call_id):
                    yield call_id, exchange

    def _read_exchange(self, db: sqlite3.Connection, session_id: str, call_id: int) -> Exchange | None:
        """Read one call. A corrupt request is replaced by an empty one, so that its usage still counts."""
        with self._skip_corruption(f"A call of session {session_id}"):
            link_id, packed_frame, response = _fetch_row(
                db, "SELECT link, frame, response FROM calls WHERE id = ?", call_id
            )
            frame = unpack_frame(packed_frame)
            body = RequestBody((), (), ())
            with self._skip_corruption(f"A request of session {session_id}"):
                head = self._resolve_parts(db, frame.head)
                tail = self._resolve_parts(db, frame.tail)
                body = RequestBody(head, self._read_messages(db, link_id), tail)
            return Exchange(frame.envelope, body, decompress_blob(response))
        return None

    @contextmanager
    def _skip_corruption(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (zstd.ZstdError, msgspec.DecodeError, TypeError, sqlite3.DatabaseError) as error:
            # The subclasses of DatabaseError are for locks and I/O errors.
            if isinstance(error, sqlite3.OperationalError):
                raise
            fault = schema.StoreCorrupt(
                f"{subject} in {self._data_directory / schema.FILE_NAME} is corrupt ({error})."
            )
            if not self._on_corruption:
                raise fault from error
            self._on_corruption(fault)

    def read_responses(self, session_id: str) -> Iterator[tuple[Envelope, bytes]]:
        """Yield the envelope and response of each call, without decoding its request."""
        with self._open_snapshot() as db:
            if not db:
                return
            query = "SELECT frame, response FROM calls WHERE session_id = ? ORDER BY id"
            for frame, response in db.execute(query, (session_id,)):
                yield unpack_frame(frame).envelope, decompress_blob(response)

    @contextmanager
    def _open_snapshot(self) -> Iterator[sqlite3.Connection | None]:
        path = self._data_directory / schema.FILE_NAME
        with schema.translate_storage_errors(path):
            if not self._db:
                self._db = schema.connect_for_reading(path)
            db = self._db
            if not db:
                yield None
                return
            db.execute("SAVEPOINT reading")
            try:
                (generation,) = db.execute("SELECT number FROM generation").fetchone()
                if generation != self._generation:
                    self._generation = generation
                    self._chunks_by_id = {}
                    self._messages_by_link_id = {}
                yield db
            except (zstd.ZstdError, msgspec.DecodeError) as error:
                raise CcproxyError(
                    f"A call in {path} is corrupt ({error}). Find its session with `ccproxy doctor`."
                ) from error
            finally:
                if self._db:
                    # After a corrupt page SQLite rolls back and raises, although nothing was written.
                    with suppress(sqlite3.DatabaseError):
                        db.execute("RELEASE reading")

    def _resolve_parts(self, db: sqlite3.Connection, parts: list[bytes | int]) -> tuple[bytes, ...]:
        return tuple(part if isinstance(part, bytes) else self._read_chunk(db, part) for part in parts)

    def _read_messages(self, db: sqlite3.Connection, link_id: int) -> tuple[bytes, ...]:
        """Return the message list that ends at `link_id`, following parents up to a cached prefix."""
        newest_first: list[tuple[int, bytes]] = []
        query = "SELECT parent, piece FROM links WHERE id = ? AND parent < id"
        while link_id and link_id not in self._messages_by_link_id:
            parent_id, chunk_id = _fetch_row(db, query, link_id)
            newest_first.append((link_id, self._read_chunk(db, chunk_id)))
            link_id = parent_id
        cached_prefix = self._messages_by_link_id.get(link_id, ())
        messages = cached_prefix + tuple(message for _, message in reversed(newest_first))
        for dropped_count, (prefix_link_id, _) in enumerate(newest_first[:_CACHED_PREFIXES_PER_CALL]):
            self._messages_by_link_id[prefix_link_id] = messages[: len(messages) - dropped_count]
        while len(self._messages_by_link_id) > _MAX_CACHED_MESSAGE_LISTS:
            del self._messages_by_link_id[next(iter(self._messages_by_link_id))]
        return messages

    def _read_chunk(self, db: sqlite3.Connection, chunk_id: int) -> bytes:
        if chunk_id not in self._chunks_by_id:
            query = "SELECT base, data FROM pieces WHERE id = ? AND coalesce(base, 0) < id"
            base_id, data = _fetch_row(db, query, chunk_id)
            base = self._read_chunk(db, base_id) if base_id else None
            self._chunks_by_id[chunk_id] = decompress_blob(data, base)
        return self._chunks_by_id[chunk_id]


def _fetch_row(db: sqlite3.Connection, query: str, row_id: int) -> sqlite3.Row:
    row: sqlite3.Row | None = db.execute(query, (row_id,)).fetchone()
    if row is None:
        raise msgspec.DecodeError("a part of it is missing")
    return row
