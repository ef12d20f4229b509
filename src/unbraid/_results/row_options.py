"""Validation of the numeric per-row options."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unbraid._core.columns import Array, Floats, as_column
from unbraid._core.errors import InputError

ROW_OPTIONS = ("y_error", "weights", "trials", "censored", "x_error")  # those that a fit keeps
_SCALAR_OPTIONS = ("y_error", "trials", "x_error")

# For each numeric option, a test for invalid values and a description of the valid ones. NaN is
# valid: it marks an unknown label, or else an unusable row.
CONSTRAINTS: dict[str, tuple[Callable[[Floats], Array], str]] = {
    "y_error": (lambda v: v <= 0, "a standard deviation above 0"),
    "weights": (lambda v: (v < 0) | (v > 1e15), "a repeat count from 0 to 1e15"),
    "labels": (
        lambda v: (v < -1) | (v > np.floor(v)) | np.isinf(v),
        "a curve's name, its index from 0, or -1 if unknown",
    ),
    "trials": (lambda v: (v < 0) | (v > np.floor(v)) | (v > 1e15), "an integer from 0 to 1e15"),
    "censored": (
        lambda v: (abs(v) > 0) & (abs(v) != 1),
        "-1 (the true value is at most y), 1 (it is at least y) or 0",
    ),
    "x_error": (lambda v: v < 0, "a standard deviation of 0 or more"),
}


def check_row_option(values: Any, name: str, row_count: int) -> Floats:
    if name in _SCALAR_OPTIONS and not isinstance(values, list | tuple) and np.ndim(values) == 0:
        column = np.full(row_count, as_column(values, name)[0])
    else:
        column = np.array(as_column(values, name, row_count))
    check_row_values(column, name)
    return column


def check_row_values(column: Floats, name: str, first_index: int = 0) -> None:
    """Validate the per-row option ``name``. ``first_index`` is that of the column's first row."""
    is_invalid, expected = CONSTRAINTS[name]
    reject_rows(is_invalid(column), column, name, expected, first_index)


def reject_rows(
    is_invalid: Array, values: Floats, name: str, expected: str, first_index: int = 0
) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{name} is {values[row]:g} at index {first_index + row}; expected {expected}."
        )
