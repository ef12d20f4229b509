"""A model and the row options in use, compiled into the engine's arrays."""

import math
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from unbraid._core.errors import InputError
from unbraid._engine.records.allocation import allocate_workspace
from unbraid._engine.records.constants import SCALE_BLOCK_EXTRAS
from unbraid._engine.records.model import ModelArrays
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import SHAPE_COUNT
from unbraid._fitting.curve_compilation import CompiledCurve, compile_curves, stack_padded
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.noise_options import build_noise_tables, resolve_noise_options
from unbraid._formula.expression import Node
from unbraid._model.description import Model

# Workspaces for more rows than this are not kept between fits.
_MAX_CACHED_ROWS = 1024
# Precisions of Gaussian priors on the slopes of the log weights, which keep them finite where
# curves occupy separate intervals. Slopes that the user asks for by name get the weaker prior.
_WEIGHT_SLOPE_PRECISION, _SHARE_VARIABLE_PRECISION = 1e-3, 1e-6
_ROW_OPTIONS = ("y_error", "labels", "trials", "censored", "x_error", "subjects")


@dataclass(frozen=True, eq=False)
class CompiledModel:
    model: Model
    row_options: frozenset[str]
    arrays: ModelArrays
    curves: tuple[CompiledCurve, ...]
    free: tuple[str, ...]  # qualified names, in the order of theta
    # For a curve fitted from a shifted origin, its parameters at x = 0; else None.
    restatements: tuple[dict[str, Node] | None, ...]
    _cache: threading.local = field(default_factory=threading.local)

    def get_workspace(self, row_count: int) -> Workspace:
        """This thread's workspace."""
        cached = getattr(self._cache, "workspace", None)
        if cached is not None and row_count < len(cached.data.order):
            return cached
        if row_count > _MAX_CACHED_ROWS:
            return self.allocate_workspace(row_count)
        self._cache.workspace = self.allocate_workspace(row_count + row_count // 4)
        return self._cache.workspace

    def release_workspace(self) -> None:
        self._cache.workspace = None

    def allocate_workspace(self, row_count: int) -> Workspace:
        tapes = [curve.tape for curve in self.curves]
        scalars = stack_padded([tape.scalars for tape in tapes], np.float64)
        return allocate_workspace(
            self.arrays, scalars, max(tape.register_count for tape in tapes), row_count
        )


def compile_model(model: Model, data: FitInput, allows_any_family: bool = False) -> CompiledModel:
    """Only which row options ``data`` has matters, so the result is cached."""
    row_options = frozenset(name for name in _ROW_OPTIONS if getattr(data, name).size)
    return _compile_model(model, row_options, allows_any_family)


@lru_cache(maxsize=256)
def _compile_model(
    model: Model, row_options: frozenset[str], allows_any_family: bool
) -> CompiledModel:
    curves, free, shift_rules, curve_arrays = compile_curves(model)
    if "x_error" in row_options and len(set(model.variables) - set(model.share_variables)) > 1:
        raise InputError(
            f"x_error needs formulas of one variable, but variables is {model.variables}."
        )
    noise_options = resolve_noise_options(
        model,
        row_options,
        any(c.definition.ridge and not c.definition.is_smooth for c in model.curves),
        allows_any_family,
    )
    term_count = 1 + 2 * len(model.variables)
    nuisance_count = len(curves) * (2 * term_count + SCALE_BLOCK_EXTRAS) + term_count + SHAPE_COUNT
    arrays = ModelArrays(
        variable_count=len(model.variables),
        term_count=term_count,
        unknown_count=len(free) + nuisance_count,
        known_scale=float(noise_options.noise == "known")
        if isinstance(model.noise, str)
        else model.noise,
        noise=build_noise_tables(noise_options),
        has_subjects="subjects" in row_options,
        has_x_error="x_error" in row_options,
        requires_outliers=model.outliers is True,
        allows_outliers=model.outliers is not False,
        uses_posterior_mean=model.estimate == "mean",
        margin=model.margin,
        x_ranges=np.array([curve.x_range or (-math.inf, math.inf) for curve in model.curves]),
        **_compile_weights(model, "subjects" in row_options),
        **curve_arrays,
    )
    return CompiledModel(model, row_options, arrays, curves, free, shift_rules)


def _compile_weights(model: Model, has_subjects: bool) -> dict[str, Any]:
    """With subjects, the weights depend on x only on request, and then on each subject's mean."""
    count, shares, named = len(model.curves), model.shares, model.share_variables
    known = [1 / count] * count if shares == "equal" else () if isinstance(shares, str) else shares
    is_required = count > 1 and (shares == "varying" or bool(named))
    is_allowed = is_required or (count > 1 and shares == "auto" and not has_subjects)
    is_linear_term = [not named or variable in named for variable in model.variables]
    return {
        "known_weights": np.array(known, dtype=float),
        "is_weight_term": np.array([True, *is_linear_term * 2], np.int64),
        "weight_slope_precision": _SHARE_VARIABLE_PRECISION if named else _WEIGHT_SLOPE_PRECISION,
        "min_weight_degree": int(is_required),
        "max_weight_degree": is_allowed * (1 if named else 2),
    }
