"""The stopping rule: a limit on the stall count, which depends on the best solution so far."""

import math

from unbraid._engine.records.constants import BEST, COUNT, POOL
from unbraid._engine.records.state import get_saved_criterion
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import thresholds
from unbraid._engine.search.diagnostics import (
    compute_lack_of_fit_level,
    explains_little,
    has_local_residuals,
    has_periodic_residuals,
    has_weak_support,
)
from unbraid._engine.search.initialization import (
    count_minimal_rows,
    count_nonlinear_parameters,
    has_role,
)
from unbraid._engine.search.terms import count_terms, find_terms
from unbraid._engine.search.weak_signal import measure_terms
from unbraid._formula.roles import LOCATION
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length


@kernel
def is_finished(work: Workspace, budget_factor: float) -> bool:
    search, curve_count = work.search, work.model.curve_count
    base_limit = int(budget_factor * search.max_stall_count)
    if not base_limit:
        return True
    # Each return to the best solution makes a better one with a basin of that size less likely.
    # A better one with a small basin is found by changing the best, which needs a minimum of moves.
    limit = base_limit * _compute_multimodality_factor(work)
    if not search.has_empty_curve:
        min_limit = 4 * (
            curve_count**2 - 2 if curve_count > 1 else count_nonlinear_parameters(work, 0) + 1
        )
        discounted = limit * thresholds.RETURN_DISCOUNT**search.return_count
        limit = max(discounted, min(limit, min_limit))
    move_limit = thresholds.ROW_VISIT_LIMIT / (work.data.row_count * curve_count)
    move_limit = min(20 + 8 * base_limit, thresholds.MIN_MOVE_LIMIT + move_limit)
    is_exhausted = search.move_count >= move_limit or search.cost > thresholds.COST_LIMIT
    return search.stall_count >= limit or is_exhausted


@kernel
def _compute_multimodality_factor(work: Workspace) -> float:
    """The more local maxima have been found near the best, the more are likely to remain."""
    threshold, count = get_saved_criterion(work, BEST) - thresholds.COMPETING_GAP, 0
    for row in range(POOL, POOL + work.search.pool_count):
        count += get_saved_criterion(work, row) > threshold
    return 1 + (0.15 if work.model.curve_count == 2 else 0.6) * max(count - 1, 0)


@kernel
def compute_max_stall_count(work: Workspace) -> float:
    """Diagnose the current solution, and return the limit before any returns to it."""
    level, work.search.has_weak_support = compute_lack_of_fit_level(work), has_weak_support(work)
    if work.model.curve_count == 1:
        return _compute_single_curve_limit(work, level)
    return _compute_mixture_limit(work, level)


@kernel
def _compute_single_curve_limit(work: Workspace, level: float) -> float:
    """0 if the residuals look like noise and every nonlinear term is well determined."""
    nonlinear_count = count_nonlinear_parameters(work, 0)
    outlier_fraction = work.evaluation.residual_statistics[1, COUNT] / work.data.total_weight
    robust_limit = (5 + 30 * outlier_fraction) * work.model.allows_outliers
    work.search.may_have_outliers = level > 0 or explains_little(work, 0)
    if not nonlinear_count:
        return robust_limit * (work.search.may_have_outliers or work.search.has_weak_support)
    term_level = _compute_term_level(work)
    limit = max(level, term_level) * (6 + 8 * min(nonlinear_count, 8))
    return max(limit, robust_limit * work.search.may_have_outliers, 2 * (limit > 0))


@kernel
def _compute_term_level(work: Workspace) -> float:
    """From 0 to 1: the evidence that one of a single curve's nonlinear terms is the wrong one."""
    precision, gain = measure_terms(work, 0)
    term_count = count_terms(find_terms(work, 0, -1))
    is_sum = term_count > 1
    is_wrong = (
        not gain >= thresholds.MIN_TERM_GAIN
        or ((is_sum or has_role(work, 0, LOCATION)) and has_local_residuals(work, 0))
        or (count_nonlinear_parameters(work, 0) > 2 and has_periodic_residuals(work, 0))
    )
    work.search.has_suspect_term = is_wrong
    min_precision = thresholds.MIN_PRECISION_IN_SUM if is_sum else thresholds.MIN_PRECISION
    level = math.log(min_precision / precision) / math.log(thresholds.PRECISION_RANGE)
    if count_nonlinear_parameters(work, 0) == 1 and level < 1:
        level = 0.0  # The first scan has covered the only nonlinear parameter.
    # A term that explains over ten times the RSS has a gain of 1.2 for each row.
    safe_gain = min(
        1.2 * (work.data.total_weight - work.model.parameter_count), thresholds.SAFE_TERM_GAIN
    )
    level = max(level, (safe_gain - gain) / (thresholds.SAFE_TERM_GAIN - thresholds.MIN_TERM_GAIN))
    if 2 * length(work.model.term_permutations) < term_count * (term_count - 1):
        # Terms of different forms can fit each other's parts of the curve, and pass every test.
        level = max(level, thresholds.LEVEL_PER_UNLIKE_TERM * (term_count - 1))
    return level if level < 1 and not is_wrong else 1.0


@kernel
def _compute_mixture_limit(work: Workspace, level: float) -> float:
    """The constants are fitted to the moves needed on simulated and public data."""
    curve_count = work.model.curve_count
    nonlinear_count = count_nonlinear_parameters(work, curve_count)
    min_limit = _compute_crossing_limit(work)
    max_limit = 10.0 + 6 * curve_count + 4 * nonlinear_count
    if not work.model.known_scale > 0:
        # Fitted scales add local maxima, more so with many curves. With few rows, moves are cheap.
        extra = 20 * min(1200 / (work.data.row_count * curve_count), 1.0) ** 2
        base = 6 + extra + curve_count * min(curve_count, 4) + 5 * nonlinear_count
        min_limit, max_limit = max(min_limit, base), max_limit + extra * (1 + 2 * (curve_count > 3))
    return max(min_limit, max_limit * max(1.5 * level, 1.0 * work.search.has_weak_support))


@kernel
def _compute_crossing_limit(work: Workspace) -> float:
    """Flexible curves can exchange their tails at a crossing, and still pass every diagnostic."""
    flexibility = count_nonlinear_parameters(work, work.model.curve_count)
    for k in range(work.model.curve_count):
        flexibility += max(count_minimal_rows(work, k) - 2, 0)
    return min(2 * flexibility + 7, 60) if flexibility > 5 else 0
