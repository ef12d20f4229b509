"""A global fit from start to end, and its result records."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.levels import INDEX_OF_95, INTERVAL_Z_VALUES
from unbraid._engine.records.constants import DROPPED, FITTED, NO_FIT, UNDETERMINED
from unbraid._engine.records.job import EngineOutput
from unbraid._fitting.assembly import build_fit, build_fits
from unbraid._fitting.diagnostics import describe_failure
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings
from unbraid._global_fit.covariance import Covariance, compute_covariance
from unbraid._global_fit.intervals import compute_limits
from unbraid._global_fit.noise import find_usable_groups
from unbraid._global_fit.problem import Problem, Profile, Sharing, Solution, build_problem
from unbraid._global_fit.request import check_group_count
from unbraid._global_fit.search import find_solution
from unbraid._model import Model
from unbraid._public import Fit, Fits

_UNCERTAINTY_FIELDS = ("sd", "limits", "covariance_factor", "parameter_flags", "degrees_of_freedom")


@np.errstate(all="ignore")
def fit_globally(
    model: Model, names: tuple[str, ...], data: FitInput, starts: Integers, settings: Settings
) -> Fits:
    """``data`` is sorted by group, and ``starts`` has each group's first row, then the end."""
    check_group_count(len(starts) - 1)
    problem = build_problem(model, names, data, starts, settings)
    compiled, solution = problem.compiled, find_solution(problem)
    sharing, profile = solution.sharing, solution.profile
    profile = problem.optimize_locally(
        sharing, profile.values, [profile.output.state], profile.is_fitted, is_final=True
    )
    output, covariance = _add_uncertainty(problem, sharing, profile)
    fits = build_fits(compiled, output, np.diff(starts), data)
    if covariance is None:
        return replace(
            fits, status=_describe_failures(problem, solution, fits), shared_params=names
        )
    cells = np.ix_(fits.is_fitted, [fits.names.index(name) for name in compiled.free])
    fits.degrees_of_freedom[cells] = covariance.degrees_of_freedom[fits.is_fitted]
    factors = covariance.variance_factors
    refit: Any = partial(_build_group_fit, problem, sharing, profile.values, output, factors)
    fits = replace(
        fits,
        status=_describe_failures(problem, solution, fits),
        shared_params=names,
        shared_parameter_count=len(sharing.indices),
        refit=refit,
    )
    if fits.shared and fits.shared.noise_model == "shared" and not data.y_error.size:
        return replace(fits, noise=np.where(fits.is_fitted, fits.shared.noise, np.nan))
    return fits


def _add_uncertainty(
    problem: Problem, sharing: Sharing, profile: Profile
) -> tuple[EngineOutput, Covariance | None]:
    output = replace(profile.output, outcome=np.where(profile.is_fitted, FITTED, NO_FIT))
    is_failed_row = ~profile.is_fitted.repeat(np.diff(problem.starts))
    output.labels[is_failed_row], output.probability[is_failed_row] = DROPPED, np.nan
    if not profile.is_fitted.any():
        return output, None
    covariance = compute_covariance(problem, sharing, profile)
    limits = compute_limits(problem, sharing, profile, covariance)
    is_unbounded = np.isinf(limits[..., INDEX_OF_95 :: len(INTERVAL_Z_VALUES)]).any(axis=2)
    output = replace(
        output,
        sd=covariance.sd,
        limits=limits,
        covariance_factor=covariance.factor,
        parameter_flags=covariance.flags | UNDETERMINED * is_unbounded,
        degrees_of_freedom=covariance.curve_degrees_of_freedom,
    )
    return output, covariance


def _describe_failures(problem: Problem, solution: Solution, fits: Fits) -> list[str]:
    status, searched = list(fits.status), solution.searched
    is_usable = find_usable_groups(problem, solution.sharing.noise, searched)
    for group in np.flatnonzero(~fits.is_fitted & ~is_usable).tolist():
        if searched.outcome[group] != FITTED:
            status[group] = describe_failure(solution.local, searched, group)
        else:
            status[group] = (
                f"Too few points are usable to estimate the group's own noise: "
                f"{searched.row_count[group]}. Add points, or use noise='shared'."
            )
    return status


def _build_group_fit(
    problem: Problem,
    sharing: Sharing,
    values: Floats,
    output: EngineOutput,
    variance_factors: Floats,
    group: int,
) -> Fit:
    single = problem.select_groups([group])
    sharing = sharing._replace(offsets=sharing.offsets[[group]])
    own = single.optimize_locally(
        sharing, values, [output.state[[group]]], np.array([True]), is_final=True
    ).output
    names = "estimate", "log_likelihood", *_UNCERTAINTY_FIELDS
    own = replace(own, **{name: getattr(output, name)[[group]] for name in names})
    fit = build_fit(problem.compiled, own, single.data)
    return replace(fit, shared_params=problem.names, variance_factor=float(variance_factors[group]))
