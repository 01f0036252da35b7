"""Stream the records of a JSONL file that may be corrupt, and may still be growing."""

import re
from collections.abc import Callable, Generator
from pathlib import Path
from typing import BinaryIO

from ccproxy.formats.json_utils import repair_unicode

# The largest request is 32 MB, and a transcript line can hold its images twice.
MAX_LINE_BYTES = 128 * 1024 * 1024
# The boundary between records that a crash or a concurrent writer left on the same line.
_RECORD_BOUNDARY = re.compile(rb'\x00+|(?=\{"parentUuid":)|(?<=\})(?=\{")')
_MAX_SPLITS_PER_LINE = 16
_NEWLINE = 10


class JsonlReader[T]:
    """An incremental JSONL reader. `decode` must raise ValueError for a line that it cannot parse."""

    def __init__(self, path: Path, decode: Callable[[bytes], T]) -> None:
        self.path = path
        self.offset = 0
        self.skipped: list[int] = []
        self._decode = decode
        self._terminated_line_count = 0

    def read(self) -> Generator[tuple[int, T], None, None]:
        """Yield the line number and value of each record added since the previous call."""
        decode = self._decode
        with self.path.open("rb", buffering=1 << 18) as file:
            file.seek(self.offset)
            while line := file.readline(MAX_LINE_BYTES):
                line_number = self._terminated_line_count + 1
                try:
                    record = decode(line)
                except (ValueError, RecursionError):
                    records = self._read_corrupt_line(line, file)
                    if records is None:
                        return
                    yield from ((line_number, recovered) for recovered in records)
                    continue
                self.offset += len(line)
                if line[-1] == _NEWLINE:
                    self._terminated_line_count = line_number
                yield line_number, record

    def _read_corrupt_line(self, line: bytes, file: BinaryIO) -> list[T] | None:
        """Return the records recoverable from `line`, or None if it is still being written."""
        is_terminated = line[-1] == _NEWLINE
        if len(line) == MAX_LINE_BYTES and not is_terminated:
            while (remainder := file.readline(1 << 20)) and remainder[-1] != _NEWLINE:
                pass
            records: list[T] = []
            is_fully_parsed = False
            is_terminated = True
        else:
            records, is_fully_parsed = self._recover_records(line)
        if not (is_fully_parsed or is_terminated):
            return None
        if not is_fully_parsed:
            self.skipped.append(self._terminated_line_count + 1)
        self.offset = file.tell()
        if is_terminated:
            self._terminated_line_count += 1
        return records

    def _recover_records(self, line: bytes) -> tuple[list[T], bool]:
        """Return the records recoverable from `line`, and whether they cover all of it."""
        records = self._repair_and_decode(line)
        if records is not None:
            return records, True
        fragments = [
            self._repair_and_decode(fragment)
            for fragment in _RECORD_BOUNDARY.split(line, _MAX_SPLITS_PER_LINE)
        ]
        is_fully_parsed = None not in fragments and b"\0" not in line
        return [record for fragment in fragments for record in fragment or ()], is_fully_parsed

    def _repair_and_decode(self, data: bytes) -> list[T] | None:
        try:
            text = repair_unicode(data).strip()
            return [self._decode(text.encode())] if text else []
        except (ValueError, RecursionError):
            return None
