"""The criterion that compares solutions: the objective minus a complexity penalty."""

import math

from unbraid._core.levels import EXTRA_COMPLEXITY_PENALTY
from unbraid._engine.likelihood.residuals import compute_weighted_rss
from unbraid._engine.likelihood.scales import is_binary
from unbraid._engine.likelihood.units import count_units
from unbraid._engine.optimize.em import run_em, update_outer_parameters
from unbraid._engine.optimize.newton import run_newton
from unbraid._engine.records.constants import BINOMIAL, COUNT, GAUSSIAN, SKEWED
from unbraid._engine.records.state import get_rounding_floor, get_scale_index, is_fused, is_mixture
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.degeneracy import (
    compute_redundancy_penalty,
    count_degenerate_components,
)
from unbraid._engine.search.lack_of_fit import is_absorbing_lack_of_fit
from unbraid._families.noise_model import POWER, SHARED
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length

_MAX_OUTER_ITERATIONS = 8
_SMOOTHING_SLACK = 15.0  # what new smoothing parameters might add to the criterion


@kernel
def _compute_criterion(work: Workspace) -> float:
    """The parameters of a formula cost every solution the same, so only splines' are charged."""
    criterion = (
        work.solution.objective - compute_current_penalty(work) + _compute_scale_adjustment(work)
    )
    for k in range(work.model.curve_count):
        if work.model.is_smooth[k]:
            criterion -= work.evaluation.effective_counts[k] * compute_parameter_penalty(work, 0)
    return criterion


# What an inadmissible solution loses, for each unit of row weight. No density gains that much.
_EXCLUSION_PENALTY = 100.0


@kernel
def optimize_and_score(work: Workspace, abort_threshold: float) -> None:
    """Find the local maximum and its criterion. Stop early if it will be below the threshold."""
    solution = work.solution
    if work.model.has_ridge:
        update_outer_parameters(work)
    for _ in range(_MAX_OUTER_ITERATIONS):
        before = _compute_criterion(work)
        required = abort_threshold - before + solution.objective
        _find_local_maximum(work, required - _SMOOTHING_SLACK * work.model.has_splines)
        change = update_outer_parameters(work)
        if work.model.has_splines:
            change = max(change, _compute_criterion(work) - before)
        if (
            not change > 0.1
            or _compute_criterion(work) + 4 * change + _SMOOTHING_SLACK < abort_threshold
        ):
            break
    solution.criterion = _compute_criterion(work)
    solution.degenerate_count = 0
    if solution.criterion > abort_threshold:
        solution.criterion -= compute_redundancy_penalty(work)
        solution.degenerate_count = count_degenerate_components(work)
        is_misfit = is_absorbing_lack_of_fit(work)
        if is_misfit and not solution.degenerate_count:
            work.search.misfit_criterion = max(work.search.misfit_criterion, solution.criterion)
        violations = 2 * solution.degenerate_count + is_misfit
        solution.criterion -= violations * _EXCLUSION_PENALTY * (work.data.total_weight + 100)


@kernel
def _find_local_maximum(work: Workspace, required: float) -> None:
    if work.model.has_splines and is_mixture(work):
        # Newton's method is slow with so many parameters, and the penalty is about to change.
        run_em(work, 8, 0.05, required)
        return
    if is_fused(work) and not is_mixture(work):
        # Least squares has no missing information, so its own steps converge as fast as Newton's.
        remaining = run_em(work, 300, 1e-4, required)
    else:
        remaining = run_em(
            work, 30 if is_fused(work) else 10 if is_mixture(work) else 5, 0.01, required
        )
    # The skewed family couples the curve to the noise, so EM's gains understate what remains.
    is_coupled = work.solution.family == SKEWED
    if (remaining >= 0.01 or is_coupled) and work.solution.objective + (
        2 + 6 * is_coupled
    ) * remaining + 1 + 5 * is_coupled > required:
        run_newton(work, 0.003, 30, required)


@kernel
def is_allowed(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> bool:
    model = work.model
    # An outlier among outcomes of 0 and 1 is not defined.
    allows_outliers = model.requires_outliers or (
        model.allows_outliers and not (family == BINOMIAL and is_binary(work))
    )
    return (
        model.noise.is_allowed[family, variance_model] > 0
        and not model.noise.requirements[family, variance_model] & ~work.scales.support
        and model.min_weight_degree <= weight_degree <= work.search.weight_degree_limit
        and model.requires_outliers <= has_outliers <= allows_outliers
    )


@kernel
def count_nuisance_parameters(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> int:
    model, term_count = work.model, 0
    block_size = (
        1
        + (variance_model >= POWER)
        + (variance_model == POWER)
        + model.variable_count * max(0, variance_model - POWER)
    )
    count = block_size * model.curve_count if variance_model > SHARED else variance_model
    for t in range(1 + model.variable_count * weight_degree):
        term_count += model.is_weight_term[t]
    free_weights = has_outliers + (0 if length(model.known_weights) else model.curve_count - 1)
    return (
        count
        + model.noise.shape_counts[family]
        + free_weights * term_count * (work.data.total_assignment > 0)
    )


@kernel
def compute_complexity_penalty(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> float:
    """Half of BIC's penalty with a small-sample factor, plus a prior against each elaboration."""
    model, data = work.model, work.data
    count = count_nuisance_parameters(work, family, variance_model, weight_degree, has_outliers)
    # The floor and the power have informative priors, so they cost less than other parameters.
    count -= model.curve_count * ((variance_model >= POWER) + (variance_model == POWER))
    elaborations = (
        (variance_model > SHARED and model.curve_count > 1) + (weight_degree > 0) + has_outliers
    )
    log_prior_odds = (
        EXTRA_COMPLEXITY_PENALTY * elaborations
        + model.noise.extra_penalties[family, variance_model]
    )
    return count * compute_parameter_penalty(work, count) + log_prior_odds * data.duplication


@kernel
def compute_parameter_penalty(work: Workspace, nuisance_count: int) -> float:
    """Half of BIC's penalty for one parameter, with a small-sample factor."""
    data = work.data
    row_count = data.total_weight / data.duplication
    factor = row_count / max(
        row_count - work.evaluation.effective_counts[work.model.curve_count] - nuisance_count, 0.1
    )
    return math.log(count_units(work) / data.duplication + 1) / 2 * factor * data.duplication


@kernel
def compute_current_penalty(work: Workspace) -> float:
    solution = work.solution
    return compute_complexity_penalty(
        work,
        solution.family,
        solution.variance_model,
        solution.weight_degree,
        solution.has_outliers,
    )


@kernel
def _compute_scale_adjustment(work: Workspace) -> float:
    """The change in the objective if the scale were where competing models may have it.

    A known scale could be larger, and outliers must explain more than that would. Least squares
    could be held at the rounding floor, below which its density is no probability.
    """
    model, solution = work.model, work.solution
    if solution.family != GAUSSIAN or solution.variance_model > SHARED:
        return 0.0
    if solution.variance_model == SHARED:
        log_ratio = solution.theta[get_scale_index(work, 0)] - math.log(get_rounding_floor(work))
        is_below = log_ratio < 0 and model.noise.has_family_choice
        return (
            work.data.total_weight * (log_ratio + (1 - math.exp(2 * log_ratio)) / 2)
            if is_below
            else 0.0
        )
    if model.requires_outliers or not model.allows_outliers or not is_fused(work):
        return 0.0
    rss = count = 0.0
    for k in range(model.curve_count):
        rss += compute_weighted_rss(work, k, work.evaluation.inverse_scale[k])
        count += work.evaluation.residual_statistics[k, COUNT]
    if not count < rss < 1e12 * count:
        return 0.0
    gain = (rss - count - count * math.log(rss / count)) / 2
    return max(0.0, gain - math.log(work.data.total_weight) - 2 * EXTRA_COMPLEXITY_PENALTY)


@kernel
def is_excluded(work: Workspace) -> bool:
    """Whether the current solution's criterion bears the penalty for being inadmissible."""
    return work.solution.objective - work.solution.criterion > _EXCLUSION_PENALTY * (
        work.data.total_weight + 50
    )
