"""A rollup's times and sums do not depend on the order or the batches in which the calls are added."""

import random
from datetime import UTC, datetime

import pytest
from msgspec.structs import astuple

from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.index.call_builder import CallRollupBuilder
from ccproxy.index.calls import decode_call_slots
from ccproxy.index.cost_builder import _Chain
from ccproxy.index.rollups import Dimensions
from ccproxy.models import Call, Usage
from ccproxy.pricing.prices import Prices
from tests.builders import START_TIME

# From this day on, Opus 4.6 has no long-context tier.
PRICE_CHANGE_TIME = datetime(2026, 3, 13, tzinfo=UTC).timestamp()
UNORDERED_TIMES = [START_TIME + 20, START_TIME + 30, START_TIME + 10]


def test_a_call_rollup_spans_unordered_calls():
    builder = CallRollupBuilder(Prices(), lambda _: Dimensions(None, None, None))
    for started in UNORDERED_TIMES:
        call = Call(source="transcript", started=started, usage=Usage(1))
        builder.add_call(TimelineCall(1, call, None, message=1), None)
    (rollup,) = builder.build_rollups()
    assert (rollup.first_time, rollup.last_time) == (min(UNORDERED_TIMES), max(UNORDERED_TIMES))


def generate_timeline_call(generator, number):
    counts = [generator.randrange(90_000) for _ in range(5)]
    usage = Usage(
        *counts,
        context=sum(counts[:4]),
        web_searches=generator.randrange(2),
        fast=generator.random() < 0.3,
        us_only=generator.random() < 0.2,
        is_waived=generator.random() < 0.1,
        extra=(("claude-haiku-4-5", Usage(7, output=9)),) if generator.random() < 0.1 else (),
    )
    call = Call(
        source="transcript",
        started=PRICE_CHANGE_TIME + 10 * (number - 50),
        status=200,
        model=generator.choice(["claude-opus-4-6", "claude-opus-4-6", "claude-sonnet-4-5", "unlisted"]),
        usage=usage if generator.random() < 0.9 else None,
        copied=generator.random() < 0.1,
        usage_line_count=generator.randrange(4),
        summed_line_output_tokens=generator.randrange(900),
    )
    missed_tokens = 500 if generator.random() < 0.1 else 0
    return TimelineCall(number, call, None, missed_tokens=missed_tokens, message=1 + number // 40)


@pytest.mark.parametrize("seed", range(5))
def test_calls_priced_as_sums_equal_calls_priced_one_by_one(seed):
    generator = random.Random(seed)
    timeline_calls = [generate_timeline_call(generator, number) for number in range(100)]
    prices = Prices()
    batch_builder = CallRollupBuilder(prices, lambda _: Dimensions(None, None, None))
    batch_builder.add_calls(timeline_calls)
    single_builder = CallRollupBuilder(prices, lambda _: Dimensions(None, None, None))
    for timeline_call in timeline_calls:
        call = timeline_call.call
        cost = prices.compute_cost(call.model, call.started, call.usage) if call.usage else None
        single_builder.add_call(timeline_call, cost)
    (actual_rollup,) = batch_builder.build_rollups()
    (expected_rollup,) = single_builder.build_rollups()
    record_pairs = zip(decode_call_slots(actual_rollup), decode_call_slots(expected_rollup), strict=True)
    for actual, expected in record_pairs:
        assert astuple(actual)[:4] == astuple(expected)[:4]
        assert astuple(actual.usage) == pytest.approx(astuple(expected.usage), rel=1e-12)


def test_a_cost_slot_spans_unordered_calls():
    chain = _Chain()
    for started in UNORDERED_TIMES:
        chain.get_slot(started)
    (slot,) = chain.slots
    assert (slot.first_time, slot.last_time) == (min(UNORDERED_TIMES), max(UNORDERED_TIMES))
