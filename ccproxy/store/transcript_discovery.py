"""Find Claude Code's transcripts. ccproxy never modifies them."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import islice
from operator import attrgetter
from pathlib import Path

from msgspec import Struct

from ccproxy.client.constants import SIDE_CALLS_AGENT
from ccproxy.formats.json_utils import as_text, parse_object, parse_object_or_empty
from ccproxy.formats.jsonl import JsonlReader
from ccproxy.models import Json
from ccproxy.paths import get_config_directories

# The subdirectory of the data directory for imported transcripts. It has Claude Code's layout.
IMPORTED_DIRECTORY = "imported"
METADATA_SUFFIX = ".meta.json"
_AGENT_PREFIX = "agent-"
_SIDE_CALLS_FILE = "calls.jsonl.record"
_MAX_SCANNED_LINES = 200
# Part of every fingerprint. Increment it when archived rows gain a field, so that files are archived again.
_METRICS_REVISION = 4
_first_value_cache: dict[tuple[str, str], str] = {}


class TranscriptFile(Struct, frozen=True):
    path: str
    size: int
    modified: float
    # None for a session's main file.
    agent_id: str | None
    # None for an old client's subagent file, whose session id is only in its lines.
    session_id: str | None
    # It changes with the file's content, even if the size and modification time are restored.
    # For a subagent, the state of its metadata file is appended after a space.
    fingerprint: str = ""


def build_transcript_file(
    path: str, stat: os.stat_result, agent_id: str | None, session_id: str | None
) -> TranscriptFile:
    fingerprint = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino} {_METRICS_REVISION}"
    if agent_id:
        with suppress(OSError):
            metadata_stat = os.stat(path.removesuffix(".jsonl") + METADATA_SUFFIX)  # noqa: PTH116 (speed)
            fingerprint += f" {metadata_stat.st_size} {metadata_stat.st_ctime_ns}"
    return TranscriptFile(path, stat.st_size, stat.st_mtime, agent_id, session_id, fingerprint)


def get_project_roots(data_directory: Path, config_directories: list[Path] | None = None) -> list[Path]:
    """Return the `projects` directory of each config directory, and last that of imported transcripts."""
    parents = [*(config_directories or get_config_directories()), data_directory / IMPORTED_DIRECTORY]
    return [parent / "projects" for parent in parents]


def find_all_transcripts(roots: list[Path]) -> list[TranscriptFile]:
    return [
        transcript
        for directory in _list_project_directories(roots)
        for transcript in find_project_transcripts(directory)
    ]


def find_session_directories(session_id: str, roots: list[Path]) -> list[str]:
    """Return the project directories that hold the main transcript or subagent directory of `session_id`."""
    suffixes = (f"{os.sep}{session_id}.jsonl", f"{os.sep}{session_id}")
    return [
        directory
        for directory in _list_project_directories(roots)
        if any(os.path.lexists(directory + suffix) for suffix in suffixes)
    ]


def find_project_transcripts(
    project_directory: str, only_session_id: str | None = None
) -> Iterator[TranscriptFile]:
    for entry in _list_entries(project_directory):
        stem = entry.name.removesuffix(".jsonl")
        is_jsonl = stem != entry.name
        if stem.startswith(_AGENT_PREFIX) and is_jsonl:
            yield from _stat_transcript(entry, stem.removeprefix(_AGENT_PREFIX), None)
        elif only_session_id not in (None, stem):
            continue
        elif is_jsonl:
            yield from _stat_transcript(entry, None, stem)
        else:
            yield from _find_subagent_transcripts(f"{entry.path}{os.sep}subagents", stem)


def get_project_directory(path: str, session_id: str | None) -> str:
    """Return the directory under `projects` that holds the main or subagent transcript at `path`."""
    directory, separator, _ = path.rpartition(f"{os.sep}{session_id}{os.sep}subagents{os.sep}")
    return directory if separator else path.rpartition(os.sep)[0]


def resolve_session_id(transcript: TranscriptFile) -> str:
    return (
        transcript.session_id
        or read_first_value_cached(transcript.path, "sessionId")
        or Path(transcript.path).stem
    )


def read_agent_metadata(transcript_path: Path) -> Json:
    """Return the metadata that the client wrote beside a subagent's transcript, or an empty dict."""
    metadata_path = transcript_path.with_suffix(METADATA_SUFFIX)
    return parse_object_or_empty(metadata_path.read_bytes()) if metadata_path.is_file() else {}


def read_first_value_cached(path: str, field: str) -> str | None:
    """Return the first value of `field`. A miss is not cached, because a new file may gain the field."""
    key = (path, field)
    if key not in _first_value_cache:
        value = read_first_value(path, field)
        if value:
            _first_value_cache[key] = value
    return _first_value_cache.get(key)


def read_first_value(path: str, field: str) -> str | None:
    """Return the first non-empty string value of `field` in the leading lines of the file at `path`."""
    with suppress(OSError), closing(JsonlReader(Path(path), parse_object).read()) as records:
        for _, record in islice(records, _MAX_SCANNED_LINES):
            if value := as_text(record.get(field)):
                return value
    return None


def _list_project_directories(roots: list[Path]) -> list[str]:
    # One root is often a symbolic link to another.
    unique_roots = dict.fromkeys(map(os.path.realpath, roots))
    return [entry.path for root in unique_roots for entry in _list_entries(root)]


def _find_subagent_transcripts(directory: str, session_id: str) -> Iterator[TranscriptFile]:
    for entry in _list_entries(directory):
        if entry.name.startswith(_AGENT_PREFIX) and entry.name.endswith(".jsonl"):
            agent_id = entry.name.removeprefix(_AGENT_PREFIX).removesuffix(".jsonl")
            yield from _stat_transcript(entry, agent_id, session_id)
        elif entry.name == _SIDE_CALLS_FILE:
            yield from _stat_transcript(entry, SIDE_CALLS_AGENT, session_id)
        elif entry.is_dir(follow_symlinks=False):
            yield from _find_subagent_transcripts(entry.path, session_id)


def _stat_transcript(
    entry: os.DirEntry[str], agent_id: str | None, session_id: str | None
) -> list[TranscriptFile]:
    """Return the transcript at `entry`, or nothing if it is not a file."""
    try:
        return (
            [build_transcript_file(entry.path, entry.stat(), agent_id, session_id)] if entry.is_file() else []
        )
    except FileNotFoundError:
        # The client deletes old transcripts whenever it starts.
        return []


def _list_entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entries, key=attrgetter("name"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        _warn_unreadable_once(directory)
        return []


@cache
def _warn_unreadable_once(directory: str) -> None:
    import logging

    logging.getLogger("ccproxy").warning(
        "ccproxy: Skipped %r, which you have no permission to read.", directory
    )
