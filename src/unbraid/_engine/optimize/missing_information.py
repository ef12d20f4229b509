"""The information lost by not knowing the components, by Louis's formula.

It is the sum over units of the covariance, over components, of the complete-data score.
"""

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.residuals import square_clipped
from unbraid._engine.likelihood.units import replace_by_unit_sums
from unbraid._engine.linear_algebra import compute_dots
from unbraid._engine.records.state import (
    count_weight_terms,
    get_predictor_index,
    get_predictor_terms,
    get_scale_index,
    get_weight_index,
    is_active,
    is_fused,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._families.noise_model import KNOWN
from unbraid._formula.tape import JACOBIAN, RESIDUAL
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length
from unbraid._jit.records import LANES, SimdArray
from unbraid._jit.simd import where


@kernel
def add_missing_information(work: Workspace) -> None:
    first, ranges = 0, work.optimizer.score_ranges
    for k in range(work.model.curve_count + 1):
        ranges[k, 0] = first
        first = _fill_scores(work, k, first) if is_active(work, k) else first
        ranges[k, 1] = first
        for other in range(k + 1):
            _add_score_products(work, k, other)


@kernel
def _fill_scores(work: Workspace, k: int, row: int) -> int:
    """Write one row of `row_scores` for each unknown of the component. Returns the next row."""
    model, data = work.model, work.data
    if k < model.curve_count:
        row = _fill_curve_scores(work, k, row)
    for t in range(count_weight_terms(work) if k >= length(model.known_weights) else 0):
        row = _append_score(
            work,
            k,
            row,
            get_weight_index(work, k) + t,
            data.assignment_fraction,
            data.weight_design[t],
        )
    return row


@kernel
def _fill_curve_scores(work: Workspace, k: int, row: int) -> int:
    model, evaluation, design = work.model, work.evaluation, work.data.design_matrix
    registers, outputs = evaluation.registers[k], evaluation.noise_registers[k]
    mean_score, scale_score = evaluation.scratch[0], evaluation.scratch[1]
    if is_fused(work):
        for i in get_row_range(work, k):
            z = registers[RESIDUAL, i] * evaluation.inverse_scale[k, i]
            mean_score[i], scale_score[i] = (
                z * evaluation.inverse_scale[k, i],
                square_clipped(z) - 1.0,
            )
    else:
        mean_score = outputs[program.MEAN_SCORE]
    for a in range(model.block_sizes[k]):
        row = _append_score(
            work, k, row, model.parameter_indices[k, a], mean_score, registers[JACOBIAN + a]
        )
    if is_fused(work):
        is_fitted = work.solution.variance_model != KNOWN
        return (
            _append_score(work, k, row, get_scale_index(work, k), scale_score, design[0])
            if is_fitted
            else row
        )
    for j in range(model.noise.predictor_counts[work.solution.program]):
        predictor = model.noise.predictors[work.solution.program, j]
        for t in get_predictor_terms(work, predictor):
            row = _append_score(
                work,
                k,
                row,
                get_predictor_index(work, k, predictor) + t,
                outputs[program.SCORES + j],
                design[t],
            )
    return row


@kernel
def _append_score(
    work: Workspace, k: int, row: int, index: int, score: SimdArray, factor: SimdArray
) -> int:
    """The unit's sum of weighted responsibility times ``score`` times ``factor``, at each row."""
    responsibility = work.evaluation.weighted_responsibility[k]
    scores = work.optimizer.row_scores[row]
    for i in get_row_range(work, k):
        scores[i] = responsibility[i] * score[i] * factor[i]
    if work.model.has_subjects:
        replace_by_unit_sums(work, work.data.design_matrix[0], scores)
    work.optimizer.score_indices[row] = index
    return row + 1


@kernel
def _add_score_products(work: Workspace, k: int, other: int) -> None:
    optimizer, active, weight = work.optimizer, work.solution.active_range, work.data.weight
    low, high = max(active[k, 0], active[other, 0]), min(active[k, 1], active[other, 1])
    responsibility, factor = work.evaluation.weighted_responsibility[k], work.evaluation.scratch[0]
    delta = 1.0 if k == other else 0.0
    indices = optimizer.score_indices
    products = work.system.products
    for i in range(low, high, LANES):
        # A subject's scores are repeated at each of its rows.
        unit_weight = (
            weight[i] * work.data.unit_fraction[i] if work.model.has_subjects else 1.0 / weight[i]
        )
        factor[i] = where(
            responsibility[i] > 0.0,
            (delta * weight[i] / responsibility[i] - 1.0) * unit_weight,
            0.0,
        )
    first, scores = optimizer.score_ranges[other, 0], optimizer.row_scores
    for a in range(optimizer.score_ranges[k, 0], optimizer.score_ranges[k, 1] if low < high else 0):
        count = (a + 1 if k == other else optimizer.score_ranges[other, 1]) - first
        compute_dots(factor, scores[a], scores, first, count, low, high, products)
        for b in range(count):
            optimizer.missing_information[indices[a], indices[first + b]] += products[b]
            if a != first + b:
                optimizer.missing_information[indices[first + b], indices[a]] += products[b]
