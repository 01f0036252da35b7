"""The temporary directory of a measurement, which holds copies of settings that can contain secrets."""

import contextlib
import os
import re
import shutil
import sqlite3
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "ccproxy-startup-"
_DIRECTORY_NAME = re.compile(rf"{_PREFIX}\w{{8}}")
# SQLite provides a portable file lock, which the operating system releases when the process is killed.
# Unlike a process id, it stays valid between containers that share the temporary directory.
_LOCK_FILE = "owner.lock"
# A directory of an earlier release has no lock file. A running measurement modifies its directory often.
_MAX_UNLOCKED_AGE_SECONDS = 3600
_CONFIG_COPIES = "[0-9][0-9][0-9]/config"


@contextlib.contextmanager
def create_scratch_directory() -> Iterator[Path]:
    remove_stale_directories()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        directory = Path(name).resolve()
        with contextlib.closing(sqlite3.connect(directory / _LOCK_FILE)) as lock:
            lock.execute("PRAGMA locking_mode = EXCLUSIVE")
            lock.execute("PRAGMA synchronous = OFF")
            # The first write takes the lock, and the connection holds it until it is closed.
            lock.execute("PRAGMA user_version = 1")
            try:
                yield directory
            finally:
                _remove_subdirectories(directory)


def remove_stale_directories() -> None:
    """Remove the current user's scratch directories whose process ended without cleaning up."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # Another run may be removing the same directory.
        with contextlib.suppress(OSError):
            if _is_user_scratch_directory(directory) and _is_stale(directory):
                _remove_subdirectories(directory)
                shutil.rmtree(directory, ignore_errors=True)


def _is_user_scratch_directory(path: Path) -> bool:
    status = path.lstat()
    # On Windows each user has a separate temporary directory.
    is_owner = sys.platform == "win32" or status.st_uid == os.geteuid()
    return is_owner and stat.S_ISDIR(status.st_mode) and bool(_DIRECTORY_NAME.fullmatch(path.name))


def _is_stale(directory: Path) -> bool:
    lock_path = directory / _LOCK_FILE
    # An empty lock file belongs to a run that is about to lock it.
    if not lock_path.exists() or not lock_path.stat().st_size:
        age_seconds = time.time() - directory.stat().st_mtime
        return age_seconds > _MAX_UNLOCKED_AGE_SECONDS and any(directory.glob(_CONFIG_COPIES))
    try:
        with contextlib.closing(sqlite3.connect(lock_path, timeout=0)) as lock:
            lock.execute("PRAGMA user_version")
    except sqlite3.Error:
        return False
    return True


def _remove_subdirectories(directory: Path) -> None:
    """Remove the copies before the lock file, so that the next run completes an interrupted removal."""
    for subdirectory in directory.glob("*/"):
        shutil.rmtree(subdirectory, ignore_errors=True)
