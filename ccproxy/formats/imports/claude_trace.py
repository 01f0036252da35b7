"""Import claude-trace's log, which has one request and its response per line."""

import msgspec
from msgspec import Raw, Struct

from ccproxy.formats.http_sanitizer import RawExchange
from ccproxy.formats.imports.common import (
    NO_RESPONSE_ERROR,
    NULL_BODY,
    LoggedHeaders,
    decode_logged_body,
    normalize_headers,
)
from ccproxy.formats.json_utils import parse_time


class _Request(Struct):
    timestamp: float
    url: str
    headers: LoggedHeaders = None
    body: Raw = NULL_BODY


class _Response(Struct):
    status_code: int
    # When its headers arrived.
    timestamp: float = 0
    headers: LoggedHeaders = None
    body: Raw = NULL_BODY
    body_raw: Raw = NULL_BODY


class _Record(Struct):
    request: _Request
    response: _Response | None = None
    logged_at: str | None = None


_decode_record = msgspec.json.Decoder(_Record).decode


def parse_line(line: bytes) -> RawExchange:
    record = _decode_record(line)
    request = record.request
    response = record.response
    raw = RawExchange(
        url=request.url,
        started=request.timestamp,
        request_headers=normalize_headers(request.headers),
        request_body=decode_logged_body(request.body),
        error=None if response else NO_RESPONSE_ERROR,
    )
    if response:
        raw.first_byte = response.timestamp if response.timestamp > raw.started else None
        raw.ended = parse_time(record.logged_at)
        raw.status = response.status_code
        raw.response_headers = normalize_headers(response.headers)
        raw.response_body = decode_logged_body(response.body_raw) or decode_logged_body(response.body)
    return raw
