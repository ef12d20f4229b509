"""Errors in x, by linearization at each row's estimated true x (Britt and Luecke's method).

With t the true x and d the curve's slope there, y has mean f(t) + d(x - t) and the additional
variance (d x_error)². Alternating a fit with an update of t converges to the orthogonal distance
regression.
"""

import math

from unbraid._engine.likelihood.curves import evaluate_curves, get_row_range, prepare_curve
from unbraid._engine.records.state import get_scale_index, get_x_transform
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._formula.tape import DERIVATIVES, FITTED_VALUE, JACOBIAN, VALUES
from unbraid._jit.compilation import kernel
from unbraid._jit.records import SimdArray
from unbraid._jit.simd import broadcast, maximum, minimum, sum_lanes, where

_MAX_ITERATIONS = 8
# These are in units of x_error.
_DIFFERENCE_STEP, _MAX_SHIFT, _TOLERANCE = 1e-3, 6.0, 1e-4


@kernel
def estimate_true_x(work: Workspace, k: int) -> None:
    """Start from the given x, so that the result depends on theta alone."""
    data, evaluation, shift = work.data, work.evaluation, work.evaluation.scratch[0]
    fitted, slope = evaluation.registers[k, FITTED_VALUE], evaluation.scratch[1]
    variance = math.exp(2 * work.solution.theta[get_scale_index(work, k)])
    for i in get_row_range(work, k):
        shift[i] = 0.0
    for _ in range(_MAX_ITERATIONS):
        _compute_slope(work, k, shift, slope)
        change = broadcast(0.0)
        for i in get_row_range(work, k):
            error = data.relative_inverse_error[i]
            residual = data.y[i] - fitted[i] + slope[i] * shift[i]
            target = slope[i] * residual / (variance / (error * error) + slope[i] * slope[i])
            target = where(
                abs(target) < math.inf,
                minimum(maximum(target, -_MAX_SHIFT), _MAX_SHIFT),
                shift[i] / 2,
            )
            change, shift[i] = maximum(change, abs(target - shift[i])), target
        if sum_lanes(change) < _TOLERANCE:
            break
    _compute_slope(work, k, shift, slope)
    for i in get_row_range(work, k):
        shift[i] = where(abs(fitted[i] + slope[i]) < math.inf, shift[i], 0.0)
        finite_slope = where(abs(slope[i]) < math.inf, slope[i], 0.0)
        evaluation.x_offset[k, i] = -finite_slope * shift[i]
        evaluation.noise_registers[k, program.X_VARIANCE_ROW, i] = finite_slope * finite_slope
    _evaluate_at(work, k, shift, 0.0, DERIVATIVES)
    evaluation.is_linearized[k] = True


@kernel
def _compute_slope(work: Workspace, k: int, shift: SimdArray, slope: SimdArray) -> None:
    """The derivative in ``shift``, by central differences. Leaves the curve evaluated there."""
    fitted = work.evaluation.registers[k, FITTED_VALUE]
    for i in get_row_range(work, k):
        slope[i] = 0.0
    for side in (-1.0, 1.0, 0.0):
        _evaluate_at(work, k, shift, side * _DIFFERENCE_STEP, VALUES)
        for i in get_row_range(work, k):
            slope[i] += fitted[i] * (side / (2 * _DIFFERENCE_STEP))


@kernel
def _evaluate_at(work: Workspace, k: int, shift: SimdArray, step: float, section: int) -> None:
    x = work.evaluation.registers[k, JACOBIAN + work.model.block_sizes[k]]
    origin, factor = get_x_transform(work, k)
    for i in get_row_range(work, k):
        x[i] = ((work.data.x[i] - origin) + (shift[i] + step) * work.data.x_error[i]) * factor
    prepare_curve(work, k)
    evaluate_curves(work, k, section)
