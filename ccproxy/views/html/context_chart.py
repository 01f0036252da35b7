"""Build the chart of each call's context. With many calls, a bar stands for a bucket of them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import batched

from msgspec import Struct

from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.session import CallReport, Message, Report
from ccproxy.views import call_formatting
from ccproxy.views.html.chart import Bar, Chart, build_stacked_chart, remove_overlapping_labels

MAX_SERVED_BAR_COUNT = 200
_ZOOM_FACTOR = 4

# The numbers of the first and the last call.
type CallRange = tuple[int, int]


class CallBucket(Struct):
    """Consecutive calls. Their bar is that of the one with the largest context."""

    calls: Sequence[CallReport]
    largest: CallReport

    @property
    def cost_usd(self) -> float | None:
        return sum_known_costs(call.cost_usd for call in self.calls)

    @property
    def is_lower_bound(self) -> bool:
        return any(call.is_billed and call.cost_usd is None for call in self.calls)


class ContextChart(Struct, kw_only=True):
    plot: Chart
    buckets: list[CallBucket]
    axis_name: str
    call_range: CallRange
    # By the text of its link: each range that the reader can move to.
    linked_ranges: dict[str, CallRange]
    is_zoomed: bool
    is_baseline_estimated: bool


def build_context_chart(
    report: Report,
    calls: Sequence[CallReport] | None = None,
    max_bar_count: int | None = None,
    first_call: int | None = None,
    last_call: int | None = None,
) -> ContextChart | None:
    """Chart `calls`, by default all of `report`, from number `first_call` to `last_call`.

    Return None if no call has a context size. A range without calls selects the nearest call.
    """
    all_calls = sorted(report.calls() if calls is None else calls, key=lambda call: call.number)
    if not any(call.context_tokens for call in all_calls):
        return None
    numbers = [call.number for call in all_calls]
    start = min(bisect_left(numbers, first_call or 0), len(numbers) - 1)
    stop = max(bisect_right(numbers, numbers[-1] if last_call is None else last_call), start + 1)
    bucket_size = math.ceil((stop - start) / max_bar_count) if max_bar_count else 1
    buckets = [
        CallBucket(batch, max(batch, key=lambda call: call.context_tokens or 0))
        for batch in batched(all_calls[start:stop], bucket_size)
    ]
    max_height = max(bucket.largest.context_tokens or 1 for bucket in buckets)
    has_main_call = any(call.is_main for call in all_calls)
    bars = [
        _build_call_bar(bucket.largest, has_main_call and not bucket.largest.is_main) for bucket in buckets
    ]
    plot = build_stacked_chart(bars, max_height, _format_token_tick)
    positions = {
        call.number: plot.get_position(slot) for slot, bucket in enumerate(buckets) for call in bucket.calls
    }
    plot.marks = _find_marks(report, all_calls[start:stop], positions)
    context_sizes = [
        call_formatting.get_context_sizes(bucket.largest)
        for bucket in buckets
        if bucket.largest.context_tokens
    ]
    plot.unknown_categories = [
        name
        for name in call_formatting.CONTEXT_CATEGORIES
        if any(sizes[name] is None for sizes in context_sizes)
    ]
    messages = [
        message for message in report.messages if message.calls and message.calls[0].number in positions
    ]
    labels_messages = calls is None and len(messages) > 1
    if labels_messages:
        labels = [(message.calls[0].number, message.index) for message in _sort_by_label_priority(messages)]
    else:
        labels = [(bucket.calls[0].number, bucket.calls[0].number) for bucket in buckets]
    plot.labels = remove_overlapping_labels((positions[number], str(label)) for number, label in labels)
    return ContextChart(
        plot=plot,
        buckets=buckets,
        axis_name="message" if labels_messages else "call",
        call_range=(numbers[start], numbers[stop - 1]),
        linked_ranges=_find_linked_ranges(numbers, start, stop),
        is_zoomed=stop - start < len(numbers),
        is_baseline_estimated=any(bucket.largest.baseline_estimated for bucket in buckets),
    )


def _find_marks(
    report: Report, calls: Sequence[CallReport], positions: dict[int, float]
) -> dict[str, list[float]]:
    marked_numbers = {
        "resume": [call.number for call in calls if "resume" in call.after],
        "compaction": [call.number for call in calls if "compaction" in call.after],
        "cache miss": [miss.call for miss in report.cache_misses if miss.call in positions],
        "no usage": [call.number for call in calls if call.context_tokens is None],
    }
    return {
        name: sorted({positions[number] for number in numbers})
        for name, numbers in marked_numbers.items()
        if numbers
    }


def _find_linked_ranges(numbers: list[int], start: int, stop: int) -> dict[str, CallRange]:
    """`start` and `stop` are the slice of `numbers` that the chart shows."""
    size = stop - start
    margin = math.ceil(size * (_ZOOM_FACTOR - 1) / 2)
    slices = {}
    if start > 0:
        slices["Earlier"] = (start - size, start)
    if stop < len(numbers):
        slices["Later"] = (stop, stop + size)
    if size * _ZOOM_FACTOR < len(numbers):
        slices["Zoom out"] = (start - margin, stop + margin)
    return {
        name: (numbers[max(0, slice_start)], numbers[min(len(numbers), slice_stop) - 1])
        for name, (slice_start, slice_stop) in slices.items()
    }


def _build_call_bar(call: CallReport, is_secondary: bool) -> Bar:
    classes = (f"{name} secondary" if is_secondary else name for name in call_formatting.CONTEXT_CATEGORIES)
    return zip(classes, call_formatting.get_stack_offsets(call), strict=True)


def _sort_by_label_priority(messages: list[Message]) -> list[Message]:
    """Sort by cost, but with the message that has the most injected tokens in second position."""
    messages_with_calls = [message for message in messages if message.calls]
    by_cost = sorted(
        messages_with_calls, key=lambda message: (message.cost_usd or 0, len(message.calls)), reverse=True
    )
    return [by_cost[0], max(by_cost, key=lambda message: message.injected_tokens or 0), *by_cost[1:]]


def _format_token_tick(tokens: int) -> str:
    if tokens >= 1e6:
        return f"{tokens / 1e6:g}M"
    if tokens >= 1e3:
        return f"{tokens / 1e3:g}k"
    return str(tokens)
