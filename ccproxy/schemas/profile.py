"""What `ccproxy profile` reports: the cost as a tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from ccproxy.schemas.cost_records import UNEXPLAINED, Basis, CategoryPath, CostRecord
from ccproxy.schemas.omissions import Omission
from ccproxy.schemas.quota_use import QuotaScale, QuotaUse, add_uses
from ccproxy.schemas.session import SCHEMA, SkippedLines
from ccproxy.schemas.stats import SessionAgent

# The child that holds a node's cost apart from its named children.
OTHER = "(other)"


class ProfileNode(Struct, kw_only=True, gc=False):
    """A node with children is their sum. Its cost is the sum of the known costs, or None if none is known."""

    name: str
    # The tokens that were added to a context. Resending them in later calls does not count.
    tokens: int
    # The cost of generating it, if the model did, and of every selected call that included it.
    cost_usd: float | None
    # The part of `cost_usd` that cache misses added.
    miss_cost_usd: float | None
    # The weakest basis in its subtree.
    basis: Basis
    # How often it was added to a context.
    times: int = 0
    estimated_tokens: int = 0
    # With the unit "quota": the counterparts of `cost_usd` and `miss_cost_usd`.
    quota_use: QuotaUse | None = None
    miss_quota_use: QuotaUse | None = None
    children: "list[ProfileNode]" = []

    @property
    def amount(self) -> float | None:
        """Its size in the profile's unit."""
        return self.quota_use.units if self.quota_use else self.cost_usd


class Profile(Struct, kw_only=True):
    schema: int = SCHEMA
    sessions: int
    # Set where one session was asked for.
    session_id: str | None = None
    # Set where one of its messages or agents was asked for.
    message: int | None = None
    agent_id: str | None = None
    calls: int = 0
    messages: int = 0
    total_cost_usd: float | None
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    unpriced_calls: int = 0
    # Set with the unit "quota".
    quota_scale: QuotaScale | None = None
    total_quota_use: QuotaUse | None = None
    first_day: str | None = None
    last_day: str | None = None
    timezone: str = ""
    # If set, the tree's top level is its groups, and each holds the usual tree.
    grouped_by: str | None = None
    # If it is grouped by agent: the agents whose calls the groups sum.
    agents: list[SessionAgent] = []
    # If set, the path of the one branch that the tree holds, or that each of its groups does.
    opened: list[str] = []
    # Claude Code has deleted a transcript of this many of the sessions.
    deleted_sessions: int = 0
    # The calls whose parts far exceed their measured context, so that their split is unreliable.
    overcounted_calls: int = 0
    skipped: list[SkippedLines] = []
    tree: list[ProfileNode]

    @property
    def parent_path(self) -> CategoryPath:
        """The path down to the tree's top level."""
        return tuple(self.opened[:-1]) if [node.name for node in self.tree] == self.opened[-1:] else ()


class ProfileTreeBuilder:
    """Builds a profile tree. Memory grows with the number of distinct paths, not of records."""

    def __init__(self) -> None:
        self._nodes_by_path: dict[CategoryPath, ProfileNode] = {}

    def add(self, record: CostRecord, path_prefix: CategoryPath = ()) -> None:
        path = path_prefix + record.path
        node = self._nodes_by_path.get(path)
        estimated_tokens = record.tokens if record.basis == "estimated" else 0
        if node:
            _accumulate(node, record, estimated_tokens)
            return
        self._nodes_by_path[path] = ProfileNode(
            name=path[-1],
            tokens=record.tokens,
            cost_usd=record.cost_usd,
            miss_cost_usd=record.miss_cost_usd,
            basis=record.basis,
            times=record.times,
            estimated_tokens=estimated_tokens,
        )

    def set_quota_use(self, path: CategoryPath, use: QuotaUse, miss_use: QuotaUse) -> None:
        node = self._nodes_by_path[path]
        node.quota_use = use
        node.miss_quota_use = miss_use

    def build_tree(self) -> list[ProfileNode]:
        """Return the top-level nodes by descending cost, with the unexplained node last."""
        return _build_level(list(self._nodes_by_path.items()), 0)


def build_profile_tree(records: Iterable[CostRecord]) -> list[ProfileNode]:
    builder = ProfileTreeBuilder()
    for record in records:
        builder.add(record)
    return builder.build_tree()


def build_parent_node(name: str, children: list[ProfileNode]) -> ProfileNode:
    parent = _create_empty_node(name)
    parent.children = children
    for child in children:
        _accumulate(parent, child, child.estimated_tokens)
        if child.quota_use:
            parent.quota_use = add_uses(parent.quota_use, child.quota_use)
            parent.miss_quota_use = add_uses(parent.miss_quota_use, child.miss_quota_use)
    return parent


def walk_tree(
    tree: list[ProfileNode], parent_path: CategoryPath = ()
) -> Iterator[tuple[CategoryPath, ProfileNode]]:
    """Yield every node with its path, in pre-order."""
    for node in tree:
        path = (*parent_path, node.name)
        yield path, node
        yield from walk_tree(node.children, path)


def _create_empty_node(name: str) -> ProfileNode:
    return ProfileNode(name=name, tokens=0, cost_usd=None, miss_cost_usd=None, basis="measured")


def _accumulate(node: ProfileNode, source: CostRecord | ProfileNode, estimated_tokens: int) -> None:
    node.tokens += source.tokens
    node.times += source.times
    node.estimated_tokens += estimated_tokens
    if source.cost_usd is not None:
        node.cost_usd = (node.cost_usd or 0.0) + source.cost_usd
    if source.miss_cost_usd is not None:
        node.miss_cost_usd = (node.miss_cost_usd or 0.0) + source.miss_cost_usd
    if source.basis != node.basis and source.basis != "measured" and node.basis != "estimated":
        node.basis = source.basis


def _build_level(nodes_with_paths: list[tuple[CategoryPath, ProfileNode]], depth: int) -> list[ProfileNode]:
    by_name: defaultdict[str, list[tuple[CategoryPath, ProfileNode]]] = defaultdict(list)
    for path, node in nodes_with_paths:
        by_name[path[depth] if len(path) > depth else OTHER].append((path, node))
    nodes = []
    for name, members in by_name.items():
        first_path, first_node = members[0]
        if len(members) == 1 and len(first_path) == depth + 1:
            nodes.append(first_node)
        elif any(len(path) > depth + 1 for path, _ in members):
            nodes.append(build_parent_node(name, _build_level(members, depth + 1)))
        else:
            nodes.append(build_parent_node(name, [node for _, node in members]))
            nodes[-1].children = []
    return sorted(
        nodes, key=lambda node: (node.name == UNEXPLAINED, -(node.amount or 0), -node.tokens, node.name)
    )
