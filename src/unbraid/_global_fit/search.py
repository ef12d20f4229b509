"""The search for the global optimum: start values, the noise model, and each group's mode."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from unbraid._core.columns import Floats
from unbraid._engine.records.constants import FITTED, OUTSIDE_SUPPORT
from unbraid._engine.records.job import EngineOutput
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.state import split_state
from unbraid._global_fit.newton import compute_gain, maximize_profile
from unbraid._global_fit.noise import (
    build_sharing,
    compute_group_criteria,
    compute_noise_criterion,
    find_usable_groups,
    list_noise_models,
)
from unbraid._global_fit.problem import NoiseIndex, Problem, Profile, Sharing, Solution

# Start values and the noise model are chosen on a sample of the groups.
_MIN_SAMPLE_GROUPS, _MAX_SAMPLE_GROUPS, _MAX_SAMPLE_ROWS = 8, 96, 8192
_MAX_GROUP_STARTS = 16
_MAX_SEARCH_ROUNDS = 4
_MAX_GAIN_PER_PARAMETER = 10.0  # from refitting a shared parameter under another noise model
_SAME_OPTIMUM = 0.01  # in log-likelihood


def find_solution(problem: Problem) -> Solution:
    sample = _sample_groups(problem).subsample
    separate = sample.search_separately(sample.compiled)
    base, *alternatives = list_noise_models(sample, separate)
    first = _try_start_values(sample, separate, base)
    if alternatives:
        first = _search_again(sample, first)
    best = _select_noise_model(sample, first, first, alternatives)
    if best is not first:  # The first noise model was wrong, and may have misled the start values.
        restarted = _try_start_values(sample, separate, best.sharing.noise)
        if compute_gain(restarted.profile, best.profile) > 1:
            best = _select_noise_model(sample, first, restarted, alternatives)
    if sample is problem:
        return best if alternatives and best is first else _search_again(problem, best)
    solution = _solve_from(problem, best.profile.values, best.sharing.noise)
    outcome = solution.searched.outcome
    is_lost = (outcome == OUTSIDE_SUPPORT) | (outcome == FITTED) & ~solution.profile.is_fitted
    if best is not first and is_lost.any():  # Some group outside the sample rules that noise out.
        solution = _solve_from(problem, first.profile.values, base)
    return _search_again(problem, solution)


def _sample_groups(problem: Problem) -> Problem:
    count = _MAX_SAMPLE_ROWS * len(problem) // problem.starts[-1]
    count = min(max(count, _MIN_SAMPLE_GROUPS), _MAX_SAMPLE_GROUPS)
    if len(problem) <= count:
        return problem
    # The largest groups come first, in case most are too small to fit. Ties are broken at random.
    usable_counts = np.add.reduceat(problem.data.find_usable_rows(), problem.starts[:-1])
    is_small = usable_counts <= problem.compiled.arrays.parameter_count
    keys = np.random.default_rng(problem.settings.seed).random(len(problem)) * (usable_counts > 0)
    order = np.lexsort((-keys, np.where(is_small, -usable_counts, -np.inf)))
    return problem.select_groups(np.sort(order[:count]))


def _try_start_values(
    problem: Problem, separate: EngineOutput, noise: NoiseIndex | None
) -> Solution:
    """Stop when enough different starts have led to the best optimum: more, if some did not."""
    arrays, solutions, scores = problem.compiled.arrays, [], []
    is_linear = arrays.linear_counts[-1] == arrays.parameter_count
    required_count = 4 if arrays.curve_count > 1 else 1 if is_linear else 3
    proposals = _propose_start_values(problem, separate)
    # Without any estimate, some values are still needed to find out why each group fails.
    default = np.ones(len(problem.names)).clip(*arrays.extended_bounds[problem.parameter_indices].T)
    for values in chain([next(proposals, default)], proposals):
        solutions.append(solution := _solve_from(problem, values, noise))
        is_fitted = solution.profile.is_fitted
        criteria = compute_group_criteria(problem, solution.sharing, solution.profile)
        scores.append((int(is_fitted.sum()), float(criteria[is_fitted].sum())))
        count, criterion = max(scores)
        hit_count = sum(score > (count, criterion - _SAME_OPTIMUM) for score in scores)
        if hit_count >= required_count + 2 * (hit_count < len(scores)):
            break
    return solutions[scores.index(max(scores))]


def _propose_start_values(problem: Problem, separate: EngineOutput) -> Iterator[Floats]:
    """Estimates from single groups, the most precise first, and from groups merged into one."""
    indices, is_fitted = problem.parameter_indices, separate.outcome == FITTED
    estimates, sd = (array[is_fitted][:, indices] for array in (separate.estimate, separate.sd))
    order = np.argsort(sd.argsort(axis=0).argsort(axis=0).sum(axis=1), kind="stable")
    if len(order):
        yield np.median(estimates, axis=0)
        yield estimates[order[0]]
    for part_count in 1, 2:
        starts = np.unique(problem.starts[np.linspace(0, len(problem), part_count + 1, dtype=int)])
        merged = replace(problem, starts=starts).search_separately(problem.compiled)
        yield from merged.estimate[merged.outcome == FITTED][:, indices]
        if part_count == 1:
            yield from estimates[order[1:_MAX_GROUP_STARTS]]


def _select_noise_model(
    problem: Problem, first: Solution, best: Solution, alternatives: list[NoiseIndex | None]
) -> Solution:
    """Return ``best``, or a better one. The criterion is relative to ``first``."""
    is_fitted = first.profile.is_fitted
    best_criterion = compute_noise_criterion(problem, best, first)
    for noise in alternatives:
        local, searched = problem.search_locally(best.profile.values, noise)
        # The search gave each group its own noise parameters, so common ones fit no better.
        gains = searched.log_likelihood - best.profile.output.log_likelihood
        if gains[is_fitted].sum() > -_MAX_GAIN_PER_PARAMETER * len(problem.names):
            solution = _optimize_searched(problem, noise, local, searched)
            if (criterion := compute_noise_criterion(problem, solution, first)) > best_criterion:
                best, best_criterion = solution, criterion
    return best


def _solve_from(problem: Problem, values: Floats, noise: NoiseIndex | None) -> Solution:
    return _optimize_searched(problem, noise, *problem.search_locally(values, noise))


def _optimize_searched(
    problem: Problem, noise: NoiseIndex | None, local: CompiledModel, searched: EngineOutput
) -> Solution:
    sharing, values = build_sharing(problem, noise, searched)
    is_usable = find_usable_groups(problem, noise, searched)
    profile = problem.optimize_locally(sharing, values, [searched.state], is_usable)
    if problem.data.y_error.size and problem.subsample is not problem:
        # The offsets must be those of all the rows.
        searched = replace(
            searched, typical_error=np.where(profile.is_fitted, profile.output.typical_error, 1)
        )
        sharing, values = build_sharing(problem, noise, searched)
        profile = problem.optimize_locally(
            sharing, values, [profile.output.state], profile.is_fitted
        )
    return Solution(sharing, maximize_profile(problem, sharing, profile), local, searched)


def _search_again(problem: Problem, solution: Solution) -> Solution:
    """At the new shared values, a group may have a better mode, or no need for outliers."""
    sharing, profile, local, searched = solution
    arrays = problem.compiled.arrays
    for _ in range(_MAX_SEARCH_ROUNDS if profile.is_fitted.any() else 0):
        local, searched = problem.search_locally(profile.values, sharing.noise)
        is_usable = find_usable_groups(problem, sharing.noise, searched)
        improved = _keep_better_states(problem, sharing, profile, searched.state, is_usable)
        states = improved.output.state.copy()
        has_outliers = split_state(arrays, states).has_outliers
        if (is_optional := has_outliers > arrays.requires_outliers).any():
            has_outliers[:] = 0
            improved = _keep_better_states(problem, sharing, improved, states, is_optional)
        if improved is profile:
            break
        profile = maximize_profile(problem, sharing, improved)
    return Solution(sharing, profile, local, searched)


def _keep_better_states(
    problem: Problem, sharing: Sharing, profile: Profile, states: Floats, is_included: np.ndarray
) -> Profile:
    trial = problem.optimize_locally(sharing, profile.values, [states], is_included)
    new, old = (compute_group_criteria(problem, sharing, each) for each in (trial, profile))
    is_better = new > old + _SAME_OPTIMUM
    if not is_better.any():
        return profile
    states = profile.output.state.copy()
    states[is_better] = trial.output.state[is_better]
    return problem.optimize_locally(
        sharing, profile.values, [states], is_better | profile.is_fitted
    )
