import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.proxy_password import (
    generate_password,
    is_password,
    mask_password,
    mask_password_in_reply,
    mask_password_in_text,
)
from ccproxy.formats.responses import parse_response
from ccproxy.models import Envelope, Exchange, RequestBody
from ccproxy.store.full_export import FullExportReader, write_full_export
from tests.proxy.providers import encode_bedrock_event

PASSWORD = generate_password()
MASKED_PASSWORD = PASSWORD[:12] + "x" * 36


def encode_text_stream(chunks):
    deltas = ({"delta": {"type": "text_delta", "text": chunk}} for chunk in chunks)
    return "".join(f"data: {json.dumps(delta)}\n\n" for delta in deltas).encode()


@given(st.binary(), st.binary())
def test_masking_changes_only_the_password(before, after):
    assert mask_password(before + after) == before + after
    assert mask_password_in_reply(before + after) == before + after
    assert mask_password(before + PASSWORD.encode() + after) == before + MASKED_PASSWORD.encode() + after


@given(st.text(), st.text(), st.integers(1, 60))
def test_password_is_masked_for_any_chunk_size(before, after, chunk_size):
    def encode_in_chunks(text):
        return encode_text_stream(
            text[start : start + chunk_size] for start in range(0, len(text), chunk_size)
        )

    assert mask_password_in_text(before + PASSWORD + after) == before + MASKED_PASSWORD + after
    assert mask_password_in_reply(encode_in_chunks(before + PASSWORD + after)) == encode_in_chunks(
        before + MASKED_PASSWORD + after
    )


def encode_sse_event(event):
    return f"data: {json.dumps(event)}\n\n".encode()


def encode_reordered_sse_event(event):
    return f"data:{json.dumps(event, sort_keys=True, separators=(' , ', ' : '))}\r\n\r\n".encode()


def build_deltas(text, chunk_size, field="text", block_index=0):
    chunks = (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    deltas = ({"type": f"{field}_delta", field: chunk} for chunk in chunks)
    return [{"type": "content_block_delta", "index": block_index, "delta": delta} for delta in deltas]


ENCODERS = [encode_sse_event, encode_reordered_sse_event, encode_bedrock_event]


@pytest.mark.parametrize("encode_event", ENCODERS)
@given(st.text(), st.text(), st.integers(1, 60), st.sampled_from(["text", "thinking", "partial_json"]))
def test_split_password_is_masked_in_every_stream_format(encode_event, before, after, chunk_size, field):
    def encode_stream(text):
        return b"".join(map(encode_event, build_deltas(text, chunk_size, field)))

    assert mask_password_in_reply(encode_stream(before + PASSWORD + after)) == encode_stream(
        before + MASKED_PASSWORD + after
    )
    assert mask_password_in_reply(encode_stream(before + after)) == encode_stream(before + after)


@pytest.mark.parametrize("encode_event", ENCODERS)
def test_password_is_masked_in_interleaved_blocks(encode_event):
    def encode_stream(text):
        pairs = zip(build_deltas(text, 5), build_deltas("-" * len(text), 5, block_index=1), strict=True)
        return b"".join(encode_event(event) for pair in pairs for event in pair)

    assert mask_password_in_reply(encode_stream(PASSWORD)) == encode_stream(MASKED_PASSWORD)


@pytest.mark.parametrize("encode_event", ENCODERS)
def test_truncated_stream_never_keeps_most_of_the_password(encode_event):
    events = [{"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}]
    body = b"".join(map(encode_event, events + build_deltas(f"{PASSWORD} is the key", 10)))
    for length in range(len(body) + 1):
        blocks = parse_response(mask_password_in_reply(body[:length])).blocks
        assert PASSWORD[:28] not in repr(blocks)
    assert MASKED_PASSWORD in repr(blocks)


def test_truncated_bedrock_frame_with_password_is_dropped():
    first, second = map(encode_bedrock_event, build_deltas("." * 60 + PASSWORD, 60))
    assert mask_password_in_reply(first + second[:-8]) == first


def test_full_export_masks_a_bedrock_reply_that_was_stored_unmasked(tmp_path):
    def build_exchange(text):
        response = b"".join(map(encode_bedrock_event, build_deltas(text, 7)))
        return Exchange(Envelope(started=1), RequestBody((b"{}",)), response)

    write_full_export(tmp_path / "export", "session", [build_exchange(PASSWORD)], [])
    assert list(FullExportReader(tmp_path / "export").read_exchanges()) == [build_exchange(MASKED_PASSWORD)]


def test_generated_password_is_recognized_and_unique():
    assert is_password(PASSWORD)
    assert not is_password(PASSWORD[:-1])
    assert generate_password() != PASSWORD
