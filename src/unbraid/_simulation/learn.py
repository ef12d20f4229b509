"""A model from training points whose true parameters are known."""

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid._core.columns import Integers, get_variable_columns
from unbraid._core.errors import FitWarning, InputError
from unbraid._core.groups import encode_groups
from unbraid._fitting.fit_input import FitInput, build_fit_input
from unbraid._model import Curve, Model
from unbraid._model.description import CurvesLike
from unbraid._model.variables import find_variables
from unbraid._simulation.mixture_estimation import REMEDY, estimate_mixture, estimate_range
from unbraid._simulation.parameters import ParameterTable, as_table, evaluate_model_curve

_MARGIN = 0.1
_MAX_ROWS = 500_000  # larger inputs are sampled
_MIN_GROUP_COUNT = 20


def learn(
    x: Any,
    y: Any,
    groups: Any,
    truth: Any,
    curves: CurvesLike | Model,
    *,
    family: str | None = None,
    trials: Any = None,
) -> Model:
    """Estimate the bounds, each curve's x-range, the noise family, the noise and the shares.

    ``truth`` has one row per group and a column for each parameter: a data frame, a mapping of
    columns, or an array in the order of the groups' first appearance and of the parameters.
    Of a ``Model`` given as ``curves``, only the formulas, names, ties, variables and family are
    kept. ``family`` and ``trials`` are as in `fit`.
    """
    model = _prepare_model(curves, x, family)
    data = build_fit_input(get_variable_columns(x, model.variables), y, {"trials": trials})
    names, group = encode_groups(groups, len(data.y))
    table = as_table(truth, "The truth", names, model.names).match_case(model.names)
    model = _rename_to_columns(model, table)
    params = table.pick(names, model.names, "The truth")
    rows = _select_rows(data)
    data, group = data.take(rows), group[rows]
    columns = dict(zip(model.variables, data.x, strict=True))
    by_row = dict(zip(model.names, params[group].T, strict=True))
    values = np.empty((len(model.curves), len(rows)))
    for index, curve_values in enumerate(values):
        curve_values[:] = evaluate_model_curve(model, index, columns, by_row)
    model, misfit_curves = estimate_mixture(_learn_bounds(model, table), data, group, values)
    for name in misfit_curves:
        _issue_warning(f"The points miss curve {name!r} in a pattern. {REMEDY}", 3)
    return model


def _prepare_model(curves: CurvesLike | Model, x: Any, family: str | None) -> Model:
    model = curves if isinstance(curves, Model) else Model(curves)
    if model.share_variables or model.random_effects in ("intercept", "slope"):
        option = "share_variables" if model.share_variables else "random_effects"
        raise InputError(
            f"learn cannot be combined with {option}. Learn without it, then add it to the model."
        )
    variables = find_variables(model.curves, x, model.variables)
    return replace(model, variables=variables, family=family or model.family)


def _rename_to_columns(model: Model, table: ParameterTable) -> Model:
    """Built-in curves take the table's columns in order, when it has none of their own names."""
    if (
        len(table.names) != len(model.names)
        or set(table.names) & {*model.names, *model.variables}
        or not all(name.isidentifier() for name in table.names)
        or not all(curve.definition.builtin_name for curve in model.curves)
    ):
        return model
    column = dict(zip(model.names, table.names, strict=True))
    curves = []
    for curve, own in zip(model.curves, model.qualified_names, strict=True):
        words = re.split(r"(\w+)", curve.definition.formula)
        curves.append(Curve("".join(column[own[w]] if w in own else w for w in words), curve.name))
    return replace(model, curves=tuple(curves), tie=tuple(column[name] for name in model.tie))


def _select_rows(data: FitInput) -> Integers:
    """The rows to learn from, in order of the first variable."""
    rows, total = np.flatnonzero(data.find_usable_rows()), len(data.y)
    if not len(rows):
        raise InputError("No training point has both an x and a y. Check the columns.")
    if len(rows) < total:
        _issue_warning(f"Dropped {total - len(rows):,} of {total:,} rows with a missing x or y.")
    if len(rows) > _MAX_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False, shuffle=False)
    return rows[np.argsort(data.x[0, rows])]


def _learn_bounds(model: Model, table: ParameterTable) -> Model:
    if len(table.groups) < 2:
        raise InputError("One group cannot show how parameters vary. Give two or more groups.")
    if len(table.groups) < _MIN_GROUP_COUNT:
        _issue_warning(
            f"Bounds from {len(table.groups)} groups are rough. Add groups, or edit the bounds."
        )
    bounds, fix = {}, {}
    for name in model.names:
        values = table.values[:, table.names.index(name)]
        values = values[np.isfinite(values)]
        if span := estimate_range(values.min(), values.max(), len(values)):
            bounds[name] = span
        else:
            fix[name] = values[0]
    curves = [
        Curve(
            curve.formula,
            curve.name,
            bounds={
                local: bounds[qualified] for local, qualified in own.items() if qualified in bounds
            },
            fix={local: fix[qualified] for local, qualified in own.items() if qualified in fix},
        )
        for curve, own in zip(model.curves, model.qualified_names, strict=True)
    ]
    return replace(model, curves=tuple(curves), estimate="mean", margin=_MARGIN)


def _issue_warning(message: str, stacklevel: int = 4) -> None:
    warnings.warn(message, FitWarning, stacklevel=stacklevel)
