"""The M step and the equations of the mixing weights."""

import math

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.penalty import apply_nuisance_priors
from unbraid._engine.linear_algebra import clear_equations, compute_dots
from unbraid._engine.optimize.unknowns import add_unknown, take_limited_step
from unbraid._engine.records.constants import ASSIGNMENT_COUNT, MIN_COMPONENT_COUNT
from unbraid._engine.records.state import count_weight_terms, get_weight_index, is_active
from unbraid._engine.records.workspace import Workspace
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length
from unbraid._jit.records import LANES


@kernel
def fit_constant_weights(work: Workspace) -> None:
    model, counts = work.model, work.evaluation.residual_statistics
    curve_total = known_total = 0.0
    for k in range(model.curve_count):
        if is_active(work, k):
            curve_total += max(counts[k, ASSIGNMENT_COUNT], MIN_COMPONENT_COUNT / 10)
            known_total += model.known_weights[k] if length(model.known_weights) else 0.0
    min_count = 0.5 if work.solution.is_robust_phase else MIN_COMPONENT_COUNT / 10
    for k in range(model.curve_count + 1):
        weight = max(counts[k, ASSIGNMENT_COUNT], min_count) / max(curve_total, MIN_COMPONENT_COUNT)
        if k < length(model.known_weights):
            weight = model.known_weights[k] / known_total
        if is_active(work, k):
            work.solution.theta[get_weight_index(work, k)] = math.log(weight)


@kernel
def step_varying_weights(work: Workspace) -> None:
    """One Newton step. `mixing_weights` must be those of the current solution."""
    count = add_weight_unknowns(work, 0)
    clear_equations(work.system, count)
    add_weight_equations(work)
    apply_nuisance_priors(work, True)
    take_limited_step(work, count, 4.0)


@kernel
def add_weight_unknowns(work: Workspace, count: int) -> int:
    """Append the free coefficients to the first ``count`` unknowns. Returns the new count.

    Only differences of log weights matter, so the largest curve's constant is left out.
    """
    model, counts, largest = work.model, work.evaluation.residual_statistics, 0
    for k in range(model.curve_count):
        if counts[k, ASSIGNMENT_COUNT] > counts[largest, ASSIGNMENT_COUNT]:
            largest = k
    for k in range(length(model.known_weights), model.curve_count + 1):
        if is_active(work, k) and counts[k, ASSIGNMENT_COUNT] > MIN_COMPONENT_COUNT:
            for t in range(
                int(k == largest), count_weight_terms(work) if k < model.curve_count else 1
            ):
                if model.is_weight_term[t]:
                    add_unknown(work, count, get_weight_index(work, k) + t)
                    count += 1
    return count


@kernel
def add_weight_equations(work: Workspace) -> None:
    """Those of a multinomial logistic regression of the responsibilities on `weight_design`."""
    data, system, weights = work.data, work.system, work.evaluation.mixing_weights
    row_gradient, term_count = work.optimizer.row_gradient, count_weight_terms(work)
    for k in range(work.model.curve_count + 1):
        if not is_active(work, k):
            continue
        for i in range(0, data.padded_count, LANES):
            row_gradient[i] = -data.weight[i] * weights[k, i]
        for i in get_row_range(work, k):
            row_gradient[i] += work.evaluation.weighted_responsibility[k, i]
        compute_dots(
            row_gradient,
            data.assignment_fraction,
            data.weight_design,
            0,
            term_count,
            0,
            data.padded_count,
            system.products,
        )
        for t in range(term_count):
            system.gradient[get_weight_index(work, k) + t] += system.products[t]
        for other in range(k + 1):
            if is_active(work, other):
                _add_weight_information(work, k, other)


@kernel
def _add_weight_information(work: Workspace, k: int, other: int) -> None:
    data, system, weights = work.data, work.system, work.evaluation.mixing_weights
    curvature, term_count = work.optimizer.row_curvature, count_weight_terms(work)
    row = get_weight_index(work, k)
    column = get_weight_index(work, other)
    delta = 1.0 if other == k else 0.0
    for i in range(0, data.padded_count, LANES):
        curvature[i] = (
            data.weight[i]
            * data.assignment_fraction[i]
            * weights[k, i]
            * (delta - weights[other, i])
        )
    for t in range(term_count):
        compute_dots(
            curvature,
            data.weight_design[t],
            data.weight_design,
            0,
            term_count,
            0,
            data.padded_count,
            system.products,
        )
        for s in range(term_count):
            system.information[row + t, column + s] += system.products[s]
            if row != column:
                system.information[column + s, row + t] += system.products[s]
