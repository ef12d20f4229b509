"""The effective degrees of freedom of penalized curves, and the smoothing parameters of splines.

A smoothing parameter maximizes the marginal likelihood of the curve's working linear model, by
the Fellner-Schall iteration.
"""

import math

from unbraid._engine.likelihood.penalty import get_penalized_difference, get_ridge_multiplier
from unbraid._engine.linear_algebra import factorize_ldl, solve_bounded, substitute_forward
from unbraid._engine.optimize.least_squares import build_normal_equations
from unbraid._engine.optimize.unknowns import add_block_unknowns
from unbraid._engine.records.constants import COUNT
from unbraid._engine.records.state import get_smoothing_index, is_populated
from unbraid._engine.records.workspace import Workspace
from unbraid._jit.compilation import kernel

_MAX_ITERATIONS, _TOLERANCE, _MAX_LOG_STEP = 15, 0.1, 3.0
_NULL_SPACE_DIMENSION = 2  # lines have no penalty
# Limits of the effective degrees of freedom beyond a line: in all, and for each row.
_MIN_EXCESS, _MAX_EXCESS_PER_ROW = 0.05, 0.4
_MIN_RELATIVE_PENALTY = 1e-5  # of the information, so that the equations stay well-conditioned


@kernel
def update_smoothing(work: Workspace) -> bool:
    """Update `effective_counts`. Returns whether a smoothing parameter changed materially."""
    model, counts, is_changed = work.model, work.evaluation.effective_counts, False
    counts[model.curve_count] = model.parameter_count
    for k in range(model.curve_count if model.has_ridge else 0):
        counts[k] = _NULL_SPACE_DIMENSION if model.is_smooth[k] else model.block_sizes[k]
        if is_populated(work, k):
            at = get_smoothing_index(work, k)
            before = work.solution.theta[at]
            counts[k] = _fit_smoothing_parameter(work, k)
            is_changed |= abs(work.solution.theta[at] - before) > _TOLERANCE
        counts[model.curve_count] += counts[k] - model.block_sizes[k]
    return is_changed


@kernel
def _fit_smoothing_parameter(work: Workspace, k: int) -> float:
    """Returns the effective number of parameters. A polynomial's penalty stays as given."""
    model, system, theta, size = (
        work.model,
        work.system,
        work.solution.theta,
        work.model.block_sizes[k],
    )
    build_normal_equations(work, k, model.block_sizes)
    multiplier = get_ridge_multiplier(work, k)
    max_excess = _MAX_EXCESS_PER_ROW * work.evaluation.residual_statistics[k, COUNT]
    min_multiplier = (
        _MIN_RELATIVE_PENALTY * system.information[system.indices[0], system.indices[0]] / size
        if size
        else 0.0
    )
    for _ in range(_MAX_ITERATIONS):
        effective_count = size - multiplier * _compute_penalty_trace(work, k)
        if not model.is_smooth[k]:
            break
        add_block_unknowns(work, k, size)
        solve_bounded(system, size)
        excess, roughness = effective_count - _NULL_SPACE_DIMENSION, 1e-300
        for a in range(1, size):
            index = system.indices[a]
            difference = (
                get_penalized_difference(model, theta, index) + system.step[a] - system.step[a - 1]
            )
            roughness += model.ridge[index] * difference * difference
        change = min(
            max(math.log(max(excess, 1e-9) / (multiplier * roughness)), -_MAX_LOG_STEP),
            _MAX_LOG_STEP,
        )
        if excess > max_excess + _MIN_EXCESS:
            change = max(change, 1.0)
        elif excess > 0.7 * max_excess or multiplier < min_multiplier:
            change = max(change, 0.0)
        elif excess < _MIN_EXCESS:
            change = min(change, 0.0)
        if not abs(change) > _TOLERANCE / 2:
            break
        _add_to_multiplier(work, k, multiplier * math.expm1(change))
        multiplier *= math.exp(change)
        theta[get_smoothing_index(work, k)] += change
    return effective_count


@kernel
def _compute_penalty_trace(work: Workspace, k: int) -> float:
    """The trace of the inverse information times the penalty's matrix, ignoring bounds."""
    model, system, size, trace = work.model, work.system, work.model.block_sizes[k], 0.0
    add_block_unknowns(work, k, size)
    factorize_ldl(system, size, size)
    for j in range(size):
        index = system.indices[j]
        if model.ridge[index] > 0:
            for a in range(size):
                system.direction[a] = (a == j) - (system.indices[a] == model.penalty_partner[index])
            trace += model.ridge[index] * substitute_forward(system, size)
    return trace


@kernel
def _add_to_multiplier(work: Workspace, k: int, increase: float) -> None:
    """Update the spline's equations for a larger multiplier, without a pass over the rows."""
    model, system = work.model, work.system
    for a in range(model.block_sizes[k]):
        index = system.indices[a]
        partner, weight = model.penalty_partner[index], increase * model.ridge[index]
        if partner >= 0:
            gradient = weight * get_penalized_difference(model, work.solution.theta, index)
            system.gradient[index] -= gradient
            system.gradient[partner] += gradient
            for row, column, sign in (
                (index, index, 1),
                (partner, partner, 1),
                (index, partner, -1),
                (partner, index, -1),
            ):
                system.information[row, column] += sign * weight
