"""Thread pools with bounded prefetching, whose tasks stop when their consumer does."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
lazy from concurrent.futures import CancelledError
lazy from multiprocessing.pool import AsyncResult, ThreadPool

from unbraid._core.errors import InputError

_PREFETCH_PER_THREAD = 3  # so that one slow item does not leave the other threads idle
_POLL_SECONDS = 0.1

# In a pool's threads, an event that is set when the pool's results are no longer needed.
_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def get_worker_count(workers: int | None) -> int:
    if workers is None:
        return os.process_cpu_count() or 1
    if not isinstance(workers, Integral) or workers < 1:
        raise InputError(f"workers must be 1 or more, not {workers!r:.60}.")
    return int(workers)


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like ``map``, on a pool of threads."""
    with _open_pool(threads) as pool:
        pending: deque[AsyncResult[Result]] = deque()
        for item in items:
            pending.append(pool.apply_async(function, (item,)))
            if len(pending) >= _PREFETCH_PER_THREAD * threads:
                yield _wait_for_result(pending.popleft())
        while pending:
            yield _wait_for_result(pending.popleft())


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map_ordered`, or ``map`` on the calling thread if ``threads`` is 1."""
    return map_ordered(function, items, threads) if threads > 1 else map(function, items)


def run_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Call ``function`` on a thread, so that native code without polling cannot delay Ctrl-C."""
    with _open_pool(1) as pool:
        return _wait_for_result(pool.apply_async(function))


def check_cancellation() -> None:
    """Raise `CancelledError` in a thread whose pool has been closed."""
    event = _cancellation.get()
    if event and event.is_set():
        raise CancelledError


@contextmanager
def _open_pool(threads: int) -> Iterator[ThreadPool]:
    """The threads are daemons, so exiting never waits for them."""
    event = threading.Event()
    with ThreadPool(threads, _cancellation.set, (event,)) as pool:
        try:
            yield pool
        finally:
            event.set()


def _wait_for_result[Result](pending: AsyncResult[Result]) -> Result:
    """A wait without a timeout can miss Ctrl-C, on Windows or once polars handles the signal."""
    while not pending.ready():
        pending.wait(_POLL_SECONDS)
        check_cancellation()
    return pending.get()
