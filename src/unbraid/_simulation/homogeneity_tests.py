"""The simplest noise and shares that the training points support."""

import numpy as np

from unbraid._core.columns import Floats
from unbraid._simulation.responsibilities import TrainingRows

# With enough points any difference is significant. These are the smallest that matter, as
# chi-square per row: about 3% in the noise, and 10% in the shares along x.
_MIN_VARIANCE_EFFECT = 0.002
_MIN_WEIGHT_EFFECT = 0.01


def choose_variance_model(data: TrainingRows, responsibilities: Floats) -> str:
    """One of "varying", "separate", "shared" (in a group, but not between groups) or "known"."""
    counts, weighted = responsibilities[:-1], responsibilities[:-1] * data.squares
    if _do_variances_differ(data.sum_by_bin(weighted), data.sum_by_bin(counts)):
        return "varying"
    if _do_variances_differ(weighted.sum(axis=1), counts.sum(axis=1)):
        return "separate"
    if _do_variances_differ(
        data.sum_by_group(weighted.sum(axis=0)), data.sum_by_group(counts.sum(axis=0))
    ):
        return "shared"
    return "known"


def do_weights_vary(data: TrainingRows, responsibilities: Floats, row_weights: Floats) -> bool:
    observed, expected = data.sum_by_bin(responsibilities[:-1]), data.sum_by_bin(row_weights[:-1])
    expected *= observed.sum(axis=0) / np.maximum(expected.sum(axis=0), 1e-300)  # no outliers
    return _do_counts_differ(observed, expected, _MIN_WEIGHT_EFFECT)


def choose_shares(data: TrainingRows, responsibilities: Floats) -> str | tuple[float, ...]:
    """The shares themselves, "equal", or "constant" where each group has its own."""
    counts = np.array([data.sum_by_group(row) for row in responsibilities[:-1]])
    totals = counts.sum(axis=1, keepdims=True)
    if _do_counts_differ(counts, totals / totals.sum() * counts.sum(axis=0)):
        return "constant"
    if not _do_counts_differ(totals, np.full_like(totals, totals.mean())):
        return "equal"
    shares = [float(f"{share:.3g}") for share in totals.ravel() / totals.sum()]
    largest = int(totals.argmax())
    shares[largest] = round(shares[largest] + 1 - sum(shares), 12)
    return tuple(shares)


def find_serial_correlation(
    data: TrainingRows, responsibilities: Floats, signs: Floats
) -> np.ndarray:
    """For each curve, whether the signs of adjacent residuals are strongly correlated."""
    labels = responsibilities[:-1].argmax(axis=0)
    series = data.group * len(responsibilities) + labels
    order = np.argsort(series, kind="stable")
    side = signs[labels[order], order]
    paired = np.diff(series[order]) == 0
    pairs, agreement = (
        np.bincount(labels[order][1:], paired * values, len(signs))
        for values in (1, side[1:] * side[:-1])
    )
    return agreement > 0.25 * pairs + 4 * np.sqrt(pairs)


def _do_variances_differ(sums: Floats, counts: Floats) -> bool:
    """Bartlett's statistic, for the cells along the last axis."""
    counts, used = counts + 1e-300, counts > 1
    pooled = sums.sum(axis=-1, keepdims=True) / counts.sum(axis=-1, keepdims=True)
    ratio = (sums / counts / pooled)[used]
    chi_square = counts[used] @ (ratio - 1 - np.log(ratio))
    return _is_significant(float(chi_square - _MIN_VARIANCE_EFFECT * counts.sum()), int(used.sum()))


def _do_counts_differ(observed: Floats, expected: Floats, minimum: float = 0) -> bool:
    """Pearson's statistic, for (components, cells) counts whose total in each cell is given."""
    chi_square = np.sum((observed - expected) ** 2 / np.maximum(expected, 1))
    degrees_of_freedom = np.maximum((expected > 0).sum(axis=0) - 1, 0).sum()
    return _is_significant(chi_square - minimum * observed.sum(), degrees_of_freedom)


def _is_significant(chi_square: float, degrees_of_freedom: float) -> bool:
    # Wider than the textbook limit, because soft assignment inflates these statistics.
    return bool(chi_square > 1.5 * degrees_of_freedom + 6 * np.sqrt(2 * max(degrees_of_freedom, 1)))
