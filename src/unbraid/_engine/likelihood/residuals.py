"""Residuals, for the fused Gaussian loop and for noise programs alike."""

from unbraid._engine.interpreter import UNDEFINED
from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.records.state import is_fused
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._formula.tape import RESIDUAL
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.records import SimdArray
from unbraid._jit.simd import SimdFloat, broadcast, maximum, minimum, sum_lanes, where

MAX_SQUARE = 1e200


@inline_kernel
def square_clipped(z: SimdFloat) -> SimdFloat:
    return minimum(z * z, MAX_SQUARE)


@inline_kernel
def get_residual(work: Workspace, k: int, i: int) -> SimdFloat:
    """y minus the curve, and never the working residual."""
    if is_fused(work):
        return work.evaluation.registers[k, RESIDUAL, i]
    residual = work.data.y[i] - work.evaluation.noise_registers[k, program.CURVE_ROW, i]
    return where(abs(residual) < UNDEFINED, residual, UNDEFINED)


@inline_kernel
def get_standardized_residual(work: Workspace, k: int, i: int) -> SimdFloat:
    """It has mean 0 and variance 1 under the noise model."""
    evaluation = work.evaluation
    if is_fused(work):
        z = evaluation.registers[k, RESIDUAL, i] * evaluation.inverse_scale[k, i]
    else:
        z = evaluation.noise_registers[k, program.STANDARDIZED_RESIDUAL, i]
    return maximum(minimum(z, 1e50), -1e50)


@kernel
def compute_weighted_rss(work: Workspace, k: int, factor: SimdArray) -> float:
    """The sum of weighted responsibility times (``factor`` times residual)²."""
    responsibility, total = work.evaluation.weighted_responsibility[k], broadcast(0.0)
    for i in get_row_range(work, k):
        total += responsibility[i] * square_clipped(get_residual(work, k, i) * factor[i])
    return sum_lanes(total)
