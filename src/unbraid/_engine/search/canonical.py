"""One repeatable representation of each solution: signs, and the order of terms and of curves."""

from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.likelihood.density import restore_observed_data
from unbraid._engine.optimize.em import evaluate_solution, update_linearization
from unbraid._engine.optimize.least_squares import (
    compute_penalized_rss,
    solve_linear_parameters,
    wrap_phase,
)
from unbraid._engine.records.constants import BEFORE_SCAN, COUNT, SCALE_BLOCK_EXTRAS
from unbraid._engine.records.state import (
    get_scale_block_index,
    get_weight_index,
    load_block,
    save_block,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.ransac import fix_tied_parameters
from unbraid._engine.search.scans import set_nonlinear_parameter
from unbraid._families.noise_model import SHARED
from unbraid._formula.roles import ANGLE, PHASE
from unbraid._formula.tape import DERIVATIVES, FITTED_VALUE, SOLVABLE_DERIVATIVES, VALUES
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import get_scalar_view, length
from unbraid._jit.records import IntVector

# A mean difference of two curves below this fraction of their mean distance has no stable sign.
_MIN_RELATIVE_DIFFERENCE = 0.045
_COUNT_TOLERANCE = 1e-6  # curves with equal counts are ordered by position


@kernel
def make_canonical(work: Workspace) -> None:
    model, is_changed = work.model, False
    for k in range(model.curve_count):
        for a in range(model.block_sizes[k] - 1, model.linear_counts[k] - 1, -1):
            _normalize_sign(work, k, model.parameter_indices[k, a])
    for row in range(length(model.term_permutations)):
        is_changed |= _order_terms(work, model.term_permutations[row])
    if is_changed:
        evaluate_solution(work)
    order_curves(work)


@kernel
def order_curves(work: Workspace) -> None:
    """Sort exchangeable curves by position, or by decreasing count."""
    model, counts, is_changed = work.model, work.evaluation.residual_statistics, False
    for k in range(model.curve_count if not work.data.has_labels else 0):
        for later in range(k + 1, model.curve_count):
            if model.exchangeable_class[later] != model.exchangeable_class[k]:
                continue
            excess = (counts[later, COUNT] - counts[k, COUNT]) * work.search.orders_by_share
            if excess > 0 if abs(excess) > _COUNT_TOLERANCE else _is_lower(work, later, k):
                _exchange_curves(work, k, later)
                counts[k, COUNT], counts[later, COUNT] = counts[later, COUNT], counts[k, COUNT]
                is_changed = True
    if is_changed:
        update_linearization(work)
        evaluate_solution(work)


@kernel
def wrap_phases(work: Workspace) -> None:
    for index in range(work.model.parameter_count):
        if work.model.role[index] in (PHASE, ANGLE):
            work.solution.theta[index] = wrap_phase(work, index, work.solution.theta[index])


@kernel
def _normalize_sign(work: Workspace, k: int, index: int) -> None:
    """If the curve stays the same, make a parameter or a phase's amplitude positive.

    A negative start value selects the negative sign.
    """
    model, theta, is_phase = work.model, work.solution.theta, work.model.role[index] == PHASE
    signed = model.amplitude_parameter[index] if is_phase else index
    expected_sign = -1.0 if model.start_values[signed] < 0 else 1.0
    is_free = model.has_sign_symmetry[index] and not model.is_tied[index]
    if not is_free or theta[signed] * expected_sign >= 0:
        return
    rss = compute_penalized_rss(work, k)
    save_block(work, k, BEFORE_SCAN)
    fix_tied_parameters(work, k, True)
    if not is_phase:
        set_nonlinear_parameter(work, k, index, -theta[index])
    evaluate_curves(work, k, SOLVABLE_DERIVATIVES)
    predicted_rss = solve_linear_parameters(work, k)
    is_close = predicted_rss < 2 * rss + 1 + 1e-10 * compute_penalized_rss(work, k)
    for _ in range(2 * is_close):
        evaluate_curves(work, k, SOLVABLE_DERIVATIVES)
        solve_linear_parameters(work, k)
        evaluate_curves(work, k, DERIVATIVES)
    fix_tied_parameters(work, k, False)
    if not (is_close and compute_penalized_rss(work, k) < rss + 0.02):
        load_block(work, k, BEFORE_SCAN)
        evaluate_curves(work, k, DERIVATIVES)


@kernel
def _order_terms(work: Workspace, indices: IntVector) -> bool:
    """Put two like terms in increasing order, or in that of their starts. Returns if they moved."""
    theta, starts = work.solution.theta, work.model.start_values
    if (theta[indices[0]] > theta[indices[1]]) == (starts[indices[0]] > starts[indices[1]]):
        return False
    pair = 0
    while indices[pair] >= 0:
        _swap_entries(work, indices[pair], indices[pair + 1])
        if indices[pair] == indices[pair + 1]:  # A parameter paired with itself is negated.
            theta[indices[pair]] *= -1
        pair += 2
    return True


@kernel
def _is_lower(work: Workspace, k: int, other: int) -> bool:
    """On average over x, or at the left end if the averages are too close to be repeatable."""
    x, registers = get_scalar_view(work.data.x), get_scalar_view(work.evaluation.registers)
    low, high = work.solution.active_range[k, 0], work.solution.active_range[k, 1]
    high, total, distance, leftmost = min(high, work.data.row_count), 0.0, 0.0, 0.0
    for i in range(low, high):
        difference = registers[other, FITTED_VALUE, i] - registers[k, FITTED_VALUE, i]
        if abs(difference) < 1e100:
            width = x[min(i + 1, high - 1)] - x[max(i - 1, low)]
            area = difference * (width if work.model.variable_count == 1 else 1.0)
            total, distance = total + area, distance + abs(area)
            leftmost = leftmost if leftmost else difference
    return (total if abs(total) > _MIN_RELATIVE_DIFFERENCE * distance else leftmost) > 0


@kernel
def _exchange_curves(work: Workspace, k: int, other: int) -> None:
    model = work.model
    for a in range(model.block_sizes[k]):
        _swap_entries(work, model.parameter_indices[k, a], model.parameter_indices[other, a])
    for t in range(model.term_count):
        _swap_entries(work, get_weight_index(work, k) + t, get_weight_index(work, other) + t)
    first, second = get_scale_block_index(work, k), get_scale_block_index(work, other)
    size = model.term_count + SCALE_BLOCK_EXTRAS
    # The last entry is a spline's smoothing parameter, which is never shared.
    for t in range(0 if work.solution.variance_model > SHARED else size - 1, size):
        _swap_entries(work, first + t, second + t)
    counts = work.evaluation.effective_counts
    counts[k], counts[other] = counts[other], counts[k]
    for curve in k, other:
        restore_observed_data(work, curve)
        evaluate_curves(work, curve, VALUES)


@kernel
def _swap_entries(work: Workspace, index: int, other: int) -> None:
    theta = work.solution.theta
    theta[index], theta[other] = theta[other], theta[index]
