"""Write to an output path that the user gave."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ccproxy.errors import CcproxyError
from ccproxy.paths import open_atomic
from ccproxy.store.transcript_discovery import read_first_value_cached

_SQLITE_MAGIC = b"SQLite format 3"


@contextmanager
def open_private_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that only its owner can read, and that atomically replaces `path` once complete."""
    if path.exists() and not path.is_file():
        # A pipe or a device must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    if path.exists() and _is_transcript_or_database(path):
        raise CcproxyError(
            f"{path} is a transcript or a database, and was not overwritten. Specify another file."
        )
    path = path.resolve()
    if not os.access(path.parent, os.W_OK):
        raise CcproxyError(
            f"Cannot write {path}: its directory is missing or not writable. Choose another path."
        )
    with open_atomic(path) as file:
        yield file


def _is_transcript_or_database(path: Path) -> bool:
    with path.open("rb") as file:
        is_database = file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    return is_database or (path.suffix == ".jsonl" and bool(read_first_value_cached(str(path), "sessionId")))
