"""Writing the current solution into the output record."""

import math

from unbraid._engine.inference.intervals import compute_wald_limits
from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.density import get_min_variance
from unbraid._engine.likelihood.weights import compute_mixing_weights
from unbraid._engine.optimize.residual_checks import compute_residual_statistics
from unbraid._engine.records.constants import BEST, LOG_ZERO, STATE_FIELD_COUNT, STATISTIC_COUNT
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.state import (
    get_min_log_scale,
    is_active,
    is_fused,
    is_mixture,
    save_state,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.criterion import compute_parameter_penalty, count_nuisance_parameters
from unbraid._jit.compilation import kernel
from unbraid._jit.elementary import log
from unbraid._jit.intrinsics import get_scalar_view, length
from unbraid._jit.records import LANES
from unbraid._jit.simd import broadcast, sum_lanes, where


@kernel
def write_solution(work: Workspace, output: EngineOutput, group: int) -> None:
    model, solution = work.model, work.solution
    save_state(work, BEST)
    compute_residual_statistics(work)
    for index in range(model.unknown_count + STATE_FIELD_COUNT):
        output.state[group, index] = solution.states[BEST, index]
    for k in range(model.curve_count + 1):
        output.effective_parameter_counts[group, k] = work.evaluation.effective_counts[k]
        for column in range(STATISTIC_COUNT):
            output.residual_statistics[group, k, column] = work.evaluation.residual_statistics[
                k, column
            ]
    output.log_likelihood[group] = (
        solution.objective + solution.penalty - _compute_log_density_of_x(work)
    )
    output.nuisance_count[group] = count_nuisance_parameters(
        work,
        solution.family,
        solution.variance_model,
        solution.weight_degree,
        solution.has_outliers,
    )
    output.parameter_penalty[group] = compute_parameter_penalty(work, output.nuisance_count[group])
    output.lack_of_fit[group] = 0.0
    for k in range(model.curve_count):
        output.lack_of_fit[group] = max(output.lack_of_fit[group], work.search.lack_of_fit[k])
    _write_scales(work, output, group)
    _write_labels(work, output)


@kernel
def _write_scales(work: Workspace, output: EngineOutput, group: int) -> None:
    scales = work.scales
    for v in range(work.model.variable_count):
        for side in range(2):
            output.x_limits[group, v, side] = scales.x_limits[v, side]
    output.origin[group], output.typical_error[group] = scales.origin, scales.typical_error
    output.outlier_density[group] = math.exp(work.data.log_outlier_density)
    output.y_size[group] = scales.y_size
    output.min_scale[group] = (
        math.exp(get_min_log_scale(work)) if is_fused(work) else math.sqrt(get_min_variance(work))
    )


@kernel
def _compute_log_density_of_x(work: Workspace) -> float:
    """The objective includes the density of x within the curves' x-ranges. The log-likelihood,
    which is that of y given x, does not.
    """
    data, has_ranges = work.data, False
    for k in range(work.model.curve_count):
        has_ranges |= work.model.x_ranges[k, 1] < math.inf
    if not (has_ranges or is_mixture(work)) or work.model.has_subjects:
        return 0.0
    compute_mixing_weights(work)
    total = broadcast(0.0)
    for i in range(0, data.padded_count, LANES):
        density = broadcast(0.0)
        for k in range(work.model.curve_count + 1):
            if is_active(work, k):
                is_label = where(data.log_density_offset[k, i] > LOG_ZERO / 2, 1.0, 0.0)
                density += (
                    where(
                        data.assignment_fraction[i] > 0.0,
                        work.evaluation.mixing_weights[k, i],
                        is_label,
                    )
                    * data.covariate_density[k, i]
                )
        total += data.weight[i] * log(density)
    return sum_lanes(total)


@kernel
def _write_labels(work: Workspace, output: EngineOutput) -> None:
    data = work.data
    curve_count = work.model.curve_count
    weighted = work.evaluation.weighted_responsibility
    largest, label = work.evaluation.scratch[0], work.evaluation.scratch[1]
    for i in range(0, data.padded_count, LANES):
        largest[i] = label[i] = -1.0
    for k in range(curve_count + 1):
        for i in get_row_range(work, k):
            responsibility = weighted[k, i] / data.weight[i]
            label[i] = where(responsibility > largest[i], k if k < curve_count else -1, label[i])
            largest[i] = where(responsibility > largest[i], responsibility, largest[i])
    for i in range(data.row_count):
        output.labels[data.order[i]] = int(get_scalar_view(label)[i])
        output.probability[data.order[i]] = get_scalar_view(largest)[i]
    for k in range(curve_count if length(output.probabilities) else 0):
        active = work.solution.active_range[k]
        for i in range(active[0], min(active[1], data.row_count)):
            output.probabilities[data.order[i], k] = (
                get_scalar_view(weighted)[k, i] / get_scalar_view(data.weight)[i]
            )


@kernel
def write_covariance(work: Workspace, output: EngineOutput, group: int, unknown_count: int) -> None:
    """``unknown_count`` is the size of the system that `find_covariance` used."""
    uncertainty, system = work.uncertainty, work.system
    for index in range(work.model.parameter_count):
        output.estimate[group, index] = work.solution.theta[index]
        output.sd[group, index] = uncertainty.sd[index]
        output.parameter_flags[group, index] = uncertainty.parameter_flags[index]
        for column in range(work.model.parameter_count):
            output.covariance_factor[group, index, column] = uncertainty.covariance_factor[
                index, column
            ]
    for k in range(work.model.curve_count):
        output.degrees_of_freedom[group, k] = uncertainty.degrees_of_freedom[k]
        output.deletion_loss[group, k] = math.inf
    for a in range(unknown_count if length(output.information) else 0):
        for b in range(unknown_count):
            output.information[system.indices[a], system.indices[b]] = system.information[
                system.indices[a], system.indices[b]
            ]
    output.second_mode_gap[group], output.misfit_gain[group] = math.inf, 0.0
    compute_wald_limits(work, output.limits[group])
