"""A large data set in shards, and sums over them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from queue import SimpleQueue
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.threads import map_parallel
from unbraid._engine.records.constants import DROPPED, EVALUATE
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.workspace import Workspace
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings, run_engine
from unbraid._fitting.state import split_state

_SHARD_SIZE = 16_384
_RUN_LENGTH = 64  # consecutive rows stay together, so that their serial correlation is measured
_SUMMED_FIELDS = ("row_count", "total_weight", "log_likelihood", "residual_statistics")


class Shards:
    """Runs of rows go to the shards in turn, so each shard covers the whole range of x."""

    def __init__(self, data: FitInput, settings: Settings) -> None:
        self.data, self.settings = data, settings
        usable = np.flatnonzero(data.find_usable_rows())
        self.sorted_rows = usable[np.argsort(data.x[0, usable])]
        count = max(1, math.ceil(len(usable) / _SHARD_SIZE))
        if data.subjects.size:
            self._units = np.unique(data.subjects[self.sorted_rows], return_inverse=True)[1]
        else:
            self._units = np.arange(len(usable)) // _RUN_LENGTH
        shard_indices = (self._units % count).astype(np.min_scalar_type(count))
        ends = np.cumsum(np.bincount(shard_indices))
        self.rows = np.split(self.sorted_rows[np.argsort(shard_indices, kind="stable")], ends[:-1])
        self._shards = list(map_parallel(data.take, self.rows, settings.workers))

    def draw_sample(self, size: int) -> Integers:
        """A sample stratified in x, or of whole subjects, plus the extremes that set the scales."""
        rows, rng = self.sorted_rows, np.random.default_rng(0)
        if len(rows) <= size:
            return rows
        if self.data.subjects.size:
            chosen = np.argsort(rng.permutation(self._units.max() + 1)[self._units])[:size]
        else:
            chosen = ((np.arange(size) + rng.random(size)) * (len(rows) / size)).astype(int)
        columns = [column[rows] for column in (*self.data.x, self.data.y)]
        extremes = [find(column) for column in columns for find in (np.argmin, np.argmax)]
        return self.merge_rows(rows[chosen], rows[extremes])

    def merge_rows(self, *parts: Integers) -> Integers:
        """The union of those rows, with the other usable rows of their subjects."""
        rows, subjects = np.unique(np.concatenate(parts)), self.data.subjects
        if not subjects.size:
            return rows
        return self.sorted_rows[np.isin(subjects[self.sorted_rows], subjects[rows])]

    def evaluate[Result](
        self,
        compiled: CompiledModel,
        state: Floats,
        sample_work: Workspace,
        extract: Callable[[EngineOutput, Workspace], Result],
        include_row_outputs: bool = False,
    ) -> Iterator[Result]:
        """Call ``extract`` on each shard at that state, with the scales of a sample's fit."""
        idle: SimpleQueue[Workspace] = SimpleQueue()
        for _ in range(min(self.settings.workers, len(self._shards))):
            work = compiled.allocate_workspace(max(map(len, self.rows)))
            data = replace(work.data, penalty_fraction=1 / len(self._shards))
            idle.put(replace(work, scales=sample_work.scales, data=data))

        def evaluate_shard(shard: FitInput) -> Result:
            work = idle.get()
            try:
                output = run_engine(
                    compiled,
                    shard,
                    self.settings,
                    task=EVALUATE,
                    warm_start=state,
                    include_row_outputs=include_row_outputs,
                    work=work,
                )
                return extract(output, work)
            finally:
                idle.put(work)

        return map_parallel(evaluate_shard, self._shards, self.settings.workers)

    def sum_equations(
        self, compiled: CompiledModel, state: Floats, sample_work: Workspace
    ) -> float:
        """Write the sums over all rows into the sample's workspace. Returns the objective."""

        def extract(output: EngineOutput, work: Workspace) -> tuple[float, dict[str, Floats]]:
            sums = _get_sums(work, sample_work.optimizer.basis) if output.row_count[0] else {}
            return float(split_state(compiled.arrays, output.state[0]).objective), sums

        objective, totals = 0.0, dict[str, Any]()
        for shard_objective, sums in self.evaluate(compiled, state, sample_work, extract):
            objective += shard_objective
            totals |= {path: totals.get(path, 0) + value for path, value in sums.items()}
        for path, total in totals.items():
            attrgetter(path)(sample_work)[:] = total
        return objective

    def classify_rows(
        self,
        compiled: CompiledModel,
        state: Floats,
        sample_work: Workspace,
        include_row_outputs: bool,
    ) -> dict[str, Any]:
        """The fields of `EngineOutput` that have an entry for each row, or sum over the rows."""
        fields = self.allocate_row_outputs(compiled, include_row_outputs)
        outputs = self.evaluate(
            compiled, state, sample_work, lambda output, _: output, include_row_outputs
        )
        for rows, output in zip(self.rows, outputs, strict=True):
            for name in ("labels", "probability", "probabilities")[: 2 + include_row_outputs]:
                fields[name][rows] = getattr(output, name)
            for name in _SUMMED_FIELDS:
                fields[name] = fields.get(name, 0) + getattr(output, name)
        return fields

    def allocate_row_outputs(
        self, compiled: CompiledModel, include_row_outputs: bool
    ) -> dict[str, Any]:
        length = len(self.data.y)
        return {
            "labels": np.full(length, DROPPED),
            "probability": np.full(length, np.nan),
            "probabilities": np.zeros((length * include_row_outputs, compiled.arrays.curve_count)),
        }


def _get_sums(work: Workspace, basis: Floats) -> dict[str, Floats]:
    """A shard's sums in that basis of the parameters, by attribute path in `Workspace`."""
    change = np.eye(len(work.system.gradient))
    change[: len(basis), : len(basis)] = np.linalg.solve(work.optimizer.basis, basis)
    return {
        "system.gradient": work.system.gradient @ change,
        "system.information": change.T @ work.system.information @ change,
        "optimizer.missing_information": change.T @ work.optimizer.missing_information @ change,
        "optimizer.column_norms": work.optimizer.column_norms.copy(),
        "evaluation.residual_statistics": work.evaluation.residual_statistics.copy(),
    }
