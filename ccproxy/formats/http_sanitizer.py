"""Recognize model calls among raw HTTP exchanges, and remove their credentials before storage."""

import base64
import contextlib
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from ccproxy.formats import compression
from ccproxy.formats.proxy_password import mask_password, mask_password_in_reply
from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.formats.responses import parse_response
from ccproxy.models import Envelope, Exchange

type Headers = Iterable[tuple[str, str]]

_ENDPOINT = re.compile(
    r"(/v1/messages"
    r"|/model/((?!/model/).)+/invoke(-with-response-stream)?"
    r"|(/locations/[a-z0-9-]{1,30})?/publishers/anthropic/models/(?!count-tokens)[^/]+:(streamR|r)awPredict)$"
)
_ALLOWED_HEADER = re.compile(
    r"content-type|user-agent|anthropic-(version|beta)|anthropic-ratelimit-[a-z0-9_-]+"
    r"|request-id|x-amzn-requestid|retry-after|x-should-retry|x-stainless-retry-count"
    r"|x-claude-code-(session-id|agent-id|parent-agent-id|agent-type|request-class|prompt-id)"
)
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|cookie|passw|credential|signature")
_CREDENTIAL = re.compile(r"(?!Bearer\b)[^\s;,=:&]{6,}")
# Elsewhere, shorter values are words such as "projects" and "gzip".
_SECRET = re.compile(r"[^\s;,=&]{12,}")
_PUBLIC_HEADER = re.compile(r"accept.*|content-.*|connection|host|x-stainless-.*")
_REDACTION_PLACEHOLDER = "[removed]"


class RawExchange(Struct, kw_only=True):
    """A call as it was transmitted, including its credentials. It is never persisted."""

    url: str
    started: float
    request_headers: list[tuple[str, str]]
    request_body: bytes
    first_byte: float | None = None
    ended: float | None = None
    status: int | None = None
    response_headers: list[tuple[str, str]] = []
    response_body: bytes = b""
    error: str | None = None


def parse_endpoint(url: str) -> str | None:
    """Return the API path of a model call, without a gateway's prefix or the query, which can hold keys."""
    match = _ENDPOINT.search(unquote(url.partition("?")[0].partition("#")[0]))
    return match[0] if match else None


def build_sanitized_exchange(raw: RawExchange, splitter: RequestSplitter) -> Exchange:
    endpoint = (parse_endpoint(raw.url) or "").encode(errors="replace").decode()
    errors = [raw.error] if raw.error else []
    request = _decode_or_record_error("request", raw.request_body, raw.request_headers, errors)
    if request is None:
        request = raw.request_body[: compression.MAX_BODY_BYTES]
    # A response that cannot be decoded cannot be searched for credentials, so it is discarded.
    response = _decode_or_record_error("response", raw.response_body, raw.response_headers, errors) or b""
    credentials = _find_credentials(raw)
    has_failed = raw.status != 200 or (b'"error"' in response and not _is_successful_reply(response))
    secrets = credentials
    if has_failed or errors:
        secrets = credentials | _find_possible_secrets(raw, endpoint)
    if has_failed:
        # Gateways quote the key or the URL that they reject.
        response = _mask_secrets(secrets, response.decode("latin-1")).encode("latin-1")
    envelope = Envelope(
        started=raw.started,
        first_byte=raw.first_byte,
        ended=raw.ended,
        endpoint=endpoint,
        request_headers=_filter_headers(raw.request_headers, credentials),
        status=raw.status,
        response_headers=_filter_headers(raw.response_headers, credentials),
        error=_mask_secrets(secrets, "; ".join(errors)).encode(errors="replace").decode() or None,
    )
    return Exchange(envelope, splitter.split_body(mask_password(request)), mask_password_in_reply(response))


def _is_successful_reply(response: bytes) -> bool:
    parsed = parse_response(response)
    return bool(parsed.blocks) and not parsed.error


def _decode_or_record_error(body_name: str, body: bytes, headers: Headers, errors: list[str]) -> bytes | None:
    encoding = ",".join(value for name, value in headers if name.lower() == "content-encoding")
    try:
        return compression.decode_body(body, encoding)
    except ValueError as error:
        errors.append(f"the {body_name} body {error}")
        return None


def _filter_headers(headers: Headers, credentials: set[str]) -> dict[str, str]:
    # A placeholder such as "claude" is not a secret, and would match the client's user-agent header.
    long_credentials = {credential for credential in credentials if _SECRET.match(credential)}
    allowed_headers: dict[str, str] = {}
    for name, value in headers:
        name = name.lower()
        if not _ALLOWED_HEADER.fullmatch(name):
            continue
        if any(credential in value for credential in long_credentials):
            continue
        value = value.encode(errors="replace").decode()
        allowed_headers[name] = f"{allowed_headers[name]},{value}" if name in allowed_headers else value
    return allowed_headers


def _find_credentials(raw: RawExchange) -> set[str]:
    """Return the values of the headers whose names indicate a credential."""
    values = []
    for name, value in (*raw.request_headers, *raw.response_headers):
        name = name.lower()
        if _CREDENTIAL_HEADER.search(name) and "ratelimit" not in name:
            # The cookie's value is followed by attributes such as Domain and Secure.
            values.append(value.partition(";")[0] if name == "set-cookie" else value)
            if value.startswith("Basic "):
                with contextlib.suppress(ValueError):
                    values.append(base64.b64decode(value[6:]).decode("latin-1"))
    return set(_CREDENTIAL.findall(" ".join(values)))


def _find_possible_secrets(raw: RawExchange, endpoint: str) -> set[str]:
    """Return the URL components and request header values that are not stored and might be credentials."""
    url = urlsplit(raw.url if "://" in raw.url.partition("?")[0] else f"//host{raw.url}")
    values = [url.username or "", url.password or "", url.query, url.fragment]
    values += url.path.split("/")
    values += [unquote(value) for value in values]
    values += [
        value
        for name, value in raw.request_headers
        if not (_ALLOWED_HEADER.fullmatch(name.lower()) or _PUBLIC_HEADER.fullmatch(name.lower()))
    ]
    return {secret for secret in _SECRET.findall(" ".join(values)) if unquote(secret) not in endpoint}


def _mask_secrets(secrets: set[str], text: str) -> str:
    for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
        # Some JSON writers escape the slash.
        escaped_secret = secret.replace("/", "\\/")
        text = text.replace(secret, _REDACTION_PLACEHOLDER)
        text = text.replace(escaped_secret, _REDACTION_PLACEHOLDER)
    return text
