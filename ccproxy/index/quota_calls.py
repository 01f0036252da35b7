"""The rows of the `quota_calls` table: each billed call of a session, with its time and its quota units.

A slot is too coarse here, since a reading falls between two calls.
"""

from collections import defaultdict

import msgspec

from ccproxy.analysis.quota.calls import CallOrigin, QuotaCall
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.client.model_ids import get_canonical_id
from ccproxy.models import Usage
from ccproxy.pricing.prices import Prices
from ccproxy.pricing.quota_weights import (
    compute_pass_units,
    compute_quota_usage,
    get_fresh_rates,
    is_subscription_eligible,
)

# The fields of `QuotaCall` after `origin`.
type _Row = tuple[float, float, float, float, float | None, int, int, int, float, bool]

_MIN_CALL_SECONDS = 0.001

_decode_groups = msgspec.msgpack.Decoder(list[tuple[CallOrigin, list[_Row]]]).decode


def decode_quota_calls(encoded: bytes) -> list[QuotaCall]:
    return [QuotaCall(origin, *row) for origin, rows in _decode_groups(encoded) for row in rows]


def encode_quota_calls(session_id: str, timeline_calls: list[TimelineCall], prices: Prices) -> bytes:
    rows: defaultdict[CallOrigin, list[_Row]] = defaultdict(list)
    for timeline_call in timeline_calls:
        call = timeline_call.call
        if call.usage and call.started and not call.copied:
            origin = _build_origin(session_id, timeline_call, call.usage)
            rows[origin].append(_build_row(timeline_call, call.usage, prices))
    return msgspec.msgpack.encode(list(rows.items()))


def _build_origin(session_id: str, timeline_call: TimelineCall, usage: Usage) -> CallOrigin:
    call = timeline_call.call
    trigger = timeline_call.trigger
    return CallOrigin(
        session_id,
        get_canonical_id(call.model or ""),
        None if is_subscription_eligible(call) else ("extra_usage" if usage.fast else "api"),
        bool(call.agent_id),
        timeline_call.cache_lifetime,
        trigger.type,
        (trigger.text or trigger.source or "") if trigger.type == "scheduled" else "",
    )


def _build_row(timeline_call: TimelineCall, usage: Usage, prices: Prices) -> _Row:
    call = timeline_call.call
    rates = prices.get_rates(call.model, call.started, usage)
    if usage.extra:
        cost = prices.compute_cost(call.model, call.started, usage)
        fresh_units, read_units = compute_quota_usage(prices, call)
    else:
        cost = rates.compute_cost(usage) if rates else None
        fresh_units, read_units = compute_pass_units(call.model, usage, rates)
    miss_units = 0.0
    if timeline_call.missed_tokens:
        write_rate = get_fresh_rates(call.model, rates).cache_write_5m
        miss_units = min(fresh_units, timeline_call.missed_tokens * write_rate)
    earliest_end = call.started + _MIN_CALL_SECONDS
    return (
        call.started,
        call.ended if call.ended and call.ended > earliest_end else earliest_end,
        fresh_units,
        read_units,
        cost,
        timeline_call.message,
        timeline_call.trigger.first_call,
        usage.context,
        miss_units,
        miss_units > 0.0 and timeline_call.is_cold,
    )
