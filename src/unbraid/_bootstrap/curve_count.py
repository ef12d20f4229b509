"""The likelihood ratio of k + 1 curves to k, and its distribution under the fit of k."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid._bootstrap.sampling import ResponseSampler
from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._core.threads import map_parallel
from unbraid._display.numbers import format_count
from unbraid._fitting.fit_input import FitInput
from unbraid._public import Fit

# Statistics closer than this are equal but for the convergence of the fits.
_TIE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class CurveCountTest:
    """A small ``p_value`` is evidence for more than ``k`` curves."""

    statistic: float  # twice the gain in log-likelihood from one more curve, and at least 0
    null_statistics: Floats  # of the replicates; NaN where one could not be fitted
    simpler: Fit  # of k curves, from which the replicates were drawn
    fuller: Fit  # of k + 1 curves

    @property
    def k(self) -> int:
        return len(self.simpler.curves)

    @property
    def replicates(self) -> int:
        """The number that could be fitted."""
        return int(np.isfinite(self.null_statistics).sum())

    @property
    def p_value(self) -> float:
        """The observed data count as one more replicate, so this is never 0."""
        count = (self.null_statistics >= self.statistic - _TIE_TOLERANCE).sum()
        return float((count + 1) / (self.replicates + 1))

    def summary(self) -> str:
        is_minimum = self.p_value == 1 / (self.replicates + 1)
        return (
            f"Bootstrap test of {format_count(self.k, 'curve')} against {self.k + 1}: "
            f"likelihood-ratio statistic {self.statistic:.2f}, p = {self.p_value:.3g}"
            f"{', the lowest possible' * is_minimum} "
            f"with {format_count(self.replicates, 'replicate')}."
        )

    def __repr__(self) -> str:
        return self.summary()


def run_curve_count_test(
    simpler: Fit,
    fuller: Fit,
    data: FitInput,
    compute_gain: Callable[[FitInput], float],
    seeds: list[np.random.SeedSequence],
    worker_count: int,
    progress: Callable[[int, int], None] | None,
) -> CurveCountTest:
    """``compute_gain`` must repeat the searches that gave ``simpler`` and ``fuller``."""
    sampler = ResponseSampler(simpler, _expand_weights(data, simpler.dropped))
    statistics = np.empty(len(seeds))
    replicate = partial(_run_replicate, sampler, compute_gain)
    for index, statistic in enumerate(map_parallel(replicate, seeds, worker_count)):
        statistics[index] = statistic
        if progress:
            progress(index + 1, len(seeds))
    statistic = _convert_gain(fuller.log_likelihood - simpler.log_likelihood)
    return CurveCountTest(statistic, statistics, simpler, fuller)


def _run_replicate(
    sampler: ResponseSampler,
    compute_gain: Callable[[FitInput], float],
    seed: np.random.SeedSequence,
) -> float:
    return _convert_gain(compute_gain(sampler.draw_data(np.random.default_rng(seed))))


def _convert_gain(gain: float) -> float:
    return float(np.maximum(2 * gain, 0))


def _expand_weights(data: FitInput, dropped: np.ndarray) -> FitInput:
    """Each repeat of a row is an observation, and gets its own draw."""
    counts = data.weights.copy() if data.weights.size else np.ones(len(data.y))
    counts[dropped] = 0
    if (counts % 1).any():
        raise InputError(
            "bootstrap_curve_count draws a new y for each repeat of a row, so weights must be "
            "integers. For unequal precision, use y_error."
        )
    rows = np.arange(len(counts)).repeat(counts.astype(int))
    return replace(data, weights=np.zeros(0)).take(rows)
