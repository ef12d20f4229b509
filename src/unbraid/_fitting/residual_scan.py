"""Scans of all rows' residuals, for a narrow feature or a wave that a sample does not show."""

import math
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._engine.search.thresholds import SCAN_MARGIN


class Residuals(NamedTuple):
    """One curve's residuals, in order of x."""

    x: Floats
    weights: Floats  # the least-squares weights
    scores: Floats  # those weights times the residuals


def find_extreme_window(residuals: Residuals) -> tuple[slice, float]:
    """The rows whose sum has the largest squared z value, and that value, or 0 if by chance."""
    weights, scores, size = residuals.weights, residuals.scores, 1
    window, largest = slice(0, 0), 0.0
    while len(scores) > 2:
        # Each window is two adjacent blocks of ``size`` rows.
        weights, scores = weights[:-1] + weights[1:], scores[:-1] + scores[1:]
        squares = scores**2 / (weights + 1e-12 * weights.max() + 1e-300)
        if squares[index := int(squares.argmax())] > largest:
            window, largest = slice(index * size, (index + 2) * size), float(squares[index])
        weights, scores, size = weights[::2], scores[::2], 2 * size
    return window, _discard_chance(largest, len(residuals.x))


def find_strongest_frequency(residuals: Residuals) -> tuple[float, float]:
    """The angular frequency of the periodogram's peak, and its squared z value as above."""
    x, interval_count = residuals.x, 2 * (len(residuals.x) - 1)
    step = (x[-1] - x[0]) / interval_count
    if not step > 0:
        return 0.0, 0.0
    grid = np.bincount(np.rint((x - x[0]) / step).astype(int), residuals.scores)
    length = 2 ** math.ceil(math.log2(2 * interval_count))
    # The upper half is beyond the mean Nyquist frequency, and for even x it mirrors the lower.
    amplitudes = abs(
        np.fft.rfft(grid.astype(np.float32) / abs(grid).max(), length)[1 : length // 4]
    )
    index = int(amplitudes.argmax())
    square = 2 * (float(amplitudes[index]) * abs(grid).max()) ** 2 / residuals.weights.sum()
    return 2 * math.pi * (index + 1) / (length * step), _discard_chance(square, len(x))


def _discard_chance(squared_z: float, row_count: int) -> float:
    return squared_z if squared_z > 2 * math.log(row_count) + SCAN_MARGIN else 0.0
