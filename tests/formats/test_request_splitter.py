import json

from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.request_splitter import RequestSplitter

json_values = st.recursive(
    st.none() | st.integers() | st.text('a]}",\\车\ud83d', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["messages", "a"]), inner),
    max_leaves=6,
)
requests = st.dictionaries(
    st.sampled_from(["model", "messages", "system", "tools"]),
    json_values | st.lists(json_values, max_size=4),
)


@given(st.lists(requests, max_size=5), st.sampled_from([None, 0, 2]))
def test_split_is_lossless_and_independent_of_earlier_requests(sequence, indent):
    splitter = RequestSplitter()
    for request in sequence:
        data = json.dumps(request, indent=indent).encode()
        body = splitter.split_body(data)
        assert bytes(body) == data
        assert body == RequestSplitter().split_body(data)
        if isinstance(request.get("messages"), list):
            assert [json.loads(message.strip(b", \n")) for message in body.messages] == request["messages"]


@given(requests, st.data())
def test_corrupt_body_round_trips(request, data):
    splitter = RequestSplitter()
    original = json.dumps(request).encode()
    splitter.split_body(original)
    offsets = st.integers(0, len(original))
    start, end = sorted(data.draw(st.tuples(offsets, offsets)))
    corrupt = original[:start] + data.draw(st.binary(max_size=3)) + original[end:]
    assert bytes(splitter.split_body(corrupt)) == corrupt


def test_body_over_the_limits_is_not_split():
    for messages in (b"{}," * 100_001 + b"{}", b"[" * 100_000 + b"]" * 100_000):
        data = b'{"messages":[%s]}' % messages
        assert RequestSplitter().split_body(data).head == (data,)
