"""Progress on standard error: a bar in a terminal, or an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress

from unbraid._cli.terminal import print_notes

_INITIAL_DELAY_SECONDS = 1.0  # shorter work shows nothing, and does not import rich
_FRAME_INTERVAL_SECONDS = 0.1
_LINE_INTERVAL_SECONDS = 10.0


class ProgressState:
    """Any thread may update it."""

    def __init__(self, stage: str) -> None:
        self.stage, self.start_time = stage, time.monotonic()
        self.update(stage, 0, 0)

    def update(
        self, stage: str, done: int, total: int, resumed: int = 0, is_waiting: bool = False
    ) -> None:
        if stage != self.stage:
            self.start_time = time.monotonic()
        self.stage, self.done, self.total, self.resumed = stage, done, total, resumed
        self.is_waiting = is_waiting

    def format_status(self) -> str:
        done, total, elapsed = self.done, self.total, time.monotonic() - self.start_time
        if self.is_waiting:
            return f"Waiting for workers: the cluster has none. {done:,} of {total:,} groups done"
        if not total or done <= self.resumed:
            return f"{self.stage.capitalize()}, {timedelta(seconds=round(elapsed))} so far"
        remaining = timedelta(seconds=round(elapsed * (total - done) / (done - self.resumed)))
        count = (
            f"{done:,} of {total:,} groups" if self.stage == "fitting" else f"{done / total:.0%}"
        )
        return f"{self.stage.capitalize()}: {count}, {remaining} left"


@contextmanager
def show_progress(stage: str) -> Iterator[ProgressState]:
    state, finished = ProgressState(stage), threading.Event()
    display = _draw_bar if sys.stderr.isatty() else _write_lines

    def display_after_delay() -> None:
        if not finished.wait(_INITIAL_DELAY_SECONDS):
            display(state, finished.wait)

    thread = threading.Thread(target=display_after_delay, daemon=True)
    thread.start()
    try:
        yield state
    finally:
        finished.set()
        thread.join()


def _write_lines(state: ProgressState, wait_until_finished: Callable[[float], bool]) -> None:
    # The first line is written early only if it has a count.
    timeout = _INITIAL_DELAY_SECONDS
    while not wait_until_finished(timeout):
        if state.done or timeout == _LINE_INTERVAL_SECONDS:
            print_notes(state.format_status())
        timeout = _LINE_INTERVAL_SECONDS


def _draw_bar(state: ProgressState, wait_until_finished: Callable[[float], bool]) -> None:
    console = Console(stderr=True)
    columns = BarColumn(), "{task.description}"
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(state.format_status(), total=None)
        while not wait_until_finished(_FRAME_INTERVAL_SECONDS):
            total = state.total or None
            bar.update(task, description=state.format_status(), completed=state.done, total=total)
