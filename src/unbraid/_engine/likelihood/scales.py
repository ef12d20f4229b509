"""The scales of a data set, its rounding, and which families can describe its y."""

import math

from unbraid._engine.records.workspace import Data, Workspace
from unbraid._families.definitions import Support
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.elementary import log
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, SimdArray, Vector
from unbraid._jit.simd import broadcast, minimum, sum_lanes, where

# Data further from 0 than this many times their own span are fitted from an origin among them.
_ORIGIN_SHIFT_RATIO = 5.0
_PROBE_COUNT = 16
# y counts as continuous if fewer neighbours than this are within one rounding step of each other.
_MAX_DISCRETE_FRACTION = 0.25
_POSITIVE, _UNIT_INTERVAL, _COUNT, _SUCCESSES, _ONE_SIGN, _CONTINUOUS = map(int, Support)


@kernel
def find_x_scales(work: Workspace) -> None:
    scales, data = work.scales, work.data
    for v in range(work.model.variable_count):
        scales.x_limits[v, 0], scales.x_limits[v, 1] = _find_range(work, data.variables[v])
    low, high = scales.x_limits[0, 0], scales.x_limits[0, 1]
    scales.x_step, scales.origin = _find_min_gap(work, data.x, low, 1), 0.0
    if min(abs(low), abs(high)) > _ORIGIN_SHIFT_RATIO * (high - low) > 0:
        unit = math.pow(10.0, math.floor(math.log10(high - low)))
        scales.origin = unit * math.floor(low / unit + 0.5)


@kernel
def find_y_scales(work: Workspace) -> None:
    """Extremes are capped by typical values, so that one gross error does not set the scale."""
    scales, data = work.scales, work.data
    data.weight[data.padded_count] = 0.0
    low, high = _find_range(work, data.y)
    scales.y_typical = compute_geometric_mean(data, data.y, 0)
    size = min(max(high, -low), 1e4 * scales.y_typical)
    scales.y_size = size if size > 0 else 1.0
    scales.y_gap = compute_geometric_mean(data, data.y, 1)
    spread = max(scales.y_gap, compute_geometric_mean(data, data.y, 1 + data.row_count // 3))
    scales.y_span = min(high - low, 1000 * spread) if high > low else scales.y_size
    scales.y_gap = scales.y_gap if scales.y_gap > 0 else scales.y_span
    scales.support = _find_support(work, low, high)
    scales.has_point_mass = False
    scales.y_step = 0.0 if work.model.known_scale > 0 else _find_rounding_step(work)
    if low * high > 0 or (low * high == 0 and scales.y_step > 0):
        scales.support |= _ONE_SIGN
    if scales.y_step == 0 or _count_adjacent_steps(work) < _MAX_DISCRETE_FRACTION * data.row_count:
        scales.support |= _CONTINUOUS


@inline_kernel
def is_binary(work: Workspace) -> bool:
    return work.scales.support & (_COUNT | _SUCCESSES) == _COUNT | _SUCCESSES


@kernel
def compute_geometric_mean(data: Data, values: SimdArray, lag: int) -> float:
    """Of the nonzero |values|; or with a ``lag``, of the nonzero |differences| at that lag."""
    logs, count = broadcast(0.0), broadcast(0.0)
    for i in range(0, data.row_count - lag, LANES):
        size = abs(values[i + lag] - values[i]) if lag else abs(values[i])
        is_counted = (size > 0.0) & (data.weight[i + lag] > 0.0)
        logs += where(is_counted, log(size), 0.0)
        count += where(is_counted, 1.0, 0.0)
    return math.exp(sum_lanes(logs) / sum_lanes(count)) if sum_lanes(count) > 0 else 0.0


@kernel
def _find_range(work: Workspace, values: SimdArray) -> tuple[float, float]:
    low, high, value = math.inf, -math.inf, get_scalar_view(values)
    for i in range(work.data.row_count):
        low, high = min(low, value[i]), max(high, value[i])
    return low, high


@kernel
def _find_min_gap(work: Workspace, values: SimdArray, reference: float, lag: int) -> float:
    """The minimum positive difference at ``lag``; or if that is 0, from ``reference``."""
    smallest, end = broadcast(math.inf), work.data.padded_count
    get_scalar_view(values)[end] = get_scalar_view(values)[end - 1]
    for i in range(0, end, LANES):
        gap = abs(values[i + lag] - (values[i] if lag else broadcast(reference)))
        smallest = where(gap > 0.0, minimum(gap, smallest), smallest)
    work.evaluation.scratch[0, 0], result = smallest, math.inf
    for lane in range(LANES):
        result = min(result, get_scalar_view(work.evaluation.scratch)[0, lane])
    return result


@kernel
def _find_support(work: Workspace, low: float, high: float) -> int:
    y, trials = get_scalar_view(work.data.y), get_scalar_view(work.data.trials)
    support = _POSITIVE * (low > 0) + _UNIT_INTERVAL * (low > 0 and high < 1)
    has_trials = False
    for i in range(work.data.row_count):
        count, has_trials = y[i] * trials[i], has_trials or trials[i] != 1
        if not 0 <= count < 1e15 or abs(count - math.floor(count + 0.5)) > 1e-15 * count:
            return support
    return support + _COUNT * (not has_trials) + _SUCCESSES * (high <= 1)


@kernel
def _find_rounding_step(work: Workspace) -> float:
    """The minimum gap in y, if more values repeat at different x than there are curves.

    As many values as curves could be exact constants, unless they are the outcomes 0 and 1.
    """
    data, curve_count, y = work.data, work.model.curve_count, get_scalar_view(work.data.y)
    if is_binary(work) and work.model.parameter_count > curve_count:
        return 1.0
    repeated, repeated_count, step = get_scalar_view(work.evaluation.scratch)[1], 0, math.inf
    for probe in range(min(data.row_count, _PROBE_COUNT)):
        at = probe * data.row_count // min(data.row_count, _PROBE_COUNT)
        while at < data.row_count and _contains_value(repeated, repeated_count, y[at]):
            at += 1
        if at < data.row_count and _is_repeated(data, at):
            repeated[repeated_count], repeated_count = y[at], repeated_count + 1
    for j in range(repeated_count if repeated_count > min(curve_count, _PROBE_COUNT // 2) else 0):
        step = min(step, _find_min_gap(work, data.y, repeated[j], 0))
    work.scales.point_mass = repeated[0]
    work.scales.has_point_mass = repeated_count > 0 and step == math.inf
    if work.scales.has_point_mass:
        return _find_decimal_step(work)
    return step if step < math.inf else 0.0


@kernel
def _find_decimal_step(work: Workspace) -> float:
    """The power of ten of which every y is a multiple, if that is far below their differences."""
    y, row_count = get_scalar_view(work.data.y), work.data.row_count
    step, row = math.pow(10.0, math.floor(math.log10(work.scales.y_gap)) - 1), 0
    while row < row_count and step > 1e-9 * work.scales.y_size:
        if abs(y[row] / step - math.floor(y[row] / step + 0.5)) < 1e-5:
            row += 1
        else:
            step /= 10
    # If only the first power fits, the values may be exact constants.
    return step if row == row_count and step < work.scales.y_gap / 100 else 0.0


@kernel
def _contains_value(values: Vector, count: int, value: float) -> bool:
    is_found = False
    for j in range(count):
        is_found |= values[j] == value
    return is_found


@kernel
def _is_repeated(data: Data, row: int) -> bool:
    """Whether the row's y also occurs at another x."""
    x, y, matches = get_scalar_view(data.x)[row], get_scalar_view(data.y)[row], broadcast(0.0)
    for i in range(0, data.padded_count, LANES):
        matches += where((data.y[i] == y) & (abs(data.x[i] - x) > 0.0), data.weight[i], 0.0)
    return sum_lanes(matches) > 0


@kernel
def compute_duplication(work: Workspace) -> float:
    """The total weight over Kish's effective number of distinct rows.

    Repeats of a continuous value are no new evidence on the noise model. Repeats of a rounded
    value occur by chance, and are.
    """
    data, squares, run = work.data, 0.0, 0.0
    if work.scales.y_step > 0 or work.model.has_subjects:
        return 1.0
    x, y, weight = get_scalar_view(data.x), get_scalar_view(data.y), get_scalar_view(data.weight)
    for i in range(data.row_count):
        if i and (x[i] != x[i - 1] or y[i] != y[i - 1]):
            squares, run = squares + run * run, 0.0
        run += weight[i]
    return max((squares + run * run) / data.total_weight, 1.0)


@kernel
def _count_adjacent_steps(work: Workspace) -> int:
    count, y = 0, get_scalar_view(work.data.y)
    for i in range(1, work.data.row_count):
        count += abs(y[i] - y[i - 1]) < 1.5 * work.scales.y_step
    return count
