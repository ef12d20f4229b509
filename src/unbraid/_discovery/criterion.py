"""The criterion that compares candidates: the engine's, with penalties for the curves.

Penalties are in units of log-likelihood. A score is minus twice the penalized log-likelihood.
"""

import math
from itertools import permutations

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.levels import EXTRA_COMPLEXITY_PENALTY
from unbraid._engine.records.constants import ASSIGNMENT_COUNT, COUNT, SERIAL_SUM, SERIAL_VARIANCE
from unbraid._engine.records.job import EngineOutput
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.state import split_state
from unbraid._formula.roles import FREQUENCY, LOCATION

# The search tries so many values of these parameters that each counts as this many more.
_EXTRA_FREQUENCY_COUNT, _EXTRA_LOCATION_COUNT = 2, 1
_MIN_SPARE_ROWS = 0.1  # keeps the correction finite for a curve that interpolates its rows
_STRAIGHT_TYPES = ("constant", "line")
_CURVATURE_PENALTY = 0.75  # gives a near tie to a straight line
_SPLINE_PENALTY = 5.0  # for its smoothing parameter, and so that a formula wins a near tie
# A spline's marginal likelihood falls by about this for each effective parameter beyond a line's
# two, whatever the row count, since their prior is fitted to the data.
_SPLINE_PARAMETER_PENALTY = 2.0
_MIXED_TYPE_PENALTY = math.log(12)  # the cost of choosing one more type among about 12
# What a uniform density gains over a Gaussian on uniform noise. It is charged for each row by
# which outliers outnumber the rest, so that curves through a few rows cannot claim that gain.
_OUTLIER_MAJORITY_COST = math.log(math.pi * math.e / 6) / 2

# The repulsive prior costs (_UNIT_COST_DISTANCE / distance)^4 for each row of a curve, where the
# distance to larger curves is in standard deviations. At 3 that is a third of what two Gaussian
# curves gain over one with flat noise. At 1 it exceeds what a misspecified family loses.
_UNIT_COST_DISTANCE = 0.9
_MAX_DISTANCE = 4.0  # of one row, so that a few distant rows do not separate coincident curves
_MIN_DISTANCE = 0.5  # keeps the cost finite
# Where the residuals show a pattern, the formulas are approximate, and the noise understates their
# error. Distances then allow for an error of up to this fraction of the spread of y.
_MAX_RESOLUTION = 0.01
_MIN_PATTERN_Z, _FULL_PATTERN_Z = 2.5, 5.0  # of the serial correlation
# Noise that is below that fraction, and below this one of the typical noise, earns no credit.
_MIN_RELATIVE_NOISE = 0.2
_MAX_GROSS_ERROR_SHARE = 0.1
MIN_LACK_OF_FIT = 1.5  # chance almost never gives this

# Gross errors form wide bands beside a curve. A curve that is parallel to a larger one and wider
# costs up to this for each row, less as its share grows, and nothing from _MAX_BAND_SHARE on.
_MAX_BAND_COST, _MAX_BAND_SHARE = 2.0, 0.3

# Two curves that join end to end cost this for each row of the smaller one. The cost falls quickly
# as their x-ranges overlap, and with their distance in standard deviations at the junction.
_MAX_SEGMENT_COST, _JUNCTION_DISTANCE = 0.35, 3.0


def compute_scores(compiled: CompiledModel, output: EngineOutput) -> Floats:
    """Return each group's score, without the priors on the curves' positions."""
    arrays, state = compiled.arrays, split_state(compiled.arrays, output.state)
    outlier_counts = output.residual_statistics[:, -1, COUNT]
    formulas = [curve.formula for curve in compiled.model.curves]
    parameter_count = (
        arrays.parameter_count
        - arrays.block_sizes[:-1]
        @ arrays.is_smooth[: arrays.curve_count]  # in the engine's criterion
        + _EXTRA_FREQUENCY_COUNT * np.count_nonzero(arrays.role == FREQUENCY)
        + _EXTRA_LOCATION_COUNT * np.count_nonzero(arrays.role == LOCATION)
    )
    penalty = (
        (state.objective - state.criterion)
        + (parameter_count + _count_small_curve_parameters(compiled, output))
        * output.parameter_penalty
        + EXTRA_COMPLEXITY_PENALTY * len(formulas)
        + _CURVATURE_PENALTY * sum(formula not in _STRAIGHT_TYPES for formula in formulas)
        + _compute_spline_adjustment(compiled, output)
        + _OUTLIER_MAJORITY_COST * np.maximum(2 * outlier_counts - output.total_weight, 0)
        + _MIXED_TYPE_PENALTY * (len(set(formulas)) - 1)
    )
    return 2 * (penalty - output.log_likelihood)


def _compute_spline_adjustment(compiled: CompiledModel, output: EngineOutput) -> Floats:
    """The engine charges BIC's penalty for each of a spline's effective parameters."""
    is_smooth = compiled.arrays.is_smooth[: compiled.arrays.curve_count]
    penalized_counts = (output.effective_parameter_counts[:, :-1] - 2) @ is_smooth
    excess = np.maximum(output.parameter_penalty - _SPLINE_PARAMETER_PENALTY, 0)
    return _SPLINE_PENALTY * is_smooth.sum() - excess * penalized_counts


def _count_small_curve_parameters(compiled: CompiledModel, output: EngineOutput) -> Floats | float:
    """The small-sample correction of AICc for each curve's own rows, in parameters.

    The search finds the few rows that line up best. The engine corrects only for the total.
    """
    if compiled.arrays.curve_count == 1:
        return 0.0
    sizes = output.effective_parameter_counts[:, :-1]
    counts = output.residual_statistics[:, :-1, COUNT]
    return (sizes * (sizes + 1) / np.maximum(counts - sizes - 1, _MIN_SPARE_ROWS)).sum(axis=1)


@np.errstate(all="ignore")
def compute_redundancy_score(output: EngineOutput, values: Floats, sd: Floats) -> float:
    """The priors against curves that only describe the noise of a larger one.

    Such a curve gains in proportion to its row count, so BIC would accept it in enough data, and
    the priors grow in the same proportion. ``values`` and ``sd`` are (rows, curves).
    """
    statistics, penalty = output.residual_statistics[0, :-1], 0.0
    by_size: Integers = np.argsort(-statistics[:, COUNT], kind="stable")
    for rank, k in enumerate(by_size[1:], 1):
        rows, larger = np.flatnonzero(output.labels == k), by_size[:rank]
        if not len(rows):  # Larger curves are more probable at every row.
            rows = np.flatnonzero(output.labels >= -1)
        gaps = values[rows][:, larger] - values[rows, k, None]
        own_sd, other_sd = sd[rows, k, None], sd[rows][:, larger]
        distances = np.nan_to_num(gaps / np.hypot(own_sd, other_sd) * math.sqrt(2), nan=1e100)
        nearest = np.arange(len(rows)), abs(distances).argmin(axis=1)
        share = statistics[k, COUNT] / output.total_weight[0]
        cost = _compute_repulsion_cost(distances[nearest])
        for other in larger:  # The larger curve is the redundant one if this one covers its rows.
            at = output.labels == other
            reverse = (values[at, k] - values[at, other]) / sd[at, other]
            cost = max(cost, _compute_repulsion_cost(reverse) if at.any() else 0.0)
        cost += _compute_band_cost(distances[nearest], (own_sd / other_sd)[nearest], share)
        penalty += statistics[k, ASSIGNMENT_COUNT] * cost
    return 2 * float(penalty)


def _compute_repulsion_cost(distances: Floats) -> float:
    mean_square = np.fmin(distances**2, _MAX_DISTANCE**2).mean()
    return float(_UNIT_COST_DISTANCE**4 / max(mean_square, _MIN_DISTANCE**2) ** 2)


def _compute_band_cost(distances: Floats, sd_ratios: Floats, share: float) -> float:
    """Each factor is between 0 and 1."""
    parallelism = distances.mean() ** 2 / np.mean(distances**2)
    width = np.clip(np.log(sd_ratios).mean(), 0, 1)
    rarity = max(0, 1 - share / _MAX_BAND_SHARE)
    return float(np.nan_to_num(_MAX_BAND_COST * parallelism * width * rarity))


@np.errstate(all="ignore")
def compute_segment_score(labels: Integers, x: Floats, values: Floats, sd: Floats) -> float:
    """The prior against a curve that starts where another ends, as two segments of one would."""
    own_x = [np.sort(x[labels == k]) for k in range(values.shape[1])]
    penalty = 0.0
    for (j, left), (k, right) in permutations(enumerate(own_x), 2):
        if len(left) and len(right) and left[0] < right[0] and left[-1] < right[-1]:
            shared = min(len(left) - left.searchsorted(right[0]), right.searchsorted(left[-1]))
            row_count = min(len(left), len(right))
            row = np.nanargmin(abs(x - (left[-1] + right[0]) / 2))
            distance = (values[row, j] - values[row, k]) / sd[row, [j, k]].max()
            closeness = np.nan_to_num(np.exp(-((distance / _JUNCTION_DISTANCE) ** 2)))
            penalty += _MAX_SEGMENT_COST * row_count * (1 - shared / row_count) ** 6 * closeness
    return 2 * float(penalty)


@np.errstate(all="ignore")
def compute_resolution(output: EngineOutput, y: Floats) -> float:
    """The error of a fit's formulas, within which an added curve is not a different one."""
    totals = output.residual_statistics[0, :-1].sum(axis=0)
    z = totals[SERIAL_SUM] / np.sqrt(totals[SERIAL_VARIANCE])
    if not z > _MIN_PATTERN_Z:
        return 0.0
    fraction = np.interp(z, [_MIN_PATTERN_Z, _FULL_PATTERN_Z], [0, 1])
    return float(fraction * compute_max_resolution(y[output.labels >= 0]))


@np.errstate(all="ignore")
def compute_fine_structure_score(output: EngineOutput, y: Floats, sd: Floats) -> float:
    """Remove the gain from noise far below the typical noise, as in a run of exact zeros."""
    labels = output.labels
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        return 0.0
    own_sd = sd[rows, labels[rows]]
    typical_variance = np.nanmean(own_sd**2)
    if output.lack_of_fit[0] > MIN_LACK_OF_FIT:  # Many outliers are then noise that was left out.
        excess = max(np.mean(labels == -1) - _MAX_GROSS_ERROR_SHARE, 0)
        typical_variance += excess / (12 * output.outlier_density[0] ** 2)
    typical_sd = np.sqrt(typical_variance)
    floor = min(compute_max_resolution(y[labels >= -1]), _MIN_RELATIVE_NOISE * typical_sd)
    return 2 * float(np.log(floor / own_sd[(own_sd > 0) & (own_sd < floor)]).sum())


def compute_max_resolution(y: Floats) -> float:
    return _MAX_RESOLUTION * float(np.ptp(np.quantile(y, [0.15, 0.85]))) if len(y) else 0.0
