"""Totals and distributions over the selected sessions."""

from collections import defaultdict
from functools import partial

from msgspec.structs import asdict

from ccproxy.client.releases import parse_version
from ccproxy.index.calls import CallRecord, UsageTotals, sum_totals, sum_usage
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.queries.calls_per_turn import TurnCollector
from ccproxy.queries.grouping import Query, SelectedSession
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.injection_stats import sum_injections
from ccproxy.queries.session_list import UnclassifiedRow, build_session_row, classify_rows
from ccproxy.schemas.omissions import Omission, set_omissions
from ccproxy.schemas.stats import (
    CacheMissTotals,
    Stats,
    SubagentStats,
    TranscriptLineTotals,
    UsageGroup,
    UsageSummary,
)


def compute_stats(history: IndexedHistory, query: Query, includes_injections: bool = False) -> Stats:
    """Return the statistics of `query`. Tokens are counted only if `includes_injections` is set."""
    stats, failed_rows = history.load_result(
        f"stats {query.group_by} {includes_injections}",
        query.filter,
        tuple[Stats, list[UnclassifiedRow]],
        partial(_sum_sessions, history, query, includes_injections),
    )
    stats.dead_sessions = [row for row in classify_rows(failed_rows) if row.state == "dead"]
    return stats


def _sum_sessions(
    history: IndexedHistory, query: Query, includes_injections: bool
) -> tuple[Stats, list[UnclassifiedRow]]:
    """Return the statistics without the dead sessions, and the sessions that ended on an error."""
    selected = query.select_sessions(history.sessions)
    injections = sum_injections(history, query.filter, selected) if includes_injections else None
    storage_omissions = history.catalog.list_omissions()
    turns = TurnCollector()
    omissions = []
    for session in selected:
        turns.add_session(session)
        omissions += session.list_omissions()
    groups, usage = _build_groups(selected, storage_omissions)
    if query.group_by == "agent":
        for group in groups:
            group.agents = [agent for agent in turns.agents if agent.calls and agent.group_name == group.name]
    agent_cost = sum_known_costs(agent.cost_usd for agent in turns.agents)
    failed = [session for session in selected if session.indexed.summary.metadata.error]
    stats = Stats(
        timezone=query.filter.timezone_name,
        totals=_build_usage_summary(usage, len(selected), [*omissions, *storage_omissions]),
        line_sum=TranscriptLineTotals(
            lines=usage.line_count,
            tokens=usage.line_tokens,
            cost_usd=None if usage.cost_usd is None else usage.line_cost,
        ),
        grouped_by=query.group_by or "",
        groups=_sort_groups(groups, query),
        calls_per_turn=turns.build_distribution(),
        subagents=SubagentStats(
            count=len(turns.agents),
            calls=sum(agent.calls or 0 for agent in turns.agents),
            cost_usd=agent_cost,
            is_lower_bound=any(agent.is_lower_bound for agent in turns.agents),
            share_of_cost=agent_cost / usage.cost if agent_cost is not None and usage.cost else None,
            agents=turns.agents,
        ),
        cache_misses=_build_miss_totals(usage.miss_count, usage.miss_tokens, usage.miss_cost),
        cold_rebuilds=_build_miss_totals(usage.cold_count, usage.cold_tokens, usage.cold_cost),
        dead_sessions=[],
        skipped_lines=sum(len(file.lines) for file in history.skipped),
        skipped=history.skipped,
        injections=injections,
    )
    return stats, [build_session_row(session, query.filter) for session in failed]


def _build_groups(
    selected: list[SelectedSession], storage_omissions: list[Omission]
) -> tuple[list[UsageGroup], UsageTotals]:
    """Return the groups that have calls, and the total of all groups."""
    calls: defaultdict[str | None, list[CallRecord]] = defaultdict(list)
    session_counts: defaultdict[str | None, int] = defaultdict(int)
    omissions: defaultdict[str | None, list[Omission]] = defaultdict(list)
    for session in selected:
        session_calls: defaultdict[str | None, list[CallRecord]] = defaultdict(list)
        for partition in session.partitions:
            session_calls[partition.group_name] += partition.records
        for name, records in session_calls.items():
            calls[name] += records
            session_counts[name] += any(record.usage.calls for record in records)
            omissions[name] += session.list_omissions(records)
    groups = []
    group_totals = []
    for name, records in calls.items():
        usage = sum_usage(records)
        group_totals.append(usage)
        if usage.calls:
            summary = _build_usage_summary(
                usage, session_counts[name], [*omissions[name], *storage_omissions]
            )
            groups.append(UsageGroup(name=name, **asdict(summary)))
    return groups, sum_totals(group_totals)


def _sort_groups(groups: list[UsageGroup], query: Query) -> list[UsageGroup]:
    if query.is_grouped_by_time:
        return sorted(groups, key=lambda group: group.name or "")
    if query.group_by == "version":
        return sorted(groups, key=lambda group: parse_version(group.name))
    return sorted(groups, key=lambda group: -(group.cost_usd or 0))


def _build_miss_totals(call_count: int, tokens: int, cost: float) -> CacheMissTotals:
    return CacheMissTotals(
        calls=call_count, tokens=tokens, extra_cost_usd=cost if cost or not call_count else None
    )


def _build_usage_summary(usage: UsageTotals, session_count: int, omissions: list[Omission]) -> UsageSummary:
    is_priced = usage.cost_usd is not None
    summary = UsageSummary(
        sessions=session_count,
        calls=usage.calls,
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        cost_usd=usage.cost_usd,
        unpriced_calls=usage.unpriced_calls,
        input_cost_usd=usage.input_cost if is_priced else None,
        cache_read_cost_usd=usage.cache_read_cost if is_priced else None,
        cache_write_cost_usd=usage.cache_write_cost if is_priced else None,
        output_cost_usd=usage.output_cost if is_priced else None,
    )
    return set_omissions(summary, summary.cost_usd, omissions)
