"""The slow results of the History view: its advice, the quota windows and the quota's unit.

Each needs every call of the selected sessions, so a large history's page is served without the first two,
which a second request adds.
"""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from weakref import ref

from ccproxy.analysis.quota.windows import Window
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.queries.advice import advise_history
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.quota_model import CalibratedAccount, QuotaModel
from ccproxy.queries.quota_unit import QuotaUnit, build_quota_unit
from ccproxy.schemas.advice import Advice
from ccproxy.schemas.profile_page import WindowRow
from ccproxy.schemas.quota_use import LimitKind
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.indexer import hash_history_state

# The results for at most this many bytes of sessions take about as long as the rest of the page.
MAX_SMALL_HISTORY_BYTES = 32 * 1024 * 1024
# For this long, a result is reused, and for a large history even if that has new calls.
_MAX_AGE_SECONDS = 60
_MAX_CACHED_RESULTS = 8
_MAX_FIVE_HOUR_RANGE_SECONDS = 6 * 3600


class HistoryExtras(NamedTuple):
    advice: Advice
    # The latest first.
    windows: list[WindowRow]


def is_small_history(history: IndexedHistory) -> bool:
    sizes = accumulate(session.entry.size for session in history.sessions)
    return all(size <= MAX_SMALL_HISTORY_BYTES for size in sizes)


class _ExpiringValue[Value]:
    def __init__(self, value: Value, history: IndexedHistory, read_at: float) -> None:
        """`read_at` is the time at which the computation of `value` began."""
        self.value = value
        self.read_at = read_at
        self._history = ref(history)
        self._state = hash_history_state(history.sessions)
        self._created_at = time.monotonic()

    def is_current(self, history: IndexedHistory) -> bool:
        """Return whether no session has changed. A write to the archive alone gives another `history`."""
        return self._state == hash_history_state(history.sessions)

    def is_valid(self, history: IndexedHistory) -> bool:
        if time.monotonic() - self._created_at > _MAX_AGE_SECONDS:
            return False
        return self._history() is history or not is_small_history(history)


class ExtrasCache:
    """`load_unit` queries the `history` that it is given, so only one thread may use that at a time."""

    def __init__(self, call_in_worker: Callable[[Callable[[], HistoryExtras]], HistoryExtras]) -> None:
        """`call_in_worker` runs a function in another process, which then releases the advice's memory."""
        self._call_in_worker = call_in_worker
        self._lock = threading.Lock()
        self._units: dict[tuple[LimitKind, ...], _ExpiringValue[QuotaUnit]] = {}
        self._windows: _ExpiringValue[list[WindowRow]] | None = None
        self._advice: dict[object, _ExpiringValue[Advice]] = {}

    def load_unit(self, history: IndexedHistory, session_filter: SessionFilter) -> QuotaUnit:
        kinds = _select_limit_kinds(session_filter)
        cached = self._units.get(kinds)
        if not (cached and cached.is_valid(history)):
            read_at = time.time()
            cached = _ExpiringValue(build_quota_unit(QuotaModel(history), kinds), history, read_at)
            self._units[kinds] = cached
        return cached.value

    def find_extras(
        self, history: IndexedHistory, session_filter: SessionFilter, unit: QuotaUnit | None
    ) -> HistoryExtras | None:
        advice = self._advice.get((session_filter, unit and unit.scale))
        windows = self._windows
        if advice and windows and advice.is_valid(history) and windows.is_valid(history):
            return _select_extras(advice.value, windows.value, session_filter)
        return None

    def load_extras(
        self, history: IndexedHistory, session_filter: SessionFilter, unit: QuotaUnit | None
    ) -> HistoryExtras:
        """Return the filter's advice, and the windows that overlap its range."""
        with self._lock:
            if extras := self.find_extras(history, session_filter, unit):
                return extras
            windows = self._windows
            if windows and not windows.is_valid(history):
                windows = None
            read_at = time.time()
            compute = partial(
                _compute_extras, history.catalog.data_directory, session_filter, unit, not windows
            )
            advice, all_windows = compute() if is_small_history(history) else self._call_in_worker(compute)
            windows = windows or _ExpiringValue(all_windows, history, read_at)
            self._windows = windows
            retained_advice = dict(list(self._advice.items())[1 - _MAX_CACHED_RESULTS :])
            retained_advice[session_filter, unit and unit.scale] = _ExpiringValue(advice, history, read_at)
            self._advice = retained_advice
            return _select_extras(advice, windows.value, session_filter)

    def find_outdated_time(
        self, history: IndexedHistory, session_filter: SessionFilter, unit: QuotaUnit | None
    ) -> float | None:
        """Return the time of the oldest result for these arguments that predates a change of `history`."""
        results: list[_ExpiringValue[Any] | None] = []
        if unit:
            results.append(self._units.get(_select_limit_kinds(session_filter)))
        if self.find_extras(history, session_filter, unit):
            results += (self._advice.get((session_filter, unit and unit.scale)), self._windows)
        times = (result.read_at for result in results if result and not result.is_current(history))
        return min(times, default=None)

    def find_outdated_unit_time(self, history: IndexedHistory, session_filter: SessionFilter) -> float | None:
        """Return the time of the filter's unit, if that predates a change of `history`."""
        cached = self._units.get(_select_limit_kinds(session_filter))
        return cached.read_at if cached and not cached.is_current(history) else None

    def discard_outdated_results(self, history: IndexedHistory) -> None:
        self._units = {kinds: unit for kinds, unit in self._units.items() if unit.is_current(history)}
        self._advice = {key: advice for key, advice in self._advice.items() if advice.is_current(history)}
        if self._windows and not self._windows.is_current(history):
            self._windows = None


def _select_limit_kinds(session_filter: SessionFilter) -> tuple[LimitKind, ...]:
    """A range of about one five-hour window is measured in that limit, and others in the weekly one."""
    end = time.time() if session_filter.end == math.inf else session_filter.end
    is_short = end - session_filter.start <= _MAX_FIVE_HOUR_RANGE_SECONDS
    return ("five_hour", "seven_day") if is_short else ("seven_day", "five_hour")


def _select_extras(advice: Advice, windows: list[WindowRow], session_filter: SessionFilter) -> HistoryExtras:
    start, end = session_filter.time_range
    return HistoryExtras(advice, [window for window in windows if window.start < end and window.end > start])


def _compute_extras(
    data_directory: Path, session_filter: SessionFilter, unit: QuotaUnit | None, needs_windows: bool
) -> HistoryExtras:
    """It loads its own history, so that other requests can use the shared one meanwhile."""
    history = IndexedHistory(SessionCatalog(data_directory))
    windows = _list_windows(history) if needs_windows else []
    return HistoryExtras(advise_history(history, session_filter, unit), windows)


def _list_windows(history: IndexedHistory) -> list[WindowRow]:
    """Return the windows of `quota --history`, the latest first, without their slow attribution."""
    model = QuotaModel(history)
    if not model.has_subscription:
        return []
    accounts = model.load_accounts(-math.inf).accounts
    # A rolling window only stands for the last seven days, and has no end.
    rows = [
        _build_window_row(account, window)
        for account in accounts
        for window in account.windows
        if window.basis != "rolling"
    ]
    return sorted(rows, key=lambda row: row.start, reverse=True)


def _build_window_row(account: CalibratedAccount, window: Window) -> WindowRow:
    ticks = account.calibration.get_meter(window).ticks
    return WindowRow(
        kind=window.kind,
        start=window.start,
        end=window.end,
        is_inferred=window.basis == "inferred",
        used_percent=ticks[-1].percent if ticks else None,
        limit_hit_at=window.limit_hit_at,
        sessions=len({call.origin.session_id for call in window.calls}),
        calls=len(window.calls),
        cost_usd=sum_known_costs(call.cost_usd for call in window.calls),
    )
