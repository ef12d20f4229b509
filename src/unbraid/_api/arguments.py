"""Validation of the arguments of `fit` and its relatives."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from unbraid._api.options import DEFAULTS, MODEL_OPTIONS
from unbraid._core.columns import get_named_columns, get_variable_columns
from unbraid._core.errors import InputError
from unbraid._core.threads import get_worker_count
from unbraid._fitting.ablation import disabled_features
from unbraid._fitting.curve_compilation import compile_curves
from unbraid._fitting.fit_input import (
    FitInput,
    build_fit_input,
    check_label_range,
    find_label_names,
)
from unbraid._fitting.request import SearchSpace, resolve_request
from unbraid._fitting.running import Settings
from unbraid._model import Model
from unbraid._model.options import check_choice


def prepare_fit(
    x: Any, y: Any, curves: Any, k: Any, options: Mapping[str, Any]
) -> tuple[Model | SearchSpace, FitInput, Settings]:
    columns = get_named_columns(x)
    request, settings = resolve_options(columns, curves, k, options)
    return request, build_input(columns, y, options, request), settings


def resolve_options(
    columns: Mapping[str, Any], curves: Any, k: Any, options: Mapping[str, Any]
) -> tuple[Model | SearchSpace, Settings]:
    """Of the data, this needs only the names of x's ``columns`` and the distinct labels."""
    model_options = {name: options.get(name) for name in MODEL_OPTIONS}
    label_names = find_label_names(options.get("labels"))
    request = resolve_request(curves, k, columns, model_options, *label_names)
    seed = options.get("seed", DEFAULTS["seed"])
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed is {seed!r:.60}; expected an integer, 0 or more.")
    worker_count = get_worker_count(options.get("workers"))
    order = check_choice(options.get("order", DEFAULTS["order"]), "order", ("position", "share"))
    if order == "share":
        _check_exchangeable(request, options.get("labels") is not None)
    return request, Settings(int(seed), disabled_features.get(), worker_count, order=order)


def build_input(
    x: Any, y: Any, row_options: Mapping[str, Any], request: Model | SearchSpace
) -> FitInput:
    if isinstance(request, Model):
        model, curve_names = request, tuple(curve.name for curve in request.curves)
    else:
        model, curve_names = request.curve_types, request.curve_names
    columns = get_variable_columns(x, model.variables, model.share_variables)
    data = build_fit_input(columns, y, row_options, curve_names)
    check_label_range(
        data, len(curve_names) if isinstance(request, Model) else request.max_curve_count
    )
    return data


def _check_exchangeable(request: Model | SearchSpace, has_labels: bool) -> None:
    if has_labels:
        raise InputError("order='share' cannot be combined with labels, which fix the order.")
    if isinstance(request, Model) and len(request.curves) > 1:
        classes = compile_curves(request).arrays["exchangeable_class"]
        if len(set(classes)) == len(classes):
            raise InputError(
                "order='share' sorts copies of a curve, but the curves differ in formula, bounds, "
                "fix, start, x_range or known shares. Omit order, or make them equal."
            )
