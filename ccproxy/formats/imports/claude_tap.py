"""Import claude-tap's database, compact export and JSONL export.

The first two store large values as blobs.
"""

import codecs
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field

from ccproxy.formats.compression import MAX_BODY_BYTES
from ccproxy.formats.http_sanitizer import RawExchange
from ccproxy.formats.imports.common import (
    MALFORMED_RECORD_ERRORS,
    NULL_BODY,
    ImportedExchanges,
    ImportFailure,
    LoggedHeaders,
    decode_logged_body,
    normalize_headers,
)
from ccproxy.formats.json_utils import parse_time
from ccproxy.formats.jsonl import MAX_LINE_BYTES

EXPORT_MARKER_KEY = "__claude_tap_compact_trace__"
# An export is one JSON value, so it must be loaded into memory in full.
MAX_EXPORT_BYTES = 512 * 1024 * 1024
_BLOB_MARKER_KEY = "__claude_tap_blob_ref__"
_SUPPORTED_VERSION = 1

type _BlobLoader = Callable[[str], bytes | None]


class _Request(Struct):
    path: str
    headers: LoggedHeaders = None
    body: Raw = NULL_BODY


class _Response(Struct):
    status: int
    headers: LoggedHeaders = None
    body: Raw = NULL_BODY


class _Record(Struct):
    # When the call ended.
    timestamp: str
    request: _Request
    response: _Response
    duration_ms: float = 0


class _FormatMarker(Struct):
    version: int
    hash: str = ""

    def __post_init__(self) -> None:
        if self.version != _SUPPORTED_VERSION:
            raise ValueError(f"claude-tap's format {self.version} is not known to this ccproxy")


class _CompactRecord(Struct):
    marker: _FormatMarker | None = field(name="__claude_tap_compact_record__", default=None)
    record: _Record | None = None


class _BlobReference(Struct, forbid_unknown_fields=True):
    blob: _FormatMarker = field(name=_BLOB_MARKER_KEY)


class _Blob(Struct):
    payload: Raw


class _Export(Struct):
    marker: _FormatMarker = field(name=EXPORT_MARKER_KEY)
    records: list[Raw]
    blobs: dict[str, _Blob]


def parse_line(line: bytes) -> RawExchange:
    return _build_exchange(msgspec.json.decode(line, type=_Record))


def read_export(path: Path) -> ImportedExchanges:
    if path.stat().st_size > MAX_EXPORT_BYTES:
        raise ValueError(f"it is over {MAX_EXPORT_BYTES >> 20} MiB; claude-tap's database has no such limit")
    export = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=_Export)

    def load_blob(key: str) -> bytes | None:
        return bytes(export.blobs[key].payload) if key in export.blobs else None

    for record_number, payload in enumerate(export.records, 1):
        yield _parse_record(record_number, bytes(payload), load_blob)


def read_database(path: Path) -> ImportedExchanges:
    # Without a WAL file there is no writer, and mode=ro would create -wal and -shm files.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as db:
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_LINE_BYTES)
            # A query on a view with one of these names might never terminate.
            object_types = dict(db.execute("SELECT lower(name), type FROM sqlite_master"))
            if object_types.get("records") != "table" or object_types.get("record_blobs", "table") != "table":
                raise ValueError("it is a database, but not claude-tap's")
            query = "SELECT session_id, CAST(payload_json AS BLOB) FROM records ORDER BY rowid"
            for record_number, (session_id, payload) in enumerate(db.execute(query), 1):
                yield _parse_record(
                    record_number, payload or b"", partial(_load_database_blob, db, session_id)
                )
    except sqlite3.Error as error:
        raise ValueError(str(error)) from error


def _load_database_blob(db: sqlite3.Connection, session_id: str, key: str) -> bytes | None:
    query = "SELECT CAST(payload_json AS BLOB) FROM record_blobs WHERE session_id = ? AND hash = ?"
    return next((data for (data,) in db.execute(query, (session_id, key))), None)


def _parse_record(record_number: int, payload: bytes, load_blob: _BlobLoader) -> RawExchange | ImportFailure:
    try:
        record = msgspec.json.decode(payload, type=_CompactRecord).record
        if not record:
            return parse_line(payload)
        record.request.body = _resolve_blobs(record.request.body, load_blob)
        return _build_exchange(record)
    except MALFORMED_RECORD_ERRORS:
        return ImportFailure(f"record {record_number}")


def _resolve_blobs(body: Raw, load_blob: _BlobLoader) -> Raw:
    total_bytes = 0

    def resolve_value(value: Raw) -> Raw:
        nonlocal total_bytes
        if not bytes(value).lstrip(b"{ \t\r\n").startswith(f'"{_BLOB_MARKER_KEY}"'.encode()):
            return value
        blob_hash = msgspec.json.decode(value, type=_BlobReference).blob.hash
        data = load_blob(blob_hash)
        if not data:
            raise ValueError(f"blob {blob_hash!r} is missing")
        total_bytes += len(data)
        if total_bytes > MAX_BODY_BYTES:
            raise ValueError(f"body has {total_bytes} bytes of blobs, over the limit of {MAX_BODY_BYTES}")
        return Raw(data)

    fields: dict[str, Raw | list[Raw]] = {}
    for name, value in msgspec.json.decode(body, type=dict[str, Raw]).items():
        if name == "messages" and bytes(value).startswith(b"["):
            fields[name] = list(map(resolve_value, msgspec.json.decode(value, type=list[Raw])))
        else:
            fields[name] = resolve_value(value)
    return Raw(msgspec.json.encode(fields))


def _build_exchange(record: _Record) -> RawExchange:
    ended = parse_time(record.timestamp)
    if ended is None:
        raise ValueError(f"record.timestamp is invalid: {record.timestamp!r}")
    return RawExchange(
        url=record.request.path,
        started=ended - record.duration_ms / 1000,
        ended=ended,
        request_headers=normalize_headers(record.request.headers),
        request_body=decode_logged_body(record.request.body),
        status=record.response.status,
        response_headers=normalize_headers(record.response.headers),
        response_body=decode_logged_body(record.response.body),
    )
