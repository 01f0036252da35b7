"""Sum each prompt item's cost over all the calls that included it, in one pass over the prompt tree."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode
from ccproxy.schemas.cost_records import Basis, CategoryPath, CostRecord, get_weakest_basis

# A day, a model, an agent type, and whether the calls have a price.
type CostGroupKey = tuple[str | None, str | None, str | None, bool]


class _AccumulatedRates(Struct, gc=False):
    """The rates that one group's calls pay for each token up to the end of a node."""

    rate: float = 0.0
    miss_rate: float = 0.0
    calls: int = 0


def allocate_costs(
    attributed_calls: Iterable[AttributedCall],
    get_group: Callable[[AttributedCall], CostGroupKey],
    from_depth: int = 1,
) -> list[CostRecord]:
    """Return the cost records of `attributed_calls`.

    It also updates `cost` and `calls` of each item at `from_depth` of the prompt tree or deeper.
    """
    builder = _CostRecordBuilder()
    rates_by_node: defaultdict[PromptNode, defaultdict[CostGroupKey, _AccumulatedRates]] = defaultdict(
        lambda: defaultdict(_AccumulatedRates)
    )
    for attributed_call in attributed_calls:
        if attributed_call.call.copied:
            continue
        group = get_group(attributed_call)
        for item in attributed_call.new_items:
            builder.add_new_item(item, group)
        for charge in attributed_call.charges:
            record = builder.get_or_create_record(charge.path, group, charge.basis)
            record.times += 1
            record.tokens += charge.tokens
            _add_record_cost(record, charge.cost, charge.miss_cost)
        if attributed_call.call.is_billed:
            for node in filter(None, (attributed_call.baseline_node, attributed_call.last_node)):
                rates_by_node[node][group].calls += 1
        for boundary in attributed_call.rate_boundaries:
            rates = rates_by_node[boundary.node][group]
            rates.rate += boundary.rate
            rates.miss_rate += boundary.miss_rate
            if boundary.position >= boundary.node.tokens:
                continue
            # The node's tokens after the boundary do not pay its rates.
            for item, tokens in boundary.node.iterate_items_after(boundary.position):
                builder.add_item_cost(item, group, -tokens * boundary.rate, -tokens * boundary.miss_rate, 0)
    for node, groups in _propagate_rates(rates_by_node, from_depth):
        for group, rates in groups.items():
            for span in node.spans:
                builder.add_item_cost(
                    span.item, group, span.tokens * rates.rate, span.tokens * rates.miss_rate, rates.calls
                )
    return list(builder.records.values())


def _propagate_rates(
    rates_by_node: dict[PromptNode, defaultdict[CostGroupKey, _AccumulatedRates]], from_depth: int
) -> Iterator[tuple[PromptNode, dict[CostGroupKey, _AccumulatedRates]]]:
    """Yield each node with its total rates, the deepest first. A node's rates also apply to its parent."""
    by_depth: defaultdict[int, list[PromptNode]] = defaultdict(list)
    for node in rates_by_node:
        by_depth[node.depth].append(node)
    for depth in range(max(by_depth, default=0), from_depth - 1, -1):
        for node in by_depth.pop(depth, ()):
            groups = rates_by_node.pop(node)
            yield node, groups
            assert node.parent
            parent_groups = rates_by_node.setdefault(node.parent, groups)
            if parent_groups is groups:
                by_depth[depth - 1].append(node.parent)
                continue
            for group, parent_rates in parent_groups.items():
                total = groups[group]
                total.rate += parent_rates.rate
                total.miss_rate += parent_rates.miss_rate
                total.calls += parent_rates.calls
            rates_by_node[node.parent] = groups


def _add_record_cost(record: CostRecord, cost: float, miss_cost: float) -> None:
    if record.cost_usd is not None and record.miss_cost_usd is not None:
        record.cost_usd += cost
        record.miss_cost_usd += miss_cost


class _CostRecordBuilder:
    def __init__(self) -> None:
        self.records: dict[tuple[CategoryPath, CostGroupKey], CostRecord] = {}
        self._reset_items: set[PromptItem] = set()

    def get_or_create_record(self, path: CategoryPath, group: CostGroupKey, basis: Basis) -> CostRecord:
        record = self.records.get((path, group))
        if not record:
            day, model, agent_type, is_priced = group
            initial_cost = 0.0 if is_priced else None
            record = CostRecord(path, day, model, agent_type, basis, 0, 0, initial_cost, initial_cost)
            self.records[path, group] = record
        elif basis != record.basis:
            record.basis = get_weakest_basis(basis, record.basis)
        return record

    def add_new_item(self, item: PromptItem, group: CostGroupKey) -> None:
        self._reset_item_once(item)
        item.count_entry(lambda path: self.get_or_create_record(path, group, item.basis))

    def add_item_cost(
        self, item: PromptItem, group: CostGroupKey, cost: float, miss_cost: float, calls: int
    ) -> None:
        self._reset_item_once(item)
        item.cost += cost
        item.calls += calls
        is_priced = group[3]
        if is_priced and calls:
            item.has_priced_call = True
        for path, fraction in item.get_path_fractions():
            record = self.get_or_create_record(path, group, item.basis)
            _add_record_cost(record, cost * fraction, miss_cost * fraction)

    def _reset_item_once(self, item: PromptItem) -> None:
        """Reset the totals of `item` at its first use, since a live session is allocated repeatedly."""
        if item not in self._reset_items:
            self._reset_items.add(item)
            item.cost = 0.0
            item.calls = 0
            item.has_priced_call = False
