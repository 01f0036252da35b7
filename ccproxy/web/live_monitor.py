"""Poll the running sessions in child processes, and only when a page asks for them."""

import os
import threading
import time
from collections.abc import Callable

from flask import Flask

from ccproxy.errors import CcproxyError
from ccproxy.live.installed_hooks import read_installed_limits
from ccproxy.live.overview import Overview, OverviewPoller
from ccproxy.live.session_follower import FollowerResult, ListedSession, SessionFollower
from ccproxy.paths import get_data_directory
from ccproxy.web.polling_worker import PollingWorker

_RESTART_DELAY_SECONDS = 5
# Enough to analyze a new call. Opening a large session takes longer, and must not delay the others.
_LARGE_SESSIONS_TIMEOUT_SECONDS = 0.1


class LiveMonitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._overview_worker = PollingWorker(_create_overview_poll)
        self._large_sessions_worker = PollingWorker(_create_follower_poll)
        self._restart_at = 0.0

    def get_overview(self, timeout_seconds: float) -> Overview | None:
        """Poll the sessions. After `timeout_seconds` return the previous result, or None if there is none."""
        deadline = time.monotonic() + timeout_seconds
        with self._lock:
            if time.monotonic() >= self._restart_at:
                try:
                    return self._poll_workers(deadline - time.monotonic())
                except (EOFError, OSError):
                    self.close()
                    self._restart_at = time.monotonic() + _RESTART_DELAY_SECONDS
            raise CcproxyError("The process that polls the sessions has exited, and will be restarted.")

    def close(self) -> None:
        self._overview_worker.close()
        self._large_sessions_worker.close()

    def _poll_workers(self, timeout_seconds: float) -> Overview | None:
        overview = self._overview_worker.poll(None, timeout_seconds)
        # Without requests the worker exits, which frees the memory of the large sessions.
        if not (overview and overview.large_sessions):
            return overview
        result = self._large_sessions_worker.poll(overview.large_sessions, _LARGE_SESSIONS_TIMEOUT_SECONDS)
        return overview.merge_result(result) if result else overview


def get_live_monitor(app: Flask) -> LiveMonitor:
    monitor: LiveMonitor = app.extensions.setdefault("ccproxy.live_monitor", LiveMonitor())
    return monitor


def _create_overview_poll() -> Callable[[None], Overview]:
    poller = OverviewPoller(get_data_directory(), read_installed_limits(os.environ).warn_cost_usd)
    return lambda _: poller.poll(time.time())


def _create_follower_poll() -> Callable[[list[ListedSession]], FollowerResult]:
    follower = SessionFollower(get_data_directory(), read_installed_limits(os.environ).warn_cost_usd)
    return lambda listed_sessions: follower.poll(listed_sessions, time.time())
