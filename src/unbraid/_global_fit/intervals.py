"""Profile-likelihood intervals of a global fit, found for all groups at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.levels import INDEX_OF_95, INTERVAL_Z_VALUES
from unbraid._global_fit.covariance import Covariance
from unbraid._global_fit.newton import (
    NEGLIGIBLE_EIGENVALUE,
    compute_gain,
    decompose_information,
    maximize_profile,
    move_shared_values,
)
from unbraid._global_fit.problem import Problem, Profile, Sharing
from unbraid._results.uncertainty import approximate_t_quantiles

_MAX_STEPS = 12
_MAX_GROWTH = 4.0
_TOLERANCE = 0.02  # of the t statistic, before a last linear correction
# Below this relative standard error, rounding errors would decide the profile.
_MIN_RELATIVE_SD = 1e-9

# From each group's change of the parameter, and a mask of the groups, to the loss in the objective.
type LossFunction = Callable[[Floats, np.ndarray], Floats]


@np.errstate(all="ignore")
def compute_limits(
    problem: Problem, sharing: Sharing, profile: Profile, covariance: Covariance
) -> Floats:
    """Return (groups, parameters, low and high by INTERVAL_Z_VALUES)."""
    estimates, bounds = profile.output.estimate, problem.compiled.arrays.extended_bounds
    z = np.array(INTERVAL_Z_VALUES)
    quantiles = approximate_t_quantiles(z, covariance.degrees_of_freedom[..., None])
    limits = np.empty((*estimates.shape, 2, len(z)))
    for index, side in np.ndindex(estimates.shape[1], 2):
        sign, sd, t = 2 * side - 1, covariance.sd[:, index], quantiles[:, index]
        is_profiled = np.isfinite(sd) & (sd > _MIN_RELATIVE_SD * abs(estimates[:, index]))
        is_profiled &= profile.is_fitted & (not problem.compiled.arrays.has_x_error)
        if index in problem.parameter_indices:
            groups = np.flatnonzero(profile.is_fitted)[:1]
            compute_loss = partial(
                _compute_shared_loss, problem, sharing, profile, covariance, index
            )
        else:
            groups = np.arange(len(problem))
            compute_loss = partial(
                _compute_local_loss, problem, sharing, profile, covariance, index
            )
        # The loss that this t statistic stands for in a linear model.
        df, t95 = covariance.degrees_of_freedom[:, index], t[:, INDEX_OF_95]
        target = np.where(df < 1e7, df * np.log1p(t95**2 / df), t95**2) / 2
        target *= covariance.dispersion[:, index]
        max_stretch = abs(bounds[index, side] - estimates[:, index]) / (t95 * sd)
        arrays = (array[groups] for array in (sign * t95 * sd, target, max_stretch, is_profiled))
        stretch = _find_stretch(compute_loss, *arrays)[:, None]
        # Other levels follow from a monotone function that has slope 1 at the estimate.
        ratio = t / t95[:, None]
        factor = np.where(stretch < 1, 1 / (1 - ratio + ratio / stretch), 1 + ratio * (stretch - 1))
        distance = np.where(np.isinf(sd)[:, None], np.inf, t * sd[:, None] * factor)
        limits[:, index, side] = (estimates[:, index, None] + sign * distance).clip(*bounds[index])
    return limits.reshape(*estimates.shape, -1)


def _find_stretch(
    compute_loss: LossFunction,
    wald_step: Floats,
    target: Floats,
    max_stretch: Floats,
    is_active: np.ndarray,
) -> Floats:
    """Return the multiple of ``wald_step`` at which the loss is ``target``; infinite if none.

    This is the secant method on the logarithms, within a bracket.
    """
    is_active, result = is_active & (max_stretch > 0), np.ones(len(target))
    low, high, stretch = np.zeros(len(target)), np.full(len(target), np.inf), result.copy()
    previous_stretch = previous_ratio = np.full(len(target), np.nan)
    for _ in range(_MAX_STEPS):
        if not is_active.any():
            break
        stretch = np.fmin(stretch, max_stretch)
        loss = compute_loss(np.where(is_active, stretch * wald_step, 0), is_active)
        ratio = np.sqrt(np.maximum(loss, 1e-12) / target)
        low, high = np.where(ratio < 1, stretch, low), np.where(ratio < 1, high, stretch)
        slope = np.log(ratio / previous_ratio) / np.log(stretch / previous_stretch)
        proposal = stretch / ratio ** (1 / np.nan_to_num(slope, nan=1).clip(0.1, 10))
        is_converged = abs(ratio - 1) < _TOLERANCE
        is_unbounded = (ratio < 1) & ~is_converged & (stretch >= max_stretch)
        proposal = np.clip(proposal, stretch / _MAX_GROWTH, stretch * _MAX_GROWTH)
        is_inside = (low < proposal) & (proposal < high)
        previous_stretch, previous_ratio = stretch, ratio
        stretch = np.where(is_inside | is_converged, proposal, (low + high) / 2)
        result = np.where(
            is_active, np.where(is_converged | (high < np.inf), stretch, np.inf), result
        )
        is_active &= ~(is_converged | is_unbounded)
    return result


def _compute_shared_loss(
    problem: Problem,
    sharing: Sharing,
    profile: Profile,
    covariance: Covariance,
    index: int,
    change: Floats,
    _: np.ndarray,
) -> Floats:
    position = int(np.searchsorted(problem.parameter_indices, index))
    direction = covariance.regression[profile.is_fitted.argmax(), index, : len(profile.values)]
    values = (profile.values + change[0] * direction).clip(*sharing.bounds.T)
    trial = move_shared_values(problem, sharing, profile, values)
    if compute_gain(trial, profile) > -np.inf:
        trial = maximize_profile(problem, sharing, trial, 1e-3, position)
    return np.array([-compute_gain(trial, profile)])


def _compute_local_loss(
    problem: Problem,
    sharing: Sharing,
    profile: Profile,
    covariance: Covariance,
    index: int,
    change: Floats,
    is_active: np.ndarray,
) -> Floats:
    """Each group moves its own copy of the shared entries. The others' likelihood is quadratic."""
    size, states = len(profile.values), profile.output.state
    step = change[:, None] * covariance.regression[:, index]
    values = (profile.values + step[:, :size]).clip(*sharing.bounds.T)
    moved, predicted = states.copy(), states.copy()
    moved[:, index] += change
    predicted[:, : step.shape[1] - size] += step[:, size:]
    trial = problem.optimize_locally(
        sharing, values, [moved, predicted], is_active, fixed_index=index
    )
    gradient, information = (a.sum(axis=0) - a for a in (profile.gradient, profile.information))
    is_free = ((values > sharing.bounds[:, 0]) & (values < sharing.bounds[:, 1]))[is_active]
    shift = values - profile.values
    slope = gradient - np.matvec(information, shift)
    gain = trial.objectives - profile.objectives + np.vecdot(gradient + slope, shift) / 2
    # One more Newton step in the shared entries completes the maximization.
    eigenvalues, vectors = decompose_information(
        (information + trial.information)[is_active], profile.diagonal.sum(axis=0) * is_free
    )
    components = np.vecmat((slope + trial.gradient)[is_active], vectors)
    eigenvalues[eigenvalues <= NEGLIGIBLE_EIGENVALUE] = np.inf
    remaining = (components**2 / eigenvalues).sum(axis=1) / 2
    gain[is_active] += np.minimum(remaining, abs(gain[is_active]) / 2)
    return np.where(trial.is_fitted, -gain, np.inf)
