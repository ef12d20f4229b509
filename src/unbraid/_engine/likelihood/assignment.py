"""The E step."""

import math

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.density import evaluate_density, linearize_curve
from unbraid._engine.likelihood.penalty import compute_penalty
from unbraid._engine.likelihood.residuals import square_clipped
from unbraid._engine.likelihood.units import replace_by_unit_sums
from unbraid._engine.likelihood.weights import compute_weight_normalizer, evaluate_predictor
from unbraid._engine.records.constants import ASSIGNMENT_COUNT, COUNT, LOG_ZERO
from unbraid._engine.records.state import (
    count_weight_terms,
    get_scale_index,
    get_weight_index,
    is_active,
    is_fused,
    is_mixture,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._formula.tape import RESIDUAL
from unbraid._jit.compilation import kernel
from unbraid._jit.elementary import exp, log
from unbraid._jit.records import LANES
from unbraid._jit.simd import broadcast, maximum, sum_lanes, where

# A responsibility below exp of this is 0, which keeps subnormal numbers out of the sums.
_MIN_LOG_RESPONSIBILITY = -60.0


@kernel
def run_e_step(work: Workspace) -> None:
    """Compute the responsibilities, the working weights and the objective."""
    evaluation, component_count = work.evaluation, work.model.curve_count + 1
    normalizer = compute_weight_normalizer(work)
    for i in range(0, work.data.padded_count, LANES):
        evaluation.log_mixture_density[i] = -math.inf
    for k in range(component_count):
        if is_active(work, k):
            _compute_log_joint(work, k)
    log_likelihood = _normalize_responsibilities(work)
    for k in range(component_count):
        _weight_responsibilities(work, k)
    work.solution.penalty = compute_penalty(work)
    objective = log_likelihood - normalizer - work.solution.penalty
    work.solution.objective = objective if objective == objective else -math.inf


@kernel
def _compute_log_joint(work: Workspace, k: int) -> None:
    """Write log p(component k, y) of each row's unit into `weighted_responsibility`.

    `log_mixture_density` keeps the maximum over the components. A given label is conditioned on,
    so a labelled unit has no term for the mixing weight.
    """
    data, evaluation, theta = work.data, work.evaluation, work.solution.theta
    log_joint, offset = evaluation.weighted_responsibility[k], data.log_density_offset[k]
    if k == work.model.curve_count:
        for i in get_row_range(work, k):
            log_joint[i] = offset[i] + data.log_outlier_density
    elif is_fused(work):
        _compute_gaussian_log_density(work, k)
    else:
        evaluate_density(work, k)
        for i in get_row_range(work, k):
            log_joint[i] = offset[i] + evaluation.noise_registers[k, program.LOG_DENSITY, i]
    if work.model.has_subjects:
        replace_by_unit_sums(work, data.weight, log_joint)
    at = get_weight_index(work, k)
    term_count = count_weight_terms(work)
    largest = evaluation.log_mixture_density
    for i in get_row_range(work, k):
        log_weight = (
            evaluate_predictor(theta, at, data.weight_design, term_count, i)
            + work.solution.log_sinkhorn_scale[k]
        )
        log_joint[i] += where(data.assignment_fraction[i] > 0.0, log_weight, 0.0)
        largest[i] = maximum(log_joint[i], largest[i])


@kernel
def _compute_gaussian_log_density(work: Workspace, k: int) -> None:
    """The fused loop. Its constant terms are in `log_density_offset`."""
    data, evaluation = work.data, work.evaluation
    residual, inverse_scale = evaluation.registers[k, RESIDUAL], evaluation.inverse_scale[k]
    log_density, offset = evaluation.weighted_responsibility[k], data.log_density_offset[k]
    log_scale = work.solution.theta[get_scale_index(work, k)]
    inverse = math.exp(-log_scale)
    for i in get_row_range(work, k):
        inverse_scale[i] = data.relative_inverse_error[i] * inverse
        log_density[i] = (
            offset[i] - log_scale - 0.5 * square_clipped(residual[i] * inverse_scale[i])
        )


@kernel
def _normalize_responsibilities(work: Workspace) -> float:
    """Log-sum-exp over the components. Returns the sum of the units' log densities.

    The row weight over the sum is left in `row_normalizer`.
    """
    data, evaluation = work.data, work.evaluation
    log_density, total = evaluation.log_mixture_density, evaluation.row_normalizer
    for i in range(0, data.padded_count, LANES):
        log_density[i], total[i] = maximum(log_density[i], 1e20 * LOG_ZERO), 1e-300
    has_choice = is_mixture(work)  # A single component needs neither exp nor log.
    for k in range(work.model.curve_count + 1):
        responsibility = evaluation.weighted_responsibility[k]
        for i in get_row_range(work, k):
            relative = responsibility[i] - log_density[i]
            ratio = exp(relative) if has_choice else broadcast(1.0)
            responsibility[i] = where(relative > _MIN_LOG_RESPONSIBILITY, ratio, 0.0)
            total[i] += responsibility[i]
    log_likelihood = broadcast(0.0)
    for i in range(0, data.padded_count, LANES):
        if has_choice:
            log_density[i] += log(total[i])
        if work.model.has_subjects:
            log_density[i] *= data.unit_fraction[i]
        log_likelihood += data.weight[i] * log_density[i]
        total[i] = data.weight[i] / total[i]
    return sum_lanes(log_likelihood)


@kernel
def _weight_responsibilities(work: Workspace, k: int) -> None:
    evaluation = work.evaluation
    responsibility = evaluation.weighted_responsibility[k]
    inverse_scale = evaluation.inverse_scale[k]
    working_weight = evaluation.working_weight[k]
    count = broadcast(0.0)
    assignment_count = broadcast(0.0)
    for i in get_row_range(work, k):
        responsibility[i] = weighted = responsibility[i] * evaluation.row_normalizer[i]
        working_weight[i] = weighted * inverse_scale[i] * inverse_scale[i]
        count += weighted
        assignment_count += weighted * work.data.assignment_fraction[i]
    evaluation.residual_statistics[k, COUNT] = sum_lanes(count)
    evaluation.residual_statistics[k, ASSIGNMENT_COUNT] = sum_lanes(assignment_count)
    if not is_fused(work) and k < work.model.curve_count and is_active(work, k):
        linearize_curve(work, k)
