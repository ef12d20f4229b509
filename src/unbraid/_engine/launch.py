"""Running a job in the compiled engine, which is loaded from the cache if possible."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from typing import Any

from unbraid._core.cache import hash_sources, load_or_build
from unbraid._core.threads import check_cancellation, run_interruptibly
from unbraid._engine.records.job import FIRST_POLL_COST, EngineJob
from unbraid._formula.callbacks import raise_callback_error
from unbraid._jit.loading import describe_processor, load_object_code
lazy from unbraid._engine.entry import enter_engine
lazy from unbraid._jit.compilation import compile_to_object_code

# The engine, and the layers below it, from which kernels take constants.
_SOURCE_PACKAGES = ("_engine", "_families", "_formula", "_jit", "_core")
_LOADING, _COMPILING = threading.Lock(), threading.Lock()
_PollFunction = ctypes.CFUNCTYPE(ctypes.c_double)
_POLL_SECONDS = 0.05


def run_job(*fields: Any) -> None:
    """Run the `EngineJob` with those fields, which are all but ``poll_address``."""
    with _LOADING:
        entry_point = _load_entry_point()
    errors: list[BaseException] = []
    poller = _poll_for_interrupts(errors)
    next(poller)
    callback = _PollFunction(poller.__next__)
    job = EngineJob(*fields, ctypes.c_size_t.from_buffer(callback).value)  # type: ignore[call-arg]
    try:
        entry_point(job.address)
    finally:
        raise_callback_error()
        if errors:
            raise errors[0] from None


def _poll_for_interrupts(errors: list[BaseException]) -> Iterator[float]:
    """Let signal handlers run, and yield the cost until the next poll, or 0 after an exception.

    A generator resumes inside its ``try``. In a function, the handler of a pending signal would
    raise before the first statement, and ctypes would discard the exception.
    """
    cost, previous_time = float(FIRST_POLL_COST), time.monotonic()
    try:
        while True:
            yield cost
            check_cancellation()
            now = time.monotonic()
            cost = 1 + cost / max((now - previous_time) / _POLL_SECONDS, 0.1)
            previous_time = now
    except GeneratorExit:
        return
    except BaseException as error:
        errors.append(error)
    yield 0.0


@cache
def _load_entry_point() -> Callable[[int], None]:
    bounds_check = os.environ.get("NUMBA_BOUNDSCHECK", "")
    key = hash_sources(_SOURCE_PACKAGES, version("numba"), describe_processor(), bounds_check)
    return load_object_code(*load_or_build(f"engine-{key}", _compile_on_thread))


def _compile_on_thread() -> tuple[str, bytes]:
    """An exception corrupts the compiler's state, so after Ctrl-C it runs on for the next call."""

    def compile_once() -> tuple[str, bytes]:
        with _COMPILING:
            return _compile_engine()

    return run_interruptibly(compile_once)


@cache
def _compile_engine() -> tuple[str, bytes]:
    print(
        "unbraid: compiling the engine for this machine. "
        "This happens once and takes about a minute.",
        file=sys.stderr,
    )
    return compile_to_object_code(enter_engine)
