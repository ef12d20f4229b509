"""The validated per-row data of a fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unbraid._core.columns import Array, Floats, Integers, as_column
from unbraid._core.errors import InputError
from unbraid._core.groups import as_categories, encode_categories, encode_groups, is_missing
from unbraid._core.levels import MAX_VALUE
from unbraid._results.row_options import CONSTRAINTS, check_row_option, reject_rows

_ABSENT = np.zeros(0)


@dataclass(frozen=True, eq=False)
class FitInput:
    """Contiguous copies of the columns. An option that was not given is empty."""

    x: Floats  # (variables, rows)
    y: Floats
    y_error: Floats = field(default_factory=_ABSENT.view)
    weights: Floats = field(default_factory=_ABSENT.view)
    labels: Floats = field(default_factory=_ABSENT.view)
    trials: Floats = field(default_factory=_ABSENT.view)
    censored: Floats = field(default_factory=_ABSENT.view)
    x_error: Floats = field(default_factory=_ABSENT.view)
    subjects: Floats = field(
        default_factory=_ABSENT.view
    )  # non-negative integer codes, with gaps after `take`
    subject_values: Array = field(default_factory=_ABSENT.view)  # per row, as given

    def __iter__(self) -> Iterator[Floats]:
        """The engine's columns, in the order of `Batch`."""
        return (column for name, column in vars(self).items() if name != "subject_values")

    def take(self, rows: Any) -> FitInput:
        columns = vars(self).values()
        return FitInput(*(np.ascontiguousarray(c[..., rows]) if c.size else c for c in columns))

    def find_usable_rows(self) -> Array:
        """Return a mask of the rows that have every value and a positive weight."""
        mask = (abs(self.y) < MAX_VALUE) & (abs(self.x) < MAX_VALUE).all(axis=0)
        for column in self.y_error, self.weights, self.trials:
            if column.size:
                mask &= (column > 0) & (column < np.inf)
        for column in self.censored, self.x_error:
            if column.size:
                mask &= np.isfinite(column)
        return mask

    def encode_subjects(self) -> tuple[list[Any], Integers]:
        """Return the subjects in order of first appearance, and each row's index into them."""
        return encode_categories(self.subject_values, "subjects")


def build_fit_input(
    x: Mapping[str, Floats], y: Any, options: Mapping[str, Any], curve_names: Sequence[str] = ()
) -> FitInput:
    """Validate and copy the columns. String labels are converted to indices of ``curve_names``."""
    x_matrix = np.array(list(x.values()))
    row_count = x_matrix.shape[1]
    y = np.array(as_column(y, "y", row_count))
    if not row_count:
        raise InputError("There are no points to fit: x and y have length 0.")
    columns = {}
    for name in CONSTRAINTS:
        if (values := options.get(name)) is not None:
            values = encode_labels(values, curve_names) if name == "labels" else values
            columns[name] = check_row_option(values, name, row_count)
    if options.get("subjects") is not None:
        values = columns["subject_values"] = as_categories(options["subjects"], "subjects").copy()
        columns["subjects"] = encode_groups(values, row_count, "subjects")[1].astype(float)
    return FitInput(x_matrix, y, **columns)


def concatenate_inputs(first: FitInput, second: FitInput) -> FitInput:
    """Join two inputs that have the same options. Equal subject values are one subject."""
    columns = map(np.hstack, zip(first, second, strict=True))
    values = np.concatenate([first.subject_values, second.subject_values], dtype=object)
    codes = encode_categories(values, "subjects")[1].astype(float)
    return replace(FitInput(*columns), subjects=codes, subject_values=values)


def check_label_range(data: FitInput, curve_count: int) -> None:
    expected = (
        f"an index from 0 to {curve_count - 1} or -1, as the number of curves is {curve_count}"
    )
    reject_rows(data.labels >= curve_count, data.labels, "labels", expected)


def check_subject_labels(data: FitInput) -> None:
    """For one data set. In a batch, equal subjects of different groups are unrelated."""
    if not (data.subjects.size and data.labels.size):
        return
    rows = np.flatnonzero((data.labels >= 0) & data.find_usable_rows())
    _, first, inverse = np.unique(data.subjects[rows], return_index=True, return_inverse=True)
    if len(conflicts := rows[data.labels[rows] != data.labels[rows[first]][inverse]]):
        raise InputError(
            f"labels differs between the rows of subject {data.subject_values[conflicts[0]]}, as "
            f"at index {conflicts[0]}, but subjects keeps them on one curve. Correct either."
        )


def find_label_names(labels: Any) -> tuple[tuple[str, ...], bool]:
    """Return the string labels in order of first appearance, and whether every row has one."""
    values, _ = _split_string_labels(labels)
    names = tuple(value for value in values if value is not None)
    return names, 0 < len(names) == len(values)


def _split_string_labels(labels: Any) -> tuple[list[str | None], Integers]:
    """Return the distinct string labels, with None for unknown ones, and each row's index."""
    array = _ABSENT if labels is None else as_categories(labels, "labels")
    values, codes = encode_categories(array if array.dtype.kind in "OUT" else _ABSENT, "labels")
    if not any(isinstance(value, str) for value in values):
        return [], codes
    names = [None if is_missing(value) or value in ("", -1) else value for value in values]
    for name in names:
        if not isinstance(name, str | None):
            raise InputError(f"labels mixes strings with {name!r:.60}. Use names or indices only.")
    return [name and str(name) for name in names], codes


def encode_labels(labels: Any, curve_names: Sequence[str]) -> Any:
    names, codes = _split_string_labels(labels)
    if not names:
        return labels
    indices = {None: -1} | {name: index for index, name in enumerate(curve_names)}
    for name in names:
        if name not in indices:
            raise InputError(
                f"labels has {name!r:.60}, which names no curve. "
                f"The curves are: {', '.join(curve_names) or 'unnamed'}."
            )
    return np.array([indices[name] for name in names])[codes]
