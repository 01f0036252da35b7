"""The binary framing of a streamed Bedrock response."""

import struct
import zlib
from typing import NamedTuple

# A frame has a prelude (total length, header length, checksum), headers, a payload and another checksum.
_LENGTHS = struct.Struct(">II")
_CHECKSUM_BYTES = 4
_PRELUDE_BYTES = _LENGTHS.size + _CHECKSUM_BYTES


class EventStreamFrame(NamedTuple):
    headers: bytes
    payload: bytes


def is_event_stream(body: bytes) -> bool:
    """The high byte of a frame's length is 0, which cannot start JSON or SSE."""
    return body.startswith(b"\0")


def split_frames(body: bytes) -> tuple[list[EventStreamFrame], bytes]:
    """Return the complete frames, and the trailing bytes of a truncated or malformed stream."""
    frames = []
    offset = 0
    while offset + _PRELUDE_BYTES <= len(body):
        frame_length, header_length = _LENGTHS.unpack_from(body, offset)
        payload_start = offset + _PRELUDE_BYTES + header_length
        payload_end = offset + frame_length - _CHECKSUM_BYTES
        if payload_start > payload_end or offset + frame_length > len(body):
            break
        frames.append(
            EventStreamFrame(body[offset + _PRELUDE_BYTES : payload_start], body[payload_start:payload_end])
        )
        offset += frame_length
    return frames, body[offset:]


def encode_frame(frame: EventStreamFrame) -> bytes:
    frame_length = _PRELUDE_BYTES + len(frame.headers) + len(frame.payload) + _CHECKSUM_BYTES
    prelude = _append_checksum(_LENGTHS.pack(frame_length, len(frame.headers)))
    return _append_checksum(prelude + frame.headers + frame.payload)


def _append_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
