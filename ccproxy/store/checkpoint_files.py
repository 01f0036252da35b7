"""Store the checkpoints and reports of sessions. They hold text, so they are few and short-lived."""

import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from ccproxy.paths import CACHE_DIRECTORY_NAME, CHECKPOINT_DIRECTORY_NAME, write_private_file
from ccproxy.store.disk_cache import get_build_fingerprint

MAX_FILE_COUNT = 32
MAX_TOTAL_BYTES = 256 * 1024 * 1024
MAX_AGE_SECONDS = 7 * 86400
_CHECKSUM_BYTES = 4


class CheckpointFile:
    """A session's file of one `variant`. A missing, corrupt or unwritable file changes no result."""

    def __init__(self, data_directory: Path, session_id: str, variant: str) -> None:
        self._path = _get_directory(data_directory) / f"{_build_file_stem(session_id)}.{variant}"

    def exists(self) -> bool:
        return os.path.exists(self._path)  # noqa: PTH110 (`Path.exists` raises for an unreadable directory)

    def read(self) -> bytes:
        """Return the content, or no bytes if the file is missing or corrupt."""
        with suppress(OSError), self._path.open("rb") as file:
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
            if checksum == _compute_checksum(content):
                return content
        return b""

    def write(self, content: bytes) -> None:
        """Replace the content, then remove the oldest files that exceed the limits."""
        with suppress(OSError):
            write_private_file(self._path, _compute_checksum(content) + content)
        _enforce_limits(self._path.parent)

    def remove(self) -> None:
        _remove_file(self._path)


def retain_checkpoints(data_directory: Path, session_ids: Iterable[str]) -> None:
    """Remove every file but the unexpired checkpoints of `session_ids` that this build wrote."""
    directory = _get_directory(data_directory)
    if paths := list(directory.glob("*")):
        retained_stems = set(map(_build_file_stem, session_ids))
        for path in paths:
            if path.stem not in retained_stems:
                _remove_file(path)
        _enforce_limits(directory)


def _enforce_limits(directory: Path) -> None:
    file_stats = {}
    for path in directory.glob("*"):
        with suppress(OSError):
            file_stats[path] = path.stat()
    retained_sizes: list[int] = []
    for path, file_stat in sorted(file_stats.items(), key=lambda item: -item[1].st_mtime):
        if (
            len(retained_sizes) < MAX_FILE_COUNT
            and sum(retained_sizes) + file_stat.st_size <= MAX_TOTAL_BYTES
            and time.time() - file_stat.st_mtime <= MAX_AGE_SECONDS
        ):
            retained_sizes.append(file_stat.st_size)
        else:
            _remove_file(path)


def _get_directory(data_directory: Path) -> Path:
    return data_directory / CACHE_DIRECTORY_NAME / CHECKPOINT_DIRECTORY_NAME


def _build_file_stem(session_id: str) -> str:
    session_hash = blake2b(session_id.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return f"{session_hash}-{get_build_fingerprint()}"


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
