"""Convert a profile's tree to the compact data from which the page's script draws the flame graph."""

import heapq

from ccproxy.formats.escaping import escape_control_characters
from ccproxy.schemas.cost_records import TOOL_RESULTS, CategoryPath
from ccproxy.schemas.profile import Profile, ProfileNode, build_parent_node, walk_tree
from ccproxy.schemas.quota_use import QuotaUse
from ccproxy.views.messages import profile as profile_messages
from ccproxy.views.messages.quota_use import get_shown_percent

# Above this node count, a branch's smallest nodes are summed, so that a long history's page loads quickly.
MAX_NODE_COUNT = 20_000

# The label, cost, tokens, cache miss cost, occurrence count, whether it is an estimate, the name, and the
# children. The name is empty if it equals the label, and None for a sum of small nodes.
type FlameFrame = tuple[str, float | None, int, float | None, int, bool, str | None, list[FlameFrame]]


def build_frames(profile: Profile, expanded_branch: str | None = None) -> FlameFrame:
    """No child of `expanded_branch`, a path joined by slashes, is summed with others."""
    largest_sizes = heapq.nlargest(
        MAX_NODE_COUNT + 1, (_get_size(node) for _, node in walk_tree(profile.tree))
    )
    size_threshold = largest_sizes[-1] if len(largest_sizes) > MAX_NODE_COUNT else None

    def is_small(path: CategoryPath, node: ProfileNode) -> bool:
        if size_threshold is None or _get_size(node) > size_threshold:
            return False
        return not f"{expanded_branch}/".startswith("/".join((*path, "")))

    def build_frame(path: CategoryPath, node: ProfileNode) -> FlameFrame:
        visible_children: list[ProfileNode] = []
        small_children: list[ProfileNode] = []
        is_limited = size_threshold and path and "/".join(path) != expanded_branch
        for child in node.children:
            if is_limited and is_small((*path, child.name), child):
                small_children.append(child)
            else:
                visible_children.append(child)
        children = [build_frame((*path, child.name), child) for child in visible_children]
        if small_children:
            summary_node = build_parent_node(f"({len(small_children):,} smaller)", small_children)
            children.append((*_get_frame_fields((*path, summary_node.name), summary_node), None, []))
        fields = _get_frame_fields(path, node)
        return (*fields, "" if node.name == fields[0] else node.name, children)

    return build_frame((), build_parent_node("", profile.tree))


def _get_size(node: ProfileNode) -> tuple[float, int]:
    return abs(node.amount or 0), abs(node.tokens)


def _get_amount(cost_usd: float | None, use: QuotaUse | None) -> float | None:
    amount = get_shown_percent(use) if use else cost_usd
    return amount and round(amount, 7)


def _get_frame_fields(
    path: CategoryPath, node: ProfileNode
) -> tuple[str, float | None, int, float | None, int, bool]:
    # For other nodes, a summed count would include one listing or reply once per fragment.
    has_count = TOOL_RESULTS in path or not node.children
    return (
        escape_control_characters(profile_messages.format_node_name(path)) if path else "all",
        _get_amount(node.cost_usd, node.quota_use),
        node.tokens,
        _get_amount(node.miss_cost_usd, node.miss_quota_use),
        node.times if has_count else 0,
        bool(path) and profile_messages.is_estimate(node),
    )
