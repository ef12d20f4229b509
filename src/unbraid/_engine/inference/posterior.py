"""Posterior means, standard deviations and intervals, averaged over the competing modes."""

import math

from unbraid._core.levels import INDEX_OF_95, INTERVAL_Z_VALUES
from unbraid._engine.inference.covariance import find_covariance
from unbraid._engine.inference.curvature import is_near_bound, is_nonquadratic
from unbraid._engine.inference.integration import (
    GAUSSIAN_DRAW_COUNT,
    compute_weighted_covariance,
    compute_weighted_mean,
    draw_posterior,
    draw_truncated_gaussian,
)
from unbraid._engine.inference.intervals import LEVELS
from unbraid._engine.optimize.em import restore_and_evaluate
from unbraid._engine.optimize.least_squares import wrap_phase
from unbraid._engine.optimize.newton import add_all_unknowns, compute_score_and_information
from unbraid._engine.optimize.residual_checks import compute_moments
from unbraid._engine.optimize.unknowns import add_block_unknowns
from unbraid._engine.records.constants import POOL, POORLY_SAMPLED
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.state import get_saved_criterion
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.canonical import make_canonical
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import get_scalar_view, length
from unbraid._jit.records import LANES, SimdArray, Vector

# A mode whose criterion is further below the best has a negligible weight.
_MAX_MODE_GAP = 6.0
_NEGLIGIBLE_BOUND_DISTANCE = 3.2  # standard deviations, beyond which a bound makes no difference
_TAIL_PROBABILITIES = tuple(math.erfc(score / math.sqrt(2)) / 2 for score in INTERVAL_Z_VALUES)


@kernel
def compute_posterior_means(work: Workspace, output: EngineOutput, group: int) -> None:
    """Replace the best fit's estimates, where the posterior is not the Gaussian around it."""
    model, mode_count = work.model, 1
    block_count, has_competitors = 1 if model.has_ties else model.curve_count, False
    for row in range(POOL, POOL + work.search.pool_count):
        has_competitors |= _is_plausible(work, row)
    _draw_from_mode(work, 0, has_competitors)
    work.posterior.mode_weights[0] += work.search.best_criterion
    for slot in range(model.parameter_count):
        output.parameter_flags[group, slot] |= (
            work.uncertainty.parameter_flags[slot] & POORLY_SAMPLED
        )
    for row in range(POOL, POOL + work.search.pool_count):
        if _is_plausible(work, row):
            restore_and_evaluate(work, row)
            make_canonical(work)
            for k in range(model.curve_count):
                compute_moments(work, k)
            compute_score_and_information(work)
            find_covariance(work, add_all_unknowns(work))
            _draw_from_mode(work, mode_count, True)
            work.posterior.mode_weights[mode_count] += get_saved_criterion(work, row)
            mode_count += 1
    _weight_modes(work, block_count, mode_count)
    for index in range(block_count):
        block = model.curve_count if model.has_ties else index
        count = work.posterior.draw_starts[index, mode_count]
        for a in range(model.block_sizes[block] if count else 0):
            _summarize_draws(
                work,
                output,
                group,
                model.parameter_indices[block, a],
                work.posterior.draw_weights[index],
                count,
            )


@kernel
def compute_truncated_gaussian_means(work: Workspace, output: EngineOutput) -> None:
    """With very many rows, the posterior is a Gaussian truncated at the bounds."""
    model, weights = work.model, work.posterior.draw_weights[0]
    for index in range(1 if model.has_ties else model.curve_count):
        block = model.curve_count if model.has_ties else index
        if is_near_bound(work, block, _NEGLIGIBLE_BOUND_DISTANCE):
            add_block_unknowns(work, block, model.block_sizes[block])
            draw_truncated_gaussian(work, block, 1.0, weights, 0)
            for a in range(model.block_sizes[block]):
                _summarize_draws(
                    work, output, 0, model.parameter_indices[block, a], weights, GAUSSIAN_DRAW_COUNT
                )


@kernel
def _is_plausible(work: Workspace, row: int) -> bool:
    return 0.05 < work.search.best_criterion - get_saved_criterion(work, row) < _MAX_MODE_GAP


@kernel
def _draw_from_mode(work: Workspace, mode: int, is_required: bool) -> None:
    model = work.model
    work.posterior.mode_weights[mode] = 0.0
    for index in range(1 if model.has_ties else model.curve_count):
        block = model.curve_count if model.has_ties else index
        at = work.posterior.draw_starts[index, mode]
        count = 0
        is_curved = is_nonquadratic(work, block)
        if is_required or is_curved or is_near_bound(work, block, _NEGLIGIBLE_BOUND_DISTANCE):
            count, evidence = draw_posterior(
                work, block, is_curved, work.posterior.draw_weights[index], at
            )
            work.posterior.mode_weights[mode] += evidence
        work.posterior.draw_starts[index, mode + 1] = at + count


@kernel
def _weight_modes(work: Workspace, block_count: int, mode_count: int) -> None:
    weights, largest, total = work.posterior.mode_weights, -math.inf, 0.0
    for mode in range(mode_count):
        largest = max(largest, weights[mode])
    for mode in range(mode_count):
        weights[mode] = math.exp(weights[mode] - largest)
        total += weights[mode]
    for index in range(block_count if mode_count > 1 else 0):
        for mode in range(mode_count):
            for i in range(
                work.posterior.draw_starts[index, mode],
                work.posterior.draw_starts[index, mode + 1],
                LANES,
            ):
                work.posterior.draw_weights[index, i] *= weights[mode] / total


@kernel
def _summarize_draws(
    work: Workspace, output: EngineOutput, group: int, index: int, weights: SimdArray, count: int
) -> None:
    draws, limits = work.posterior.draws[index], output.limits[group, index]
    mean = compute_weighted_mean(weights, draws, 0, count)
    sd = math.sqrt(compute_weighted_covariance(weights, draws, mean, draws, mean, 0, count))
    bounds = work.model.extended_bounds[index]
    _find_quantiles(
        work,
        draws,
        weights,
        count,
        max(mean - 5 * sd, bounds[0]),
        min(mean + 5 * sd, bounds[1]),
        limits,
    )
    phase_shift = wrap_phase(work, index, mean) - mean if bounds[0] == -math.inf else 0.0
    for level in range(2 * LEVELS):
        limits[level] = min(max(limits[level], bounds[0]), bounds[1]) + phase_shift
    output.estimate[group, index], output.sd[group, index] = mean + phase_shift, sd
    if length(output.draws):
        _resample_draws(
            get_scalar_view(draws), get_scalar_view(weights), count, output.draws[index]
        )


@kernel
def _find_quantiles(
    work: Workspace,
    draws: SimdArray,
    weights: SimdArray,
    count: int,
    low: float,
    high: float,
    limits: Vector,
) -> None:
    """From a histogram, which needs no sorting. Limits beyond 95% are
    extrapolated.
    """
    histogram, bins = work.posterior.histogram, length(work.posterior.histogram)
    for b in range(bins):
        histogram[b] = 0.0
    scale = bins / (high - low) if high > low else 0.0
    for i in range(count):
        b = int(min(max((get_scalar_view(draws)[i] - low) * scale, 0.0), bins - 1.0))
        histogram[b] += get_scalar_view(weights)[i]
    for side in range(2):
        cumulative, b = 0.0, 0
        for level in range(INDEX_OF_95, -1, -1):
            while (
                b < bins - 1
                and cumulative + histogram[bins - 1 - b if side else b] < _TAIL_PROBABILITIES[level]
            ):
                cumulative, b = cumulative + histogram[bins - 1 - b if side else b], b + 1
            grid_level = (
                b
                + (_TAIL_PROBABILITIES[level] - cumulative) / histogram[bins - 1 - b if side else b]
            ) / bins
            limits[LEVELS * side + level] = (
                high - grid_level * (high - low) if side else low + grid_level * (high - low)
            )
        outer, inner = limits[LEVELS * side + INDEX_OF_95], limits[LEVELS * side + INDEX_OF_95 - 1]
        slope = (outer - inner) / (
            INTERVAL_Z_VALUES[INDEX_OF_95] - INTERVAL_Z_VALUES[INDEX_OF_95 - 1]
        )
        for level in range(INDEX_OF_95 + 1, LEVELS):
            limits[LEVELS * side + level] = outer + slope * (
                INTERVAL_Z_VALUES[level] - INTERVAL_Z_VALUES[INDEX_OF_95]
            )


@kernel
def _resample_draws(draws: Vector, weights: Vector, count: int, out: Vector) -> None:
    i, cumulative = 0, weights[0]
    for t in range(length(out)):
        while i < count - 1 and cumulative < (t + 0.5) / length(out):
            i += 1
            cumulative += weights[i]
        out[t] = draws[i]
