"""Subsamples of a curve's rows, on which trial values are cheap to evaluate."""

import math

from unbraid._engine.likelihood.curves import get_row_range, prepare_curve
from unbraid._engine.likelihood.density import restore_observed_data
from unbraid._engine.records.random import draw_uniform
from unbraid._engine.records.state import get_scale_index, set_component_active
from unbraid._engine.records.workspace import Workspace
from unbraid._formula.tape import JACOBIAN, Y
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, SimdArray
from unbraid._jit.simd import count_lanes

_NEIGHBOUR_CANDIDATE_COUNT = 8
# Each step of a binary search is an unpredictable branch, so a SIMD count is faster up to here.
_LINEAR_SEARCH_LIMIT = 40 * LANES


@kernel
def set_sampling_weights(work: Workspace, k: int, weights: SimdArray) -> float:
    """Set the weights of `sample_row_index` over the curve's support. Returns their sum."""
    cumulative, total = get_scalar_view(work.search.cumulative_weights), 0.0
    for i in range(work.data.support_range[k, 0], work.data.support_range[k, 1]):
        total += get_scalar_view(weights)[i]
        cumulative[i] = total
    return total


@kernel
def sample_row_index(work: Workspace, k: int, quantile: float) -> int:
    """The first row at which the cumulative weight reaches that fraction of the total."""
    cumulative = work.search.cumulative_weights
    low, high = work.data.support_range[k, 0], work.data.support_range[k, 1]
    target = quantile * get_scalar_view(cumulative)[high - 1]
    while high - low > _LINEAR_SEARCH_LIMIT:
        middle = low + (high - low) // (2 * LANES) * LANES
        is_below = get_scalar_view(cumulative)[middle - 1] < target
        low, high = (middle, high) if is_below else (low, middle)
    count_below = 0
    for i in range(low, high, LANES):
        count_below += count_lanes(cumulative[i] < target)
    return low + count_below


@kernel
def use_all_rows(work: Workspace, k: int) -> None:
    """Activate the curve's whole support, weighted by its responsibilities."""
    set_component_active(work, k, True)
    restore_observed_data(work, k)
    evaluation, inverse_error = work.evaluation, work.data.relative_inverse_error
    responsibility, weight = evaluation.weighted_responsibility[k], evaluation.working_weight[k]
    precision = math.exp(-2 * work.solution.theta[get_scale_index(work, k)])
    for i in get_row_range(work, k):
        weight[i] = responsibility[i] * inverse_error[i] * inverse_error[i] * precision


@kernel
def draw_sample(work: Workspace, k: int, size: int, radius: float) -> None:
    """Activate a sample by the sampling weights: stratified in x, or local if ``radius`` is finite.

    ``radius`` is the distance in y that counts as much as the whole span of x.
    """
    support = work.data.support_range[k]
    if size >= 2 * LANES and 2 * size > support[1] - support[0]:
        use_all_rows(work, k)
        return
    restore_observed_data(work, k)
    total = get_scalar_view(work.search.cumulative_weights)[support[1] - 1]
    precision = math.exp(-2 * work.solution.theta[get_scale_index(work, k)]) * total / size
    anchor = row = sample_row_index(work, k, draw_uniform(work.random))
    for t in range(size):
        if radius == math.inf:
            row = sample_row_index(work, k, (t + draw_uniform(work.random)) / size)
        elif t:
            row = _sample_neighbour(work, k, anchor, radius)
        weight = precision * get_scalar_view(work.data.relative_inverse_error)[row] ** 2
        copy_to_sample(work, k, row, t, weight)
    activate_sample(work, k, size)


@inline_kernel
def copy_to_sample(work: Workspace, k: int, row: int, sample_index: int, weight: float) -> int:
    """Copy a row into the space after the data. Returns its index there."""
    registers = get_scalar_view(work.evaluation.registers)[k]
    target, inputs = work.data.padded_count + LANES + sample_index, work.model.block_sizes[k]
    registers[Y, target] = registers[Y, row]
    for v in range(JACOBIAN + inputs, JACOBIAN + inputs + work.model.variable_count):
        registers[v, target] = registers[v, row]
    get_scalar_view(work.evaluation.working_weight)[k, target] = weight
    return target


@kernel
def activate_sample(work: Workspace, k: int, size: int) -> None:
    first, padded_size = work.data.padded_count + LANES, -(-size // LANES) * LANES
    for t in range(size, padded_size):
        copy_to_sample(work, k, first + size - 1, t, 0.0)
    set_active_range(work, k, first, first + padded_size)
    prepare_curve(work, k)


@inline_kernel
def set_active_range(work: Workspace, k: int, low: int, high: int) -> None:
    work.solution.active_range[k, 0], work.solution.active_range[k, 1] = low, high


@kernel
def _sample_neighbour(work: Workspace, k: int, anchor: int, radius: float) -> int:
    x, y = get_scalar_view(work.data.design_matrix)[1], get_scalar_view(work.data.y)
    nearest, min_distance = anchor, math.inf
    for _ in range(_NEIGHBOUR_CANDIDATE_COUNT):
        row = sample_row_index(work, k, draw_uniform(work.random))
        distance = abs(x[row] - x[anchor]) / 2 + abs(y[row] - y[anchor]) / radius
        if row != anchor and distance < min_distance:
            nearest, min_distance = row, distance
    return nearest
