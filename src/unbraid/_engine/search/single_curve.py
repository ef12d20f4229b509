"""The moves of a search for one curve, and their schedule."""

import math

from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.optimize.least_squares import compute_penalized_rss
from unbraid._engine.optimize.nuisance_model import get_stabilizing_power
from unbraid._engine.records.constants import BEST
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import load_block, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import moves
from unbraid._engine.search.annealing import initialize_by_annealing
from unbraid._engine.search.initialization import (
    RANDOM,
    count_nonlinear_parameters,
    get_sample_size,
    has_role,
    refine_curve,
)
from unbraid._engine.search.proposals import find_new_parameter
from unbraid._engine.search.sampling import use_all_rows
from unbraid._engine.search.scans import set_nonlinear_parameter, solve_from_zero
from unbraid._engine.search.terms import (
    choose_term,
    count_terms,
    find_terms,
    refit_on_growing_range,
)
from unbraid._engine.search.thresholds import MAX_GRID_LEVEL, MAX_NEGATION_LOSS
from unbraid._engine.search.trial_values import convert_position
from unbraid._engine.search.windows import accumulate_residuals, activate_binned_sample
from unbraid._formula.roles import FREQUENCY, LOCATION, SCALE
from unbraid._formula.tape import VALUES
from unbraid._jit.compilation import kernel

WEAKEST_TERM, ONE_TERM, TWO_TERMS, ALL_TERMS, PEAKS = range(5)
GRID, RESCAN, RANSAC, GROWING_RANGE, EXCHANGE = range(5, 10)
_CYCLE = (
    *(WEAKEST_TERM, ALL_TERMS, GROWING_RANGE, GRID, ONE_TERM, EXCHANGE, PEAKS),
    *(RESCAN, WEAKEST_TERM, GRID, TWO_TERMS, GROWING_RANGE, ONE_TERM, GRID, TWO_TERMS),
)


@kernel
def make_single_curve_move(work: Workspace, trial_count: int) -> bool:
    """Returns whether the move is independent of the best solution."""
    move, all_terms, random = _choose_move(work), find_terms(work, 0, -1), work.random
    grid_level = min(int(-math.log(draw_uniform(random))) + 1, MAX_GRID_LEVEL)
    if move == RANSAC:
        # The best of many trials is always the same curve, and would hide its competitors.
        is_brief = work.search.move_count % 3 == 0
        moves.initialize_sequentially(work, 2 if is_brief else trial_count, grid_level)
        return False
    if move == GRID:
        initialize_by_annealing(work, grid_level - draw_integer(random, 2), RANDOM)
    elif move == RESCAN:
        grid_level = min(grid_level + has_role(work, 0, FREQUENCY), MAX_GRID_LEVEL)
        moves.reinitialize_nonlinear_parameters(work, 0, grid_level)
    elif move == EXCHANGE:
        moves.restore_with_outliers(work, 0)
        use_all_rows(work, 0)
        _exchange_locations(work)
    elif move == GROWING_RANGE:
        moves.restore_with_outliers(work, 0)
        use_all_rows(work, 0)
        refit_on_growing_range(work, 0, 0)
    else:
        terms = _find_weakest_term(work) if move != ONE_TERM else choose_term(work, all_terms, True)
        if move == TWO_TERMS:
            terms |= choose_term(work, all_terms & ~terms, True)
        terms = all_terms if move in (ALL_TERMS, PEAKS) else terms
        # After an improvement, the best proposals come first, with the widest frequency band.
        is_first = work.search.stall_count == 0
        is_random = not is_first and (work.search.move_count > 2 or all_terms == 1)
        grid_level = MAX_GRID_LEVEL if is_first else grid_level
        moves.reinitialize_terms(work, 0, terms, grid_level, is_random, move == PEAKS)
        return is_random and all_terms == 1
    return move not in (RESCAN, EXCHANGE)


@kernel
def _choose_move(work: Workspace) -> int:
    search, nonlinear_count = work.search, count_nonlinear_parameters(work, 0)
    is_robust = work.model.allows_outliers and not search.may_defer
    if is_robust and (
        not nonlinear_count or (search.may_have_outliers and search.move_count % 4 == 2)
    ):
        return RANSAC
    move = _CYCLE[(search.move_count - 1) % len(_CYCLE)] if search.stall_count else WEAKEST_TERM
    if not nonlinear_count or (move == RESCAN and nonlinear_count == 1):
        return GRID
    if move == EXCHANGE and count_terms(find_terms(work, 0, LOCATION)) < 2:
        return ALL_TERMS
    return TWO_TERMS if move == GROWING_RANGE and not has_role(work, 0, FREQUENCY) else move


@kernel
def _exchange_locations(work: Workspace) -> None:
    """Exchange the positions of two random terms, which may have each other's shapes."""
    model, theta, located = work.model, work.solution.theta, find_terms(work, 0, LOCATION)
    term = choose_term(work, located, True)
    first = find_new_parameter(work, 0, ~term, LOCATION)
    second = find_new_parameter(work, 0, ~choose_term(work, located & ~term, True), LOCATION)
    if min(first, second) >= 0 and model.variable[first] == model.variable[second]:
        first_position = theta[first] / convert_position(work, first, 1.0)
        second_position = theta[second] / convert_position(work, second, 1.0)
        set_parameter(work, first, convert_position(work, first, second_position))
        set_parameter(work, second, convert_position(work, second, first_position))
    solve_from_zero(work, 0)
    refine_curve(work, 0, 0, 0.0)


@kernel
def _find_weakest_term(work: Workspace) -> int:
    gains, weakest = work.search.term_gains, work.model.solvable_counts[0]
    for a in range(weakest, work.model.block_sizes[0]):
        weakest = a if gains[a] < gains[weakest] else weakest
    return choose_term(work, work.search.term_masks[0, weakest], True)


@kernel
def has_distinct_negation(work: Workspace, index: int) -> bool:
    """Whether negating the parameter of the best solution gives another curve within the bounds.

    A stretched exponential and a skewed peak each have such an image that passes every diagnostic.
    """
    model, bounds = work.model, work.model.nominal_bounds[index]
    is_signed = not (model.has_sign_symmetry[index] or model.power[index])
    is_in_bounds = bounds[0] <= -work.solution.states[BEST, index] <= bounds[1]
    return model.role[index] == SCALE and is_signed and is_in_bounds


@kernel
def activate_negation_sample(work: Workspace) -> float:
    """Bin the residuals of the current solution. Returns the RSS that a negation must reach."""
    work.search.stabilizing_power = get_stabilizing_power(
        work.solution.family, work.solution.variance_model
    )
    moves.switch_to_least_squares(work)
    use_all_rows(work, 0)
    accumulate_residuals(work, 0)
    activate_binned_sample(work, 0, get_sample_size(work, 0, 0))
    evaluate_curves(work, 0, VALUES)
    return compute_penalized_rss(work, 0) + MAX_NEGATION_LOSS


@kernel
def try_negation(work: Workspace, index: int, max_rss: float) -> bool:
    """Refit the best curve with that parameter negated. Returns whether it stays so and fits."""
    load_block(work, 0, BEST)
    negated = -work.solution.theta[index]
    set_nonlinear_parameter(work, 0, index, negated)
    solve_from_zero(work, 0)
    work.solution.is_fixed[index] = 1
    refine_curve(work, 0, 3, 0.3)
    work.solution.is_fixed[index] = 0
    refine_curve(work, 0, 3, 0.3)
    return work.solution.theta[index] * negated > 0 and compute_penalized_rss(work, 0) < max_rss
