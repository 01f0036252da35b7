"""The files through which hooks and the status line communicate with the daemon.

A hook imports this module, so it avoids `pathlib`, `typing` and `tempfile`, which would double its run time.
"""

import json
import os
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    type StrPath = str | os.PathLike[str]

_HASH_LENGTH = 8
# Part of the file name, so that a daemon that outlives an upgrade cannot supply another format.
_FORMAT_VERSION = 3
# These files hold none of a session's text.
_TEXTLESS_SUFFIXES = (".request", ".shown", ".turn")
_ORPHAN_RETENTION_SECONDS = 86400


def get_status_directory(data_directory: "StrPath") -> str:
    return os.path.join(data_directory, "cache", "ccproxy-status")


def get_session_prefix(data_directory: "StrPath", session_id: str, transcript_path: str) -> str:
    """Return the path with which all files of the session start."""
    name = f"{hash_text(session_id)}{hash_text(transcript_path)}-{_FORMAT_VERSION}."
    return os.path.join(get_status_directory(data_directory), name)


def create_status_directory(data_directory: "StrPath") -> None:
    """Create the directory. Raise PermissionError if another account could write requests or answers."""
    directory = get_status_directory(data_directory)
    if not os.path.isdir(directory):
        from pathlib import Path

        from ccproxy.paths import create_private_directory

        create_private_directory(Path(directory))
    # On Windows, the directory inherits the access control list of the user's profile.
    if sys.platform != "win32":
        directory_stat = os.stat(directory)
        if directory_stat.st_uid != os.getuid():
            raise PermissionError(f"{directory} belongs to another account")
        if directory_stat.st_mode & 0o077:
            os.chmod(directory, 0o700)


def write_record(path: str, record: object, is_exclusive: bool = False) -> None:
    """Replace `path` atomically. With `is_exclusive`, raise FileExistsError if it exists."""
    data = json.dumps(record).encode()
    directory, name = os.path.split(path)
    written_path = path if is_exclusive else os.path.join(directory, f".{name}-{os.urandom(4).hex()}")
    descriptor = os.open(written_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(b"%08x%b" % (zlib.crc32(data), data))
        if not is_exclusive:
            os.replace(written_path, path)
    except OSError:
        os.unlink(written_path)
        raise


def read_record(path: str) -> "Any":
    """Return None if `path` is missing, unreadable or corrupt."""
    try:
        with open(path, "rb") as file:
            stored = file.read()
    except OSError:
        return None
    return json.loads(stored[8:]) if stored[:8] == b"%08x" % zlib.crc32(stored[8:]) else None


def remove_orphaned_status_files(data_directory: "StrPath", retained_session_ids: "Iterable[str]") -> None:
    """Remove the files of every other session, since they hold the paths of files that it edited."""
    from contextlib import suppress
    from pathlib import Path

    paths = list(Path(get_status_directory(data_directory)).glob("*"))
    retained_hashes = set(map(hash_text, retained_session_ids)) if paths else set()
    for path in paths:
        if path.suffix == ".lock" or path.name.removeprefix(".")[:_HASH_LENGTH] in retained_hashes:
            continue
        # The session may be new, or of another config directory. A hidden file may be a write in progress.
        may_be_in_use = path.suffix in _TEXTLESS_SUFFIXES or path.name.startswith(".")
        with suppress(OSError):
            if not may_be_in_use or time.time() - path.stat().st_mtime > _ORPHAN_RETENTION_SECONDS:
                path.unlink()


def hash_text(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):0{_HASH_LENGTH}x}"
