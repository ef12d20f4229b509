"""The global search: make a move, optimize locally, and keep the best solution."""

import math

from unbraid._engine.optimize.em import restore_and_evaluate
from unbraid._engine.records.constants import BEST
from unbraid._engine.records.state import (
    get_saved_criterion,
    is_fused,
    save_state,
    set_component_active,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import local_search, single_curve
from unbraid._engine.search.initialization import count_nonlinear_parameters, refine_curve
from unbraid._engine.search.nuisance_selection import try_quadratic_weights
from unbraid._engine.search.schedule import adopt_best_nuisance_model, make_first_move, make_move
from unbraid._engine.search.stopping import compute_max_stall_count, is_finished
from unbraid._engine.search.thresholds import SAME_CRITERION
from unbraid._jit.compilation import kernel


@kernel
def run_search(work: Workspace, budget_factor: float, is_warm_start: bool) -> None:
    """Leave the best solution as the current one and in `BEST`, and the best few in the pool."""
    search = work.search
    search.move_count, search.pool_count, search.visit_count = 1, 0, 0
    search.weight_degree_limit = min(work.model.max_weight_degree, 1)
    search.may_defer = local_search.can_defer_selection(work) and not is_warm_start
    make_first_move(work, is_warm_start)
    local_search.optimize_after_move(work, -math.inf)
    _accept_solution(work, True)
    _repeat_moves(work, budget_factor)
    if search.may_defer:
        _end_deferral(work)
        _repeat_moves(work, budget_factor)
    if search.stall_count:
        restore_and_evaluate(work, BEST)
    search.best_criterion = work.solution.criterion
    try_quadratic_weights(work)
    save_state(work, BEST)


@kernel
def _repeat_moves(work: Workspace, budget_factor: float) -> None:
    search = work.search
    while not is_finished(work, budget_factor):
        best_criterion = get_saved_criterion(work, BEST)
        if search.stall_count == 0 or work.model.curve_count == 1:
            local_search.prepare_screening(work)
        is_independent = make_move(work)
        if search.screening_criterion > -math.inf:
            reached = local_search.optimize_after_screening(work, best_criterion)
        else:
            reached = local_search.optimize_after_move(work, best_criterion)
        search.move_count += 1
        search.stall_count += 1
        search.return_count += is_independent and abs(reached - best_criterion) < SAME_CRITERION
        if work.solution.criterion > best_criterion + SAME_CRITERION:
            _accept_solution(work, search.may_defer)


@kernel
def _accept_solution(work: Workspace, needs_negations: bool) -> None:
    """Make the current solution the best one."""
    search = work.search
    save_state(work, BEST)
    search.stall_count = search.return_count = 0
    search.may_defer &= search.has_deferred
    if needs_negations and work.model.curve_count == 1 and not search.may_defer:
        _try_negations(work)
    search.max_stall_count = compute_max_stall_count(work)


@kernel
def _end_deferral(work: Workspace) -> None:
    """Select the best solution's nuisance model. The search starts over only if that changes."""
    search, stall_count, return_count = (
        work.search,
        work.search.stall_count,
        work.search.return_count,
    )
    search.may_defer, search.visit_count = False, 0
    restore_and_evaluate(work, BEST)
    local_search.optimize_after_move(work, -math.inf)
    _accept_solution(work, True)
    if is_fused(work) and work.model.curve_count > 1:
        search.stall_count, search.return_count = stall_count, return_count
    elif is_fused(work) and not work.solution.has_outliers:
        # The robust moves of a single curve have not been tried.
        search.stall_count = stall_count // 2 if work.model.allows_outliers else stall_count
    search.screening_criterion = -math.inf


@kernel
def _try_negations(work: Workspace) -> None:
    """Optimize a single curve from each negation of a scale parameter that fits nearly as well."""
    model, max_rss, is_sample_active = work.model, 0.0, False
    if count_nonlinear_parameters(work, 0) < 2:
        return
    for a in range(model.solvable_counts[0], model.block_sizes[0]):
        index = model.parameter_indices[0, a]
        if not single_curve.has_distinct_negation(work, index):
            continue
        if not is_sample_active:
            max_rss, is_sample_active = single_curve.activate_negation_sample(work), True
        if single_curve.try_negation(work, index, max_rss):
            set_component_active(work, 0, True)
            refine_curve(work, 0, 0, 0.0)
            adopt_best_nuisance_model(work)
            local_search.optimize_after_move(work, get_saved_criterion(work, BEST))
            if work.solution.criterion > get_saved_criterion(work, BEST) + SAME_CRITERION:
                save_state(work, BEST)
            restore_and_evaluate(work, BEST)
            is_sample_active = False
    if is_sample_active:
        restore_and_evaluate(work, BEST)
