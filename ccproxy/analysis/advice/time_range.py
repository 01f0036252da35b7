"""Limit the costs that the rules read to the calls of a time range."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ccproxy.analysis.attribution.allocation import allocate_costs
from ccproxy.analysis.attribution.attributed_call import AttributedCall

# An inclusive start and an exclusive end, in seconds since the epoch.
type TimeRange = tuple[float, float]

ALL_TIME: TimeRange = (-math.inf, math.inf)


def is_in_range(attributed_call: AttributedCall, time_range: TimeRange) -> bool:
    start, end = time_range
    return start <= attributed_call.call.started < end


@contextmanager
def restrict_item_costs(attributed_calls: list[AttributedCall], time_range: TimeRange) -> Iterator[None]:
    """Inside the block, each item's `cost` and `calls` cover only the calls in `time_range`."""
    selected_calls = [
        attributed_call for attributed_call in attributed_calls if is_in_range(attributed_call, time_range)
    ]
    if len(selected_calls) == len(attributed_calls):
        yield
        return
    # `allocate_costs` updates only the items that the given calls carry.
    for attributed_call in attributed_calls:
        for item in (*attributed_call.new_items, *attributed_call.output_items):
            item.cost = 0.0
            item.calls = 0
            item.has_priced_call = False
    _reallocate_item_costs(selected_calls)
    try:
        yield
    finally:
        _reallocate_item_costs(attributed_calls)


def _reallocate_item_costs(attributed_calls: list[AttributedCall]) -> None:
    allocate_costs(
        attributed_calls, lambda attributed_call: (None, None, None, attributed_call.cost is not None)
    )
