"""The M step and the equations of the noise parameters: scales, floors, powers and shapes."""

import math

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.density import evaluate_scores
from unbraid._engine.likelihood.penalty import apply_nuisance_priors, compute_ridge_penalty
from unbraid._engine.likelihood.residuals import compute_weighted_rss
from unbraid._engine.linear_algebra import clear_equations, solve_bounded
from unbraid._engine.optimize.unknowns import add_unknown, make_definite
from unbraid._engine.records.constants import COUNT
from unbraid._engine.records.state import (
    get_min_log_scale,
    get_predictor_index,
    get_predictor_terms,
    get_scale_index,
    is_active,
    is_fused,
    is_populated,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._families.noise_model import FIRST_SHAPE, KNOWN, SHARED, TREND
from unbraid._formula.tape import JACOBIAN
from unbraid._jit.compilation import kernel
from unbraid._jit.records import SimdArray
from unbraid._jit.simd import broadcast, sum_lanes

_MAX_STEP = 1.0


@kernel
def fit_constant_scales(work: Workspace) -> None:
    """The closed form for the fused loop."""
    solution, floor, pooled_rss, pooled_count = work.solution, get_min_log_scale(work), 0.0, 0.0
    for k in range(work.model.curve_count if solution.variance_model != KNOWN else 0):
        at, count = get_scale_index(work, k), work.evaluation.residual_statistics[k, COUNT]
        if is_populated(work, k):
            rss = compute_weighted_rss(work, k, work.data.relative_inverse_error)
            if work.model.has_ridge:
                rss += compute_ridge_penalty(work, k) * math.exp(2 * solution.theta[at])
            pooled_rss, pooled_count = pooled_rss + rss, pooled_count + count
            if solution.variance_model > SHARED and not solution.is_fixed[at]:
                solution.theta[at] = max(floor, math.log(rss / count) / 2)
    if solution.variance_model <= SHARED and not solution.is_fixed[get_scale_index(work, 0)]:
        pooled = math.log(pooled_rss / pooled_count) / 2 if pooled_count > 0 else floor
        solution.theta[get_scale_index(work, 0)] = max(floor, pooled)


@kernel
def step_noise_parameters(work: Workspace) -> None:
    """One Newton step for a noise program, at fixed curves and responsibilities."""
    system, count = work.system, add_noise_unknowns(work, 0)
    if not count:
        return
    clear_equations(system, count)
    for k in range(work.model.curve_count):
        if is_active(work, k):
            add_noise_equations(work, k)
    apply_nuisance_priors(work, True)
    make_definite(system, count, count)
    solve_bounded(system, count)
    largest = _MAX_STEP
    for a in range(count):
        largest = max(largest, abs(system.step[a]))
    for a in range(count):
        work.solution.theta[system.indices[a]] += system.step[a] * _MAX_STEP / largest


@kernel
def add_noise_unknowns(work: Workspace, count: int) -> int:
    """Append the free noise parameters to the first ``count`` unknowns. Returns the new count."""
    solution, noise = work.solution, work.model.noise
    for k in range(work.model.curve_count):
        is_free = is_populated(work, k) if solution.variance_model > SHARED else k == 0
        if is_fused(work):
            at = get_scale_index(work, k)
            if (
                is_free
                and solution.variance_model != KNOWN
                and solution.theta[at] > get_min_log_scale(work)
            ):
                add_unknown(work, count, at)
                count += 1
            continue
        for j in range(noise.predictor_counts[solution.program]):
            predictor = noise.predictors[solution.program, j]
            if k == 0 if FIRST_SHAPE <= predictor < TREND else is_free:
                for t in get_predictor_terms(work, predictor):
                    add_unknown(work, count, get_predictor_index(work, k, predictor) + t)
                    count += 1
    return count


@kernel
def add_noise_equations(work: Workspace, k: int) -> None:
    """Add curve k's gradient and complete-data information in the noise parameters."""
    system, level, ridge = work.system, get_scale_index(work, k), compute_ridge_penalty(work, k)
    system.gradient[level] += ridge
    if is_fused(work):
        count = work.evaluation.residual_statistics[k, COUNT]
        rss = compute_weighted_rss(work, k, work.evaluation.inverse_scale[k])
        system.gradient[level] += rss - count
        # The mean of the observed and the expected information, which agree at the optimum.
        system.information[level, level] += rss + count
        return
    evaluate_scores(work, k)
    noise, index, ones = work.model.noise, work.solution.program, work.data.design_matrix[0]
    for j in range(noise.predictor_counts[index]):
        predictor = noise.predictors[index, j]
        for t in get_predictor_terms(work, predictor):
            term, row = work.data.design_matrix[t], get_predictor_index(work, k, predictor) + t
            system.gradient[row] += _sum_output(work, k, program.SCORES + j, term, ones)
            for position in range(j + 1):
                other = noise.predictors[index, position]
                output = program.INFORMATION + j * (j + 1) // 2 + position
                for s in get_predictor_terms(work, other):
                    column = get_predictor_index(work, k, other) + s
                    value = _sum_output(work, k, output, term, work.data.design_matrix[s])
                    system.information[row, column] += value
                    system.information[column, row] += value if position < j else 0.0


@kernel
def add_cross_information(work: Workspace, k: int) -> None:
    """Add the information between the curve's parameters and its noise parameters."""
    noise = work.model.noise
    index = work.solution.program
    information = work.system.information
    for j in range(0 if is_fused(work) else noise.predictor_counts[index]):
        predictor = noise.predictors[index, j]
        for t in get_predictor_terms(work, predictor):
            term, row = work.data.design_matrix[t], get_predictor_index(work, k, predictor) + t
            for a in range(work.model.block_sizes[k]):
                column = work.model.parameter_indices[k, a]
                jacobian = work.evaluation.registers[k, JACOBIAN + a]
                value = _sum_output(work, k, program.CROSS_INFORMATION + j, term, jacobian)
                information[row, column] += value
                information[column, row] += value


@kernel
def _sum_output(work: Workspace, k: int, output: int, first: SimdArray, second: SimdArray) -> float:
    """The sum of weighted responsibility times an output row of the program and two factors."""
    responsibility = work.evaluation.weighted_responsibility[k]
    values = work.evaluation.noise_registers[k, output]
    total = broadcast(0.0)
    for i in get_row_range(work, k):
        total += responsibility[i] * values[i] * first[i] * second[i]
    return sum_lanes(total)
