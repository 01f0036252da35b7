"""Fit a tree of any size on a screen: select the nodes that get a line, and label them."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self

from rich.cells import cell_len
from rich.console import Console

from ccproxy.schemas.cost_records import REPLIES, THINKING, CategoryPath
from ccproxy.schemas.profile import OTHER
from ccproxy.views.messages.profile import format_node_name
from ccproxy.views.terminal.layout import COLUMN_GAP, Cell, get_column_widths, print_table
from ccproxy.views.truncation import truncate_names

_INDENT = "  "
_MIN_LABEL_WIDTH = 8
# Each visible child lowers the priority of its next sibling relative to another branch's first child.
_SIBLING_DISCOUNT = 0.7
# A file or a command is actionable. A split by model seldom is.
_UNSPECIFIC_DISCOUNT = 0.2
_CATEGORIES_SPLIT_BY_MODEL = {THINKING, REPLIES}


class TreeNode(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def children(self) -> Sequence[Self]: ...


class TreeRow[N](NamedTuple):
    path: CategoryPath
    depth: int
    node: N
    # The names in the chain of single children that shares this row's line.
    merged_path: CategoryPath
    # The children that have no line.
    hidden_children: Sequence[N]


def select_tree_rows[N: TreeNode](
    tree: Sequence[N], max_lines: int, get_size: Callable[[N], float], parent_path: CategoryPath = ()
) -> list[TreeRow[N]]:
    """Return rows for the top level and its largest descendants. A single root shows more of its children."""
    visible_counts: Counter[CategoryPath] = Counter()
    candidates: list[tuple[float, CategoryPath, int, Sequence[N]]] = []

    def push_next_child(path: CategoryPath, children: Sequence[N]) -> None:
        index = visible_counts[path]
        if index >= len(children):
            return
        size = get_size(children[index])
        if not size:
            return
        is_single_root = len(tree) == 1 and len(path) == len(parent_path) + 1
        discount = 1.0
        if not is_single_root:
            discount = _SIBLING_DISCOUNT**index
            is_split_by_model = not _CATEGORIES_SPLIT_BY_MODEL.isdisjoint(path[len(parent_path) :])
            if children[index].name == OTHER or is_split_by_model:
                discount *= _UNSPECIFIC_DISCOUNT
        heapq.heappush(candidates, (-size * discount, path, index, children))

    for node in tree:
        push_next_child((*parent_path, node.name), _merge_single_children(node)[1])
    for _ in range(max_lines - len(tree)):
        if not candidates:
            break
        _, path, index, children = heapq.heappop(candidates)
        visible_counts[path] += 1
        push_next_child(path, children)
        push_next_child((*path, children[index].name), _merge_single_children(children[index])[1])

    def generate_rows(
        nodes: Sequence[N], parent_key: CategoryPath, prefix: CategoryPath, depth: int
    ) -> Iterator[TreeRow[N]]:
        # A key of `visible_counts` omits merged names, whereas a row's path includes them.
        for node in nodes:
            key = (*parent_key, node.name)
            path = (*prefix, node.name)
            merged_path, children = _merge_single_children(node)
            count = visible_counts[key]
            yield TreeRow(path, depth, node, merged_path, children[count:])
            yield from generate_rows(children[:count], key, path + merged_path, depth + 1)

    return list(generate_rows(tree, parent_path, parent_path, 0))


def _merge_single_children[N: TreeNode](node: N) -> tuple[CategoryPath, Sequence[N]]:
    """Return the names in the chain of single children under `node`, and the children at its end.

    A line for a single child would repeat its parent's values, which is useful only for a named leaf.
    """
    merged_path: CategoryPath = ()
    children = node.children
    while len(children) == 1 and (children[0].children or children[0].name == OTHER):
        merged_path = (*merged_path, children[0].name)
        children = children[0].children
    return merged_path, children


def print_tree_rows[N](
    console: Console,
    headers: Sequence[str],
    rows: Sequence[TreeRow[N]],
    values: Sequence[Sequence[str]],
    title: str = "",
) -> None:
    available_width = console.width - sum(
        width + len(COLUMN_GAP) for width in get_column_widths(headers, values)
    )
    cells: list[list[Cell]] = [
        [(cell, "" if row.depth else "bold") for cell in (label, *row_values)]
        for label, row_values, row in zip(_format_labels(rows, available_width), values, rows, strict=True)
    ]
    print_table(console, (title, *headers), cells, shrink=0)


def _format_labels[N](rows: Sequence[TreeRow[N]], available_width: int) -> list[str]:
    """Return indented labels, truncated so that each remains distinct from its siblings."""
    labels = [format_node_name(row.path) for row in rows]
    widths = [max(_MIN_LABEL_WIDTH, available_width - len(_INDENT) * row.depth) for row in rows]
    siblings: dict[CategoryPath, list[int]] = {}
    for index, row in enumerate(rows):
        siblings.setdefault(row.path[:-1], []).append(index)
    for indexes in siblings.values():
        truncated_labels = truncate_names([labels[index] for index in indexes], widths[indexes[0]])
        for index, label in zip(indexes, truncated_labels, strict=True):
            labels[index] = label
    for index, row in enumerate(rows):
        for end, name in enumerate(row.merged_path, 1):
            if name == OTHER:
                continue
            remaining_width = widths[index] - cell_len(labels[index]) - len(" · ")
            if remaining_width >= _MIN_LABEL_WIDTH:
                labels[index] += (
                    " · "
                    + truncate_names([format_node_name(row.path + row.merged_path[:end])], remaining_width)[0]
                )
    return [_INDENT * row.depth + name for name, row in zip(labels, rows, strict=True)]
