from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.simulation.call_trace import Splice
from ccproxy.analysis.simulation.splices import SpliceSet, get_delta_before

POSITIONS = st.one_of(st.integers(-2000, 6000), st.sampled_from([1023, 1024, 2048, 10**15]))
SPLICES = st.builds(
    Splice, st.just(0), st.just(1), POSITIONS, st.integers(0, 5000), st.integers(-5000, 5000), st.just(0)
)


@given(
    st.lists(SPLICES, max_size=12),
    st.integers(0, 12),
    POSITIONS.filter(lambda position: position > 0),
)
def test_indexed_delta_equals_the_sum_over_all_splices(splices, discard_count, position):
    splice_set = SpliceSet()
    for splice in splices:
        splice_set.add(splice)
    for splice in splices[:discard_count]:
        splice_set.discard(splice)
    remaining = set(splices) - set(splices[:discard_count])
    expected_delta = sum(get_delta_before(splice, position) for splice in remaining)
    assert splice_set.sum_delta_before(position) == expected_delta
    assert splice_set.total_delta == sum(splice.delta for splice in remaining)
    assert set(splice_set) == remaining
