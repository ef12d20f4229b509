"""A saved fit, batch or calibration, ready to be applied to a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from unbraid._api.options import ObservationOptions
from unbraid._cli import predictions
from unbraid._cli.files import get_formula_variables
from unbraid._core.errors import InputError
from unbraid._core.stored import read_json
from unbraid._model import Model
from unbraid._results.calibration import CalibrationCurve
from unbraid._storage.saved_fit import decode_batch_document, decode_fit_document
from unbraid._tables import ReadOptions, Roles, TableColumns, read_points
from unbraid._tables.times import Timestamps, convert_to_axis

_ROW_OPTIONS = ("y_error", *ObservationOptions.__annotations__)


@dataclass(frozen=True)
class Predictor:
    compute_columns: Callable[[TableColumns, float], predictions.Columns]  # given the level
    variables: tuple[str, ...]  # the formulas' variables to read; none for inverse prediction
    share_variables: tuple[str, ...]
    reference: Roles  # the columns of the fitted data
    times: Mapping[str, Any]
    row_options: tuple[str, ...]  # the per-row options that affect the prediction
    groups: frozenset[str] | None = None

    def read_points(self, path: str, options: ReadOptions) -> TableColumns:
        if not self.variables and options.x:
            raise InputError("--inverse computes x, so it cannot be combined with --x. Use --y.")
        for role in options.per_point_columns:
            if role not in self.row_options:
                flag = "--" + role.replace("subjects", "subject").replace("_", "-")
                use = "a calibration" if not self.row_options else "--inverse"
                raise InputError(f"{flag} does not apply to {use}. Omit it.")
        return read_points(
            path,
            replace(options, share_variables=self.share_variables),
            variables=self.variables,
            times=self.times,
            need_y=not self.variables or bool(options.per_point_columns),
            reference=self.reference,
        )

    def find_unknown_groups(self, points: TableColumns) -> list[str]:
        if self.groups is None or points.groups is None:
            return []
        return [group for group in dict.fromkeys(points.groups) if group not in self.groups]


def load_predictor(path: Path, is_inverse: bool) -> Predictor:
    document = read_json(path, "fit", "batch", "calibration")
    if document["kind"] == "calibration":
        curve = CalibrationCurve.from_document(document, path)
        _check_source({"times": curve.times}, path)
        apply = predictions.invert_calibration if is_inverse else predictions.apply_calibration
        reference = Roles({"x": curve.x_name}, curve.y_name)
        variables = () if is_inverse else ("x",)
        return Predictor(partial(apply, curve), variables, (), reference, curve.times, ())
    predict = predictions.predict_x if is_inverse else predictions.predict_y
    if document["kind"] == "fit":
        fit, source = decode_fit_document(document, path)
        _check_source(source, path)
        return _build_predictor(partial(predict, fit, slice(None)), fit.model, source, is_inverse)
    fits, source = decode_batch_document(document, path)
    _check_source(source, path)
    if not fits:
        raise InputError(f"{path} holds no fitted group. Fit the data and save it again.")
    compute_columns = partial(predictions.predict_by_group, predict, fits)
    model = next(iter(fits.values())).model
    predictor = _build_predictor(compute_columns, model, source, is_inverse)
    return replace(predictor, groups=frozenset(fits))


def _check_source(source: Mapping[str, Any], path: Path) -> None:
    """Raise if the saved time axes or per-row columns were edited into something unusable."""
    try:
        for axis in source.get("times", {}).values():
            convert_to_axis(Timestamps(pl.Series([0]), axis["kind"], axis["format"]), axis)
        for role, column in source.get("row_columns", {}).items():
            if role not in _ROW_OPTIONS or not isinstance(column, str):
                raise KeyError(role)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} has an invalid description of its columns ({error!s:.100}). Save it again."
        ) from None


def _build_predictor(
    compute_columns: Any, model: Model, source: Mapping[str, Any], is_inverse: bool
) -> Predictor:
    variables, times = get_formula_variables(model), source.get("times", {})
    x_columns = dict(zip(variables, source.get("x_names") or variables, strict=False))
    reference = Roles(x_columns, source.get("y_name"), source.get("group_name"))
    if is_inverse:
        return Predictor(compute_columns, (), (), reference, times, ("y_error",))
    reference = replace(reference, per_point=source.get("row_columns", {}))
    return Predictor(
        compute_columns, variables, model.share_variables, reference, times, _ROW_OPTIONS
    )
