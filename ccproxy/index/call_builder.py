"""Build the rollups of the `calls` table."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct

from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.index.calls import CallRecord, UsageTotals, sum_usage
from ccproxy.index.dimensions import DimensionValues
from ccproxy.index.rollups import SLOT_SECONDS, Dimensions, Rollup
from ccproxy.models import Call, Usage
from ccproxy.pricing import cache_miss_costs
from ccproxy.pricing.prices import Prices, Rates
from ccproxy.schemas.omissions import Omission, merge_omissions


class _Batch(Struct, gc=False):
    """The calls of one record that have the same rates, and so can be priced as a sum."""

    totals: UsageTotals
    rates: Rates
    calls: list[Call]


class CallRollupBuilder:
    def __init__(self, prices: Prices, get_dimensions: Callable[[TimelineCall], DimensionValues]) -> None:
        self._prices = prices
        self._get_dimensions = get_dimensions
        self._records: dict[tuple[DimensionValues, float, str | None, int], CallRecord] = {}

    def add_calls(self, timeline_calls: Iterable[TimelineCall]) -> None:
        """Add the calls at their list price."""
        prices = self._prices
        batches: dict[tuple[int, int], _Batch] = {}
        for timeline_call in timeline_calls:
            call = timeline_call.call
            usage = call.usage
            rates = prices.get_rates(call.model, call.started, usage) if usage else None
            if not (usage and rates) or usage.extra or call.copied or timeline_call.missed_tokens:
                cost = prices.compute_cost(call.model, call.started, usage) if usage else None
                self.add_call(timeline_call, cost)
                continue
            totals = self._get_record(timeline_call).usage
            key = (id(totals), id(rates))
            if key in batches:
                batches[key].calls.append(call)
            else:
                batches[key] = _Batch(totals, rates, [call])
        for batch in batches.values():
            usage = _sum_call_usage(batch.calls)
            batch.totals.calls += len(batch.calls)
            batch.totals.cost += batch.rates.compute_cost(usage)
            _add_usage(batch.totals, usage, batch.rates)
            _add_lines(batch.totals, batch.calls, batch.rates)

    def add_call(self, timeline_call: TimelineCall, cost: float | None) -> None:
        call = timeline_call.call
        if not call.is_billed:
            self.add_duplicate(call)
            return
        totals = self._get_record(timeline_call).usage
        totals.calls += 1
        totals.unpriced_calls += cost is None
        totals.cost += cost or 0.0
        usage = call.usage
        if not usage:
            return
        rates = None if cost is None else self._prices.get_rates(call.model, call.started, usage)
        _add_usage(totals, usage, rates)
        _add_lines(totals, [call], rates)
        for model, extra in usage.extra:
            _add_usage(
                totals, extra, rates and self._prices.get_rates(model or call.model, call.started, extra)
            )
        if tokens := timeline_call.missed_tokens:
            _add_miss(
                totals,
                tokens,
                cache_miss_costs.compute_extra_cost(tokens, usage, rates),
                timeline_call.is_cold,
            )

    def add_omission(self, timeline_call: TimelineCall, omission: Omission) -> None:
        record = self._get_record(timeline_call)
        record.omissions = tuple(merge_omissions([*record.omissions, omission]))

    def add_duplicate(self, call: Call) -> None:
        """Count only the transcript lines of `call`, whose usage is counted elsewhere."""
        if call.usage and call.usage_line_count:
            record = self._get_record(TimelineCall(0, call, None, message=0))
            rates = self._prices.get_rates(call.model, call.started, call.usage)
            _add_lines(record.usage, [call], rates)

    def build_rollups(self) -> list[Rollup]:
        slots: defaultdict[DimensionValues, list[CallRecord]] = defaultdict(list)
        for key, record in self._records.items():
            slots[key[0]].append(record)
        return [_build_rollup(Dimensions._make(values), records) for values, records in slots.items()]

    def _get_record(self, timeline_call: TimelineCall) -> CallRecord:
        call = timeline_call.call
        started = call.started
        key = (
            self._get_dimensions(timeline_call),
            started // SLOT_SECONDS,
            call.agent_id,
            timeline_call.message,
        )
        record = self._records.get(key)
        if not record:
            record = CallRecord(call.agent_id, timeline_call.message, started, started, UsageTotals())
            self._records[key] = record
        elif started > record.last_time:
            record.last_time = started
        elif started < record.first_time:
            record.first_time = started
        return record


def _build_rollup(dimensions: Dimensions, slots: list[CallRecord]) -> Rollup:
    slots_by_turn: defaultdict[tuple[str | None, int], list[CallRecord]] = defaultdict(list)
    for record in slots:
        slots_by_turn[record.agent_id, record.message].append(record)
    records = list(map(_merge_records, slots_by_turn.values()))
    return Rollup(
        dimensions,
        min(record.first_time for record in records),
        max(record.last_time for record in records),
        msgspec.msgpack.encode(records),
        msgspec.msgpack.encode(slots) if len(slots) > len(records) else b"",
    )


def _merge_records(records: list[CallRecord]) -> CallRecord:
    if len(records) == 1:
        return records[0]
    return CallRecord(
        records[0].agent_id,
        records[0].message,
        min(record.first_time for record in records),
        max(record.last_time for record in records),
        sum_usage(records),
        tuple(omission for record in records for omission in record.omissions),
    )


def _sum_call_usage(calls: list[Call]) -> Usage:
    """Return the sum of the billed counts, without extra passes."""
    uncached = read = write_5m = write_1h = output = web_searches = 0
    for call in calls:
        if usage := call.usage:
            uncached += usage.input
            read += usage.cache_read
            write_5m += usage.cache_write_5m
            write_1h += usage.cache_write_1h
            output += usage.output
            web_searches += usage.web_searches
    return Usage(uncached, read, write_5m, write_1h, output, web_searches=web_searches)


def _add_lines(totals: UsageTotals, calls: list[Call], rates: Rates | None) -> None:
    line_count = uncached = read = write_5m = write_1h = output = 0
    for call in calls:
        if usage := call.usage:
            repeat_count = call.usage_line_count
            line_count += repeat_count
            uncached += repeat_count * usage.input
            read += repeat_count * usage.cache_read
            write_5m += repeat_count * usage.cache_write_5m
            write_1h += repeat_count * usage.cache_write_1h
            output += call.summed_line_output_tokens
    line_usage = Usage(uncached, read, write_5m, write_1h, output)
    totals.line_count += line_count
    totals.line_tokens += line_usage.size + output
    if rates:
        totals.line_cost += rates.compute_cost(line_usage)


def _add_miss(totals: UsageTotals, tokens: int, cost: float | None, is_cold: bool) -> None:
    totals.miss_count += 1
    totals.miss_tokens += tokens
    totals.miss_cost += cost or 0.0
    if is_cold:
        totals.cold_count += 1
        totals.cold_tokens += tokens
        totals.cold_cost += cost or 0.0


def _add_usage(totals: UsageTotals, usage: Usage, rates: Rates | None) -> None:
    totals.input_tokens += usage.input
    totals.cache_read_tokens += usage.cache_read
    totals.cache_write_tokens += usage.cache_write
    totals.cache_write_1h_tokens += usage.cache_write_1h
    totals.output_tokens += usage.output
    if rates:
        totals.input_cost += usage.input * rates.input
        totals.cache_read_cost += usage.cache_read * rates.cache_read
        totals.cache_write_cost += rates.compute_write_cost(usage)
        totals.output_cost += usage.output * rates.output
