"""Start the child processes that keep heavy work, and its memory, out of the server."""

import gc
import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from ccproxy.errors import CcproxyError
from ccproxy.sessions.process_pool import allow_spawned_workers, initialize_worker


class Worker:
    """Runs `target` with the other end of `connection`, which raises EOFError once either side has exited."""

    def __init__(self, target: Callable[[Connection], None], is_daemon: bool = False) -> None:
        """A daemon cannot start a process pool, and is terminated when this process exits."""
        # A fork would inherit the listening socket, and the locks of other threads.
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_run_target, args=(target, child_connection, gc.get_threshold()), daemon=is_daemon
        )
        self._process.start()
        child_connection.close()

    def stop_process(self) -> None:
        self._process.terminate()
        self.wait_for_exit()

    def wait_for_exit(self) -> None:
        self._process.join()


def call_in_worker[Result](function: Callable[[], Result]) -> Result:
    """Return the result of `function`, which must be picklable, or raise its CcproxyError."""
    worker = Worker(partial(_send_result, function), is_daemon=True)
    try:
        result: Result | CcproxyError = worker.connection.recv()
    except EOFError as error:
        raise CcproxyError(
            "A worker process ended without a result, possibly for lack of memory. Reload the page."
        ) from error
    finally:
        worker.stop_process()
    if isinstance(result, CcproxyError):
        raise result
    return result


def _send_result(function: Callable[[], object], connection: Connection) -> None:
    try:
        connection.send(function())
    except CcproxyError as error:
        connection.send(error)


def _run_target(
    target: Callable[[Connection], None], connection: Connection, gc_threshold: tuple[int, int, int]
) -> None:
    initialize_worker()
    allow_spawned_workers()
    gc.set_threshold(*gc_threshold)
    with suppress(EOFError, ConnectionError):
        target(connection)
