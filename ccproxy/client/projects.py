"""Determine the project of a working directory."""

import re

ENVIRONMENT_HEADING = "# Environment"

_WORKTREE_SUFFIX_PATTERN = re.compile(r"[\\/]\.claude[\\/]worktrees[\\/].*")
# The literal prefix makes the search many times faster than a leading character class would.
_WORKING_DIRECTORY_PATTERN = re.compile(r"orking directory: (?<=[Ww]orking directory: )(.+)")


def get_project_root(cwd: str | None) -> str | None:
    """Return the project directory of `cwd`. A worktree that the client created belongs to its parent."""
    return cwd and (_WORKTREE_SUFFIX_PATTERN.sub("", cwd) or cwd)


def find_cwd_in_text(text: str) -> str | None:
    match = _WORKING_DIRECTORY_PATTERN.search(text)
    return match[1].strip() if match else None
