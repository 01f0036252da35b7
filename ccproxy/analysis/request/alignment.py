"""Align two sequences in O(n log n) time. `difflib` alone is quadratic, so it gets only short gaps."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher

_MAX_DIFFLIB_LENGTH = 100

type IndexPair = tuple[int, int]


def match_elements(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[IndexPair]:
    """Return the indexes of equal elements, ascending in both sequences, with the whole common prefix."""
    prefix, old_range, new_range, suffix = _trim_equal_ends(old, new, range(len(old)), range(len(new)))
    matches = prefix
    anchors = _match_unique_elements(old, new, old_range, new_range)
    for old_gap, new_gap, anchor in iter_gaps(anchors, old_range, new_range):
        matches += _match_gap(old, new, old_gap, new_gap)
        if anchor:
            matches.append(anchor)
    return matches + suffix


def iter_gaps(
    matches: list[IndexPair], old_range: range, new_range: range
) -> Iterator[tuple[range, range, IndexPair | None]]:
    """Yield the unmatched indexes before each match, with that match, and then those after the last."""
    old_start = old_range.start
    new_start = new_range.start
    for old_index, new_index in matches:
        yield range(old_start, old_index), range(new_start, new_index), (old_index, new_index)
        old_start = old_index + 1
        new_start = new_index + 1
    yield range(old_start, old_range.stop), range(new_start, new_range.stop), None


def _trim_equal_ends(
    old: Sequence[Hashable], new: Sequence[Hashable], old_range: range, new_range: range
) -> tuple[list[IndexPair], range, range, list[IndexPair]]:
    """Return the common prefix, the two ranges that remain, and the common suffix."""
    prefix = _match_prefix(old, new, old_range, new_range)
    old_range = old_range[len(prefix) :]
    new_range = new_range[len(prefix) :]
    suffix = _match_prefix(old, new, old_range[::-1], new_range[::-1])
    old_range = range(old_range.start, old_range.stop - len(suffix))
    new_range = range(new_range.start, new_range.stop - len(suffix))
    return prefix, old_range, new_range, suffix[::-1]


def _match_prefix(
    old: Sequence[Hashable], new: Sequence[Hashable], old_range: range, new_range: range
) -> list[IndexPair]:
    matches = []
    for old_index, new_index in zip(old_range, new_range, strict=False):
        if old[old_index] != new[new_index]:
            break
        matches.append((old_index, new_index))
    return matches


def _match_unique_elements(
    old: Sequence[Hashable], new: Sequence[Hashable], old_range: range, new_range: range
) -> list[IndexPair]:
    """Return the longest ascending series of elements that occur once in each range."""
    old_counts = Counter(old[index] for index in old_range)
    new_counts = Counter(new[index] for index in new_range)
    new_indexes = {new[index]: index for index in new_range}
    # By length minus 1: the series of that length that ends earliest in `new`.
    last_pairs: list[IndexPair] = []
    predecessors: dict[IndexPair, IndexPair | None] = {}
    for old_index in old_range:
        element = old[old_index]
        if old_counts[element] == new_counts[element] == 1:
            pair = (old_index, new_indexes[element])
            length = bisect_left(last_pairs, pair[1], key=lambda last_pair: last_pair[1])
            predecessors[pair] = last_pairs[length - 1] if length else None
            last_pairs[length : length + 1] = [pair]
    series = last_pairs[-1:]
    while series and (predecessor := predecessors[series[-1]]):
        series.append(predecessor)
    return series[::-1]


def _match_gap(
    old: Sequence[Hashable], new: Sequence[Hashable], old_range: range, new_range: range
) -> list[IndexPair]:
    if not (old_range and new_range):
        return []
    prefix, old_range, new_range, suffix = _trim_equal_ends(old, new, old_range, new_range)
    if max(len(old_range), len(new_range)) > _MAX_DIFFLIB_LENGTH:
        return prefix + suffix
    matcher = SequenceMatcher(None, [old[index] for index in old_range], [new[index] for index in new_range])
    matches = [
        (old_range[match.a + offset], new_range[match.b + offset])
        for match in matcher.get_matching_blocks()
        for offset in range(match.size)
    ]
    return prefix + matches + suffix
