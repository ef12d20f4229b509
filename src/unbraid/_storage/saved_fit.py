"""Saved fits and batches."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._core.stored import read_json, write_json
from unbraid._results import FitResult
from unbraid._storage.codec import decode_fields, decode_value, encode_value
from unbraid._storage.validation import validate_fit
from unbraid._storage.versions import get_fit_version, get_times_version

_SOURCE_TYPES = {
    "x_names": list[str] | None,
    "y_name": str | None,
    "group_name": str | None,
    "times": dict[str, dict[str, Any]],
}


def write_fit(fit: FitResult, path: PathLike, source: Mapping[str, Any] | None = None) -> None:
    """``source`` describes where the data came from, such as the column names."""
    _write_document(path, "fit", _encode_fit(fit), [fit], source or {})


def write_fits(
    fits: Mapping[str, FitResult], path: PathLike, source: Mapping[str, Any] | None = None
) -> None:
    """Write each group's fit under the group's name."""
    body = {"fits": {group: _encode_fit(fit) for group, fit in fits.items()}}
    _write_document(path, "batch", body, fits.values(), source or {})


def read_fit[F: FitResult](path: PathLike, fit_class: type[F]) -> F:
    document = read_json(path, "fit")
    with _report_corruption(path):
        return _decode_fit(document, fit_class)


def decode_fit_document(
    document: Mapping[str, Any], path: PathLike
) -> tuple[FitResult, dict[str, Any]]:
    """Return the fit and its source."""
    with _report_corruption(path):
        return _decode_fit(document, FitResult), _decode_source(document)


def decode_batch_document(
    document: Mapping[str, Any], path: PathLike
) -> tuple[dict[str, FitResult], dict[str, Any]]:
    """Return each group's fit, and their source."""
    with _report_corruption(path):
        fits = {group: _decode_fit(stored, FitResult) for group, stored in document["fits"].items()}
        return fits, _decode_source(document)


def _write_document(
    path: PathLike,
    kind: str,
    body: Mapping[str, Any],
    fits: Iterable[FitResult],
    source: Mapping[str, Any],
) -> None:
    version = max([get_times_version(source.get("times", {})), *map(get_fit_version, fits)])
    write_json(path, kind, {"source": dict(source), **body}, version)


@contextmanager
def _report_corruption(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is a damaged saved fit ({cause:.200}). Fit the data and save it again."
        ) from None


def _encode_fit(fit: FitResult) -> dict[str, Any]:
    return encode_value(replace(fit, subjects=list(map(_encode_subject, fit.subjects))))


def _encode_subject(subject: Any) -> Any:
    """A subject that is not a number, text or a tuple of those is stored as its text."""
    if isinstance(subject, tuple):
        return tuple(map(_encode_subject, subject))
    return subject if isinstance(subject, str | int | float | np.integer) else str(subject)


def _decode_subject(stored: Any) -> Any:
    return tuple(map(_decode_subject, stored)) if isinstance(stored, list) else stored


def _decode_source(document: Mapping[str, Any]) -> dict[str, Any]:
    source = document.get("source", {}).items()
    return {key: decode_value(value, _SOURCE_TYPES.get(key, Any)) for key, value in source}


def _decode_fit[F: FitResult](stored: Mapping[str, Any], fit_class: type[F]) -> F:
    fields = decode_fields(stored, FitResult)
    # Arrays follow the order of the model's names, but a JSON tool may have sorted the keys.
    model = fields["model"]
    fields["x"] = {name: fields["x"][name] for name in model.variables}
    fields["curves"] = tuple(
        replace(
            curve, params={n: curve.params[n] for n in names}, sd={n: curve.sd[n] for n in names}
        )
        for curve, names in zip(fields["curves"], model.qualified_names, strict=True)
    )
    fields["subjects"] = list(map(_decode_subject, fields.get("subjects", ())))
    fit = fit_class(**fields)
    is_least_squares = (len(fit.curves), fit.noise_model, fit.outlier_share) == (1, "shared", None)
    if "rss" not in stored and is_least_squares:
        fit = replace(fit, rss=fit.points * fit.curves[0].noise ** 2)
    validate_fit(fit)
    return fit
