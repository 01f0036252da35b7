"""Add calls to the capture database, writing only the chunks that it does not contain yet."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ccproxy.formats.prefix_cache import PrefixCache, count_common_prefix
from ccproxy.formats.session_detection import detect_session_id
from ccproxy.models import Exchange
from ccproxy.store import schema
from ccproxy.store.blob_codec import MIN_BASE_BYTES, CallFrame, compress_blob, pack_frame

# A shorter part takes less space inline than as a separate row.
_MIN_CHUNK_BYTES = 256


class CaptureWriter:
    def __init__(self, data_directory: Path) -> None:
        self._path = data_directory / schema.FILE_NAME
        self._open_database()
        # Each conversation's latest messages and their link ids, keyed by its first message.
        self._prefix_cache = PrefixCache[tuple[tuple[bytes, ...], list[int]]]()

    def _open_database(self) -> None:
        self._db = schema.connect(self._path.parent)
        self._opened_inode = self._get_current_inode()
        self._generation = -1

    def _get_current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except OSError:
            return None

    def close(self) -> None:
        self._db.close()

    def add(self, exchanges: Iterable[Exchange]) -> list[str]:
        """Store `exchanges` in one transaction. Return the session id of each call that was new."""
        if self._get_current_inode() != self._opened_inode:
            # The database was deleted. Calls written to the unlinked file would be lost.
            self.close()
            self._open_database()
        try:
            with schema.translate_storage_errors(self._path), schema.begin_transaction(self._db):
                # A newer release may have migrated the store while this one ran.
                schema.read_format_version(self._db, self._path)
                (generation,) = self._db.execute("SELECT number FROM generation").fetchone()
                if generation != self._generation:
                    self._generation = generation
                    self._prefix_cache.clear()
                return list(filter(None, map(self._insert_call, exchanges)))
        except BaseException:
            # The cached ids may refer to rows that were rolled back.
            self._prefix_cache.clear()
            raise

    def _insert_call(self, exchange: Exchange) -> str | None:
        """Insert a call and return its session id, or None if the call was already stored."""
        envelope = exchange.envelope
        request = exchange.request
        link_id = self._store_messages(request.messages)
        frame = CallFrame(envelope, self._store_parts(request.head), self._store_parts(request.tail))
        identity = repr((envelope.started, link_id, frame.head, frame.tail)).encode() + exchange.response
        session = detect_session_id(exchange)
        cursor = self._db.execute(
            "INSERT OR IGNORE INTO calls (digest, session_id, started, link, frame, response)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (
                _compute_digest(identity),
                session,
                envelope.started,
                link_id,
                pack_frame(frame),
                compress_blob(exchange.response),
            ),
        )
        return session if cursor.rowcount else None

    def _store_parts(self, parts: tuple[bytes, ...]) -> list[bytes | int]:
        """Return `parts` with each long one replaced by the id of its stored chunk."""
        return [part if len(part) < _MIN_CHUNK_BYTES else self._store_chunk(part) for part in parts]

    def _store_messages(self, messages: tuple[bytes, ...]) -> int:
        """Store `messages` as a linked list. Return the id of the last link, or 0 for no messages."""
        if not messages:
            return 0
        previous_messages, link_ids = self._prefix_cache.pop(messages[0]) or ((), [])
        shared_count = count_common_prefix(previous_messages, messages)
        del link_ids[shared_count:]
        for index in range(shared_count, len(messages)):
            # A message that lost its cache breakpoint differs from the one it replaces by a few bytes.
            replaced_message = previous_messages[index] if index < len(previous_messages) else None
            parent_id = link_ids[-1] if link_ids else 0
            link = (parent_id, self._store_chunk(messages[index], replaced_message))
            self._db.execute("INSERT OR IGNORE INTO links (parent, piece) VALUES (?, ?)", link)
            query = "SELECT id FROM links WHERE parent = ? AND piece = ?"
            (link_id,) = self._db.execute(query, link).fetchone()
            link_ids.append(link_id)
        self._prefix_cache.put(messages[0], (messages, link_ids), sum(map(len, messages)))
        return link_ids[-1]

    def _store_chunk(self, data: bytes, similar_data: bytes | None = None) -> int:
        """Return the chunk id of `data`. A new chunk is compressed against `similar_data` if possible."""
        digest = _compute_digest(data)
        if row := self._db.execute("SELECT id FROM pieces WHERE digest = ?", (digest,)).fetchone():
            return int(row[0])
        base_row = None
        if similar_data and len(similar_data) >= MIN_BASE_BYTES:
            # A base has no base itself, so reading a chunk takes at most two rows.
            query = "SELECT id FROM pieces WHERE digest = ? AND base IS NULL"
            base_row = self._db.execute(query, (_compute_digest(similar_data),)).fetchone()
        if base_row:
            base_id = base_row[0]
            compressed = compress_blob(data, similar_data)
        else:
            base_id = None
            compressed = compress_blob(data)
        # No RETURNING clause: it needs SQLite 3.35, and RHEL 9 and Debian 11 ship 3.34.
        cursor = self._db.execute(
            "INSERT INTO pieces (digest, base, data) VALUES (?, ?, ?)", (digest, base_id, compressed)
        )
        assert cursor.lastrowid is not None
        return cursor.lastrowid


def _compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
