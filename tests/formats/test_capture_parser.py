import json

import pytest

from ccproxy.formats.capture_parser import CaptureParser
from ccproxy.formats.content import parse_blocks
from ccproxy.formats.http_sanitizer import RawExchange, build_sanitized_exchange
from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.models import iterate_newest_first
from ccproxy.pricing.prices import Prices
from tests.builders import START_TIME, make_assistant_turn, make_reply, make_usage, make_user_turn


def parse_call(messages, url="/v1/messages", response=None, model="claude-sonnet-4-5"):
    reply = json.dumps(make_reply(tokens=make_usage(1000, output=0), model=model)).encode()
    request = json.dumps({"messages": messages}).encode()
    raw = RawExchange(
        url=url,
        started=START_TIME,
        request_headers=[],
        request_body=request,
        status=200,
        response_body=response or reply,
    )
    return CaptureParser().parse(build_sanitized_exchange(raw, RequestSplitter()))


@pytest.mark.parametrize(
    ("summary", "expected_texts"),
    [("So far.", ["So far.", "Yes.", "Go."]), (None, ["Old.", "Hm.", "", "Yes.", "Go."])],
)
def test_compaction_drops_earlier_turns_unless_it_failed(summary, expected_texts):
    call = parse_call(
        [
            make_user_turn("Old."),
            make_assistant_turn("Hm.", {"type": "compaction", "content": summary}, "Yes."),
            make_user_turn("Go."),
        ]
    )
    turns = reversed(list(iterate_newest_first(call.history)))
    assert [block.text for turn in turns for block in turn.blocks] == expected_texts


@pytest.mark.parametrize(
    ("url", "price_factor"),
    [
        ("/v1/messages", 1),
        ("/model/eu.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke", 1.1),
        ("/model/global.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke", 1),
        (
            "/v1/projects/shop/locations/us-east5/publishers/anthropic/models/claude-sonnet-4-5:rawPredict",
            1.1,
        ),
        ("/v1/projects/shop/locations/eu/publishers/anthropic/models/claude-sonnet-4-5:rawPredict", 1.1),
        ("/v1/projects/shop/locations/global/publishers/anthropic/models/claude-sonnet-4-5:rawPredict", 1),
    ],
)
def test_regional_endpoint_is_detected_from_the_path(url, price_factor):
    for model, expected in (("claude-sonnet-4-5", 0.003 * price_factor), ("claude-sonnet-4-20250514", 0.003)):
        call = parse_call([make_user_turn("hi")], url, model=model)
        assert Prices().compute_cost(call.model, START_TIME, call.usage) == pytest.approx(expected)


def test_streamed_thinking_equals_its_logged_copy_and_no_other():
    thinking = {"type": "thinking", "thinking": "", "signature": "E" * 200 + "one"}
    events = [
        {"type": "message_start", "message": {"id": "msg_1"}},
        {"type": "content_block_start", "index": 0, "content_block": thinking | {"signature": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"signature": thinking["signature"]}},
    ]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    reply = parse_call([make_user_turn("hi")], response=stream).reply
    assert reply == parse_blocks([thinking])
    assert reply != parse_blocks([thinking | {"signature": "E" * 200 + "two"}])
