"""A block of rows, and the conversion of its columns to text, numbers or timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from unbraid._core.errors import InputError
from unbraid._tables.cells import classify_cell
from unbraid._tables.numbers import CellError, check_cells, parse_numbers
from unbraid._tables.options import ReadOptions, match_names
from unbraid._tables.times import TimeAxis, Timestamps, parse_times

_SAMPLE_CELLS = 200
_MAX_LISTED_NAMES = 30


@dataclass(frozen=True)
class Table:
    """Text cells stay text until their column is converted."""

    name: str
    frame: pl.DataFrame
    row_numbers: np.ndarray  # in the file, for messages
    options: ReadOptions
    # The decimal mark in the first rows. Without evidence it is None, where a point can be
    # assumed, or "unknown", where a point may separate thousands.
    decimal: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def find_column(self, name: str) -> str | None:
        matches = match_names(name, self.columns)
        if len(matches) > 1:
            raise InputError(
                f"{self.name} has several columns called {name}: {', '.join(matches)}. "
                "Name one of them exactly, or rename the others."
            )
        return matches[0] if matches else None

    def resolve_column(self, name: str) -> str:
        """Return the column with this name, or at this position from 1."""
        if (column := self.find_column(name)) is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        raise InputError(f"{self.name} has no column {name!r}. {self.describe_columns()}")

    def find_group_column(self) -> str | None:
        name = self.options.group
        return self.resolve_column(name) if name else self.find_column("group_id")

    def describe_columns(self) -> str:
        suffix = ", …" * (len(self.columns) > _MAX_LISTED_NAMES)
        return f"Its columns are: {', '.join(self.columns[:_MAX_LISTED_NAMES])}{suffix}."

    def infer_kind(self, name: str) -> str:
        """Return the most frequent class of the first cells, as ``classify_cell`` names it."""
        cells = self.frame[name]
        if cells.dtype != pl.String:
            kind = "time" if cells.dtype.is_temporal() else "text"
            return "number" if cells.dtype.is_numeric() else kind
        kinds = [classify_cell(cell.strip()) for cell in cells.drop_nulls().head(_SAMPLE_CELLS)]
        kind = max(("number", "time", "malformed", "text"), key=kinds.count)
        return kind if kind in kinds else "missing"

    def get_numbers(self, name: str) -> np.ndarray:
        """Return the column as float64, with NaN for a missing value."""
        cells = self.frame[name]
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            with self._locate_errors(name):
                cells = parse_numbers(self._get_strings(name), self.options.decimal, self.decimal)
        return cells.cast(pl.Float64).to_numpy(writable=True)

    def get_censoring_codes(self, name: str) -> np.ndarray:
        codes = np.nan_to_num(self.get_numbers(name))
        with self._locate_errors(name):
            check_cells(pl.Series(~np.isin(codes, (-1, 0, 1))), "but --censored takes -1, 0 or 1")
        return codes.astype(np.int8)

    def get_timestamps(self, name: str, axis: TimeAxis | None) -> Timestamps:
        with self._locate_errors(name):
            is_typed = self.frame[name].dtype.is_temporal()
            cells = self.frame[name] if is_typed else self._get_strings(name)
            return parse_times(cells, self.options.date_format, axis)

    def get_text(self, name: str) -> pl.Series:
        """Return the column verbatim, with an empty string for an empty cell."""
        return self._get_strings(self.resolve_column(name)).fill_null("")

    def _get_strings(self, name: str) -> pl.Series:
        cells = self.frame[name]
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        try:
            return cells.cast(pl.String)
        except pl.exceptions.PolarsError, pl.exceptions.PanicException:
            raise InputError(
                f"Column {name} of {self.name} has type {cells.dtype}; expected numbers or text."
            ) from None

    @contextmanager
    def _locate_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            index, cause = error.args
            raise InputError(
                f"{self.name}, row {self.row_numbers[index]}: "
                f"column {name} holds {self.get_text(name)[index][:80]!r}, {cause}."
            ) from None
