"""Changing the nuisance model: the family, the variance model, the weights and the outliers."""

import math

from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.likelihood.curves import evaluate_curves, get_row_range
from unbraid._engine.likelihood.density import evaluate_density, restore_observed_data
from unbraid._engine.likelihood.residuals import get_residual
from unbraid._engine.likelihood.weights import compute_mixing_weights
from unbraid._engine.optimize.em import update_linearization
from unbraid._engine.optimize.noise import fit_constant_scales
from unbraid._engine.optimize.weights import fit_constant_weights, step_varying_weights
from unbraid._engine.records.constants import (
    ASSIGNMENT_COUNT,
    COUNT,
    FUSED,
    GAMMA,
    GAUSSIAN,
    LOGNORMAL,
    NEGATIVE_BINOMIAL,
    POISSON,
)
from unbraid._engine.records.state import (
    get_predictor_index,
    get_scale_block_index,
    get_scale_index,
    get_smoothing_index,
    get_weight_index,
    is_fused,
    is_populated,
    set_component_active,
    set_noise_model,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._families.noise_model import (
    CONSTANT_CV,
    FIRST_SHAPE,
    FLOOR,
    KNOWN,
    POWER,
    SEPARATE,
    SHARED,
    TREND,
)
from unbraid._formula.tape import DERIVATIVES
from unbraid._jit.compilation import kernel
from unbraid._jit.elementary import exp, log
from unbraid._jit.records import LANES
from unbraid._jit.simd import broadcast, minimum, sum_lanes

_INITIAL_OUTLIER_FRACTION = 0.02
_INITIAL_LOG_DISPERSION = math.log(0.3)


@kernel
def set_nuisance_model(
    work: Workspace, family: int, variance_model: int, weight_degree: int, has_outliers: bool
) -> None:
    """Fit that model to the current curves and responsibilities, and run an E step."""
    set_stabilizing_power(work, 0.0)
    set_gaussian_model(work, min(variance_model, SEPARATE), has_outliers)
    set_noise_model(work, family, variance_model)
    work.solution.weight_degree = weight_degree
    if not is_fused(work):
        update_linearization(work)
        _shift_smoothing(work, -2.0)
        _initialize_noise_parameters(work)
        _shift_smoothing(work, 2.0)
    if weight_degree:
        _initialize_varying_weights(work)
    run_e_step(work)


@kernel
def set_gaussian_model(work: Workspace, variance_model: int, has_outliers: bool) -> None:
    """Switch to the fused loop with constant weights, fitted to the current responsibilities."""
    model, solution, counts = work.model, work.solution, work.evaluation.residual_statistics
    if has_outliers and not solution.has_outliers:
        counts[model.curve_count, COUNT] = max(
            1.0, _INITIAL_OUTLIER_FRACTION * work.data.total_weight
        )
        counts[model.curve_count, ASSIGNMENT_COUNT] = max(
            1.0, _INITIAL_OUTLIER_FRACTION * work.data.total_assignment
        )
    typical = (
        solution.theta[get_scale_index(work, 0)] if is_fused(work) else math.log(work.scales.y_gap)
    )
    for index in range(get_weight_index(work, 0), model.unknown_count):
        solution.theta[index] = 0.0
    for k in range(model.curve_count):
        # A smoothing parameter is relative to the scale, whose meaning differs between programs.
        for index in range(
            get_scale_block_index(work, k), get_smoothing_index(work, k) + (not is_fused(work))
        ):
            solution.theta[index] = 0.0
        solution.theta[get_scale_block_index(work, k)] = typical
        if work.evaluation.is_linearized[k]:
            restore_observed_data(work, k)
            evaluate_curves(work, k, DERIVATIVES)
    solution.family, solution.variance_model, solution.program = GAUSSIAN, variance_model, FUSED
    solution.weight_degree, solution.has_outliers = 0, has_outliers
    set_component_active(work, model.curve_count, has_outliers)
    fit_constant_scales(work)
    fit_constant_weights(work)


@kernel
def set_stabilizing_power(work: Workspace, power: float) -> None:
    """Make the fused loop take each row's scale to be proportional to |y| to that power.

    Least squares then approximates a noise model whose scale depends on the curve, and needs no
    estimate of the curve to do so.
    """
    data, scales = work.data, work.scales
    if power == data.stabilizing_power:
        return
    data.stabilizing_power, floor = power, max(scales.y_step, 1e-4 * scales.y_typical, 1e-300)
    for i in range(0, data.padded_count, LANES):
        log_size = log((abs(data.y[i]) + floor) * (1 / scales.y_size))
        data.relative_inverse_error[i] = exp(data.log_inverse_error[i] - power * log_size)


@kernel
def get_stabilizing_power(family: int, variance_model: int) -> float:
    """The approximate power of the mean to which the model's standard deviation is proportional."""
    if variance_model == CONSTANT_CV or family in (GAMMA, LOGNORMAL):
        return 1.0
    return 0.5 if variance_model == POWER or family in (POISSON, NEGATIVE_BINOMIAL) else 0.0


@kernel
def _initialize_noise_parameters(work: Workspace) -> None:
    """Start from the priors' means and the Gaussian scales, then match the squared residuals."""
    solution, noise = work.solution, work.model.noise
    gaussian_log_scale = solution.theta[get_scale_index(work, 0)]
    for k in range(work.model.curve_count):
        for predictor in range(FLOOR, TREND):
            solution.theta[get_predictor_index(work, k, predictor)] = noise.priors[
                solution.program, predictor, 0
            ]
        if not noise.is_location_scale[solution.family]:
            solution.theta[get_scale_index(work, k)] = _INITIAL_LOG_DISPERSION * (
                solution.variance_model != KNOWN
            )
    if noise.random_effect_counts[solution.family]:
        for effect in range(noise.random_effect_counts[solution.family]):
            solution.theta[get_predictor_index(work, 0, FIRST_SHAPE + effect)] = (
                gaussian_log_scale - 0.5
            )
    elif solution.variance_model != KNOWN:
        for _ in range(2):
            _match_scales(work)


@kernel
def _match_scales(work: Workspace) -> None:
    """Shift each log scale so that the mean absolute Pearson residual is that of a Gaussian.

    The mean square would be dominated by the worst rows.
    """
    evaluation, total, count = work.evaluation, 0.0, 0.0
    for k in range(work.model.curve_count):
        if is_populated(work, k):
            evaluate_density(work, k)
            sizes = broadcast(0.0)
            for i in get_row_range(work, k):
                z = get_residual(work, k, i) * evaluation.noise_registers[k, program.INVERSE_SD, i]
                sizes += evaluation.weighted_responsibility[k, i] * minimum(abs(z), 1e50)
            total = total + sum_lanes(sizes)
            count = count + evaluation.residual_statistics[k, COUNT]
        if count > 0 and (work.solution.variance_model > SHARED or k == work.model.curve_count - 1):
            change = math.log(max(total / count * math.sqrt(math.pi / 2), 1e-6))
            work.solution.theta[get_scale_index(work, k)] += change
            total = count = 0.0


@kernel
def _initialize_varying_weights(work: Workspace) -> None:
    outliers, evaluation = work.model.curve_count, work.evaluation
    # The outliers' responsibilities may be stale, so they are spread evenly.
    fraction = evaluation.residual_statistics[outliers, COUNT] / work.data.total_weight
    for i in get_row_range(work, outliers):
        evaluation.weighted_responsibility[outliers, i] = work.data.weight[i] * fraction
    for _ in range(2):
        compute_mixing_weights(work)
        step_varying_weights(work)


@kernel
def _shift_smoothing(work: Workspace, factor: float) -> None:
    """Add a multiple of the log scale to each log smoothing parameter."""
    for k in range(work.model.curve_count):
        work.solution.theta[get_smoothing_index(work, k)] += (
            factor * work.solution.theta[get_scale_index(work, k)] * work.model.is_smooth[k]
        )
