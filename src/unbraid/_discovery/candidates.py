"""The fit of one candidate set of curves, started from the fit of another."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._discovery.criterion import (
    compute_fine_structure_score,
    compute_redundancy_score,
    compute_scores,
    compute_segment_score,
)
from unbraid._engine.records import constants
from unbraid._engine.records.job import EngineOutput
from unbraid._families.definitions import get_family
from unbraid._families.noise_model import FAMILY_VARIANTS, SEPARATE
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.state import (
    allocate_state,
    build_mixing,
    count_free_parameters,
    evaluate_curve,
    split_state,
)
from unbraid._results import Candidate


class Component(NamedTuple):
    """The start of one curve. Without ``parameters``, the engine initializes it."""

    curve_type: int  # an index into the search space
    parameters: dict[str, float] | None = None
    scale_block: Floats | None = None
    log_weight: Floats | None = None
    smoothness: float = 0.0  # the log of a spline's smoothing parameter


@dataclass(frozen=True, eq=False)
class CandidateFit:
    curve_types: tuple[int, ...]
    compiled: CompiledModel
    output: EngineOutput
    data: FitInput
    resolution: float  # added in quadrature to the noise, in distances between curves

    @property
    def state(self) -> Floats:
        return self.output.state[0]

    @property
    def curve_count(self) -> int:
        return len(self.curve_types)

    @property
    def free_parameters(self) -> int:
        return int(count_free_parameters(self.output)[0])

    @property
    def is_fitted(self) -> bool:
        return bool(self.output.outcome[0] == constants.FITTED)

    @cached_property
    def has_plain_noise(self) -> bool:
        """Whether the noise model is the simplest allowed, apart from separate scales."""
        noise, state = self.compiled.arrays.noise, split_state(self.compiled.arrays, self.state)
        is_simplest = state.variance_model <= max(noise.base_variance_model, SEPARATE)
        return bool(state.family == noise.base_family and is_simplest)

    @cached_property
    def score(self) -> float:
        """Lower is better."""
        score = float(compute_scores(self.compiled, self.output)[0])
        if self.is_fitted and self._has_unbounded_density:
            score += compute_fine_structure_score(self.output, self.data.y, self.row_moments[1])
        if self._has_distances:
            score += compute_redundancy_score(self.output, *self._resolved_moments)
        return score + self.segment_score

    @cached_property
    def segment_score(self) -> float:
        """The part of the score that is due to curves that join end to end."""
        if not self._has_distances:
            return 0.0
        return compute_segment_score(self.output.labels, self.data.x[0], *self._resolved_moments)

    @property
    def _has_unbounded_density(self) -> bool:
        arrays, state = self.compiled.arrays, split_state(self.compiled.arrays, self.state)
        return not (arrays.known_scale or get_family(FAMILY_VARIANTS[state.family][0]).is_discrete)

    @property
    def _has_distances(self) -> bool:
        """Subjects are separated by all their rows together, so distances at one row say little."""
        return self.curve_count > 1 and self.is_fitted and not self.data.subjects.size

    @property
    def _resolved_moments(self) -> tuple[Floats, Floats]:
        values, sd = self.row_moments
        return values, np.hypot(sd, self.resolution)

    @cached_property
    def is_undetermined(self) -> bool:
        return bool((self.output.parameter_flags & constants.UNDETERMINED).any())

    @cached_property
    def components(self) -> list[Component]:
        state = split_state(self.compiled.arrays, self.state)
        parameters = [
            {name: state.parameters[index] for name, index in curve.parameter_indices.items()}
            for curve in self.compiled.curves
        ]
        blocks = state.curve_scale_blocks, state.log_weights[:-1], state.scale_blocks[:, -1]
        return list(map(Component, self.curve_types, parameters, *blocks, strict=True))

    @cached_property
    @np.errstate(all="ignore")
    def row_moments(self) -> tuple[Floats, Floats]:
        """Each curve's value and the standard deviation of its noise, as (rows, curves)."""
        compiled, data = self.compiled, self.data
        values = np.column_stack(
            [evaluate_curve(compiled, self.output, k, data.x) for k in range(self.curve_count)]
        )
        trials = data.trials if data.trials.size else None
        sd = build_mixing(compiled, self.output).compute_noise(data.x.T, values, trials)
        return values, sd * data.y_error[:, None] if data.y_error.size else sd

    def build_record(self) -> Candidate:
        formulas = tuple(curve.formula for curve in self.compiled.model.curves)
        log_likelihood = float(self.output.log_likelihood[0])
        return Candidate(formulas, self.free_parameters, log_likelihood, self.score)


def build_warm_start(
    compiled: CompiledModel, components: list[Component], parent: CandidateFit
) -> Floats:
    """Return a state with those curves and the nuisance model of ``parent``."""
    vector, default = allocate_state(compiled.arrays), parent.components[0]
    state = split_state(compiled.arrays, vector)
    previous = split_state(parent.compiled.arrays, parent.state)
    state.parameters[:], state.shapes[:], state.fields[:] = np.nan, previous.shapes, previous.fields
    state.log_weights[-1] = previous.log_weights[-1]
    for k, (component, curve) in enumerate(zip(components, compiled.curves, strict=True)):
        for name, value in (component.parameters or {}).items():
            state.parameters[curve.parameter_indices[name]] = value
        source = default if component.scale_block is None else component
        state.scale_blocks[k], state.log_weights[k] = source.scale_block, source.log_weight
        state.scale_blocks[k, -1] = component.smoothness
    return vector
