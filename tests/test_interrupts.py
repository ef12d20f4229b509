"""Ctrl-C stops a fit, and the kernels that run it."""

import _thread
import threading

import numpy as np
import pytest

import unbraid
from unbraid._engine import launch

SLOW_FORMULA = "*".join(f"(a{i} + b{i}*x)" for i in range(19))


@pytest.mark.parametrize("workers", [1, 2])
def test_interrupt_aborts_every_running_kernel(monkeypatch, workers):
    entry_point, outcomes = launch._load_entry_point(), []
    interrupter, finished = threading.Timer(0.05, _thread.interrupt_main), threading.Semaphore(0)
    started = threading.Barrier(workers, interrupter.start)

    def run_and_record(address):
        started.wait()
        try:
            entry_point(address)
        except RuntimeError:
            outcomes.append("aborted")
            raise
        finally:
            finished.release()

    monkeypatch.setattr(launch, "_load_entry_point", lambda: run_and_record)
    x, y = np.random.default_rng(0).uniform(size=(2, 20_000))
    with pytest.raises(KeyboardInterrupt):
        unbraid.fit_groups(x, y, np.arange(len(x)) // 100, SLOW_FORMULA, workers=workers)
    assert all(finished.acquire(timeout=60) for _ in range(workers))
    assert outcomes == ["aborted"] * workers
    started.abort()
    monkeypatch.undo()
    assert unbraid.fit([0, 1, 2], [1, 3, 5], "line").params["slope"] == pytest.approx(2)
