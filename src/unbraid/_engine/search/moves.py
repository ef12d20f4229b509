"""Moves that initialize curves again. Each leaves curves and responsibilities for EM."""

import math

from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.density import restore_observed_data
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.optimize.em import restore_and_evaluate, run_em
from unbraid._engine.optimize.noise import fit_constant_scales
from unbraid._engine.optimize.nuisance_model import set_gaussian_model, set_stabilizing_power
from unbraid._engine.optimize.weights import fit_constant_weights
from unbraid._engine.records.constants import ASSIGNMENT_COUNT, BEST, COUNT, FUSED, GAUSSIAN
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import get_scale_index, is_active, is_fused, set_component_active
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import (
    CURRENT,
    DEFAULT,
    get_sample_size,
    initialize_curve,
    refine_curve,
)
from unbraid._engine.search.ransac import (
    fix_tied_parameters,
    initialize_by_ransac,
    mask_unsupported,
)
from unbraid._engine.search.sampling import draw_sample, set_sampling_weights, use_all_rows
from unbraid._engine.search.scans import refine_discontinuities
from unbraid._engine.search.terms import refit_terms
from unbraid._families.noise_model import SEPARATE
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.records import LANES
from unbraid._jit.simd import SimdFloat, broadcast


@kernel
def reset_solution(work: Workspace, variance_model: int, has_outliers: bool) -> None:
    model, solution, counts = work.model, work.solution, work.evaluation.residual_statistics
    solution.family, solution.variance_model, solution.program = GAUSSIAN, variance_model, FUSED
    solution.weight_degree, solution.has_outliers = 0, has_outliers
    set_stabilizing_power(work, work.search.stabilizing_power)
    for index in range(model.parameter_count, model.unknown_count):
        solution.theta[index] = 0.0
    for k in range(model.curve_count + 1):
        set_component_active(work, k, k == model.curve_count and has_outliers)
        counts[k, COUNT] = counts[k, ASSIGNMENT_COUNT] = work.optimizer.damping[k] = 0.0
    for k in range(model.curve_count):
        restore_observed_data(work, k)
        solution.theta[get_scale_index(work, k)] = math.log(work.scales.y_span)


@kernel
def initialize_sequentially(work: Workspace, trial_count: int, grid_level: int) -> None:
    """Initialize each curve by RANSAC, on the rows that the curves before it do not explain."""
    reset_solution(work, SEPARATE, True)
    initialize_inactive_curves(work, trial_count, grid_level)


@kernel
def reinitialize_components(
    work: Workspace, k: int, other: int, trial_count: int, grid_level: int
) -> None:
    """Remove one or two curves of the best solution, and initialize them by RANSAC."""
    restore_and_evaluate(work, BEST)
    switch_to_robust_model(work)
    set_component_active(work, k, False)
    set_component_active(work, other, False)
    initialize_inactive_curves(work, trial_count, grid_level)


@kernel
def transfer_responsibilities(
    work: Workspace, k: int, target: int, trial_count: int, grid_level: int
) -> None:
    """Fit curve ``target`` to the rows of curve k, and initialize curve k by RANSAC."""
    restore_and_evaluate(work, BEST)
    switch_to_robust_model(work)
    responsibility = work.evaluation.weighted_responsibility[target]
    for i in get_row_range(work, target):
        responsibility[i] = mask_unsupported(work, target, i, get_responsibility(work, k, i))
    size = get_sample_size(work, target, grid_level)
    fit_to_responsibilities(work, target, grid_level, DEFAULT, size)
    set_component_active(work, k, False)
    fit_constant_scales(work)
    fit_constant_weights(work)
    initialize_inactive_curves(work, trial_count, grid_level)


@kernel
def initialize_inactive_curves(work: Workspace, trial_count: int, grid_level: int) -> None:
    """A curve with fewer parameters is easier to find, so it tends to go first."""
    work.solution.is_robust_phase = True
    while True:
        chosen, min_key = -1, math.inf
        for k in range(work.model.curve_count):
            key = work.model.block_sizes[k] + 4 * draw_uniform(work.random)
            if not is_active(work, k) and key < min_key:
                chosen, min_key = k, key
        if chosen < 0:
            break
        initialize_by_ransac(work, chosen, trial_count, grid_level)
    run_e_step(work)
    run_em(work, 4, 0.1, -math.inf)


@kernel
def reinitialize_nonlinear_parameters(work: Workspace, k: int, grid_level: int) -> None:
    """Scan one or two nonlinear parameters of a curve of the best solution again."""
    restore_with_outliers(work, k)
    fit_to_responsibilities(work, k, grid_level, CURRENT, get_sample_size(work, k, grid_level))


@kernel
def reinitialize_terms(
    work: Workspace, k: int, terms: int, grid_level: int, is_random: bool, is_joint: bool
) -> None:
    """Initialize those terms of a curve of the best solution again, on all of its rows."""
    restore_with_outliers(work, k)
    use_all_rows(work, k)
    fix_tied_parameters(work, k, True)
    refit_terms(work, k, terms, grid_level, is_random, is_joint)
    fix_tied_parameters(work, k, False)


@kernel
def fit_to_responsibilities(
    work: Workspace, k: int, grid_level: int, start_mode: int, sample_size: int
) -> None:
    count_responsibilities(work, k)
    fix_tied_parameters(work, k, True)
    draw_sample(work, k, sample_size, math.inf)
    initialize_curve(work, k, grid_level, start_mode)
    use_all_rows(work, k)
    is_representative = sample_size >= 2 * LANES
    refine_curve(work, k, int(is_representative), 0.0)
    if is_representative:
        refine_discontinuities(work, k)
    fix_tied_parameters(work, k, False)


@kernel
def count_responsibilities(work: Workspace, k: int) -> None:
    """Update the curve's counts, and make its responsibilities the sampling weights."""
    data, responsibility = work.data, work.evaluation.weighted_responsibility[k]
    counts, rows = work.evaluation.residual_statistics[k], data.support_range[k]
    counts[COUNT] = set_sampling_weights(work, k, responsibility)
    counts[ASSIGNMENT_COUNT] = compute_dot(
        responsibility, data.assignment_fraction, data.design_matrix[0], rows[0], rows[1]
    )


@inline_kernel
def get_responsibility(work: Workspace, k: int, i: int) -> SimdFloat:
    """Outside the component's active range, the array holds stale values."""
    is_in_range = work.solution.active_range[k, 0] <= i < work.solution.active_range[k, 1]
    return work.evaluation.weighted_responsibility[k, i] if is_in_range else broadcast(0.0)


@kernel
def switch_to_robust_model(work: Workspace) -> None:
    """Use separate Gaussian scales and an outlier component, so distant rows have no weight."""
    work.solution.is_robust_phase = True
    set_stabilizing_power(work, work.search.stabilizing_power)
    set_gaussian_model(work, SEPARATE, True)
    run_e_step(work)
    run_em(work, 2, 0.1, -math.inf)


@kernel
def switch_to_least_squares(work: Workspace) -> None:
    """Keep the responsibilities, but use the weights and the response of the fused loop."""
    if work.search.stabilizing_power or not is_fused(work):
        set_stabilizing_power(work, work.search.stabilizing_power)
        set_gaussian_model(work, SEPARATE, work.solution.has_outliers)


@kernel
def restore_as_least_squares(work: Workspace) -> None:
    restore_and_evaluate(work, BEST)
    switch_to_least_squares(work)


@kernel
def restore_with_outliers(work: Workspace, k: int) -> None:
    """Restore the best solution, and in half of the calls add the outliers to curve k's rows."""
    restore_as_least_squares(work)
    if not (work.solution.has_outliers and draw_integer(work.random, 2)):
        return
    for i in get_row_range(work, k):
        outliers = get_responsibility(work, work.model.curve_count, i)
        work.evaluation.weighted_responsibility[k, i] += mask_unsupported(work, k, i, outliers)
