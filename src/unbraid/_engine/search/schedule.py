"""Which move the search makes next, and with which nuisance model it then optimizes."""

import math

from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.optimize.em import evaluate_solution, update_linearization
from unbraid._engine.optimize.noise import fit_constant_scales
from unbraid._engine.optimize.nuisance_model import (
    get_stabilizing_power,
    set_nuisance_model,
    set_stabilizing_power,
)
from unbraid._engine.records.constants import (
    BEST,
    FAMILY,
    GAUSSIAN,
    HAS_OUTLIERS,
    SKEWED,
    STUDENT_T,
    VARIANCE_MODEL,
    WARM_START,
    WEIGHT_DEGREE,
)
from unbraid._engine.records.random import draw_integer
from unbraid._engine.records.state import get_saved_field, load_state, set_component_active
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import moves
from unbraid._engine.search.annealing import initialize_by_annealing
from unbraid._engine.search.criterion import is_allowed
from unbraid._engine.search.initialization import DEFAULT
from unbraid._engine.search.mixture import make_mixture_move
from unbraid._engine.search.single_curve import make_single_curve_move
from unbraid._families.noise_model import CONSTANT_CV, SEPARATE, SHARED
from unbraid._jit.compilation import kernel

# Proportional noise needs a wide range of y: a maximum of this many times its typical size.
_WIDE_RANGE_RATIO = 5.0


@kernel
def make_first_move(work: Workspace, is_warm_start: bool) -> None:
    model, solution, last = work.model, work.solution, work.model.curve_count - 1
    family, variance_model = model.noise.base_family, model.noise.base_variance_model
    degree = model.min_weight_degree
    work.search.stabilizing_power = get_stabilizing_power(family, variance_model)
    if is_warm_start:
        saved_family = get_saved_field(work, WARM_START, FAMILY)
        saved_model = get_saved_field(work, WARM_START, VARIANCE_MODEL)
        saved_degree = get_saved_field(work, WARM_START, WEIGHT_DEGREE)
        if is_allowed(work, saved_family, saved_model, degree, model.requires_outliers):
            family, variance_model = saved_family, saved_model
            degree = max(degree, min(saved_degree, work.search.weight_degree_limit))
            work.search.stabilizing_power = get_stabilizing_power(family, variance_model)
        _load_warm_start(work)
        is_usable = is_allowed(work, saved_family, saved_model, saved_degree, solution.has_outliers)
        if is_usable and not solution.is_robust_phase:
            return
    elif model.exchangeable_class[last] < last and not model.has_subjects:
        moves.initialize_sequentially(work, 8 + 2 * model.curve_count, 0)
    else:
        initialize_by_annealing(work, int(last > 0), DEFAULT)
    _adopt_nuisance_model(work, family, variance_model, degree, last > 0)


@kernel
def _load_warm_start(work: Workspace) -> None:
    """Load the state `WARM_START`, and initialize the curves whose parameters are NaN in it."""
    model, is_complete = work.model, True
    load_state(work, WARM_START)
    for k in range(model.curve_count):
        is_given = True
        for a in range(model.block_sizes[k]):
            is_given &= not math.isnan(work.solution.theta[model.parameter_indices[k, a]])
        set_component_active(work, k, is_given)
        is_complete &= is_given
    update_linearization(work)
    evaluate_solution(work)
    if not is_complete:
        moves.switch_to_robust_model(work)
        moves.initialize_inactive_curves(work, 12, 1)


@kernel
def make_move(work: Workspace) -> bool:
    """Returns whether the move is independent of the best solution."""
    model, move_count = work.model, work.search.move_count
    is_linear = model.linear_counts[model.curve_count] == model.parameter_count
    trial_count = 4 + min(move_count, 12) + 2 * model.curve_count * is_linear
    work.search.stabilizing_power = _draw_stabilizing_power(work)
    if model.curve_count == 1:
        is_independent = make_single_curve_move(work, trial_count)
    else:
        is_independent = make_mixture_move(work, trial_count)
    if work.search.screening_criterion > -math.inf:
        adopt_screening_model(work)
    else:
        _adopt_random_nuisance_model(work)
    return is_independent


@kernel
def _draw_stabilizing_power(work: Workspace) -> float:
    """That of the best noise model. Where y has a wide range, some moves use a power of 1."""
    model, family = work.model, get_saved_field(work, BEST, FAMILY)
    power = get_stabilizing_power(family, get_saved_field(work, BEST, VARIANCE_MODEL))
    if power or work.scales.y_size <= _WIDE_RANGE_RATIO * work.scales.y_typical:
        return power
    if not is_allowed(
        work, GAUSSIAN, CONSTANT_CV, model.min_weight_degree, model.requires_outliers
    ):
        return power
    return 1.0 * (draw_integer(work.random, 3) == 0)


@kernel
def adopt_best_nuisance_model(work: Workspace) -> None:
    _adopt_nuisance_model(
        work,
        get_saved_field(work, BEST, FAMILY),
        get_saved_field(work, BEST, VARIANCE_MODEL),
        get_saved_field(work, BEST, WEIGHT_DEGREE),
        get_saved_field(work, BEST, HAS_OUTLIERS) > 0,
    )


@kernel
def adopt_screening_model(work: Workspace) -> None:
    """The Gaussian model nearest to the best solution's noise model, under which EM is faster."""
    family, degree = get_saved_field(work, BEST, FAMILY), get_saved_field(work, BEST, WEIGHT_DEGREE)
    has_tails = family in (STUDENT_T, SKEWED) or get_saved_field(work, BEST, HAS_OUTLIERS) > 0
    _adopt_nuisance_model(work, GAUSSIAN, SEPARATE, degree, has_tails)
    power = get_stabilizing_power(family, get_saved_field(work, BEST, VARIANCE_MODEL))
    if power and not work.solution.has_outliers:
        set_stabilizing_power(work, power)
        fit_constant_scales(work)
        run_e_step(work)


@kernel
def _adopt_random_nuisance_model(work: Workspace) -> None:
    """Some local maxima exist only under a richer model than the best's, or a simpler one."""
    model, noise, power = work.model, work.model.noise, work.search.stabilizing_power
    family = get_saved_field(work, BEST, FAMILY)
    variance_model = get_saved_field(work, BEST, VARIANCE_MODEL)
    degree = get_saved_field(work, BEST, WEIGHT_DEGREE)
    has_outliers = get_saved_field(work, BEST, HAS_OUTLIERS) > 0
    plain_family = noise.base_family if family in (STUDENT_T, SKEWED) else family
    is_robust = work.solution.is_robust_phase and model.allows_outliers
    if is_robust and (model.curve_count == 1 or draw_integer(work.random, 2)):
        has_outliers, family = True, plain_family
    if power > get_stabilizing_power(family, variance_model):
        family, variance_model = GAUSSIAN, CONSTANT_CV
    elif draw_integer(work.random, 2) and model.curve_count > 1:
        other, degree = SHARED + draw_integer(work.random, 2), work.search.weight_degree_limit
        is_constant_scale = not power * noise.is_location_scale[family]
        if is_constant_scale and is_allowed(
            work, plain_family, other, degree, model.requires_outliers
        ):
            family, variance_model = plain_family, other
    _adopt_nuisance_model(work, family, variance_model, degree, has_outliers)


@kernel
def _adopt_nuisance_model(
    work: Workspace, family: int, variance_model: int, degree: int, prefers_outliers: bool
) -> None:
    work.solution.is_robust_phase = False
    has_outliers = work.model.requires_outliers or (
        prefers_outliers and is_allowed(work, family, variance_model, degree, True)
    )
    set_nuisance_model(work, family, variance_model, degree, has_outliers)
