"""Sums of a curve's weighted residuals over windows of consecutive rows."""

import math

from unbraid._engine.interpreter import UNDEFINED
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.sampling import activate_sample, copy_to_sample
from unbraid._engine.search.trial_values import get_span, get_variable_values
from unbraid._formula.tape import RESIDUAL, Y
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, IntVector

_BINS_PER_WINDOW = 4
_MAX_WINDOW_COUNT = 1000  # of one size in `find_peaks`; narrower peaks are added one at a time


@inline_kernel
def get_defined_residual(work: Workspace, k: int, i: int) -> float:
    residual = get_scalar_view(work.evaluation.registers)[k, RESIDUAL, i]
    return residual if abs(residual) < UNDEFINED else 0.0


@kernel
def accumulate_residuals(work: Workspace, k: int) -> None:
    """Entry i of `weight_sums` and `residual_sums` becomes the sum of the active rows before i."""
    search, rows = work.search, work.solution.active_range[k]
    weight, weight_sum, residual_sum = get_scalar_view(work.evaluation.working_weight)[k], 0.0, 0.0
    search.weight_sums[rows[0]] = search.residual_sums[rows[0]] = 0.0
    for i in range(rows[0], rows[1]):
        weight_sum += weight[i]
        residual_sum += weight[i] * get_defined_residual(work, k, i)
        search.weight_sums[i + 1], search.residual_sums[i + 1] = weight_sum, residual_sum
    for side in range(2):
        search.windows[side, 0] = search.windows[side, 1] = rows[0]


@kernel
def find_extreme_windows(work: Workspace, k: int, min_size: int) -> float:
    """Put in `windows` the row ranges whose sums have the highest and the lowest z value.

    Returns the larger squared z value. `accumulate_residuals` must have been called.
    """
    weights, sums, windows = work.search.weight_sums, work.search.residual_sums, work.search.windows
    low, high = work.solution.active_range[k, 0], work.solution.active_range[k, 1]
    high = min(high, work.data.row_count)
    size, highest, lowest, min_weight = min_size, 0.0, 0.0, 1e-12 * weights[high]
    while size <= high - low:
        for start in range(low, high - size // 2, size // 2):
            end = min(start + size, high)
            total, weight = sums[end] - sums[start], weights[end] - weights[start] + min_weight
            signed_square = total * abs(total)
            if signed_square > highest * weight:
                highest, windows[0, 0], windows[0, 1] = signed_square / weight, start, end
            if signed_square < lowest * weight:
                lowest, windows[1, 0], windows[1, 1] = signed_square / weight, start, end
        size *= 2
    return max(highest, -lowest)


@kernel
def activate_binned_sample(work: Workspace, k: int, bin_count: int) -> None:
    """Replace the active rows by one row for each bin, with narrower bins around `windows`.

    A bin's y is the curve at its middle row plus its mean residual. So the sample has the precision
    of all the rows, and binning does not blur what the curve already fits.
    """
    search = work.search
    low = work.solution.active_range[k, 0]
    high = work.solution.active_range[k, 1]
    if high - low <= 2 * bin_count + LANES:
        return
    registers, count = get_scalar_view(work.evaluation.registers)[k], 0
    high, max_size = min(high, work.data.row_count), -((low - high) // bin_count)
    while low < high:
        end = min(low + max_size, high)
        for side in range(2):
            start, size = search.windows[side, 0], search.windows[side, 1] - search.windows[side, 0]
            if size and low < start + 2 * size:
                end = min(end, max(start - size, low - (-size // _BINS_PER_WINDOW)))
        row, weight = (low + end) // 2, search.weight_sums[end] - search.weight_sums[low]
        target = copy_to_sample(work, k, row, count, weight)
        if weight > 0 and work.model.variable_count == 1:
            mean = (search.residual_sums[end] - search.residual_sums[low]) / weight
            registers[Y, target] += mean - get_defined_residual(work, k, row)
        low, count = end, count + 1
    activate_sample(work, k, count)


@kernel
def find_peaks(work: Workspace, k: int, count: int, sign: float, noise_factor: float) -> None:
    """Fill the first ``count`` rows of `peak_windows` with the windows of the highest contrast.

    The contrast is a window's mean residual minus that of its two flanks, so it ignores a baseline
    and the wide envelope of overlapping peaks. It is lowered by ``noise_factor`` standard errors.
    No window contains the middle of an earlier one. A ``sign`` of 0 admits peaks and dips.
    """
    weights = work.search.weight_sums
    sums = work.search.residual_sums
    peaks = work.search.peak_windows
    low, high = work.solution.active_range[k, 0], work.solution.active_range[k, 1]
    high = min(high, work.data.row_count)
    for rank in range(count):
        half, best = 1 + (high - low) // _MAX_WINDOW_COUNT, -math.inf
        peaks[rank, 0], peaks[rank, 1] = low, high
        while 4 * half <= high - low:
            margin = noise_factor * work.scales.y_gap / math.sqrt(half)
            for middle in range(low + half, high - half + 1, 1 + half // 2):
                start, end = middle - half, middle + half
                first, last = max(start - half, low), min(end + half, high)
                inner, weight = sums[end] - sums[start], weights[end] - weights[start]
                outer = (sums[last] - sums[first] - inner) / (
                    weights[last] - weights[first] - weight
                )
                contrast = inner / weight - outer
                score = (sign * contrast if sign else abs(contrast)) - margin
                if best < score < math.inf and not _overlaps_peak(work, rank, start, end):
                    best, peaks[rank, 0], peaks[rank, 1] = score, start, end
            half += 1 + half // 3


@kernel
def _overlaps_peak(work: Workspace, count: int, start: int, end: int) -> bool:
    is_overlapping = False
    for rank in range(count):
        low, high = work.search.peak_windows[rank, 0], work.search.peak_windows[rank, 1]
        is_overlapping |= 2 * start <= low + high <= 2 * end or 2 * low <= start + end <= 2 * high
    return is_overlapping


@kernel
def find_skew_sign(work: Workspace, k: int) -> float:
    """1 if the residuals have peaks, and -1 if they have dips."""
    total, weight = 0.0, get_scalar_view(work.evaluation.working_weight)[k]
    for i in range(work.solution.active_range[k, 0], work.solution.active_range[k, 1]):
        total += weight[i] * get_defined_residual(work, k, i) ** 3
    return math.copysign(1.0, total)


@kernel
def measure_window(
    work: Workspace, k: int, variable: int, window: IntVector
) -> tuple[float, float]:
    """The variable in the middle of a range of rows, and the range's fraction of the span of x."""
    x, values = get_scalar_view(work.data.x), get_variable_values(work, k, variable)
    first, last = window[0], window[1] - 1
    length = max(
        (x[last] - x[first]) * (last - first + 1) / max(last - first, 1), work.scales.x_step
    )
    middle = (values[(first + last) // 2] + values[(first + last + 1) // 2]) / 2
    return middle, length / get_span(work, 0)
