"""Compare the texts of two blocks line by line."""

from ccproxy.analysis.request.alignment import iter_gaps, match_elements
from ccproxy.formats.prefix_cache import count_common_prefix
from ccproxy.schemas.call import DiffLine

_CONTEXT_LINE_COUNT = 2


def diff_lines(old_text: str, new_text: str) -> list[DiffLine]:
    """Return every changed line with its context. Other runs of unchanged lines are folded."""
    old_lines = old_text.split("\n")
    new_lines = new_text.split("\n")
    matches = match_elements(old_lines, new_lines)
    lines: list[DiffLine] = []
    unchanged_texts: list[str] = []
    for old_gap, new_gap, match in iter_gaps(matches, range(len(old_lines)), range(len(new_lines))):
        if old_gap or new_gap:
            lines += _fold_lines(unchanged_texts, _CONTEXT_LINE_COUNT if lines else 0, _CONTEXT_LINE_COUNT)
            unchanged_texts = []
            removed_lines = [DiffLine("removed", old_lines[index]) for index in old_gap]
            added_lines = [DiffLine("added", new_lines[index]) for index in new_gap]
            for removed_line, added_line in zip(removed_lines, added_lines, strict=False):
                removed_line.column = count_common_prefix(removed_line.text, added_line.text)
                added_line.column = removed_line.column
            lines += removed_lines + added_lines
        if match:
            unchanged_texts.append(old_lines[match[0]])
    return lines + _fold_lines(unchanged_texts, _CONTEXT_LINE_COUNT, 0) if lines else []


def are_similar_texts(old_text: str, new_text: str) -> bool:
    """Return whether half of the shorter text is in their common ends, or in lines that both have."""
    min_length = min(len(old_text), len(new_text)) / 2
    shared_lines = set(old_text.split("\n")) & set(new_text.split("\n"))
    if sum(map(len, shared_lines)) >= min_length:
        return True
    prefix_length = count_common_prefix(old_text, new_text)
    suffix_length = count_common_prefix(old_text[::-1], new_text[::-1])
    return prefix_length + suffix_length >= min_length


def _fold_lines(texts: list[str], leading_count: int, trailing_count: int) -> list[DiffLine]:
    folded_count = len(texts) - leading_count - trailing_count
    if folded_count <= 1:
        return [DiffLine("unchanged", text) for text in texts]
    return [
        *(DiffLine("unchanged", text) for text in texts[:leading_count]),
        DiffLine("folded", line_count=folded_count),
        *(DiffLine("unchanged", text) for text in texts[leading_count + folded_count :]),
    ]
