"""Whether the data would be explained nearly as well by fewer curves, or by different ones."""

import math

from unbraid._core.levels import SECOND_MODE_GAP
from unbraid._engine.likelihood.assignment import run_e_step
from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.optimize.em import restore_and_evaluate, run_em
from unbraid._engine.optimize.nuisance_model import set_nuisance_model
from unbraid._engine.records.constants import BEST, COUNT, POOL, SQUARED_RESPONSIBILITY_SUM
from unbraid._engine.records.state import get_saved_criterion, set_component_active
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.canonical import make_canonical
from unbraid._formula.tape import FITTED_VALUE
from unbraid._jit.compilation import kernel
from unbraid._jit.records import Matrix, Vector


@kernel
def compute_deletion_losses(work: Workspace, statistics: Matrix, losses: Vector) -> None:
    """The log-likelihood lost by fitting without each curve. ``statistics`` are the best's."""
    model = work.model
    for k in range(model.curve_count):
        losses[k], count = math.inf, statistics[k, COUNT]
        is_distinct = (
            statistics[k, SQUARED_RESPONSIBILITY_SUM]
            > (0.7 if model.known_scale > 0 else 0.97) * count
        )
        if model.curve_count > 1 and not (
            is_distinct and count > 20 and not work.solution.weight_degree
        ):
            restore_and_evaluate(work, BEST)
            before = work.solution.objective
            set_component_active(work, k, False)
            run_e_step(work)
            set_nuisance_model(
                work,
                work.solution.family,
                work.solution.variance_model,
                work.solution.weight_degree,
                work.solution.has_outliers,
            )
            run_em(work, 30, 0.05, before - 40)
            losses[k] = before - work.solution.objective


@kernel
def compute_second_mode_gap(work: Workspace) -> float:
    """The gap in the criterion to the next mode with clearly different curves, if it is small."""
    model, smallest, has_reference = work.model, math.inf, False
    for row in range(POOL, POOL + work.search.pool_count):
        gap = work.search.best_criterion - get_saved_criterion(work, row)
        if 0 < gap < min(smallest, SECOND_MODE_GAP):
            if not has_reference:
                _save_reference(work)
                has_reference = True
            restore_and_evaluate(work, row)
            make_canonical(work)
            if _compute_distance_from_reference(work) > 15 + 2 * model.parameter_count:
                smallest = gap
    return smallest


@kernel
def _save_reference(work: Workspace) -> None:
    restore_and_evaluate(work, BEST)
    for k in range(work.model.curve_count):
        for i in get_row_range(work, k):
            work.uncertainty.reference_residuals[k, i] = work.evaluation.registers[
                k, FITTED_VALUE, i
            ]


@kernel
def _compute_distance_from_reference(work: Workspace) -> float:
    total, difference = 0.0, work.evaluation.scratch[0]
    for k in range(work.model.curve_count):
        for i in get_row_range(work, k):
            difference[i] = (
                work.evaluation.registers[k, FITTED_VALUE, i]
                - work.uncertainty.reference_residuals[k, i]
            )
        total += compute_dot(
            work.evaluation.working_weight[k],
            difference,
            difference,
            work.solution.active_range[k, 0],
            work.solution.active_range[k, 1],
        )
    return total
