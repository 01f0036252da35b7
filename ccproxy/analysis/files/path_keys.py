"""Map the paths that the model wrote to the client's table keys, and find keys that name the same file.

Only symlinks need disk access. The rest is derived from the path's text, for any operating system.
"""

import ntpath
import os
import posixpath
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from ccproxy.analysis.undo_log import UndoLog
from ccproxy.paths import get_basename
from ccproxy.schemas.files import AliasKind, PathAlias

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_GIT_BASH_DRIVE = re.compile(r"^/([A-Za-z])/")
_HOME_DIRECTORY = re.compile(r"/(?:home|Users)/[^/]+|/root(?=/|$)|[A-Za-z]:[\\/]Users[\\/][^\\/]+")
_MACOS_PREFIXES = ("/users/", "/volumes/", "/private/")
# On macOS these directories are symlinks into /private.
_MACOS_PRIVATE_PREFIX = re.compile(r"^/private(?=/(?:tmp|var|etc)/)")
# Each key of a file lists all the others, which is quadratic. No real session has more than this.
_MAX_ALIASES = 16


class PathKeyResolver:
    def __init__(
        self, project: str | None, normalizes_unicode: bool, undo_log: UndoLog | None = None
    ) -> None:
        self._undo_log = undo_log or UndoLog()
        self._project = project or ""
        self._normalizes_unicode = normalizes_unicode
        home_match = _HOME_DIRECTORY.match(self._project)
        self._home_directory = home_match[0] if home_match else None
        self._is_windows = bool(_WINDOWS_ROOT.match(self._project))
        self.real_paths: dict[str, str | None] = {}
        self._keys_by_path: dict[str, str] = {}
        self._latest_key_by_basename: dict[str, str] = {}
        self._keys_by_canonical_path: dict[str, tuple[str, ...]] = {}
        self._aliases: dict[str, tuple[PathAlias, ...]] = {}

    def resolve_key(self, path: str) -> str:
        """Return the client's key for `path`, and register the key if it is new."""
        if path not in self._keys_by_path:
            key = self._normalize_path(path)
            self._undo_log.put(self._keys_by_path, path, key)
            if key != path.strip():
                kind = _classify_normalization(path.strip(), key)
                self._add_alias(key, PathAlias(path=path, kind=kind, same_key=True))
            if key not in self.real_paths:
                self._register_key(key)
        return self._keys_by_path[path]

    def get_aliases(self, key: str) -> list[PathAlias]:
        return list(self._aliases.get(key, ()))

    def get_linked_keys(self, key: str) -> list[str]:
        """Return the other keys of the same file."""
        return [alias.path for alias in self.get_aliases(key) if not alias.same_key]

    def link_keys(self, key: str, other_key: str, kind: AliasKind) -> None:
        self._add_alias(key, PathAlias(path=other_key, kind=kind, same_key=False))
        self._add_alias(other_key, PathAlias(path=key, kind=kind, same_key=False))

    def _add_alias(self, key: str, new_alias: PathAlias) -> None:
        aliases = self._aliases.get(key, ())
        if len(aliases) < _MAX_ALIASES and all(alias.path != new_alias.path for alias in aliases):
            self._undo_log.put(self._aliases, key, (*aliases, new_alias))

    def _normalize_path(self, path: str) -> str:
        path = path.strip()
        if self._is_windows:
            path = _GIT_BASH_DRIVE.sub(lambda match: f"{match[1].upper()}:/", path)
        path_module = ntpath if self._is_windows or _WINDOWS_ROOT.match(path) else posixpath
        if not path.startswith("~/"):
            path = path_module.join(self._project, path)
        elif self._home_directory:
            path = path_module.join(self._home_directory, path[2:])
        else:
            # The home directory is unknown, so use the latest key with this basename if its suffix matches.
            candidate_key = self._latest_key_by_basename.get(get_basename(path), "")
            if candidate_key.endswith(re.sub(r"^~(/\.\.)*", "", path)):
                path = candidate_key
        key = str(path_module.normpath(path))
        return unicodedata.normalize("NFC", key) if self._normalizes_unicode else key

    def _register_key(self, key: str) -> None:
        real_path = _resolve_real_path(key)
        self._undo_log.put(self._latest_key_by_basename, get_basename(key), key)
        self._undo_log.put(self.real_paths, key, real_path)
        canonical_paths = dict.fromkeys(_canonicalize_path(path) for path in (key, real_path) if path)
        for canonical_path in canonical_paths:
            other_keys = self._keys_by_canonical_path.get(canonical_path, ())
            for other_key in other_keys:
                if not _are_distinct_files(real_path, self.real_paths[other_key]):
                    self.link_keys(key, other_key, _classify_key_difference(key, other_key))
            self._undo_log.put(
                self._keys_by_canonical_path, canonical_path, (*other_keys, key)[:_MAX_ALIASES]
            )


def _resolve_real_path(key: str) -> str | None:
    # Resolving a network share would connect to a host that is named in captured data.
    if Path(key).is_absolute() and not key.startswith(("\\\\", "//", "/net/")):
        with suppress(OSError, ValueError):
            return os.path.realpath(key, strict=True)
    return None


def _are_distinct_files(real_path: str | None, other_real_path: str | None) -> bool:
    """Return whether both paths exist on this machine and are different files."""
    if real_path and other_real_path:
        with suppress(OSError):
            return not Path(real_path).samefile(other_real_path)
    return False


def _canonicalize_path(path: str) -> str:
    """Return one string for all the spellings that the path's operating system treats as the same file."""
    if _WINDOWS_ROOT.match(path):
        return path.removeprefix("\\\\?\\").casefold()
    if path.lower().startswith(_MACOS_PREFIXES):
        return _MACOS_PRIVATE_PREFIX.sub("", unicodedata.normalize("NFC", path).casefold())
    return path


def _classify_key_difference(key: str, other_key: str) -> AliasKind:
    composed_key = unicodedata.normalize("NFC", key)
    composed_other_key = unicodedata.normalize("NFC", other_key)
    if composed_key == composed_other_key:
        return "unicode"
    if composed_key.casefold() == composed_other_key.casefold():
        return "case"
    if _WINDOWS_ROOT.match(key) and _canonicalize_path(key) == _canonicalize_path(other_key):
        return "windows"
    return "symlink"


def _classify_normalization(path: str, key: str) -> AliasKind:
    if path.startswith("~/"):
        return "tilde"
    if not (path.startswith("/") or _WINDOWS_ROOT.match(path)):
        return "relative"
    if unicodedata.normalize("NFC", path) == key:
        return "unicode"
    return "windows" if _WINDOWS_ROOT.match(key) and ".." not in path else "dots"
