"""The responsibilities of the training rows, by EM with known curves.

A first pass lets mixing weights and variances differ between bins of x. A second gives each curve
one interval of x, as the model file does. Arrays are (components, rows), with the outliers last.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._families.definitions import get_family
from unbraid._formula.expression import evaluate_expression

MIN_LOG_DENSITY = -300.0
_PRIOR_ROW_COUNT = 10  # the weight with which a variance shrinks to the pooled one
_TOLERANCE = 1e-5  # gain in log-likelihood per row
_MAX_ITERATIONS = 60
_RANGE_PASSES = 3
_MIN_OUTLIER_FRACTION = 0.005


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows in order of x. ``densities`` replace the Gaussian ones for another noise model."""

    x: Floats
    group: Integers  # from 0, with none skipped
    squares: Floats  # (curves, points) squared residuals, above 0 and finite
    outlier_density: Floats  # along y
    densities: Floats | None = None

    @cached_property
    def bin_starts(self) -> Integers:
        count = int(np.clip(np.sqrt(len(self.x)) / 4, 1, 32))
        starts = np.linspace(0, len(self.x), count, endpoint=False).astype(int)
        return np.unique(np.searchsorted(self.x, self.x[starts]))

    def sum_by_bin(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.bin_starts, axis=-1)

    def broadcast_bins(self, values: Floats) -> Floats:
        return np.repeat(values, np.diff(self.bin_starts, append=len(self.x)), axis=-1)

    def sum_by_group(self, values: Floats) -> Floats:
        return np.bincount(self.group, values).astype(float)

    def compute_densities(self, variance: Floats | float) -> Floats:
        if self.densities is not None:
            return np.vstack([self.densities, self.outlier_density])
        values = {"y": np.sqrt(self.squares), "mean": 0.0, "scale": np.sqrt(variance)}
        log_densities = evaluate_expression(get_family("gaussian").log_density, values)
        return np.vstack([np.exp(np.maximum(log_densities, MIN_LOG_DENSITY)), self.outlier_density])


class FirstPass(NamedTuple):
    rows: TrainingRows  # with the outlier density that was used
    responsibilities: Floats
    variance: Floats  # (curves, rows)
    mean_log_likelihood: float


def run_first_pass(data: TrainingRows) -> FirstPass:
    """Uniform outliers resemble the tails of large noise, and would bias the variance low. So the
    outlier component has half its density, unless it then still takes many rows.
    """
    result = _run_binned_em(replace(data, outlier_density=data.outlier_density / 2))
    has_outliers = result.responsibilities[-1].mean() >= _MIN_OUTLIER_FRACTION
    return _run_binned_em(data) if has_outliers else result


def _initialize_variance(data: TrainingRows) -> Floats:
    """An overestimate, from the rows that are nearest to each curve."""
    minimum = data.squares.min(axis=0)
    nearest = [minimum[row == minimum] for row in data.squares]
    return 4 * np.array([[np.median(own if len(own) else minimum)] for own in nearest])


def _run_binned_em(data: TrainingRows) -> FirstPass:
    curves, points = data.squares.shape
    row_weights = np.append(np.full(curves, 0.99 / curves), 0.01)[:, None]
    variance = _initialize_variance(data) * np.ones(points)
    group_factor, previous = np.ones(points), -np.inf
    for _ in range(_MAX_ITERATIONS):
        responsibilities, log_likelihood = _normalize_rows(
            row_weights * data.compute_densities(variance)
        )
        if abs(log_likelihood - previous) < _TOLERANCE:
            break
        previous = log_likelihood
        row_weights = fit_binned_weights(data, responsibilities)
        weighted = responsibilities[:-1] * data.squares
        along_x = _fit_binned_variance(
            data, weighted / group_factor, data.sum_by_bin(responsibilities[:-1])
        )
        spread = data.sum_by_group((weighted / along_x).sum(axis=0)) + _PRIOR_ROW_COUNT
        group_factor = (spread / (data.sum_by_group(1 - responsibilities[-1]) + _PRIOR_ROW_COUNT))[
            data.group
        ]
        variance = along_x * group_factor
    return FirstPass(data, responsibilities, variance, log_likelihood)


def fit_binned_weights(data: TrainingRows, responsibilities: Floats) -> Floats:
    """p(component | x), constant within each bin of x."""
    counts = data.sum_by_bin(responsibilities) + 1e-3
    return data.broadcast_bins(counts / counts.sum(axis=0))


def _fit_binned_variance(data: TrainingRows, weighted_squares: Floats, counts: Floats) -> Floats:
    sums = data.sum_by_bin(weighted_squares)
    # A curve with 2 rows or fewer takes the variance of the curve with the most.
    own = sums.sum(axis=1) / counts.sum(axis=1)
    pooled = np.where(counts.sum(axis=1) > 2, own, own[counts.sum(axis=1).argmax()])[:, None]
    return data.broadcast_bins((sums + _PRIOR_ROW_COUNT * pooled) / (counts + _PRIOR_ROW_COUNT))


def fit_interval_weights(data: TrainingRows, responsibilities: Floats, variance: Floats) -> Floats:
    """p(component | x) when each curve has one weight on one interval of x, and none elsewhere.

    Each interval maximises the likelihood of y given x. So a row that another component
    explains as well moves no limit, and x may have any distribution.
    """
    densities = data.compute_densities(variance)
    inside = np.ones(responsibilities.shape, dtype=bool)
    inside[:-1] = [_initialize_interval(data.x, row) for row in responsibilities[:-1]]
    weights = (responsibilities.sum(axis=1) + 0.1) / inside.sum(axis=1)
    for _ in range(_RANGE_PASSES):
        weights = _refit_weights(weights, inside, densities)
        for index, weight in enumerate(weights[:-1]):
            inside[index] = False
            other_density = weights @ (inside * densities)
            gain = np.log1p(weight * densities[index] / other_density)
            inside[index] = _find_best_interval(
                data.x, gain - np.log1p(weight / (weights @ inside))
            )
    return _normalize_rows(_refit_weights(weights, inside, densities)[:, None] * inside)[0]


def _initialize_interval(x: Floats, responsibilities: Floats) -> np.ndarray:
    """A slightly wide interval, from quantiles that are robust to a few misassigned rows."""
    cumulative = np.cumsum(responsibilities)
    low, high = x[np.searchsorted(cumulative, np.array([0.02, 0.98]) * cumulative[-1])]
    return np.abs(x - (low + high) / 2) <= 0.55 * (high - low)


def _refit_weights(weights: Floats, inside: np.ndarray, densities: Floats) -> Floats:
    """Scale each weight by its component's observed count over its expected count."""
    indicators, masked_densities = inside.astype(float), inside * densities
    for _ in range(10):
        responsibilities = weights * (masked_densities @ (1 / (weights @ masked_densities)))
        weights = (responsibilities + 0.01) / (indicators @ (1 / (weights @ indicators)))
    return weights


def _find_best_interval(x: Floats, gain: Floats) -> np.ndarray:
    """The run of rows with the highest total gain. Rows with equal x stay together."""
    cuts = np.flatnonzero(np.diff(x, prepend=-np.inf, append=np.inf))
    total = np.append(0, np.cumsum(gain))[cuts]
    stop = 1 + np.argmax(total[1:] - np.minimum.accumulate(total[:-1]))
    return (x >= x[cuts[np.argmin(total[:stop])]]) & (x <= x[cuts[stop] - 1])


def run_e_step(data: TrainingRows, row_weights: Floats, variance: Floats | float) -> Floats:
    return _normalize_rows(row_weights * data.compute_densities(variance))[0]


def fit_shared_variance(data: TrainingRows, row_weights: Floats, responsibilities: Floats) -> float:
    """The one variance that fits best, starting from those responsibilities."""
    variance = np.inf
    for _ in range(_MAX_ITERATIONS):
        previous = variance
        variance = float(np.vdot(responsibilities[:-1], data.squares) / responsibilities[:-1].sum())
        if abs(previous / variance - 1) < 1e-4:
            break
        responsibilities = run_e_step(data, row_weights, variance)
    return variance


def _normalize_rows(joint: Floats) -> tuple[Floats, float]:
    total = joint.sum(axis=0)
    return joint / total, float(np.log(total).mean())
