"""Conversion of array-likes and data frames to float columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid._core.errors import InputError

Array = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

# Each member is an array with one entry per row, or a dict of named columns.
Sample = tuple[Any, ...]


def as_floats(values: Any, parameter_name: str) -> Floats:
    """Convert to a float array of any shape, with NaN for missing or masked values."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "mMc":
            raise TypeError(f"its dtype is {array.dtype}")
        if np.ma.is_masked(values):
            array = np.where(values.mask, np.nan, array)
        elif array.dtype == object and hasattr(values, "isna"):  # pandas.NA has no float value
            array = np.where(values.isna(), np.nan, array)
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{parameter_name} must hold real numbers ({error}). Convert it first."
        ) from None


def as_column(values: Any, parameter_name: str, length: int | None = None) -> Floats:
    return flatten_column(as_floats(values, parameter_name), parameter_name, length)


def flatten_column(array: Array, parameter_name: str, length: int | None = None) -> Array:
    """Check that ``array`` is a single column of that length, and return it as a vector."""
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise InputError(f"{parameter_name} must be one column, but its shape is {array.shape}.")
    if length is not None and array.size != length:
        raise InputError(
            f"{parameter_name} has length {array.size}; expected {length}, one value per row of x."
        )
    return array.reshape(-1)


def get_named_columns(x: Any) -> Mapping[str, Any]:
    """A mapping or table keeps its names. A matrix's are x1, x2, ...; a single column is x."""
    if isinstance(x, Mapping):
        return x
    if hasattr(x, "collect"):  # a polars LazyFrame
        x = x.collect()
    # The `columns` of a pyarrow Table are its arrays, so `column_names` takes precedence.
    for attribute in "column_names", "columns":
        if hasattr(x, attribute):
            return {str(name): x[name] for name in getattr(x, attribute)}
    if isinstance(x, np.ndarray) and x.dtype.names:
        return {name: x[name] for name in x.dtype.names}
    array = as_floats(x, "x")
    if array.ndim == 2 and array.shape[1] > 1:
        return {f"x{index + 1}": column for index, column in enumerate(array.T)}
    return {"x": array}


def get_variable_columns(
    x: Any, variables: Sequence[str], share_variables: Sequence[str] = ()
) -> dict[str, Floats]:
    """Return the column of each variable, all of one length.

    If there is one variable and one column, not counting ``share_variables``, their names need
    not match.
    """
    columns = get_named_columns(x)
    for excluded in (), share_variables:
        column_names = [name for name in columns if name not in excluded]
        variable_names = [name for name in variables if name not in excluded]
        if len(column_names) == len(variable_names) == 1:
            columns = {**columns, variable_names[0]: columns[column_names[0]]}
            break
    selected: dict[str, Floats] = {}
    length = None
    for variable in variables:
        if variable not in columns:
            raise InputError(
                f"The model needs a column {variable!r}, but x has "
                f"{', '.join(map(str, columns)) or 'none'}. Name the columns as in the model."
            )
        selected[variable] = as_column(columns[variable], variable, length)
        length = len(selected[variable])
    return selected
