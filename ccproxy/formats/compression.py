"""Decode HTTP content encodings up to a size limit. A truncated stream is decoded up to its end."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["MAX_BODY_BYTES", "decode_body", "zstd"]

# Twice the largest request that the API accepts.
MAX_BODY_BYTES = 64 * 1024 * 1024
# One extra byte shows that a body exceeds the limit.
_MAX_OUTPUT_BYTES = MAX_BODY_BYTES + 1
_MAX_ENCODINGS = 4
# A decoder copies the input that follows its frame, so many small frames need small input chunks.
_INPUT_CHUNK_BYTES = 8192


def _decompress_frames(data: bytes, create_decoder: Callable[[], Any]) -> bytes:
    """Decompress concatenated frames. A streaming server may start a new frame for every event."""
    output = bytearray()
    decoder = create_decoder()
    for start in range(0, len(data), _INPUT_CHUNK_BYTES):
        chunk = data[start : start + _INPUT_CHUNK_BYTES]
        while chunk and len(output) < _MAX_OUTPUT_BYTES:
            if decoder.eof:
                decoder = create_decoder()
            output += decoder.decompress(chunk, _MAX_OUTPUT_BYTES - len(output))
            chunk = decoder.unused_data
    return bytes(output)


def _decompress_zlib(data: bytes) -> bytes:
    return _decompress_frames(data, lambda: zlib.decompressobj(zlib.MAX_WBITS | 32))


def _decompress_brotli(data: bytes) -> bytes:
    decoder = brotli.Decompressor()
    output = bytearray(decoder.process(data, output_buffer_limit=1 << 20))
    while len(output) < _MAX_OUTPUT_BYTES and (chunk := decoder.process(b"", output_buffer_limit=1 << 20)):
        output += chunk
    return bytes(output)


def _decompress_zstd(data: bytes) -> bytes:
    return _decompress_frames(data, zstd.ZstdDecompressor)


_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": _decompress_zlib,
    "x-gzip": _decompress_zlib,
    "deflate": _decompress_zlib,
    "br": _decompress_brotli,
    "zstd": _decompress_zstd,
}


def decode_body(data: bytes, content_encoding: str) -> bytes:
    """Return the decoded body. Raise ValueError for corrupt data, an unknown encoding or excess size."""
    encodings = content_encoding.lower().replace(",", " ").split()
    if len(encodings) > _MAX_ENCODINGS or not _DECODERS.keys() >= set(encodings):
        raise ValueError("has an unknown content encoding")
    while encodings and len(data) <= MAX_BODY_BYTES:
        encoding = encodings.pop()
        try:
            data = _DECODERS[encoding](data)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise ValueError(f"is corrupt {encoding} data") from error
    if len(data) > MAX_BODY_BYTES:
        raise ValueError(f"is over the limit of {MAX_BODY_BYTES >> 20} MiB")
    return data
