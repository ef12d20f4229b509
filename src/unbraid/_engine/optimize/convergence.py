"""Converging the best solution to a tight tolerance."""

import math

from unbraid._core.levels import MARGIN_DENSITY
from unbraid._engine.optimize.em import (
    evaluate_solution,
    restore_and_evaluate,
    run_em,
    update_outer_parameters,
)
from unbraid._engine.optimize.newton import WELL_CONDITIONED, run_newton
from unbraid._engine.records.constants import BEST
from unbraid._engine.records.state import is_fused, is_mixture, save_state
from unbraid._engine.records.workspace import Workspace
from unbraid._jit.compilation import kernel

_MAX_LINEARIZATIONS = 50


@kernel
def converge_solution(work: Workspace) -> None:
    solution, objective = work.solution, work.solution.objective
    is_least_squares = is_fused(work) and not is_mixture(work)
    for _ in range(_MAX_LINEARIZATIONS):
        if is_least_squares:
            run_em(work, 2000, 1e-9, -math.inf)
        if not is_least_squares or work.system.min_relative_pivot < WELL_CONDITIONED:
            run_newton(work, 1e-3 if work.model.uses_posterior_mean else 1e-8, 100, -math.inf)
        if not update_outer_parameters(work) > (1e-6 if work.model.has_x_error else 0.05):
            break
    if work.model.margin > 0 and not work.model.uses_posterior_mean:
        _leave_margins(work)
    solution.criterion += solution.objective - objective


@kernel
def _leave_margins(work: Workspace) -> None:
    """A parameter stays beyond its bounds only if that gains more than the margin's prior costs."""
    model, before = work.model, work.solution.objective
    save_state(work, BEST)
    for _ in range(model.parameter_count):
        index = _find_furthest_in_margin(work)
        if index < 0:
            break
        work.solution.theta[index] = min(
            max(work.solution.theta[index], model.nominal_bounds[index, 0]),
            model.nominal_bounds[index, 1],
        )
        work.solution.is_fixed[index] = 1
        evaluate_solution(work)
        run_em(work, 3, 1e-6, -math.inf)
        run_newton(work, 1e-8, 30, -math.inf)
        if before - work.solution.objective > -math.log(MARGIN_DENSITY):
            work.solution.is_fixed[index] = 0
            restore_and_evaluate(work, BEST)
            break
        before = work.solution.objective
        save_state(work, BEST)
    for index in range(model.parameter_count):
        work.solution.is_fixed[index] = 0


@kernel
def _find_furthest_in_margin(work: Workspace) -> int:
    model, furthest, most = work.model, -1, 0.0
    for index in range(model.parameter_count):
        low, high = model.nominal_bounds[index, 0], model.nominal_bounds[index, 1]
        grid_level = max(low - work.solution.theta[index], work.solution.theta[index] - high) / (
            high - low
        )
        if grid_level > most and model.extended_bounds[index, 0] > -math.inf:
            furthest, most = index, grid_level
    return furthest
