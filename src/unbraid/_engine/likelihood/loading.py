"""Loading one group: dropping unusable rows, sorting, and filling the data record."""

import math

from unbraid._core.levels import CENSORED_OUTLIER_PROBABILITY, MARGIN_DENSITY, MAX_VALUE
from unbraid._engine.likelihood.curves import prepare_curve
from unbraid._engine.likelihood.scales import (
    compute_duplication,
    compute_geometric_mean,
    find_x_scales,
    find_y_scales,
)
from unbraid._engine.likelihood.units import (
    index_units,
    replace_by_unit_means,
    replace_by_unit_sums,
)
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.records.constants import (
    ALL_CENSORED,
    DROPPED,
    FITTED,
    FUSED,
    LOG_ZERO,
    TOO_FEW_POINTS,
    TOO_FEW_X,
)
from unbraid._engine.records.job import Batch, EngineOutput
from unbraid._engine.records.state import get_x_transform, set_component_active
from unbraid._engine.records.workspace import Data, Workspace
from unbraid._formula.tape import DOMAIN, JACOBIAN, Y
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.elementary import log
from unbraid._jit.intrinsics import get_scalar_view, length
from unbraid._jit.records import LANES, SimdArray, Vector
from unbraid._jit.simd import broadcast, count_lanes, maximum, sum_lanes, where

_SPLINE_ROW_COUNT = 4  # the fewest rows for one spline


@kernel
def load_group(
    work: Workspace, batch: Batch, output: EngineOutput, group: int, finds_scales: bool
) -> None:
    """A shard keeps the scales of the sample that was searched, so ``finds_scales`` is false."""
    data = work.data
    data.row_count, data.total_weight, data.stabilizing_power = 0, 0.0, 0.0
    for row in range(batch.starts[group], batch.starts[group + 1]):
        output.labels[row], output.probability[row] = DROPPED, math.nan
        data.order[data.row_count] = row
        data.row_count += _is_usable(batch, row)
    if data.row_count:
        _sort_rows(work, batch)
    while data.row_count:
        data.padded_count = -(-data.row_count // LANES) * LANES
        _fill_columns(work, batch)
        if finds_scales:
            find_x_scales(work)
        _fill_offsets(work, batch, finds_scales)
        if not _drop_unassignable(work):
            break
    if data.row_count:
        if finds_scales:
            find_y_scales(work)
        for block in range(work.model.curve_count + 1 if finds_scales else 0):
            work.evaluation.effective_counts[block] = work.model.block_sizes[block]
        data.duplication = compute_duplication(work)
        _fill_units(work, batch)
        _fill_outlier_offset(work, batch)


@inline_kernel
def _is_usable(batch: Batch, row: int) -> bool:
    """`FitInput.usable` is the same test in Python."""
    is_usable = abs(batch.y[row]) < MAX_VALUE
    for v in range(length(batch.x)):
        is_usable &= abs(batch.x[v, row]) < MAX_VALUE
    for column in (batch.y_error, batch.weights, batch.trials):
        is_usable &= 0 < _read_option(column, row, 1.0) < math.inf
    for column in (batch.censored, batch.x_error):
        is_usable &= abs(_read_option(column, row, 0.0)) < math.inf
    return is_usable


@inline_kernel
def _read_option(column: Vector, row: int, default: float) -> float:
    return column[row] if length(column) else default


@kernel
def _sort_rows(work: Workspace, batch: Batch) -> None:
    """Sort by x and then y, so that the input order cannot affect the result.

    A bucket sort on x leaves little for the Shell sort that follows.
    """
    count, order, x, y = work.data.row_count, work.data.order, batch.x[0], batch.y
    starts, bucket_of, rows = work.data.buckets[0], work.data.buckets[1], work.data.buckets[2]
    low, high = math.inf, -math.inf
    for i in range(count):
        low, high, starts[i] = min(low, x[order[i]]), max(high, x[order[i]]), 0
    scale, max_bucket_size = (count - 1) / max(high - low, 1e-290), 0
    for i in range(count):
        rows[i], bucket_of[i] = order[i], int((x[order[i]] - low) * scale)
        starts[bucket_of[i]] += 1
    end = 0
    for i in range(count):
        max_bucket_size, end = max(max_bucket_size, starts[i]), end + starts[i]
        starts[i] = end - starts[i]
    for i in range(count):
        order[starts[bucket_of[i]]] = rows[i]
        starts[bucket_of[i]] += 1
    gap = 1
    while 9 * gap < max_bucket_size:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            row, at = order[i], i
            while at >= gap and (x[order[at - gap]], y[order[at - gap]]) > (x[row], y[row]):
                order[at], at = order[at - gap], at - gap
            order[at] = row
        gap //= 3


@kernel
def _fill_columns(work: Workspace, batch: Batch) -> None:
    """With trials, y becomes the proportion of successes."""
    data = work.data
    _gather_column(data, batch.y, 0.0, data.y)
    _gather_column(data, batch.x[0], 0.0, data.x)
    for v in range(length(batch.x)):
        _gather_column(data, batch.x[v], 0.0, data.variables[v])
    _gather_column(data, batch.weights, 1.0, data.weight)
    _gather_column(data, batch.y_error, 1.0, data.relative_inverse_error)
    _gather_column(data, batch.trials, 1.0, data.trials)
    _gather_column(data, batch.censored, 0.0, data.censored)
    _gather_column(data, batch.x_error, 0.0, data.x_error)
    for i in range(data.row_count, data.padded_count):
        get_scalar_view(data.weight)[i] = 0.0
    total = broadcast(0.0)
    for i in range(0, data.padded_count, LANES):
        total += data.weight[i]
        if length(batch.trials):
            data.y[i] /= data.trials[i]
    data.total_weight = sum_lanes(total)


@kernel
def _gather_column(data: Data, column: Vector, default: float, values: SimdArray) -> None:
    """Padding repeats the last row."""
    if length(column):
        for i in range(data.padded_count):
            get_scalar_view(values)[i] = column[data.order[min(i, data.row_count - 1)]]
    else:
        for i in range(0, data.padded_count, LANES):
            values[i] = default


@kernel
def _fill_offsets(work: Workspace, batch: Batch, finds_scales: bool) -> None:
    model, scales, data, design = work.model, work.scales, work.data, work.data.design_matrix
    has_errors = length(batch.y_error) > 0
    inverse_error = data.relative_inverse_error
    outliers = model.curve_count
    if finds_scales:
        scales.typical_error = compute_geometric_mean(data, inverse_error, 0) if has_errors else 1.0
    for i in range(0, data.padded_count, LANES):
        inverse_error[i] = scales.typical_error / inverse_error[i] if has_errors else broadcast(1.0)
        data.log_inverse_error[i] = log(inverse_error[i]) if has_errors else broadcast(0.0)
        design[0, i] = data.covariate_density[outliers, i] = data.assignment_fraction[i] = 1.0
        data.log_density_offset[outliers, i] = 0.0
    for k in range(model.curve_count):
        _fill_curve(work, k)
        work.evaluation.prepared_program[k], work.evaluation.is_linearized[k] = FUSED, False
    for v in range(model.variable_count):
        low, high = scales.x_limits[v, 0], scales.x_limits[v, 1]
        scale = 1 / (high - low) if high > low else 0.0
        for i in range(0, data.padded_count, LANES):
            design[1 + v, i] = scaled = (2.0 * data.variables[v, i] - low - high) * scale
            design[1 + model.variable_count + v, i] = scaled * scaled
    _apply_labels(work, batch.labels)
    for k in range(model.curve_count + 1):
        _find_support(work, k)


@kernel
def _apply_labels(work: Workspace, labels: Vector) -> None:
    data = work.data
    data.has_labels = False
    for i in range(data.row_count if length(labels) else 0):
        label = labels[data.order[i]]
        for k in range(work.model.curve_count + 1 if label >= 0 else 0):
            data.has_labels, get_scalar_view(data.assignment_fraction)[i] = True, 0.0
            if k != label:
                get_scalar_view(data.log_density_offset)[k, i] = LOG_ZERO


@kernel
def _fill_units(work: Workspace, batch: Batch) -> None:
    data, ones = work.data, work.data.design_matrix[0]
    if work.model.has_subjects:
        index_units(data, batch.subjects)
        for i in range(0, data.padded_count, LANES):
            data.unit_fraction[i] = 1.0
            data.assignment_fraction[i] = 1.0 - data.assignment_fraction[i]
        replace_by_unit_sums(work, data.weight, data.unit_fraction)
        replace_by_unit_sums(work, data.weight, data.assignment_fraction)
        for i in range(0, data.padded_count, LANES):
            data.unit_fraction[i] = 1.0 / data.unit_fraction[i]
            data.assignment_fraction[i] = where(
                data.assignment_fraction[i] > 0.0, 0.0, data.unit_fraction[i]
            )
        for t in range(work.model.term_count):
            for i in range(0, data.padded_count, LANES):
                data.weight_design[t, i] = data.design_matrix[t, i]
            replace_by_unit_means(work, data.weight_design[t])
    data.total_assignment = compute_dot(
        data.weight, data.assignment_fraction, ones, 0, data.padded_count
    )


@kernel
def _fill_outlier_offset(work: Workspace, batch: Batch) -> None:
    """Outliers are uniform on the span of y, or on the possible numbers of successes."""
    data, offset = work.data, work.data.log_density_offset[work.model.curve_count]
    has_lower = has_upper = False
    for row in range(data.row_count if length(batch.censored) else 0):
        side = get_scalar_view(data.censored)[row]
        has_lower, has_upper = has_lower or side < 0, has_upper or side > 0
    uncensored = 1 - CENSORED_OUTLIER_PROBABILITY * (int(has_lower) + int(has_upper))
    data.log_outlier_density = math.log(uncensored / (work.scales.y_span + work.scales.y_step))
    if length(batch.trials):
        for i in range(0, data.padded_count, LANES):
            offset[i] -= log(data.trials[i] + 1.0) + data.log_outlier_density
    elif length(batch.censored):
        change = math.log(CENSORED_OUTLIER_PROBABILITY) - data.log_outlier_density
        for i in range(0, data.padded_count, LANES):
            offset[i] += where(data.censored[i] == 0.0, 0.0, change)


@kernel
def _fill_curve(work: Workspace, k: int) -> None:
    """Fill the curve's input registers, and its offset and density of x."""
    model, registers, scales = work.model, work.evaluation.registers[k], work.scales
    inputs, (origin, factor) = JACOBIAN + model.block_sizes[k], get_x_transform(work, k)
    for i in range(0, work.data.padded_count, LANES):
        registers[Y, i] = work.data.y[i]
        registers[inputs, i] = (work.data.x[i] - origin) * factor
        for v in range(1, model.variable_count):
            registers[inputs + v, i] = work.data.variables[v, i]
    work.solution.active_range[k, 0], work.solution.active_range[k, 1] = 0, work.data.padded_count
    prepare_curve(work, k)
    low, high, uniform_density = model.x_ranges[k, 0], model.x_ranges[k, 1], 1.0
    margin = model.margin * (high - low) if high - low < math.inf else 0.0
    if high - low < math.inf:
        span = scales.x_limits[0, 1] - scales.x_limits[0, 0]
        uniform_density = (span if span > 0 else 1.0) / (high - low)
    constant = math.log(uniform_density / math.sqrt(2 * math.pi))
    x = work.data.x
    covariate_density = work.data.covariate_density[k]
    offset = work.data.log_density_offset[k]
    log_inverse_error = work.data.log_inverse_error
    for i in range(0, work.data.padded_count, LANES):
        excess = maximum(low - x[i], x[i] - high)
        allowed = (excess <= margin) & (abs(registers[DOMAIN, i]) < math.inf)
        covariate_density[i] = where(
            allowed, where(excess <= 0.0, uniform_density, uniform_density * MARGIN_DENSITY), 0.0
        )
        log_offset = log_inverse_error[i] + where(
            excess <= 0.0, constant, constant + math.log(MARGIN_DENSITY)
        )
        offset[i] = where(allowed, log_offset, LOG_ZERO)


@kernel
def _find_support(work: Workspace, k: int) -> None:
    """An empty support keeps one block, so that the curve counts as active. Sums over subjects
    need every row.
    """
    offset, low, high = work.data.log_density_offset[k], 0, work.data.padded_count
    if not work.model.has_subjects:
        while high > LANES and not count_lanes(offset[high - LANES] > LOG_ZERO / 2):
            high -= LANES
        while low < high - LANES and not count_lanes(offset[low] > LOG_ZERO / 2):
            low += LANES
    work.data.support_range[k, 0], work.data.support_range[k, 1] = low, high
    set_component_active(work, k, True)


@kernel
def _drop_unassignable(work: Workspace) -> bool:
    largest_offset, count = work.evaluation.scratch[0], work.data.row_count
    for i in range(0, work.data.padded_count, LANES):
        largest = broadcast(LOG_ZERO)
        for k in range(work.model.curve_count):
            largest = maximum(largest, work.data.log_density_offset[k, i])
        largest_offset[i] = largest
    kept_count, order = 0, work.data.order
    for i in range(count):
        order[kept_count] = order[i]
        kept_count += get_scalar_view(largest_offset)[i] > LOG_ZERO / 2
    work.data.row_count = kept_count
    return kept_count < count


@kernel
def check_size(work: Workspace) -> int:
    """`FITTED`, or the reason why the rows cannot determine the parameters."""
    model, x, distinct = work.model, get_scalar_view(work.data.x), 1
    required = model.parameter_count
    for k in range(model.curve_count):
        required -= model.is_smooth[k] * max(model.block_sizes[k] - _SPLINE_ROW_COUNT, 0)
    if max(work.data.total_weight, work.data.row_count) < max(required, 1):
        return TOO_FEW_POINTS
    censored = get_scalar_view(work.data.censored)
    is_one_sided = censored[0] != 0
    for i in range(1, work.data.row_count):
        distinct += x[i] != x[i - 1]
        is_one_sided &= censored[i] == censored[0]
    if is_one_sided:
        return ALL_CENSORED
    for k in range(model.curve_count if model.variable_count == 1 and not model.has_ridge else 0):
        if distinct < model.block_sizes[k]:
            return TOO_FEW_X
    return FITTED
