import contextlib
import gzip
import random
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.compression import MAX_BODY_BYTES, decode_body, zstd

ENCODERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}
encodings = st.sampled_from(list(ENCODERS))


@given(st.binary(), st.lists(encodings, max_size=3))
def test_stacked_encodings_are_decoded(data, encoding_stack):
    encoded = data
    for encoding in encoding_stack:
        encoded = ENCODERS[encoding](encoded)
    assert decode_body(encoded, ", ".join(encoding_stack).upper()) == data


@pytest.mark.parametrize("encoding", ENCODERS)
def test_truncated_stream_decodes_to_a_prefix(encoding):
    data = random.Random(1).randbytes(1 << 20).hex().encode()
    encoded = ENCODERS[encoding](data)
    assert decode_body(encoded, encoding) == data
    prefix = decode_body(encoded[: len(encoded) // 2], encoding)
    assert prefix
    assert data.startswith(prefix)


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_concatenated_frames_are_decoded(encoding):
    assert decode_body(ENCODERS[encoding](b"event") * 20_000, encoding) == b"event" * 20_000


@pytest.mark.parametrize("encoding", ENCODERS)
def test_body_size_limit_is_enforced(encoding):
    assert len(decode_body(ENCODERS[encoding](bytes(MAX_BODY_BYTES)), encoding)) == MAX_BODY_BYTES
    with pytest.raises(ValueError, match="over the limit"):
        decode_body(ENCODERS[encoding](bytes(MAX_BODY_BYTES + 1)), encoding)


@given(st.binary(), encodings)
def test_corrupt_data_raises_only_value_error(random_bytes, encoding):
    with contextlib.suppress(ValueError):
        assert isinstance(decode_body(ENCODERS[encoding](b"abc" * 9)[:12] + random_bytes, encoding), bytes)


@pytest.mark.parametrize("encoding", ["lzma", "gzip," * 5])
def test_unknown_encodings_are_rejected(encoding):
    with pytest.raises(ValueError, match="unknown"):
        decode_body(b"", encoding)
