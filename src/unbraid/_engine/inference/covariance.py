"""The covariance of the parameters, from the observed information at the optimum."""

import math

from unbraid._engine.inference.degrees_of_freedom import find_degrees_of_freedom
from unbraid._engine.linear_algebra import substitute_back
from unbraid._engine.optimize.newton import subtract_missing_information
from unbraid._engine.records.constants import AT_BOUND, UNDETERMINED
from unbraid._engine.records.state import is_mixture
from unbraid._engine.records.workspace import Workspace
from unbraid._formula.roles import LOCATION, POLE
from unbraid._jit.compilation import kernel

# A parameter has no derivative if a change by this many times its own size would be within one
# standard error. The location of a step is an example.
_MAX_RELATIVE_SD = 1e4


@kernel
def find_covariance(work: Workspace, count: int) -> None:
    """Fill `Uncertainty` from the system of the first ``count`` unknowns."""
    model, uncertainty = work.model, work.uncertainty
    for a in range(count - model.parameter_count, count):
        if has_no_derivative(work, work.system.indices[a]):
            work.system.active_set[a] = 2
    for missing_fraction in range(1 + is_mixture(work)):
        for index in range(model.parameter_count):
            uncertainty.complete_data_sd[index] = uncertainty.sd[index]
        subtract_missing_information(work, count, float(missing_fraction))
        _invert_information(work, count)
    for block in range(model.curve_count + 1):
        uncertainty.information_fraction[block] = _compute_information_fraction(work, block)
        find_degrees_of_freedom(work, block)
    for k in range(model.curve_count):
        for a in range(model.block_sizes[k]):
            index = model.parameter_indices[k, a]
            if is_first_curve_with(work, index, k):
                _apply_dispersion(work, index, model.curve_count if model.is_tied[index] else k)


@kernel
def has_no_derivative(work: Workspace, index: int) -> bool:
    """Whether the parameter is a location whose Jacobian holds only rounding errors."""
    limits = work.scales.x_limits[work.model.variable[index]]
    size = abs(work.solution.theta[index]) + abs(work.model.factor[index]) * (limits[1] - limits[0])
    is_location = work.model.role[index] in (LOCATION, POLE)
    return is_location and work.optimizer.column_norms[index] * (_MAX_RELATIVE_SD * size) ** 2 < 1


@kernel
def is_first_curve_with(work: Workspace, index: int, k: int) -> bool:
    """Whether no curve before k has the parameter."""
    for earlier in range(k if work.model.is_tied[index] else 0):
        for a in range(work.model.block_sizes[earlier]):
            if work.model.parameter_indices[earlier, a] == index:
                return False
    return True


@kernel
def get_covariance(work: Workspace, index: int, other: int) -> float:
    factor, total = work.uncertainty.covariance_factor, 0.0
    for column in range(work.model.parameter_count):
        total += factor[index, column] * factor[other, column]
    return total


@kernel
def _compute_information_fraction(work: Workspace, block: int) -> float:
    """The mean ratio of the complete-data variance to the observed-data variance."""
    uncertainty, size, total = work.uncertainty, work.model.block_sizes[block], 0.0
    for a in range(size):
        index = work.model.parameter_indices[block, a]
        has_ratio = is_mixture(work) and uncertainty.sd[index] > 0
        total += (
            (uncertainty.complete_data_sd[index] / uncertainty.sd[index]) ** 2 if has_ratio else 1.0
        )
    return min(1.0, max(total / max(size, 1), 0.02))


@kernel
def _invert_information(work: Workspace, count: int) -> None:
    """The parameters come last, so the end of the factorization is their marginal information."""
    system = work.system
    uncertainty = work.uncertainty
    norms = work.optimizer.column_norms
    size = work.model.parameter_count
    first = count - size
    for index in range(size):
        uncertainty.sd[index], uncertainty.parameter_flags[index] = 0.0, 0
    for column in range(size):
        for a in range(first + column + 1):
            system.direction[a] = a == first + column
        substitute_back(system, first + column + 1)
        column_sd = math.sqrt(system.inverse_pivots[first + column])
        pivot_index = system.indices[first + column]
        is_fixed = system.active_set[first + column] == 2
        for index in range(size):
            loading = 0.0
            for b in range(first, first + column + 1):
                loading += work.optimizer.basis[index, system.indices[b]] * system.direction[b]
            uncertainty.covariance_factor[index, column] = loading * column_sd
            uncertainty.sd[index] += (loading * column_sd) ** 2
            is_involved = (
                not is_fixed and loading * loading * norms[index] > 1e-8 * norms[pivot_index]
            )
            if column_sd == 0 and (is_involved or index == pivot_index):
                uncertainty.parameter_flags[index] = UNDETERMINED
    for index in range(size):
        uncertainty.sd[index] = math.sqrt(uncertainty.sd[index])


@kernel
def _apply_dispersion(work: Workspace, index: int, block: int) -> None:
    uncertainty, bounds = work.uncertainty, work.model.extended_bounds[index]
    factor = math.sqrt(uncertainty.dispersion[block])
    if not uncertainty.sd[index] * factor < math.inf:
        uncertainty.parameter_flags[index], factor = UNDETERMINED, 0.0
    for column in range(work.model.parameter_count):
        uncertainty.covariance_factor[index, column] *= factor
    uncertainty.sd[index] = (
        math.inf if uncertainty.parameter_flags[index] else uncertainty.sd[index] * factor
    )
    # With a posterior mean, a bound is reported only if the gradient against it is large.
    is_pressed = (
        not work.model.uses_posterior_mean
        or abs(work.system.gradient[index]) * uncertainty.sd[index] > 8
    )
    # A monotone spline's increments are expected to reach 0.
    is_pressed &= not (block < work.model.curve_count and work.model.is_smooth[block])
    if is_pressed and not bounds[0] < work.solution.theta[index] < bounds[1]:
        uncertainty.parameter_flags[index] |= AT_BOUND
