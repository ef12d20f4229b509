"""Statistics of a solution's standardized residuals."""

import math

from unbraid._core.levels import NEGLIGIBLE_VARIANCE_RATIO
from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.residuals import (
    compute_weighted_rss,
    get_residual,
    get_standardized_residual,
)
from unbraid._engine.linear_algebra import (
    compute_dot,
    compute_dots,
    factorize_ldl,
    substitute_forward,
)
from unbraid._engine.records.constants import (
    COUNT,
    FOURTH_POWER_SUM,
    GAUSSIAN,
    LAG_SUM,
    LAG_VARIANCE,
    RSS,
    SERIAL_SUM,
    SERIAL_VARIANCE,
    SQUARED_RESPONSIBILITY_SUM,
    STANDARDIZED_RSS,
    THIRD_POWER_SUM,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import CONSTANT_CV, POWER
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.elementary import log
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import SimdArray, Vector
from unbraid._jit.simd import broadcast, minimum, sum_lanes, where

_FLOOR_OF_SQUARES = 0.1  # keeps the log of a squared residual from being dominated by those near 0


@kernel
def compute_moments(work: Workspace, k: int) -> None:
    """Sum the powers of the curve's standardized residuals, and its squared responsibilities."""
    evaluation, weight = work.evaluation, work.data.weight
    weighted, statistics = evaluation.weighted_responsibility[k], evaluation.residual_statistics[k]
    squares = cubes = fourths = responsibility_squares = broadcast(0.0)
    for i in get_row_range(work, k):
        z = get_standardized_residual(work, k, i)
        square = weighted[i] * z * z
        squares, cubes, fourths = squares + square, cubes + square * z, fourths + square * z * z
        responsibility = where(weight[i] > 0.0, weighted[i] / weight[i], 0.0)
        evaluation.responsibility[i], evaluation.weighted_residual[i] = (
            responsibility,
            responsibility * z,
        )
        responsibility_squares += weighted[i] * responsibility
    statistics[STANDARDIZED_RSS], statistics[THIRD_POWER_SUM] = sum_lanes(squares), sum_lanes(cubes)
    statistics[FOURTH_POWER_SUM] = sum_lanes(fourths)
    statistics[SQUARED_RESPONSIBILITY_SUM] = sum_lanes(responsibility_squares)
    statistics[RSS] = compute_weighted_rss(work, k, work.data.relative_inverse_error)


@kernel
def compute_residual_statistics(work: Workspace) -> None:
    for k in range(work.model.curve_count):
        compute_moments(work, k)
        _compute_serial_statistics(work, k)


@kernel
def _compute_serial_statistics(work: Workspace, k: int) -> None:
    """Sum each residual times an exponentially weighted sum of those before it.

    That sum averages out a fast wave, so each is also multiplied by those at the previous x.

    For independent residuals this is a martingale. Rows at one x are sorted by y, so they enter
    the running sum together. A duplicate of a continuous row counts once.
    """
    data, statistics = work.data, work.evaluation.residual_statistics[k]
    x, y = get_scalar_view(data.x), get_scalar_view(data.y)
    responsibility = get_scalar_view(work.evaluation.responsibility)
    residual = get_scalar_view(work.evaluation.weighted_residual)
    decay = min(0.5, 2 / math.sqrt(statistics[COUNT] * data.row_count / data.total_weight + 1))
    running = total = variance = tied_sum = tied_square = tied_count = 0.0
    previous = lag_total = lag_variance = 0.0
    last_x = last_y = math.nan
    for i in range(work.solution.active_range[k, 0], work.solution.active_range[k, 1]):
        if x[i] != last_x:
            running = running * max(0.0, 1 - decay * tied_count) + tied_sum
            previous = previous * max(0.0, 1 - tied_count) + tied_sum
            tied_sum = tied_square = tied_count = 0.0
        elif y[i] == last_y and work.scales.y_step == 0:
            continue
        value, last_x, last_y = residual[i], x[i], y[i]
        total += value * (running + tied_sum)
        variance += value * value * (running * running + tied_square)
        lag_total = lag_total + value * previous
        lag_variance = lag_variance + (value * previous) ** 2
        tied_sum, tied_square = tied_sum + value, tied_square + value * value
        tied_count += responsibility[i]
    statistics[SERIAL_SUM], statistics[SERIAL_VARIANCE] = total, variance
    statistics[LAG_SUM], statistics[LAG_VARIANCE] = lag_total, lag_variance


@kernel
def has_negligible_residuals(work: Workspace, k: int) -> bool:
    """Whether the residuals are far below the scale, as rounding errors are below its floor."""
    statistics = work.evaluation.residual_statistics[k]
    return statistics[STANDARDIZED_RSS] <= NEGLIGIBLE_VARIANCE_RATIO * statistics[COUNT]


@kernel
def compute_serial_correlation_z(work: Workspace, k: int) -> float:
    statistics = work.evaluation.residual_statistics[k]
    if has_negligible_residuals(work, k):
        return 0.0
    return max(
        statistics[SERIAL_SUM] / math.sqrt(statistics[SERIAL_VARIANCE] + 1e-300),
        statistics[LAG_SUM] / math.sqrt(statistics[LAG_VARIANCE] + 1e-300),
    )


@kernel
def compute_shape_z(work: Workspace, k: int) -> tuple[float, float]:
    """The skewness and the excess kurtosis, each over its standard error for Gaussian noise."""
    statistics = work.evaluation.residual_statistics[k]
    if has_negligible_residuals(work, k):
        return 0.0, 0.0
    count = statistics[COUNT]
    variance, effective_count = statistics[STANDARDIZED_RSS] / count, count / work.data.duplication
    skewness = statistics[THIRD_POWER_SUM] / count / (variance * math.sqrt(variance))
    kurtosis = statistics[FOURTH_POWER_SUM] / count / (variance * variance) - 3
    return skewness * math.sqrt(effective_count / 6), kurtosis * math.sqrt(effective_count / 24)


@kernel
def compute_jarque_bera(work: Workspace, k: int) -> float:
    """Chi-squared on two degrees of freedom for Gaussian noise, and 0 for any other family."""
    skewness_z, kurtosis_z = compute_shape_z(work, k)
    return skewness_z**2 + kurtosis_z**2 if work.solution.family == GAUSSIAN else 0.0


@kernel
def add_predicted_scale_gains(work: Workspace, k: int, gains: Vector) -> None:
    """Add, by variance model, the gain of regressing the log squared residuals on its terms."""
    evaluation = work.evaluation
    system = work.system
    design = work.data.design_matrix
    active = work.solution.active_range[k]
    weights = evaluation.weighted_responsibility[k]
    response = evaluation.scratch[0]
    log_mean = evaluation.scratch[1]
    for i in get_row_range(work, k):
        z = get_standardized_residual(work, k, i)
        response[i] = log(z * z + _FLOOR_OF_SQUARES)
        log_mean[i] = log(
            minimum(abs(work.data.y[i] - get_residual(work, k, i)), 1e100)
            + 1e-6 * work.scales.y_typical
            + 1e-300
        )
    count = evaluation.residual_statistics[k, COUNT]
    response_squares = _center_row(work, k, response)
    log_mean_squares = _center_row(work, k, log_mean)
    product = compute_dot(weights, response, log_mean, active[0], active[1])
    gain = _convert_to_gain(
        product * product / (log_mean_squares + 1e-9 * count), response_squares, count
    )
    gains[CONSTANT_CV] += gain * (product > 0)
    gains[POWER] += gain * (product > 0)
    for t in range(work.model.term_count):
        system.indices[t], system.active_set[t] = t, 0
        compute_dots(weights, design[t], design, 0, t + 1, active[0], active[1], system.products)
        for s in range(t + 1):
            system.information[t, s] = system.products[s]
    factorize_ldl(system, work.model.term_count, work.model.term_count)
    compute_dots(
        weights, response, design, 0, work.model.term_count, active[0], active[1], system.products
    )
    for degree in range(1, 3):
        term_count = 1 + degree * work.model.variable_count
        for t in range(term_count):
            system.direction[t] = system.products[t]
        gains[POWER + degree] += _convert_to_gain(
            substitute_forward(system, term_count), response_squares, count
        )


@kernel
def _center_row(work: Workspace, k: int, values: SimdArray) -> float:
    """Subtract the mean over the curve's rows. Returns the sum of squares."""
    weights, active = work.evaluation.weighted_responsibility[k], work.solution.active_range[k]
    mean = (
        compute_dot(weights, values, work.data.design_matrix[0], active[0], active[1])
        / work.evaluation.residual_statistics[k, COUNT]
    )
    for i in get_row_range(work, k):
        values[i] -= mean
    return compute_dot(weights, values, values, active[0], active[1])


@inline_kernel
def _convert_to_gain(explained: float, total: float, count: float) -> float:
    return -count / 2 * math.log(1 - min(explained / (total + 1e-300), 0.999))
