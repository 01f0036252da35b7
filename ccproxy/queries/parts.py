"""The parts by which a page filters costs: a branch of the profile, or a file or command in any branch."""

import re
from itertools import accumulate

from ccproxy.client.tools import EDIT_TOOLS, READ_TOOL, SHELL_TOOLS
from ccproxy.schemas.cost_records import INJECTIONS, NAME_NOT_ARCHIVED, TOOL_RESULTS, CategoryPath
from ccproxy.schemas.profile import OTHER, Profile, ProfileNode, build_parent_node

FILE_PREFIX = "file:"
COMMAND_PREFIX = "command:"

_FILE_TOOLS = (READ_TOOL, *EDIT_TOOLS)
# These kinds of injection also have subjects that are not files.
_FILE_INJECTION_KINDS = ("file_mention", "instructions", "compaction")
_ABSOLUTE_PATH = re.compile(r"([A-Za-z]:|~)?[/\\]")


def get_subject_part(path: CategoryPath) -> str | None:
    """Return the part of the file or command at `path`, such as "file:/shop/a.py", or None."""
    subject = path[-1]
    if subject in (OTHER, NAME_NOT_ARCHIVED):
        return None
    if len(path) == 3 and path[0] == TOOL_RESULTS:
        if path[1] in SHELL_TOOLS:
            return COMMAND_PREFIX + subject
        return FILE_PREFIX + subject if path[1] in _FILE_TOOLS else None
    if len(path) == 4 and path[0] == INJECTIONS:
        is_path = path[1] in _FILE_INJECTION_KINDS and _ABSOLUTE_PATH.match(subject)
        return FILE_PREFIX + subject if is_path or path[1] == "file_change" else None
    return None


def list_containing_parts(path: CategoryPath) -> list[str]:
    """Return the parts that include a cost record at `path`. A branch is its names, joined by slashes."""
    # If other records are below `path`, the tree shows this one as its `OTHER` child.
    branches = list(accumulate((*path, OTHER), "{}/{}".format))
    subject_part = get_subject_part(path)
    return [*branches, subject_part] if subject_part else branches


def is_subject_part(part: str) -> bool:
    return part.startswith((FILE_PREFIX, COMMAND_PREFIX))


def select_categories(
    profile: Profile, group: str | None = None, part: str | None = None
) -> list[ProfileNode]:
    """Return the top-level categories of each selected group, with only the nodes that `part` includes."""
    categories = profile.tree
    if profile.grouped_by:
        categories = [child for node in profile.tree if group in (None, node.name) for child in node.children]
    return _select_nodes(categories, part, ()) if part else categories


def _select_nodes(nodes: list[ProfileNode], part: str, parent_path: CategoryPath) -> list[ProfileNode]:
    selected = []
    for node in nodes:
        path = (*parent_path, node.name)
        branch = "/".join(path)
        # A path that has children in one group is its own `OTHER` child in a group in which it has none.
        leaf_parts = () if node.children else (get_subject_part(path), f"{branch}/{OTHER}")
        if part == branch or part in leaf_parts:
            selected.append(node)
        elif is_subject_part(part) or part.startswith(f"{branch}/"):
            children = _select_nodes(node.children, part, path)
            if children:
                selected.append(build_parent_node(node.name, children))
    return selected
