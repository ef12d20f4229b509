"""Newton's method in the shared entries, with the local ones optimized at every step."""

import math

import numpy as np

from unbraid._core.columns import Floats
from unbraid._global_fit.problem import Problem, Profile, Sharing

_MAX_EVALUATIONS = 300
_MAX_NOISE_STEP = 1.0  # The noise parameters are logarithms, or have a scale of about 1.
# An eigenvalue below this fraction of the information before elimination is rounding error.
NEGLIGIBLE_EIGENVALUE = 1e-13


def maximize_profile(
    problem: Problem,
    sharing: Sharing,
    profile: Profile,
    tolerance: float = 1e-7,
    fixed_position: int | None = None,
) -> Profile:
    """The shared entry at ``fixed_position`` keeps its value. No fitted group may be lost."""
    damping, (low, high) = 0.0, sharing.bounds.T
    tolerance += 1e-9 * len(problem)  # The groups' optima are not exact.
    for _ in range(_MAX_EVALUATIONS):
        gradient, values = profile.gradient.sum(axis=0), profile.values
        is_free = np.where(gradient > 0, values < high, values > low)
        is_free &= np.arange(len(values)) != fixed_position
        eigenvalues, vectors = decompose_information(
            profile.information.sum(axis=0), profile.diagonal.sum(axis=0) * is_free
        )
        is_determined = eigenvalues > NEGLIGIBLE_EIGENVALUE
        eigenvalues, vectors = eigenvalues[is_determined], vectors[:, is_determined]
        step = vectors @ (gradient @ vectors / (eigenvalues + damping))
        if not gradient @ step > 2 * tolerance:
            break
        step /= max(1, abs(step[len(problem.names) :]).max(initial=0) / _MAX_NOISE_STEP)
        trial = move_shared_values(problem, sharing, profile, (values + step).clip(low, high))
        gain = compute_gain(trial, profile)
        if problem.compiled.arrays.has_x_error and gain > -math.inf:
            # These estimating equations are not the objective's gradient, so they are integrated.
            gain = float((gradient + trial.gradient.sum(axis=0)) @ (trial.values - values)) / 2
        if gain > 0:
            profile, damping = trial, damping / 8 * (damping > eigenvalues.min())
        else:
            damping = 4 * damping + 3 * eigenvalues.min()
    return profile


def move_shared_values(
    problem: Problem, sharing: Sharing, profile: Profile, values: Floats
) -> Profile:
    """Each group starts from the linear prediction of its optimum, or from its old one."""
    states, predicted = profile.output.state, profile.output.state.copy()
    predicted[:, : profile.sensitivity.shape[-1]] += (values - profile.values) @ profile.sensitivity
    return problem.optimize_locally(sharing, values, [states, predicted], profile.is_fitted)


def compute_gain(trial: Profile, profile: Profile) -> float:
    if (trial.is_fitted < profile.is_fitted).any():
        return -math.inf
    return float((trial.objectives - profile.objectives).sum())


def decompose_information(information: Floats, diagonal: Floats) -> tuple[Floats, Floats]:
    """Return absolute eigenvalues e, relative to ``diagonal``, and V such that the inverse is
    V diag(1/e) V'. An entry whose ``diagonal`` is 0 is left out. Leading axes broadcast.
    """
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    scaled = np.nan_to_num(scale[..., None] * information * scale[..., None, :])
    eigenvalues, vectors = np.linalg.eigh(scaled)
    return abs(eigenvalues), scale[..., None] * vectors
