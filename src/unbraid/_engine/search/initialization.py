"""Initial values of a curve's parameters, by a grid search over each nonlinear one in turn."""

import math

from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.optimize.least_squares import take_levenberg_marquardt_step
from unbraid._engine.records.constants import MAX_SAMPLE_SIZE
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.scans import count_grid_locations, scan_parameter, solve_from_zero
from unbraid._engine.search.thresholds import DEFAULT_LOG_RANGE
from unbraid._engine.search.trial_values import (
    compute_trial_value,
    compute_typical_size,
    get_default_quantile,
)
from unbraid._formula.roles import LOCATION
from unbraid._formula.tape import DERIVATIVES
from unbraid._jit.compilation import inline_kernel, kernel

# Start modes: the values from which the grid searches begin.
DEFAULT, RANDOM, CURRENT = range(3)
_MIN_SPLINE_ROWS = 6


@kernel
def get_sample_size(work: Workspace, k: int, grid_level: int) -> int:
    return min(max(16, 4 * work.model.block_sizes[k]) << grid_level, MAX_SAMPLE_SIZE)


@kernel
def count_minimal_rows(work: Workspace, k: int) -> int:
    """The rows that determine the curve. A spline's penalty determines most of its coefficients."""
    return _MIN_SPLINE_ROWS if work.model.is_smooth[k] else work.model.block_sizes[k]


@inline_kernel
def count_nonlinear_parameters(work: Workspace, block: int) -> int:
    return work.model.block_sizes[block] - work.model.solvable_counts[block]


@kernel
def has_role(work: Workspace, k: int, role: int) -> bool:
    is_found = False
    for a in range(work.model.solvable_counts[k], work.model.block_sizes[k]):
        is_found |= work.model.role[work.model.parameter_indices[k, a]] == role
    return is_found


@kernel
def initialize_curve(work: Workspace, k: int, grid_level: int, start_mode: int) -> None:
    """Fit the curve to its active rows. A higher ``grid_level`` has finer and wider grids."""
    model, indices, random = work.model, work.model.parameter_indices[k], work.random
    first, count = model.solvable_counts[k], count_nonlinear_parameters(work, k)
    is_default = start_mode == DEFAULT
    log_range = DEFAULT_LOG_RANGE if is_default else 4.5 + 8 * draw_uniform(random) ** 2
    is_from_zero = not is_default and draw_uniform(random) < 0.3
    width = _draw_feature_width(work, k, grid_level) if start_mode == RANDOM else 1.0
    is_from_zero &= width == 1
    # A location can depend on a scale, which comes after it.
    for a in range(first + count - 1 if start_mode != CURRENT else -1, first - 1, -1):
        index = indices[a]
        if not work.solution.is_fixed[index]:
            quantile = get_default_quantile(work, index) if is_default else draw_uniform(random)
            size = compute_typical_size(work, index, is_from_zero, width)
            own_range = log_range if width == 1 else 1.0
            value = compute_trial_value(work, k, index, quantile, size, own_range)
            set_parameter(work, index, value)
    # Scans are greedy, so some random starts go without them.
    scan_count = count * (is_default or count == 1 or width < 1 or draw_uniform(random) < 0.7)
    rotation, rss = 0, math.inf
    if start_mode == CURRENT:
        rotation, scan_count = draw_integer(random, count), min(count, 1 + draw_integer(random, 2))
    for a in range(scan_count):
        index = indices[first + (a + rotation) % count]
        if not work.solution.is_fixed[index]:
            size = compute_typical_size(work, index, is_from_zero, width)
            rss = scan_parameter(work, k, index, grid_level, is_default, size, log_range, math.inf)
    if rss == math.inf:
        solve_from_zero(work, k)
    step_limit = (3 + 2 * count) * (model.linear_counts[k] < model.block_sizes[k])
    refine_curve(work, k, step_limit, 0.1)


@kernel
def refine_curve(work: Workspace, k: int, step_limit: int, min_decrease: float) -> None:
    """Evaluate the curve, and take steps while each lowers the RSS by that fraction."""
    work.optimizer.damping[k] = 0.0
    evaluate_curves(work, k, DERIVATIVES)
    for _ in range(step_limit):
        if take_levenberg_marquardt_step(work, k) < min_decrease:
            break


@kernel
def _draw_feature_width(work: Workspace, k: int, grid_level: int) -> float:
    """The fraction of the span of x that a start assumes for a peak or a step.

    A scan finds a feature with a shape of about its width. A wider shape fits the baseline.
    """
    if not (grid_level and has_role(work, k, LOCATION) and draw_integer(work.random, 2)):
        return 1.0
    rows = work.solution.active_range[k]
    return 1 / min(count_grid_locations(grid_level, False), rows[1] - rows[0])
