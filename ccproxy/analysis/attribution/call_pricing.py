"""Distribute a call's cost over the items of its prompt, by token position.

A prompt's first tokens are cache reads, the next cache writes, the last uncached input. A call is priced as
a few rate boundaries in its chain of nodes, so the work does not grow with the chain. Cost that no rate
boundary covers is unexplained.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import sub
from typing import NamedTuple

from msgspec.structs import replace

from ccproxy.analysis.attribution.attributed_call import AttributedCall, DirectCharge, RateBoundary
from ccproxy.analysis.attribution.prompt_tree import PromptNode, UsageAnchor, intern_path
from ccproxy.analysis.attribution.replies import UNKNOWN_MODEL, has_final_output
from ccproxy.client.constants import UNLOGGED_CALLS
from ccproxy.models import Call, Usage
from ccproxy.pricing import cache_miss_costs
from ccproxy.pricing.prices import FREE_RATES, Prices, Rates
from ccproxy.pricing.quota_weights import (
    CACHE_WRITE_WEIGHT,
    OUTPUT_WEIGHT,
    compute_quota_usage,
    get_model_weight,
    is_subscription_eligible,
)
from ccproxy.schemas.cost_records import (
    FEES,
    OVERCOUNTED,
    PROMPTS,
    REPLIES,
    UNEXPLAINED,
    WITHOUT_TEXT,
    Basis,
    CategoryPath,
)

# A count above this multiple of the measured size comes from another tokenizer or prompt.
# The excess was not billed.
_MAX_OVERCOUNT_RATIO = 1.5
_WEB_SEARCH = "web search"
_NO_RATES = (0, 0.0, 0.0, 0.0, 0.0, 0.0)


class _RateChange(NamedTuple):
    """The drop in each rate of a `RateBoundary` at a measured position."""

    position: int
    rate: float
    miss_rate: float
    fresh_rate: float
    read_rate: float
    missed_rate: float


def price_call(
    attributed_call: AttributedCall, anchor: UsageAnchor, prices: Prices, previous_call: AttributedCall | None
) -> None:
    """Set the call's rate boundaries, direct charges and injected cost.

    `anchor` describes the latest call that ended on this call's chain.
    """
    usage = attributed_call.call.usage
    if not usage:
        return
    rates = attributed_call.rates or FREE_RATES
    call = attributed_call.call
    weight = get_model_weight(call.model, attributed_call.rates) if is_subscription_eligible(call) else 0.0
    missed_tokens = attributed_call.missed_tokens
    if fees := prices.compute_fees(call.model, call.started, usage):
        attributed_call.charges += _price_fees(call, fees, prices, usage, weight)
    remaining_cost = rates.compute_input_cost(usage.prompt)
    remaining_miss_cost = cache_miss_costs.compute_extra_cost(missed_tokens, usage, rates) or 0
    rate_changes = list(_iter_rate_changes(usage.prompt, rates, weight, missed_tokens))
    last_node = attributed_call.last_node
    if not last_node:
        input_charge = DirectCharge(
            WITHOUT_TEXT,
            usage.prompt.size - usage.prompt.cache_read,
            remaining_cost,
            "measured",
            remaining_miss_cost,
            *_sum_units(rate_changes, [change.position for change in rate_changes]),
        )
        attributed_call.charges += _price_call_without_text(
            attributed_call, usage, input_charge, rates, weight
        )
        return
    baseline_node = attributed_call.baseline_node or PromptNode()
    injected_cost = 0.0
    uncounted_tokens = []
    for measured_position, *boundary_rates in rate_changes:
        position = to_counted_position(
            int(measured_position), usage.context, baseline_node.tokens, last_node.tokens, anchor
        )
        uncounted_tokens.append(measured_position - position)
        boundary = RateBoundary(baseline_node, min(position, baseline_node.tokens), *boundary_rates)
        remaining_cost -= boundary.rate * position
        remaining_miss_cost -= boundary.miss_rate * position
        attributed_call.rate_boundaries.append(_reuse_boundary(boundary, previous_call))
        chain_position = position - baseline_node.tokens
        if chain_position > 0:
            node = last_node.find_node_at(chain_position)
            attributed_call.rate_boundaries.append(RateBoundary(node, chain_position, *boundary_rates))
            injected_cost += boundary.rate * node.count_injected_before(chain_position)
    attributed_call.injected_cost = max(0.0, injected_cost) if attributed_call.rates else None
    new_unexplained_tokens = (attributed_call.unexplained_tokens or 0) - anchor.unexplained_tokens
    path = OVERCOUNTED if attributed_call.is_overcounted else intern_path(UNEXPLAINED, "context")
    remaining_units = _sum_units(rate_changes, uncounted_tokens)
    attributed_call.charges.append(
        DirectCharge(
            path, new_unexplained_tokens, remaining_cost, "measured", remaining_miss_cost, *remaining_units
        )
    )
    attributed_call.charges += _price_output(attributed_call, usage, rates, weight)


def _reuse_boundary(boundary: RateBoundary, previous_call: AttributedCall | None) -> RateBoundary:
    """Return the equal boundary of `previous_call`, if any. Those at the baseline's end rarely change."""
    previous_boundaries = previous_call.rate_boundaries if previous_call else ()
    return next((other for other in previous_boundaries if other == boundary), boundary)


def _iter_rate_changes(
    usage: Usage, rates: Rates, weight: float, missed_tokens: int
) -> Iterator[_RateChange]:
    """Yield each measured position where a rate changes. `weight` is the quota units of an input token."""
    token_counts = (usage.cache_read, usage.cache_write_1h, usage.cache_write_5m, usage.input)
    write_weight = CACHE_WRITE_WEIGHT * weight
    token_rates = (
        (rates.cache_read, 0.0, weight),
        (rates.cache_write_1h, write_weight, 0.0),
        (rates.cache_write_5m, write_weight, 0.0),
        (rates.input, weight, 0.0),
    )
    miss_end = usage.cache_read + missed_tokens
    # The end position and the rates of each segment of the prompt.
    segments = [_NO_RATES]
    ranges = pairwise(accumulate(token_counts, initial=0))
    for (start, end), (rate, fresh_rate, read_rate) in zip(ranges, token_rates, strict=True):
        if start < min(end, miss_end):
            segments.append(
                (min(end, miss_end), rate, rate - rates.cache_read, fresh_rate, read_rate, fresh_rate)
            )
        if max(start, miss_end) < end:
            segments.append((end, rate, 0.0, fresh_rate, read_rate, 0.0))
    segments.append(_NO_RATES)
    for segment, next_segment in pairwise(segments):
        yield _RateChange(segment[0], *_subtract_rates(segment[1:], next_segment[1:]))


@lru_cache(maxsize=1024)
def _subtract_rates(rates: tuple[float, ...], next_rates: tuple[float, ...]) -> tuple[float, ...]:
    """The cache lets the rate boundaries of all calls share their float objects."""
    return tuple(map(sub, rates, next_rates))


def _sum_units(rate_changes: list[_RateChange], token_counts: Sequence[float]) -> tuple[float, float, float]:
    """Return the fresh, read and missed units of `token_counts` tokens before each of `rate_changes`."""
    fresh_units = 0.0
    read_units = 0.0
    missed_units = 0.0
    for change, tokens in zip(rate_changes, token_counts, strict=True):
        fresh_units += tokens * change.fresh_rate
        read_units += tokens * change.read_rate
        missed_units += tokens * change.missed_rate
    return fresh_units, read_units, missed_units


def _price_fees(
    call: Call, fees: dict[str, float], prices: Prices, usage: Usage, weight: float
) -> Iterator[DirectCharge]:
    """The quota units of further passes are divided by cost. A web search has none."""
    pass_cost = sum(fee for name, fee in fees.items() if name != _WEB_SEARCH)
    fresh_units = 0.0
    read_units = 0.0
    if pass_cost and weight:
        fresh_units, read_units = compute_quota_usage(prices, call)
        prompt = usage.prompt
        fresh_tokens = prompt.input + CACHE_WRITE_WEIGHT * prompt.cache_write + OUTPUT_WEIGHT * usage.output
        fresh_units -= weight * fresh_tokens
        read_units -= weight * prompt.cache_read
    for name, fee in fees.items():
        share = fee / pass_cost if pass_cost and name != _WEB_SEARCH else 0.0
        yield DirectCharge(
            (FEES, name), 0, fee, fresh_units=share * fresh_units, read_units=share * read_units
        )


def to_counted_position(
    measured_position: int, measured_tokens: int, baseline_tokens: int, chain_tokens: int, anchor: UsageAnchor
) -> int:
    """Convert a position in the measured prompt to a position in the counted prompt.

    Unexplained tokens are assumed to be where they first appeared, so no counted token is charged for them.
    """
    counted_tokens = baseline_tokens + chain_tokens
    if measured_position >= measured_tokens or counted_tokens > _MAX_OVERCOUNT_RATIO * measured_tokens:
        return counted_tokens - max(0, measured_tokens - measured_position)
    if not measured_position:
        return 0
    anchor_position = baseline_tokens + anchor.position
    if measured_position <= anchor_position + anchor.unexplained_tokens:
        position = measured_position - anchor.unexplained_tokens
    else:
        position = max(anchor_position, counted_tokens - (measured_tokens - measured_position))
    min_position = min(measured_position, baseline_tokens)
    return min(counted_tokens, max(position, min_position))


@lru_cache(maxsize=4096)
def _intern_charge(charge: DirectCharge) -> DirectCharge:
    """Return one object for equal charges, such as the framing of every reply."""
    return charge


def _price_output(
    attributed_call: AttributedCall, usage: Usage, rates: Rates, weight: float
) -> Iterator[DirectCharge]:
    def build_charge(path: CategoryPath, tokens: int, billed_tokens: int, basis: Basis) -> DirectCharge:
        fresh_units = billed_tokens * OUTPUT_WEIGHT * weight
        return _intern_charge(
            DirectCharge(path, tokens, billed_tokens * rates.output, basis, 0.0, fresh_units)
        )

    output_items = attributed_call.output_items
    is_final = (
        has_final_output(attributed_call)
        and sum(item.tokens for item in output_items) <= _MAX_OVERCOUNT_RATIO * usage.output
    )
    remaining_tokens = usage.output
    for item in output_items:
        billed_tokens = item.tokens if is_final else min(item.tokens, remaining_tokens)
        remaining_tokens -= billed_tokens
        yield build_charge(item.path, item.tokens, billed_tokens, item.basis)
    if is_final:
        framing_tokens = attributed_call.prompt_counter.reply_end_tokens
        remaining_tokens -= framing_tokens
        path = intern_path(REPLIES, attributed_call.call.model or UNKNOWN_MODEL, "framing")
        yield build_charge(path, framing_tokens, framing_tokens, "counted")
    if remaining_tokens:
        yield build_charge(intern_path(UNEXPLAINED, "output"), remaining_tokens, remaining_tokens, "measured")


def _price_call_without_text(
    attributed_call: AttributedCall, usage: Usage, input_charge: DirectCharge, rates: Rates, weight: float
) -> list[DirectCharge]:
    """Price a call whose text is unknown. A side call has its own category; any other is unexplained."""
    call = attributed_call.call
    output_cost = usage.output * rates.output
    output_units = usage.output * OUTPUT_WEIGHT * weight
    if call.side and call.side != UNLOGGED_CALLS:
        reply_path = (REPLIES, call.model or UNKNOWN_MODEL, "side calls", call.side)
        return [
            replace(input_charge, path=(PROMPTS, "side calls", call.side), miss_cost=0.0, missed_units=0.0),
            DirectCharge(reply_path, usage.output, output_cost, fresh_units=output_units),
        ]
    return [
        replace(
            input_charge,
            path=(UNEXPLAINED, "calls that are not logged") if call.side else WITHOUT_TEXT,
            tokens=input_charge.tokens + usage.output,
            cost=input_charge.cost + output_cost,
            fresh_units=input_charge.fresh_units + output_units,
        )
    ]
