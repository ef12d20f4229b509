"""Penalties: the ridge penalty, and the priors on nuisance parameters."""

import math

from unbraid._engine.records.model import ModelArrays
from unbraid._engine.records.state import (
    count_weight_terms,
    get_predictor_index,
    get_predictor_terms,
    get_scale_index,
    get_smoothing_index,
    get_weight_index,
    is_active,
    is_fused,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import FIRST_SHAPE, TREND
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.records import Matrix, Vector


@kernel
def compute_ridge_penalty(work: Workspace, k: int) -> float:
    """In units of the curve's variance, like the weighted residual sum of squares."""
    if not work.model.has_ridge:
        return 0.0
    total = 0.0
    for a in range(work.model.block_sizes[k]):
        index = work.model.parameter_indices[k, a]
        total += (
            work.model.ridge[index]
            * get_penalized_difference(work.model, work.solution.theta, index) ** 2
        )
    return total * get_ridge_multiplier(work, k)


@kernel
def get_ridge_multiplier(work: Workspace, k: int) -> float:
    """A spline's has its smoothing parameter as a factor."""
    theta = work.solution.theta
    multiplier = work.data.penalty_fraction * math.exp(-2 * theta[get_scale_index(work, k)])
    if work.model.is_smooth[k]:
        multiplier *= math.exp(theta[get_smoothing_index(work, k)])
    return multiplier


@inline_kernel
def get_penalized_difference(model: ModelArrays, values: Vector, index: int) -> float:
    partner = model.penalty_partner[index]
    return values[index] - (values[partner] if partner >= 0 else 0.0)


@inline_kernel
def get_penalized_basis_entry(model: ModelArrays, basis: Matrix, index: int, column: int) -> float:
    """The change of a penalized difference along one direction of ``basis``."""
    partner = model.penalty_partner[index]
    return basis[index, column] - (basis[partner, column] if partner >= 0 else 0.0)


@kernel
def compute_penalty(work: Workspace) -> float:
    """What the objective subtracts from the log-likelihood."""
    total = apply_nuisance_priors(work, False)
    for k in range(work.model.curve_count):
        total += compute_ridge_penalty(work, k) / 2 if is_active(work, k) else 0.0
    return total


@kernel
def apply_nuisance_priors(work: Workspace, adds_equations: bool) -> float:
    """Returns minus their log density. Optionally adds their gradient and information."""
    noise, index, total = work.model.noise, work.solution.program, 0.0
    for k in range(work.model.curve_count):
        for t in range(1, count_weight_terms(work)):
            precision = work.model.weight_slope_precision
            total += _apply_prior(
                work, get_weight_index(work, k) + t, 0.0, precision, adds_equations
            )
        for j in range(0 if is_fused(work) else noise.predictor_counts[index]):
            predictor = noise.predictors[index, j]
            prior, at = noise.priors[index, predictor], get_predictor_index(work, k, predictor)
            if k == 0 or not FIRST_SHAPE <= predictor < TREND:
                for t in get_predictor_terms(work, predictor):
                    total += _apply_prior(work, at + t, prior[0], prior[1], adds_equations)
    return total


@kernel
def _apply_prior(
    work: Workspace, index: int, mean: float, precision: float, adds_equations: bool
) -> float:
    precision, deviation = precision * work.data.penalty_fraction, work.solution.theta[index] - mean
    if adds_equations:
        work.system.gradient[index] -= precision * deviation
        work.system.information[index, index] += precision
    return precision * deviation * deviation / 2
