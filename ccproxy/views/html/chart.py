"""Compute the geometry of the charts. A bar is one unit wide, and heights are integers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from itertools import accumulate

from msgspec import Struct

from ccproxy.schemas.profile_page import CostBreakdown

_GRID_STEPS = 4
# The number of characters that fit under a chart on a phone.
_AXIS_CHARACTER_COUNT = 36
# With more bars, the gaps between them would be under a pixel and only reduce their contrast.
_MAX_BARS_WITH_GAPS = 150
# With fewer slots, a bar would be too wide.
_MIN_SLOT_COUNT = 6
# Browsers clamp a length to about 33 million, so the heights of a cost chart have at most this many digits.
_MAX_HEIGHT_DIGITS = 6

# From the bottom up: each segment's CSS classes, and the height at which it ends.
type Bar = Iterable[tuple[str, int]]
# The position of a label's centre, as a percentage of the width, and its text.
type Label = tuple[float, str]


class Chart(Struct, kw_only=True):
    bar_count: int
    slot_count: int
    height: int
    # From the top down.
    ticks: list[str]
    # One path for each set of CSS classes, so that 2,000 bars are still a few elements.
    paths: dict[str, str]
    labels: list[Label] = []
    marks: dict[str, list[float]] = {}
    unknown_categories: list[str] = []

    def get_position(self, slot: float) -> float:
        """Return the centre of `slot` as a percentage of the chart's width."""
        return round(100 * (slot + 0.5) / self.slot_count, 3)


def build_cost_chart(
    periods: Sequence[CostBreakdown], names: Sequence[str], tick_format: str = "${:,g}"
) -> Chart | None:
    """Build the chart of each period's `parts` by category. A negative amount has no segment."""
    totals = (sum(max(0, amount) for amount in period.parts.values()) for period in periods)
    scale = 10.0 ** (_MAX_HEIGHT_DIGITS - math.ceil(math.log10(max([1, *totals]))))
    heights = [
        list(accumulate(round(max(0, period.parts.get(name, 0)) * scale) for name in names))
        for period in periods
    ]
    max_height = max((ends[-1] for ends in heights if ends), default=0)
    if not max_height:
        return None
    bars = [zip(names, ends, strict=True) for ends in heights]
    chart = build_stacked_chart(
        bars, max_height, lambda height: _pad_cents(tick_format.format(height / scale))
    )
    slots = list(range(len(periods)))
    # Label the most expensive messages first. Dates stay in order, so that the reader can interpolate.
    if periods[0].name.isdecimal():
        slots.sort(key=lambda slot: -heights[slot][-1])
    chart.labels = remove_overlapping_labels(
        (chart.get_position(slot), _format_period(periods[slot].name)) for slot in slots
    )
    return chart


def build_stacked_chart(bars: Sequence[Bar], max_height: int, format_tick: Callable[[int], str]) -> Chart:
    step = _round_up(max_height / _GRID_STEPS)
    gap = 0.08 if len(bars) <= _MAX_BARS_WITH_GAPS else 0
    segments: defaultdict[str, list[str]] = defaultdict(list)
    for slot, bar in enumerate(bars):
        start = 0
        for classes, end in bar:
            if end > start:
                segments[classes].append(f"M{slot + gap} {-start}h{1 - 2 * gap:g}V{-end}H{slot + gap}z")
            start = end
    return Chart(
        bar_count=len(bars),
        slot_count=max(len(bars), _MIN_SLOT_COUNT),
        height=step * _GRID_STEPS,
        ticks=[format_tick(step * line) for line in range(_GRID_STEPS, -1, -1)],
        paths={classes: "".join(path) for classes, path in segments.items()},
    )


def remove_overlapping_labels(candidates: Iterable[Label]) -> list[Label]:
    """Return the labels that do not overlap. Of two that would, the earlier in `candidates` is retained."""
    labels: list[Label] = []
    for position, text in candidates:
        if all(
            abs(position - other_position) * _AXIS_CHARACTER_COUNT / 100
            >= (len(text) + len(other_text) + 1) / 2
            for other_position, other_text in labels
        ):
            labels.append((position, text))
    return sorted(labels)


def _pad_cents(tick: str) -> str:
    return f"{tick}0" if tick.startswith("$") and tick[-2] == "." else tick


def _format_period(period: str) -> str:
    """Format `period`, omitting the year of a date because the page's heading shows it."""
    if "T" in period:
        return f"{datetime.fromisoformat(period):%H:%M}"
    if period.count("-") != 2:
        return period
    day = date.fromisoformat(period)
    return f"{day:%b} {day.day}"


def _round_up(size: float) -> int:
    unit: int = 10 ** max(0, math.floor(math.log10(size)))
    return next(
        math.ceil(unit * factor) for factor in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if unit * factor >= size
    )
