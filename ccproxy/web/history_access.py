"""Give requests the indexed history, one at a time, and the caches of what is derived from it."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from flask import current_app

from ccproxy.paths import get_data_directory
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.history_cache import HistoryCache
from ccproxy.queries.history_extras import ExtrasCache
from ccproxy.web.indexing import RequestIndexObserver, require_index
from ccproxy.web.workers import call_in_worker

_lock = threading.Lock()


@contextmanager
def open_history(needs_analyses: bool = True) -> Iterator[IndexedHistory]:
    """Yield the same object for as long as no source has changed."""
    with _lock:
        # The request that held the lock may have restarted the job.
        require_index(needs_analyses)
        history = get_history_cache().open_history(get_data_directory(), RequestIndexObserver())
        with closing(history.indexer.database):
            yield history


def is_history_locked() -> bool:
    return _lock.locked()


def get_history_cache() -> HistoryCache:
    """Use it only inside `open_history`."""
    cache: HistoryCache = current_app.extensions.setdefault("history_cache", HistoryCache())
    return cache


def get_extras_cache() -> ExtrasCache:
    cache: ExtrasCache = current_app.extensions.setdefault("extras_cache", ExtrasCache(call_in_worker))
    return cache
