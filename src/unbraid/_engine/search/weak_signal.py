"""How firmly the data determine a curve's nonlinear terms.

A wave of the wrong frequency, or a peak at the wrong location, can leave residuals that look like
noise. Such a term explains little, or is nearly collinear with the others.
"""

import math

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.linear_algebra import compute_dot, factorize_ldl, substitute_forward
from unbraid._engine.optimize.least_squares import (
    build_normal_equations,
    compute_total_sum_of_squares,
)
from unbraid._engine.records.constants import COUNT, UNDETERMINED
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import count_nonlinear_parameters
from unbraid._engine.search.thresholds import (
    CHANCE_GAIN_MARGIN,
    MAX_UNEXPLAINED_FRACTION,
    MIN_AFFECTED_ROWS,
)
from unbraid._engine.search.trial_values import (
    compute_typical_size,
    get_angular_frequency,
    get_span,
)
from unbraid._formula.roles import FREQUENCY, LINEAR, LOCATION, LOG_AMPLITUDE, SCALE
from unbraid._formula.tape import JACOBIAN
from unbraid._jit.compilation import kernel
from unbraid._jit.records import IntVector


@kernel
def compute_unexplained_fraction(work: Workspace, k: int) -> float:
    """Scaled so that it is above 1 where a wrong curve could fit as well.

    Each term is also judged by itself, since a steep baseline explains most of the variance
    whatever the wave or the peak on it does.
    """
    model, rss = work.model, build_normal_equations(work, k, work.model.solvable_counts)
    fraction = rss / compute_total_sum_of_squares(work, k)
    for a in range(model.linear_counts[k], model.block_sizes[k]):
        index = model.parameter_indices[k, a]
        loss = _compute_deletion_loss(work, k, index)[1]
        # A wave of fixed amplitude cannot be deleted, so it is never trusted.
        if model.role[index] == FREQUENCY and (loss == math.inf or _is_unresolved(work, k, index)):
            return 1 / MAX_UNEXPLAINED_FRACTION
        support = min(_count_affected_rows(work, k, a) / MIN_AFFECTED_ROWS, 1.0)
        fraction = max(fraction, rss / (rss + loss) / support)
    return fraction / MAX_UNEXPLAINED_FRACTION


@kernel
def measure_terms(work: Workspace, k: int) -> tuple[float, float]:
    """Return the minimum precision and the minimum gain of the curve's nonlinear parameters.

    The precision is a term's size over its change within one standard error of the parameter. Where
    it is high, the curve is linear in the parameters over their confidence region. The gain is the
    log-likelihood lost without the term. Each parameter's gain is left in `term_gains`.
    """
    model, system, search, size = work.model, work.system, work.search, work.model.block_sizes[k]
    rss = max(build_normal_equations(work, k, model.block_sizes), 1e-300)
    degrees_of_freedom = max(work.evaluation.residual_statistics[k, COUNT] - size, 1e-3)
    factorize_ldl(system, size, size)
    min_precision = min_gain = math.inf
    for a in range(model.solvable_counts[k], size):
        for b in range(size):
            system.direction[b] = a == b
        index, variance = system.indices[a], substitute_forward(system, size)
        inflation = variance * system.information[index, index]
        if model.role[index] == SCALE:
            # Where a curve is stationary in a parameter, its standard error exceeds any size.
            typical = max(
                abs(work.solution.theta[index]), compute_typical_size(work, index, False, 1.0)
            )
            min_precision = min(min_precision, 30 * typical / math.sqrt(variance))
        search.term_gains[a] = inflation if system.inverse_pivots[a] > 0 else math.inf
    total = compute_total_sum_of_squares(work, k)
    for a in range(model.solvable_counts[k], size):
        index, theta = model.parameter_indices[k, a], work.solution.theta
        squares, loss = _compute_deletion_loss(work, k, index)
        if loss == math.inf and model.role[index] == FREQUENCY:
            # A wave of fixed amplitude at a wrong frequency adds its own squares to the RSS.
            phase = get_angular_frequency(work, index, theta[index]) * get_span(
                work, model.variable[index]
            )
            squares = 3 * system.information[index, index] * (theta[index] / phase) ** 2
            loss = max(squares - rss, 0.0)
        precision = math.sqrt(min(squares, total) / search.term_gains[a] * degrees_of_freedom / rss)
        loss = min(loss, max(total - rss, 0.0))
        search.term_gains[a] = degrees_of_freedom / 2 * math.log(1 + loss / rss)
        min_precision, min_gain = min(min_precision, precision), min(min_gain, search.term_gains[a])
    return min_precision, min_gain


@kernel
def flag_chance_terms(work: Workspace, flags: IntVector) -> None:
    """Flag each unbounded frequency or location whose term gains no more than the best of a scan
    over noise would. Its standard error describes only one of many similar local maxima.
    """
    model, is_suspect = work.model, work.search.has_suspect_term
    for k in range(model.curve_count):
        is_suspect |= work.search.lack_of_fit[k] > 1
    for k in range(model.curve_count * is_suspect):
        measure_terms(work, k)
        count = work.evaluation.residual_statistics[k, COUNT]
        for a in range(model.solvable_counts[k], model.block_sizes[k]):
            index = model.parameter_indices[k, a]
            is_free = model.nominal_bounds[index, 1] - model.nominal_bounds[index, 0] == math.inf
            is_scanned = model.role[index] in (FREQUENCY, LOCATION) and not model.is_tied[index]
            is_weak = work.search.term_gains[a] < math.log(count) + CHANCE_GAIN_MARGIN
            if is_free and is_scanned and is_weak and count > 3 * model.block_sizes[k]:
                flags[index] |= UNDETERMINED


@kernel
def _compute_deletion_loss(work: Workspace, k: int, parameter: int) -> tuple[float, float]:
    """The sum of squares of the terms with that parameter, and the rise in RSS without them.

    The other solvable parameters are refitted. Both are infinite if no amplitude scales the terms.
    """
    model, system, count = work.model, work.system, work.model.solvable_counts[k]
    is_deleted, amplitudes, squares = model.affects_derivative[parameter], system.step, 0.0
    deleted_count = 0
    for a in range(count):
        index, role = system.indices[a], model.role[system.indices[a]]
        amplitude = (role == LOG_AMPLITUDE) / model.argument_coefficient[index]
        amplitudes[a] = is_deleted[index] * (
            work.solution.theta[index] if role == LINEAR else amplitude
        )
        system.active_set[a] = is_deleted[index]
        deleted_count += is_deleted[index]
    if not deleted_count:
        return math.inf, math.inf
    for a in range(count):
        system.direction[a] = 0.0
        for b in range(count):
            information = system.information[system.indices[a], system.indices[b]]
            system.direction[a] += information * amplitudes[b]
        squares += amplitudes[a] * system.direction[a]
    factorize_ldl(system, count, count)
    return max(squares, 0.0), max(squares - substitute_forward(system, count), 0.0)


@kernel
def _is_unresolved(work: Workspace, k: int, index: int) -> bool:
    """Whether a frequency is within one cycle of 0 or of another, over the span of x.

    Its wave can then compensate for errors in the other nonlinear terms.
    """
    model, theta = work.model, work.solution.theta
    gap = frequency = get_angular_frequency(work, index, theta[index])
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        other = model.parameter_indices[k, a]
        if other != index and model.role[other] == FREQUENCY:
            gap = min(gap, abs(frequency - get_angular_frequency(work, other, theta[other])))
    has_others = count_nonlinear_parameters(work, k) > 1
    return has_others and gap * get_span(work, model.variable[index]) < 2 * math.pi


@kernel
def _count_affected_rows(work: Workspace, k: int, a: int) -> float:
    """The effective number of rows at which the curve depends on its parameter ``a``."""
    evaluation, rows = work.evaluation, work.solution.active_range[k]
    derivative, leverage = evaluation.registers[k, JACOBIAN + a], evaluation.scratch[0]
    responsibility = evaluation.weighted_responsibility[k]
    scale = 1 / compute_dot(responsibility, derivative, derivative, rows[0], rows[1])
    for i in get_row_range(work, k):
        leverage[i] = derivative[i] * derivative[i] * scale
    concentration = compute_dot(responsibility, leverage, leverage, rows[0], rows[1])
    return 1 / concentration if concentration < math.inf else 0.0
