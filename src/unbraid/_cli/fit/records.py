"""The plain values that ``--json`` and ``--save`` write."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from unbraid._api.options import ObservationOptions
from unbraid._public import Quantity
from unbraid._results import BatchResult, FitResult
from unbraid._streaming import BatchSummary, Source
from unbraid._streaming.batch import derive_quantities
lazy from unbraid._bootstrap.curve_count import CurveCountTest
lazy from unbraid._results.final_score import FinalScore

_CURVE_KEYS = (
    "name",
    "formula",
    "params",
    "sd",
    "share",
    "noise",
    "origin",
    "x_range",
    "effective_parameter_count",
)
_QUANTITY_KEYS = ("value", "sd", "low", "high")
_BOOTSTRAP_KEYS = ("k", "statistic", "p_value", "replicates")
_BATCH_KEYS = ("groups", "failed", "warned", "rows", "dropped", "outliers", "resumed")


def build_fit_record(
    fit: FitResult,
    test: FinalScore | None,
    derived: Mapping[str, Quantity],
    count_test: CurveCountTest | None,
) -> dict[str, Any]:
    return {
        "params": fit.params,
        "sd": fit.sd,
        "interval": fit.interval(),
        "covariance": fit.covariance,
        "derived": _build_quantity_records(derived),
        "log_likelihood": fit.log_likelihood,
        "bic": fit.bic,
        "aic": fit.aic,
        "r_squared": fit.r_squared,
        "points": fit.points,
        "dropped": fit.dropped,
        "curves": [{key: getattr(curve, key) for key in _CURVE_KEYS} for curve in fit.curves],
        "family": fit.family,
        "shape_parameters": fit.shape_parameters,
        "noise": fit.noise_model,
        "shares": fit.shares_model,
        "share_coefficients": _build_quantity_records(fit.compute_share_coefficients()),
        "subjects": _build_subject_records(fit) if fit.subjects else None,
        "outlier_share": fit.outlier_share,
        "outlier_count": fit.is_outlier.sum(),
        "criterion": fit.criterion or None,
        "ranking": [asdict(candidate) for candidate in fit.ranking],
        "bootstrap": count_test and {key: getattr(count_test, key) for key in _BOOTSTRAP_KEYS},
        "test_error": test.error if test else None,
        "test_interval": test.interval() if test else None,
        "test_openings": test.openings if test else 0,
        "warnings": [*fit.warnings, *(test.warnings if test else ())],
    }


def build_batch_record(summary: BatchSummary, expressions: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(summary, key) for key in _BATCH_KEYS} | {
        "names": [name for name in summary.names if name not in expressions],
        "families": dict(summary.family_counts),
        "shared_params": _build_quantity_records(summary.shared.params if summary.shared else {}),
        "failures": dict(summary.failures),
        "results": summary.fits and _build_group_records(summary.fits, expressions),
    }


def describe_source(source: Source) -> dict[str, Any]:
    """Return what `predict` needs to read new data in the same way."""
    roles = source.roles
    record = {key: getattr(source, key) for key in ("x_names", "y_name", "group_name", "times")}
    saved_roles = ObservationOptions.__annotations__
    row_columns = {role: name for role, name in roles.per_point.items() if role in saved_roles}
    return record | ({"row_columns": row_columns} if row_columns else {})


def refit_groups(fits: BatchResult) -> dict[str, FitResult]:
    """Return the `Fit` of each group that has one."""
    fitted = (group for group, status in zip(fits, fits.status, strict=True) if status == "ok")
    return {group: fits[group] for group in fitted}


def _build_quantity_records(quantities: Mapping[str, Quantity]) -> dict[str, Any]:
    return {n: {key: getattr(q, key) for key in _QUANTITY_KEYS} for n, q in quantities.items()}


def _build_subject_records(fit: FitResult) -> list[dict[str, Any]]:
    names = [*(curve.name for curve in fit.curves), None]
    rows = zip(fit.subjects, fit.subject_labels, fit.subject_probabilities, strict=True)
    return [{"subject": s, "curve": names[label], "probabilities": p} for s, label, p in rows]


def _build_group_records(fits: BatchResult, expressions: Mapping[str, str]) -> list[dict[str, Any]]:
    derived = derive_quantities(fits, expressions)
    return [
        {
            "group": group,
            "status": fits.status[index],
            "params": dict(zip(fits.names, fits.estimates[index].tolist(), strict=True)),
            "sd": dict(zip(fits.names, fits.sd[index].tolist(), strict=True)),
            "derived": {
                name: {key: getattr(quantity, key)[index] for key in _QUANTITY_KEYS}
                for name, quantity in derived.items()
            },
            "shares": dict(zip(fits.curve_names[index], fits.shares[index], strict=False)),
            "origin": fits.origin[index],
            "log_likelihood": fits.log_likelihood[index],
            "family": fits.family[index] or None,
            "outlier_count": fits.outlier_count[index],
            "dropped_count": fits.dropped_count[index],
            "warnings": fits.warnings[index],
        }
        for index, group in enumerate(fits.groups)
    ]
