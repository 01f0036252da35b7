from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.prefix_cache import count_common_prefix

message_lists = st.lists(st.sampled_from([b"a", b"b"]), max_size=20).map(tuple)


@given(message_lists, message_lists, message_lists)
def test_common_prefix_length_is_exact(prefix, first, second):
    first = prefix + first
    second = prefix + second
    lengths = range(min(len(first), len(second)) + 1)
    assert count_common_prefix(first, second) == max(
        length for length in lengths if first[:length] == second[:length]
    )
