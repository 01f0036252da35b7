"""The records of the `calls` table: measured usage and its price. They need no token counts."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from ccproxy.index.rollups import Partition, Rollup, TimeClassifier
from ccproxy.pricing.call_totals import CallTotals
from ccproxy.schemas.omissions import Omission, build_unpriced_omission


class UsageTotals(CallTotals):
    input_cost: float = 0.0
    cache_read_cost: float = 0.0
    cache_write_cost: float = 0.0
    output_cost: float = 0.0
    cache_write_1h_tokens: int = 0
    # What summing the transcript's lines would have given.
    line_count: int = 0
    line_tokens: int = 0
    line_cost: float = 0.0
    # Calls that paid again for cached context, and those of them that came after its lifetime.
    miss_count: int = 0
    miss_tokens: int = 0
    miss_cost: float = 0.0
    cold_count: int = 0
    cold_tokens: int = 0
    cold_cost: float = 0.0


class CallRecord(Struct, array_like=True, gc=False):
    """The calls of one agent for one message: all of them, or those of one slot."""

    agent_id: str | None
    message: int
    # The UTC start times of the first and the last call.
    first_time: float
    last_time: float
    usage: UsageTotals
    # Apart from unpriced calls, which `usage` counts.
    omissions: tuple[Omission, ...] = ()


decode_calls = msgspec.msgpack.Decoder(list[CallRecord]).decode


def sum_usage(records: list[CallRecord]) -> UsageTotals:
    if len(records) == 1:
        return records[0].usage
    return sum_totals([record.usage for record in records])


def sum_totals(totals: list[UsageTotals]) -> UsageTotals:
    return UsageTotals(*map(sum, zip(*map(astuple, totals), strict=True)))


def list_call_omissions(records: Iterable[CallRecord]) -> list[Omission]:
    omissions: list[Omission] = []
    for record in records:
        omissions += record.omissions
        if record.usage.unpriced_calls:
            omissions.append(build_unpriced_omission(record.usage.unpriced_calls))
    return omissions


def decode_call_slots(rollup: Rollup) -> list[CallRecord]:
    """Return records that each lie in one slot. `rollup.slots` is empty if its own records do."""
    return decode_calls(rollup.slots or rollup.records)


def split_calls(rollup: Rollup, classify: TimeClassifier) -> list[Partition[CallRecord]]:
    """Return the selected calls of `rollup`, in one partition for each period."""
    partitions: dict[str, Partition[CallRecord]] = {}
    for record in decode_call_slots(rollup):
        period = classify(record.first_time)
        if period is None:
            continue
        if partition := partitions.get(period):
            partition.first_time = min(partition.first_time, record.first_time)
            partition.last_time = max(partition.last_time, record.last_time)
            partition.records.append(record)
        else:
            partitions[period] = Partition(
                period, rollup.dimensions, record.first_time, record.last_time, [record]
            )
    return list(partitions.values())
