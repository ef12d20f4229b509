"""Priors against curves that are degenerate or redundant.

A mixture's likelihood is unbounded where a curve interpolates a few rows.
"""

import math

from unbraid._core.levels import NEGLIGIBLE_VARIANCE_RATIO
from unbraid._engine.likelihood.residuals import compute_weighted_rss, get_residual
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.optimize.least_squares import compute_total_sum_of_squares
from unbraid._engine.records.constants import COUNT, NEGATIVE_BINOMIAL, RSS
from unbraid._engine.records.state import get_rounding_floor, is_populated
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import KNOWN, SHARED
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import get_scalar_view, length
from unbraid._jit.records import LANES, IntVector, SimdArray
from unbraid._jit.simd import broadcast, sum_lanes, where

_MIN_UNEXPLAINED_FRACTION = 1 / 3  # of the rows, for a constant through a point mass to be no fit
_CLUSTER_VARIANCE_RATIO = 0.005  # of the variance of x, below which a curve's rows are one cluster
_NARROW_VARIANCE_RATIO = 0.1  # of the pooled variance
_DUPLICATE_DISTANCE = 2.5  # in standard deviations


@kernel
def count_degenerate_components(work: Workspace) -> int:
    """Count the curves that are narrow only because a few rows, or equal values, line up.

    A hundred exact zeros are a real curve of a mixture, so the test is of support, not of width.
    """
    model, solution, statistics = work.model, work.solution, work.evaluation.residual_statistics
    is_pooled = solution.variance_model == SHARED and not solution.has_outliers
    if solution.variance_model == KNOWN or is_pooled or solution.family == NEGATIVE_BINOMIAL:
        return 0
    total_rss, count = statistics[model.curve_count, COUNT] * work.scales.y_span**2 / 12, 0
    for k in range(model.curve_count):
        statistics[k, RSS] = compute_weighted_rss(work, k, work.data.relative_inverse_error)
        total_rss += statistics[k, RSS]
    for k in range(model.curve_count):
        max_rss = _NARROW_VARIANCE_RATIO * total_rss * statistics[k, COUNT] / work.data.total_weight
        is_minority = 2 * statistics[k, COUNT] < statistics[model.curve_count, COUNT]
        if statistics[k, RSS] <= max_rss or (is_minority and model.curve_count == 1):
            count += not _has_support(work, k) or _is_point_mass_fit(work)
    return count if solution.variance_model > SHARED else count // model.curve_count


@kernel
def _has_support(work: Workspace, k: int) -> bool:
    """Whether the curve's distinct rows gain more from it than a chance alignment would."""
    data, size = work.data, work.evaluation.effective_counts[k]
    x, y, weight = get_scalar_view(data.x), get_scalar_view(data.y), get_scalar_view(data.weight)
    weighted, count, gain = get_scalar_view(work.evaluation.weighted_responsibility)[k], 0.0, 0.0
    for i in range(
        work.solution.active_range[k, 0], min(work.solution.active_range[k, 1], data.row_count)
    ):
        if weighted[i] > 1e-3 * weight[i] and (
            i == 0 or x[i] != x[i - 1] or y[i] != y[i - 1] or work.scales.y_step > 0
        ):
            repeats = weight[i] if work.scales.y_step > 0 else min(weight[i], 1.0)
            count += repeats * weighted[i] / weight[i]
            gain -= repeats * math.log(max(1 - weighted[i] / weight[i], 1e-12))
    chance = size * math.log(data.total_weight / data.duplication + 1) + 4
    return count >= size + 2.5 and (gain - count) * (1 - size / count) >= chance


@kernel
def _is_point_mass_fit(work: Workspace) -> bool:
    """Whether the only curve is a constant through equal values, and leaves many rows out."""
    count = work.evaluation.residual_statistics[0, COUNT]
    is_partial = (
        work.model.curve_count == 1
        and count < (1 - _MIN_UNEXPLAINED_FRACTION) * work.data.total_weight
    )
    return is_partial and compute_total_sum_of_squares(work, 0) < NEGLIGIBLE_VARIANCE_RATIO * count


@kernel
def compute_redundancy_penalty(work: Workspace) -> float:
    """A prior against spending a curve on one cluster, or on a copy of another curve, while the
    outlier component or the tails take the rows of a real curve.
    """
    model, total = work.model, 0.0
    if model.curve_count == 1 or model.requires_outliers or not model.allows_outliers:
        return 0.0
    for k in range(model.curve_count):
        if is_populated(work, k):
            total += _compute_cluster_gain(work, k)
            for other in range(k if work.solution.has_outliers else 0):
                total += _compute_duplicate_gain(work, k, other)
    return total


@kernel
def _compute_cluster_gain(work: Workspace, k: int) -> float:
    """What a curve whose rows are all at about one x gains from a scale below the others'."""
    evaluation, x = work.evaluation, work.data.design_matrix[1]
    if work.solution.variance_model <= SHARED or work.model.variable_count > 1:
        return 0.0
    own = _compute_variance(
        work, evaluation.weighted_responsibility[k], x, work.solution.active_range[k]
    )
    if own >= _CLUSTER_VARIANCE_RATIO * _compute_variance(
        work, work.data.weight, x, work.data.support_range[work.model.curve_count]
    ):
        return 0.0
    rss = count = 0.0
    for other in range(work.model.curve_count):
        rss += compute_weighted_rss(work, other, work.data.relative_inverse_error)
        count += evaluation.residual_statistics[other, COUNT]
    own_count = evaluation.residual_statistics[k, COUNT]
    own_rss = (
        compute_weighted_rss(work, k, work.data.relative_inverse_error)
        + own_count * get_rounding_floor(work) ** 2
    )
    return own_count / 2 * max(0.0, math.log(rss / count * own_count / own_rss))


@kernel
def _compute_variance(
    work: Workspace, weights: SimdArray, values: SimdArray, rows: IntVector
) -> float:
    ones = work.data.design_matrix[0]
    count = compute_dot(weights, ones, ones, rows[0], rows[1])
    mean = compute_dot(weights, values, ones, rows[0], rows[1]) / count
    return compute_dot(weights, values, values, rows[0], rows[1]) / count - mean * mean


@kernel
def _compute_duplicate_gain(work: Workspace, k: int, other: int) -> float:
    """What two curves gain from two known weights, if they coincide at most of their rows."""
    evaluation, known = work.evaluation, work.model.known_weights
    if not length(known):
        return 0.0
    active, weighted = work.solution.active_range, evaluation.weighted_responsibility
    common = broadcast(0.0)
    for i in range(max(active[k, 0], active[other, 0]), min(active[k, 1], active[other, 1]), LANES):
        distance = abs(get_residual(work, k, i) - get_residual(work, other, i))
        is_common = distance * evaluation.inverse_scale[k, i] < _DUPLICATE_DISTANCE
        common += where(is_common, weighted[k, i] + weighted[other, i], 0.0)
    counts, count = evaluation.residual_statistics, sum_lanes(common)
    if 2 * count < counts[k, COUNT] + counts[other, COUNT]:
        return 0.0
    return count * math.log(1 + min(known[k], known[other]) / max(known[k], known[other]))
