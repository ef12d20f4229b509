"""Selection of the unknowns of the next linear system, and steps in the nuisance parameters."""

import math

from unbraid._engine.linear_algebra import factorize_ldl, solve_bounded
from unbraid._engine.records.workspace import LinearSystem, Workspace
from unbraid._formula.roles import SCALE
from unbraid._jit.compilation import kernel


@kernel
def add_block_unknowns(work: Workspace, block: int, count: int) -> None:
    """Make the block's first ``count`` parameters the unknowns."""
    for a in range(count):
        add_unknown(work, a, work.model.parameter_indices[block, a])


@kernel
def add_unknown(work: Workspace, a: int, index: int) -> None:
    """Make ``theta[index]`` unknown number ``a``."""
    system, value = work.system, work.solution.theta[index]
    system.indices[a], system.active_set[a] = index, 2 * work.solution.is_fixed[index]
    system.step_bounds[a, 0], system.step_bounds[a, 1] = -math.inf, math.inf
    for side in range(2 if index < work.model.parameter_count else 0):
        system.step_bounds[a, side] = work.model.extended_bounds[index, side] - value
        if work.model.role[index] == SCALE and work.model.power[index]:
            _limit_relative_step(work, a, side)


@kernel
def _limit_relative_step(work: Workspace, a: int, side: int) -> None:
    """A trust region for a Python callback, which may be slow or fail far from its start.

    One step changes a parameter by a factor of about 3, and crosses 0 only from close to it.
    """
    index, sign = work.system.indices[a], 2 * side - 1
    value = sign * work.solution.theta[index]
    limit = max(2 * value, -2 / 3 * value) + 0.03 * abs(work.model.start_values[index])
    work.system.step_bounds[a, side] = sign * min(sign * work.system.step_bounds[a, side], limit)


@kernel
def make_definite(system: LinearSystem, count: int, nuisance_count: int) -> None:
    """Add to the diagonal of the first ``nuisance_count`` unknowns, which all have a scale of about
    1, until the information of the first ``count`` is definite.
    """
    increment = 0.05
    for _ in range(30):
        factorize_ldl(system, count, count)
        is_definite = system.min_relative_pivot > -1e-9
        # A last increment keeps the result away from the singular matrix that it has just passed.
        if is_definite and increment == 0.05:
            return
        for a in range(nuisance_count):
            system.information[system.indices[a], system.indices[a]] += increment / (
                1 + 2 * is_definite
            )
        if is_definite:
            return
        increment *= 3


@kernel
def take_limited_step(work: Workspace, count: int, limit: float) -> None:
    """A Newton step, scaled so that no entry changes by more than ``limit`` plus half its size."""
    system, theta, largest = work.system, work.solution.theta, limit
    solve_bounded(system, count)
    for a in range(count):
        largest = max(largest, abs(system.step[a]) - abs(theta[system.indices[a]]) / 2)
    for a in range(count):
        theta[system.indices[a]] += system.step[a] * limit / largest
