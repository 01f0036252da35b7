import base64
import json

from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.responses import parse_response
from ccproxy.harness.messages import encode_sse, generate_stream_events
from tests.builders import make_reply, make_tool_use, make_usage
from tests.clients import require_public_data

texts = st.text(min_size=1)
block_lists = st.lists(
    texts | st.builds(lambda value: make_tool_use("Bash", command=value), texts), min_size=1, max_size=4
)


def encode_stream(*events):
    return b"".join(map(encode_sse, events))


@given(block_lists, st.sampled_from([b"\n", b"\r\n"]))
def test_streamed_and_non_streamed_bodies_parse_equally(content, newline):
    message = make_reply(content, make_usage(3, 400, 20, 7, 9))
    response = parse_response(json.dumps(message).encode())
    assert parse_response(encode_stream(*generate_stream_events(message)).replace(b"\n", newline)) == response
    assert response.usage.context == 430
    assert response.usage.cache_write_1h == 7
    assert response.usage.output == 9


@given(st.data())
def test_truncated_stream_has_input_usage_and_an_error(data):
    first, *rest = map(encode_sse, generate_stream_events(make_reply(["Hello."], make_usage(3, 400))))
    rest = b"".join(rest)
    response = parse_response(first + rest[: data.draw(st.integers(0, len(rest) - 4))])
    assert response.usage.context == 403
    assert response.error == "the stream ended early"


@given(st.binary(max_size=200), st.sampled_from([b"", b"\0", b"{", b"data: "]))
def test_random_bytes_have_no_usage(random_bytes, start):
    assert parse_response(start + random_bytes).usage is None


def test_final_usage_is_merged_into_initial_usage():
    start = make_reply(
        tokens=make_usage(5, 0, 0, write_1h=900, output=1) | {"speed": "fast", "inference_geo": "us"}
    )
    final_fields = {"input_tokens": 5, "cache_creation_input_tokens": 900, "cache_read_input_tokens": None}
    events = [{"type": "message_start", "message": start}, {"type": "message_delta", "usage": final_fields}]
    events[1]["usage"]["output_tokens"] = 77
    parsed_usage = parse_response(encode_stream(*events, {"type": "message_stop"})).usage
    assert parsed_usage.cache_write_1h == 900
    assert parsed_usage.cache_write_5m == 0
    assert parsed_usage.output == 77
    assert parsed_usage.fast
    assert parsed_usage.us_only


def test_server_tools_sum_several_passes_but_the_context_is_the_first():
    search = {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use"}}
    delta = {"type": "message_delta", "usage": {"input_tokens": 9000}}
    start = {"type": "message_start", "message": make_reply(tokens=make_usage(2000))}
    parsed_usage = parse_response(encode_stream(start, search, delta, {"type": "message_stop"})).usage
    assert parsed_usage.input == 9000
    assert parsed_usage.context == 2000


def test_an_error_event_after_a_200_is_an_error():
    failure = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
    body = encode_stream(next(generate_stream_events(make_reply())), failure)
    assert parse_response(body).error == "overloaded_error: Busy."


def test_real_bedrock_responses_are_parsed():
    entries = json.loads((require_public_data("wire") / "bedrock.cassette.json").read_text())["entries"]
    bodies = [entry["response"]["body"] for entry in entries if "/invoke" in entry["request"]["url"]]
    binary_bodies = [base64.b64decode(body["value"]) for body in bodies if body["kind"] != "json"]
    assert binary_bodies
    for body in binary_bodies + [
        json.dumps(body["value"]).encode() for body in bodies if body["kind"] == "json"
    ]:
        response = parse_response(body)
        assert response.error is None
        assert response.usage.input > 0
        assert response.usage.output > 1
        assert response.blocks[0].text
    assert parse_response(binary_bodies[0][:-30]).error == "the stream ended early"
