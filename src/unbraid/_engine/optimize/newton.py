"""Newton's method on the observed-data likelihood, where EM converges slowly.

The observed information is the complete-data information minus the missing information.
"""

import math

from unbraid._engine.likelihood.curves import evaluate_curves, get_row_range, prepare_curve
from unbraid._engine.likelihood.penalty import (
    apply_nuisance_priors,
    get_penalized_basis_entry,
    get_ridge_multiplier,
)
from unbraid._engine.likelihood.weights import compute_mixing_weights
from unbraid._engine.linear_algebra import compute_dot, factorize_ldl, solve_bounded
from unbraid._engine.optimize.em import evaluate_solution, halve_step, run_em
from unbraid._engine.optimize.least_squares import add_curve_equations
from unbraid._engine.optimize.missing_information import add_missing_information
from unbraid._engine.optimize.noise import (
    add_cross_information,
    add_noise_equations,
    add_noise_unknowns,
)
from unbraid._engine.optimize.unknowns import add_block_unknowns, add_unknown, make_definite
from unbraid._engine.optimize.weights import add_weight_equations, add_weight_unknowns
from unbraid._engine.records.constants import BEFORE_STEP
from unbraid._engine.records.state import (
    get_min_log_scale,
    get_scale_index,
    get_weight_index,
    is_active,
    is_fused,
    is_mixture,
    load_state,
    save_state,
    set_parameter,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import KNOWN
from unbraid._formula.tape import DERIVATIVES, JACOBIAN
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length

# Normal equations worse than this lose too many digits, so the Jacobian is orthogonalised first.
WELL_CONDITIONED = 1e-7
# A column is dependent if orthogonalization leaves less than this fraction of its squared norm.
_DEPENDENT = 1e-27


@kernel
def run_newton(
    work: Workspace, tolerance: float, max_iterations: int, abort_threshold: float
) -> None:
    """After a failed step, a smaller fraction of the missing information is subtracted, which
    moves the next step towards that of EM.
    """
    solution, missing_fraction = work.solution, 1.0
    for iteration in range(max_iterations):
        compute_score_and_information(work)
        before = solution.objective
        save_state(work, BEFORE_STEP)
        count = add_all_unknowns(work)
        subtract_missing_information(work, count, missing_fraction)
        predicted_gain = take_newton_step(work, count)
        evaluate_solution(work)
        if not is_fused(work) and predicted_gain > tolerance:
            halve_step(work, BEFORE_STEP, before)
        if predicted_gain < tolerance and solution.objective > before - tolerance:
            return
        if solution.objective > before:
            gain = max(predicted_gain, solution.objective - before)
            if iteration and solution.objective + 6 * gain + 2 < abort_threshold:
                return
            missing_fraction = 1.0 if missing_fraction > 0.97 else 1 - (1 - missing_fraction) / 3
            continue
        load_state(work, BEFORE_STEP)
        evaluate_solution(work)
        run_em(work, 5, tolerance, -math.inf)
        if solution.objective - before < tolerance and (
            missing_fraction < 0.6 or predicted_gain < 1e-3
        ):
            return
        missing_fraction = max(0.0, 1 - 3 * max(1 - missing_fraction, 0.03))


@kernel
def compute_score_and_information(work: Workspace) -> None:
    """The gradient of the objective, with the complete-data and the missing information."""
    model = work.model
    _add_all_curve_equations(work)
    for k in range(model.curve_count):
        if is_active(work, k) and not (is_fused(work) and work.solution.variance_model == KNOWN):
            add_noise_equations(work, k)
            add_cross_information(work, k)
    if is_mixture(work):
        if work.solution.has_outliers or not length(model.known_weights):
            compute_mixing_weights(work)
            add_weight_equations(work)
        add_missing_information(work)
    apply_nuisance_priors(work, True)
    for k in range(model.curve_count if work.optimizer.is_orthogonalized else 0):
        prepare_curve(work, k)
        evaluate_curves(work, k, DERIVATIVES)


@kernel
def _add_all_curve_equations(work: Workspace) -> None:
    """Clear the system and add them, in an orthogonal basis if they are ill-conditioned."""
    model = work.model
    for a in range(model.parameter_count):
        for b in range(model.parameter_count):
            work.optimizer.basis[a, b] = a == b
    work.optimizer.is_orthogonalized = False
    for attempt in range(2):
        for a in range(model.unknown_count):
            work.system.gradient[a] = 0.0
            for b in range(model.unknown_count):
                work.system.information[a, b] = work.optimizer.missing_information[a, b] = 0.0
        for k in range(model.curve_count):
            add_curve_equations(work, k, model.block_sizes[k], work.optimizer.basis)
        if attempt:
            return
        for index in range(model.parameter_count):
            work.optimizer.column_norms[index] = work.system.information[index, index]
        for k in range(model.curve_count):
            add_block_unknowns(work, k, model.block_sizes[k])
            factorize_ldl(work.system, model.block_sizes[k], model.block_sizes[k])
            if work.system.min_relative_pivot < WELL_CONDITIONED:
                work.optimizer.is_orthogonalized = True
                _orthogonalize_jacobian(work, k)
        if not work.optimizer.is_orthogonalized:
            return


@kernel
def _orthogonalize_jacobian(work: Workspace, k: int) -> None:
    """Modified Gram-Schmidt on the Jacobian, with the same column operations on ``basis``.

    A bounded, fixed or tied parameter is never mixed into another, so it keeps its own coordinate.
    """
    model, indices, registers, norms = (
        work.model,
        work.model.parameter_indices[k],
        work.evaluation.registers[k],
        work.system.direction,
    )
    for b in range(model.block_sizes[k]):
        column, whole = registers[JACOBIAN + b], _compute_inner_product(work, k, b, b)
        for a in range(b):
            index = indices[a]
            unbounded = (
                model.extended_bounds[index, 0] == -math.inf
                and model.extended_bounds[index, 1] == math.inf
            )
            if (
                norms[a] > 0
                and unbounded
                and not work.solution.is_fixed[index]
                and not model.is_tied[index]
            ):
                multiple = _compute_inner_product(work, k, a, b) / norms[a]
                for i in get_row_range(work, k):
                    column[i] -= multiple * registers[JACOBIAN + a, i]
                for j in range(a + 1):
                    work.optimizer.basis[indices[j], indices[b]] -= (
                        multiple * work.optimizer.basis[indices[j], index]
                    )
        norms[b] = _compute_inner_product(work, k, b, b)
        if not norms[b] > _DEPENDENT * whole:
            norms[b] = 0.0
            for i in get_row_range(work, k):
                column[i] = 0.0


@kernel
def _compute_inner_product(work: Workspace, k: int, a: int, b: int) -> float:
    registers, indices = work.evaluation.registers[k], work.model.parameter_indices[k]
    total = compute_dot(
        work.evaluation.working_weight[k],
        registers[JACOBIAN + a],
        registers[JACOBIAN + b],
        work.solution.active_range[k, 0],
        work.solution.active_range[k, 1],
    )
    if not work.model.has_ridge:
        return total
    model, basis, penalty = work.model, work.optimizer.basis, 0.0
    for j in range(model.block_sizes[k]):
        first = get_penalized_basis_entry(model, basis, indices[j], indices[a])
        penalty += (
            model.ridge[indices[j]]
            * first
            * get_penalized_basis_entry(model, basis, indices[j], indices[b])
        )
    return total + penalty * get_ridge_multiplier(work, k)


@kernel
def add_all_unknowns(work: Workspace) -> int:
    """Add every free entry of theta, the curves' parameters last. Returns their count."""
    model, count = work.model, add_noise_unknowns(work, add_weight_unknowns(work, 0))
    for a in range(model.parameter_count):
        add_unknown(work, count + a, model.parameter_indices[model.curve_count, a])
    return count + model.parameter_count


@kernel
def subtract_missing_information(work: Workspace, count: int, missing_fraction: float) -> None:
    """Subtract the largest fraction, up to ``missing_fraction``, that leaves it definite."""
    system, subtracted = work.system, 0.0
    if not is_fused(work):
        make_definite(system, count, count - work.model.parameter_count)
    while True:
        for a in range(count):
            for b in range(count):
                row, column = system.indices[a], system.indices[b]
                system.information[row, column] -= (
                    missing_fraction - subtracted
                ) * work.optimizer.missing_information[row, column]
        factorize_ldl(system, count, count)
        if system.min_relative_pivot > -1e-9 or missing_fraction == 0:
            return
        subtracted = missing_fraction
        missing_fraction = max(0.0, 1 - 2.5 * max(1 - missing_fraction, 0.01))


@kernel
def take_newton_step(work: Workspace, count: int) -> float:
    """Step in the unknowns of `add_all_unknowns`. Returns the predicted gain."""
    model, system, theta = work.model, work.system, work.solution.theta
    predicted_gain = solve_bounded(system, count) / 2
    first = count - model.parameter_count
    divisor = 1.0
    for a in range(first):
        index = system.indices[a]
        is_weight = (
            get_weight_index(work, 0) <= index < get_weight_index(work, model.curve_count + 1)
        )
        divisor = max(divisor, abs(system.step[a]) / (2 + is_weight * abs(theta[index]) / 2))
    for a in range(first):
        theta[system.indices[a]] += system.step[a] / divisor
    for a in range(first, count):
        index, change = system.indices[a], 0.0
        for b in range(first, count):
            change += work.optimizer.basis[index, system.indices[b]] * system.step[b]
        set_parameter(work, index, theta[index] + change / divisor)
    for k in range(model.curve_count if is_fused(work) else 0):
        theta[get_scale_index(work, k)] = max(
            theta[get_scale_index(work, k)], get_min_log_scale(work)
        )
    return predicted_gain
