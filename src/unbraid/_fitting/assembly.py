"""Conversion of the engine's output to result records."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.errors import InputError
from unbraid._core.levels import INDEX_OF_95, INTERVAL_Z_VALUES
from unbraid._engine.records.constants import COUNT, DROPPED, FITTED, STANDARDIZED_RSS
from unbraid._engine.records.job import EngineOutput
from unbraid._families.noise_model import FAMILY_VARIANTS
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.diagnostics import build_warnings, check_share_variables, describe_failure
from unbraid._fitting.estimates import Estimates, compute_estimates
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.state import (
    build_mixing,
    compute_curve_noise,
    compute_typical_noise,
    count_free_parameters,
    get_curve_formula,
    get_family_names,
    get_noise_model_names,
    get_outlier_flags,
    get_shares_model_names,
    split_state,
)
from unbraid._public import Fit, Fits
from unbraid._results import FittedCurve
from unbraid._results.curve import ParameterDistribution
from unbraid._results.fits import raise_rows_unavailable
from unbraid._results.row_options import ROW_OPTIONS
from unbraid._results.uncertainty import rescale_factor

_NO_DRAWS = np.zeros((0, 0))
_RANDOM_EFFECT_COUNTS = np.array([count for _, count in FAMILY_VARIANTS], dtype=np.int8)


class _SelectedModels(NamedTuple):
    """For each group, the nuisance model that the engine selected, and its statistics."""

    family: list[str]
    noise_model: list[str]
    shares_model: list[str]
    has_outliers: np.ndarray
    random_effect_count: Integers
    is_fully_labelled: np.ndarray
    is_latent: np.ndarray
    curve_noise: Floats
    rss: Floats  # the minimised sum of squares; NaN unless the fit is least squares


def build_fits(
    compiled: CompiledModel,
    output: EngineOutput,
    row_counts: Integers,
    data: FitInput | None = None,
) -> Fits:
    """The groups are numbered from 0. ``data`` holds their rows, one group after another."""
    model, estimates = compiled.model, compute_estimates(compiled, output)
    is_failed, status = output.outcome != FITTED, ["ok"] * len(row_counts)
    for group in is_failed.nonzero()[0].tolist():
        status[group] = describe_failure(compiled, output, group)

    def mask_failed(values: Floats) -> Floats:
        return np.where(is_failed, np.nan, values.T).T

    selected = _describe_models(compiled, output, row_counts, data)
    curve_of = {name: k for k, names in enumerate(model.qualified_names) for name in names.values()}
    curve_indices = list(curve_of.values())
    return Fits(
        groups=list(range(len(row_counts))),
        names=list(model.names),
        estimates=mask_failed(estimates.values),
        sd=mask_failed(estimates.sd),
        low=mask_failed(estimates.limits[:, :, INDEX_OF_95]),
        high=mask_failed(estimates.limits[:, :, len(INTERVAL_Z_VALUES) + INDEX_OF_95]),
        degrees_of_freedom=mask_failed(output.degrees_of_freedom[:, curve_indices]),
        covariance_factor=mask_failed(rescale_factor(estimates.covariance_factor, estimates.sd)),
        status=status,
        warnings=build_warnings(compiled, output, row_counts, estimates.origins),
        log_likelihood=mask_failed(output.log_likelihood),
        free_parameters=count_free_parameters(output),
        points=output.total_weight,
        sample_size=_count_units(output, row_counts, data),
        outlier_count=_count_by_group(output.labels == -1, row_counts) * ~is_failed,
        dropped_count=row_counts - output.row_count,
        family=selected.family,
        noise_model=selected.noise_model,
        shares_model=selected.shares_model,
        random_effect_count=selected.random_effect_count,
        has_outliers=selected.has_outliers,
        is_latent=selected.is_latent,
        rss=mask_failed(selected.rss),
        noise=mask_failed(compute_typical_noise(compiled, output)),
        shares=mask_failed(_compute_shares(compiled, output)[:, :-1]),
        origin=np.where(estimates.origins.any(axis=1), output.origin, 0.0),
        parameter_origins=mask_failed(estimates.origins[:, curve_indices]),
        curve_names=[tuple(curve.name for curve in model.curves)] * len(row_counts),
        labels=np.maximum(output.labels, -1),
        probability=output.probability,
        probabilities=output.probabilities,
        refit=raise_rows_unavailable,
        is_penalized=bool(compiled.arrays.has_ridge),
    )


def build_fit(compiled: CompiledModel, output: EngineOutput, data: FitInput) -> Fit:
    if output.outcome[0] != FITTED:
        raise InputError(describe_failure(compiled, output, 0))
    model, estimates = compiled.model, compute_estimates(compiled, output)
    row_counts, shares = np.array([len(data.y)]), _compute_shares(compiled, output)[0].tolist()
    selected = _describe_models(compiled, output, row_counts, data)
    noise = selected.curve_noise[0].tolist()
    best = _compute_best_values(compiled, output) if model.estimate == "mean" else estimates.values
    subjects, subject_indices = data.encode_subjects()
    fit = Fit(
        model=model,
        curves=tuple(
            _build_curve(compiled, k, output, estimates, shares[k], noise[k], data)
            for k in range(len(model.curves))
        ),
        noise_model=selected.noise_model[0],
        shares_model=selected.shares_model[0],
        outlier_share=shares[-1] if selected.has_outliers[0] else None,
        log_likelihood=float(output.log_likelihood[0]),
        free_parameters=int(count_free_parameters(output)[0]),
        points=float(output.total_weight[0]),
        best_params=dict(zip(model.names, best[0].tolist(), strict=True)),
        x=dict(zip(model.variables, data.x, strict=True)),
        y=data.y,
        labels=np.maximum(output.labels, -1),
        probabilities=output.probabilities,
        dropped=(output.labels == DROPPED).nonzero()[0],
        warnings=build_warnings(compiled, output, row_counts, estimates.origins)[0],
        mixing=build_mixing(compiled, output),
        row_options={name: column for name in ROW_OPTIONS if (column := getattr(data, name)).size},
        rss=float(selected.rss[0]),
        is_fully_labelled=bool(selected.is_fully_labelled[0]),
        subjects=subjects,
        subject_indices=subject_indices if subjects else None,
    )
    messages = check_share_variables(fit)
    return replace(fit, warnings=fit.warnings + messages) if messages else fit


def _compute_best_values(compiled: CompiledModel, output: EngineOutput) -> Floats:
    at_maximum = copy.copy(output)
    at_maximum.estimate = split_state(compiled.arrays, output.state).parameters
    return compute_estimates(compiled, at_maximum).values


@np.errstate(all="ignore")
def _compute_shares(compiled: CompiledModel, output: EngineOutput) -> Floats:
    """Return (groups, curves + 1) mixing weights, with that of the outliers last."""
    shares = output.residual_statistics[:, :, COUNT] / output.total_weight[:, None]
    if len(compiled.arrays.known_weights):
        shares[:, :-1] = compiled.arrays.known_weights * (1 - shares[:, -1:])
    return shares


def _describe_models(
    compiled: CompiledModel, output: EngineOutput, row_counts: Integers, data: FitInput | None
) -> _SelectedModels:
    families = get_family_names(compiled, output)
    noise_models = get_noise_model_names(compiled, output)
    has_outliers, noise = get_outlier_flags(compiled, output), compute_curve_noise(compiled, output)
    effect_counts = _RANDOM_EFFECT_COUNTS[split_state(compiled.arrays, output.state).family]
    is_labelled = _find_fully_labelled(output, row_counts, data)
    is_latent = ~is_labelled & (len(compiled.curves) > 1)
    is_plain = [pair == ("gaussian", "shared") for pair in zip(families, noise_models, strict=True)]
    is_least_squares = ~(is_latent | has_outliers) & (effect_counts == 0) & is_plain
    if data is not None and (data.censored.size or data.x_error.size):
        is_least_squares[:] = False
    squares = output.residual_statistics[:, :-1, STANDARDIZED_RSS].sum(axis=1)
    return _SelectedModels(
        families,
        noise_models,
        get_shares_model_names(compiled, output),
        has_outliers,
        effect_counts,
        is_labelled,
        is_latent,
        noise,
        np.where(is_least_squares, squares * noise[:, 0] ** 2, np.nan),
    )


def _count_units(output: EngineOutput, row_counts: Integers, data: FitInput | None) -> Floats:
    """Return each group's number of subjects that have usable rows, or else its total weight."""
    if data is None or not data.subjects.size:
        return output.total_weight
    groups, stride = np.arange(len(row_counts)).repeat(row_counts), int(data.subjects.max()) + 1
    pairs = np.unique((groups * stride + data.subjects.astype(np.int64))[output.labels != DROPPED])
    return np.bincount(pairs // stride, minlength=len(row_counts)).astype(float)


def _find_fully_labelled(
    output: EngineOutput, row_counts: Integers, data: FitInput | None
) -> np.ndarray:
    if data is None or not data.labels.size:
        return np.zeros(len(row_counts), dtype=bool)
    return _count_by_group(~(data.labels >= 0) & (output.labels != DROPPED), row_counts) == 0


def _count_by_group(mask: np.ndarray, row_counts: Integers) -> Integers:
    return np.diff(np.searchsorted(np.flatnonzero(mask), np.cumsum(row_counts)), prepend=0)


def _build_curve(
    compiled: CompiledModel,
    k: int,
    output: EngineOutput,
    estimates: Estimates,
    share: float,
    noise: float,
    data: FitInput,
) -> FittedCurve:
    model, names, parameter_indices = (
        compiled.model,
        compiled.model.qualified_names[k],
        compiled.curves[k].parameter_indices,
    )
    columns = [model.names.index(name) for name in names.values()]
    values, x = estimates.values[0, columns], data.x[0, output.labels == k]
    is_free, indices = (
        [name in parameter_indices for name in names],
        list(parameter_indices.values()),
    )
    bounds = np.column_stack([values, values])
    bounds[is_free] = compiled.arrays.extended_bounds[indices]
    low, high = (x.min(), x.max()) if len(x) else output.x_limits[0, 0]
    return FittedCurve(
        name=model.curves[k].name,
        formula=get_curve_formula(compiled, output, k),
        params=dict(zip(names, values.tolist(), strict=True)),
        sd=dict(zip(names, estimates.sd[0, columns].tolist(), strict=True)),
        share=share,
        noise=noise,
        origin=float(estimates.origins[0, k]),
        x_range=(float(low), float(high)),
        variables=model.variables,
        limits=estimates.limits[0, columns].reshape(len(names), 2, len(INTERVAL_Z_VALUES)),
        bounds=bounds,
        effective_parameter_count=float(output.effective_parameter_counts[0, k]),
        distribution=_build_distribution(compiled, k, output, values, is_free, indices),
    )


def _build_distribution(
    compiled: CompiledModel,
    k: int,
    output: EngineOutput,
    values: Floats,
    is_free: list[bool],
    indices: list[int],
) -> ParameterDistribution:
    factor, draws = np.zeros((len(values), compiled.arrays.parameter_count)), _NO_DRAWS
    values[is_free] = output.estimate[0, indices]
    factor[is_free] = output.covariance_factor[0, indices]
    if len(output.draws) and indices and not np.isnan(output.draws[indices]).any():
        draws = np.tile(values, (output.draws.shape[1], 1))
        draws[:, is_free] = output.draws[indices].T
    origin = float(output.origin[0] * compiled.arrays.is_shift_invariant[k])
    degrees_of_freedom = max(float(output.degrees_of_freedom[0, k]), 1e-3)
    return ParameterDistribution(origin, values, factor, draws, degrees_of_freedom)
