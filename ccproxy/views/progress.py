"""Report the progress of a long scan on stderr."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_INITIAL_DELAY_SECONDS = 1.0
# A log or a pipe cannot redraw a line, so it gets fewer updates.
_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 5.0


class ScanProgress:
    def __init__(self, description: str) -> None:
        self._description = description
        self._is_terminal = sys.stderr.isatty()
        self._next_update_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._line_length = 0

    def __call__(self, done_bytes: int, total_bytes: int) -> None:
        if done_bytes >= total_bytes:
            if self._line_length and self._is_terminal:
                print("\r" + " " * self._line_length, end="\r", file=sys.stderr, flush=True)
        elif time.monotonic() >= self._next_update_time:
            interval = _TERMINAL_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
            self._next_update_time = time.monotonic() + interval
            line = f"{self._description}: {done_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB"
            self._line_length = len(line)
            print(line, end="\r" if self._is_terminal else "\n", file=sys.stderr, flush=True)


@contextmanager
def show_elapsed_time(description: str) -> Iterator[None]:
    """Show the elapsed time on a terminal, for work that cannot report its progress.

    No thread is started, so the work may fork.
    """
    if sys.platform == "win32" or not sys.stderr.isatty():
        yield
        return
    import signal

    start_time = time.monotonic()
    line_length = 0

    def print_elapsed_time(*_: object) -> None:
        nonlocal line_length
        line_length = os.write(
            sys.stderr.fileno(), f"{description}: {time.monotonic() - start_time:.0f} s\r".encode()
        )

    previous_handler = signal.signal(signal.SIGALRM, print_elapsed_time)
    signal.setitimer(signal.ITIMER_REAL, _INITIAL_DELAY_SECONDS, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
        if line_length:
            print(" " * line_length, end="\r", file=sys.stderr, flush=True)
