"""Consistency checks on a decoded fit, so that an edited file fails on loading and not later."""

import math

import numpy as np

from unbraid._core.levels import INTERVAL_Z_VALUES
from unbraid._results import FitResult, FittedCurve
from unbraid._results.row_options import ROW_OPTIONS

_NOISE_MODELS = ("known", "shared", "separate", "varying", "proportional")
_SHARES_MODELS = ("known", "constant", "varying")


def validate_fit(fit: FitResult) -> None:
    """Raise ValueError, naming the first key whose value is invalid."""
    row_count, curve_count = len(fit.y), len(fit.curves)
    columns = fit.y, fit.labels, *fit.x.values(), *fit.row_options.values()
    subject_indices = () if fit.subject_indices is None else fit.subject_indices
    _check_keys(
        {
            "x, y or labels": all(column.shape == (row_count,) for column in columns),
            "subject_indices": np.shape(subject_indices) in ((0,), (row_count,)),
            "probabilities": fit.probabilities.shape == (row_count, curve_count),
            "labels": ((fit.labels >= -1) & (fit.labels < curve_count)).all(),
            "dropped": fit.dropped.ndim == 1
            and ((fit.dropped >= 0) & (fit.dropped < row_count)).all(),
            "subjects": np.array_equal(np.unique(subject_indices), np.arange(len(fit.subjects))),
            "row_options": fit.row_options.keys() <= set(ROW_OPTIONS),
            "points": 0 < fit.points < math.inf,
            "noise_model": fit.noise_model in _NOISE_MODELS,
            "shares_model": fit.shares_model in _SHARES_MODELS,
            "mixing": fit.mixing.x_limits.shape == (len(fit.x), 2),
        }
    )
    for curve in fit.curves:
        _validate_curve(curve, fit.model.variables)
    fit.derive_quantity("0")
    x, values = fit.mixing.x_limits.T, np.ones((2, curve_count))
    log_joint = fit.mixing.compute_log_joint(x, values, values[:, 0])
    share_sd = fit.mixing.share_sd
    _check_keys(
        {
            "mixing": log_joint.shape == (2, curve_count + 1),
            "share_sd": share_sd is None or share_sd.shape == (curve_count, 1 + len(fit.x)),
            "shapes": np.isfinite(fit.mixing.shapes).all(),
        }
    )


def _validate_curve(curve: FittedCurve, variables: tuple[str, ...]) -> None:
    count, distribution = len(curve.params), curve.distribution
    factor, draws = distribution.covariance_factor, distribution.draws
    _check_keys(
        {
            "variables": curve.variables == variables,
            "formula": curve.expression.names <= {*curve.params, *variables},
            "x_range": -math.inf < curve.x_range[0] <= curve.x_range[1] < math.inf,
            "origin": math.isfinite(distribution.origin)
            and curve.origin in (0, distribution.origin),
            "limits": curve.limits.shape == (count, 2, len(INTERVAL_Z_VALUES)),
            "bounds": curve.bounds.shape == (count, 2),
            "values": distribution.values.shape == (count,),
            "factor": factor.ndim == 2 and len(factor) == count,
            "draws": draws.ndim == 2 and (not len(draws) or draws.shape[1] == count),
            "degrees_of_freedom": distribution.degrees_of_freedom > 0,
        }
    )
    # Predictions use `distribution.values`, so an edit of `params` would silently have no effect.
    for (name, value), fitted in zip(curve.params.items(), distribution.values, strict=True):
        if name not in curve.shift_rules and not np.isclose(value, fitted, 1e-9, 0, equal_nan=True):
            raise ValueError(
                f"params.{name} is {value:.10g}, but the fitted value is {fitted:.10g}"
            )


def _check_keys(is_valid: dict[str, bool | np.bool]) -> None:
    for key, valid in is_valid.items():
        if not valid:
            raise ValueError(f"{key} is out of range or inconsistent with the rest of the file")
