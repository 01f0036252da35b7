"""Generate the proxy's password, and mask it in captured data. Its fixed prefix makes it detectable."""

import base64
import re
import secrets

from ccproxy.formats.aws_event_stream import EventStreamFrame, encode_frame, is_event_stream, split_frames

PROXY_USERNAME = "me"
_PREFIX = b"ccproxy-key-"
# As `curl -v` prints it. The user and the prefix fill whole groups of base64, so this part is constant.
_ENCODED_PREFIX = base64.b64encode(f"{PROXY_USERNAME}:".encode() + _PREFIX)
_PASSWORD = re.compile(_PREFIX + rb"[0-9a-f]{36}")
# A truncated stream can end inside the password. Below these lengths, 80 bits of it remain unknown.
_PATTERNS_BY_PREFIX = {
    _PREFIX: re.compile(_PREFIX + rb"([0-9a-f]{16,36})"),
    _ENCODED_PREFIX: re.compile(_ENCODED_PREFIX + rb"([0-9A-Za-z+/]{21,48})"),
}
# Only the key is matched, because a gateway can reorder an event's fields.
_TEXT_FIELD = re.compile(rb'"(text|thinking|partial_json|content)"\s*:\s*"((?:[^"\\]++|\\.)*+)')
_BLOCK_INDEX = re.compile(rb'"index"\s*:\s*(\d{1,9})')
_SSE_EVENT_START = re.compile(rb"^(?=data:)", re.MULTILINE)
_BEDROCK_CHUNK = re.compile(rb'"bytes"\s*:\s*"((?:[0-9A-Za-z+/]|\\/)*+)=*')


def generate_password() -> str:
    return _PREFIX.decode() + secrets.token_hex(18)


def is_password(text: str) -> bool:
    return bool(_PASSWORD.fullmatch(text.encode(errors="replace")))


def mask_password(data: bytes) -> bytes:
    """Return `data` with every password masked. The length is unchanged, so offsets stay valid."""
    for prefix, pattern in _PATTERNS_BY_PREFIX.items():
        if prefix in data:
            data = pattern.sub(lambda match: match[0].replace(match[1], b"x" * len(match[1])), data)
    return data


def mask_password_in_text(text: str) -> str:
    return mask_password(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def mask_password_in_reply(reply: bytes) -> bytes:
    """Mask the password in a response body, including one that is split across stream events."""
    if is_event_stream(reply):
        return _mask_bedrock_stream(reply)
    return b"".join(_mask_events(_SSE_EVENT_START.split(reply)))


def _mask_events(events: list[bytes]) -> list[bytes]:
    """Mask each event, and the text that their deltas form together. Every event keeps its length."""
    deltas = []
    for event_index, event in enumerate(events):
        index_match = _BLOCK_INDEX.search(event)
        block_index = int(index_match[1]) if index_match else 0
        for match in _TEXT_FIELD.finditer(event):
            deltas.append((match[1], block_index, event_index, match.start(2), match.end(2)))
    # Sorting by field and block makes the deltas of interleaved blocks contiguous.
    deltas.sort()
    text = b"".join(events[event_index][start:end] for _, _, event_index, start, end in deltas)
    replacement = mask_password(text)
    if replacement == text:
        return [mask_password(event) for event in events]
    buffers = [bytearray(event) for event in events]
    offset = 0
    for _, _, event_index, start, end in deltas:
        buffers[event_index][start:end] = replacement[offset : offset + end - start]
        offset += end - start
    return [mask_password(bytes(buffer)) for buffer in buffers]


def _mask_bedrock_stream(reply: bytes) -> bytes:
    frames, trailing_bytes = split_frames(reply)
    payloads = [*(frame.payload for frame in frames), trailing_bytes]
    events = [_decode_bedrock_event(payload) for payload in payloads]
    masked_events = _mask_events(events)
    if masked_events == events:
        return mask_password(reply)
    # The trailing bytes are dropped: they can hold part of the password, and no reader can parse them.
    return b"".join(
        encode_frame(
            EventStreamFrame(mask_password(frame.headers), _replace_bedrock_event(frame.payload, event))
        )
        for frame, event in zip(frames, masked_events[:-1], strict=True)
    )


def _decode_bedrock_event(payload: bytes) -> bytes:
    """Return the base64 event in `payload`, which can be truncated. An error's payload is not encoded."""
    match = _BEDROCK_CHUNK.search(payload)
    if not match:
        return payload
    encoded = match[1].replace(b"\\", b"")
    if len(encoded) % 4 == 1:
        encoded = encoded[:-1]
    return base64.b64decode(encoded + b"=" * (-len(encoded) % 4))


def _replace_bedrock_event(payload: bytes, event: bytes) -> bytes:
    match = _BEDROCK_CHUNK.search(payload)
    if not match:
        return event
    return payload[: match.start(1)] + base64.b64encode(event) + payload[match.end() :]
