"""Moves that reassign rows between the curves of the best solution, and refit those curves."""

import math

from unbraid._engine.likelihood.units import replace_by_unit_means
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.optimize.least_squares import take_levenberg_marquardt_step
from unbraid._engine.records.constants import COUNT
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import get_scale_index
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import (
    CURRENT,
    DEFAULT,
    RANDOM,
    count_minimal_rows,
    get_sample_size,
    refine_curve,
)
from unbraid._engine.search.moves import (
    count_responsibilities,
    fit_to_responsibilities,
    get_responsibility,
    restore_as_least_squares,
)
from unbraid._engine.search.ransac import fix_tied_parameters, mask_unsupported
from unbraid._engine.search.sampling import sample_row_index, set_sampling_weights, use_all_rows
from unbraid._engine.search.trial_values import get_span
from unbraid._formula.tape import RESIDUAL
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, SimdArray
from unbraid._jit.simd import broadcast, where

# Partitions of two curves' rows. The first three exchange all rows, those in an interval of x, or
# those beyond some x. In the others, the second curve gives up its rows and takes part of the
# first one's, by the sign of the residual, by x, or by the size of the residual.
SWAP_ALL, SWAP_INTERVAL, SWAP_TAILS, SPLIT_BY_SIGN, SPLIT_BY_X, SPLIT_BY_SIZE = range(6)

_BACKGROUND_RESPONSIBILITY = 0.05  # keeps a fit to a few units determined


@kernel
def repartition_pair(work: Workspace, k: int, other: int, partition: int, grid_level: int) -> None:
    restore_as_least_squares(work)
    responsibility, is_kept = work.evaluation.weighted_responsibility, work.evaluation.scratch[0]
    first, second = responsibility[k], responsibility[other]
    is_at_crossing = partition in (SWAP_INTERVAL, SWAP_TAILS)
    for i in range(0, work.data.padded_count, LANES):
        first[i], second[i] = get_responsibility(work, k, i), get_responsibility(work, other, i)
        is_kept[i] = first[i] * (second[i] + 1e-3 if is_at_crossing else broadcast(1.0))
    set_sampling_weights(work, k, is_kept)
    _compute_sides(work, k, partition, is_kept)
    for i in range(0, work.data.padded_count, LANES):
        own, others = first[i], second[i] * int(partition <= SWAP_TAILS)
        first[i] = mask_unsupported(work, k, i, where(is_kept[i] > 0.0, own, others))
        second[i] = mask_unsupported(work, other, i, where(is_kept[i] > 0.0, others, own))
    for curve in k, other:
        start_mode = RANDOM if grid_level else DEFAULT
        if partition == SWAP_INTERVAL or (is_at_crossing and draw_integer(work.random, 3) == 0):
            start_mode = CURRENT
        size = get_sample_size(work, curve, grid_level + 1)
        fit_to_responsibilities(work, curve, grid_level, start_mode, size)


@kernel
def _compute_sides(work: Workspace, k: int, partition: int, sides: SimdArray) -> None:
    """Write a positive value for each unit that stays with its curve."""
    data, residual = work.data, work.evaluation.registers[k, RESIDUAL]
    cut = get_scalar_view(data.x)[sample_row_index(work, k, draw_uniform(work.random))]
    sign, max_z = 1.0 if draw_integer(work.random, 2) else -1.0, 0.2 + draw_uniform(work.random)
    inverse_scale = math.exp(-work.solution.theta[get_scale_index(work, k)])
    for i in range(0, data.padded_count, LANES):
        z = residual[i] * data.relative_inverse_error[i] * inverse_scale
        if partition == SWAP_ALL:
            sides[i] = -1.0
        elif partition == SWAP_INTERVAL:
            sides[i] = abs(cut - data.x[i]) - max_z / 8 * get_span(work, 0)
        elif partition in (SWAP_TAILS, SPLIT_BY_X):
            sides[i] = sign * (cut - data.x[i])
        else:
            sides[i] = sign * z if partition == SPLIT_BY_SIGN else abs(z) - max_z
    replace_by_unit_means(work, sides)


@kernel
def refit_to_random_units(work: Workspace, first: int, end: int) -> None:
    """Refit curves ``first`` to ``end`` - 1, each mainly to a few random units.

    Unlike RANSAC, this does not rely on Gaussian noise that is small beside the curves' distances.
    """
    data, model, ones = work.data, work.model, work.data.design_matrix[0]
    restore_as_least_squares(work)
    _replace_empty_curves(work)
    moves_ties = end - first > 1 and draw_integer(work.random, 2) > 0
    for k in range(first, end):
        responsibility = work.evaluation.weighted_responsibility[k]
        size = count_minimal_rows(work, k)
        for i in range(0, data.padded_count, LANES):
            responsibility[i] = 0.0
        min_count, spread = (1, 3) if model.has_subjects else (size + 1, 3 * size + 1)
        for _ in range(min_count + draw_integer(work.random, spread)):
            get_scalar_view(responsibility)[draw_integer(work.random, data.row_count)] = 1.0
        replace_by_unit_means(work, responsibility)
        scale = data.total_weight / compute_dot(
            data.weight, responsibility, ones, 0, data.padded_count
        )
        for i in range(0, data.padded_count, LANES):
            weight = (responsibility[i] * scale + _BACKGROUND_RESPONSIBILITY) / model.curve_count
            responsibility[i] = mask_unsupported(work, k, i, data.weight[i] * weight)
        _refit_curve(work, k, moves_ties and k == first)


@kernel
def partition_randomly(work: Workspace) -> None:
    """Assign every unit to a random curve, and refit all curves, with their tied parameters."""
    data, model, draws = work.data, work.model, work.evaluation.scratch[0]
    restore_as_least_squares(work)
    _replace_empty_curves(work)
    for i in range(data.padded_count):
        get_scalar_view(draws)[i] = draw_integer(work.random, model.curve_count)
    for i in range(data.row_count if model.has_subjects else 0):
        get_scalar_view(draws)[i] = get_scalar_view(draws)[data.unit_index[i]]
    for k in range(model.curve_count):
        for i in range(0, data.padded_count, LANES):
            weight = where(draws[i] == k, 1.0, _BACKGROUND_RESPONSIBILITY / model.curve_count)
            work.evaluation.weighted_responsibility[k, i] = mask_unsupported(
                work, k, i, data.weight[i] * weight
            )
    for k in range(model.curve_count):
        _refit_curve(work, k, False)
    for _ in range(3 * model.has_ties):
        take_levenberg_marquardt_step(work, model.curve_count)


@kernel
def _refit_curve(work: Workspace, k: int, moves_ties: bool) -> None:
    count_responsibilities(work, k)
    use_all_rows(work, k)
    fix_tied_parameters(work, k, not moves_ties)
    is_nonlinear = work.model.block_sizes[k] > work.model.linear_counts[k]
    refine_curve(work, k, 1 + is_nonlinear * (2 + 3 * moves_ties), 0.01)
    fix_tied_parameters(work, k, False)


@kernel
def _replace_empty_curves(work: Workspace) -> None:
    """An empty curve may be where its Jacobian is 0, so it restarts from an exchangeable one."""
    model, theta, counts = work.model, work.solution.theta, work.evaluation.residual_statistics
    for k in range(model.curve_count):
        min_count = count_minimal_rows(work, k) + 1
        for other in range(model.curve_count):
            is_exchangeable = model.exchangeable_class[other] == model.exchangeable_class[k]
            if is_exchangeable and counts[k, COUNT] < min_count < counts[other, COUNT]:
                for a in range(model.block_sizes[k]):
                    theta[model.parameter_indices[k, a]] = theta[model.parameter_indices[other, a]]
