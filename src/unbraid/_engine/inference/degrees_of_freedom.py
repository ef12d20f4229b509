"""Small-sample corrections: each block's dispersion and degrees of freedom."""

import math

from unbraid._engine.likelihood.curves import get_block_curves, get_row_range
from unbraid._engine.records.constants import COUNT, POISSON, STANDARDIZED_RSS
from unbraid._engine.records.state import is_fused
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import CONSTANT_CV, KNOWN, SHARED
from unbraid._formula.tape import JACOBIAN
from unbraid._jit.compilation import kernel
from unbraid._jit.simd import broadcast, sum_lanes, where

# Even exact data have rounding errors, of about this fraction of the variance at the minimum scale.
_MIN_DISPERSION = 1e-5
_MAX_INVERSE_DISCOUNT = 0.125  # the missing information leaves at least 8 degrees of freedom


@kernel
def find_degrees_of_freedom(work: Workspace, block: int) -> None:
    """A maximum-likelihood scale is too small, by the degrees of freedom of the curves.

    `covariance_factor` must be unscaled, and `information_fraction` up to date.
    """
    model, solution, uncertainty = work.model, work.solution, work.uncertainty
    pooled = model.curve_count if solution.variance_model == SHARED else block
    rss, count = _sum_statistic(work, pooled, STANDARDIZED_RSS), _sum_statistic(work, pooled, COUNT)
    lost = work.evaluation.effective_counts[pooled]
    if model.noise.random_effect_counts[solution.family]:
        # The variance of the offsets rests on the subjects, less one for each curve.
        count *= work.data.unit_count / work.data.total_weight
        lost = float(model.curve_count if pooled == model.curve_count else 1)
    elif solution.variance_model >= CONSTANT_CV and block < model.curve_count:
        # The scale that matters is that near the influential rows, and it has a slope too.
        count, lost = (
            max(count * _compute_leverage_evenness(work, block), min(count, 2 * lost + 4)),
            lost + (count > lost + 3),
        )
    degrees_of_freedom = max(count - lost, min(1.0, count / 2)) if model.has_ridge else count - lost
    if (
        solution.family == POISSON
        and model.noise.has_family_choice
        and rss > degrees_of_freedom > 1
    ):
        # Quasi-Poisson, for as much overdispersion as could have escaped the family's selection.
        dispersion = min(rss / degrees_of_freedom, 1 + 4 * math.sqrt(2 / degrees_of_freedom))
    elif solution.variance_model == KNOWN:
        degrees_of_freedom, dispersion = math.inf, 1.0
    elif degrees_of_freedom > 0.5:
        # Only in the fused loop is the RSS the sufficient statistic for the scale.
        dispersion = max((rss if is_fused(work) else count) / degrees_of_freedom, _MIN_DISPERSION)
    else:
        dispersion = math.inf
    # The missing information is itself estimated, so where it is large the tails are heavier.
    discount = (1 / uncertainty.information_fraction[block] ** 2 - 1) / (
        1 + _sum_statistic(work, block, COUNT)
    )
    if discount > 0 and degrees_of_freedom > 0.5:
        degrees_of_freedom = 1 / (1 / degrees_of_freedom + min(discount, _MAX_INVERSE_DISCOUNT))
    uncertainty.degrees_of_freedom[block] = degrees_of_freedom
    uncertainty.dispersion[block] = dispersion


@kernel
def approximate_t_quantile(z: float, degrees_of_freedom: float) -> float:
    """Student's quantile at the normal quantile z, to 0.2% from four degrees of freedom on."""
    if not 0.5 < degrees_of_freedom < 1e7:
        return z if degrees_of_freedom > 0.5 else math.inf
    stretched = z * (8 * degrees_of_freedom + 9) / (8 * degrees_of_freedom + 1)
    return math.sqrt(
        (degrees_of_freedom + 1 / 12) * math.expm1(stretched**2 / (degrees_of_freedom + 19 / 12))
    )


@kernel
def _sum_statistic(work: Workspace, block: int, column: int) -> float:
    total = 0.0
    for k in get_block_curves(work, block):
        total += work.evaluation.residual_statistics[k, column]
    return total


@kernel
def _compute_leverage_evenness(work: Workspace, k: int) -> float:
    """The squared mean leverage over the mean squared leverage: 1 if all rows count alike."""
    model, evaluation, factor = work.model, work.evaluation, work.uncertainty.covariance_factor
    count = total = squares = broadcast(0.0)
    for i in get_row_range(work, k):
        variance = broadcast(0.0)
        for column in range(model.parameter_count):
            projection = broadcast(0.0)
            for a in range(model.block_sizes[k]):
                projection += (
                    evaluation.registers[k, JACOBIAN + a, i]
                    * factor[model.parameter_indices[k, a], column]
                )
            variance += projection * projection
        responsibility = evaluation.weighted_responsibility[k, i]
        leverage = where(
            responsibility > 0.0, variance * evaluation.working_weight[k, i] / responsibility, 0.0
        )
        count = count + responsibility
        total = total + responsibility * leverage
        squares = squares + responsibility * leverage * leverage
    evenness = sum_lanes(total) ** 2 / (sum_lanes(squares) * sum_lanes(count))
    return evenness if evenness < 1 else 1.0
