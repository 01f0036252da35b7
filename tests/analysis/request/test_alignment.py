from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.request.alignment import match_elements
from ccproxy.analysis.request.line_diff import diff_lines
from ccproxy.formats.prefix_cache import count_common_prefix

SEQUENCES = st.lists(st.integers(0, 12), max_size=40)
TEXTS = st.lists(st.sampled_from(["", "a", "b", "c", "ab", "é\r"]), max_size=30).map("\n".join)


@given(SEQUENCES, SEQUENCES)
def test_matches_are_equal_ascending_and_include_the_common_prefix(old, new):
    matches = match_elements(old, new)
    assert all(old[old_index] == new[new_index] for old_index, new_index in matches)
    assert all(first[0] < second[0] for first, second in pairwise(matches))
    assert all(first[1] < second[1] for first, second in pairwise(matches))
    prefix_length = count_common_prefix(old, new)
    assert matches[:prefix_length] == [(index, index) for index in range(prefix_length)]


@given(st.sets(st.integers(0, 299)), st.sets(st.integers(0, 299)))
def test_distinct_elements_in_the_same_order_all_match(old, new):
    assert len(match_elements(sorted(old), sorted(new))) == len(old & new)


@given(TEXTS, TEXTS)
def test_applying_the_line_diff_gives_the_new_text(old_text, new_text):
    lines = diff_lines(old_text, new_text)
    assert bool(lines) == (old_text != new_text)
    old_lines = iter(old_text.split("\n"))
    result = []
    for line in lines:
        if line.change == "folded":
            result += [next(old_lines) for _ in range(line.line_count)]
            continue
        if line.change != "added":
            assert next(old_lines) == line.text
        if line.change != "removed":
            result.append(line.text)
    assert "\n".join([*result, *old_lines]) == new_text


def test_unchanged_lines_are_folded_around_a_change():
    old_lines = [f"line {index}" for index in range(50_000)]
    new_lines = [*old_lines[:100], "line 1X0", *old_lines[101:]]
    lines = diff_lines("\n".join(old_lines), "\n".join(new_lines))
    assert [line.line_count for line in lines if line.change == "folded"] == [98, 49_897]
    assert [(line.change, line.column) for line in lines[3:5]] == [("removed", 6), ("added", 6)]
