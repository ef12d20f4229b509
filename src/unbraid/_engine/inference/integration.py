"""Weighted draws from one parameter block's posterior, with a uniform prior on its bounds.

The likelihood is the block's weighted least squares, tempered by the observed information
fraction. Given the nonlinear parameters it is Gaussian in the rest, so those are drawn from a
truncated Gaussian at each of a set of nodes, and the nodes go where the mass is.
"""

import math

from unbraid._core.levels import MARGIN_DENSITY
from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.linear_algebra import factorize_ldl, substitute_forward
from unbraid._engine.optimize.least_squares import build_normal_equations
from unbraid._engine.records.constants import BEFORE_SCAN, MAX_DRAW_COUNT, POORLY_SAMPLED
from unbraid._engine.records.state import load_block, save_block
from unbraid._engine.records.workspace import Workspace
from unbraid._formula.tape import SOLVABLE_DERIVATIVES
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.elementary import exp, log
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, SimdArray
from unbraid._jit.simd import SimdFloat, broadcast, maximum, minimum, sum_lanes

GAUSSIAN_DRAW_COUNT = 256


@kernel
def draw_posterior(
    work: Workspace, block: int, is_curved: bool, weights: SimdArray, at: int
) -> tuple[int, float]:
    """Write draws from ``at`` on, with weights that sum to 1. Returns their count and log
    evidence.
    """
    model, nonlinear = work.model, work.model.block_sizes[block] - work.model.linear_counts[block]
    degrees_of_freedom = work.uncertainty.degrees_of_freedom[block]
    # Student's t has a variance of freedom/(freedom - 2).
    information_fraction = work.uncertainty.information_fraction[block] / min(
        max(work.uncertainty.dispersion[block], 1e-6), 1e6
    )
    information_fraction *= max(1 - 2 / degrees_of_freedom, 0.2) if degrees_of_freedom > 0 else 0.2
    at_optimum, count = build_normal_equations(work, block, model.block_sizes), GAUSSIAN_DRAW_COUNT
    evidence, effective_sample_size = draw_truncated_gaussian(
        work, block, information_fraction, weights, at
    )
    nodes = min(16 << nonlinear, MAX_DRAW_COUNT // LANES)
    for attempt in range(5 * is_curved):
        _draw_nodes(
            work, block, weights, at, count, nodes, 1 / effective_sample_size if attempt else 0.0
        )
        count = nodes * LANES
        for node in range(nodes):
            _draw_at_node(
                work, block, node, information_fraction, at_optimum, weights, at + node * LANES
            )
        evidence, effective_sample_size = _normalize_weights(weights, at, count)
        effective_sample_size /= LANES
        if effective_sample_size > nodes / (2 + nonlinear):
            break
        nodes = min(nodes << attempt % 2, MAX_DRAW_COUNT // LANES)
    load_block(work, block, BEFORE_SCAN)
    for a in range(model.block_sizes[block] if not effective_sample_size > 4 else 0):
        work.uncertainty.parameter_flags[model.parameter_indices[block, a]] |= POORLY_SAMPLED
    return count, evidence


@kernel
def draw_truncated_gaussian(
    work: Workspace, block: int, information_fraction: float, weights: SimdArray, at: int
) -> tuple[float, float]:
    """Draw from the Gaussian of the block's current equations, truncated at the bounds."""
    save_block(work, block, BEFORE_SCAN)
    for i in range(at, at + GAUSSIAN_DRAW_COUNT, LANES):
        weights[i] = 0.0
    _draw_gaussian(
        work,
        work.model.block_sizes[block],
        information_fraction,
        weights,
        at,
        GAUSSIAN_DRAW_COUNT,
        GAUSSIAN_DRAW_COUNT,
    )
    return _normalize_weights(weights, at, GAUSSIAN_DRAW_COUNT)


@kernel
def _normalize_weights(weights: SimdArray, at: int, count: int) -> tuple[float, float]:
    """Turn log weights into weights. Returns the log of their mean, and their effective number."""
    largest = -1e300
    for i in range(at, at + count):
        largest = max(largest, get_scalar_view(weights)[i])
    total = squares = broadcast(0.0)
    for i in range(at, at + count, LANES):
        weights[i] = weight = exp(maximum(weights[i] - largest, -100.0))
        total, squares = total + weight, squares + weight * weight
    weight_sum = sum_lanes(total)
    for i in range(at, at + count, LANES):
        weights[i] *= 1 / weight_sum
    return largest + math.log(weight_sum / count), weight_sum * weight_sum / sum_lanes(squares)


@inline_kernel
def _compute_logistic(value: SimdFloat) -> SimdFloat:
    return 1.0 / (1.0 + exp(minimum(-value, 100.0)))


@kernel
def _draw_parameter(
    work: Workspace,
    index: int,
    center: SimdFloat,
    sd: float,
    fraction: SimdFloat,
    out: SimdArray,
    i: int,
) -> SimdFloat:
    """Draw from a logistic density times the prior. Returns the log of the prior over that
    density.
    """
    nominal_bounds, bounds = work.model.nominal_bounds[index], work.model.extended_bounds[index]
    low, high, inner_low, inner_high = bounds[0], bounds[1], nominal_bounds[0], nominal_bounds[1]
    if low == -math.inf:  # an unbounded phase
        middle = work.solution.states[BEFORE_SCAN, index]
        half = math.pi / abs(work.model.argument_coefficient[index])
        low = inner_low = middle - half
        high = inner_high = middle + half
    clipped_center = minimum(maximum(center, low), high)
    # Beyond a bound, a Gaussian falls off ever more steeply.
    rate = (1.7 + abs(center - clipped_center) * (1 / sd)) * (1 / sd)
    start = _compute_logistic((low - clipped_center) * rate)
    end = _compute_logistic((high - clipped_center) * rate)
    inner_start, inner_end = start, end
    if low < inner_low or inner_high < high:
        inner_start = _compute_logistic((inner_low - clipped_center) * rate)
        inner_end = _compute_logistic((inner_high - clipped_center) * rate)
    below, inside = (inner_start - start) * MARGIN_DENSITY, inner_end - inner_start
    total = below + inside + (end - inner_end) * MARGIN_DENSITY
    mass = fraction * total
    within = minimum(maximum(mass - below, 0.0), inside)
    quantile = start + within + (mass - within) * (1 / MARGIN_DENSITY)
    quantile = minimum(maximum(quantile, 1e-15), 1 - 1e-15)
    out[i] = minimum(maximum(clipped_center + log(quantile / (1.0 - quantile)) / rate, low), high)
    return log(total / (rate * quantile * (1.0 - quantile)))


@kernel
def _draw_gaussian(
    work: Workspace,
    size: int,
    information_fraction: float,
    weights: SimdArray,
    at: int,
    count: int,
    strata: int,
) -> None:
    """Draw each unknown given the later ones, and add to the log weights."""
    unknowns, theta, draws = work.system.indices, work.solution.theta, work.posterior.draws
    _sort_by_confinement(work, size)
    for a in range(size):
        nominal_bounds = work.model.nominal_bounds[unknowns[a]]
        work.system.information[unknowns[a], unknowns[a]] *= 1 + 1e-12
        work.system.information[unknowns[a], unknowns[a]] += (
            1e-4 / (nominal_bounds[1] - nominal_bounds[0]) ** 2 / information_fraction
        )
    factorize_ldl(work.system, size, size)
    for a in range(size):
        work.system.direction[a] = work.system.gradient[unknowns[a]]
    gain = information_fraction * substitute_forward(work.system, size) / 2
    for i in range(at, at + count, LANES):
        weights[i] += gain
    for a in range(size - 1, -1, -1):
        index, variance = unknowns[a], work.system.inverse_pivots[a] / information_fraction
        for i in range(at, at + count, LANES):
            center = broadcast(theta[index] + work.system.direction[a])
            for b in range(a + 1, size):
                center -= (draws[unknowns[b], i] - theta[unknowns[b]]) * work.system.ldl_factor[
                    b, a
                ]
            fraction = work.posterior.kronecker_sequence[size - a, i % MAX_DRAW_COUNT]
            if strata and a == size - 1:
                fraction = work.posterior.kronecker_sequence[0, i - at] * (1 / strata)
            factor = _draw_parameter(
                work, index, center, math.sqrt(variance), fraction, draws[index], i
            )
            distance = draws[index, i] - center
            weights[i] += factor - distance * distance * (0.5 / variance)


@kernel
def _sort_by_confinement(work: Workspace, size: int) -> None:
    """Drawing the most tightly bounded parameter first gives the most even weights."""
    unknowns, nominal_bounds = work.system.indices, work.model.nominal_bounds
    for a in range(1, size):
        for b in range(a, 0, -1):
            left, right = unknowns[b - 1], unknowns[b]
            left_width = nominal_bounds[left, 1] - nominal_bounds[left, 0]
            right_width = nominal_bounds[right, 1] - nominal_bounds[right, 0]
            if work.uncertainty.sd[left] * right_width > work.uncertainty.sd[right] * left_width:
                unknowns[b - 1], unknowns[b] = right, left


@kernel
def _draw_nodes(
    work: Workspace,
    block: int,
    weights: SimdArray,
    at: int,
    count: int,
    nodes: int,
    previous_weight: float,
) -> None:
    """Values of the nonlinear parameters, spread somewhat wider than the current draws of them.

    Row a of ``nodes`` holds parameter a, and the last row the log weights.
    """
    model, draws, size = (
        work.model,
        work.posterior.draws,
        work.model.block_sizes[block] - work.model.linear_counts[block],
    )
    for a in range(size):
        work.system.indices[a] = model.parameter_indices[block, model.linear_counts[block] + a]
        work.system.active_set[a] = 0
        index = work.system.indices[a]
        work.posterior.node_mean[a] = compute_weighted_mean(weights, draws[index], at, count)
        for b in range(a + 1):
            other = work.system.indices[b]
            moment = compute_weighted_covariance(
                weights,
                draws[index],
                work.posterior.node_mean[a],
                draws[other],
                work.posterior.node_mean[b],
                at,
                count,
            )
            moment = (
                moment + previous_weight * work.posterior.node_covariance[a, b]
                if previous_weight
                else moment
            )
            work.posterior.node_covariance[a, b] = work.system.information[index, other] = moment
        work.system.information[index, index] += (
            1e-10 * moment
            + (1e-14 * (model.nominal_bounds[index, 1] - model.nominal_bounds[index, 0])) ** 2
        )
    factorize_ldl(work.system, size, size)
    innovations, log_weights = work.posterior.nodes, work.posterior.nodes[2 * model.parameter_count]
    for i in range(0, nodes, LANES):
        log_weights[i] = 0.0
        for a in range(size):
            center = broadcast(work.posterior.node_mean[a])
            for b in range(a):
                center += innovations[model.parameter_count + b, i] * work.system.ldl_factor[a, b]
            fraction = (
                work.posterior.kronecker_sequence[model.parameter_count + a, i]
                if a
                else work.posterior.kronecker_sequence[0, i] * (1 / nodes)
            )
            sd = 1.25 / math.sqrt(work.system.inverse_pivots[a])
            log_weights[i] += _draw_parameter(
                work, work.system.indices[a], center, sd, fraction, work.posterior.nodes[a], i
            )
            innovations[model.parameter_count + a, i] = work.posterior.nodes[a, i] - center


@kernel
def compute_weighted_covariance(
    weights: SimdArray,
    first: SimdArray,
    first_mean: float,
    second: SimdArray,
    second_mean: float,
    at: int,
    count: int,
) -> float:
    total = broadcast(0.0)
    for i in range(at, at + count, LANES):
        total += weights[i] * (first[i] - first_mean) * (second[i] - second_mean)
    return sum_lanes(total)


@kernel
def compute_weighted_mean(weights: SimdArray, values: SimdArray, at: int, count: int) -> float:
    total = broadcast(0.0)
    for i in range(at, at + count, LANES):
        total += weights[i] * values[i]
    return sum_lanes(total)


@kernel
def _draw_at_node(
    work: Workspace,
    block: int,
    node: int,
    information_fraction: float,
    at_optimum: float,
    weights: SimdArray,
    at: int,
) -> None:
    model, nodes = work.model, get_scalar_view(work.posterior.nodes)
    for a in range(model.linear_counts[block], model.block_sizes[block]):
        index = model.parameter_indices[block, a]
        work.solution.theta[index] = work.posterior.draws[index, at] = nodes[
            a - model.linear_counts[block], node
        ]
    evaluate_curves(work, block, SOLVABLE_DERIVATIVES)
    rss = build_normal_equations(work, block, model.linear_counts)
    weights[at] = (
        nodes[2 * model.parameter_count, node] - information_fraction * (rss - at_optimum) / 2
    )
    if rss < 1e12 * (at_optimum + 1):
        _draw_gaussian(
            work, model.linear_counts[block], information_fraction, weights, at, LANES, 0
        )
    else:
        for a in range(model.linear_counts[block]):
            work.posterior.draws[model.parameter_indices[block, a], at] = work.solution.theta[
                model.parameter_indices[block, a]
            ]
