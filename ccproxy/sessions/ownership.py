"""Which archived transcripts belong to the config directory in use, wherever it has moved.

The archive has absolute paths, and can hold other people's transcripts that the user has looked at. A
missing directory alone therefore proves no move: it must also have had the same relative path as the
current one, or share a session with it.
"""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from ccproxy.paths import get_home_directory
from ccproxy.store.transcript_archive import (
    CAPTURE_PREFIX,
    IMPORT_PREFIX,
    ArchivedTranscript,
    ProjectsDirectory,
    TranscriptArchive,
)
from ccproxy.store.transcript_discovery import find_all_transcripts, get_project_directory

type _Move = tuple[str, str]


class ArchiveOwnership:
    """`roots` are the `projects` directories of the config directories in use."""

    def __init__(self, history: TranscriptArchive, roots: list[Path]) -> None:
        self._history = history
        self._roots = [_describe_directory(root, history.path.parent) for root in roots]
        self._root_paths = tuple(root.path for root in self._roots)
        self._is_linked: dict[str, bool] = {}
        self._former_paths: tuple[str, ...] | None = None
        self._unsaved_roots: list[ProjectsDirectory] = []
        self._unsaved_moves: set[_Move] = set()

    def is_root(self, directory: Path) -> bool:
        return f"{directory}{os.sep}" in self._root_paths

    def is_under_root(self, path: str) -> bool:
        """Return whether `path` is under a root. Its config directory may have become a link to one."""
        if path.startswith(self._root_paths):
            return True
        config, projects, _ = path.rpartition(f"{os.sep}projects{os.sep}")
        if config not in self._is_linked:
            self._is_linked[config] = os.path.realpath(config + projects) + os.sep in self._root_paths
        return self._is_linked[config]

    def is_owned(self, file: ArchivedTranscript) -> bool:
        if file.path.startswith((CAPTURE_PREFIX, IMPORT_PREFIX)) or self.is_under_root(file.path):
            return True
        if self._former_paths is None:
            self.resolve_moves(self._history.list_files())
        return file.path.startswith(self._former_paths or ())

    def resolve_moves(self, files: list[ArchivedTranscript]) -> None:
        """Find the former paths of the roots, given all `files` of the archive."""
        recorded = self._history.list_directories()
        saved_moves = self._history.list_moves()
        owned_paths = _follow_moves(self._root_paths, saved_moves)
        owned_prefixes = (CAPTURE_PREFIX, IMPORT_PREFIX, *owned_paths)
        other_files = [
            file
            for file in files
            if not (file.path.startswith(owned_prefixes) or self.is_under_root(file.path))
        ]
        self._unsaved_moves = set()
        if other_files:
            detector = _MoveDetector(files, group_sessions_by_directory(other_files), recorded, saved_moves)
            for root in self._roots:
                sources = detector.find_sources(root) - owned_paths
                self._unsaved_moves |= {(source, root.path) for source in sources}
        self._unsaved_roots = [
            root for root in self._roots if root not in recorded and Path(root.path).is_dir()
        ]
        self._former_paths = tuple(_follow_moves(self._root_paths, saved_moves | self._unsaved_moves))

    def save(self) -> None:
        """Record where the roots are now, and what has moved. Raises CcproxyError if that fails."""
        if self._former_paths is None:
            self.resolve_moves(self._history.list_files())
        if self._unsaved_roots or self._unsaved_moves:
            self._history.save_directories(self._unsaved_roots, self._unsaved_moves)
            self._unsaved_roots = []
            self._unsaved_moves = set()


class _MoveDetector:
    def __init__(
        self,
        files: list[ArchivedTranscript],
        sessions_by_directory: dict[str, set[str]],
        recorded: list[ProjectsDirectory],
        saved_moves: set[_Move],
    ) -> None:
        self._files = files
        self._saved_moves = saved_moves
        self._sessions_by_directory = sessions_by_directory
        self._records = {directory.path: directory for directory in recorded}
        # In the order of first use. Format 1 recorded no directories, so those without a record are older.
        self._paths = [*sorted(sessions_by_directory.keys() - self._records.keys()), *self._records]
        self._missing_paths = [
            path
            for path in self._paths
            if not any(Path(known).exists() for known in _follow_moves((path,), saved_moves))
        ]

    def find_sources(self, root: ProjectsDirectory) -> set[str]:
        """Return the paths from which `root` has moved."""
        sources = set()
        # A root that is already recorded was in use beside the others, and so did not take their position.
        if root.path not in self._records and (source := self._find_by_relative_path(root)):
            sources.add(source)
        own_paths = _follow_moves((root.path, *sources), self._saved_moves)
        return sources | self._find_by_shared_session(root, own_paths)

    def _find_by_shared_session(self, root: ProjectsDirectory, own_paths: set[str]) -> set[str]:
        # The user may have copied a session from a directory that they opened after their own.
        earlier_paths = set(takewhile(lambda path: path not in own_paths, self._paths))
        candidates = earlier_paths.intersection(self._missing_paths, self._sessions_by_directory)
        if not candidates:
            return set()
        session_ids = self._get_archived_ids(root) | {
            transcript.session_id for transcript in find_all_transcripts([Path(root.path)])
        }
        return {path for path in candidates if self._sessions_by_directory[path] & session_ids}

    def _find_by_relative_path(self, root: ProjectsDirectory) -> str | None:
        for record in self._records.values():
            # It was moved or copied together with the data directory.
            if root.data_relative and record.data_relative == root.data_relative:
                return record.path
        if not (root.home_relative and Path(root.path).is_dir()):
            return None
        for path in self._missing_paths:
            if path in self._records and self._records[path].home_relative == root.home_relative:
                return path
        if self._get_archived_ids(root):
            return None
        unrecorded = [path for path in self._missing_paths if path not in self._records]
        matches = [path for path in unrecorded if Path(path).match(root.home_relative)]
        return matches[0] if len(matches) == 1 else None

    def _get_archived_ids(self, root: ProjectsDirectory) -> set[str]:
        return {file.session_id for file in self._files if file.path.startswith(root.path)}


def group_sessions_by_directory(files: list[ArchivedTranscript]) -> dict[str, set[str]]:
    """Return the session ids of `files` by their `projects` directory, which has a trailing separator."""
    sessions: defaultdict[str, set[str]] = defaultdict(set)
    for file in files:
        parent, separator, _ = get_project_directory(file.path, file.session_id).rpartition(os.sep)
        if separator:
            sessions[parent + separator].add(file.session_id)
    return sessions


def _describe_directory(root: Path, data_directory: Path) -> ProjectsDirectory:
    real_path = os.path.realpath(root)
    home_relative = data_relative = ""
    # The root can be outside the home directory, or on another drive. A user can have no home directory.
    with suppress(ValueError, RuntimeError):
        home_relative = root.absolute().relative_to(get_home_directory()).as_posix()
    with suppress(ValueError):
        data_relative = Path(os.path.relpath(real_path, os.path.realpath(data_directory))).as_posix()
    return ProjectsDirectory(real_path + os.sep, home_relative, data_relative)


def _follow_moves(paths: tuple[str, ...], moves: set[_Move]) -> set[str]:
    """Return `paths` and all that `moves` connect to them, in either direction: a directory can move back."""
    connected = set(paths)
    while reached := {path for move in moves if connected.intersection(move) for path in move} - connected:
        connected |= reached
    return connected
