"""Trial values of a nonlinear parameter, from its role and the scales of the data."""

import math

from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.thresholds import LOWEST_BAND_STEPS, PHASE_STEP
from unbraid._formula.roles import ANGLE, FREQUENCY, LOCATION, POLE, SCALE, SPACING
from unbraid._formula.tape import JACOBIAN
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import Vector


@inline_kernel
def get_variable_values(work: Workspace, k: int, variable: int) -> Vector:
    """The variable as the curve's tape reads it: shifted by the origin, and with any sample."""
    row = JACOBIAN + work.model.block_sizes[k] + variable
    return get_scalar_view(work.evaluation.registers)[k, row]


@inline_kernel
def get_span(work: Workspace, variable: int) -> float:
    return work.scales.x_limits[variable, 1] - work.scales.x_limits[variable, 0]


@kernel
def get_default_quantile(work: Workspace, index: int) -> float:
    """The middle of a range, a pole to the left of the data, or a typical positive size."""
    role, bounds = work.model.role[index], work.model.nominal_bounds[index]
    if bounds[1] - bounds[0] < math.inf or role in (LOCATION, ANGLE):
        return 0.5
    return 0.25 if role == POLE else 0.7


@kernel
def compute_typical_size(work: Workspace, index: int, is_from_zero: bool, width: float) -> float:
    """The size at which the parameter shapes a feature that covers ``width`` of the span of x.

    With ``is_from_zero``, the distance of x from 0 replaces its span.
    """
    magnitude, limits = work.model.magnitude[index], work.scales.x_limits
    count = work.model.variable_count
    log_size = magnitude[count] * math.log(work.scales.y_size) + magnitude[count + 1]
    for v in range(count):
        size = get_span(work, v)
        if is_from_zero or size == 0:
            size = max(abs(limits[v, 0]), abs(limits[v, 1]))
        log_size += magnitude[v] * math.log(size * width) if size > 0 else 0.0
    return math.exp(log_size)


@kernel
def compute_trial_value(
    work: Workspace, k: int, index: int, quantile: float, size: float, log_range: float
) -> float:
    """That quantile of the trial distribution, which spans ``log_range`` in each sign."""
    model, role, variable = work.model, work.model.role[index], work.model.variable[index]
    low, high = model.nominal_bounds[index, 0], model.nominal_bounds[index, 1]
    if high - low < (30 * size if role != ANGLE else math.inf):
        return low + quantile * (high - low)
    factor = math.exp(log_range * (abs(2 * quantile - 1) - 0.5))
    if role == SCALE and model.power[index]:  # The sign and the size are known.
        value = model.power[index] * size * math.sqrt(factor)
    elif role == SCALE:
        value = size * factor if quantile > 0.5 else -size * factor
    elif role == SPACING:
        value = (2 * quantile - 1) * get_span(work, variable) * model.factor[index]
    elif role == ANGLE:
        value = (2 * quantile - 1) * math.pi / model.argument_coefficient[index]
    elif role == FREQUENCY:
        highest = LOWEST_BAND_STEPS * PHASE_STEP / get_span(work, variable)
        value = convert_frequency(work, index, quantile**2 * highest)
    elif role == POLE:
        relative_size = size / compute_typical_size(work, index, False, 1.0)
        distance = get_span(work, variable) * factor * min(relative_size, 1.0)
        limits = work.scales.x_limits[variable]
        position = limits[1] + distance if quantile > 0.5 else limits[0] - distance
        origin = work.scales.origin * model.is_shift_invariant[k] * (variable == 0)
        value = convert_position(work, index, position - origin)
    else:
        value = convert_position(work, index, get_row_quantile(work, k, variable, quantile))
    if low <= value <= high:
        return value
    if low <= -value <= high:
        return -value
    if high - low < math.inf:
        return low + quantile * (high - low)
    return low + size * factor if value < low else high - size * factor


@kernel
def get_row_quantile(work: Workspace, k: int, variable: int, quantile: float) -> float:
    """The variable at that fraction of the curve's active rows, interpolated."""
    x, rows = get_variable_values(work, k, variable), work.solution.active_range[k]
    position = rows[0] + quantile * (rows[1] - rows[0] - 1)
    row = min(int(position), rows[1] - 2)
    return x[row] + (position - row) * (x[row + 1] - x[row])


@kernel
def convert_position(work: Workspace, index: int, position: float) -> float:
    """The value of a location or a pole that puts it at that x."""
    model, slope_index = work.model, work.model.slope_parameter[index]
    if slope_index < 0:
        return position * model.factor[index]
    slope = work.solution.theta[slope_index]
    return position * model.factor[index] * (slope if model.power[index] > 0 else 1 / slope)


@kernel
def convert_frequency(work: Workspace, index: int, frequency: float) -> float:
    """The parameter's value at that angular frequency, negative if its bounds require that."""
    factor, bounds = work.model.factor[index], work.model.nominal_bounds[index]
    value = frequency / factor if work.model.power[index] > 0 else factor / frequency
    return -value if value > bounds[1] and bounds[0] < 0 else value


@kernel
def get_angular_frequency(work: Workspace, index: int, value: float) -> float:
    is_proportional = work.model.power[index] > 0
    return work.model.factor[index] * (abs(value) if is_proportional else 1 / abs(value))


@kernel
def find_frequency_band(work: Workspace, index: int, max_phase: float) -> tuple[float, float]:
    """The lowest angular frequency within the bounds, and one that gains ``max_phase`` over x.

    Uneven x can resolve frequencies far above the Nyquist limit of their mean gap, but none above
    that of their minimum gap.
    """
    variable, bounds = work.model.variable[index], work.model.nominal_bounds[index]
    smallest = 0.0 if bounds[0] < 0 < bounds[1] else min(abs(bounds[0]), abs(bounds[1]))
    first = get_angular_frequency(work, index, smallest)
    second = get_angular_frequency(work, index, max(-bounds[0], bounds[1]))
    lowest, bandwidth = min(first, second), max_phase / get_span(work, variable)
    if variable == 0:
        bandwidth = min(bandwidth, math.pi / work.scales.x_step)
    return lowest, min(max(first, second), lowest + bandwidth)


@kernel
def find_active_limits(work: Workspace, k: int, variable: int) -> tuple[float, float]:
    x, low, high = get_variable_values(work, k, variable), math.inf, -math.inf
    for i in range(work.solution.active_range[k, 0], work.solution.active_range[k, 1]):
        low, high = min(low, x[i]), max(high, x[i])
    return low, high
