"""Stepwise selection of the family, the variance model, the weight degree and the outliers."""

import math

from unbraid._engine.likelihood.scales import is_binary
from unbraid._engine.optimize.em import restore_and_evaluate
from unbraid._engine.optimize.least_squares import take_levenberg_marquardt_step
from unbraid._engine.optimize.nuisance_model import (
    get_stabilizing_power,
    set_gaussian_model,
    set_nuisance_model,
    set_stabilizing_power,
)
from unbraid._engine.records.constants import (
    BEFORE_CHANGE,
    BINOMIAL,
    COUNT,
    FAMILY_COUNT,
    FUSED,
    GAMMA,
    LOGNORMAL,
    NEGATIVE_BINOMIAL,
    NOISE_SELECTION,
    POISSON,
    SKEWED,
    STUDENT_T,
    WITH_OUTLIERS,
)
from unbraid._engine.records.search import NUISANCE_MODEL_COUNT
from unbraid._engine.records.state import save_state
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.criterion import (
    compute_complexity_penalty,
    compute_current_penalty,
    is_allowed,
    is_excluded,
    optimize_and_score,
)
from unbraid._engine.search.sampling import use_all_rows
from unbraid._engine.search.score_tests import is_worth_fitting, may_have_outliers
from unbraid._families.noise_model import (
    CONSTANT_CV,
    KNOWN,
    POWER,
    SEPARATE,
    SHARED,
    VARIANCE_MODEL_COUNT,
)
from unbraid._jit.compilation import kernel

_MIN_IMPROVEMENT = 0.01
_MAX_REASSIGNED_FRACTION = 0.2  # the total change in the curves' counts, over the row count
# No family imitates an outlier component with more of the rows than this.
_MAX_IMITATED_OUTLIER_FRACTION = 0.35


@kernel
def select_nuisance_model(work: Workspace, best_criterion: float) -> None:
    """Change one part at a time while the criterion rises. The solution must have been scored.

    Noise programs are slow, so a change to one is tried only on a solution that leads.
    """
    solution, search = work.solution, work.search
    for index in range(NUISANCE_MODEL_COUNT):
        search.is_model_tried[index] = False
    search.has_score_tests = False
    _mark_tried(
        work,
        solution.family,
        solution.variance_model,
        solution.weight_degree,
        solution.has_outliers,
    )
    _try_change(work, solution.family, solution.variance_model, solution.weight_degree, False)
    _improve_noise_and_weights(work, best_criterion)
    if is_excluded(work):
        # No single change may lead to an admissible model.
        noise = work.model.noise
        if _try_change(
            work,
            noise.base_family,
            noise.base_variance_model,
            work.model.min_weight_degree,
            work.model.requires_outliers,
        ):
            _improve_noise_and_weights(work, best_criterion)
    if solution.has_outliers:
        _compare_without_outliers(work, best_criterion)
    elif work.model.allows_outliers and may_have_outliers(work) and _try_adding_outliers(work):
        _improve_noise_and_weights(work, best_criterion)
        _try_change(work, solution.family, solution.variance_model, solution.weight_degree, False)


@kernel
def _improve_noise_and_weights(work: Workspace, best_criterion: float) -> None:
    solution, is_improved = work.solution, True
    while is_improved:
        is_improved = False
        for weight_degree in range(3):
            is_improved |= _try_change(
                work, solution.family, solution.variance_model, weight_degree, solution.has_outliers
            )
        for family in range(FAMILY_COUNT):
            # Counts and subjects come first, as they explain unequal variances with less.
            if (
                family in (BINOMIAL, POISSON, NEGATIVE_BINOMIAL)
                or work.model.noise.random_effect_counts[family]
            ):
                is_improved |= _try_noise_model(
                    work, family, _translate_variance_model(work, family), best_criterion
                )
        for variance_model in range(VARIANCE_MODEL_COUNT):
            is_improved |= _try_noise_model(work, solution.family, variance_model, best_criterion)
        for family in range(FAMILY_COUNT):
            is_improved |= _try_noise_model(
                work, family, _translate_variance_model(work, family), best_criterion
            )


@kernel
def _translate_variance_model(work: Workspace, family: int) -> int:
    """The variance model of ``family`` that is closest to the current noise model."""
    solution, noise = work.solution, work.model.noise
    variance_model = solution.variance_model
    if noise.is_location_scale[family] and not noise.is_location_scale[solution.family]:
        variance_model = CONSTANT_CV if solution.family in (GAMMA, LOGNORMAL) else POWER
    for fallback in (variance_model, min(variance_model, SEPARATE), SHARED):
        if noise.is_allowed[family, fallback]:
            return fallback
    return KNOWN


@kernel
def _try_noise_model(
    work: Workspace, family: int, variance_model: int, best_criterion: float
) -> bool:
    solution = work.solution
    weight_degree = solution.weight_degree
    has_outliers = solution.has_outliers and not (family == BINOMIAL and is_binary(work))
    if not is_allowed(work, family, variance_model, weight_degree, has_outliers):
        return False
    is_cheap = work.model.noise.program_indices[family, variance_model] == FUSED or (
        family == solution.family and variance_model <= SEPARATE
    )
    is_disabled = work.search.disabled_features & NOISE_SELECTION
    if not is_cheap and (is_disabled or solution.criterion <= best_criterion):
        return False
    extra_penalty = compute_complexity_penalty(
        work, family, variance_model, weight_degree, has_outliers
    ) - compute_current_penalty(work)
    return is_worth_fitting(work, family, variance_model, extra_penalty) and _try_change(
        work, family, variance_model, weight_degree, has_outliers
    )


@kernel
def _try_adding_outliers(work: Workspace) -> bool:
    """The current noise model may owe its tails or its trend to the outliers, so the simplest
    model is tried with them too.
    """
    solution, noise = work.solution, work.model.noise
    family = solution.family
    variance_model = solution.variance_model
    weight_degree = solution.weight_degree
    is_added = _try_change(work, noise.base_family, noise.base_variance_model, weight_degree, True)
    if family in (STUDENT_T, SKEWED):
        is_added |= _try_change(work, noise.base_family, variance_model, weight_degree, True)
    return is_added or _try_change(work, family, variance_model, weight_degree, True)


@kernel
def _compare_without_outliers(work: Workspace, best_criterion: float) -> None:
    """The outlier component stays only if it beats the best noise model without it."""
    solution, criterion = work.solution, work.solution.criterion
    outlier_count = work.evaluation.residual_statistics[work.model.curve_count, COUNT]
    if (
        criterion <= best_criterion
        or work.model.requires_outliers
        or outlier_count > _MAX_IMITATED_OUTLIER_FRACTION * work.data.total_weight
    ):
        return
    save_state(work, WITH_OUTLIERS)
    _change_model(work, solution.family, solution.variance_model, solution.weight_degree, False)
    optimize_and_score(work, -math.inf)
    _improve_noise_and_weights(work, -math.inf)
    if solution.criterion <= criterion:
        restore_and_evaluate(work, WITH_OUTLIERS)


@kernel
def _mark_tried(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> bool:
    """Returns whether the model had been tried before."""
    index = 6 * (family * VARIANCE_MODEL_COUNT + variance_model) + 2 * weight_degree + has_outliers
    was_tried, work.search.is_model_tried[index] = work.search.is_model_tried[index] > 0, True
    return was_tried


@kernel
def _try_change(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> bool:
    """Keep the change if it is allowed, is new and raises the criterion."""
    criterion = work.solution.criterion
    if not is_allowed(work, family, variance_model, weight_degree, has_outliers) or _mark_tried(
        work, family, variance_model, weight_degree, has_outliers
    ):
        return False
    save_state(work, BEFORE_CHANGE)
    has_score_tests = work.search.has_score_tests
    _change_model(work, family, variance_model, weight_degree, has_outliers)
    optimize_and_score(work, criterion)
    if work.solution.criterion > criterion + _MIN_IMPROVEMENT:
        return True
    restore_and_evaluate(work, BEFORE_CHANGE)
    work.search.has_score_tests = has_score_tests
    return False


@kernel
def _change_model(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> None:
    solution = work.solution
    if not get_stabilizing_power(solution.family, solution.variance_model):
        refit_with_stabilized_weights(work, get_stabilizing_power(family, variance_model))
    set_nuisance_model(work, family, variance_model, weight_degree, has_outliers)
    work.search.has_score_tests = False


@kernel
def refit_with_stabilized_weights(work: Workspace, power: float) -> None:
    """Plain least squares can cross 0 where y is small. A scale that vanishes at 0 would make
    that a local maximum.
    """
    if not power:
        return
    set_stabilizing_power(work, power)
    set_gaussian_model(work, SEPARATE, work.solution.has_outliers)
    for k in range(work.model.curve_count):
        use_all_rows(work, k)
    for _ in range(6):
        decrease = 0.0
        for block in range(
            work.model.curve_count * work.model.has_ties,
            work.model.curve_count + work.model.has_ties,
        ):
            decrease = max(decrease, take_levenberg_marquardt_step(work, block))
        if decrease < 0.1:
            break


@kernel
def try_quadratic_weights(work: Workspace) -> None:
    """Let the best solution's log weights be quadratic in x, if that raises the criterion.

    Such weights can isolate any cluster of rows, so they describe the curves but do not choose
    them. The search goes without them, and a change that reassigns many rows is rejected.
    """
    solution, search, counts = work.solution, work.search, work.evaluation.residual_statistics
    if search.weight_degree_limit >= work.model.max_weight_degree:
        return
    search.weight_degree_limit, reassigned = work.model.max_weight_degree, 0.0
    for k in range(work.model.curve_count):
        search.previous_counts[k] = counts[k, COUNT]
    if _try_change(
        work,
        solution.family,
        solution.variance_model,
        search.weight_degree_limit,
        solution.has_outliers,
    ):
        for k in range(work.model.curve_count):
            reassigned += abs(counts[k, COUNT] - search.previous_counts[k])
        if reassigned > _MAX_REASSIGNED_FRACTION * work.data.total_weight:
            restore_and_evaluate(work, BEFORE_CHANGE)
