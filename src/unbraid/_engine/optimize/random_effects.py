"""The correction of a curve's normal equations for random effects.

By Woodbury's identity, a subject's inverse covariance is W - WZMZ'W, with M from the E step.
"""

from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.likelihood.units import sum_by_unit
from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._formula.tape import RESIDUAL
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import Matrix


@inline_kernel
def has_random_effects(work: Workspace, k: int) -> bool:
    return (
        work.evaluation.is_linearized[k]
        and work.model.noise.random_effect_counts[work.solution.family] > 0
    )


@kernel
def subtract_random_effects(work: Workspace, k: int, count: int, gram: Matrix) -> None:
    """Correct the lower triangle of the Gram matrix of ``count`` registers from `RESIDUAL` on."""
    data, evaluation, sums = work.data, work.evaluation, work.evaluation.unit_sums
    effect_count = work.model.noise.random_effect_counts[work.solution.family]
    weight = evaluation.scratch[2]
    _gather_posterior_covariance(work, k, 2 * effect_count - 1)
    for effect in range(effect_count):
        for i in get_row_range(work, k):
            weight[i] = evaluation.working_weight[k, i] * data.design_matrix[effect, i]
        for a in range(count):
            sum_by_unit(
                data, weight, evaluation.registers[k, RESIDUAL + a], sums[3 + effect * count + a]
            )
    for a in range(count):
        for b in range(a + 1):
            for first in range(effect_count):
                for second in range(effect_count):
                    left, right = sums[3 + first * count + a], sums[3 + second * count + b]
                    gram[a, b] -= compute_dot(sums[first + second], left, right, 0, data.unit_count)


@kernel
def _gather_posterior_covariance(work: Workspace, k: int, entry_count: int) -> None:
    """Each unit's M over its responsibility, which the working weights hold once too often."""
    data, evaluation = work.data, work.evaluation
    sums = get_scalar_view(evaluation.unit_sums)
    rows = get_scalar_view(evaluation.noise_registers)[k]
    responsibility = get_scalar_view(evaluation.weighted_responsibility)[k]
    weight = get_scalar_view(data.weight)
    for entry in range(entry_count):
        evaluation.unit_sums[entry, data.unit_count] = 0.0
        for i in range(data.row_count):
            covariance = rows[program.POSTERIOR_COVARIANCE + entry, i] * weight[i]
            sums[entry, data.unit_index[i]] = (
                covariance / responsibility[i] if responsibility[i] > 0 else 0.0
            )
