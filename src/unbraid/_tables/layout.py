"""Locate the header and the data in a grid of text cells."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import polars as pl

from unbraid._core.errors import InputError
from unbraid._tables.cells import classify_cell, is_value
from unbraid._tables.options import ReadOptions, split_unit
from unbraid._tables.table import Table

type Row = list[str]

SAMPLE_ROWS = 100
_MAX_UNIT_ROWS = 2
_UNIT_OR_NONDETECT = re.compile(
    r"[(\[].*[)\]]|-?|[kMmµμun]?([smgVAWKLMNJ]|Hz|Pa|mol)|[CFh%]|min|\S*[/°]\S*"
    r"|(?i:n\.?d\.?|b?lo?[dq]|bdl)"
)


@dataclass(frozen=True)
class Layout:
    header: Row
    start: int  # the index of the first data row
    value_columns: tuple[int, ...]
    body: list[Row]  # the first data rows
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.header) or max(map(len, self.body), default=1)

    @property
    def value_cells(self) -> Row:
        return [cell for row in self.body for cell in _select_cells(row, self.value_columns)]


def is_comment(row: Row) -> bool:
    return bool(row and re.match(r"#+(\s|$)", row[0]))


def find_layout(rows: list[Row], options: ReadOptions) -> Layout:
    """Find the header and the first data row among the first rows of a file."""
    filled = {i: row for i, row in enumerate(rows) if any(row) and not is_comment(row)}
    columns = _find_value_columns(list(filled.values()))
    first = next((i for i, row in filled.items() if _is_data(row, columns)), len(rows))
    width = len(filled.get(first, []))
    candidates = {
        # A header is often written as a comment: "# x y".
        i: [row[0].lstrip("# "), *row[1:]] if is_comment(row) and row[0] != "#" else row
        for i, row in enumerate(rows[: first + 1])
        if any(row) and 2 * len(row) > width
    }
    index = _find_named_header(candidates, options)
    if index is None:
        candidates = {i: row for i, row in candidates.items() if i in filled or len(row) == width}
        index = _find_nearest_header(candidates, columns)
    if index is None:
        indices = (i for i, row in filled.items() if _count_kinds(row, columns)["value"])
        start = next(indices, first)
        body = [row for i, row in filled.items() if i >= start]
        return _resolve_default_header(Layout([], start, columns, body), options)
    below = [i for i in filled if i > index]
    units = list(takewhile(lambda i: i < first and _is_units(rows[i], columns), below))
    del units[_MAX_UNIT_ROWS:], below[: len(units)]
    notes = tuple(f"row {i + 1}: skipped as units: {' '.join(rows[i]).strip()}." for i in units)
    body = [rows[i] for i in below]
    return Layout(candidates[index], max([index, *units]) + 1, columns, body, notes)


def _select_cells(row: Row, columns: tuple[int, ...]) -> Row:
    return [row[column] if column < len(row) else "" for column in columns]


def _count_kinds(row: Row, columns: tuple[int, ...]) -> Counter[str]:
    kinds = map(classify_cell, _select_cells(row, columns))
    return Counter("value" if kind in ("number", "time") else kind for kind in kinds)


def _find_value_columns(rows: list[Row]) -> tuple[int, ...]:
    """Return the columns whose last rows contain more values than text."""
    data_rows = [row for row in rows if any(map(is_value, row))]
    votes: Counter[int] = Counter()
    # A single overlong row is an error to report, and must not add columns.
    width = sorted(map(len, rows))[-2:][0] if len(data_rows) > 1 else None
    for row in data_rows[len(data_rows) // 2 :]:
        for column, kind in enumerate(map(classify_cell, row[:width])):
            votes[column] += {"text": -1, "malformed": -1, "missing": 0}.get(kind, 1)
    return tuple(sorted(+votes))


def _is_data(row: Row, columns: tuple[int, ...]) -> bool:
    kinds = _count_kinds(row, columns)
    return 2 * kinds["value"] > len(columns) == kinds["value"] + kinds["missing"]


def _is_text(row: Row, columns: tuple[int, ...]) -> bool:
    kinds = _count_kinds(row, columns)
    return 2 * kinds["text"] >= max(len(columns), 1) and not kinds["value"] + kinds["malformed"]


def _is_units(row: Row, columns: tuple[int, ...]) -> bool:
    return _is_text(row, columns) or set(row) <= {"", "-"}


def count_requested_names(row: Row, options: ReadOptions) -> int:
    """A requested name of digits may be a position, so it is not counted."""
    requested = {split_unit(name)[0] for name in options.column_names if not name.isdigit()}
    return len(requested & {split_unit(cell)[0] for cell in row if cell})


def _find_named_header(candidates: dict[int, Row], options: ReadOptions) -> int | None:
    counts = {i: count_requested_names(row, options) for i, row in candidates.items()}
    best = max(counts, key=lambda i: counts[i], default=None)
    if best is None or counts[best] == 0:
        return None
    # A single name next to values is a group called x, unless it is in the top row.
    is_data = counts[best] == 1 and any(map(is_value, candidates[best])) and best != min(counts)
    return None if is_data else best


def _find_nearest_header(candidates: dict[int, Row], columns: tuple[int, ...]) -> int | None:
    """Return the last text row above the data, skipping units that have names above them."""
    if not columns:
        return min(candidates, default=None)
    rows = {i: _select_cells(r, columns) for i, r in candidates.items() if _is_text(r, columns)}
    for index in reversed(rows):
        is_repeated = len(set(rows[index])) == 1 < len(columns)
        is_units = is_repeated or all(map(_UNIT_OR_NONDETECT.fullmatch, rows[index]))
        if not is_units or index - 1 not in rows or not rows[index - 1][-1]:
            return index
    return None


def _resolve_default_header(layout: Layout, options: ReadOptions) -> Layout:
    """pandas writes the header ``0,1`` for unnamed columns, which is also a valid data row."""
    first = layout.body[0] if layout.body else []
    names = list(filter(None, first))
    if len(layout.body) < 2 or names != list(map(str, range(max(len(names), 2)))):
        return layout
    prefix = f"row {layout.start + 1}: read {', '.join(names)} as"
    note = f"{prefix} the header. If it is data, add a header above it."
    with_header = Layout(first, layout.start + 1, layout.value_columns, layout.body[1:], (note,))
    has_integers = any(cell.lstrip("-").isdigit() for cell in with_header.value_cells)
    has_index = not first[0] and 0 in layout.value_columns
    if has_index or not has_integers or "0" in options.column_names:
        return with_header
    return replace(layout, notes=(f"{prefix} data. If it is the header, give --x 0 --y 1.",))


def _build_column_names(header: Row, width: int) -> list[str]:
    """Append the position to every repeated name, so that none is selected by accident."""
    names = [re.sub(r"\s*\n\s*", " ", name) for name in header] + [""] * (width - len(header))
    counts = Counter(names)
    names = [
        f"column {i}" if not name else f"{name} (column {i})" if counts[name] > 1 else name
        for i, name in enumerate(names, 1)
    ]
    return names if len(set(names)) == width else [f"{n} ({i})" for i, n in enumerate(names, 1)]


@dataclass
class TableBuilder:
    """Builds a table from each block of cells, with the columns of the first block."""

    name: str
    layout: Layout
    options: ReadOptions
    decimal: str | None = None
    column_indices: list[int] | None = None

    def build_table(self, cells: pl.DataFrame, row_numbers: np.ndarray, notes: list[str]) -> Table:
        if any(column.has_nulls() for column in cells):
            is_filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
            cells, row_numbers = cells.filter(is_filled), row_numbers[is_filled.to_numpy()]
        if self.column_indices is None:
            named = {index for index, name in enumerate(self.layout.header) if name}
            self.column_indices = [i for i, c in enumerate(cells) if i in named or c.count()]
            notes = [*(f"{self.name}, {note}" for note in self.layout.notes), *notes]
        cells.columns = _build_column_names(self.layout.header, cells.width)
        frame = cells[:, self.column_indices]
        return Table(self.name, frame, row_numbers, self.options, self.decimal, tuple(notes))


def build_no_data_error(name: str) -> InputError:
    return InputError(f"{name} has no rows of data. Check that it was saved or exported in full.")
