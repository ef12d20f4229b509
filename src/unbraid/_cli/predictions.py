"""The columns that ``unbraid predict`` adds to a table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._results import FitResult
from unbraid._results.calibration import CalibrationCurve
from unbraid._streaming.outputs import OUTLIER, build_assignment_columns
from unbraid._tables import TableColumns

Columns = dict[str, pl.Series]


def predict_y(fit: FitResult, rows: Any, points: TableColumns, level: float) -> Columns:
    x = {variable: points.variables[variable][rows] for variable in fit.model.variables}
    matrix = np.column_stack(list(x.values()))
    is_complete = np.isfinite(matrix).all(axis=1)
    with np.errstate(all="ignore"):
        prediction = fit.predict(x, level)
    arrays = {
        "": prediction.values,
        "_low": prediction.low,
        "_high": prediction.high,
        "_share": prediction.probabilities,
    }
    columns = {
        curve.name + suffix: _build_series(np.where(is_complete, values[:, index], np.nan))
        for index, curve in enumerate(fit.curves)
        for suffix, values in arrays.items()
    }
    low, high = fit.mixing.x_limits.T
    columns["extrapolated"] = pl.Series(((matrix < low) | (matrix > high)).any(axis=1))
    if points.y is not None:
        options = {name: values[rows] for name, values in points.per_point.items()}
        assignment = _classify_rows(fit, fit.log_joint(x, points.y[rows], **options))
        # A single formula is named "curve" by default.
        columns = {
            f"{n}_value" if n in assignment else n: c for n, c in columns.items()
        } | assignment
    return columns


def predict_x(fit: FitResult, rows: Any, points: TableColumns, level: float) -> Columns:
    """The columns start with ``x`` for a single curve, and else with ``NAME_x``."""
    assert points.y is not None
    y, y_error = points.y[rows], None if points.y_error is None else points.y_error[rows]
    columns, is_extrapolated = {}, np.zeros(len(y), bool)
    for curve in fit.curves:
        x = curve.predict_x(y, level, y_error=y_error)
        prefix = "x" if len(fit.curves) == 1 else f"{curve.name}_x"
        for suffix, values in ("", x.value), ("_sd", x.sd), ("_low", x.low), ("_high", x.high):
            columns[prefix + suffix] = _build_series(values)
        is_extrapolated |= (x.value < curve.x_range[0]) | (x.value > curve.x_range[1])
    return columns | {"extrapolated": pl.Series(is_extrapolated)}


def predict_by_group(
    predict: Callable[..., Columns],
    fits: Mapping[str, FitResult],
    points: TableColumns,
    level: float,
) -> Columns:
    if points.group_name is None:
        raise InputError("The saved file has a fit for each group. Name their column with --group.")
    index = pl.DataFrame({"group": points.table.get_text(points.group_name)}).with_row_index("#")
    parts = [
        pl.DataFrame({"#": rows["#"]} | predict(fits[group], rows["#"].to_numpy(), points, level))
        for (group,), rows in index.group_by("group", maintain_order=True)
        if group in fits
    ]
    if not parts:
        raise InputError(
            f"No group in column {points.group_name} has a saved fit. "
            f"The saved groups have names such as {next(iter(fits))!r}."
        )
    joined = index.select("#").join(pl.concat(parts, how="diagonal"), "#", "left")
    return joined.sort("#").drop("#").to_dict()


def apply_calibration(curve: CalibrationCurve, points: TableColumns, _level: float) -> Columns:
    x = points.variables["x"]
    values = _build_series(curve.predict(x))
    return {"prediction": values, "extrapolated": pl.Series(curve.extrapolated(x))}


def invert_calibration(curve: CalibrationCurve, points: TableColumns, _level: float) -> Columns:
    assert points.y is not None
    x = curve.predict_x(points.y)
    return {"x": _build_series(x), "extrapolated": pl.Series(curve.extrapolated(x))}


def _classify_rows(fit: FitResult, log_joint: Floats) -> Columns:
    with np.errstate(invalid="ignore"):
        probability = np.exp(log_joint.max(axis=1) - np.logaddexp.reduce(log_joint, axis=1))
    names = [*(curve.name for curve in fit.curves), OUTLIER]
    return build_assignment_columns(names, log_joint.argmax(axis=1), probability)


def _build_series(values: Any) -> pl.Series:
    return pl.Series(values, nan_to_null=True)
