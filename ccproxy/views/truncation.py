"""Truncate names to a width, removing what they have in common and retaining where they differ."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

from rich.cells import cell_len, set_cell_size

_PATH_SEPARATOR = re.compile(r"[/\\]")


def truncate_end(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, max(0, width - 1)).rstrip() + "…"


def truncate_names(names: Sequence[str], width: int) -> list[str]:
    """Truncate the names of one list so that they remain distinguishable.

    A path retains its end, a sentence its start, and a single word both.
    """
    labels = {name: _truncate_name(name, width) for name in names}
    names_by_label = defaultdict(list)
    for name, label in labels.items():
        names_by_label[label].append(name)
    for group in (sorted(group) for group in names_by_label.values() if len(group) > 1):
        prefix_lengths = [0, *(_get_common_prefix_length(*pair) for pair in pairwise(group)), 0]
        for index, name in enumerate(group):
            if cell_len(name) > width:
                labels[name] = _truncate_at_difference(name, max(prefix_lengths[index : index + 2]), width)
    return [labels[name] for name in names]


def pack_lines(items: Iterable[str], width: int, separator: str = " · ") -> list[str]:
    """Join `items` into as few lines as possible, without splitting an item."""
    lines: list[str] = []
    for item in items:
        if lines and cell_len(joined := lines[-1] + separator + item) <= width:
            lines[-1] = joined
        else:
            lines.append(item)
    return lines


def _get_common_prefix_length(first: str, second: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _truncate_name(name: str, width: int) -> str:
    first_word, space, _ = name.partition(" ")
    if cell_len(name) <= width:
        return name
    if _PATH_SEPARATOR.search(first_word, 1):
        suffix = _get_suffix(name, width - 1)
        separator = _PATH_SEPARATOR.search(suffix)
        return "…" + (suffix[separator.start() :] if separator else suffix)
    if space or not name.isascii():
        return truncate_end(name, width)
    return truncate_middle(name, width)


def _truncate_at_difference(name: str, difference_index: int, width: int) -> str:
    """Truncate `name` to the word that contains `difference_index`, followed by the end of `name`."""
    start = max(name.rfind(delimiter, 0, difference_index) + 1 for delimiter in "/\\ _")
    start = max(start, difference_index - width // 4)
    prefix = "…" if start else ""
    return truncate_middle(prefix + name[start:], width)


def truncate_middle(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    head = truncate_end(text, width // 2 + 1)
    return head + _get_suffix(text, width - cell_len(head))


def _get_suffix(text: str, width: int) -> str:
    suffix = text[max(0, len(text) - width) :]
    while cell_len(suffix) > max(0, width):
        suffix = suffix[1:]
    return suffix
