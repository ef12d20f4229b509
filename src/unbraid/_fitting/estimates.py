"""The engine's estimates as users see them: with the fixed parameters, and stated at x = 0."""

import math
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.levels import INTERVAL_Z_VALUES
from unbraid._engine.records.job import EngineOutput
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.curve_compilation import CompiledCurve
from unbraid._fitting.state import compute_typical_noise
from unbraid._formula.expression import Node, evaluate_expression
from unbraid._formula.origin import ORIGIN
from unbraid._formula.roles import ANGLE, PHASE
from unbraid._results.uncertainty import (
    ParameterUncertainty,
    approximate_t_quantiles,
    compute_gradient,
    compute_standard_error,
    propagate_expression,
)


class Estimates(NamedTuple):
    """One row per group, and one column for each of the model's names."""

    values: Floats
    sd: Floats
    limits: Floats  # (groups, names, low and high by INTERVAL_Z_VALUES)
    covariance_factor: Floats  # (groups, names, free parameters)
    origins: Floats  # (groups, curves): 0, or the x at which the curve's parameters are stated


def compute_estimates(compiled: CompiledModel, output: EngineOutput) -> Estimates:
    origins = np.zeros(output.deletion_loss.shape)
    estimates = Estimates(
        output.estimate, output.sd, output.limits, output.covariance_factor, origins
    )
    if output.origin.any():
        estimates = Estimates(*(array.copy() for array in estimates))
        for k, rules in enumerate(compiled.restatements):
            if rules:
                _shift_to_zero(compiled, k, rules, output, estimates)
    return _insert_fixed(compiled, estimates)


def _insert_fixed(compiled: CompiledModel, estimates: Estimates) -> Estimates:
    names = compiled.model.names
    if len(names) == len(compiled.free):
        return estimates
    fixed, free = (
        compiled.model.get_parameter_settings("fix"),
        [names.index(name) for name in compiled.free],
    )
    values = np.tile([fixed.get(name, math.nan) for name in names], (len(estimates.values), 1))
    limits = np.repeat(values[..., None], estimates.limits.shape[2], axis=2)
    arrays = values, np.zeros_like(values), limits, np.zeros((*values.shape, len(free)))
    for array, of_free in zip(arrays, estimates, strict=False):
        array[:, free] = of_free
    return Estimates(*arrays, estimates.origins)


@np.errstate(all="ignore")
def _shift_to_zero(
    compiled: CompiledModel,
    k: int,
    rules: dict[str, Node],
    output: EngineOutput,
    estimates: Estimates,
) -> None:
    """State curve ``k`` at x = 0 in each group where rounding leaves the curve unchanged."""
    curve, origin = compiled.curves[k], {ORIGIN: output.origin}
    names, uncertainty = list(curve.parameter_indices), _build_uncertainty(output, curve, k)
    fitted = dict(zip(names, uncertainty.values.T, strict=True)) | origin
    shifted = {
        name: propagate_expression(r, names, uncertainty, origin) for name, r in rules.items()
    }
    stated = fitted | {name: quantity.value for name, quantity in shifted.items()}
    is_accurate = _is_shift_accurate(compiled, curve, output, fitted, stated)
    estimates.origins[:, k] = np.where(is_accurate, 0, output.origin)
    groups = is_accurate & (output.origin != 0)
    for name, quantity in shifted.items():
        index, role = curve.parameter_indices[name], curve.roles[name]
        offset: Any = 0.0
        if role.kind in (PHASE, ANGLE):
            period = 2 * math.pi / abs(role.argument_coefficient)
            offset = np.nan_to_num(np.ceil(quantity.value / period - 0.5) * period)
        gradient = compute_gradient(rules[name], names, fitted)
        row = compute_standard_error(gradient, uncertainty.covariance_factor)[1]
        estimates.values[groups, index] = (quantity.value - offset)[groups]
        estimates.sd[groups, index] = quantity.sd[groups]
        estimates.limits[groups, index] = (np.vstack([quantity.low, quantity.high]) - offset).T[
            groups
        ]
        estimates.covariance_factor[groups, index] = row[groups]


def _build_uncertainty(output: EngineOutput, curve: CompiledCurve, k: int) -> ParameterUncertainty:
    """The limits and quantiles have a leading axis for INTERVAL_Z_VALUES."""
    indices, z = list(curve.parameter_indices.values()), np.reshape(INTERVAL_Z_VALUES, (-1, 1, 1))
    values, sd = output.estimate[:, indices], output.sd[:, indices]
    limits = np.moveaxis(output.limits[:, indices], -1, 0).reshape(2, len(z), *values.shape)
    quantiles = approximate_t_quantiles(z, output.degrees_of_freedom[:, [k] * len(indices)])
    factor = output.covariance_factor[:, indices]
    return ParameterUncertainty(values, sd, factor, limits, quantiles, quantiles)


def _is_shift_accurate(
    compiled: CompiledModel,
    curve: CompiledCurve,
    output: EngineOutput,
    fitted: dict[str, Any],
    stated: dict[str, Any],
) -> np.ndarray:
    low, high = output.x_limits.T
    grid = low + np.linspace(0, 1, 5)[:, None, None] * (high - low)
    columns = dict(zip(compiled.model.variables, grid.swapaxes(0, 1), strict=True))
    x = compiled.model.variables[0]
    exact = evaluate_expression(
        curve.expression, fitted | columns | {x: columns[x] - output.origin}
    )
    error = abs(evaluate_expression(curve.expression, stated | columns) - exact)
    tolerance = 1e-3 * compute_typical_noise(compiled, output) + 1e-6 / output.outlier_density
    return ((error <= tolerance) | np.isnan(exact)).all(axis=0)
