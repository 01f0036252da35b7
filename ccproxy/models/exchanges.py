"""A captured call, as bytes."""

from msgspec import Struct

MAX_TIMESTAMP = float(2**33)


class RequestBody(Struct, frozen=True):
    """A request body, split so that re-sent chunks are stored and parsed once.

    `head + messages + tail` is the body, byte for byte. A body that cannot be split is all in `head`.
    """

    head: tuple[bytes, ...]
    messages: tuple[bytes, ...] = ()
    tail: tuple[bytes, ...] = ()

    def __bytes__(self) -> bytes:
        return b"".join((*self.head, *self.messages, *self.tail))


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A call's metadata, without credentials. It is stored by field name, so fields cannot be renamed."""

    started: float
    first_byte: float | None = None
    ended: float | None = None
    endpoint: str = "/v1/messages"
    request_headers: dict[str, str] = {}
    status: int | None = None
    response_headers: dict[str, str] = {}
    error: str | None = None


def are_valid_timestamps(*timestamps: float | None) -> bool:
    """Return whether every timestamp that is not None is in the supported range, 1970 to 2242."""
    return all(0 <= timestamp < MAX_TIMESTAMP for timestamp in timestamps if timestamp is not None)


class Exchange(Struct, frozen=True):
    """One captured call, with its content encodings decoded."""

    envelope: Envelope
    request: RequestBody
    response: bytes
