"""Select one page of a long list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_NEIGHBOR_COUNT = 2


@dataclass(frozen=True)
class Page[Item]:
    items: Sequence[Item]
    # Page numbers start at 1.
    number: int
    page_count: int
    # The index of `items[0]` in the whole list.
    offset: int
    total_count: int

    def list_linked_numbers(self) -> list[int]:
        """Return the numbers of the first, the last and the nearby pages."""
        first = max(1, self.number - _NEIGHBOR_COUNT)
        last = min(self.page_count, self.number + _NEIGHBOR_COUNT)
        return sorted({1, *range(first, last + 1), self.page_count})


def paginate_items[Item](items: Sequence[Item], number: int, page_size: int) -> Page[Item]:
    """Return page `number` of `items`. A bookmark can outlive its page, so `number` is clamped."""
    page_count = max(1, math.ceil(len(items) / page_size))
    number = max(1, min(number, page_count))
    offset = (number - 1) * page_size
    return Page(items[offset : offset + page_size], number, page_count, offset, len(items))
