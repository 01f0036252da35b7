"""The full export: one session's calls and transcripts in one file.

A line of text gives the version. One zstd stream of length-prefixed msgpack records follows.
Record tags and field names are part of the format.
"""

import os
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ccproxy.errors import CcproxyError
from ccproxy.formats.compression import MAX_BODY_BYTES, zstd
from ccproxy.formats.prefix_cache import count_common_prefix
from ccproxy.formats.proxy_password import mask_password, mask_password_in_reply
from ccproxy.models import Envelope, Exchange, RequestBody, are_valid_timestamps
from ccproxy.store.output_file import open_private_output
from ccproxy.store.transcript_discovery import METADATA_SUFFIX, TranscriptFile

VERSION = 1
MAX_UNPACKED_BYTES = 2 * 1024**3
# The limit on the total size of distinct request chunks, which are held in memory.
MAX_TOTAL_CHUNK_BYTES = 512 * 1024**2

_MAGIC = b"ccproxy full export "
_FIRST_LINE = re.compile(re.escape(_MAGIC) + rb"(\d{1,9})\n")
_LENGTH_PREFIX = struct.Struct(">I")
_MAX_RECORD_BYTES = MAX_BODY_BYTES + 1024 * 1024
_READ_BUFFER_BYTES = 1024 * 1024
# A transcript repeats the content of the calls, and only a long window finds those matches.
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 9,
    zstd.CompressionParameter.window_log: 25,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}

type _Index = Annotated[int, Meta(ge=0)]


class _SessionRecord(Struct, tag="session"):
    session_id: str
    # The request ids of the calls that its transcript only copies from another session's.
    copied: list[str] = []


class _ChunkRecord(Struct, tag="piece"):
    """A part of a request. Later call records refer to it by its index among the chunk records."""

    data: bytes


class _CallRecord(Struct, tag="call"):
    """A call whose messages are a prefix of an earlier call's, followed by the chunks in `added`.

    The prefix is the first `kept` messages of the latest call whose first message was chunk `first`.
    """

    envelope: Envelope
    head: list[_Index]
    first: _Index | None
    kept: _Index
    added: list[_Index]
    tail: list[_Index]
    response: bytes


class _TranscriptRecord(Struct, tag="log"):
    """Starts a transcript file. It has no path, so that an export cannot choose where it is unpacked."""

    agent_id: str | None
    modified: Annotated[float, Meta(ge=0, le=2**33)]
    # The content of a subagent's metadata file.
    note: bytes | None


class _LinesRecord(Struct, tag="lines"):
    data: bytes


type _Record = _SessionRecord | _ChunkRecord | _CallRecord | _TranscriptRecord | _LinesRecord

_decode_record = msgspec.msgpack.Decoder(_Record).decode


def write_full_export(
    path: Path,
    session_id: str,
    exchanges: Iterable[Exchange],
    transcripts: list[TranscriptFile],
    copied_ids: Iterable[str] = (),
) -> None:
    """Write the export atomically, readable only by its owner."""
    total_chunk_bytes = 0
    with open_private_output(path) as file:
        file.write(b"%b%d\n" % (_MAGIC, VERSION))
        with zstd.ZstdFile(file, "w", options=_COMPRESSION_OPTIONS) as stream:
            records: Iterable[_Record] = chain(
                [_SessionRecord(session_id, sorted(copied_ids))],
                _build_masked_call_records(exchanges),
                _build_masked_transcript_records(transcripts),
            )
            for record in records:
                data = msgspec.msgpack.encode(record)
                stream.write(_LENGTH_PREFIX.pack(len(data)) + data)
                if isinstance(record, _ChunkRecord):
                    total_chunk_bytes += len(record.data)
                if stream.tell() > MAX_UNPACKED_BYTES or total_chunk_bytes > MAX_TOTAL_CHUNK_BYTES:
                    raise CcproxyError("This session exceeds the size limit for a full export. Omit --full.")


def _build_masked_call_records(exchanges: Iterable[Exchange]) -> Iterator[_Record]:
    """Yield each call after its new chunks, with the proxy password masked in the response."""
    chunk_indexes: dict[bytes, int] = {}
    latest_messages: dict[tuple[bytes, ...], tuple[bytes, ...]] = {}
    for exchange in exchanges:
        body = exchange.request
        conversation_key = body.messages[:1]
        shared_count = count_common_prefix(latest_messages.get(conversation_key, ()), body.messages)
        latest_messages[conversation_key] = body.messages
        new_messages = body.messages[shared_count:]
        for chunk in chain(body.head, new_messages, body.tail):
            if chunk not in chunk_indexes:
                chunk_indexes[chunk] = len(chunk_indexes)
                yield _ChunkRecord(chunk)
        yield _CallRecord(
            envelope=exchange.envelope,
            head=[chunk_indexes[chunk] for chunk in body.head],
            first=chunk_indexes[body.messages[0]] if body.messages else None,
            kept=shared_count,
            added=[chunk_indexes[chunk] for chunk in new_messages],
            tail=[chunk_indexes[chunk] for chunk in body.tail],
            # An earlier release stored Bedrock replies unmasked, and the password of `serve` is still valid.
            response=mask_password_in_reply(exchange.response),
        )


def _build_masked_transcript_records(transcripts: list[TranscriptFile]) -> Iterator[_Record]:
    """Yield each transcript's header and lines, with the proxy password masked in the lines."""
    for transcript in transcripts:
        path = Path(transcript.path)
        metadata_path = path.with_suffix(METADATA_SUFFIX)
        # The client deletes old transcripts whenever it starts.
        with suppress(FileNotFoundError), path.open("rb") as file:
            metadata = metadata_path.read_bytes() if metadata_path.is_file() else None
            yield _TranscriptRecord(transcript.agent_id, transcript.modified, metadata)
            while data := file.read(_READ_BUFFER_BYTES):
                # Read to the end of the line, so that no password is split between two records.
                yield _LinesRecord(mask_password(data + file.readline(_READ_BUFFER_BYTES)))


def is_full_export(header: bytes) -> bool:
    return header.startswith(_MAGIC)


def sanitize_file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100] or "_"


class FullExportReader:
    """Reads a full export. The constructor checks its version, checksum and size, in constant memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_stream() as stream:
            while stream.read(_READ_BUFFER_BYTES):
                if stream.tell() > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
        with self._open_stream() as stream:
            first_record = next(_read_records(stream), None)
            if not isinstance(first_record, _SessionRecord):
                raise ValueError("it has no session id")
        self.session_id = first_record.session_id
        self.copied = set(first_record.copied)

    def read_exchanges(self) -> Iterator[Exchange]:
        chunks: list[bytes] = []
        latest_messages: dict[int | None, tuple[bytes, ...]] = {}
        total_chunk_bytes = 0
        with self._open_stream() as stream:
            for record in _read_records(stream):
                if isinstance(record, _ChunkRecord):
                    chunks.append(record.data)
                    total_chunk_bytes += len(record.data)
                    if total_chunk_bytes > MAX_TOTAL_CHUNK_BYTES:
                        raise ValueError(
                            f"its requests contain over {MAX_TOTAL_CHUNK_BYTES >> 20} MiB of distinct text"
                        )
                elif isinstance(record, _CallRecord):
                    head = tuple(chunks[index] for index in record.head)
                    new_messages = tuple(chunks[index] for index in record.added)
                    tail = tuple(chunks[index] for index in record.tail)
                    messages = latest_messages.get(record.first, ())[: record.kept] + new_messages
                    latest_messages[record.first] = messages
                    if sum(map(len, (*head, *messages, *tail))) > MAX_BODY_BYTES:
                        raise ValueError(f"a request is over {MAX_BODY_BYTES >> 20} MiB")
                    envelope = record.envelope
                    if not are_valid_timestamps(envelope.started, envelope.first_byte, envelope.ended):
                        raise ValueError("a time is out of range")
                    yield Exchange(envelope, RequestBody(head, messages, tail), record.response)

    def extract_transcripts(self, root: Path) -> list[TranscriptFile]:
        """Write the transcripts under `root`, laid out as in Claude Code's `projects` directory."""
        records_by_path: dict[Path, _TranscriptRecord] = {}
        name_counts: Counter[str] = Counter()
        with self._open_stream() as stream:
            for record in _read_records(stream):
                if isinstance(record, _TranscriptRecord):
                    path = self._allocate_path(root, record.agent_id, name_counts)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch(mode=0o600)
                    records_by_path[path] = record
                    if record.note is not None:
                        metadata_path = path.with_suffix(METADATA_SUFFIX)
                        metadata_path.touch(mode=0o600)
                        metadata_path.write_bytes(record.note)
                elif isinstance(record, _LinesRecord) and records_by_path:
                    with path.open("ab") as file:
                        file.write(record.data)
        for path, record in records_by_path.items():
            os.utime(path, (record.modified, record.modified))
        return [
            TranscriptFile(str(path), path.stat().st_size, record.modified, record.agent_id, self.session_id)
            for path, record in records_by_path.items()
        ]

    def _allocate_path(self, root: Path, agent_id: str | None, name_counts: Counter[str]) -> Path:
        session_name = sanitize_file_name(self.session_id)
        name = (
            session_name
            if agent_id is None
            else f"{session_name}/subagents/agent-{sanitize_file_name(agent_id)}"
        )
        # A session that was resumed in another directory has a file in each.
        name_counts[name.lower()] += 1
        return root / f"{session_name}.{name_counts[name.lower()]}" / f"{name}.jsonl"

    @contextmanager
    def _open_stream(self) -> Iterator[zstd.ZstdFile]:
        """Yield the decompressed stream. A decoding error in the caller's block becomes a CcproxyError."""
        with self.path.open("rb") as file:
            try:
                first_line = _FIRST_LINE.fullmatch(file.readline(64))
                if not first_line:
                    raise ValueError("its header is invalid")
                check_format_version(self.path, int(first_line[1]), VERSION)
                with zstd.ZstdFile(file) as stream:
                    yield stream
            except (ValueError, IndexError, EOFError, RecursionError, struct.error, zstd.ZstdError) as error:
                raise build_corrupt_export_error(self.path, error) from error


def _read_records(stream: zstd.ZstdFile) -> Iterator[_Record]:
    while prefix := stream.read(_LENGTH_PREFIX.size):
        (length,) = _LENGTH_PREFIX.unpack(prefix)
        if length > _MAX_RECORD_BYTES:
            raise ValueError(f"a record is over {_MAX_RECORD_BYTES >> 20} MiB")
        yield _decode_record(stream.read(length))


def check_format_version(path: Path, file_version: int, supported_version: int) -> None:
    if file_version > supported_version:
        raise CcproxyError(
            f"{path} is from a newer ccproxy (format {file_version}; this release reads up to "
            f"{supported_version}). Upgrade ccproxy."
        )


def build_corrupt_export_error(path: Path, error: Exception) -> CcproxyError:
    return CcproxyError(f"The export {path} is corrupt ({error}). Copy or export it again.")
