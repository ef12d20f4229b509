"""How far predicted parameters are from the true ones."""

from typing import Any

import numpy as np

from unbraid._core.errors import InputError
from unbraid._model.curve import check_finite
from unbraid._results.score import Score
from unbraid._simulation.parameters import (
    ParameterTable,
    as_table,
    format_items,
    get_group_key,
    is_labelled,
)


def score(
    predicted: Any, truth: Any, *, baseline: float | None = None, best: float | None = None
) -> Score:
    """The RMSE over every parameter of every group in ``truth``, matched by group and name.

    Each table is a ``Fits``, a ``Fit``, a data frame, a mapping of columns or a plain array, which
    is taken in the other's order. ``baseline`` and ``best`` are the RMSEs that score 0 and 100.
    """
    predictions, true = _align_tables(predicted, truth)
    errors = predictions.match_case(true.names).pick(true.groups, true.names, "The prediction")
    errors = errors - true.pick(true.groups, true.names, "The truth")
    true_groups = set(map(get_group_key, true.groups))
    if extra := [group for group in predictions.groups if get_group_key(group) not in true_groups]:
        raise InputError(
            f"The truth has no row for group {format_items(extra)}. Give tables of the same groups."
        )
    # hypot, unlike a sum of squares, does not overflow on a fit that diverged.
    per_parameter = np.hypot.reduce(np.abs(errors) / np.sqrt(len(errors)), axis=0)
    rmse = float(np.hypot.reduce(per_parameter / np.sqrt(len(per_parameter))))
    by_name = dict(zip(true.names, per_parameter.tolist(), strict=True))
    return Score(rmse, by_name, len(errors), _normalise_score(rmse, baseline, best))


def _align_tables(predicted: Any, truth: Any) -> tuple[ParameterTable, ParameterTable]:
    """The prediction and the truth. One without labels takes those of the other."""
    if is_labelled(predicted):
        predictions = as_table(predicted, "The prediction")
        true = as_table(truth, "The truth", predictions.groups, predictions.names)
    else:
        true = as_table(truth, "The truth")
    return as_table(predicted, "The prediction", true.groups, true.names), true


def _normalise_score(rmse: float, baseline: float | None, best: float | None) -> float | None:
    if baseline is None and best is None:
        return None
    if baseline is None or best is None:
        raise InputError("The normalised score needs both baseline and best. Give both or neither.")
    if not check_finite(baseline, "baseline") > check_finite(best, "best") >= 0:
        raise InputError(
            f"baseline ({baseline:g}) must be above best ({best:g}), and best at least 0: "
            "both are RMSEs."
        )
    return 100 * (baseline - rmse) / (baseline - best)
