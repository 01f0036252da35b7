"""Import mitmproxy's flow files, as `mitmdump -w` writes them."""

import io
import re
from pathlib import Path

from ccproxy.formats.compression import MAX_BODY_BYTES
from ccproxy.formats.http_sanitizer import RawExchange
from ccproxy.formats.imports.common import NO_RESPONSE_ERROR, ImportedExchanges, ImportFailure

# Each flow starts with its length.
LENGTH_PREFIX = re.compile(rb"(\d{1,12}):")
MAX_FLOW_BYTES = 2 * MAX_BODY_BYTES


def read_flows(path: Path) -> ImportedExchanges:
    with path.open("rb") as file:
        flow_number = 0
        while prefix := file.read(13):
            flow_number += 1
            length_match = LENGTH_PREFIX.match(prefix)
            if not length_match:
                raise ValueError(f"flow {flow_number} has no length")
            flow_bytes = length_match.end() + int(length_match[1]) + 1
            file.seek(-len(prefix), io.SEEK_CUR)
            # mitmproxy would allocate as many bytes as the length prefix specifies.
            if flow_bytes > MAX_FLOW_BYTES:
                file.seek(flow_bytes, io.SEEK_CUR)
                yield ImportFailure(f"flow {flow_number}", f"over {MAX_FLOW_BYTES >> 20} MiB")
            else:
                yield from _parse_flow(f"flow {flow_number}", file.read(flow_bytes))


def _parse_flow(location: str, data: bytes) -> list[RawExchange | ImportFailure]:
    from mitmproxy.http import HTTPFlow
    from mitmproxy.io import FlowReader

    try:
        (flow,) = FlowReader(io.BytesIO(data)).stream()
        if not isinstance(flow, HTTPFlow) or flow.request.method != "POST":
            return []
        request = flow.request
        response = flow.response
        error = None
        if flow.error:
            error = str(flow.error.msg)
        elif not response:
            error = NO_RESPONSE_ERROR
        raw = RawExchange(
            url=request.path,
            started=float(request.timestamp_start),
            request_headers=list(request.headers.items(multi=True)),  # type: ignore[no-untyped-call]
            request_body=_validate_body(request.raw_content),
            error=error,
        )
        if response:
            raw.first_byte = float(response.timestamp_start)
            raw.ended = float(response.timestamp_end) if response.timestamp_end else None
            raw.status = int(response.status_code)
            raw.response_headers = list(response.headers.items(multi=True))  # type: ignore[no-untyped-call]
            raw.response_body = _validate_body(response.raw_content)
        if not raw.error and response and None in (request.raw_content, response.raw_content):
            raw.error = "mitmproxy streamed a body without keeping it"
    except Exception:  # mitmproxy raises many exception types for a corrupt flow.
        return [ImportFailure(location)]
    return [raw]


def _validate_body(body: object) -> bytes:
    if not isinstance(body, bytes | None):
        raise TypeError(f"body must be bytes or None, not {type(body).__name__}")
    return body or b""
