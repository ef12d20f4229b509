"""Weighted least squares for one parameter block, with the weights in `working_weight`."""

import math

from unbraid._engine.likelihood.curves import evaluate_curves, get_block_curves, get_row_range
from unbraid._engine.likelihood.penalty import (
    compute_ridge_penalty,
    get_penalized_basis_entry,
    get_penalized_difference,
    get_ridge_multiplier,
)
from unbraid._engine.linear_algebra import (
    clear_equations,
    compute_dot,
    compute_gram,
    factorize_ldl,
    solve_bounded,
)
from unbraid._engine.optimize.random_effects import has_random_effects, subtract_random_effects
from unbraid._engine.optimize.unknowns import add_block_unknowns
from unbraid._engine.records.constants import BEFORE_FIT
from unbraid._engine.records.state import load_block, save_block, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._formula.roles import LINEAR, LOG_AMPLITUDE, PHASE
from unbraid._formula.tape import DERIVATIVES, RESIDUAL, VALUES, Y
from unbraid._jit.compilation import kernel
from unbraid._jit.records import IntVector, Matrix
from unbraid._jit.simd import broadcast, sum_lanes


@kernel
def compute_penalized_rss(work: Workspace, block: int) -> float:
    total, gram = 0.0, work.system.gram_matrix
    for k in get_block_curves(work, block):
        residual, active = work.evaluation.registers[k, RESIDUAL], work.solution.active_range[k]
        gram[0, 0] = compute_dot(
            work.evaluation.working_weight[k], residual, residual, active[0], active[1]
        )
        if has_random_effects(work, k):
            subtract_random_effects(work, k, 1, gram)
        total += gram[0, 0] + compute_ridge_penalty(work, k)
    return total


@kernel
def compute_total_sum_of_squares(work: Workspace, k: int) -> float:
    """The weighted RSS of the best constant."""
    working_weight, y = work.evaluation.working_weight[k], work.evaluation.registers[k, Y]
    weight = total = squares = broadcast(0.0)
    for i in get_row_range(work, k):
        weight, total = weight + working_weight[i], total + working_weight[i] * y[i]
    mean = sum_lanes(total) / sum_lanes(weight)
    for i in get_row_range(work, k):
        squares += working_weight[i] * (y[i] - mean) * (y[i] - mean)
    return sum_lanes(squares)


@kernel
def add_curve_equations(work: Workspace, k: int, count: int, basis: Matrix) -> float:
    """Add the gradient and information of the curve's first parameters. Returns its RSS."""
    indices = work.model.parameter_indices[k]
    gram = work.system.gram_matrix
    information = work.system.information
    # The Jacobian follows the residual, so one Gram matrix holds the RSS, gradient and information.
    compute_gram(
        work.evaluation.working_weight[k],
        work.evaluation.registers[k],
        RESIDUAL,
        1 + count,
        work.solution.active_range[k, 0],
        work.solution.active_range[k, 1],
        gram,
    )
    if has_random_effects(work, k):
        subtract_random_effects(work, k, 1 + count, gram)
    for a in range(count):
        work.system.gradient[indices[a]] += gram[1 + a, 0]
        information[indices[a], indices[a]] += gram[1 + a, 1 + a]
        for b in range(a):
            information[indices[a], indices[b]] += gram[1 + a, 1 + b]
            information[indices[b], indices[a]] += gram[1 + a, 1 + b]
    if work.model.has_ridge:
        _add_ridge(work, k, count, basis)
        return gram[0, 0] + compute_ridge_penalty(work, k)
    return gram[0, 0]


@kernel
def _add_ridge(work: Workspace, k: int, count: int, basis: Matrix) -> None:
    model, system, indices = work.model, work.system, work.model.parameter_indices[k]
    multiplier, loadings = get_ridge_multiplier(work, k), work.system.products
    for j in range(count):
        weight, first, end = multiplier * model.ridge[indices[j]], count, 0
        for a in range(count if weight > 0 else 0):
            loadings[a] = get_penalized_basis_entry(model, basis, indices[j], indices[a])
            first, end = (min(first, a), a + 1) if loadings[a] != 0 else (first, end)
        difference = get_penalized_difference(model, work.solution.theta, indices[j])
        for a in range(first, end):
            system.gradient[indices[a]] -= weight * loadings[a] * difference
            for b in range(first, end):
                system.information[indices[a], indices[b]] += weight * loadings[a] * loadings[b]


@kernel
def build_normal_equations(work: Workspace, block: int, counts: IntVector) -> float:
    """Build the system of the first ``counts[block]`` parameters. Returns the RSS."""
    add_block_unknowns(work, block, counts[block])
    clear_equations(work.system, counts[block])
    total = 0.0
    for k in get_block_curves(work, block):
        total += add_curve_equations(work, k, counts[k], work.optimizer.identity)
    return total


@kernel
def solve_linear_parameters(work: Workspace, block: int) -> float:
    """Solve exactly for the parameters that allow it. Returns the resulting RSS.

    The Jacobian must be up to date. The caller evaluates the curve again if it needs to.
    """
    model, count = work.model, work.model.solvable_counts[block]
    before = build_normal_equations(work, block, model.solvable_counts)
    for a in range(model.linear_counts[block], count):
        # A phase or log amplitude takes a step in other coordinates, where its bounds do not apply.
        for b in range(count):
            if (
                b == a
                or work.system.indices[b] == model.amplitude_parameter[work.system.indices[a]]
            ):
                work.system.step_bounds[b, 0], work.system.step_bounds[b, 1] = -math.inf, math.inf
    after = before - solve_bounded(work.system, count)
    if _take_exact_step(work, count):
        return max(after, 1e-14 * before)
    evaluate_curves(work, block, VALUES)
    return compute_penalized_rss(work, block)


@kernel
def _take_exact_step(work: Workspace, count: int) -> bool:
    """Returns whether the step was taken in full, with no bound active."""
    model, theta, is_exact = work.model, work.solution.theta, True
    for a in range(count):
        index = work.system.indices[a]
        if model.role[index] == PHASE:
            work.system.step[a] *= (
                theta[model.amplitude_parameter[index]] * model.argument_coefficient[index]
            )
    for a in range(count):
        index, step = work.system.indices[a], work.system.step[a]
        if model.role[index] == LINEAR:
            theta[index] += step
        elif model.role[index] == LOG_AMPLITUDE:
            growth = 1 + step * model.argument_coefficient[index]
            is_exact &= growth > 1e-9
            theta[index] += math.log(max(growth, 1e-9)) / model.argument_coefficient[index]
        elif not work.solution.is_fixed[index]:
            _update_phase(work, index, step)
    for a in range(count):
        index = work.system.indices[a]
        solved = theta[index]
        set_parameter(work, index, solved)
        is_exact &= (
            model.role[index] == LINEAR and work.system.step_bounds[a, 1] < math.inf
        ) or theta[index] == solved
    return is_exact


@kernel
def _update_phase(work: Workspace, index: int, cosine: float) -> None:
    """A sin(u) + B cos(u) is one wave, with a positive amplitude where the bounds allow."""
    model, theta, amplitude = work.model, work.solution.theta, work.model.amplitude_parameter[index]
    sine = theta[amplitude]
    size = math.sqrt(sine * sine + cosine * cosine)
    phase = theta[index] + math.atan2(cosine, sine) / model.argument_coefficient[index]
    wrapped = wrap_phase(work, index, phase)
    flipped = wrap_phase(work, index, phase + math.pi / model.argument_coefficient[index])
    is_in_bounds = model.extended_bounds[index, 0] <= wrapped <= model.extended_bounds[index, 1]
    is_flipped_in_bounds = (
        model.extended_bounds[index, 0] <= flipped <= model.extended_bounds[index, 1]
    )
    flip = model.extended_bounds[amplitude, 1] <= 0 or (
        model.extended_bounds[amplitude, 0] < 0 and is_flipped_in_bounds and not is_in_bounds
    )
    if work.solution.is_fixed[amplitude]:
        theta[index] = phase
    else:
        theta[amplitude], theta[index] = (-size, flipped) if flip else (size, wrapped)


@kernel
def wrap_phase(work: Workspace, index: int, phase: float) -> float:
    """The equivalent phase nearest to the middle of its bounds, or to 0."""
    period = 2 * math.pi / abs(work.model.argument_coefficient[index])
    nominal_bounds = work.model.nominal_bounds[index]
    middle = min(max(0.0, nominal_bounds[0] + period / 2), nominal_bounds[1] - period / 2)
    if nominal_bounds[1] - nominal_bounds[0] < period:
        middle = (nominal_bounds[0] + nominal_bounds[1]) / 2
    return (
        phase - period * math.ceil((phase - middle) / period - 0.5) if abs(phase) < 1e15 else phase
    )


@kernel
def take_levenberg_marquardt_step(work: Workspace, block: int) -> float:
    """One damped Gauss-Newton step that lowers the RSS. Returns the relative decrease.

    If a step gains much less than predicted, the linear parameters are solved again before the
    acceptance test. This variable projection follows curved valleys that plain steps cannot.
    """
    model, count = work.model, work.model.block_sizes[block]
    for attempt in range(8):
        before = build_normal_equations(work, block, model.block_sizes)
        _add_damping(work, block)
        predicted_gain = solve_bounded(work.system, count)
        if not predicted_gain > 1e-12 * before:
            break
        save_block(work, block, BEFORE_FIT)
        for a in range(count):
            set_parameter(
                work,
                work.system.indices[a],
                work.solution.theta[work.system.indices[a]] + work.system.step[a],
            )
        evaluate_curves(work, block, DERIVATIVES)
        after = (
            before - predicted_gain
            if model.linear_counts[block] == count
            else compute_penalized_rss(work, block)
        )
        if not before - after > 0.7 * predicted_gain > 0 and model.solvable_counts[block]:
            solve_linear_parameters(work, block)
            evaluate_curves(work, block, DERIVATIVES)
            after = compute_penalized_rss(work, block)
        if after <= before:
            if before - after > 0.3 * predicted_gain:
                work.optimizer.damping[block] *= (
                    0.15 if work.optimizer.damping[block] > 1e-9 else 0.0
                )
            else:
                _raise_damping(work, block, 2.0)
            return (before - after) / before
        load_block(work, block, BEFORE_FIT)
        evaluate_curves(work, block, DERIVATIVES)
        if predicted_gain < 1e-10 * before:
            break
        _raise_damping(work, block, 4.0 * (1 + attempt))
    work.optimizer.damping[block] = min(work.optimizer.damping[block], 1.0)
    return 0.0


@kernel
def _raise_damping(work: Workspace, block: int, factor: float) -> None:
    is_scalar_problem = work.model.block_sizes[block] - work.model.solvable_counts[block] <= 1
    first = 0.5 if is_scalar_problem else 0.003
    work.optimizer.damping[block] = (
        work.optimizer.damping[block] * factor if work.optimizer.damping[block] > 0 else first
    )
    if is_scalar_problem:
        work.optimizer.damping[block] = max(work.optimizer.damping[block], first)


@kernel
def _add_damping(work: Workspace, block: int) -> None:
    """Marquardt's scaling, on the Schur complement of the exactly solved parameters."""
    if work.optimizer.damping[block] > 0:
        count, solvable = work.model.block_sizes[block], work.model.solvable_counts[block]
        solvable = solvable if solvable < count else work.model.linear_counts[block]
        factorize_ldl(work.system, count, solvable)
        for a in range(solvable, count):
            index = work.system.indices[a]
            work.system.information[index, index] += work.optimizer.damping[block] * abs(
                work.system.ldl_factor[a, a]
            )
