"""Confidence limits: Wald's, or from the profile likelihood where the quadratic model is poor."""

import math

from unbraid._core.levels import INDEX_OF_95, INTERVAL_Z_VALUES
from unbraid._engine.inference.covariance import (
    get_covariance,
    has_no_derivative,
    is_first_curve_with,
)
from unbraid._engine.inference.curvature import is_near_bound, is_nonquadratic
from unbraid._engine.inference.degrees_of_freedom import approximate_t_quantile
from unbraid._engine.likelihood.curves import get_block_curves
from unbraid._engine.optimize.em import evaluate_solution, restore_and_evaluate, run_em
from unbraid._engine.optimize.newton import run_newton
from unbraid._engine.optimize.residual_checks import has_negligible_residuals
from unbraid._engine.records.constants import BEST, COUNT, PROFILED, UNDETERMINED
from unbraid._engine.records.state import is_fused, save_state, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import KNOWN
from unbraid._jit.compilation import kernel
from unbraid._jit.records import Matrix, Vector

LEVELS = len(INTERVAL_Z_VALUES)
_MAX_PROFILE_STEPS, _MAX_STEP_REDUCTIONS = 14, 7
_PROFILE_TOLERANCE = 0.003
_BISECTION_COUNT = 24


@kernel
def compute_wald_limits(work: Workspace, limits: Matrix) -> None:
    model, theta, sd = work.model, work.solution.theta, work.uncertainty.sd
    for k in range(model.curve_count):
        for level in range(LEVELS):
            quantile = approximate_t_quantile(
                INTERVAL_Z_VALUES[level], work.uncertainty.degrees_of_freedom[k]
            )
            for a in range(model.block_sizes[k]):
                index = model.parameter_indices[k, a]
                half_width = quantile * sd[index] if sd[index] > 0 else 0.0
                limits[index, level] = max(
                    theta[index] - half_width, model.extended_bounds[index, 0]
                )
                limits[index, LEVELS + level] = min(
                    theta[index] + half_width, model.extended_bounds[index, 1]
                )


@kernel
def compute_profile_limits(work: Workspace, limits: Matrix) -> None:
    """The current solution must be the state `BEST`, and is so again afterwards."""
    model = work.model
    for k in range(model.curve_count):
        is_quadratic = _is_quadratic(work, model.curve_count if model.has_ties else k)
        for a in range(model.block_sizes[k]):
            index = model.parameter_indices[k, a]
            if not is_first_curve_with(work, index, k):
                continue
            if has_no_derivative(work, index):
                _bracket_discontinuity(work, k, index, limits[index])
            elif not is_quadratic and 0 < work.uncertainty.sd[index] < math.inf:
                for side in range(2):
                    _profile_side(work, k, index, side, limits[index])
                    restore_and_evaluate(work, BEST)
                _check_profile(work, index, limits[index])


@kernel
def _is_quadratic(work: Workspace, block: int) -> bool:
    count, is_exact = 0.0, work.solution.variance_model != KNOWN
    for k in get_block_curves(work, block):
        count += work.evaluation.residual_statistics[k, COUNT]
        is_exact &= has_negligible_residuals(work, k)
    if is_exact or work.model.has_ridge or work.model.has_x_error:
        return True
    # With much of the information missing, few rows leave the likelihood asymmetric.
    fraction = work.uncertainty.information_fraction[block]
    if fraction < 0.8 and count * fraction**2 < 30 * work.model.block_sizes[block]:
        return False
    return not is_near_bound(work, block, 2.0) and not is_nonquadratic(work, block)


@kernel
def _bracket_discontinuity(work: Workspace, k: int, index: int, limits: Vector) -> None:
    """Bisect for the limits of a location on which the likelihood depends only in steps."""
    solution, x_limits = work.solution, work.scales.x_limits[work.model.variable[index]]
    center, maximum_objective = solution.theta[index], solution.objective
    span, is_bounded = abs(work.model.factor[index]) * (x_limits[1] - x_limits[0]), True
    for position in range(2 * LEVELS):
        sign, z = 2.0 * (position // LEVELS) - 1, INTERVAL_Z_VALUES[position % LEVELS]
        # The likelihood ratio of a change point has an exponential tail, not a chi-squared one.
        inside, outside, max_drop = 0.0, span, -math.log(1 - math.sqrt(math.erf(z / math.sqrt(2))))
        for _ in range(_BISECTION_COUNT):
            middle = (inside + outside) / 2
            set_parameter(work, index, center + sign * middle)
            evaluate_solution(work)
            inside, outside = (
                (middle, outside)
                if maximum_objective - solution.objective < max_drop
                else (inside, middle)
            )
        set_parameter(work, index, center + sign * outside)
        is_bounded &= outside < span or position % LEVELS > INDEX_OF_95
        limits[position] = (
            solution.theta[index]
            if outside < span
            else work.model.extended_bounds[index, position // LEVELS]
        )
    restore_and_evaluate(work, BEST)
    if is_bounded:
        work.uncertainty.parameter_flags[index] &= ~UNDETERMINED
        work.uncertainty.sd[index] = (
            limits[LEVELS + INDEX_OF_95] - limits[INDEX_OF_95]
        ) / math.sqrt(12)


@kernel
def _check_profile(work: Workspace, index: int, limits: Vector) -> None:
    """An interval far inside one standard deviation means a ridge too narrow to follow."""
    low = limits[INDEX_OF_95]
    high = limits[LEVELS + INDEX_OF_95]
    bounds = work.model.extended_bounds[index]
    if high - low < 0.05 * work.uncertainty.sd[index] and low > bounds[0] and high < bounds[1]:
        work.uncertainty.parameter_flags[index] |= UNDETERMINED
        for level in range(2 * LEVELS):
            limits[level] = bounds[level // LEVELS]


@kernel
def _profile_side(work: Workspace, k: int, index: int, side: int, limits: Vector) -> None:
    """Step one parameter outwards past the 95% level, refitting the others at each step.

    If the formula's domain ends first, that is the limit.
    """
    model, solution, uncertainty, sign = work.model, work.solution, work.uncertainty, 2.0 * side - 1
    maximum_objective = solution.objective
    center = solution.theta[index]
    df = uncertainty.degrees_of_freedom[k]
    max_distance, level = abs(model.extended_bounds[index, side] - center), 0
    for other in range(model.parameter_count):
        uncertainty.profile_direction[other] = (
            sign * get_covariance(work, index, other) / uncertainty.sd[index] ** 2
        )
    distance = t = 0.0
    step = uncertainty.sd[index] * approximate_t_quantile(1.1, df)
    solution.is_fixed[index], is_blocked = 1, False
    for _ in range(_MAX_PROFILE_STEPS):
        requested = min(step, max_distance - distance)
        if not requested > 0 or level > INDEX_OF_95:
            break
        step, previous_t = _advance_profile(work, index, requested, maximum_objective), t
        is_blocked = step < requested
        if step == 0:
            break
        distance += step
        t = max(
            _convert_to_t(maximum_objective - solution.objective, df, uncertainty.dispersion[k]),
            t + 1e-9,
        )
        # Beyond the last step the profile is extrapolated linearly.
        while level < LEVELS and (
            level > INDEX_OF_95 or approximate_t_quantile(INTERVAL_Z_VALUES[level], df) <= t
        ):
            excess = (approximate_t_quantile(INTERVAL_Z_VALUES[level], df) - t) / (t - previous_t)
            limits[LEVELS * side + level] = center + sign * min(
                distance + step * excess, max_distance
            )
            level += 1
        target = approximate_t_quantile(INTERVAL_Z_VALUES[INDEX_OF_95] + 0.1, df)
        step *= min((target - t) / (t - previous_t) * 1.1, 3.0)
    solution.is_fixed[index] = 0
    if level <= INDEX_OF_95 and max_distance == math.inf and not is_blocked:
        uncertainty.parameter_flags[index] |= UNDETERMINED
    for rest in range(level, LEVELS):
        limits[LEVELS * side + rest] = (
            center + sign * distance if is_blocked else model.extended_bounds[index, side]
        )


@kernel
def _advance_profile(work: Workspace, index: int, step: float, maximum_objective: float) -> float:
    """Step along `profile_direction` and maximize. Returns the length of the step, or 0.

    A step that lands far below the maximum is shortened. Before that it is tried without the
    predicted changes in the other parameters, which can leave the formula's domain.
    """
    model, solution, direction = work.model, work.solution, work.uncertainty.profile_direction
    start = solution.states[PROFILED]
    max_drop = 6 + 30 / work.uncertainty.degrees_of_freedom[model.curve_count]
    save_state(work, PROFILED)
    for _ in range(_MAX_STEP_REDUCTIONS):
        for other in range(model.parameter_count):
            set_parameter(work, other, start[other] + step * direction[other])
        evaluate_solution(work)
        if not solution.objective > -1e100:
            for other in range(model.parameter_count):
                solution.theta[other] = solution.theta[other] if other == index else start[other]
            evaluate_solution(work)
        if solution.objective > -1e100 and (
            run_em(work, 4 if is_fused(work) else 1, _PROFILE_TOLERANCE, -math.inf)
            >= _PROFILE_TOLERANCE
            or not is_fused(work)
        ):
            run_newton(work, _PROFILE_TOLERANCE, 10, -math.inf)
        if maximum_objective - solution.objective < max_drop:
            for other in range(model.parameter_count):
                direction[other] = (solution.theta[other] - start[other]) / step
            return step
        step /= 2.5
        restore_and_evaluate(work, PROFILED)
    return 0.0


@kernel
def _convert_to_t(drop: float, degrees_of_freedom: float, dispersion: float) -> float:
    """The t statistic that this drop in log-likelihood stands for in a linear model."""
    drop = max(drop, 0.0)
    if degrees_of_freedom > 1e7:
        return math.sqrt(2 * drop)
    count = degrees_of_freedom * max(dispersion, 1.0)
    return math.sqrt(degrees_of_freedom * math.expm1(min(2 * drop / count, 50.0)))
