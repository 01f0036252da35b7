"""Detect which session a captured call belongs to."""

import re

from ccproxy.formats.json_utils import as_object, as_text, parse_object_or_empty
from ccproxy.models import Exchange

# For calls without a session id, such as those of a plain API client.
UNIDENTIFIED_SESSION_ID = "unidentified"

_SESSION_ID_IN_USER_ID = re.compile(r'_session_([\w-]+)$|"session_id"\s*:\s*"([^"]+)"')


def detect_session_id(exchange: Exchange) -> str:
    if header_value := exchange.envelope.request_headers.get("x-claude-code-session-id"):
        return header_value
    request = exchange.request
    metadata = parse_object_or_empty(b"".join((*request.head, *request.tail))).get("metadata")
    match = _SESSION_ID_IN_USER_ID.search(as_text(as_object(metadata).get("user_id")))
    return (match[1] or match[2]) if match else UNIDENTIFIED_SESSION_ID
