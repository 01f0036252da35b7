"""Divide the cost of a set of calls by what was billed: context, cache misses, new input and output."""

import math
from collections.abc import Iterator

from ccproxy.pricing.prices import Prices
from ccproxy.schemas.detail import CostPart, CostPartKind
from ccproxy.schemas.session import CacheMiss, CallReport
from ccproxy.sessions.detail_inputs import CallUsage, get_call_usage
from ccproxy.sessions.session_repository import LoadedReport
from ccproxy.sessions.summaries import build_call


def compute_cost_parts(
    loaded: LoadedReport, rows: list[CallReport], call_usages: list[CallUsage] | None = None
) -> list[CostPart]:
    """Return the parts of the known cost of `rows`, the most expensive first.

    The `call_usages` of a stored report replace the analysis.
    """
    analysis = loaded.analysis
    prices = analysis.prices if analysis else Prices()
    misses = {miss.call: miss for miss in loaded.report.cache_misses}
    totals: dict[tuple[object, ...], CostPart] = {}
    for row in rows:
        if call_usages:
            call = call_usages[row.number - 1]
        else:
            call = get_call_usage(
                analysis.attributed_calls[row.number - 1].call if analysis else build_call(row)
            )
        for part in _split_call(row, call, misses.get(row.number), prices):
            causes = [(miss.cause, miss.basis, miss.trigger) for miss in part.misses]
            total = totals.setdefault((part.kind, *causes), CostPart(kind=part.kind))
            _accumulate(total, part)
    for total in totals.values():
        total.misses.sort(key=lambda miss: -miss.tokens)
    return sorted(totals.values(), key=lambda part: -part.cost_usd)


def _accumulate(total: CostPart, part: CostPart) -> None:
    total.cost_usd += part.cost_usd
    total.tokens += part.tokens
    total.calls += 1
    total.misses += part.misses
    total.is_lower_bound |= part.is_lower_bound
    if part.basis != "measured":
        total.basis = part.basis


def _split_call(
    row: CallReport, call: CallUsage, miss: CacheMiss | None, prices: Prices
) -> Iterator[CostPart]:
    usage = call.usage
    if not (usage and row.cost_usd):
        return
    rates = prices.get_rates(call.model, call.started, usage)
    list_cost = prices.compute_cost(call.model, call.started, usage) or 0.0
    # An export does not record fast mode or fees, so its tokens may not give its cost.
    if row.side or not (rates and math.isclose(list_cost, row.cost_usd)):
        kind: CostPartKind = "side_calls" if row.side else "not_itemized"
        yield CostPart(kind=kind, cost_usd=row.cost_usd, tokens=usage.size + usage.output)
        return
    prompt = usage.prompt
    missed_tokens = miss.tokens if miss else 0
    # The missed tokens directly follow the cached prefix, as in `compute_extra_cost`.
    missed_1h = min(missed_tokens, prompt.cache_write_1h)
    missed_5m = min(missed_tokens - missed_1h, prompt.cache_write_5m)
    new_1h = prompt.cache_write_1h - missed_1h
    new_5m = prompt.cache_write_5m - missed_5m
    uncached_tokens = prompt.input - (missed_tokens - missed_1h - missed_5m)
    context_tokens = prompt.cache_read + missed_tokens
    input_parts = [
        CostPart(kind="context", tokens=context_tokens, cost_usd=context_tokens * rates.cache_read),
        CostPart(
            kind="cache_write",
            tokens=new_1h + new_5m,
            cost_usd=new_1h * rates.cache_write_1h + new_5m * rates.cache_write_5m,
        ),
        CostPart(kind="uncached_input", tokens=uncached_tokens, cost_usd=uncached_tokens * rates.input),
    ]
    if miss:
        extra_cost = miss.extra_cost_usd or 0.0
        input_parts.append(
            CostPart(kind="cache_miss", tokens=miss.tokens, cost_usd=extra_cost, misses=[miss])
        )
    if fees := prices.compute_fees(call.model, call.started, usage):
        input_parts.append(CostPart(kind="fees", cost_usd=sum(fees.values())))
    for part in input_parts:
        if part.tokens or part.cost_usd:
            part.basis = "estimated" if prompt.estimated else "measured"
            yield part
    yield CostPart(
        kind="output",
        tokens=usage.output,
        cost_usd=usage.output * rates.output,
        is_lower_bound=call.has_placeholder_output,
    )
