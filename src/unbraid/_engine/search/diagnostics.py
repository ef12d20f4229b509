"""Diagnostics of the best solution, which direct the moves and decide when the search stops."""

import math

from unbraid._engine.linear_algebra import compute_dot, factorize_ldl
from unbraid._engine.optimize.least_squares import (
    build_normal_equations,
    compute_penalized_rss,
    compute_total_sum_of_squares,
)
from unbraid._engine.optimize.residual_checks import (
    compute_jarque_bera,
    compute_residual_statistics,
    compute_serial_correlation_z,
)
from unbraid._engine.records.constants import (
    COUNT,
    SKEWED,
    SQUARED_RESPONSIBILITY_SUM,
    STANDARDIZED_RSS,
    STUDENT_T,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import thresholds
from unbraid._engine.search.initialization import count_nonlinear_parameters, has_role
from unbraid._engine.search.periodogram import find_spectral_peaks
from unbraid._engine.search.proposals import find_new_parameter
from unbraid._engine.search.trial_values import find_frequency_band
from unbraid._engine.search.weak_signal import compute_unexplained_fraction
from unbraid._engine.search.windows import accumulate_residuals, find_extreme_windows
from unbraid._formula.roles import FREQUENCY
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length


@kernel
def compute_lack_of_fit_level(work: Workspace) -> float:
    """Fill `lack_of_fit` and `overlap`, and summarize the former as a level from 0 to 1."""
    curve_count, largest = work.model.curve_count, 0.0
    compute_residual_statistics(work)
    _compute_overlaps(work)
    work.search.has_empty_curve = work.search.has_suspect_term = False
    for k in range(curve_count):
        work.search.lack_of_fit[k] = _compute_lack_of_fit(work, k)
        largest = max(largest, work.search.lack_of_fit[k])
    if work.solution.degenerate_count or not work.solution.objective > -1e100:
        return 1.0
    outlier_count = work.evaluation.residual_statistics[curve_count, COUNT]
    if largest <= 1 and outlier_count <= 0.9:
        return 0.0
    level = largest - 1 + thresholds.MIN_LACK_OF_FIT_LEVEL
    return min(max(level, outlier_count / thresholds.OUTLIERS_AT_FULL_LEVEL), 1.0)


@kernel
def has_weak_support(work: Workspace) -> bool:
    """Whether some curve's rows are too few or too ambiguous for the diagnostics to have power."""
    is_weak, min_responsibility = False, thresholds.MIN_MEAN_RESPONSIBILITY
    if work.model.known_scale > 0:
        min_responsibility = thresholds.MIN_MEAN_RESPONSIBILITY_AT_KNOWN_SCALE
    for k in range(work.model.curve_count):
        statistics = work.evaluation.residual_statistics[k]
        size = work.evaluation.effective_counts[k]
        is_weak |= (
            statistics[COUNT] < thresholds.MIN_ROWS + thresholds.MIN_ROWS_PER_PARAMETER * size
        )
        is_weak |= statistics[SQUARED_RESPONSIBILITY_SUM] < min_responsibility * statistics[COUNT]
    return is_weak


@kernel
def explains_little(work: Workspace, k: int) -> bool:
    """Whether the curve's rows might be mostly outliers. Uniform ones can pass every other test."""
    total = compute_total_sum_of_squares(work, k)
    return compute_penalized_rss(work, k) > thresholds.MAX_RESIDUAL_FRACTION * total


@kernel
def has_local_residuals(work: Workspace, k: int) -> bool:
    """Whether the residuals in some window of rows have a larger sum than chance explains."""
    accumulate_residuals(work, k)
    limit = 2 * math.log(work.data.row_count) + thresholds.SCAN_MARGIN
    return find_extreme_windows(work, k, 2) > limit


@kernel
def has_periodic_residuals(work: Workspace, k: int) -> bool:
    """Whether a curve with a frequency leaves a higher periodogram peak than chance explains."""
    index, rows = find_new_parameter(work, k, 0, FREQUENCY), work.solution.active_range[k]
    if index < 0:
        return False
    lowest, highest = find_frequency_band(work, index, math.pi * work.data.row_count)
    find_spectral_peaks(work, k, work.model.variable[index], lowest, highest)
    ones = work.data.design_matrix[0]
    weight = compute_dot(work.evaluation.working_weight[k], ones, ones, rows[0], rows[1])
    limit = 2 * math.log(work.data.row_count) + thresholds.SCAN_MARGIN
    return 2 * work.search.peak_powers[0] / weight > limit


@kernel
def _compute_overlaps(work: Workspace) -> None:
    responsibility, ranges = work.evaluation.weighted_responsibility, work.solution.active_range
    for k in range(work.model.curve_count):
        for other in range(k):
            low, high = max(ranges[k, 0], ranges[other, 0]), min(ranges[k, 1], ranges[other, 1])
            work.search.overlap[k, other] = compute_dot(
                work.data.design_matrix[0], responsibility[k], responsibility[other], low, high
            )


@kernel
def _compute_lack_of_fit(work: Workspace, k: int) -> float:
    """The curve's largest scaled diagnostic. Chance seldom explains a value above 1."""
    model, statistics, size = (
        work.model,
        work.evaluation.residual_statistics,
        work.model.block_sizes[k],
    )
    count, serial_z = statistics[k, COUNT], compute_serial_correlation_z(work, k)
    if count < work.evaluation.effective_counts[k] + 1:
        work.search.has_empty_curve = True
        return 4.0
    limit = thresholds.MAX_JARQUE_BERA + thresholds.JARQUE_BERA_PER_CURVE * model.curve_count
    largest = max(
        serial_z / thresholds.MAX_SERIAL_Z, math.sqrt(compute_jarque_bera(work, k) / limit)
    )
    if model.known_scale > 0:
        scale_z = (statistics[k, STANDARDIZED_RSS] - count) / math.sqrt(2 * count)
        largest = max(largest, scale_z / thresholds.MAX_SCALE_Z)
    if length(model.known_weights):
        inlier_count = work.data.total_weight - statistics[model.curve_count, COUNT]
        expected = model.known_weights[k] * inlier_count
        largest = max(largest, abs(count - expected) / math.sqrt(expected) / thresholds.MAX_COUNT_Z)
    if model.curve_count == 1:
        # Noise of an unusual shape may be a compromise between the curve and outliers.
        is_unusual = work.solution.family in (STUDENT_T, SKEWED) or work.scales.has_point_mass
        return max(largest, 1.01 * is_unusual)
    nonlinear_count = count_nonlinear_parameters(work, k)
    if nonlinear_count:
        build_normal_equations(work, k, model.block_sizes)
        factorize_ldl(work.system, size, size)
        is_degenerate = work.system.min_relative_pivot < thresholds.MIN_RELATIVE_PIVOT
        largest = max(largest, 1.6 * is_degenerate)
    if nonlinear_count > 1 or has_role(work, k, FREQUENCY):
        # Where a term is weak, a slight serial correlation is already suspect.
        combined = (
            compute_unexplained_fraction(work, k) + max(serial_z, 0.0) / thresholds.MAX_SERIAL_Z
        )
        largest = max(largest, min(combined, 2.0))
    return largest
