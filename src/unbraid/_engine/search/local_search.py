"""From a move to a scored local maximum, with as little work as a losing move allows.

Selecting a nuisance model is slow, and so is EM under most noise models, so the selection is
deferred. A single curve goes without it while least squares leaves a pattern, which a noise model
could only absorb. A mixture keeps to Gaussian noise with constant scales until its search stalls.
If a slow noise model then wins, each further move is screened under a Gaussian model first.
"""

import math

from unbraid._engine.optimize.em import run_em
from unbraid._engine.optimize.nuisance_model import set_stabilizing_power
from unbraid._engine.optimize.residual_checks import (
    compute_residual_statistics,
    compute_serial_correlation_z,
)
from unbraid._engine.records.constants import COUNT, FUSED, GAUSSIAN, NOISE_SELECTION
from unbraid._engine.records.state import is_fused
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import thresholds
from unbraid._engine.search.criterion import (
    compute_current_penalty,
    is_allowed,
    is_excluded,
    optimize_and_score,
)
from unbraid._engine.search.initialization import count_nonlinear_parameters, has_role
from unbraid._engine.search.nuisance_selection import select_nuisance_model
from unbraid._engine.search.pool import add_to_pool, find_visit, record_visit
from unbraid._engine.search.schedule import adopt_best_nuisance_model, adopt_screening_model
from unbraid._engine.search.thresholds import COMPETING_GAP, SAME_CRITERION
from unbraid._families.noise_model import LOG_QUADRATIC, SEPARATE
from unbraid._formula.roles import FREQUENCY
from unbraid._jit.compilation import kernel


@kernel
def optimize_after_move(work: Workspace, best_criterion: float) -> float:
    """Returns the criterion that the local maximum has with its best nuisance model."""
    solution, search = work.solution, work.search
    is_single = work.model.curve_count == 1
    search.has_deferred = search.may_defer and (
        not is_single or _leaves_pattern(work, best_criterion)
    )
    if search.has_deferred and is_single:
        optimize_and_score(work, math.inf)
        return solution.criterion
    abort_threshold = best_criterion - COMPETING_GAP - _estimate_nuisance_gain(work)
    optimize_and_score(work, abort_threshold)
    criterion, visit = solution.criterion, find_visit(work, solution.criterion)
    if criterion > abort_threshold and visit < 0:
        disabled_features = search.disabled_features
        search.disabled_features |= NOISE_SELECTION * (search.has_deferred and is_fused(work))
        select_nuisance_model(work, best_criterion + SAME_CRITERION)
        search.disabled_features = disabled_features
        record_visit(work, criterion, solution.criterion)
    search.has_deferred &= is_fused(work)
    add_to_pool(work)
    return solution.criterion if visit < 0 else search.visits[visit, 1]


@kernel
def _estimate_nuisance_gain(work: Workspace) -> float:
    """How much another nuisance model might raise the criterion of a solution that is behind."""
    model = work.model
    has_noise_choice = model.noise.is_allowed[model.noise.base_family, LOG_QUADRATIC]
    choice_count = has_noise_choice * (1 if work.search.has_deferred else 3)
    choice_count += work.search.weight_degree_limit - model.min_weight_degree
    choice_count += model.allows_outliers and not model.requires_outliers
    return choice_count * (3 + model.curve_count * math.log(work.data.total_weight + 1) / 3)


@kernel
def can_defer_selection(work: Workspace) -> bool:
    model, noise = work.model, work.model.noise
    is_gaussian = noise.program_indices[noise.base_family, noise.base_variance_model] == FUSED
    if model.curve_count > 1:
        return (
            is_gaussian
            and noise.is_allowed[noise.base_family, LOG_QUADRATIC] > 0
            and not model.has_subjects
        )
    is_multimodal = count_nonlinear_parameters(work, 0) > 1 or has_role(work, 0, FREQUENCY)
    return is_gaussian and is_multimodal and not model.requires_outliers


@kernel
def _leaves_pattern(work: Workspace, best_criterion: float) -> bool:
    """Run least squares. The result is also true if that ends far behind the best solution."""
    threshold = best_criterion - COMPETING_GAP + compute_current_penalty(work)
    run_em(work, thresholds.MAX_DEFERRED_ITERATIONS, 1e-3, threshold)
    if work.solution.objective < threshold:
        return True
    compute_residual_statistics(work)
    return compute_serial_correlation_z(work, 0) > thresholds.MAX_SERIAL_Z


@kernel
def prepare_screening(work: Workspace) -> None:
    """Set `screening_criterion` from the current solution, which must be the best one."""
    model, solution, counts = work.model, work.solution, work.evaluation.residual_statistics
    work.search.screening_criterion, reassigned = -math.inf, 0.0
    if model.curve_count == 1 or model.has_subjects or is_fused(work):
        return
    if model.noise.program_indices[GAUSSIAN, SEPARATE] != FUSED or not is_allowed(
        work, GAUSSIAN, SEPARATE, model.min_weight_degree, solution.has_outliers
    ):
        return
    for k in range(model.curve_count):
        work.search.previous_counts[k] = counts[k, COUNT]
    adopt_screening_model(work)
    optimize_and_score(work, -math.inf)
    for k in range(model.curve_count):
        reassigned += abs(counts[k, COUNT] - work.search.previous_counts[k])
    if reassigned < thresholds.MAX_SCREENING_CHANGE * work.data.total_weight and not is_excluded(
        work
    ):
        work.search.screening_criterion = solution.criterion
    set_stabilizing_power(work, 0.0)


@kernel
def optimize_after_screening(work: Workspace, best_criterion: float) -> float:
    """Like `optimize_after_move`, which runs only from a new solution that passes the screening."""
    solution, reference = work.solution, work.search.screening_criterion
    threshold = reference - COMPETING_GAP
    threshold -= thresholds.SCREENING_TOLERANCE * abs(best_criterion - reference)
    optimize_and_score(work, threshold)
    set_stabilizing_power(work, 0.0)
    criterion, visit, solution.criterion = (
        solution.criterion,
        find_visit(work, solution.criterion),
        -math.inf,
    )
    if abs(criterion - reference) < SAME_CRITERION:
        return best_criterion
    if not criterion > threshold:
        return -math.inf
    if visit >= 0:
        return work.search.visits[visit, 1]
    adopt_best_nuisance_model(work)
    final_criterion = optimize_after_move(work, best_criterion)
    record_visit(work, criterion, final_criterion)
    return final_criterion
