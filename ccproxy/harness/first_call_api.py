"""A mock API that records the first call of a session, and never answers it."""

import json
import time
from concurrent.futures import Future

from ccproxy.client import isolation
from ccproxy.formats.http_sanitizer import parse_endpoint
from ccproxy.formats.json_utils import as_objects, as_text, parse_object_or_empty
from ccproxy.harness.messages import build_error
from ccproxy.harness.mock_server import JSON_HEADERS, MockServer, RequestHandler
from ccproxy.models import Envelope, Exchange, Json, RequestBody

# None of its letters answers a dialog.
PROMPT = "hello"
_ERROR = build_error("api_error", "Answered by ccproxy startup.")
_REPLY_HEADERS = JSON_HEADERS | {"x-should-retry": "false", "connection": "close"}
_RECORDED_HEADERS = ("user-agent", "anthropic-beta")


class FirstCallApi(MockServer):
    """The mock API of `ccproxy startup`.

    `cached_settings` and `cached_limits` are the organization policies that the client has cached.
    """

    def __init__(self, cached_settings: Json, cached_limits: Json) -> None:
        super().__init__(self._respond)
        self._cached_settings = cached_settings
        self._cached_limits = cached_limits
        self._pending_calls: dict[str, Future[Exchange]] = {}

    def expect_call(self, session_id: str) -> Future[Exchange]:
        return self._pending_calls.setdefault(session_id, Future())

    def handle_error(self, *_: object) -> None:
        """Print nothing: clients are killed in the middle of their requests."""

    def _respond(self, handler: RequestHandler) -> None:
        handler.close_connection = True
        endpoint = parse_endpoint(handler.path)
        if endpoint and self._record_call(endpoint, handler.get_headers(), handler.decode_body()):
            # The client is killed while it waits, so that the turn never ends and no Stop hook runs.
            handler.rfile.read(1)
            return
        status, reply = self._select_reply(handler.path.partition("?")[0])
        handler.send_reply(json.dumps(reply).encode(), status, _REPLY_HEADERS)

    def _select_reply(self, path: str) -> tuple[int, Json]:
        """Return the status and body for a request to `path` that is not the expected call.

        After a 503 the client uses its cached policy. After a 404 it would not. For a policy that it
        has not cached, or that another login fetched, it would wait up to 17 s.
        """
        if path.endswith(isolation.LIMITS_PATH):
            return (200, self._cached_limits) if self._cached_limits else (404, _ERROR)
        if path.endswith(isolation.SETTINGS_PATH) and not self._cached_settings:
            return 404, _ERROR
        return 503, _ERROR

    def _record_call(self, endpoint: str, headers: dict[str, str], body: bytes) -> bool:
        """Return whether the call was expected. A title request, or a hook's own call, is not."""
        request = parse_object_or_empty(body)
        identifiers = f"{request.get('metadata')} {headers.get('x-claude-code-session-id')}"
        for session_id in list(self._pending_calls):
            if session_id in identifiers and _contains_prompt(request):
                recorded_headers = {name: headers[name] for name in _RECORDED_HEADERS if name in headers}
                envelope = Envelope(started=time.time(), endpoint=endpoint, request_headers=recorded_headers)
                if first_call := self._pending_calls.pop(session_id, None):
                    first_call.set_result(Exchange(envelope, RequestBody((body,)), b""))
                return True
        return False


def _contains_prompt(request: Json) -> bool:
    contents = [message.get("content") for message in as_objects(request.get("messages"))]
    texts = [*contents, *(block.get("text") for content in contents for block in as_objects(content))]
    return bool(request.get("tools")) and any(as_text(text).strip().endswith(PROMPT) for text in texts)
