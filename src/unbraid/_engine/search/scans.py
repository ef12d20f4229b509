"""Grid searches over one nonlinear parameter, with the solvable parameters solved at each value.

The best trial so far is the block saved in the state `BEFORE_SCAN`, and its RSS is ``min_rss``.
"""

import math

from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.optimize.least_squares import (
    compute_total_sum_of_squares,
    solve_linear_parameters,
)
from unbraid._engine.records.constants import BEFORE_SCAN
from unbraid._engine.records.random import draw_uniform
from unbraid._engine.records.state import load_block, save_block, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.thresholds import LOWEST_BAND_STEPS, PHASE_STEP
from unbraid._engine.search.trial_values import (
    compute_trial_value,
    convert_frequency,
    convert_position,
    find_active_limits,
    find_frequency_band,
    get_row_quantile,
    get_span,
    get_variable_values,
)
from unbraid._formula.roles import ANGLE, FREQUENCY, LOCATION, LOG_AMPLITUDE, PHASE, POLE, SPACING
from unbraid._formula.tape import DERIVATIVES, JACOBIAN, SOLVABLE_DERIVATIVES
from unbraid._jit.compilation import kernel

_NEGLIGIBLE_EFFECT = 1e-3  # of the variance of y, from a linearized shift by the whole span of x


@kernel
def scan_parameter(
    work: Workspace,
    k: int,
    index: int,
    grid_level: int,
    is_brief: bool,
    size: float,
    log_range: float,
    min_rss: float,
) -> float:
    """Leave the best of the grid and the current parameters, and return its RSS."""
    role, bounds = work.model.role[index], work.model.nominal_bounds[index]
    count, lowest, highest = 8 + 4 * grid_level, 0.0, 0.0
    if role == LOCATION:
        count = count_grid_locations(grid_level, is_brief)
    elif role == SPACING:
        count = 32  # Its error is multiplied in the more distant terms.
    elif role == FREQUENCY:
        lowest, highest, count = _find_frequency_grid(work, k, index, grid_level)
    elif is_brief or bounds[1] - bounds[0] < 3 * size:
        count //= 2
    offset = 0.5 if is_brief else draw_uniform(work.random)
    save_block(work, k, BEFORE_SCAN)
    for step in range(count):
        quantile = (step + offset) / count
        if role == FREQUENCY:
            value = convert_frequency(work, index, lowest + quantile * (highest - lowest))
        else:
            value = compute_trial_value(work, k, index, quantile, size, log_range)
        set_nonlinear_parameter(work, k, index, value)
        min_rss = evaluate_trial(work, k, min_rss)
    load_block(work, k, BEFORE_SCAN)
    return min_rss


@kernel
def count_grid_locations(grid_level: int, is_brief: bool) -> int:
    return min((6 if is_brief else 8) << grid_level, 64)


@kernel
def _find_frequency_grid(
    work: Workspace, k: int, index: int, grid_level: int
) -> tuple[float, float, int]:
    variable = work.model.variable[index]
    max_phase = LOWEST_BAND_STEPS * PHASE_STEP * 4.0**grid_level
    max_phase = min(max_phase, 16 * math.pi * work.data.row_count)
    lowest, highest = find_frequency_band(work, index, max_phase)
    start, end = find_active_limits(work, k, variable)
    step_count = (highest - lowest) * max(end - start, get_span(work, variable) / 16) / PHASE_STEP
    return lowest, highest, int(min(step_count, 1e6)) + 1 if highest > lowest else 1


@kernel
def evaluate_trial(work: Workspace, k: int, min_rss: float) -> float:
    """Save the current parameters if they beat ``min_rss``. Returns the new minimum."""
    rss = solve_from_zero(work, k)
    if not rss < min_rss:
        return min_rss
    save_block(work, k, BEFORE_SCAN)
    return rss


@kernel
def solve_from_zero(work: Workspace, k: int) -> float:
    """Solve for the solvable parameters, and return the RSS.

    Their old values could leave residuals so large that rounding errors dominate the solution.
    """
    model = work.model
    for a in range(model.solvable_counts[k]):
        index = model.parameter_indices[k, a]
        if not work.solution.is_fixed[index]:
            reset_solvable_parameter(work, k, index, 1.0)
            amplitude = model.amplitude_parameter[index]
            if model.role[index] == PHASE and not work.solution.is_fixed[amplitude]:
                set_parameter(work, amplitude, 1e-6 * work.scales.y_span)
    evaluate_curves(work, k, SOLVABLE_DERIVATIVES)
    return solve_linear_parameters(work, k)


@kernel
def reset_solvable_parameter(work: Workspace, k: int, index: int, relative_size: float) -> None:
    """Set it to 0, or a log amplitude so that its term is ``relative_size`` times the size of y."""
    model, value = work.model, 0.0
    if model.role[index] == LOG_AMPLITUDE:
        value = convert_position(work, index, get_row_quantile(work, k, model.variable[index], 0.5))
        value += math.log(relative_size * work.scales.y_size) / model.argument_coefficient[index]
    set_parameter(work, index, value)


@kernel
def set_nonlinear_parameter(work: Workspace, k: int, index: int, value: float) -> None:
    """Set a parameter, and rescale the locations that are written as multiples of it."""
    model, theta = work.model, work.solution.theta
    previous = theta[index]
    set_parameter(work, index, value)
    ratio = theta[index] / previous
    if not 0 < abs(ratio) < math.inf:
        return
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        other = model.parameter_indices[k, a]
        is_dependent = model.slope_parameter[other] == index and model.role[other] != ANGLE
        if is_dependent and not work.solution.is_fixed[other]:
            factor = ratio if model.power[other] > 0 else 1 / ratio
            set_parameter(work, other, theta[other] * factor)


@kernel
def refine_discontinuities(work: Workspace, k: int) -> None:
    """Search among the gaps between rows for each location that gradient steps cannot move.

    The Jacobian must be up to date, and is so afterwards.
    """
    model, rows = work.model, work.solution.active_range[k]
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        index, column = model.parameter_indices[k, a], work.evaluation.registers[k, JACOBIAN + a]
        is_location = model.role[index] in (LOCATION, POLE) and model.variable[index] == 0
        if is_location and not work.solution.is_fixed[index]:
            weight = work.evaluation.working_weight[k]
            information = compute_dot(weight, column, column, rows[0], rows[1])
            squares = information * convert_position(work, index, get_span(work, 0)) ** 2
            if squares < _NEGLIGIBLE_EFFECT * compute_total_sum_of_squares(work, k):
                _scan_gaps(work, k, index)
                evaluate_curves(work, k, DERIVATIVES)


@kernel
def _scan_gaps(work: Workspace, k: int, index: int) -> None:
    """A pattern search in the row index, with strides that halve down to 1."""
    x, rows = get_variable_values(work, k, 0), work.solution.active_range[k]
    position = work.solution.theta[index] / convert_position(work, index, 1.0)
    best_row, last_row, stride = rows[0], rows[1] - 1, (rows[1] - rows[0]) // 8
    while best_row < last_row and x[best_row + 1] < position:
        best_row += 1
    save_block(work, k, BEFORE_SCAN)
    min_rss = evaluate_trial(work, k, math.inf)
    while stride:
        center = best_row
        for row in range(center - 3 * stride, center + 3 * stride + 1, stride):
            following = max(row, rows[0])
            while following < last_row and x[following] <= x[max(row, rows[0])]:
                following += 1
            if rows[0] <= row < last_row:
                midpoint = (x[row] + x[following]) / 2
                set_parameter(work, index, convert_position(work, index, midpoint))
                rss = evaluate_trial(work, k, min_rss)
                best_row, min_rss = row if rss < min_rss else best_row, rss
        stride //= 2
    load_block(work, k, BEFORE_SCAN)


@kernel
def align_spacing(work: Workspace, k: int, location: int, spacing: int) -> None:
    """Shift equally spaced features by whole spacings, which no gradient step can do."""
    origin, distance = work.solution.theta[location], abs(work.solution.theta[spacing])
    max_shift = int(1 / work.model.factor[spacing] + 0.5)
    save_block(work, k, BEFORE_SCAN)
    min_rss = evaluate_trial(work, k, math.inf)
    for sign in -1.0, 1.0:
        min_rss *= 1 + 1e-6 * (sign > 0)  # Of two equivalent orders, the positive one wins.
        set_parameter(work, spacing, sign * distance)
        for shift in range(-max_shift, max_shift + 1):
            set_parameter(work, location, origin + shift * distance)
            min_rss = evaluate_trial(work, k, min_rss)
    load_block(work, k, BEFORE_SCAN)
