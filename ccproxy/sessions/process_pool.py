"""Run jobs in batches, in a process pool if there is enough data to read."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Called with the number of processed bytes and the total.
type ProgressCallback = Callable[[int, int], None]

_BATCH_BYTES = 2 * 1024 * 1024
# With less data, starting the workers takes longer than they save. A spawned one repeats the imports.
_MIN_FORK_BYTES = 12 * 1024 * 1024
_MIN_SPAWN_BYTES = 32 * 1024 * 1024
_MAX_PROCESSES = 8
# With this many batches the work takes seconds, so its start is reported as progress of 0 bytes.
_MIN_LONG_WORK_BATCHES = 16
# It waits on a pipe and holds no lock, so it does not prevent a fork.
_PARENT_MONITOR_THREAD = "parent-monitor"

_is_spawn_allowed = False


def allow_spawned_workers() -> None:
    """Allow the "spawn" start method, which is safe only in ccproxy's own commands.

    A spawned interpreter imports the main script, and so would run a user's script again.
    """
    global _is_spawn_allowed
    _is_spawn_allowed = True


def map_jobs[Job, Result](
    work: Callable[[Job], Result],
    jobs: Sequence[tuple[Job, int]],
    progress: ProgressCallback | None,
    slowdown: int = 1,
    finish_batch: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """Yield the results of `work` in the order of `jobs`, each a job and its size in bytes.

    `slowdown` is the time that `work` takes per byte, relative to a usage-only parse.
    `finish_batch` is called after each batch of jobs, in the process that ran them.
    """
    batches: list[list[Job]] = []
    sizes: list[int] = []
    for job, size in jobs:
        if not batches or sizes[-1] * slowdown >= _BATCH_BYTES:
            batches.append([])
            sizes.append(0)
        batches[-1].append(job)
        sizes[-1] += size
    processed_bytes = 0
    total_bytes = sum(sizes)
    if progress and len(batches) >= _MIN_LONG_WORK_BATCHES:
        progress(0, total_bytes)
    run_batch = partial(_run_batch, work, finish_batch)
    pool = _create_pool(min(_count_cores(), len(batches), _MAX_PROCESSES), total_bytes * slowdown)
    batch_results = _map_in_pool(pool, run_batch, batches) if pool else map(run_batch, batches)
    try:
        for size, results in zip(sizes, batch_results, strict=True):
            yield from results
            processed_bytes += size
            if progress:
                progress(processed_bytes, total_bytes)
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


def _map_in_pool[Job, Result](
    pool: "Executor", work: Callable[[Job], Result], jobs: Sequence[Job]
) -> Iterator[Result]:
    from concurrent.futures import BrokenExecutor

    try:
        yield from pool.map(work, jobs)
    except BrokenExecutor as error:
        raise CcproxyError(
            "A worker process was killed while it read sessions, possibly for lack of memory. "
            "Run the command again."
        ) from error


def initialize_worker() -> None:
    """Make this child process ignore Ctrl-C, and exit with its parent."""
    import signal
    import threading

    # The parent handles Ctrl-C, and then stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, name=_PARENT_MONITOR_THREAD, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent does. A killed parent cannot shut the pool down, and workers would hang."""
    import multiprocessing

    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run_batch[Job, Result](
    work: Callable[[Job], Result], finish_batch: Callable[[], None] | None, batch: list[Job]
) -> list[Result]:
    try:
        return [work(job) for job in batch]
    finally:
        if finish_batch:
            finish_batch()


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _create_pool(process_count: int, work_bytes: int) -> "Executor | None":
    """Return a process pool, or None if `work_bytes` is too small or no process can safely be started."""
    import threading

    # A fork inherits what is imported already, but also any lock that another thread holds.
    thread_count = sum(thread.name != _PARENT_MONITOR_THREAD for thread in threading.enumerate())
    may_fork = sys.platform == "linux" and thread_count == 1
    if process_count < 2 or work_bytes < (_MIN_FORK_BYTES if may_fork else _MIN_SPAWN_BYTES):
        return None
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if not (may_fork or _is_spawn_allowed) or multiprocessing.current_process().daemon:
        return None
    context = multiprocessing.get_context("fork" if may_fork else "spawn")
    try:
        return ProcessPoolExecutor(process_count, context, initialize_worker)
    except (OSError, NotImplementedError):
        # Some sandboxes have no semaphores.
        return None
