"""Anonymize a session's cost records for the archive, and restore them after a transcript is deleted."""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from ccproxy.client.tools import is_built_in
from ccproxy.schemas.cost_records import (
    DELETED,
    INJECTIONS,
    NAME_NOT_ARCHIVED,
    REPLIES,
    THINKING,
    TOOL_RESULTS,
    UNEXPLAINED,
    WITHOUT_TEXT,
    CategoryPath,
    CostRecord,
    get_weakest_basis,
)

# A model and an agent type.
type _ModelAndAgent = tuple[str | None, str | None]

_EPSILON_USD = 1e-9


def anonymize_cost_records(records: Iterable[CostRecord]) -> list[CostRecord]:
    merged: dict[tuple[object, ...], CostRecord] = {}
    for record in records:
        path = _anonymize_path(record.path)
        key = (path, record.day, record.model, record.agent, record.cost_usd is None)
        total = merged.get(key)
        if not total:
            merged[key] = replace(record, path=path)
            continue
        total.times += record.times
        total.tokens += record.tokens
        total.injections += record.injections
        total.repeat_tokens += record.repeat_tokens
        total.basis = get_weakest_basis(total.basis, record.basis)
        if total.cost_usd is not None:
            total.cost_usd += record.cost_usd or 0.0
            total.miss_cost_usd = (total.miss_cost_usd or 0.0) + (record.miss_cost_usd or 0.0)
    return list(merged.values())


def _anonymize_path(path: CategoryPath) -> CategoryPath:
    """Remove the user's names. The second component is a fixed name or a model, except for tools."""
    category = path[0]
    if category == INJECTIONS:
        return *path[:2], NAME_NOT_ARCHIVED
    if category == TOOL_RESULTS:
        return (*path[:2], NAME_NOT_ARCHIVED) if is_built_in(path[1]) else (category, NAME_NOT_ARCHIVED)
    retained_count = 3 if category in (THINKING, REPLIES) else 2
    if len(path) <= retained_count:
        return path
    name = path[-1]
    return *path[:retained_count], name if is_built_in(name) else NAME_NOT_ARCHIVED


def restore_cost_records(records: list[CostRecord], archived: list[CostRecord]) -> list[CostRecord]:
    """Restore `archived` detail in the `records` of a session with a deleted transcript, at equal total."""
    archived_groups = _group_by_model_and_agent(archived)
    return [
        record
        for key, group in _group_by_model_and_agent(records).items()
        for record in _restore_group(group, archived_groups.get(key, []))
    ]


def _restore_group(records: list[CostRecord], archived: list[CostRecord]) -> list[CostRecord]:
    if not any(record.path == WITHOUT_TEXT for record in records):
        return records
    labelled = [
        replace(record, path=(UNEXPLAINED, DELETED)) if record.path == WITHOUT_TEXT else record
        for record in records
    ]
    # If some calls still have their text, the archived costs cannot be divided between the calls.
    has_text = any(record.path[0] in (INJECTIONS, TOOL_RESULTS) for record in records)
    # Content that a failed call added has no cost, although its model has a price.
    is_unpriced = any(record.cost_usd is None for record in records) or all(
        record.cost_usd is None for record in archived
    )
    if has_text or is_unpriced:
        return labelled
    costs = _sum_costs_by_day(records)
    archived_costs = _sum_costs_by_day(archived)
    if all(cost <= costs.get(day, 0.0) + _EPSILON_USD for day, cost in archived_costs.items()):
        template = CostRecord((UNEXPLAINED, DELETED), None, records[0].model, records[0].agent, "measured")
        unarchived_costs = ((day, cost - archived_costs.get(day, 0.0)) for day, cost in costs.items())
        return [
            *archived,
            *(
                replace(template, day=day, cost_usd=cost)
                for day, cost in unarchived_costs
                if cost > _EPSILON_USD
            ),
        ]
    total_cost = sum(costs.values())
    if math.isclose(total_cost, sum(archived_costs.values())):
        # The calls are the same, but their days were those of another time zone.
        return anonymize_cost_records(
            _scale_record(record, day, cost / total_cost)
            for day, cost in costs.items()
            for record in archived
        )
    return labelled


def _scale_record(record: CostRecord, day: str | None, share: float) -> CostRecord:
    return replace(
        record,
        day=day,
        basis=record.basis if math.isclose(share, 1) else "estimated",
        cost_usd=(record.cost_usd or 0.0) * share,
        miss_cost_usd=(record.miss_cost_usd or 0.0) * share,
        **{
            name: round(getattr(record, name) * share)
            for name in ("times", "tokens", "injections", "repeat_tokens")
        },
    )


def _group_by_model_and_agent(records: list[CostRecord]) -> dict[_ModelAndAgent, list[CostRecord]]:
    groups: defaultdict[_ModelAndAgent, list[CostRecord]] = defaultdict(list)
    for record in records:
        groups[record.model, record.agent].append(record)
    return groups


def _sum_costs_by_day(records: list[CostRecord]) -> dict[str | None, float]:
    costs: defaultdict[str | None, float] = defaultdict(float)
    for record in records:
        costs[record.day] += record.cost_usd or 0.0
    return costs
