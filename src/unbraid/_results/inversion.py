"""Solving curve(x) = y, and inverting a test statistic around the solution."""

import warnings
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.errors import FitWarning
from unbraid._results.grid import build_exterior_grid, build_grid, refine_grid

_BISECTION_COUNT = 55
_MAX_EXPANSIONS = 100
# np.errstate adds a frame in numpy between the caller and the warning.
_LIBRARY_PATHS = str(Path(__file__).parent), str(Path(np.__file__).parent)


@np.errstate(all="ignore")
def solve_for_x(
    function: Callable[[Floats], Floats],
    y: Floats,
    x_range: tuple[float, float],
    landmarks: Iterable[float],
    *,
    extrapolates: bool,
) -> Floats:
    """Return the lowest solution in ``x_range`` for each y, and warn if it is absent or ambiguous.

    If ``extrapolates`` is set, a y with no solution in the range is sought outside it, as far as
    the curve continues monotonically.
    """
    grid, values = refine_grid(function, build_grid(*x_range, landmarks))
    x, counts = _find_roots(function, y, grid, values)
    if extrapolates and (unsolved := np.isnan(x) & np.isfinite(y)).any():
        exterior = build_exterior_grid(*x_range, 60)
        left = _extend_monotonically(
            function, np.r_[grid[1::-1], exterior[exterior < grid[0]][::-1]]
        )
        right = _extend_monotonically(function, np.r_[grid[-2:], exterior[exterior > grid[-1]]])
        grid = np.r_[left[::-1], np.nan, right]
        values = np.r_[function(left[::-1]), np.nan, function(right)]
        x[unsolved], counts[unsolved] = _find_roots(function, y[unsolved], grid, values)
    for is_affected, message in (
        (np.isnan(x) & ~np.isnan(y), "The curve does not reach {}. The result is NaN there."),
        (
            counts > 1,
            "The curve reaches {} at more than one x. The lowest x is returned; "
            "use x_range to choose another branch.",
        ),
    ):
        if count := int(is_affected.sum()):
            others = f" and {count - 1:,} more of the y values" if count > 1 else ""
            subject = f"y = {y[is_affected][0]:g}{others}"
            warnings.warn(message.format(subject), FitWarning, skip_file_prefixes=_LIBRARY_PATHS)
    return x


@np.errstate(all="ignore")
def find_acceptance_limits(
    is_accepted: Callable[[Floats, np.ndarray], np.ndarray], x: Floats, step: Floats
) -> tuple[Floats, Floats]:
    """Return the ends of the interval around each x on which ``is_accepted(x, indices)`` holds."""
    indices = np.tile(np.arange(len(x)), 2)
    inside, steps = np.tile(x, 2), np.r_[-step, step]
    outside, pending = inside.copy(), np.flatnonzero(np.isfinite(inside))
    for _ in range(_MAX_EXPANSIONS):
        if not len(pending):
            break
        outside[pending] = inside[pending] + steps[pending]
        pending = pending[is_accepted(outside[pending], indices[pending])]
        inside[pending], steps = outside[pending], 1.5 * steps
    limits = _bisect_boundary(lambda middle: is_accepted(middle, indices), inside, outside)
    # A limit at the edge of a logarithm's or a power's domain is exactly 0.
    limits[(inside * outside < 0) & (abs(limits) < 1e-15 * abs(outside - inside))] = 0
    limits[pending] = np.copysign(np.inf, steps[pending])
    return limits[: len(x)], limits[len(x) :]


def _find_roots(
    function: Callable[[Floats], Floats], y: Floats, grid: Floats, values: Floats
) -> tuple[Floats, np.ndarray]:
    """Return the lowest root on the grid's monotone runs, and the number of runs that have one."""
    x, counts = np.full(len(y), np.nan), np.zeros(len(y), dtype=int)
    lower, upper, signs, jumps = (np.full(len(y), np.nan) for _ in range(4))
    differences = np.diff(values)
    directions = np.where(np.isfinite(differences), np.sign(differences), 0)
    breaks = np.r_[0, np.flatnonzero(np.diff(directions)) + 1, len(directions)]
    for start, end in pairwise(breaks if len(directions) else ()):
        rising, target = directions[start] * values[start : end + 1], directions[start] * y
        # Rounding splits a plateau into runs of no real height.
        if not rising[-1] - rising[0] > 1e-13 * abs(rising).min():
            continue
        is_reached = (target >= rising[0]) & (target <= rising[-1])
        is_new = is_reached & (counts == 0)
        index = start + np.searchsorted(rising, target[is_new]).clip(1)
        lower[is_new], upper[is_new] = grid[index - 1], grid[index]
        signs[is_new], jumps[is_new] = directions[start], abs(differences[index - 1])
        counts += is_reached
    if (found := counts > 0).any():
        target, sign = y[found], signs[found]
        roots = _bisect_boundary(
            lambda at: sign * (function(at) - target) <= 0, lower[found], upper[found]
        )
        # At a jump or a pole the bisection converges to a point that is not a root.
        is_root = abs(function(roots) - target) <= 1e-3 * jumps[found] + 1e-12 * abs(target)
        x[found] = np.where(is_root, roots, np.nan)
    return x, counts * np.isfinite(x)


def _extend_monotonically(function: Callable[[Floats], Floats], path: Floats) -> Floats:
    """Return ``path`` from its second x up to the first turning point, pole or undefined value."""
    differences = np.diff(function(path))
    direction = np.sign(differences[np.argmax(differences != 0)])
    continues = np.isfinite(differences) & (direction * differences >= 0)
    return path[1 : 1 + np.argmin(np.r_[continues, False])]


def _bisect_boundary(
    is_inside: Callable[[Floats], np.ndarray], inside: Floats, outside: Floats
) -> Floats:
    for _ in range(_BISECTION_COUNT):
        middle = (inside + outside) / 2
        mask = is_inside(middle)
        inside, outside = np.where(mask, middle, inside), np.where(mask, outside, middle)
    return inside
