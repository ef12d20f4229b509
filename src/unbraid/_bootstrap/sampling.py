"""New responses from a fitted model, at the rows to which it was fitted."""

from dataclasses import replace

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._families.definitions import get_family
from unbraid._fitting.fit_input import FitInput
from unbraid._results import FitResult


class ResponseSampler:
    """``data`` has only rows that ``fit`` used, and no weights."""

    def __init__(self, fit: FitResult, data: FitInput) -> None:
        self._fit, self._data = fit, data
        _, self._x, self._values = fit.evaluate_curves(dict(zip(fit.x, data.x, strict=True)))
        subjects = data.subjects if data.subjects.size else np.arange(len(data.y))
        self._units = np.unique(subjects, return_inverse=True)[1]
        is_defined = self._average_by_unit(np.isfinite(self._values)) == 1
        shares = fit.mixing.compute_shares(self._average_by_unit(self._x), is_defined)
        self._cumulative_shares = shares.cumsum(axis=1)

    @np.errstate(all="ignore")
    def draw_data(self, rng: np.random.Generator) -> FitInput:
        data, cumulative = self._data, self._cumulative_shares
        thresholds = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
        labels = (cumulative > thresholds).argmax(axis=1)[self._units]
        is_outlier = labels == len(self._fit.curves)
        # An outlier's draw is discarded, but it needs a curve that is defined.
        labels = np.where(is_outlier, np.isfinite(self._values).argmax(axis=1), labels)
        y = np.where(is_outlier, self._draw_outliers(rng), self._draw_on_curves(labels, rng))
        x = data.x.copy()
        if data.x_error.size:  # The given x stands for the true one.
            x[0] += rng.normal(0, data.x_error)
        censored = np.zeros_like(data.censored)
        for side in (-1, 1) if data.censored.size else ():
            limits = _draw_censoring_limits(side * data.y, data.censored == side, rng)
            censored[side * y >= limits] = side
            y = side * np.minimum(side * y, limits)
        return replace(data, x=x, y=y, censored=censored)

    def _draw_on_curves(self, labels: Integers, rng: np.random.Generator) -> Floats:
        data, mixing = self._data, replace(self._fit.mixing, random_effect_count=0)
        trials = data.trials if data.trials.size else None
        y = mixing.draw_responses(self._x, self._values, labels, rng, trials)
        if data.y_error.size:
            mean = self._values[np.arange(len(y)), labels]
            y = mean + (y - mean) * data.y_error / mixing.typical_error
        if self._fit.mixing.random_effect_count:
            effects = {"slope_sd": 0.0, "correlation": 0.0} | self._fit.shape_parameters
            first, second = rng.normal(size=(2, len(self._cumulative_shares)))[:, self._units]
            correlation = np.clip(effects["correlation"], -1, 1)
            slope = correlation * first + np.sqrt(1 - correlation**2) * second
            y += effects["intercept_sd"] * first + effects["slope_sd"] * slope * data.x[0]
        return y

    def _draw_outliers(self, rng: np.random.Generator) -> Floats:
        data = self._data
        if data.trials.size:
            return np.floor(rng.uniform(0, data.trials + 1))
        is_discrete = get_family(self._fit.family).is_discrete
        y = rng.uniform(data.y.min(), data.y.max() + is_discrete, len(data.y))
        return np.floor(y) if is_discrete else y

    def _average_by_unit(self, matrix: np.ndarray) -> Floats:
        sums = np.column_stack([np.bincount(self._units, column) for column in matrix.T])
        return sums / np.bincount(self._units)[:, None]


def _draw_censoring_limits(y: Floats, is_censored: np.ndarray, rng: np.random.Generator) -> Floats:
    """Return each row's upper limit, which is infinite if it has none.

    A censored row's is known. Any other's is drawn from the Kaplan-Meier estimate of the limits'
    distribution, given that it exceeds the row's y. That is exact for one common limit.
    """
    limits, counts = np.unique(y[is_censored], return_counts=True)
    at_risk = counts + len(y) - np.searchsorted(np.sort(y), limits, "right")
    survival = np.append(1, np.cumprod(1 - counts / at_risk))
    thresholds = (1 - rng.random(len(y))) * survival[np.searchsorted(limits, y)]
    drawn = np.append(limits, np.inf)[np.searchsorted(-survival[1:], -thresholds, "right")]
    return np.where(is_censored, y, drawn)
