"""Cheap predictions, from the residuals, of which richer noise models are worth fitting."""

from unbraid._engine.linear_algebra import compute_dot
from unbraid._engine.optimize.nuisance_model import get_stabilizing_power
from unbraid._engine.optimize.residual_checks import (
    add_predicted_scale_gains,
    compute_moments,
    compute_shape_z,
    has_negligible_residuals,
)
from unbraid._engine.records.constants import (
    BINOMIAL,
    COUNT,
    FUSED,
    GAMMA,
    GAUSSIAN,
    LOGNORMAL,
    NEGATIVE_BINOMIAL,
    POISSON,
    RSS,
    SKEWED,
    STANDARDIZED_RSS,
    STUDENT_T,
)
from unbraid._engine.records.state import is_populated
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import CONSTANT_CV, KNOWN, POWER, SEPARATE, VARIANCE_MODEL_COUNT
from unbraid._jit.compilation import kernel

# Predicted gains are multiplied by these, since the curves and responsibilities will adapt too.
_SINGLE_CURVE_SLACK, _MIXTURE_SLACK = 1.6, 2.5
_LIGHT_TAIL_FACTOR = 3.0  # moments understate the gain from sharp edges
_MIN_POISSON_DISPERSION, _MAX_POISSON_DISPERSION = 0.25, 3.0
_MIN_OUTLIER_STATISTIC = 6.0  # chi-squared on two degrees of freedom
_MIN_ROWS_FOR_MOMENTS = 25  # with fewer, outliers can mask one another


@kernel
def is_worth_fitting(
    work: Workspace, family: int, variance_model: int, extra_penalty: float
) -> bool:
    """``extra_penalty`` is that noise model's complexity penalty minus the current one's."""
    search, solution, noise = work.search, work.solution, work.model.noise
    if (
        noise.program_indices[family, variance_model] == FUSED
        or family == BINOMIAL
        or noise.random_effect_counts[family]
    ):
        return True
    if not search.has_score_tests:
        _run_score_tests(work)
    slack = _SINGLE_CURVE_SLACK if work.model.curve_count == 1 else _MIXTURE_SLACK
    required = extra_penalty / work.data.duplication / slack
    if family == solution.family:
        if solution.variance_model == CONSTANT_CV and variance_model == POWER:
            return True
        return (
            variance_model <= SEPARATE
            or search.scale_gains[variance_model] / work.data.duplication >= required
        )
    if family == POISSON:
        return (
            _MIN_POISSON_DISPERSION < search.poisson_dispersion < _MAX_POISSON_DISPERSION
            or solution.family == NEGATIVE_BINOMIAL
        )
    if family == NEGATIVE_BINOMIAL:
        return search.poisson_dispersion > 1
    if family in (GAMMA, LOGNORMAL):
        is_proportional = get_stabilizing_power(solution.family, solution.variance_model) > 0
        return (is_proportional or solution.family == SKEWED) and (
            solution.family != GAUSSIAN or search.skewness_statistic / 2 >= required
        )
    if family == GAUSSIAN or solution.family in (STUDENT_T, SKEWED):
        return True
    tails = (
        search.heavy_tail_statistic
        + (family == SKEWED) * _LIGHT_TAIL_FACTOR * search.light_tail_statistic
    )
    is_plausible = solution.family == GAUSSIAN or tails > 10 * required
    return is_plausible and (tails + (family == SKEWED) * search.skewness_statistic) / 2 >= required


@kernel
def may_have_outliers(work: Workspace) -> bool:
    is_suspect = work.data.total_weight < _MIN_ROWS_FOR_MOMENTS or work.solution.family in (
        STUDENT_T,
        SKEWED,
    )
    for k in range(work.model.curve_count):
        compute_moments(work, k)
        statistics = work.evaluation.residual_statistics[k]
        (skewness_z, kurtosis_z) = compute_shape_z(work, k)
        excess = (
            statistics[STANDARDIZED_RSS] - statistics[COUNT]
            if work.solution.variance_model == KNOWN
            else 0.0
        )
        is_suspect |= max(skewness_z**2 + kurtosis_z**2, excess) > _MIN_OUTLIER_STATISTIC
    return is_suspect


@kernel
def _run_score_tests(work: Workspace) -> None:
    search, rss, mean_sum = work.search, 0.0, 1e-300
    search.skewness_statistic = search.heavy_tail_statistic = search.light_tail_statistic = 0.0
    for variance_model in range(VARIANCE_MODEL_COUNT):
        search.scale_gains[variance_model] = 0.0
    for k in range(work.model.curve_count):
        if not is_populated(work, k):
            continue
        compute_moments(work, k)
        skewness_z, kurtosis_z = compute_shape_z(work, k)
        search.skewness_statistic += skewness_z**2
        search.heavy_tail_statistic += max(kurtosis_z, 0.0) ** 2
        search.light_tail_statistic += min(kurtosis_z, 0.0) ** 2
        if not has_negligible_residuals(work, k):
            add_predicted_scale_gains(work, k, search.scale_gains)
        weights, active = work.evaluation.weighted_responsibility[k], work.solution.active_range[k]
        rss += work.evaluation.residual_statistics[k, RSS]
        mean_sum += compute_dot(
            weights, work.data.y, work.data.design_matrix[0], active[0], active[1]
        )
    search.poisson_dispersion, search.has_score_tests = rss / mean_sum, True
