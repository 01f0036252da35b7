"""Select the subtree of a profile that a user named."""

from collections.abc import Callable

from msgspec.structs import replace

from ccproxy.errors import CcproxyError
from ccproxy.schemas.cost_records import CategoryPath
from ccproxy.schemas.profile import Profile, ProfileNode, build_parent_node, walk_tree

_MAX_LISTED_NAMES = 8


def select_subtree(profile: Profile, path_text: str, format_label: Callable[[CategoryPath], str]) -> Profile:
    """Return `profile` with only the subtree at `path_text`.

    `path_text` is names joined by slashes, either raw or as `format_label` gives them. It may start at any
    depth, and a file's path at any directory. Unless it names a group, it is selected in each group.
    """
    suffix = f"/{_normalize_path(path_text)}"
    spellings: dict[CategoryPath, tuple[str, str]] = {(): ("", "")}
    matches = []
    for path, node in walk_tree(profile.tree):
        parent_name, parent_label = spellings[path[:-1]]
        spellings[path] = (
            f"{parent_name}/{_normalize_path(node.name)}",
            f"{parent_label}/{_normalize_path(format_label(path))}",
        )
        if any(spelling.endswith(suffix) for spelling in spellings[path]):
            is_partial = suffix not in spellings[path]
            matches.append((is_partial, len(path), -abs(node.amount or 0), path, node))
    if not matches:
        names = ", ".join(node.name for node in profile.tree[:_MAX_LISTED_NAMES]) or "nothing"
        raise CcproxyError(f"No part is named {path_text}. The top level has: {names}")
    is_partial, *_, path, node = min(matches, key=lambda match: match[:3])
    if not (profile.grouped_by and is_partial and path[1:]):
        return replace(profile, opened=list(path), tree=[node])
    groups = [pruned for group in profile.tree if (pruned := _prune_to_path(group, path[1:]))]
    return replace(profile, opened=list(path[1:]), tree=groups)


def _prune_to_path(node: ProfileNode, path: CategoryPath) -> ProfileNode | None:
    if not path:
        return node
    retained = next(
        (_prune_to_path(child, path[1:]) for child in node.children if child.name == path[0]), None
    )
    return build_parent_node(node.name, [retained]) if retained else None


def _normalize_path(text: str) -> str:
    """Normalize case, underscores, whitespace and both kinds of slash."""
    spaced = " ".join(text.casefold().replace("_", " ").split())
    return "/".join(filter(None, spaced.replace("\\", "/").split("/")))
