"""The types and helpers that all importers share."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from ccproxy.formats.http_sanitizer import RawExchange

NO_RESPONSE_ERROR = "no response was logged"
NULL_BODY = Raw(b"null")
# The exceptions that parsing a malformed record can raise.
MALFORMED_RECORD_ERRORS = (ValueError, RecursionError)


class ImportFailure(Struct, frozen=True):
    """A part of a file that could not be imported, such as "line 7"."""

    location: str
    reason: str = "corrupt"


type ImportedExchanges = Iterator[RawExchange | ImportFailure]
type LoggedHeaders = dict[str, str | list[str] | float | None] | None


def normalize_headers(headers: LoggedHeaders) -> list[tuple[str, str]]:
    """Return name and value pairs, without Content-Encoding: the other tool has decoded the body."""
    return [
        (name, str(value))
        for name, values in (headers or {}).items()
        if values is not None and name.lower() != "content-encoding"
        for value in (values if isinstance(values, list) else [values])
    ]


def decode_logged_body(logged_body: Raw) -> bytes:
    """Return the bytes of a body. A log embeds a JSON body as is, and any other body as a string."""
    data = bytes(logged_body)
    if data.startswith(b'"'):
        return msgspec.json.decode(data, type=str).encode()
    return b"" if logged_body == NULL_BODY else data
