"""The archive export: the metrics of many sessions in one file, without their text.

A line of text gives the version. One zstd frame follows, which holds a msgpack list of sessions.
"""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.formats.compression import zstd
from ccproxy.store import transcript_metrics
from ccproxy.store.full_export import build_corrupt_export_error, check_format_version
from ccproxy.store.output_file import open_private_output
from ccproxy.store.quota_feeds import QuotaFeed
from ccproxy.store.size_limit import MAX_UNPACKED_BYTES, check_unpacked_size

VERSION = 1

_MAGIC = b"ccproxy archive export "
_FIRST_LINE = re.compile(re.escape(_MAGIC) + rb"(\d{1,9})\n")


class ExportedRow(Struct):
    """The metrics of one transcript or capture, encoded as in the archive."""

    is_capture: bool
    modified: float
    # The name of the transcript's parent directory.
    directory_name: str
    data: bytes


class ExportedSession(Struct):
    session_id: str
    rows: list[ExportedRow]
    profile: bytes | None
    quota_feeds: list[QuotaFeed] = []


def is_archive_export(header: bytes) -> bool:
    return header.startswith(_MAGIC)


def write_archive_export(path: Path, sessions: list[ExportedSession]) -> None:
    packed = transcript_metrics.encode_and_compress(sessions)
    if (zstd.get_frame_info(packed).decompressed_size or 0) > MAX_UNPACKED_BYTES:
        raise CcproxyError(
            f"The metrics are over {MAX_UNPACKED_BYTES >> 20} MiB. Export fewer with --project."
        )
    with open_private_output(path) as file:
        file.write(b"%b%d\n" % (_MAGIC, VERSION))
        file.write(packed)


def read_archive_export(path: Path) -> list[ExportedSession]:
    """Return the sessions, with rows and profiles still packed.

    Pass each row and profile to `check_unpacked_size` before decoding it.
    """
    try:
        with path.open("rb") as file:
            first_line = _FIRST_LINE.fullmatch(file.readline(64))
            if not first_line:
                raise ValueError("its header is invalid")
            check_format_version(path, int(first_line[1]), VERSION)
            packed = file.read(MAX_UNPACKED_BYTES)
        check_unpacked_size(packed)
        return msgspec.msgpack.decode(zstd.decompress(packed), type=list[ExportedSession])
    except (ValueError, RecursionError, zstd.ZstdError) as error:
        raise build_corrupt_export_error(path, error) from error
