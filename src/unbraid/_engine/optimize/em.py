"""The EM algorithm."""

import math

from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.likelihood.density import restore_observed_data
from unbraid._engine.likelihood.x_error import estimate_true_x
from unbraid._engine.optimize.least_squares import take_levenberg_marquardt_step
from unbraid._engine.optimize.noise import fit_constant_scales, step_noise_parameters
from unbraid._engine.optimize.smoothing import update_smoothing
from unbraid._engine.optimize.weights import fit_constant_weights, step_varying_weights
from unbraid._engine.records.constants import BALANCING, BEFORE_M_STEP, COUNT
from unbraid._engine.records.state import (
    is_active,
    is_fused,
    is_mixture,
    is_populated,
    load_state,
    save_state,
    set_component_active,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._formula.tape import DERIVATIVES
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length

_MAX_HALVINGS = 5


@kernel
def run_em(work: Workspace, max_iterations: int, tolerance: float, abort_threshold: float) -> float:
    """Run at most ``max_iterations`` iterations, and return the estimated remaining gain.

    The estimate assumes linear convergence. Stop when it is below ``tolerance``, or when the
    extrapolated objective is below ``abort_threshold``.
    """
    gain = remaining = math.inf
    for iteration in range(max_iterations):
        previous_gain, gain = gain, _run_em_iteration(work)
        if not gain > 0:
            return 0.0 if gain > -tolerance else tolerance
        rate = (
            min(gain / previous_gain, 0.97)
            if iteration
            else 0.3
            if is_fused(work) and not is_mixture(work)
            else 0.9
        )
        remaining = gain * max(rate / (1 - rate), 0.02)
        if remaining < tolerance or (
            iteration > 1 and work.solution.objective + 8 * gain + 2 * remaining < abort_threshold
        ):
            break
    return remaining


@kernel
def _run_em_iteration(work: Workspace) -> float:
    """Returns the gain. An M step made of Newton steps can overshoot, and is then halved."""
    before = work.solution.objective
    can_overshoot = not is_fused(work) or work.solution.weight_degree > 0
    if can_overshoot:
        save_state(work, BEFORE_M_STEP)
    run_m_step(work)
    run_e_step(work)
    if can_overshoot:
        halve_step(work, BEFORE_M_STEP, before)
    return work.solution.objective - before


@kernel
def halve_step(work: Workspace, row: int, objective: float) -> None:
    """Move theta back towards the saved state until its objective is at least ``objective``."""
    solution = work.solution
    for halving in range(_MAX_HALVINGS + 1):
        if solution.objective >= objective - 1e-12 * (1 + abs(objective)):
            return
        for index in range(work.model.unknown_count):
            start = solution.states[row, index]
            solution.theta[index] = (
                (solution.theta[index] + start) / 2 if halving < _MAX_HALVINGS else start
            )
        evaluate_solution(work)


@kernel
def run_m_step(work: Workspace) -> None:
    """Raise the expected complete-data log-likelihood, with one step for each curve."""
    curve_count = work.model.curve_count
    if not is_fused(work):
        step_noise_parameters(work)
    if work.model.has_ties:
        take_levenberg_marquardt_step(work, curve_count)
    else:
        for k in range(curve_count):
            if is_active(work, k):
                take_levenberg_marquardt_step(work, k)
    if is_fused(work):
        fit_constant_scales(work)
    if work.solution.weight_degree:
        step_varying_weights(work)
    else:
        fit_constant_weights(work)


@kernel
def run_annealed_em(
    work: Workspace,
    initial_log_scale: float,
    final_log_scale: float,
    cooling: float,
    is_balanced: bool,
) -> None:
    """Deterministic annealing: EM with a lower limit on the log scale that falls by ``cooling``."""
    model, solution, counts = work.model, work.solution, work.evaluation.residual_statistics
    is_balanced &= length(model.known_weights) > 0 and not work.search.disabled_features & BALANCING
    solution.min_log_scale = initial_log_scale
    while solution.min_log_scale > final_log_scale:
        fit_constant_scales(work)
        run_e_step(work)
        # Sinkhorn's column scaling towards the known weights, one pass in each iteration.
        for k in range(model.curve_count if is_balanced else 0):
            expected = model.known_weights[k] * (
                work.data.total_weight - counts[model.curve_count, COUNT]
            )
            solution.log_sinkhorn_scale[k] += math.log((expected + 1) / (counts[k, COUNT] + 1))
        run_m_step(work)
        solution.min_log_scale -= cooling
    solution.min_log_scale = -math.inf
    for k in range(model.curve_count):
        solution.log_sinkhorn_scale[k] = 0.0


@kernel
def restore_and_evaluate(work: Workspace, row: int) -> None:
    """Make a saved state the current solution, with every curve active."""
    load_state(work, row)
    for k in range(work.model.curve_count):
        set_component_active(work, k, True)
        restore_observed_data(work, k)
    update_linearization(work)
    evaluate_solution(work)


@kernel
def evaluate_solution(work: Workspace) -> None:
    evaluate_curves(work, work.model.curve_count, DERIVATIVES)
    run_e_step(work)


@kernel
def update_linearization(work: Workspace) -> bool:
    """Estimate the true x, if there are errors in x. Returns whether an E step must follow."""
    is_needed = work.model.has_x_error and not is_fused(work)
    for k in range(work.model.curve_count if is_needed else 0):
        if is_active(work, k):
            estimate_true_x(work, k)
    return is_needed


@kernel
def update_outer_parameters(work: Workspace) -> float:
    """Update what EM holds constant: smoothing parameters and the true x.

    Returns how far the solution is from a fixed point, on the scale of the objective.
    """
    before, is_smoothing_changed = work.solution.objective, update_smoothing(work)
    if is_smoothing_changed:
        for k in range(work.model.curve_count):
            if work.model.is_smooth[k] and is_populated(work, k):
                take_levenberg_marquardt_step(work, k)
    if update_linearization(work) or work.model.has_ridge:
        run_e_step(work)
    return (
        abs(work.solution.objective - before)
        if is_smoothing_changed or work.model.has_x_error
        else 0.0
    )
