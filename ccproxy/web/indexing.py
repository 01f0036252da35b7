"""Build the index in a child process, and show its progress in place of the views that need it."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from flask import Flask, Response, current_app, has_request_context

from ccproxy.errors import CcproxyError
from ccproxy.paths import get_data_directory
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.observer import QueryObserver
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.search_index import SearchIndex
from ccproxy.web.rendering import render_view
from ccproxy.web.workers import Worker

_EXTENSION_NAME = "ccproxy.index_job"
# The calls, the search texts, and then the analyses.
_STEP_COUNT = 3
# Until this long after the start a request waits, so that a current index never shows the progress page.
_STARTUP_WAIT_SECONDS = 3
# A request indexes what has changed, unless the rest would take longer than this.
_MAX_REMAINING_SECONDS = 3
# Large running sessions change during every job. Without this interval, their page would never open.
_MIN_JOB_INTERVAL_SECONDS = 30


class IndexProgress(NamedTuple):
    step_number: int = 1
    activity: str = "Finding sessions"
    done_bytes: int = 0
    total_bytes: int = 0

    @property
    def is_last_step(self) -> bool:
        return self.step_number == _STEP_COUNT


class IndexPendingError(Exception):
    """The job has not yet built the part of the index that the request needs."""


class IndexJob:
    def __init__(self, app: Flask, on_finished: Callable[[], None] | None = None) -> None:
        """`on_finished` runs in a background thread after each run, unless the job is closed first."""
        self._on_finished = on_finished
        self._finished = threading.Event()
        self._finished_at = math.inf
        self._wait_deadline = time.monotonic() + _STARTUP_WAIT_SECONDS
        self.start_worker()
        app.extensions[_EXTENSION_NAME] = self

    @property
    def can_restart(self) -> bool:
        return time.monotonic() - self._finished_at >= _MIN_JOB_INTERVAL_SECONDS

    def start_worker(self) -> None:
        self._worker = Worker(_build_index)
        self.progress = IndexProgress()
        self._finished_at = math.inf
        self._finished.clear()
        threading.Thread(target=self._receive_progress, args=(self._worker,), daemon=True).start()

    def wait_until_finished(self) -> bool:
        return self._finished.wait(max(0, self._wait_deadline - time.monotonic()))

    def close(self) -> None:
        self._on_finished = None
        self._worker.stop_process()

    def _receive_progress(self, worker: Worker) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.progress = worker.connection.recv()
        self._finished_at = time.monotonic()
        self._finished.set()
        worker.wait_for_exit()
        if on_finished := self._on_finished:
            on_finished()


class RequestIndexObserver(QueryObserver):
    """Moves slow indexing, as after an import or a new skill, from the request to the job."""

    def create_progress(self, activity: str) -> Callable[[int, int], None] | None:
        job: IndexJob | None = current_app.extensions.get(_EXTENSION_NAME) if has_request_context() else None
        if not (job and job.can_restart):
            return None
        start_time = time.monotonic()

        def check_remaining_time(done_bytes: int, total_bytes: int) -> None:
            elapsed_seconds = time.monotonic() - start_time
            # Only long work reports its start.
            if not done_bytes or elapsed_seconds * (total_bytes / done_bytes - 1) > _MAX_REMAINING_SECONDS:
                job.start_worker()
                raise IndexPendingError

        return check_remaining_time


def require_index(needs_analyses: bool) -> None:
    """Raise IndexPendingError unless the index is built. Its calls are ready long before its analyses."""
    job: IndexJob | None = current_app.extensions.get(_EXTENSION_NAME)
    if job is None or job.wait_until_finished():
        return
    if needs_analyses or not job.progress.is_last_step:
        raise IndexPendingError


def render_progress_page(_: IndexPendingError) -> Response:
    progress = current_app.extensions[_EXTENSION_NAME].progress
    response = render_view(
        "indexing.html", title="Indexing your history", progress=progress, step_count=_STEP_COUNT
    )
    response.status_code = 202
    response.headers["Refresh"] = "1"
    return response


class _ProgressSender(QueryObserver):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._step_numbers = itertools.count(1)

    def create_progress(self, activity: str) -> Callable[[int, int], None]:
        step_number = next(self._step_numbers)
        self._connection.send(IndexProgress(step_number, activity))
        return lambda done_bytes, total_bytes: self._connection.send(
            IndexProgress(step_number, activity, done_bytes, total_bytes)
        )


def _build_index(connection: Connection) -> None:
    observer = _ProgressSender(connection)
    # The first request meets the same error, and shows it.
    with suppress(CcproxyError, OSError):
        history = IndexedHistory(SessionCatalog(get_data_directory()), observer)
        texts = SearchIndex(history.indexer).load_texts(
            history.sessions, observer.create_progress("Indexing prompts")
        )
        deque(texts, maxlen=0)
        # The rules need the analysis, so this fills the tables of both.
        results = history.analysis_cache.load_rule_results(
            history.sessions, observer.create_progress("Counting tokens")
        )
        deque(results, maxlen=0)
