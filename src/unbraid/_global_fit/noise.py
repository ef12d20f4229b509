"""The noise of a global fit: one model with common parameters, or a model for each group."""

import math
from collections import Counter
from itertools import compress

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.levels import EXTRA_COMPLEXITY_PENALTY
from unbraid._engine.records.constants import BINOMIAL, FITTED, NEGATIVE_BINOMIAL, POISSON
from unbraid._engine.records.job import EngineOutput
from unbraid._families.noise_model import CONSTANT_CV, KNOWN, POWER, SHARED
from unbraid._fitting.state import split_state
from unbraid._global_fit.problem import NoiseIndex, Problem, Profile, Sharing, Solution

_MAX_VOTED_MODELS = 2
# With fewer rows beyond the parameters, the shared ones can bend to make one group nearly exact.
_MIN_RESIDUAL_COUNT = 3
_MIN_RELATIVE_SCALE = 1e-13


def list_noise_models(problem: Problem, separate: EngineOutput) -> list[NoiseIndex | None]:
    """The simplest candidate, and then the likeliest. None stands for a model in each group.

    A small group alone rarely shows counts or proportional noise, so those are always tried.
    """
    tables, option = problem.compiled.arrays.noise, problem.compiled.model.noise
    if option in ("separate", "varying") and tables.base_variance_model != KNOWN:
        return [None]
    votes = _count_noise_models(problem, separate, separate.outcome == FITTED)
    listed = [
        (tables.base_family, tables.base_variance_model),
        *(noise for noise, _ in votes.most_common(1 + _MAX_VOTED_MODELS) if noise[1] <= POWER),
        (BINOMIAL, KNOWN),
        (POISSON, KNOWN),
        (NEGATIVE_BINOMIAL, SHARED),
        *((tables.base_family, model) for model in range(POWER, KNOWN, -1)),
    ]
    common = [noise for noise in dict.fromkeys(listed) if tables.is_allowed[noise]]
    has_own_scales = option == "auto" and tables.is_allowed[:, SHARED:].any()
    return [*common, None] if has_own_scales else [*common]


def find_usable_groups(
    problem: Problem, noise: NoiseIndex | None, searched: EngineOutput
) -> np.ndarray:
    """A group that its curves can interpolate would have an unbounded likelihood on its own."""
    arrays = problem.compiled.arrays
    has_scale = split_state(arrays, searched.state).variance_model != KNOWN
    is_small = has_scale & (searched.row_count <= arrays.parameter_count)
    return (searched.outcome == FITTED) & ~(is_small & (noise is None))


def build_sharing(
    problem: Problem, noise: NoiseIndex | None, searched: EngineOutput
) -> tuple[Sharing, Floats]:
    """Return the shared entries and their initial values, from a search of each group."""
    arrays, indices = problem.compiled.arrays, problem.parameter_indices
    values, bounds = searched.state[0, indices], arrays.extended_bounds[indices]
    is_fitted = searched.outcome == FITTED
    if noise is None or not is_fitted.any():
        return Sharing(noise, indices, np.zeros((len(problem), len(indices))), bounds), values
    family, variance_model = noise
    layout = split_state(arrays, np.arange(searched.state.shape[1], dtype=float))
    blocks = layout.scale_blocks[: variance_model if variance_model <= SHARED else None].astype(int)
    levels, floors, powers = (
        blocks[:, column] for column in (0, *arrays.term_count + np.arange(2))
    )
    # Random slopes are in units of each group's range of x, so random effects stay local.
    shape_count = arrays.noise.shape_counts[family] * (
        not arrays.noise.random_effect_counts[family]
    )
    others = [*floors, *powers] * (variance_model == POWER) + [*layout.shapes[:shape_count]]
    entries = np.array([*levels, *others], int)

    # The engine's level includes the group's typical y_error, and applies at its y_size.
    states, y_sizes = searched.state[is_fitted], searched.y_size[is_fitted, None]
    offsets = np.zeros((len(problem), len(entries)))
    offsets[is_fitted, : len(levels)] = np.log(searched.typical_error[is_fitted, None])
    y_size = float(np.exp(np.log(y_sizes).mean())) * (variance_model >= CONSTANT_CV)
    if y_size:
        exponents = states[:, powers] if variance_model == POWER else 1.0
        states[:, levels] += exponents * np.log(y_size / y_sizes)
    residual_counts = searched.row_count[is_fitted] - len(problem.local_indices)
    is_informative = residual_counts >= np.median(residual_counts)
    initial = np.median((states[:, entries] - offsets[is_fitted])[is_informative], axis=0)
    noise_bounds = np.tile([-math.inf, math.inf], (len(entries), 1))
    if arrays.noise.is_location_scale[family]:
        floor = np.log(_MIN_RELATIVE_SCALE * y_sizes / searched.typical_error[is_fitted, None])
        noise_bounds[: len(levels), 0] = floor.max()
    sharing = Sharing(
        noise,
        np.append(indices, entries),
        np.pad(offsets, {1: (len(indices), 0)}),
        np.vstack([bounds, noise_bounds]),
        y_size,
        1 / is_fitted.sum() if others else 1.0,
    )
    return sharing, np.append(values, initial.clip(*noise_bounds.T))


def compute_group_criteria(problem: Problem, sharing: Sharing, profile: Profile) -> Floats:
    """Each group's objective, less BIC's penalty for its local nuisance parameters."""
    arrays, output = problem.compiled.arrays, profile.output
    state = split_state(arrays, output.state)
    local_count = output.nuisance_count - (len(sharing.indices) - len(problem.names))
    penalty = local_count * np.log1p(output.total_weight) / 2
    penalty += EXTRA_COMPLEXITY_PENALTY * (state.has_outliers + (state.weight_degree > 0))
    if sharing.noise is None:
        penalty += arrays.noise.extra_penalties[state.family, state.variance_model]
    return np.where(profile.is_fitted, profile.objectives - penalty, -np.inf)


def compute_noise_criterion(problem: Problem, solution: Solution, reference: Solution) -> float:
    """The criterion of a noise model, with Cox and Reid's adjustment relative to ``reference``.

    Local parameters shrink some residuals more than others, in every group alike. Without the
    adjustment, enough groups would make that pattern look like a variance function.
    """
    sharing, profile, is_fitted = solution.sharing, solution.profile, reference.profile.is_fitted
    if (profile.is_fitted < is_fitted).any():
        return -math.inf
    residual_counts = profile.output.row_count[is_fitted] - problem.compiled.arrays.parameter_count
    if sharing.noise is None and (residual_counts < _MIN_RESIDUAL_COUNT).any():
        return -math.inf
    shared_count = len(sharing.indices) - len(problem.names)
    penalty = shared_count * math.log1p(profile.output.total_weight.sum()) / 2
    extra_penalties = problem.compiled.arrays.noise.extra_penalties
    if sharing.noise:
        penalty += extra_penalties[sharing.noise]
    else:  # Each group that departs from the commonest model is a further elaboration.
        counts = _count_noise_models(problem, profile.output, is_fitted)
        penalty += EXTRA_COMPLEXITY_PENALTY * (1 + counts.total() - max(counts.values(), default=0))
    if solution is not reference:
        # At equal parameters, the ratio of the determinants does not depend on the formula's form.
        parameters = split_state(problem.compiled.arrays, profile.output.state).parameters
        own, base = (
            _compute_log_determinants(problem, s, parameters) for s in (solution, reference)
        )
        penalty += np.nansum(own - base) / 2
    return float(compute_group_criteria(problem, sharing, profile)[is_fitted].sum() - penalty)


def _count_noise_models(
    problem: Problem, output: EngineOutput, is_counted: np.ndarray
) -> Counter[NoiseIndex]:
    state = split_state(problem.compiled.arrays, output.state)
    selected = zip(state.family.tolist(), state.variance_model.tolist(), strict=True)
    return Counter(compress(selected, is_counted))


def _compute_log_determinants(problem: Problem, solution: Solution, parameters: Floats) -> Floats:
    """Of each group's information in its local curve parameters, at ``parameters``."""
    sharing, profile, local = solution.sharing, solution.profile, problem.local_indices
    states = profile.output.state.copy()
    split_state(problem.compiled.arrays, states).parameters[:] = parameters
    indices = np.append(local, sharing.indices)
    fixed = sharing._replace(indices=indices, offsets=np.zeros((len(problem), len(indices))))
    evaluated = problem.optimize_locally(fixed, states[:, indices], [states], profile.is_fitted)
    sign, values = np.linalg.slogdet(evaluated.information[:, : len(local), : len(local)])
    return np.where(sign > 0, values, np.nan)
