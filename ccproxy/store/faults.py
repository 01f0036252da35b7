"""Notices about storage faults. A reading command continues after one, and prints each notice once."""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from ccproxy.errors import CcproxyError
from ccproxy.formats.escaping import escape_control_characters

_printed_notices: set[Hashable] = set()


class ReadFault(NamedTuple):
    """Stored data that could not be read."""

    path: Path
    # The cause. It names `path`.
    message: str
    # None if any session can be affected.
    session_id: str | None = None
    may_hide_calls: bool = True


class FaultLog:
    def __init__(self, prints_notices: bool = True) -> None:
        # Repeats are counted too, so a caller can tell whether any fault occurred during an operation.
        self.count = 0
        self._count_at_last_occurrence: dict[ReadFault, int] = {}
        self._prints_notices = prints_notices

    def __iter__(self) -> Iterator[ReadFault]:
        return iter(self._count_at_last_occurrence)

    def add(self, fault: ReadFault) -> None:
        self.count += 1
        self._count_at_last_occurrence[fault] = self.count
        if self._prints_notices:
            notice = f"Totals may be incomplete. {fault.message} To check every store, run: ccproxy doctor"
            print_notice_once(notice, key=("read", fault.path))

    def merge(self, faults: list[ReadFault]) -> None:
        """Add the faults that a worker process has returned."""
        for fault in faults:
            self.add(fault)

    def list_since(self, count: int) -> list[ReadFault]:
        """Return the faults that have occurred since `self.count` was `count`."""
        if count == self.count:
            return []
        return [fault for fault, last_count in self._count_at_last_occurrence.items() if last_count > count]


def report_write_failure(data_directory: Path, error: CcproxyError) -> None:
    notice = f"New metrics are not archived, and will be lost when their transcripts are deleted. {error}"
    print_notice_once(notice, key=("write", data_directory))


def print_notice_once(notice: str, key: Hashable = None) -> None:
    """Print the first notice for each `key`, which is by default `notice` itself."""
    import logging
    import multiprocessing

    key = key or notice
    # A worker's faults are part of its result, and the parent process reports them.
    if key in _printed_notices or multiprocessing.parent_process():
        return
    _printed_notices.add(key)
    logging.getLogger("ccproxy").warning("ccproxy: %s", escape_control_characters(notice))
