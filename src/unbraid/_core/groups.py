"""Integer codes for categorical columns: groups, subjects and string labels."""

from typing import Any

import numpy as np

from unbraid._core.columns import Array, Integers, flatten_column
from unbraid._core.errors import InputError


def as_categories(values: Any, parameter_name: str, length: int | None = None) -> Array:
    """Convert to a vector that keeps each value's type, with None for masked values."""
    if isinstance(values, list | tuple):  # numpy would convert a list of both 1 and "1" to text
        array = np.fromiter(values, object)
    else:
        array = np.asarray(values)
        if np.ma.is_masked(values):
            array = np.where(values.mask, np.array(None), array)
        elif array.dtype == object and hasattr(values, "isna"):  # pandas.NA cannot be compared
            array = np.where(values.isna(), np.array(None), array)
    return flatten_column(array, parameter_name, length)


def is_missing(value: Any) -> bool:
    return value is None or value != value


def encode_categories(values: Array, parameter_name: str) -> tuple[list[Any], Integers]:
    """Return the distinct values in order of first appearance, and each row's index into them."""
    if not len(values):
        return [], np.zeros(0, np.intp)
    try:
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        runs = list(values[starts]) if values.dtype.kind in "mM" else values[starts].tolist()
        indices = {value: index for index, value in enumerate(dict.fromkeys(runs))}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{parameter_name} must hold hashable values, such as strings or integers ({error})."
        ) from None
    run_codes = np.fromiter(map(indices.__getitem__, runs), np.intp, len(runs))
    return list(indices), np.repeat(run_codes, np.diff(starts, append=len(values)))


def encode_groups(
    groups: Any, length: int, parameter_name: str = "groups"
) -> tuple[list[Any], Integers]:
    """`encode_categories` for a column in which every row must have a value."""
    if groups is None:
        raise InputError(f"{parameter_name} is None. Give a column with one value per row.")
    names, codes = encode_categories(as_categories(groups, parameter_name, length), parameter_name)
    for code, name in enumerate(names):
        if is_missing(name):
            raise InputError(
                f"{parameter_name} has a missing value at index {(codes == code).argmax()}. "
                "Fill it in, or drop the row."
            )
    return names, codes
