"""Resolution of a call's options into a `Model` or a `SearchSpace`."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from typing import Any

from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_CURVES, MAX_PARAMETERS
from unbraid._formula.builtin_curves import DISCOVERY_CURVES
from unbraid._formula.python_curves import TranslatedFunction, translate_function
from unbraid._model import Curve, Model
from unbraid._model.description import as_curves
from unbraid._model.options import check_curve_count
from unbraid._model.variables import find_variables

_PARAMETER_SETTINGS = ("bounds", "fix", "start")

# Loops of small fits, and discovery, build the same models repeatedly, and validating one costs
# about a tenth of a small fit.
_call_cached = lru_cache(maxsize=2048, typed=True)(operator.call)


@dataclass(frozen=True)
class SearchSpace:
    """The models that discovery may choose: ``count`` curves, each of a type in ``curve_types``."""

    curve_types: Model
    count: int | None = None
    curve_names: tuple[str, ...] = ()  # of the first curves, from string labels

    def __repr__(self) -> str:
        """Ledgers identify an analysis by this text, so it must not change."""
        return f"Menu(kinds={self.curve_types!r}, count={self.count!r})"

    @property
    def variables(self) -> tuple[str, ...]:
        return self.curve_types.variables

    @property
    def max_curve_count(self) -> int:
        """The maximum number of curves in a candidate."""
        max_parameter_count = max(1, *map(len, self.curve_types.qualified_names))
        return self.count or min(MAX_CURVES, MAX_PARAMETERS // max_parameter_count)

    def build_model(self, types: tuple[int, ...]) -> Model:
        """Build the candidate whose curves have those indices in ``self.curve_types``."""
        return _call_cached(_build_candidate, self, types)


def resolve_request(
    curves: Any,
    k: Any,
    x: Mapping[str, Any],
    options: Mapping[str, Any],
    label_names: tuple[str, ...] = (),
    is_fully_labelled: bool = False,
) -> Model | SearchSpace:
    """Apply ``k`` and the model ``options`` to ``curves``. A None option keeps the model's value.

    Only the column names of ``x`` are used. ``label_names`` are the distinct string labels.
    """
    given = {name: value for name, value in options.items() if value is not None}
    curves = tuple(curves) if isinstance(curves, list) else curves
    curves = translate_function(curves) if callable(curves) else curves
    arguments = (curves, _check_count(k), tuple(x), label_names, is_fully_labelled)
    if all(map(_is_cache_key, (curves, *given.values()))):
        return _call_cached(_build_request, *arguments, **given)
    return _build_request(*arguments, **given)


def _is_cache_key(value: Any) -> bool:
    if type(value) is tuple:
        return all(type(item) is str for item in value)
    return value is None or type(value) in (str, bool, int, float, Model, TranslatedFunction)


def _build_request(
    curves: Any,
    count: Any,
    column_names: tuple[str, ...],
    label_names: tuple[str, ...],
    is_fully_labelled: bool,
    **options: Any,
) -> Model | SearchSpace:
    settings = {name: options.pop(name) for name in _PARAMETER_SETTINGS if name in options}
    base = curves if isinstance(curves, Model) else None
    listed = (
        base.curves if base else as_curves(list(DISCOVERY_CURVES) if curves is None else curves)
    )
    if count is None and is_fully_labelled and (curves is None or len(listed) == 1):
        count = _check_count(len(label_names))
    is_discovery = curves is None or count == "auto"
    if is_discovery and not isinstance(options.get("shares", base.shares if base else ""), str):
        raise InputError("A list of shares needs a list of curves to match. Give both, or neither.")
    if not is_discovery and count not in (None, len(listed)):
        if len(listed) > 1:
            raise InputError(
                f"k is {count}, but {len(listed)} curves are listed. Omit k, or list one curve."
            )
        listed = (replace(listed[0], name="") if label_names else listed[0],) * count
    model = _build_model(base, listed, column_names, options)
    if label_names and not is_discovery:
        model = _assign_curve_names(model, label_names)
    for name, values in settings.items():
        model = model.with_parameter_settings(name, values)
    if not is_discovery:
        _check_tie(model, len(model.curves))
        return model
    space = SearchSpace(model, None if count == "auto" else count, label_names)
    _check_tie(model, space.max_curve_count)
    return space


def _build_model(
    base: Model | None,
    curves: tuple[Curve, ...],
    column_names: Sequence[str],
    options: Mapping[str, Any],
) -> Model:
    stated = (base.variables, base.share_variables) if base else (("x",), ())
    variables = find_variables(curves, dict.fromkeys(column_names), *stated)
    if base is None:
        model = Model(curves, variables=variables, **options)
    else:
        model = replace(base, curves=curves, variables=variables, **options)
    for curve in model.curves:
        names = curve.parsed.names
        if len(names) > 1 and not set(names) & set(model.variables):
            raise InputError(
                f"{curve.formula!r:.80} has no {' or '.join(model.variables)} in it, so every name "
                "would be a parameter. Write it in x, or pass x as a mapping of named columns."
            )
    return model


def _check_count(k: Any) -> Any:
    if k is None or (isinstance(k, str) and k == "auto"):
        return k
    if isinstance(k, bool) or not isinstance(k, Integral):
        raise InputError(f"k is {k!r:.60}; expected an integer number of curves, or 'auto'.")
    check_curve_count(int(k))
    return int(k)


def _check_tie(model: Model, curve_count: int) -> None:
    if model.tie and curve_count == 1:
        raise InputError(
            f"tie={list(model.tie)} shares parameters between curves, but the model has one curve. "
            "To share them between the groups of fit_groups, use shared_params."
        )


def _assign_curve_names(model: Model, label_names: tuple[str, ...]) -> Model:
    """Give each label that names no curve yet to the next curve that has a default name."""
    curves = list(model.curves)
    new_names = [name for name in label_names if all(name != curve.name for curve in curves)]
    unnamed = [
        i for i, c in enumerate(curves) if _has_default_name(c) and c.name not in label_names
    ]
    if len(new_names) > len(unnamed):
        raise InputError(
            f"labels has {len(label_names)} names ({', '.join(label_names):.100}), but the curves "
            f"are {', '.join(curve.name for curve in curves)}. Set k, or use the curves' names."
        )
    for index, name in zip(unnamed, new_names, strict=False):
        curves[index] = replace(curves[index], name=name)
    return replace(model, curves=tuple(curves))


def _build_candidate(space: SearchSpace, types: tuple[int, ...]) -> Model:
    curves = [space.curve_types.curves[index] for index in types]
    # A default name depends on the curve's index, so the new model derives it again.
    curves = [replace(curve, name="") if _has_default_name(curve) else curve for curve in curves]
    for index, name in enumerate(space.curve_names[: len(curves)]):
        curves[index] = replace(curves[index], name=name)
    parameters = {name for curve in curves for name in curve.parsed.names}
    tie = tuple(name for name in space.curve_types.tie if name in parameters)
    return replace(space.curve_types, curves=tuple(curves), tie=tie)


def _has_default_name(curve: Curve) -> bool:
    return curve.name.rstrip("0123456789") == (curve.definition.builtin_name or "curve")
