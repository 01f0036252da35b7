"""The warnings that one session's running analysis gives in constant time."""

from collections.abc import Iterator

from ccproxy.analysis.next_options import estimate_next
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.analysis.waste.runs import WasteRun
from ccproxy.schemas.advice import LARGE_CONTEXT, FindingDetails
from ccproxy.schemas.cost_warnings import CostWarning

# A run is also active if it has one of the latest calls, since a background agent outlasts its message.
_RECENT_CALL_COUNT = 4


def find_loop_warnings(analysis: SessionAnalysis) -> Iterator[CostWarning]:
    return map(_build_loop_warning, find_active_runs(analysis))


def find_active_runs(analysis: SessionAnalysis) -> Iterator[WasteRun]:
    """Yield each run of wasted calls that continued in the latest message."""
    message = analysis.latest_message
    for run in analysis.waste.runs:
        if not (message and run.call_costs):
            continue
        last_call = max(run.rounds[-1], next(reversed(run.call_costs)), key=lambda call: call.number)
        is_recent = len(analysis.attributed_calls) - last_call.number < _RECENT_CALL_COUNT
        if is_recent or last_call.message == message.index:
            yield run


def _build_loop_warning(run: WasteRun) -> CostWarning:
    first_call = run.rounds[0]
    usage = next(reversed(run.call_costs)).call.usage
    return CostWarning(
        kind="loop",
        # A call's number changes if an earlier call is logged late.
        occurrence=f"{run.kind} {first_call.call.request_id or first_call.number}",
        cost_usd=run.cost_usd,
        is_lower_bound=bool(run.unlogged_costs),
        details=FindingDetails(
            cause=run.cause,
            agent_id=run.agent_id,
            subjects=run.subjects,
            times=run.round_count,
            out_of=len(run.call_costs),
            call=first_call.number,
            seconds=run.rounds[-1].call.started - first_call.call.started,
            peak=usage.context if usage else 0,
        ),
    )


def find_message_cost_warnings(analysis: SessionAnalysis, limit_usd: float | None) -> Iterator[CostWarning]:
    message = analysis.latest_message
    if message and limit_usd is not None and message.running_totals.cost > limit_usd:
        totals = message.running_totals
        yield CostWarning(
            kind="message_cost",
            occurrence=str(message.index),
            cost_usd=totals.cost,
            is_lower_bound=bool(totals.unpriced_calls),
            details=FindingDetails(out_of=totals.calls, call=message.index),
            limit_usd=limit_usd,
        )


def find_expired_cache_warnings(analysis: SessionAnalysis, now: float) -> Iterator[CostWarning]:
    next_call = estimate_next(analysis, now)
    if next_call and next_call.is_cache_warm is False and next_call.context_tokens >= LARGE_CONTEXT:
        yield CostWarning(
            kind="expired_cache",
            occurrence=str(next_call.cache_expires_at),
            cost_usd=next_call.get_option("continue").first_call_usd,
            details=FindingDetails(peak=next_call.context_tokens),
        )
