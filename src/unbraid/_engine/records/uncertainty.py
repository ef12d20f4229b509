"""Buffers for the covariance, the intervals and the posterior."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from unbraid._core.columns import Floats
from unbraid._engine.records.constants import MAX_DRAW_COUNT, POOL_SIZE
from unbraid._engine.records.model import ModelArrays
from unbraid._jit.records import (
    LANES,
    IntMatrix,
    IntVector,
    Matrix,
    Record,
    SimdMatrix,
    Vector,
    allocate_aligned,
)

_HISTOGRAM_BINS = 96


@dataclass(eq=False)
class Uncertainty(Record):
    covariance_factor: Matrix  # (P, P): the covariance is F @ F.T
    sd: Vector
    complete_data_sd: Vector  # as if the labels were known
    linear_shift: Vector  # the summed changes of the linear parameters in a pair of probes
    profile_direction: Vector
    degrees_of_freedom: Vector  # (K + 1): of each parameter block
    dispersion: Vector  # (K + 1): the unbiased variance over the fitted variance
    information_fraction: Vector  # (K + 1): observed over complete-data information
    parameter_flags: IntVector
    reference_residuals: SimdMatrix  # (K): of the best solution


@dataclass(eq=False)
class Posterior(Record):
    kronecker_sequence: SimdMatrix  # low-discrepancy fractions, one row for each dimension
    nodes: SimdMatrix
    node_mean: Vector
    node_covariance: Matrix
    draws: SimdMatrix  # (P)
    draw_weights: SimdMatrix  # (K)
    draw_starts: IntMatrix  # (K, POOL_SIZE + 2): the index of each mode's first draw
    mode_weights: Vector
    histogram: Vector


def allocate_uncertainty(model: ModelArrays, width: int) -> Uncertainty:
    size = model.parameter_count
    return Uncertainty(
        np.zeros((size, size)),
        sd=np.zeros(size),
        complete_data_sd=np.zeros(size),
        linear_shift=np.zeros(size),
        profile_direction=np.zeros(size),
        degrees_of_freedom=np.zeros(model.curve_count + 1),
        dispersion=np.zeros(model.curve_count + 1),
        information_fraction=np.zeros(model.curve_count + 1),
        parameter_flags=np.zeros(size, np.int64),
        reference_residuals=allocate_aligned(model.curve_count, width),
    )


def allocate_posterior(model: ModelArrays) -> Posterior:
    size = model.parameter_count * model.uses_posterior_mean
    draw_count = (POOL_SIZE + 1) * MAX_DRAW_COUNT + LANES
    return Posterior(
        kronecker_sequence=_build_kronecker_sequence(2 * size + 1 if size else 0),
        nodes=allocate_aligned(2 * size + 1, MAX_DRAW_COUNT // LANES),
        node_mean=np.zeros(size),
        node_covariance=np.zeros((size, size)),
        draws=allocate_aligned(size, draw_count),
        draw_weights=allocate_aligned(model.curve_count * model.uses_posterior_mean, draw_count),
        draw_starts=np.zeros((model.curve_count, POOL_SIZE + 2), np.int64),
        mode_weights=np.zeros(POOL_SIZE + 1),
        histogram=np.zeros(_HISTOGRAM_BINS),
    )


@lru_cache(maxsize=16)
def _build_kronecker_sequence(dimension_count: int) -> Floats:
    """Row 0 is 0.5, 1.5, ... Each other row is that times an irrational step, modulo 1."""
    square_free = [n for n in range(2, 4 * dimension_count) if all(n % m**2 for m in range(2, n))]
    steps = [(math.sqrt(5) - 1) / 2, *(math.sqrt(n) for n in square_free if n != 5)]
    ramp = np.arange(MAX_DRAW_COUNT) + 0.5
    return np.array([ramp, *((0.5 + step * ramp) % 1 for step in steps[:dimension_count])])
