"""Whether the quadratic approximation at the optimum is adequate."""

import math

from unbraid._engine.inference.covariance import get_covariance, has_no_derivative
from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.linear_algebra import solve_bounded
from unbraid._engine.optimize.least_squares import build_normal_equations, compute_penalized_rss
from unbraid._engine.records.constants import BEFORE_SCAN
from unbraid._engine.records.state import load_block, save_block
from unbraid._engine.records.workspace import Workspace
from unbraid._formula.tape import DERIVATIVES, SOLVABLE_DERIVATIVES
from unbraid._jit.compilation import kernel

_PROBE_DISTANCE = 2.0  # standard deviations


@kernel
def is_near_bound(work: Workspace, block: int, sd_count: float) -> bool:
    model, is_near = work.model, False
    for a in range(model.block_sizes[block]):
        index = model.parameter_indices[block, a]
        value, bounds = work.solution.theta[index], model.nominal_bounds[index]
        if (
            model.extended_bounds[index, 0] > -math.inf
            or model.extended_bounds[index, 1] < math.inf
        ):
            is_near |= (
                min(value - bounds[0], bounds[1] - value) <= sd_count * work.uncertainty.sd[index]
            )
    return is_near


@kernel
def is_nonquadratic(work: Workspace, block: int) -> bool:
    """Move each nonlinear parameter both ways, and compare the RSS and the linear parameters
    there with the quadratic approximation.
    """
    model, is_poor = work.model, False
    if model.linear_counts[block] == model.block_sizes[block]:
        return False
    at_optimum = compute_penalized_rss(work, block)
    save_block(work, block, BEFORE_SCAN)
    for a in range(model.linear_counts[block], model.block_sizes[block]):
        index = model.parameter_indices[block, a]
        if not (is_poor or has_no_derivative(work, index)):
            is_poor = not work.uncertainty.sd[index] < math.inf or _deviates_along(
                work, block, index, at_optimum
            )
    evaluate_curves(work, block, DERIVATIVES)
    return is_poor


@kernel
def _deviates_along(work: Workspace, block: int, index: int, at_optimum: float) -> bool:
    model, uncertainty, bounds = work.model, work.uncertainty, work.model.extended_bounds[index]
    for b in range(model.linear_counts[block]):
        uncertainty.linear_shift[b] = 0.0
    above = _probe_rss(work, block, index, _PROBE_DISTANCE) - at_optimum
    below = _probe_rss(work, block, index, -_PROBE_DISTANCE) - at_optimum
    expected = _PROBE_DISTANCE**2 * uncertainty.dispersion[block]
    deviates = (
        not 0.7 * expected
        < (above + below) / 2
        < 1.5 * expected / uncertainty.information_fraction[block]
    )
    deviates |= bounds[0] < work.solution.theta[index] < bounds[1] and abs(above - below) > 0.3 * (
        above + below
    )
    for b in range(model.linear_counts[block]):
        max_shift = (0.3 if model.uses_posterior_mean else 0.8) * uncertainty.sd[
            model.parameter_indices[block, b]
        ]
        deviates |= abs(uncertainty.linear_shift[b]) > max_shift
    return deviates


@kernel
def _probe_rss(work: Workspace, block: int, index: int, sd_count: float) -> float:
    """The minimum RSS over the linear parameters, whose changes add up in `linear_shift`."""
    model, system = work.model, work.system
    for a in range(model.block_sizes[block]):
        other = model.parameter_indices[block, a]
        work.solution.theta[other] += (
            sd_count * get_covariance(work, index, other) / work.uncertainty.sd[index]
        )
    evaluate_curves(work, block, SOLVABLE_DERIVATIVES)
    rss = build_normal_equations(work, block, model.linear_counts)
    for b in range(model.linear_counts[block]):
        system.step_bounds[b, 0], system.step_bounds[b, 1] = -math.inf, math.inf
    rss -= solve_bounded(system, model.linear_counts[block])
    for b in range(model.linear_counts[block]):
        work.uncertainty.linear_shift[b] += system.step[b]
    load_block(work, block, BEFORE_SCAN)
    return rss
