"""A status line on the terminal during a long discovery."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count

lazy from rich.console import Console

_INITIAL_DELAY_SECONDS = 2.0  # shorter work shows nothing, and does not import rich
_listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def report_progress(curve_count: int) -> None:
    """Announce the fit of a candidate with that many curves."""
    if listener := _listener.get():
        listener(curve_count)


@contextmanager
def show_discovery_progress() -> Iterator[None]:
    """Other threads belong to batches or to the command, which show their own progress."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    start_time, candidate_numbers, status = time.monotonic(), count(1), None

    def update_status(curve_count: int) -> None:
        nonlocal status
        text = f"Discovering curves: candidate {next(candidate_numbers)}, k={curve_count}"
        if status is not None:
            status.update(text)
        elif time.monotonic() - start_time > _INITIAL_DELAY_SECONDS and sys.stderr.isatty():
            status = stack.enter_context(Console(stderr=True).status(text))

    with _listener.set(update_status), ExitStack() as stack:
        yield
