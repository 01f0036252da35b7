"""Find the source of a skill or an agent from the location of its file. The client lists only names."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from ccproxy.client import injection_sources

# Names come from captured text, so only those that cannot escape the directory are looked up.
_SAFE_NAME_PATTERN = re.compile(r"\w[\w.-]{0,200}(?::\w[\w.-]{0,200}){0,8}")
_DEFINITION_PATTERNS = ("skills/*/SKILL.md", "commands/**/*.md", "agents/*.md")
# Unlike `Path.exists`, this returns False for an unreadable directory or a path that is too long.
_exists = os.path.exists


def hash_definition_paths(directory: str) -> str:
    """Return a hash of the paths of the extensions in `directory`, or an empty text if it has none."""
    paths = [str(path) for pattern in _DEFINITION_PATTERNS for path in Path(directory).glob(pattern)]
    return sha256(ascii(sorted(paths)).encode()).hexdigest() if paths else ""


class InstalledExtensions:
    """The extensions that are on disk now. One that was deleted after the session has no source."""

    def __init__(self, config_dir: Path | None = None, project: Path | None = None) -> None:
        self._config_dir = config_dir
        self._project = project

    @property
    def directories(self) -> tuple[Path | None, Path | None]:
        """The arguments of its constructor."""
        return self._config_dir, self._project

    def find_skill_source(self, name: str) -> str | None:
        # A user skill shadows a project skill of the same name.
        # A command in a subdirectory is listed as `directory:name`.
        relative_paths = (f"skills/{name}/SKILL.md", f"commands/{name.replace(':', '/')}.md")
        return _find_source(self._scopes, name, relative_paths)

    def find_agent_source(self, name: str) -> str | None:
        # Unlike a skill, a project agent shadows a user agent.
        return _find_source(self._scopes[::-1], name, (f"agents/{name}.md",))

    def compute_fingerprint(self, hash_directory: Callable[[str], str] = hash_definition_paths) -> str:
        """Return a text that changes when a skill, a command or an agent is added or removed.

        Projects share the user's directory, so a caller that has many passes a cached `hash_directory`.
        """
        return "".join(hash_directory(directory) for directory, _ in self._scopes)

    @cached_property
    def _scopes(self) -> list[tuple[str, str]]:
        """Each existing configuration directory with its source, the user's first."""
        sources: dict[Path, str] = {}
        if self._config_dir:
            sources[self._config_dir] = injection_sources.USER
        if self._project and self._project.is_absolute():
            for ancestor in (self._project, *self._project.parents):
                sources.setdefault(ancestor / ".claude", injection_sources.PROJECT)
        return [(str(directory), source) for directory, source in sources.items() if _exists(directory)]


def _find_source(scopes: list[tuple[str, str]], name: str, relative_paths: tuple[str, ...]) -> str | None:
    """Return the source of the first scope that contains one of `relative_paths`."""
    if not _SAFE_NAME_PATTERN.fullmatch(name):
        return None
    for directory, source in scopes:
        if any(_exists(f"{directory}/{relative_path}") for relative_path in relative_paths):
            return source
    return None
