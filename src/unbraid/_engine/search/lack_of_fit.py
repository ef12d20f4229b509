"""Whether a flexible noise model explains a formula's systematic error as noise.

Such a solution follows the data less well than least squares does, and is excluded.
"""

import math

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.density import linearize_curve
from unbraid._engine.likelihood.residuals import get_residual
from unbraid._engine.linear_algebra import solve_bounded
from unbraid._engine.optimize.least_squares import build_normal_equations
from unbraid._engine.optimize.residual_checks import (
    compute_residual_statistics,
    compute_serial_correlation_z,
)
from unbraid._engine.records.constants import BINOMIAL, COUNT, LOG_ZERO, STUDENT_T
from unbraid._engine.records.state import is_fused
from unbraid._engine.records.workspace import Workspace
from unbraid._families.definitions import Support
from unbraid._families.noise_model import SEPARATE
from unbraid._formula.tape import RESIDUAL
from unbraid._jit.compilation import kernel
from unbraid._jit.elementary import log
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES
from unbraid._jit.simd import broadcast, count_lanes, sum_lanes, where

_CONTINUOUS = int(Support.CONTINUOUS)

_MIN_SERIAL_Z = 3.0  # for a lack of fit
_MIN_SMOOTH_LOG_ODDS = 2.5  # of a smooth misfit against independent noise
# The fraction of the RSS that least squares may still remove. In a mixture the noise model also
# decides the assignments, so the misfit must be larger, and more so where its evidence is weak.
_MAX_LEAST_SQUARES_GAIN, _MAX_MIXTURE_GAIN, _MAX_MIXTURE_GAIN_TIMES_Z = 0.03, 0.15, 1.5
_DISCOUNTED_Z = 4.0  # beyond this, Student's t gives a row almost no weight
_MIN_RUN_LOG_ODDS = 4.0  # against chance, for a run of outliers to count as signal
_MAX_AGREEMENT_LOG_ODDS, _REPLICATE_LOG_ODDS = 3.0, 2.0
_MAX_FRACTION_IN_RUNS = 0.25


@kernel
def is_absorbing_lack_of_fit(work: Workspace) -> bool:
    """Whether a part of the nuisance model that was chosen automatically hides a misfit."""
    solution, noise = work.solution, work.model.noise
    discounts_rows = solution.has_outliers and not work.model.requires_outliers
    if (
        discounts_rows or (solution.family == STUDENT_T and noise.has_family_choice)
    ) and _has_outlier_runs(work):
        return True
    is_reweighted = solution.family != BINOMIAL and not noise.random_effect_counts[solution.family]
    if is_fused(work) or not (noise.has_family_choice and is_reweighted) or work.model.has_x_error:
        return False
    if solution.family == noise.base_family and solution.variance_model <= SEPARATE:
        return False
    compute_residual_statistics(work)
    for k in range(work.model.curve_count):
        if work.model.is_smooth[k]:
            continue
        serial_z, max_gain = compute_serial_correlation_z(work, k), _MAX_LEAST_SQUARES_GAIN
        if work.model.curve_count > 1:
            max_gain = max(
                _MAX_MIXTURE_GAIN, _MAX_MIXTURE_GAIN_TIMES_Z / max(serial_z, _MIN_SERIAL_Z)
            )
        if _compute_least_squares_gain(work, k) > max_gain and (
            serial_z > _MIN_SERIAL_Z or _is_variance_smooth(work, k)
        ):
            return True
    return False


@kernel
def _is_variance_smooth(work: Workspace, k: int) -> bool:
    """Whether the variance above some floor is better explained as a smooth misfit than as noise.

    A variance model can inflate the scale over too few rows for serial correlation to show.
    """
    if not work.scales.support & _CONTINUOUS:
        return False
    evaluation, log_scales = work.evaluation, broadcast(0.0)
    for i in get_row_range(work, k):
        weight = evaluation.weighted_responsibility[k, i]
        inverse_scale = evaluation.inverse_scale[k, i]
        evaluation.scratch[0, i] = get_residual(work, k, i) * inverse_scale
        log_scales += where(weight > 0.0, weight * log(inverse_scale), 0.0)
    typical_scale = math.exp(-sum_lanes(log_scales) / evaluation.residual_statistics[k, COUNT])
    odds = 0.0
    for halvings in range(3):
        for correlation in (0.8, 0.96):
            log_ratio = _filter_misfit(work, k, typical_scale / 2**halvings, correlation)
            odds += math.exp(min(log_ratio, 50.0)) / 6
    return odds > math.exp(_MIN_SMOOTH_LOG_ODDS)


@kernel
def _filter_misfit(work: Workspace, k: int, floor: float, correlation: float) -> float:
    """The log-likelihood ratio, by a Kalman filter, of an AR(1) misfit plus noise of sd ``floor``.

    Each row keeps its total variance, and rows at one x share their misfit.
    """
    data, evaluation = work.data, work.evaluation
    x, weight = get_scalar_view(data.x), get_scalar_view(data.weight)
    z = get_scalar_view(evaluation.scratch)[0]
    inverse_scale = get_scalar_view(evaluation.inverse_scale)[k]
    responsibility = get_scalar_view(evaluation.weighted_responsibility)[k]
    log_ratio, mean, variance, last_x = 0.0, 0.0, 1.0, math.nan
    for i in range(work.solution.active_range[k, 0], work.solution.active_range[k, 1]):
        if 2 * responsibility[i] <= weight[i]:
            continue
        if x[i] != last_x:
            mean, variance = correlation * mean, 1 + correlation**2 * (variance - 1)
        noise_variance, last_x = min((floor * inverse_scale[i]) ** 2, 1.0), x[i]
        loading = math.sqrt(1 - noise_variance)
        innovation, total = z[i] - loading * mean, loading**2 * variance + noise_variance
        log_ratio += (z[i] ** 2 - innovation**2 / total - math.log(total)) / 2
        mean += variance * loading * innovation / total
        variance *= noise_variance / total
    return log_ratio


@kernel
def _compute_least_squares_gain(work: Workspace, k: int) -> float:
    """The fraction of the curve's unweighted RSS that a Gauss-Newton step would remove."""
    evaluation, inverse_error = work.evaluation, work.data.relative_inverse_error
    for i in get_row_range(work, k):
        evaluation.registers[k, RESIDUAL, i] = get_residual(work, k, i)
        evaluation.working_weight[k, i] = (
            evaluation.weighted_responsibility[k, i] * inverse_error[i] * inverse_error[i]
        )
        evaluation.working_weight[k, i] *= where(work.data.censored[i] == 0.0, 1.0, 0.0)
    rss = build_normal_equations(work, k, work.model.block_sizes)
    gain = solve_bounded(work.system, work.model.block_sizes[k]) / rss
    linearize_curve(work, k)
    return gain


@kernel
def _has_outlier_runs(work: Workspace) -> bool:
    """Whether many discounted rows are replicates that agree, or fill an interval of x."""
    outlier_count, in_runs = _classify_rows(work), 0
    for k in range(
        work.model.curve_count if outlier_count > 1 and not work.model.has_subjects else 0
    ):
        in_runs += _count_rows_in_runs(work, k, math.log(outlier_count) + _MIN_RUN_LOG_ODDS)
    return in_runs > _MAX_FRACTION_IN_RUNS * outlier_count


@kernel
def _classify_rows(work: Workspace) -> int:
    """Fill `nearest_curve` and `outlier_distance`, which is 0 for an inlier. Counts outliers."""
    data, evaluation, search, smallest = (
        work.data,
        work.evaluation,
        work.search,
        work.evaluation.scratch[0],
    )
    for i in range(0, data.padded_count, LANES):
        smallest[i], search.nearest_curve[i], search.outlier_distance[i] = math.inf, -1.0, 0.0
    for k in range(work.model.curve_count):
        for i in get_row_range(work, k):
            z = get_residual(work, k, i) * evaluation.inverse_scale[k, i]
            is_nearest = (abs(z) < smallest[i]) & (data.log_density_offset[k, i] > LOG_ZERO / 2)
            smallest[i] = where(is_nearest, abs(z), smallest[i])
            search.nearest_curve[i] = where(is_nearest, k, search.nearest_curve[i])
            search.outlier_distance[i] = where(is_nearest, z, search.outlier_distance[i])
    limit, count = _DISCOUNTED_Z if work.solution.family == STUDENT_T else math.inf, 0
    for i in range(0, data.padded_count, LANES):
        outlier_weight = (
            evaluation.weighted_responsibility[work.model.curve_count, i]
            if work.solution.has_outliers
            else broadcast(0.0)
        )
        is_outlier = (
            ((2.0 * outlier_weight > data.weight[i]) | (smallest[i] > limit))
            & (data.weight[i] > 0.0)
            & (data.censored[i] == 0.0)
        )
        search.outlier_distance[i] = where(is_outlier, search.outlier_distance[i], 0.0)
        count += count_lanes(is_outlier)
    return count


@kernel
def _count_rows_in_runs(work: Workspace, k: int, min_log_odds: float) -> int:
    """A run is a sequence of outliers on one side of the curve, at x where it has no inlier."""
    x = get_scalar_view(work.data.x)
    y = get_scalar_view(work.data.y)
    row_count = work.data.row_count
    nearest = get_scalar_view(work.search.nearest_curve)
    z = get_scalar_view(work.search.outlier_distance)
    own_count = outlier_count = 0
    for i in range(row_count):
        own_count = own_count + (nearest[i] == k)
        outlier_count = outlier_count + (nearest[i] == k and z[i] != 0)
    total = run_length = previous = group_end = 0
    log_odds, has_inlier = 0.0, False
    for i in range(row_count if outlier_count > 1 else 0):
        if i == group_end:
            has_inlier = False
            while group_end < row_count and x[group_end] == x[i]:
                has_inlier |= nearest[group_end] == k and z[group_end] == 0
                group_end += 1
        if nearest[i] != k or (run_length and x[i] == x[previous] and y[i] == y[previous]):
            continue
        if has_inlier or z[i] * z[previous] <= 0:
            total, run_length, log_odds = total + run_length * (log_odds > min_log_odds), 0, 0.0
        if run_length and not has_inlier:
            log_odds += math.log((own_count - run_length) / (outlier_count - run_length))
            log_odds += _REPLICATE_LOG_ODDS * (x[i] == x[previous])
            agreement = math.log(abs(z[i]) / max(abs(z[i] - z[previous]), 1.0))
            log_odds += min(max(agreement, 0.0), _MAX_AGREEMENT_LOG_ODDS) * (y[i] != y[previous])
        run_length, previous = run_length + (not has_inlier), i
    return total + run_length * (log_odds > min_log_odds)
