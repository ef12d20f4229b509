"""Indices into theta, and saving and loading solutions."""

import math

from unbraid._engine.records.constants import (
    COUNT,
    CRITERION,
    DEGENERATE_COUNT,
    FAMILY,
    FUSED,
    HAS_OUTLIERS,
    MIN_COMPONENT_COUNT,
    OBJECTIVE,
    SCALE_BLOCK_EXTRAS,
    VARIANCE_MODEL,
    WEIGHT_DEGREE,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import (
    FIRST_SHAPE,
    FLOOR,
    LEVEL,
    POWER,
    SHAPE_COUNT,
    SHARED,
    TREND,
)
from unbraid._jit.compilation import inline_kernel, kernel

# Residuals below this fraction of y are rounding errors.
RELATIVE_ROUNDING_ERROR = 1e-13


@inline_kernel
def get_scale_block_index(work: Workspace, k: int) -> int:
    return work.model.parameter_count + k * (work.model.term_count + SCALE_BLOCK_EXTRAS)


@inline_kernel
def get_scale_index(work: Workspace, k: int) -> int:
    """The index of the curve's log scale. A shared scale is in the first block."""
    return get_scale_block_index(work, k if work.solution.variance_model > SHARED else 0)


@inline_kernel
def get_weight_index(work: Workspace, k: int) -> int:
    return get_scale_block_index(work, work.model.curve_count) + k * work.model.term_count


@kernel
def get_predictor_index(work: Workspace, k: int, predictor: int) -> int:
    """Coefficient t of the trend, from 1, is at this index plus t."""
    if predictor in (LEVEL, TREND):
        return get_scale_index(work, k)
    if predictor < FIRST_SHAPE:
        return get_scale_index(work, k) + work.model.term_count + predictor - FLOOR
    return work.model.unknown_count - SHAPE_COUNT + predictor - FIRST_SHAPE


@inline_kernel
def get_predictor_terms(work: Workspace, predictor: int) -> range:
    """The predictor's rows of the design matrix."""
    is_trend = predictor == TREND
    return range(int(is_trend), count_scale_terms(work) if is_trend else 1)


@inline_kernel
def count_scale_terms(work: Workspace) -> int:
    return 1 + work.model.variable_count * max(0, work.solution.variance_model - POWER)


@inline_kernel
def count_weight_terms(work: Workspace) -> int:
    return 1 + work.model.variable_count * work.solution.weight_degree


@inline_kernel
def is_active(work: Workspace, k: int) -> bool:
    return work.solution.active_range[k, 1] > work.solution.active_range[k, 0]


@inline_kernel
def is_populated(work: Workspace, k: int) -> bool:
    return (
        is_active(work, k) and work.evaluation.residual_statistics[k, COUNT] > MIN_COMPONENT_COUNT
    )


@inline_kernel
def is_mixture(work: Workspace) -> bool:
    return work.model.curve_count > 1 or work.solution.has_outliers


@inline_kernel
def is_fused(work: Workspace) -> bool:
    return work.solution.program == FUSED


@kernel
def set_component_active(work: Workspace, k: int, is_included: bool) -> None:
    support, active = work.data.support_range[k], work.solution.active_range[k]
    active[0], active[1] = support[0], support[int(is_included)]


@kernel
def set_noise_model(work: Workspace, family: int, variance_model: int) -> None:
    work.solution.family, work.solution.variance_model = family, variance_model
    work.solution.program = work.model.noise.program_indices[family, variance_model]


@kernel
def get_rounding_floor(work: Workspace) -> float:
    """The scale below which a density would gain from the rounding of y, and not from its noise."""
    scales = work.scales
    return max(
        RELATIVE_ROUNDING_ERROR * scales.y_size, scales.y_step * work.model.noise.min_scale_in_steps
    )


@kernel
def get_min_log_scale(work: Workspace) -> float:
    """The lower limit of the log scale in the fused loop.

    Plain least squares is exempt from the rounding floor: if its scale is 0, every row is exact.
    """
    solution, scales = work.solution, work.scales
    if work.model.known_scale > 0:
        floor = work.model.known_scale * scales.typical_error
    elif solution.variance_model == SHARED and not solution.has_outliers:
        floor = RELATIVE_ROUNDING_ERROR * scales.y_size
    else:
        floor = get_rounding_floor(work)
    return max(math.log(floor), solution.min_log_scale)


@kernel
def set_parameter(work: Workspace, index: int, value: float) -> None:
    bounds = work.model.extended_bounds[index]
    work.solution.theta[index] = min(max(value, bounds[0]), bounds[1])


@kernel
def save_block(work: Workspace, block: int, row: int) -> None:
    for a in range(work.model.block_sizes[block]):
        index = work.model.parameter_indices[block, a]
        work.solution.states[row, index] = work.solution.theta[index]


@kernel
def load_block(work: Workspace, block: int, row: int) -> None:
    for a in range(work.model.block_sizes[block]):
        index = work.model.parameter_indices[block, a]
        work.solution.theta[index] = work.solution.states[row, index]


@kernel
def save_state(work: Workspace, row: int) -> None:
    solution, state, end = work.solution, work.solution.states[row], work.model.unknown_count
    for index in range(end):
        state[index] = solution.theta[index]
    state[end + FAMILY], state[end + VARIANCE_MODEL] = solution.family, solution.variance_model
    state[end + WEIGHT_DEGREE] = solution.weight_degree
    state[end + HAS_OUTLIERS] = solution.has_outliers
    state[end + OBJECTIVE], state[end + CRITERION] = solution.objective, solution.criterion
    state[end + DEGENERATE_COUNT] = solution.degenerate_count


@kernel
def load_state(work: Workspace, row: int) -> None:
    """Load theta and its nuisance model, without evaluating them."""
    solution, state, end = work.solution, work.solution.states[row], work.model.unknown_count
    for index in range(end):
        solution.theta[index] = state[index]
    set_noise_model(work, int(state[end + FAMILY]), int(state[end + VARIANCE_MODEL]))
    solution.weight_degree = int(state[end + WEIGHT_DEGREE])
    solution.has_outliers = state[end + HAS_OUTLIERS] > 0
    solution.objective, solution.criterion = state[end + OBJECTIVE], state[end + CRITERION]
    solution.degenerate_count = int(state[end + DEGENERATE_COUNT])
    set_component_active(work, work.model.curve_count, solution.has_outliers)


@inline_kernel
def get_saved_criterion(work: Workspace, row: int) -> float:
    return work.solution.states[row, work.model.unknown_count + CRITERION]


@inline_kernel
def get_saved_field(work: Workspace, row: int, field: int) -> int:
    return int(work.solution.states[row, work.model.unknown_count + field])


@inline_kernel
def get_smoothing_index(work: Workspace, k: int) -> int:
    return get_scale_block_index(work, k + 1) - 1


@kernel
def get_x_transform(work: Workspace, k: int) -> tuple[float, float]:
    """The origin and the factor that turn x into the curve's input."""
    low, high = work.scales.x_limits[0, 0], work.scales.x_limits[0, 1]
    if work.model.is_smooth[k]:
        return low, 1 / (high - low) if high > low else 1.0
    return work.scales.origin * work.model.is_shift_invariant[k], 1.0
