"""Allocating the engine's records."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unbraid._core.columns import Floats
from unbraid._engine.records.constants import (
    MAX_SAMPLE_SIZE,
    POOL,
    POOL_SIZE,
    SCALE_BLOCK_EXTRAS,
    STATE_FIELD_COUNT,
    STATISTIC_COUNT,
)
from unbraid._engine.records.model import ModelArrays
from unbraid._engine.records.search import allocate_search
from unbraid._engine.records.uncertainty import allocate_posterior, allocate_uncertainty
from unbraid._engine.records.workspace import (
    Data,
    DataScales,
    Evaluation,
    LinearSystem,
    Optimizer,
    RandomStream,
    Solution,
    Workspace,
)
from unbraid._families.noise_model import SHAPE_COUNT
from unbraid._jit.records import LANES, allocate_aligned

_ROW_PADDING = 4  # dot products read four rows at a time


def allocate_workspace(
    model: ModelArrays, scalars: Floats, register_count: int, row_count: int
) -> Workspace:
    """Allocate for up to ``row_count`` rows. ``scalars`` are those of the curves' tapes."""
    sample_space = min(row_count, MAX_SAMPLE_SIZE) + 4 * model.parameter_count + 96
    # An odd number of cache lines keeps the rows from competing for the same cache sets.
    width = LANES * ((row_count + sample_space) // LANES | 1)
    return Workspace(
        model=model,
        scales=DataScales(np.zeros((model.variable_count, 2))),
        data=_allocate_data(model, row_count, width),
        solution=_allocate_solution(model),
        evaluation=_allocate_evaluation(model, scalars, register_count, width),
        system=_allocate_system(model),
        optimizer=_allocate_optimizer(model, width),
        search=allocate_search(model, width),
        uncertainty=allocate_uncertainty(model, width),
        posterior=allocate_posterior(model),
        random=RandomStream(),
    )


def _allocate_data(model: ModelArrays, row_count: int, width: int) -> Data:
    component_count = model.curve_count + 1
    by_row = "x y weight relative_inverse_error log_inverse_error trials censored x_error"
    design = allocate_aligned(model.term_count + _ROW_PADDING, width)
    return Data(
        order=_allocate_integers(row_count + 1),
        buckets=_allocate_integers(3, row_count + 1),
        unit_index=_allocate_integers(width * model.has_subjects),
        **_allocate_each(f"{by_row} unit_fraction assignment_fraction", allocate_aligned, width),
        variables=allocate_aligned(model.variable_count, width),
        design_matrix=design,
        weight_design=allocate_aligned(*design.shape) if model.has_subjects else design,
        covariate_density=allocate_aligned(component_count, width),
        log_density_offset=allocate_aligned(component_count, width),
        support_range=_allocate_integers(component_count, 2),
    )


def _allocate_solution(model: ModelArrays) -> Solution:
    return Solution(
        theta=np.zeros(model.unknown_count),
        is_fixed=_allocate_integers(model.unknown_count),
        active_range=_allocate_integers(model.curve_count + 1, 2),
        states=np.zeros((POOL + POOL_SIZE, model.unknown_count + STATE_FIELD_COUNT)),
        log_sinkhorn_scale=np.zeros(model.curve_count + 1),
    )


def _allocate_evaluation(
    model: ModelArrays, scalars: Floats, register_count: int, width: int
) -> Evaluation:
    component_count = model.curve_count + 1
    unit_sum_count = 2 * (1 + int(model.block_sizes[:-1].max())) + 3
    scalar_rows = allocate_aligned(*scalars.shape, LANES)
    scalar_rows[:] = scalars[:, :, None]
    by_component = "inverse_scale mixing_weights weighted_responsibility working_weight"
    by_row = "row_normalizer log_mixture_density responsibility weighted_residual"
    return Evaluation(
        registers=allocate_aligned(model.curve_count, register_count + _ROW_PADDING, width),
        scalars=scalar_rows,
        noise_registers=allocate_aligned(model.curve_count, model.noise.register_count, width),
        noise_scalars=allocate_aligned(model.curve_count, model.noise.scalars.shape[1], LANES),
        **_allocate_each(
            "prepared_program has_scores is_linearized", _allocate_integers, model.curve_count
        ),
        x_offset=allocate_aligned(model.curve_count * model.has_x_error, width),
        effective_counts=model.block_sizes.astype(float),
        unit_sums=allocate_aligned(unit_sum_count * model.has_subjects, width),
        **_allocate_each(by_component, allocate_aligned, component_count, width),
        **_allocate_each(by_row, allocate_aligned, width),
        residual_statistics=np.zeros((component_count, STATISTIC_COUNT)),
        scratch=allocate_aligned(3, width),
    )


def _allocate_system(model: ModelArrays) -> LinearSystem:
    size, gram_size = model.unknown_count, model.parameter_count + 5
    return LinearSystem(
        **_allocate_each("indices active_set", _allocate_integers, size),
        **_allocate_each("gradient inverse_pivots step direction", _allocate_floats, size),
        **_allocate_each("information ldl_factor", _allocate_floats, size, size),
        step_bounds=np.zeros((size, 2)),
        products=np.zeros(size + _ROW_PADDING),
        gram_matrix=np.zeros((gram_size, gram_size)),
    )


def _allocate_optimizer(model: ModelArrays, width: int) -> Optimizer:
    component_count, size = model.curve_count + 1, model.parameter_count
    score_count = int(model.block_sizes[:-1].sum()) + 2 * component_count * model.term_count
    score_count += model.curve_count * (SCALE_BLOCK_EXTRAS + SHAPE_COUNT)
    return Optimizer(
        damping=np.zeros(component_count),
        identity=np.eye(size),
        basis=np.zeros((size, size)),
        column_norms=np.zeros(size),
        missing_information=np.zeros((model.unknown_count, model.unknown_count)),
        row_scores=allocate_aligned(score_count + _ROW_PADDING, width),
        score_ranges=_allocate_integers(component_count, 2),
        score_indices=_allocate_integers(score_count),
        **_allocate_each("row_curvature row_gradient", allocate_aligned, width),
    )


def _allocate_each(names: str, allocate: Callable[..., np.ndarray], *shape: int) -> dict[str, Any]:
    return {name: allocate(*shape) for name in names.split()}


def _allocate_floats(*shape: int) -> Floats:
    return np.zeros(shape)


def _allocate_integers(*shape: int) -> np.ndarray:
    return np.zeros(shape, dtype=np.int64)
