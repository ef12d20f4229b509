"""The groups of a global fit, and the engine's two tasks on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.threads import map_parallel
from unbraid._engine.records.constants import FITTED, RESUME, RSS, SEARCH
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.shared import SharedSystems
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings, run_engine
from unbraid._fitting.shards import Shards
from unbraid._fitting.state import split_state
from unbraid._global_fit.request import compile_joint_model, compile_local_model
from unbraid._model import Model

_CHUNK_ROWS = 8192
_MAX_SEARCH_ROWS = 4096  # of one group
_MAX_RSS = 1e170  # The engine gives a row where its curve is undefined a larger squared residual.

type NoiseIndex = tuple[int, int]  # a family and a variance model


class Sharing(NamedTuple):
    """The S shared entries of theta: the curves' parameters, and then those of the noise."""

    noise: NoiseIndex | None  # None if each group has its own
    indices: Integers
    offsets: Floats  # (groups, S): a group's entry is the shared value plus this
    bounds: Floats  # (S, low and high)
    y_size: float = 0.0
    prior_fraction: float = 1.0  # each group's part of the priors on the noise


class Profile(NamedTuple):
    """Every group's optimum at fixed shared values. Excluded groups have zeros."""

    values: Floats
    is_fitted: np.ndarray
    objectives: Floats
    output: EngineOutput
    gradient: Floats  # This and the next three are described in `SharedSystems`.
    information: Floats
    diagonal: Floats
    sensitivity: Floats


class Solution(NamedTuple):
    sharing: Sharing
    profile: Profile
    local: CompiledModel  # the model of the last search, whose outcomes explain failed groups
    searched: EngineOutput


@dataclass(frozen=True, eq=False)
class Problem:
    compiled: CompiledModel
    names: tuple[str, ...]  # of the shared parameters
    data: FitInput  # sorted by group
    starts: Integers  # each group's first row, followed by the number of rows
    settings: Settings

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled model holds addresses, so it is compiled again after unpickling."""
        return build_problem, (
            self.compiled.model,
            self.names,
            self.data,
            self.starts,
            self.settings,
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def parameter_indices(self) -> Integers:
        return np.array([self.compiled.free.index(name) for name in self.names])

    @cached_property
    def local_indices(self) -> Integers:
        return np.delete(np.arange(len(self.compiled.free)), self.parameter_indices)

    def select_groups(self, groups: Any) -> Problem:
        return self._take_rows([np.arange(*self.starts[group : group + 2]) for group in groups])

    @cached_property
    def subsample(self) -> Problem:
        """The same groups, with a sample of the rows of each large one."""
        if np.diff(self.starts).max() <= _MAX_SEARCH_ROWS:
            return self
        rows = [np.arange(first, end) for first, end in pairwise(self.starts)]
        for group in np.flatnonzero(np.diff(self.starts) > _MAX_SEARCH_ROWS):
            data = self.data.take(rows[group])
            if data.find_usable_rows().any():
                rows[group] = rows[group][Shards(data, Settings()).draw_sample(_MAX_SEARCH_ROWS)]
        sample = self._take_rows(rows)
        vars(sample)["subsample"] = sample  # Whole subjects may exceed the limit.
        return sample

    def search_separately(self, compiled: CompiledModel) -> EngineOutput:
        """The output describes the rows of `subsample`."""

        def search_chunk(_: slice, data: FitInput, starts: Integers) -> EngineOutput:
            work = compiled.allocate_workspace(int(np.diff(starts).max()))
            return run_engine(compiled, data, self.settings, starts=starts, task=SEARCH, work=work)

        return self.subsample._map_chunks(search_chunk)

    def search_locally(
        self, values: Floats, noise: NoiseIndex | None
    ) -> tuple[CompiledModel, EngineOutput]:
        """Search each group at those shared values. The states returned are the joint model's."""
        shared = values[: len(self.names)]
        fixed = dict(zip(self.names, shared.tolist(), strict=True))
        local = compile_local_model(self.compiled, fixed, self.data)
        output = self.search_separately(local if noise is None else _restrict_noise(local, noise))
        positions = self.parameter_indices - np.arange(len(shared))
        return local, replace(output, state=np.insert(output.state, positions, shared, axis=1))

    def optimize_locally(
        self,
        sharing: Sharing,
        values: Floats,
        initial_states: Sequence[Floats],
        is_included: np.ndarray,
        *,
        fixed_index: int = -1,
        is_final: bool = False,
    ) -> Profile:
        """Optimize each group from the best of its ``initial_states``.

        ``values`` may differ by group. ``is_final`` adds the covariances and the row outputs.
        """
        arrays, count, size = self.compiled.arrays, len(self), len(sharing.indices)
        states = np.stack(initial_states, axis=1)
        parameters = split_state(arrays, states).parameters
        parameters[:] = parameters.clip(*arrays.extended_bounds.T)
        states[..., sharing.indices] = (values + sharing.offsets)[:, None]
        is_fixed = np.isin(np.arange(arrays.unknown_count), [*sharing.indices, fixed_index])
        shapes = (size,), (size, size), (size,), (size, arrays.unknown_count)
        results = [np.zeros((count, *shape)) for shape in shapes]

        def resume_chunk(groups: slice, data: FitInput, starts: Integers) -> EngineOutput:
            systems = SharedSystems(
                sharing.indices,
                is_fixed.astype(np.int64),
                is_included[groups].astype(np.int64),
                states[groups],
                sharing.y_size,
                is_final,
                *(result[groups] for result in results),
            )
            work = self.compiled.get_workspace(int(np.diff(starts).max()))
            rows = replace(work.data, penalty_fraction=sharing.prior_fraction)
            work = replace(work, data=rows, shared_systems_address=systems.address)
            options: dict[str, Any] = {
                "include_row_outputs": is_final,
                "work": work,
                "search_budget_factor": 0,
            }
            return run_engine(
                self.compiled, data, self.settings, starts=starts, task=RESUME, **options
            )

        output = self._map_chunks(resume_chunk)
        objectives = split_state(arrays, output.state).objective
        is_fitted = (output.outcome == FITTED) & np.isfinite(objectives + results[0].sum(axis=1))
        is_fitted &= (output.residual_statistics[:, :-1, RSS] < _MAX_RSS).all(axis=1)
        for result in results:
            result[~is_fitted] = 0
        return Profile(values, is_fitted, np.where(is_fitted, objectives, 0), output, *results)

    def _take_rows(self, rows: list[Integers]) -> Problem:
        starts = np.cumsum([0, *map(len, rows)])
        return replace(self, data=self.data.take(np.concatenate(rows)), starts=starts)

    @cached_property
    def _chunks(self) -> list[tuple[slice, FitInput, Integers]]:
        starts, count = self.starts, math.ceil(self.starts[-1] / _CHUNK_ROWS)
        bounds = np.unique(np.searchsorted(starts, np.linspace(0, starts[-1], count + 1)))
        return [
            (
                slice(a, b),
                self.data.take(slice(starts[a], starts[b])),
                starts[a : b + 1] - starts[a],
            )
            for a, b in pairwise(bounds)
        ]

    def _map_chunks(self, run: Callable[[slice, FitInput, Integers], EngineOutput]) -> EngineOutput:
        thread_count = min(self.settings.workers, len(self._chunks))
        parts = list(map_parallel(lambda chunk: run(*chunk), self._chunks, thread_count))
        if len(parts) == 1:
            return parts[0]
        names = {field.name for field in fields(EngineOutput)} - {"information", "draws"}
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **joined)


def build_problem(
    model: Model, names: tuple[str, ...], data: FitInput, starts: Integers, settings: Settings
) -> Problem:
    return Problem(compile_joint_model(model, names, data), names, data, starts, settings)


def _restrict_noise(compiled: CompiledModel, noise: NoiseIndex) -> CompiledModel:
    is_allowed = np.zeros_like(compiled.arrays.noise.is_allowed)
    is_allowed[noise] = 1
    tables = replace(
        compiled.arrays.noise,
        is_allowed=is_allowed,
        base_family=noise[0],
        base_variance_model=noise[1],
    )
    return replace(compiled, arrays=replace(compiled.arrays, noise=tables))
