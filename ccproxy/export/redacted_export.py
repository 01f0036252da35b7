"""Write the redacted export, and store an imported one."""

import os
from pathlib import Path

import msgspec

from ccproxy.paths import write_private_file
from ccproxy.schemas.session import Report
from ccproxy.sessions.catalog import get_redacted_directory
from ccproxy.sessions.redacted_format import VERSION, RedactedFile, read_redacted


def encode_redacted(report: Report) -> bytes:
    """Encode `report`, which must already be redacted."""
    encoded = msgspec.json.encode(RedactedFile(VERSION, msgspec.Raw(msgspec.json.encode(report))))
    return msgspec.json.format(encoded, indent=1) + b"\n"


def store_redacted(report: Report, data_directory: Path) -> bool:
    """Add `report` to the history and return True, unless an export with as many calls is there."""
    path = get_redacted_directory(data_directory) / f"{report.session_id}.json"
    if path.exists() and read_redacted(path).totals.calls >= report.totals.calls:
        return False
    write_private_file(path, encode_redacted(report))
    if last_active := max((call.started for call in report.calls()), default=0):
        os.utime(path, (last_active, last_active))
    return True
