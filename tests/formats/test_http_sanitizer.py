import gzip
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.http_sanitizer import RawExchange, build_sanitized_exchange, parse_endpoint
from ccproxy.formats.request_splitter import RequestSplitter

VERTEX_PATH = "/publishers/anthropic/models/"


def build_exchange(url="/v1/messages", headers=(), **fields):
    raw = RawExchange(url=url, started=1, request_headers=list(headers), request_body=b"{}", **fields)
    return build_sanitized_exchange(raw, RequestSplitter())


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("https://me:pw@gateway/key/v1/messages?beta=true", "/v1/messages"),
        ("/model/key/model/a%3A0/invoke-with-response-stream", "/model/a:0/invoke-with-response-stream"),
        ("/model/arn%3Aprofile%2Fx/invoke", "/model/arn:profile/x/invoke"),
        (f"/v1/projects/p{VERTEX_PATH}m@1:streamRawPredict", f"{VERTEX_PATH}m@1:streamRawPredict"),
        (f"{VERTEX_PATH}count-tokens:rawPredict", None),
        ("/v1/messages/count_tokens", None),
        ("/other?next=/v1/messages", None),
    ],
)
def test_endpoint_is_parsed_from_url(url, endpoint):
    assert parse_endpoint(url) == endpoint


@given(
    st.text("abcXYZ019+/_-", min_size=12, max_size=30).map("K{}".format),
    st.sampled_from(["https://me:{}@host/v1/messages", "/{}/v1/messages", "/v1/messages?a=1&k={}", "header"]),
    st.sampled_from(["authorization", "X-Api-Key", "x-team"]),
)
def test_echoed_credential_is_removed(secret, url_template, header):
    quoted_secret = quote(secret, safe="")
    if url_template == "header":
        url = "/v1/messages"
        headers = [(header, secret)]
    else:
        url = url_template.format(quoted_secret)
        headers = []
    echo = f"refused {secret} at {url}"
    exchange_text = repr(build_exchange(url, headers, status=401, response_body=echo.encode(), error=echo))
    assert secret not in exchange_text
    assert quoted_secret not in exchange_text
    assert "refused" in exchange_text


def test_short_key_is_removed_from_an_error():
    exchange = build_exchange(
        headers=[("authorization", "Bearer sk-1234")], status=401, response_body=b"Bearer sk-1234?"
    )
    assert exchange.response == b"Bearer [removed]?"


def test_successful_reply_is_unchanged():
    reply = b'{"text": "a general-purpose agent"}'
    exchange = build_exchange(headers=[("x-kind", "general-purpose")], status=200, response_body=reply)
    assert exchange.response == reply


def test_headers_are_filtered_by_allow_list():
    headers = [("Anthropic-Beta", "a"), ("anthropic-beta", "b"), ("user-agent", "x\udcff"), ("x-new", "c")]
    rate_limit_headers = {"anthropic-ratelimit-tokens-reset": "2027-01-01T00:00:00Z"}
    envelope = build_exchange(headers=headers, response_headers=list(rate_limit_headers.items())).envelope
    assert envelope.request_headers == {"anthropic-beta": "a,b", "user-agent": "x?"}
    assert envelope.response_headers == rate_limit_headers


def test_undecodable_reply_is_discarded():
    exchange = build_exchange(
        response_headers=[("content-encoding", "zstd")], response_body=gzip.compress(b"key")
    )
    assert exchange.response == b""
    assert exchange.envelope.error == "the response body is corrupt zstd data"


def test_reply_that_mentions_an_error_is_unchanged():
    body = b'{"content":[{"type":"tool_use","input":{"error":"/shop/domain/a-long-enough-name"}}]}'
    raw = RawExchange(
        url="/a-long-enough-name/v1/messages",
        started=0,
        request_headers=[],
        request_body=b"{}",
        status=200,
        response_headers=[("set-cookie", "a=b; domain=example.test")],
        response_body=body,
    )
    assert build_sanitized_exchange(raw, RequestSplitter()).response == body
