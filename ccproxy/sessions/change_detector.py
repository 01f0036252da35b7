"""Detect a change to any session, much more cheaply than by listing all sessions.

It polls, because file events need a watch for each directory and do not cross network or container mounts.
"""

import os
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

from ccproxy.sessions.catalog import SessionCatalog, SessionFiles, get_redacted_directory
from ccproxy.store import schema
from ccproxy.store.transcript_discovery import find_all_transcripts

# How many files of inactive sessions one poll checks. A resume appends to such a file.
_INACTIVE_FILES_PER_POLL = 400

type _Fingerprint = tuple[int, float] | None


class ChangeDetector:
    def __init__(self, catalog: SessionCatalog) -> None:
        self._catalog = catalog
        self._active: dict[str, _Fingerprint] = {}
        self._inactive: dict[str, _Fingerprint] = {}
        self._inactive_paths = cycle(self._inactive)

    def snapshot_directories(self) -> None:
        """Call it before a listing, so that the next poll detects what is written during the listing."""
        store_path = str(self._catalog.data_directory / schema.FILE_NAME)
        projects = [str(directory) for root in self._catalog.roots for directory in root.glob("*/")]
        paths = [store_path, f"{store_path}-wal", *map(str, self._catalog.roots), *projects]
        self._active = {path: _read_fingerprint(path) for path in paths}

    def snapshot_transcripts(
        self, recent_entries: Iterable[SessionFiles], all_entries: Iterable[SessionFiles]
    ) -> None:
        main_transcripts = (
            transcript for entry in all_entries for transcript in entry.transcripts if not transcript.agent_id
        )
        self._inactive = {
            transcript.path: (transcript.size, transcript.modified) for transcript in main_transcripts
        }
        self._inactive_paths = cycle(self._inactive)
        for transcript in (transcript for entry in recent_entries for transcript in entry.transcripts):
            self._active[transcript.path] = (transcript.size, transcript.modified)
            # The directory in which the next subagent's transcript will appear.
            path = Path(transcript.path)
            directory = str(path.parent if transcript.agent_id else path.with_suffix("") / "subagents")
            self._active.setdefault(directory, _read_fingerprint(directory))

    def has_changes(self) -> bool:
        inactive_paths = islice(self._inactive_paths, min(_INACTIVE_FILES_PER_POLL, len(self._inactive)))
        return (
            not self._active
            or any(_read_fingerprint(path) != fingerprint for path, fingerprint in self._active.items())
            or any(_read_fingerprint(path) != self._inactive[path] for path in inactive_paths)
        )


def read_source_states(catalog: SessionCatalog) -> object:
    """Return a value that differs after any change to a transcript, a database or an imported export."""
    directory = catalog.data_directory
    paths = [
        *directory.glob("*.db"),
        *directory.glob("*.db-wal"),
        *get_redacted_directory(directory).glob("*"),
    ]
    fingerprints = {path: fingerprint for path in paths if (fingerprint := _read_fingerprint(str(path)))}
    return find_all_transcripts(catalog.roots), fingerprints


def _read_fingerprint(path: str) -> _Fingerprint:
    try:
        file_stat = os.stat(path)  # noqa: PTH116 (a Path would double the cost)
    except OSError:
        return None
    # Reading the store creates and deletes an empty write-ahead log.
    return (
        None if path.endswith("-wal") and not file_stat.st_size else (file_stat.st_size, file_stat.st_mtime)
    )
