"""Calling the engine."""

import threading
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._engine.launch import run_job
from unbraid._engine.records.constants import FIT, WARM_START
from unbraid._engine.records.job import Batch, EngineOutput, allocate_output
from unbraid._engine.records.workspace import Workspace
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.curve_compilation import estimate_search_effort
from unbraid._fitting.fit_input import FitInput

# A model keeps its own small workspaces. Each thread also keeps its last one of a medium size.
_MEDIUM_ROW_COUNTS = range(1025, 16_385)
_last_workspace = threading.local()


class Settings(NamedTuple):
    seed: int = 0
    disabled_features: int = 0  # see `ablation`
    workers: int = 1  # for one large data set; it never changes the result
    order: str = "position"  # of exchangeable curves; or "share", the largest first
    frequency_hint: float = 0.0  # see `EngineJob`


def run_engine(
    compiled: CompiledModel,
    points: FitInput,
    settings: Settings,
    *,
    starts: Integers | None = None,
    task: int = FIT,
    warm_start: Floats | None = None,
    search_budget_factor: float = 1.0,
    include_row_outputs: bool = False,
    work: Workspace | None = None,
) -> EngineOutput:
    """Do a task for one group, or for those that begin at ``starts``. ``warm_start`` is a state."""
    rows = len(points.y)
    largest = rows if starts is None else int(np.diff(starts).max())
    starts = np.array([0, rows]) if starts is None else starts
    work = work or _get_workspace(compiled, largest)
    if warm_start is not None:
        work.solution.states[WARM_START] = warm_start
    output = allocate_output(compiled.arrays, len(starts) - 1, rows, include_row_outputs)
    run_job(
        work,
        Batch(starts, *points),
        output,
        task,
        settings.seed % 2**31,
        search_budget_factor
        and search_budget_factor * estimate_search_effort(compiled.model, points.x[0]),
        warm_start is not None,
        settings.disabled_features,
        settings.order == "share",
        settings.frequency_hint,
    )
    return output


def _get_workspace(compiled: CompiledModel, row_count: int) -> Workspace:
    if row_count not in _MEDIUM_ROW_COUNTS:
        return compiled.get_workspace(row_count)
    work = getattr(_last_workspace, "work", None)
    if work is None or work.model is not compiled.arrays or len(work.data.order) <= row_count:
        work = _last_workspace.work = compiled.allocate_workspace(row_count)
    return work
