"""Validation of ``shared_params``, and the compiled models of a global fit."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid._core.errors import InputError
from unbraid._fitting.compilation import CompiledModel, compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.request import SearchSpace
from unbraid._model import Model
from unbraid._model.options import check_names

MAX_GLOBAL_GROUPS = 10_000


def resolve_shared_params(request: Model | SearchSpace, shared_params: Any) -> tuple[str, ...]:
    """Return qualified names, in the model's order. A local name stands for every curve's."""
    given = () if shared_params is None else check_names(shared_params, "shared_params")
    if not given:
        return ()
    if not isinstance(request, Model):
        raise InputError(
            "shared_params cannot be combined with k='auto' or with discovery, because the groups "
            "must have the same curves. Name the curves and their number."
        )
    _check_options(request)
    selected = set[str]()
    for name in given:
        matches = {
            qualified
            for curve, names in zip(request.curves, request.qualified_names, strict=True)
            for local, qualified in names.items()
            if name in (local, f"{curve.name}.{local}")
        }
        if not matches:
            raise InputError(
                f"shared_params names {name!r:.60}, which is not a parameter. "
                f"The parameters are {', '.join(request.names)}."
            )
        if matches <= request.get_parameter_settings("fix").keys():
            raise InputError(f"{name} is in both shared_params and fix. Drop one of the two.")
        selected |= matches - request.get_parameter_settings("fix").keys()
    return tuple(name for name in request.names if name in selected)


def check_group_count(group_count: int) -> None:
    if group_count > MAX_GLOBAL_GROUPS:
        raise InputError(
            f"shared_params is limited to {MAX_GLOBAL_GROUPS:,} groups, but there are "
            f"{group_count:,}. Estimate the shared parameters on a subset, and pass them as fix."
        )


def compile_joint_model(model: Model, names: Collection[str], data: FitInput) -> CompiledModel:
    """Each group has its own origin of x, so a shared parameter must not depend on it."""
    compiled = compile_model(model, data)
    is_unshifted = [
        any(local_names[local] in names for local in rules or ())
        for local_names, rules in zip(model.qualified_names, compiled.restatements, strict=True)
    ]
    return _disable_shifts(compiled, is_unshifted, data)


def compile_local_model(
    joint: CompiledModel, values: Mapping[str, float], data: FitInput
) -> CompiledModel:
    """The model of one group, with the shared parameters fixed at ``values``."""
    curves = [
        replace(curve, fix={**curve.fix, **{p: values[q] for p, q in names.items() if q in values}})
        for curve, names in zip(joint.model.curves, joint.model.qualified_names, strict=True)
    ]
    compiled = compile_model(replace(joint.model, curves=tuple(curves)), data)
    return _disable_shifts(compiled, np.logical_not(joint.arrays.is_shift_invariant), data)


def _disable_shifts(compiled: CompiledModel, is_disabled: Any, data: FitInput) -> CompiledModel:
    """Bounds refer to x = 0, so even infinite ones prevent a shift of the origin."""
    model, unbounded = compiled.model, (-math.inf, math.inf)
    curves = [
        replace(curve, bounds=dict.fromkeys(rules, unbounded) | dict(curve.bounds))
        if rules and flag
        else curve
        for curve, rules, flag in zip(model.curves, compiled.restatements, is_disabled, strict=True)
    ]
    if curves == list(model.curves):
        return compiled
    return replace(compile_model(replace(model, curves=tuple(curves)), data), model=model)


def _check_options(model: Model) -> None:
    for is_given, option in (
        (model.estimate == "mean", "estimate='mean'"),
        (model.margin > 0, "a model's margin"),
        (
            any(curve.definition.ridge for curve in model.curves),
            "a smooth or ridge-penalized curve",
        ),
    ):
        if is_given:
            raise InputError(
                f"shared_params cannot be combined with {option}. Drop one of the two."
            )
