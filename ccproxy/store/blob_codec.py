"""Encode and decode the blobs of the capture database. A change here needs a migration."""

import msgspec

from ccproxy.formats.compression import zstd
from ccproxy.models import Envelope

_COMPRESSION_LEVEL = 6
# The minimum size of a zstd dictionary.
MIN_BASE_BYTES = 8


class CallFrame(msgspec.Struct, array_like=True):
    """A call without its messages and response. Each part is its bytes, or a chunk's id."""

    envelope: Envelope
    head: list[bytes | int]
    tail: list[bytes | int]


def compress_blob(data: bytes, base: bytes | None = None) -> bytes:
    prefix = zstd.ZstdDict(base, is_raw=True).as_prefix if base else None
    return zstd.compress(data, _COMPRESSION_LEVEL, zstd_dict=prefix)


def decompress_blob(data: bytes, base: bytes | None = None) -> bytes:
    prefix = zstd.ZstdDict(base, is_raw=True).as_prefix if base else None
    return zstd.decompress(data, zstd_dict=prefix)


def pack_frame(frame: CallFrame) -> bytes:
    return compress_blob(msgspec.msgpack.encode(frame))


def unpack_frame(data: bytes) -> CallFrame:
    return msgspec.msgpack.decode(decompress_blob(data), type=CallFrame)
