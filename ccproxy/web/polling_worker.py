"""A child process that answers repeated requests, for a caller that cannot wait for a slow answer."""

import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from ccproxy.web.workers import Worker

# Without a request for this long the process exits, which frees its memory.
_IDLE_SECONDS = 600
# An older result is not returned, because nothing has kept it current.
_MAX_RESULT_AGE_SECONDS = 5


class PollingWorker[Request, Result]:
    """The process starts at the first `poll`. This class is not thread-safe."""

    def __init__(self, create_handler: Callable[[], Callable[[Request], Result]]) -> None:
        """`create_handler` must be picklable, and runs once in the process."""
        self._target = partial(_serve_requests, create_handler)
        self._worker: Worker | None = None
        self._result: Result | None = None
        self._is_request_pending = False
        self._is_request_outdated = False
        self._polled_at = 0.0

    def poll(self, request: Request, timeout_seconds: float) -> Result | None:
        """After `timeout_seconds` return the previous result, or None. Raise EOFError if the process died."""
        idle_seconds = time.monotonic() - self._polled_at
        self._polled_at = time.monotonic()
        if idle_seconds > _IDLE_SECONDS:
            self.close()
        if idle_seconds > _MAX_RESULT_AGE_SECONDS:
            self._result = None
            self._is_request_outdated = self._is_request_pending
        self._worker = self._worker or Worker(self._target, is_daemon=True)
        connection = self._worker.connection
        if self._is_request_pending:
            self._receive_result(connection, 0)
        if not self._is_request_pending:
            connection.send(request)
            self._is_request_pending = True
        self._receive_result(connection, max(0, timeout_seconds))
        return self._result

    def close(self) -> None:
        if self._worker:
            self._worker.stop_process()
        self._worker = None
        self._is_request_pending = False
        self._is_request_outdated = False

    def _receive_result(self, connection: Connection, timeout_seconds: float) -> None:
        if connection.poll(timeout_seconds):
            result = connection.recv()
            self._result = None if self._is_request_outdated else result
            self._is_request_pending = False
            self._is_request_outdated = False


def _serve_requests[Request](
    create_handler: Callable[[], Callable[[Request], object]], connection: Connection
) -> None:
    handle_request = create_handler()
    while connection.poll(_IDLE_SECONDS):
        connection.send(handle_request(connection.recv()))
