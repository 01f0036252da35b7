"""Build the rollups of the `cost_records` table from a session's analysis."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec.structs import replace

from ccproxy.analysis.attribution.attributed_call import AttributedCall, RateBoundary
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.analysis.timeline.periods import get_local_date
from ccproxy.index.costs import (
    CostAmounts,
    CostSlot,
    SlotBreakdown,
    SummedRates,
    apportion_records,
    get_record_key,
    sum_chains,
)
from ccproxy.index.dimensions import get_dimensions, get_report_dimensions
from ccproxy.index.rollups import SLOT_SECONDS, Dimensions, Rollup
from ccproxy.pricing.quota_weights import (
    CACHE_WRITE_WEIGHT,
    OUTPUT_WEIGHT,
    compute_quota_usage,
    get_model_weight,
    is_subscription_eligible,
)
from ccproxy.schemas.cost_records import (
    DELETED,
    UNEXPLAINED,
    WITHOUT_TEXT,
    Basis,
    CategoryPath,
    CostRecord,
    QuotaUnits,
)
from ccproxy.schemas.session import CallReport, Report

# A model and an agent type.
type _ModelAndAgent = tuple[str | None, str | None]
# The dimensions, the start time and the cost of a call.
type _TimedCall = tuple[Dimensions, float, float]

_DELETED_PATH = (UNEXPLAINED, DELETED)
_NO_RATES = SummedRates()


def build_cost_rollups(report: Report, analysis: SessionAnalysis | None) -> list[Rollup]:
    """Return the rollups of a session. The days of `report.leaves` must be in this machine's time zone.

    They are exact where `analysis` has the calls' text. A redacted export, and the archived profile of a
    deleted transcript, have only sums by day, which are apportioned to the day's calls by cost.
    """
    if not analysis:
        dimensions = get_report_dimensions(report)
        calls = [(dimensions[call.number], call.started, call.cost_usd or 0.0) for call in report.calls()]
        return list(_build_daily_rollups(_add_units(report.leaves, report, None), calls))
    builders: defaultdict[Dimensions, _RollupBuilder] = defaultdict(_RollupBuilder)
    calls = []
    for attributed_call in analysis.attributed_calls:
        if not attributed_call.call.copied:
            call_dimensions = get_dimensions(analysis.timeline, attributed_call)
            builders[call_dimensions].add_call(attributed_call)
            calls.append((call_dimensions, attributed_call.call.started, attributed_call.cost or 0.0))
    archived_keys = _find_archived_keys(report.leaves, builders)
    is_text_deleted = any(record.path == _DELETED_PATH for record in report.leaves)
    rollups = [
        builder.build_rollup(key, is_text_deleted)
        for key, builder in builders.items()
        if builder.templates and (key.model, key.agent) not in archived_keys
    ]
    archived = [record for record in report.leaves if (record.model, record.agent) in archived_keys]
    if archived:
        rollups += _build_daily_rollups(_add_units(archived, report, analysis), calls)
    return rollups


def build_selected_rollups(
    report: Report, analysis: SessionAnalysis | None, calls: list[CallReport]
) -> list[Rollup]:
    """Return the rollups of only `calls`. A day's sums cannot be assigned to calls without their text."""
    if analysis:
        builders: defaultdict[Dimensions, _RollupBuilder] = defaultdict(_RollupBuilder)
        for call in calls:
            attributed_call = analysis.attributed_calls[call.number - 1]
            builders[get_dimensions(analysis.timeline, attributed_call)].add_call(attributed_call)
        is_text_deleted = any(transcript.is_deleted for transcript in analysis.transcripts)
        return [
            builder.build_rollup(key, is_text_deleted)
            for key, builder in builders.items()
            if builder.templates
        ]
    dimensions = get_report_dimensions(report)
    rollups: list[Rollup] = []
    for call in calls:
        if call.is_billed:
            tokens = (call.input_tokens or 0) + (call.cache_write_tokens or 0) + (call.output_tokens or 0)
            record = CostRecord(WITHOUT_TEXT, None, None, None, "measured", 1, tokens, call.cost_usd)
            record.quota_units = QuotaUnits(*compute_call_units(call, None))
            rollups += _apportion_day([record], {dimensions[call.number]: [(call.started, 1.0)]})
    return rollups


def compute_call_units(call: CallReport, analysis: SessionAnalysis | None) -> tuple[float, float]:
    """Return the fresh units and the read units of `call`. A redacted export has only its token counts."""
    if analysis:
        source_call = analysis.attributed_calls[call.number - 1].call
        is_eligible = is_subscription_eligible(source_call)
        return compute_quota_usage(analysis.prices, source_call) if is_eligible else (0.0, 0.0)
    weight = get_model_weight(call.model, None)
    fresh_tokens = (
        (call.input_tokens or 0)
        + CACHE_WRITE_WEIGHT * (call.cache_write_tokens or 0)
        + OUTPUT_WEIGHT * (call.output_tokens or 0)
    )
    return weight * fresh_tokens, weight * (call.cache_read_tokens or 0)


def _add_units(
    records: list[CostRecord], report: Report, analysis: SessionAnalysis | None
) -> list[CostRecord]:
    """Return `records`, which have only dollars, with the units of their calls apportioned by cost."""
    dimensions = get_report_dimensions(report)
    totals: defaultdict[_ModelAndAgent, CostAmounts] = defaultdict(CostAmounts)
    for call in report.calls():
        total = totals[call.model, dimensions[call.number].agent]
        fresh_units, read_units = compute_call_units(call, analysis)
        total.cost += call.cost_usd or 0.0
        total.fresh_units += fresh_units
        total.read_units += read_units
    converted = []
    for record in records:
        total = totals[record.model, record.agent]
        share = (record.cost_usd or 0.0) / total.cost if total.cost else 0.0
        miss_share = (record.miss_cost_usd or 0.0) / total.cost if total.cost else 0.0
        units = QuotaUnits(
            share * total.fresh_units, share * total.read_units, miss_share * total.fresh_units
        )
        converted.append(replace(record, quota_units=units))
    return converted


def _find_archived_keys(
    records: list[CostRecord], builders: "dict[Dimensions, _RollupBuilder]"
) -> set[_ModelAndAgent]:
    """Return each model and agent type whose calls without text have archived paths in `records`."""
    paths: defaultdict[_ModelAndAgent, set[CategoryPath]] = defaultdict(lambda: {_DELETED_PATH})
    for dimensions, builder in builders.items():
        paths[dimensions.model, dimensions.agent].update(template.path for template in builder.templates)
    keys = set()
    for record in records:
        analyzed_paths = paths[record.model, record.agent]
        if WITHOUT_TEXT in analyzed_paths and record.path not in analyzed_paths:
            keys.add((record.model, record.agent))
    return keys


class _Chain:
    """The slots of one baseline or conversation, and the node at which its latest prompt ended."""

    def __init__(self) -> None:
        self.last_node = PromptNode()
        self.slots: list[CostSlot] = []

    def get_slot(self, time: float) -> CostSlot:
        if self.slots and self.slots[-1].first_time // SLOT_SECONDS == time // SLOT_SECONDS:
            self.slots[-1].first_time = min(self.slots[-1].first_time, time)
            self.slots[-1].last_time = max(self.slots[-1].last_time, time)
        else:
            self.slots.append(
                CostSlot(time, time, SummedRates(), defaultdict(float), defaultdict(CostAmounts))
            )
        return self.slots[-1]


class _RollupBuilder:
    """Accumulate calls with the same dimensions, in time proportional to what each call changes."""

    def __init__(self) -> None:
        self.templates: list[CostRecord] = []
        self._indexes: dict[tuple[CategoryPath, Basis, bool], int] = {}
        self._fractions: dict[tuple[PromptItem, bool], list[tuple[int, float]]] = {}
        self._chains: defaultdict[tuple[object, ...], _Chain] = defaultdict(_Chain)
        self._is_priced = False

    def add_call(self, attributed_call: AttributedCall) -> None:
        call = attributed_call.call
        self._is_priced = attributed_call.cost is not None
        # Calls without a prompt get a chain of their own, which stays empty.
        has_prompt = bool(attributed_call.rate_boundaries) or call.is_billed
        key = (call.agent_id, call.side, call.source, self._is_priced)
        if attributed_call.baseline_node and has_prompt:
            baseline_boundaries = [
                boundary
                for boundary in attributed_call.rate_boundaries
                if boundary.node is attributed_call.baseline_node
            ]
            self._add_prompt(
                self._chains[*key, "baseline"],
                call.started,
                attributed_call.baseline_node,
                baseline_boundaries,
            )
        if attributed_call.last_node and has_prompt:
            boundaries = [
                boundary
                for boundary in attributed_call.rate_boundaries
                if boundary.node is not attributed_call.baseline_node and boundary.node.depth
            ]
            slot = self._add_prompt(
                self._chains[*key, "conversation"], call.started, attributed_call.last_node, boundaries
            )
        elif attributed_call.new_items or attributed_call.charges:
            slot = self._chains[()].get_slot(call.started)
        else:
            return
        for item in attributed_call.new_items:
            self._add_new_item(slot, item)
        for charge in attributed_call.charges:
            amounts = slot.direct_amounts[self._get_index(charge.path, charge.basis)]
            amounts.times += 1
            amounts.tokens += charge.tokens
            amounts.cost += charge.cost
            amounts.miss_cost += charge.miss_cost
            amounts.fresh_units += charge.fresh_units
            amounts.read_units += charge.read_units
            amounts.missed_units += charge.missed_units

    def build_rollup(self, dimensions: Dimensions, is_text_deleted: bool) -> Rollup:
        for template in self.templates:
            if is_text_deleted and template.path == WITHOUT_TEXT:
                template.path = _DELETED_PATH
        chains = [chain.slots for chain in self._chains.values()]
        (total,) = sum_chains(dimensions, self.templates, chains, lambda _: "")
        # The slots refer to records by index, so a record whose path has no tokens is stored too.
        totals = {get_record_key(record): record for record in total.records}
        records = msgspec.msgpack.encode(
            [totals.get(get_record_key(template), template) for template in self.templates]
        )
        slots = msgspec.msgpack.encode(SlotBreakdown(chains))
        return Rollup(dimensions, total.first_time, total.last_time, records, slots)

    def _add_new_item(self, slot: CostSlot, item: PromptItem) -> None:
        item.count_entry(lambda path: slot.direct_amounts[self._get_index(path, item.basis)])

    def _add_prompt(
        self, chain: _Chain, time: float, last_node: PromptNode, boundaries: list[RateBoundary]
    ) -> CostSlot:
        slot = chain.get_slot(time)
        has_rates = slot.rates != _NO_RATES
        for node, sign in _diff_chains(chain.last_node, last_node):
            for span in node.spans:
                for index, fraction in self._get_fractions(span.item):
                    tokens = sign * span.tokens * fraction
                    slot.token_changes[index] += tokens
                    # The slot's rate applies to its final prompt, which the earlier calls did not send.
                    if has_rates:
                        slot.direct_amounts[index].charge_tokens(-tokens, slot.rates)
        chain.last_node = last_node
        for boundary in boundaries:
            self._add_boundary(slot, last_node, boundary)
        return slot

    def _add_boundary(self, slot: CostSlot, last_node: PromptNode, boundary: RateBoundary) -> None:
        """Charge the tokens before `boundary`: one by one, or as the whole chain less those after it."""
        if boundary.node is last_node and boundary.position >= last_node.tokens:
            slot.rates.add_rates(boundary)
            return
        if boundary.node.depth > last_node.depth - boundary.node.depth:
            slot.rates.add_rates(boundary)
            differences = _diff_chains(last_node, boundary.node)
        else:
            differences = _diff_chains(PromptNode(), boundary.node)
        for node, sign in differences:
            for span in node.spans:
                self._charge_tokens(slot, span.item, sign * span.tokens, boundary)
        if boundary.position < boundary.node.tokens:
            for item, tokens in boundary.node.iterate_items_after(boundary.position):
                self._charge_tokens(slot, item, -tokens, boundary)

    def _charge_tokens(
        self, slot: CostSlot, item: PromptItem, token_count: int, boundary: RateBoundary
    ) -> None:
        for index, fraction in self._get_fractions(item):
            slot.direct_amounts[index].charge_tokens(token_count * fraction, boundary)

    def _get_fractions(self, item: PromptItem) -> list[tuple[int, float]]:
        """Return the index of each record of `item`, with its fraction of the item's tokens."""
        key = (item, self._is_priced)
        if key not in self._fractions:
            self._fractions[key] = [
                (self._get_index(path, item.basis), fraction) for path, fraction in item.get_path_fractions()
            ]
        return self._fractions[key]

    def _get_index(self, path: CategoryPath, basis: Basis) -> int:
        key = (path, basis, self._is_priced)
        index = self._indexes.get(key)
        if index is None:
            index = len(self.templates)
            self._indexes[key] = index
            cost = 0.0 if self._is_priced else None
            self.templates.append(CostRecord(path, None, None, None, basis, 0, 0, cost, cost))
        return index


def _diff_chains(old: PromptNode, new: PromptNode) -> Iterator[tuple[PromptNode, int]]:
    """Yield the nodes that only the chain of `old` has with -1, and those that only `new` has with 1."""
    while old is not new and (old.depth or new.depth):
        if old.depth > new.depth:
            yield old, -1
            assert old.parent
            old = old.parent
        else:
            yield new, 1
            assert new.parent
            new = new.parent


def _build_daily_rollups(records: list[CostRecord], calls: list[_TimedCall]) -> Iterator[Rollup]:
    records_by_day: defaultdict[tuple[str | None, ...], list[CostRecord]] = defaultdict(list)
    for record in records:
        undated = replace(record, day=None, model=None, agent=None)
        records_by_day[record.day, record.model, record.agent].append(undated)
    calls_by_day: defaultdict[tuple[str | None, ...], list[_TimedCall]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: call[1]):
        dimensions, time, _ = call
        day = get_local_date(time, None)
        calls_by_day[day, dimensions.model, dimensions.agent].append(call)
        calls_by_day[day, dimensions.model].append(call)
    for (day, model, agent), day_records in records_by_day.items():
        # An export from another time zone can assign a cost to a day on which its agent made no call.
        day_calls = calls_by_day[day, model, agent] or calls_by_day[day, model]
        if not day_calls:
            day_calls = [(Dimensions(model, agent, None), _get_noon_time(day), 0.0)]
        has_cost = any(cost > 0 for _, _, cost in day_calls)
        weights: defaultdict[Dimensions, list[tuple[float, float]]] = defaultdict(list)
        for dimensions, time, cost in day_calls:
            if cost > 0 or not has_cost:
                weights[dimensions._replace(agent=agent)].append((time, cost if has_cost else 1.0))
        yield from _apportion_day(day_records, weights)


def _apportion_day(
    records: list[CostRecord], weights: dict[Dimensions, list[tuple[float, float]]]
) -> Iterator[Rollup]:
    sums = {dimensions: sum(weight for _, weight in calls) for dimensions, calls in weights.items()}
    total_weight = sum(sums.values())
    times = [time for calls in weights.values() for time, _ in calls]
    shared_times = (min(times), max(times)) if len(weights) > 1 else (None, None)
    end = 0.0
    for dimensions, calls in weights.items():
        start = end
        end += sums[dimensions] / total_weight
        shares = msgspec.msgpack.encode(apportion_records(records, start, end, keeps_basis=True))
        slots = msgspec.msgpack.encode(SlotBreakdown(weights=calls))
        yield Rollup(dimensions, calls[0][0], calls[-1][0], shares, slots, *shared_times)


def _get_noon_time(day: str | None) -> float:
    """Return 0, which stands for an unknown time, if `day` is None or invalid."""
    try:
        return datetime.fromisoformat(f"{day}T12:00").timestamp()
    except (ValueError, OverflowError):
        return 0.0
