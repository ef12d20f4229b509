"""Initialization of one curve on the rows that the others leave, by random sample consensus."""

import math

from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.likelihood.curves import evaluate_curves, get_row_range
from unbraid._engine.likelihood.residuals import square_clipped
from unbraid._engine.optimize.least_squares import take_levenberg_marquardt_step
from unbraid._engine.records.constants import LOG_ZERO, RANSAC_BEST
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import (
    get_min_log_scale,
    get_scale_index,
    get_weight_index,
    is_active,
    load_block,
    save_block,
    set_component_active,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import (
    RANDOM,
    count_minimal_rows,
    get_sample_size,
    initialize_curve,
)
from unbraid._engine.search.sampling import draw_sample, set_sampling_weights
from unbraid._formula.tape import DERIVATIVES, RESIDUAL, VALUES
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.simd import SimdFloat, broadcast, maximum, sum_lanes, where

# One pass evaluates a candidate at four scales, each a third of the one before.
type FourFloats = tuple[float, float, float, float]
_LOG_SCALE_STEP = math.log(3)
_MIN_RELATIVE_GAIN = 0.8  # of the best unrefined candidate's, for a candidate to be refined
_MAX_REFINEMENTS = 8


@kernel
def initialize_by_ransac(work: Workspace, k: int, trial_count: int, grid_level: int) -> None:
    """Add an inactive curve to a mixture with separate scales, constant weights and outliers."""
    scales, theta, scale_index = work.scales, work.solution.theta, get_scale_index(work, k)
    # Unexplained rows are taken to be uniform over `spread`. The right value lies between the local
    # and the total spread of y, and a random one diversifies the result.
    local_spread = min(10 * scales.y_gap, scales.y_span)
    spread = local_spread * (scales.y_span / local_spread) ** draw_uniform(work.random)
    _assign_unexplained_rows(work, k, spread)
    fix_tied_parameters(work, k, True)
    max_log_scale, best_log_scale = math.log(spread / 6), math.log(spread)
    best_gain = best_unrefined_gain = -1.0
    for trial in range(trial_count):
        theta[scale_index] = max_log_scale
        _draw_candidate(work, k, trial == 0, spread, grid_level)
        gain = _select_scale(work, k, max_log_scale)
        if gain > _MIN_RELATIVE_GAIN * best_unrefined_gain:
            best_unrefined_gain = max(best_unrefined_gain, gain)
            gain = _refine_candidate(work, k, gain)
        if gain > best_gain:
            best_gain, best_log_scale = gain, theta[scale_index]
            save_block(work, k, RANSAC_BEST)
    load_block(work, k, RANSAC_BEST)
    fix_tied_parameters(work, k, False)
    theta[scale_index] = best_log_scale
    evaluate_curves(work, k, DERIVATIVES)


@kernel
def _draw_candidate(
    work: Workspace, k: int, is_first: bool, spread: float, grid_level: int
) -> None:
    """Fit the curve to a minimal sample, or sometimes to a larger one."""
    size = count_minimal_rows(work, k)
    is_nonlinear = work.model.block_sizes[k] > work.model.linear_counts[k]
    if is_first or (is_nonlinear and draw_uniform(work.random) < 0.3):
        draw_sample(work, k, get_sample_size(work, k, grid_level), math.inf)
    else:
        size, grid_level = max(size, 1) + draw_integer(work.random, 2) + is_nonlinear, 0
        draw_sample(work, k, size, spread if draw_integer(work.random, 2) else math.inf)
    initialize_curve(work, k, grid_level, RANDOM)
    set_component_active(work, k, True)
    evaluate_curves(work, k, VALUES)


@kernel
def fix_tied_parameters(work: Workspace, k: int, is_fixed: bool) -> None:
    """While curve k is fitted alone, it must not change the other active curves."""
    model = work.model
    for other in range(model.curve_count if model.has_ties else 0):
        for a in range(model.block_sizes[other] if other != k and is_active(work, other) else 0):
            index = model.parameter_indices[other, a]
            if model.is_tied[index]:
                work.solution.is_fixed[index] = is_fixed


@inline_kernel
def mask_unsupported(work: Workspace, k: int, i: int, values: SimdFloat) -> SimdFloat:
    """0 for the rows that the curve's domain, its x-range or a label excludes."""
    return where(work.data.log_density_offset[k, i] > LOG_ZERO / 2, values, 0.0)


@kernel
def _assign_unexplained_rows(work: Workspace, k: int, spread: float) -> None:
    """Give the curve the outliers' rows, and fill `inlier_threshold`."""
    data, evaluation, outliers = work.data, work.evaluation, work.model.curve_count
    log_weight, is_selective = -math.log(outliers), draw_integer(work.random, 2)
    for component in k, outliers:
        work.solution.theta[get_weight_index(work, component)] = log_weight
    log_outlier_density, data.log_outlier_density = data.log_outlier_density, -math.log(spread)
    run_e_step(work)
    data.log_outlier_density = log_outlier_density
    set_component_active(work, k, True)
    # A single curve through a point mass would have the most inliers, but is inadmissible.
    has_point_mass = work.scales.has_point_mass and outliers == 1
    excluded_y = work.scales.point_mass if has_point_mass else math.nan
    for i in get_row_range(work, k):
        is_labelled = data.log_density_offset[outliers, i] < LOG_ZERO / 2
        weight = maximum(evaluation.weighted_responsibility[outliers, i] / data.weight[i], 1e-3)
        # A high power keeps many partly explained rows from outweighing those of a rare curve.
        weight *= weight * (weight * weight if is_selective else broadcast(1.0))
        weight = where(data.y[i] == excluded_y, 1e-9, where(is_labelled, 5.0, weight))
        evaluation.weighted_responsibility[k, i] = mask_unsupported(
            work, k, i, data.weight[i] * weight
        )
        threshold = evaluation.log_mixture_density[i] - log_weight
        threshold = where(is_labelled, -math.log(spread) - 5.0, threshold)
        threshold = where(data.y[i] == excluded_y, -LOG_ZERO, threshold)
        work.search.inlier_threshold[i] = threshold - data.log_density_offset[k, i]
    set_sampling_weights(work, k, evaluation.weighted_responsibility[k])


@kernel
def _select_scale(work: Workspace, k: int, max_log_scale: float) -> float:
    """Set the curve's scale to the one with the largest gain, and return that gain."""
    best_gain, floor = -1.0, get_min_log_scale(work)
    log_scales = (
        max(max_log_scale, floor),
        max(max_log_scale - _LOG_SCALE_STEP, floor),
        max(max_log_scale - 2 * _LOG_SCALE_STEP, floor),
        max(max_log_scale - 3 * _LOG_SCALE_STEP, floor),
    )
    gains = _compute_gains(work, k, log_scales)
    for step in range(len(gains)):
        if gains[step] > best_gain:
            best_gain, work.solution.theta[get_scale_index(work, k)] = gains[step], log_scales[step]
    return best_gain


@kernel
def _compute_gains(work: Workspace, k: int, log_scales: FourFloats) -> FourFloats:
    """About the log-likelihood that the curve adds: the sum of the positive log density ratios."""
    residual, data = work.evaluation.registers[k, RESIDUAL], work.data
    a, b, c, d = log_scales
    factor_a, factor_b = math.exp(-2 * a) / 2, math.exp(-2 * b) / 2
    factor_c, factor_d = math.exp(-2 * c) / 2, math.exp(-2 * d) / 2
    gain_a = gain_b = gain_c = gain_d = broadcast(0.0)
    for i in get_row_range(work, k):
        square = square_clipped(residual[i] * data.relative_inverse_error[i])
        threshold, weight = work.search.inlier_threshold[i], data.weight[i]
        gain_a += weight * maximum(-a - threshold - factor_a * square, 0.0)
        gain_b += weight * maximum(-b - threshold - factor_b * square, 0.0)
        gain_c += weight * maximum(-c - threshold - factor_c * square, 0.0)
        gain_d += weight * maximum(-d - threshold - factor_d * square, 0.0)
    return sum_lanes(gain_a), sum_lanes(gain_b), sum_lanes(gain_c), sum_lanes(gain_d)


@kernel
def _refine_candidate(work: Workspace, k: int, gain: float) -> float:
    """Refit the curve to its inliers while its gain rises, as in locally optimized RANSAC."""
    data, residual = work.data, work.evaluation.registers[k, RESIDUAL]
    # A curve fits a few rows exactly, so the scale has a lower limit.
    min_log_scale = math.log(work.scales.y_gap / 30)
    evaluate_curves(work, k, DERIVATIVES)
    for _ in range(_MAX_REFINEMENTS):
        log_scale, previous_gain = work.solution.theta[get_scale_index(work, k)], gain
        precision = math.exp(-2 * log_scale)
        for i in get_row_range(work, k):
            inverse_error = data.relative_inverse_error[i]
            log_density = -log_scale - precision / 4 * square_clipped(residual[i] * inverse_error)
            weight = data.weight[i] * inverse_error * inverse_error * precision
            is_inlier = log_density > work.search.inlier_threshold[i]
            work.evaluation.working_weight[k, i] = where(is_inlier, weight, 0.0)
        take_levenberg_marquardt_step(work, k)
        gain = _select_scale(work, k, max(log_scale, min_log_scale) + math.log(2))
        if gain < 1.02 * previous_gain:
            break
    return gain
