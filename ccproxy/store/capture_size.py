"""Report the size of the capture database, which grows until the user prunes it."""

from pathlib import Path

from rich.filesize import decimal as format_size

from ccproxy.store import schema

LARGE_DATABASE_BYTES = 500_000_000


def get_size_notice(data_directory: Path) -> str | None:
    """Return the size and the `prune` command, or None for a small, missing or inaccessible database."""
    path = data_directory / schema.FILE_NAME
    try:
        size_bytes = path.stat().st_size
    except OSError:
        return None
    if size_bytes < LARGE_DATABASE_BYTES:
        return None
    return f"{path} takes {format_size(size_bytes)}. To free space, run: ccproxy prune --older-than 30d"
