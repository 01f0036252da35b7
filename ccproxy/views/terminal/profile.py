"""Print `ccproxy profile` in the terminal."""

from rich.console import Console

from ccproxy.schemas.cost_records import TOOL_RESULTS, CategoryPath
from ccproxy.schemas.profile import Profile, ProfileNode, build_parent_node
from ccproxy.views.formatting import format_count, format_number, format_percent, to_single_line
from ccproxy.views.messages import profile as profile_messages
from ccproxy.views.messages.labels import NO_CALL
from ccproxy.views.messages.quota_use import format_modelled_percent, format_use
from ccproxy.views.terminal.agents import format_agent_lines
from ccproxy.views.terminal.layout import print_paragraph, print_table
from ccproxy.views.terminal.tree import print_tree_rows, select_tree_rows

DEFAULT_LINE_COUNT = 22
_LEGEND = (
    "{amount} over every call that included a part. tokens: its size, counted once. "
    "misses, if any: what cache misses added. ~ marks an estimate."
)


def print_profile(console: Console, profile: Profile, max_lines: int | None = None) -> list[CategoryPath]:
    """Print `profile`, and return the paths of nodes with hidden children, the most expensive first."""
    print_paragraph(console, profile_messages.format_heading(profile), "bold")
    if not (profile.calls or profile.tree):
        print_paragraph(console, " ".join(profile_messages.get_caveats(profile)) or NO_CALL)
        return []
    console.line()
    caveats = profile_messages.get_caveats(profile)
    collapsed_paths = print_tree(
        console,
        profile.tree,
        max_lines or DEFAULT_LINE_COUNT - len(caveats),
        profile.parent_path,
        profile.total_cost_usd,
        bool(profile.grouped_by and not profile.opened),
    )
    _print_agents(console, profile)
    console.line()
    for caveat in caveats:
        print_paragraph(console, caveat)
    amount = "Quota is summed" if profile.total_quota_use else "cost: at list price,"
    print_paragraph(console, _LEGEND.format(amount=amount), "dim")
    return collapsed_paths


def _print_agents(console: Console, profile: Profile) -> None:
    """Print the agents of each type. Their costs are of whole calls, so an open branch has no list."""
    if not profile.agents or profile.opened:
        return
    rows = []
    agent_lines = []
    for group in profile.tree:
        if agents := [agent for agent in profile.agents if agent.group_name == group.name]:
            rows.append([f"{to_single_line(group.name)}: {format_count(len(agents), 'agent')}"])
            agent_lines.append(format_agent_lines(agents, console.width))
    console.line()
    print_table(console, ("Agents by type",), rows, detail_lines=agent_lines)


def print_tree(
    console: Console,
    tree: list[ProfileNode],
    max_lines: int = DEFAULT_LINE_COUNT,
    parent_path: CategoryPath = (),
    total_cost_usd: float | None = None,
    is_grouped: bool = False,
) -> list[CategoryPath]:
    """Print the top level, and the largest descendants that fit in `max_lines`.

    Nodes are ranked by tokens if no cost is known. Shares are relative to `total_cost_usd`, by default the
    tree's sum. Return the paths of nodes with hidden children.
    """
    root = build_parent_node("", tree)
    is_priced = root.amount is not None

    def get_size(node: ProfileNode) -> float:
        return abs(node.amount or 0.0) if is_priced else abs(node.tokens)

    rows = select_tree_rows(tree, max_lines, get_size, parent_path)
    amount_header = ">quota" if root.quota_use else ">cost"
    headers = (
        (amount_header, ">share", ">tokens", ">count", ">misses") if is_priced else (">tokens", ">share")
    )
    cells = []
    for row in rows:
        node = row.node
        if is_priced:
            is_group = is_grouped and len(row.path) == 1
            cells.append(_format_cost_cells(row.path, node, total_cost_usd or root.cost_usd, is_group))
        else:
            cells.append(
                [
                    format_number(node.tokens, profile_messages.is_estimate(node)),
                    format_percent(node.tokens, root.tokens),
                ]
            )
    # Without the limit's size, the first column would be unknown in every row.
    first_column = 1 if root.quota_use and root.quota_use.percent is None else 0
    # The last column is empty if no row has a cache miss.
    columns = slice(first_column, None if any(values[-1] for values in cells) else -1)
    print_tree_rows(console, headers[columns], rows, [values[columns] for values in cells])
    collapsed_rows = [row for row in rows if any(map(get_size, row.hidden_children))]
    collapsed_rows.sort(key=lambda row: -sum(map(get_size, row.hidden_children)))
    return [row.path for row in collapsed_rows]


def _format_cost_cells(
    path: CategoryPath, node: ProfileNode, total_cost_usd: float | None, is_group: bool
) -> list[str]:
    """Format the cells of `node`. A group consists of whole calls, so its cost is never an estimate."""
    is_estimate = profile_messages.is_estimate(node)
    # For other nodes, a summed count would include one listing or reply once per fragment.
    has_count = node.times and (TOOL_RESULTS in path or not node.children)
    if node.quota_use and node.miss_quota_use:
        amount = format_modelled_percent(node.quota_use.percent)
        share = format_percent(round(node.quota_use.share, 9), 1, estimated=True)
        misses = format_use(node.miss_quota_use) if abs(node.miss_quota_use.units) >= 1e-3 else ""
    else:
        amount = profile_messages.format_signed_usd(node.cost_usd, is_estimate and not is_group)
        share = format_percent(node.cost_usd and round(node.cost_usd, 9), total_cost_usd)
        has_misses = abs(node.miss_cost_usd or 0) >= 1e-9
        misses = profile_messages.format_signed_usd(node.miss_cost_usd, is_estimate) if has_misses else ""
    return [
        amount,
        share,
        profile_messages.format_compact_number(node.tokens, is_estimate) if node.tokens else "",
        format_number(node.times) if has_count else "",
        misses,
    ]
