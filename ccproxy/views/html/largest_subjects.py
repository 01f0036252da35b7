"""Rank the files and the commands of a profile by their sum over all its branches."""

import heapq
from collections import defaultdict
from typing import NamedTuple

from ccproxy.queries.parts import FILE_PREFIX, get_subject_part
from ccproxy.schemas.cost_records import CategoryPath
from ccproxy.schemas.profile import ProfileNode, build_parent_node, walk_tree
from ccproxy.views.formatting import get_unique_path_suffixes
from ccproxy.views.messages.profile import format_node_name

_MAX_ROW_COUNT = 30

type _Leaves = list[tuple[CategoryPath, ProfileNode]]


class SubjectRow(NamedTuple):
    part: str
    label: str
    # The sum of its nodes.
    node: ProfileNode
    # The tools and the kinds of injection that it is in.
    branches: list[str]


def list_largest_subjects(categories: list[ProfileNode]) -> dict[str, list[SubjectRow]]:
    """Return the rows for "file" and "command", where there are any."""
    leaves_by_part: defaultdict[str, _Leaves] = defaultdict(list)
    for path, node in walk_tree(categories):
        if part := get_subject_part(path):
            leaves_by_part[part].append((path, node))
    files = {part: leaves for part, leaves in leaves_by_part.items() if part.startswith(FILE_PREFIX)}
    commands = {part: leaves for part, leaves in leaves_by_part.items() if part not in files}
    rows = {"file": _build_rows(files), "command": _build_rows(commands)}
    labels = get_unique_path_suffixes(row.label for row in rows["file"])
    rows["file"] = [row._replace(label=labels[row.label]) for row in rows["file"]]
    return {kind: kind_rows for kind, kind_rows in rows.items() if kind_rows}


def _build_rows(leaves_by_part: dict[str, _Leaves]) -> list[SubjectRow]:
    rows = []
    for part in heapq.nlargest(
        _MAX_ROW_COUNT, leaves_by_part, key=lambda part: _sum_sizes(leaves_by_part[part])
    ):
        leaves = leaves_by_part[part]
        name = leaves[0][1].name
        branches = dict.fromkeys(format_node_name(path[:2]) for path, _ in leaves)
        rows.append(
            SubjectRow(part, name, build_parent_node(name, [node for _, node in leaves]), list(branches))
        )
    return rows


def _sum_sizes(leaves: _Leaves) -> tuple[float, int]:
    amount = 0.0
    tokens = 0
    for _, node in leaves:
        amount += node.amount or 0
        tokens += node.tokens
    return amount, tokens
