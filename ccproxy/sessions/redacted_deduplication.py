"""Remove from a redacted export the calls that another session owns."""

from collections import defaultdict
from collections.abc import Iterator

from ccproxy.analysis.timeline.periods import get_local_date
from ccproxy.index.dimensions import get_report_dimensions
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.schemas.omissions import Omission, set_omissions
from ccproxy.schemas.session import Message, Report
from ccproxy.sessions.redacted_format import split_by_day


def remove_copied_calls(report: Report, copied: frozenset[int]) -> Report:
    """Remove the calls whose fingerprint is in `copied` from `report`, in place, and return it."""
    numbers = {call.number for call in report.calls() if call.fingerprint in copied}
    if not numbers:
        return report
    report.leaves = list(_scale_cost_records(report, numbers))
    for message in report.messages:
        _remove_message_calls(message, numbers)
    report.cache_misses = [miss for miss in report.cache_misses if miss.call not in numbers]
    report.unused_cache = [row for row in report.unused_cache if row.call not in numbers]
    agent_ids = {call.agent_id for call in report.calls()}
    report.agents = [
        agent
        for agent in report.agents
        if agent.agent_id in agent_ids or (agent.calls is None and agent.spawned_by_call not in numbers)
    ]
    _recompute_totals(report)
    return report


def _scale_cost_records(report: Report, numbers: set[int]) -> Iterator[CostRecord]:
    """Keep of each record the share of the remaining calls, since an export has no records by call."""
    dimensions = get_report_dimensions(report)
    # By model and agent type: the cost of each day. The calls in `numbers` have the day None.
    costs: defaultdict[tuple[str | None, ...], defaultdict[str | None, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for call in report.calls():
        day = None if call.number in numbers else get_local_date(call.started, None)
        costs[call.model, dimensions[call.number].agent][day] += call.cost_usd or 0.0
    for record in report.leaves:
        costs_by_day = costs[record.model, record.agent]
        if None in costs_by_day:
            yield from (part for part in split_by_day(record, costs_by_day) if part.day)
        else:
            yield record


def _remove_message_calls(message: Message, numbers: set[int]) -> None:
    calls = [call for call in message.calls if call.number not in numbers]
    if len(calls) == len(message.calls):
        return
    message.copied_calls += len(message.calls) - len(calls)
    message.calls = calls
    message.injections = [injection for injection in message.injections if injection.call not in numbers]
    message.cost_usd = sum_known_costs(call.cost_usd for call in calls)
    set_omissions(message, message.cost_usd, message.omissions if calls else [])


def _recompute_totals(report: Report) -> None:
    totals = report.totals
    calls = list(report.calls())
    totals.calls = len(calls)
    totals.answered_calls = sum(call.is_billed for call in calls)
    for name in ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"):
        setattr(totals, name, sum(getattr(call, name) or 0 for call in calls))
    totals.cost_usd = sum_known_costs(call.cost_usd for call in calls)
    totals.unpriced_calls = sum(message.count_unpriced_calls() for message in report.messages)
    omissions = [omission for message in report.messages for omission in message.omissions]
    omissions += [Omission("corrupt_lines", len(file.lines)) for file in report.skipped]
    set_omissions(totals, totals.cost_usd, omissions)
