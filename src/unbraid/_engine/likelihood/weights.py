"""The mixing weights: a multinomial logit in the rows of `weight_design`."""

import math

from unbraid._engine.records.state import count_weight_terms, get_weight_index, is_active
from unbraid._engine.records.workspace import Workspace
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.elementary import exp, log
from unbraid._jit.records import LANES, SimdMatrix, Vector
from unbraid._jit.simd import SimdFloat, broadcast, maximum, sum_lanes


@inline_kernel
def evaluate_predictor(
    theta: Vector, at: int, design: SimdMatrix, term_count: int, i: int
) -> SimdFloat:
    """The polynomial whose coefficients start at ``theta[at]``."""
    value = broadcast(theta[at])
    for t in range(1, term_count):
        value += design[t, i] * theta[at + t]
    return value


@kernel
def compute_mixing_weights(work: Workspace) -> float:
    """Fill `mixing_weights`. Returns the sum of the log normalizer over the unlabelled units."""
    data, weights, term_count = work.data, work.evaluation.mixing_weights, count_weight_terms(work)
    largest, total = work.evaluation.scratch[0], work.evaluation.scratch[1]
    for i in range(0, data.padded_count, LANES):
        largest[i], total[i] = -math.inf, 0.0
    for k in range(work.model.curve_count + 1):
        at = get_weight_index(work, k)
        for i in range(0, data.padded_count * is_active(work, k), LANES):
            weights[k, i] = evaluate_predictor(
                work.solution.theta, at, data.weight_design, term_count, i
            )
            largest[i] = maximum(largest[i], weights[k, i])
    for k in range(work.model.curve_count + 1):
        for i in range(0, data.padded_count * is_active(work, k), LANES):
            weights[k, i] = exp(maximum(weights[k, i] - largest[i], -200.0))
            total[i] += weights[k, i]
    normalizer = broadcast(0.0)
    for i in range(0, data.padded_count, LANES):
        normalizer += data.weight[i] * data.assignment_fraction[i] * (largest[i] + log(total[i]))
        total[i] = 1.0 / total[i]
    for k in range(work.model.curve_count + 1):
        for i in range(0, data.padded_count * is_active(work, k), LANES):
            weights[k, i] *= total[i]
    return sum_lanes(normalizer)


@kernel
def compute_weight_normalizer(work: Workspace) -> float:
    """What `compute_mixing_weights` returns, without a pass over the rows for constant weights."""
    if work.solution.weight_degree:
        return compute_mixing_weights(work)
    total = 0.0
    for k in range(work.model.curve_count + 1):
        total += (
            math.exp(work.solution.theta[get_weight_index(work, k)]) if is_active(work, k) else 0.0
        )
    return work.data.total_assignment * math.log(total)
