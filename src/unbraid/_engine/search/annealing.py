"""A start from all the rows, by deterministic annealing."""

import math

from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.optimize.em import run_annealed_em
from unbraid._engine.optimize.noise import fit_constant_scales
from unbraid._engine.records.constants import ANNEALING
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import get_min_log_scale, get_scale_index, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import (
    DEFAULT,
    count_minimal_rows,
    get_sample_size,
    has_role,
    refine_curve,
)
from unbraid._engine.search.moves import (
    count_responsibilities,
    fit_to_responsibilities,
    reset_solution,
)
from unbraid._engine.search.ransac import fix_tied_parameters, mask_unsupported
from unbraid._engine.search.sampling import draw_sample, set_sampling_weights, use_all_rows
from unbraid._engine.search.scans import scan_parameter, solve_from_zero
from unbraid._engine.search.terms import find_terms, refit_terms
from unbraid._families.noise_model import SHARED
from unbraid._formula.roles import FREQUENCY
from unbraid._jit.compilation import kernel
from unbraid._jit.records import LANES
from unbraid._jit.simd import broadcast

_COOLING = 0.4  # the decrease of the log scale in each iteration of annealing
_ITERATIONS_PER_SCAN = 2


@kernel
def initialize_by_annealing(work: Workspace, grid_level: int, start_mode: int) -> None:
    """Fit each curve to all the rows in its support, and anneal.

    Exchangeable curves would stay equal, so each of those is fitted to a few random rows.
    """
    model, theta, curve_count = work.model, work.solution.theta, work.model.curve_count
    reset_solution(work, SHARED, False)
    _set_prior_responsibilities(work)
    is_annealed = curve_count > 1 and not work.search.disabled_features & ANNEALING
    rotation = draw_integer(work.random, curve_count)
    for step in range(curve_count):
        k = (step + rotation) % curve_count
        has_start = start_mode == DEFAULT and _fix_start_values(work, k, True)
        is_duplicate = _is_exchangeable(work, k) and not has_start
        size = get_sample_size(work, k, grid_level)
        if is_duplicate:
            size = count_minimal_rows(work, k) + 1 + draw_integer(work.random, 3)
        if curve_count == 1 and start_mode == DEFAULT:
            count_responsibilities(work, k)
            use_all_rows(work, k)
            refit_terms(work, k, find_terms(work, k, -1), grid_level, False, True)
        else:
            fit_to_responsibilities(work, k, grid_level, start_mode, size)
        _fix_start_values(work, k, False)
        is_annealed &= not (is_duplicate or has_start)
    if curve_count == 1:
        return
    fit_constant_scales(work)
    initial = theta[get_scale_index(work, 0)]
    if is_annealed:
        final = max(get_min_log_scale(work), initial - (6 if model.known_scale > 0 else 2))
        _run_annealing(work, initial, final, start_mode != DEFAULT)
    else:
        theta[get_scale_index(work, 0)] = initial - 2 * draw_uniform(work.random)
    run_e_step(work)


@kernel
def _run_annealing(work: Workspace, initial: float, final: float, is_balanced: bool) -> None:
    """EM cannot correct a frequency, so each is scanned again as the responsibilities sharpen.

    Balancing does not improve a first start, but it diversifies later ones.
    """
    while initial > final:
        stage_end = max(initial - (_ITERATIONS_PER_SCAN - 0.5) * _COOLING, final)
        run_annealed_em(work, initial, stage_end, _COOLING, is_balanced)
        initial -= _ITERATIONS_PER_SCAN * _COOLING
        for k in range(work.model.curve_count if initial > final else 0):
            if has_role(work, k, FREQUENCY):
                _rescan_frequencies(work, k)


@kernel
def _rescan_frequencies(work: Workspace, k: int) -> None:
    set_sampling_weights(work, k, work.evaluation.weighted_responsibility[k])
    fix_tied_parameters(work, k, True)
    draw_sample(work, k, get_sample_size(work, k, 1), math.inf)
    min_rss = solve_from_zero(work, k)
    for a in range(work.model.solvable_counts[k], work.model.block_sizes[k]):
        index = work.model.parameter_indices[k, a]
        if work.model.role[index] == FREQUENCY and not work.solution.is_fixed[index]:
            min_rss = scan_parameter(work, k, index, 1, False, 1.0, 1.0, min_rss)
    use_all_rows(work, k)
    refine_curve(work, k, 0, 0.0)
    fix_tied_parameters(work, k, False)


@kernel
def _set_prior_responsibilities(work: Workspace) -> None:
    """The responsibilities given x and the labels alone."""
    responsibility = work.evaluation.weighted_responsibility
    for i in range(0, work.data.padded_count, LANES):
        total = broadcast(1e-300)
        for k in range(work.model.curve_count):
            responsibility[k, i] = mask_unsupported(work, k, i, work.data.covariate_density[k, i])
            total += responsibility[k, i]
        for k in range(work.model.curve_count):
            responsibility[k, i] *= work.data.weight[i] / total


@kernel
def _is_exchangeable(work: Workspace, k: int) -> bool:
    count = 0
    for other in range(work.model.curve_count):
        count += work.model.exchangeable_class[other] == work.model.exchangeable_class[k]
    return count > 1


@kernel
def _fix_start_values(work: Workspace, k: int, is_fixed: bool) -> bool:
    """Fix the curve's parameters at their start values, or free them. Returns if it has any."""
    model, has_start = work.model, False
    for a in range(model.block_sizes[k]):
        index = model.parameter_indices[k, a]
        is_shifted = model.depends_on_origin[index] and work.scales.origin
        if not (math.isnan(model.start_values[index]) or is_shifted):
            has_start, is_solved = True, model.curve_count == 1 and a < model.solvable_counts[k]
            work.solution.is_fixed[index] = is_fixed and not is_solved
            if is_fixed:
                set_parameter(work, index, model.start_values[index])
    return has_start
