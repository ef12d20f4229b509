"""Values of x that resolve a curve, for plotting, integration and inversion."""

from collections.abc import Callable, Iterable

import numpy as np

from unbraid._core.columns import Floats

_UNIFORM_COUNT = 501
_GEOMETRIC_COUNT = 300
_MAX_REFINEMENTS = 30
_MAX_GRID_SIZE = 200_000
# An interval is split if its midpoint is further from the chord than this fraction of the range.
_CHORD_TOLERANCE = 5e-4


def build_grid(low: float, high: float, landmarks: Iterable[float] = ()) -> Floats:
    """Return sorted x that are dense on both a linear and a logarithmic axis.

    ``landmarks`` inside the range are added. A curve's parameter values include the centres of
    its peaks and steps, which are then found however narrow they are.
    """
    parts = [np.linspace(low, high, _UNIFORM_COUNT), np.fromiter(landmarks, float)]
    if low >= 0 and high > 10 * low:
        parts.append(np.geomspace(low or high * 1e-12, high, _GEOMETRIC_COUNT))
    grid = np.unique(np.concatenate(parts))
    return grid[(grid >= low) & (grid <= high)]


@np.errstate(all="ignore")
def refine_grid(function: Callable[[Floats], Floats], grid: Floats) -> tuple[Floats, Floats]:
    """Split intervals until chords follow ``function``. Return the grid and the values."""
    values = function(grid)
    finite = values[np.isfinite(values)]
    tolerance = _CHORD_TOLERANCE * np.ptp(finite) + 1e-12 * abs(finite).max() if len(finite) else 0
    pending = np.arange(len(grid) - 1)
    for _ in range(_MAX_REFINEMENTS):
        if not 0 < len(pending) <= _MAX_GRID_SIZE - len(grid):
            break
        middle = (grid[pending] + grid[pending + 1]) / 2
        middle_values = function(middle)
        is_bent = abs(middle_values - (values[pending] + values[pending + 1]) / 2) > tolerance
        is_bent |= np.isfinite(values[pending]) != np.isfinite(values[pending + 1])
        positions = pending[is_bent] + 1
        grid = np.insert(grid, positions, middle[is_bent])
        values = np.insert(values, positions, middle_values[is_bent])
        inserted = positions + np.arange(len(positions))
        pending = np.column_stack([inserted - 1, inserted]).ravel()
    return grid, values


def build_exterior_grid(low: float, high: float, doubling_count: int) -> Floats:
    """Return sorted x outside [low, high], at distances that double, and approaching 0."""
    distances = ((high - low) or abs(high) or 1.0) * 2.0 ** np.arange(-12, doubling_count)
    nearest = np.clip(0.0, low, high)
    grid = np.unique(np.r_[low - distances, high + distances, nearest * 0.5 ** np.arange(100), 0])
    return grid[((grid < low) | (grid > high)) & np.isfinite(grid)]
