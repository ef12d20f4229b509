"""Read workbooks and JSON, in which each cell has its own type."""

import json
import re
import zipfile
from datetime import date, datetime, time, timedelta
from typing import Any, BinaryIO, TextIO

import numpy as np
import polars as pl
lazy import python_calamine as calamine
lazy from xlsxwriter.utility import xl_cell_to_rowcol

from unbraid._core.errors import InputError
from unbraid._tables.cells import UNCOMPUTED_FORMULA, infer_decimal_mark
from unbraid._tables.layout import (
    SAMPLE_ROWS,
    Layout,
    TableBuilder,
    count_requested_names,
    find_layout,
    is_comment,
)
from unbraid._tables.options import ReadOptions, match_names
from unbraid._tables.table import Table

type Grid = list[list[Any]]

_HEAD_ROWS = 3 * SAMPLE_ROWS
_FORMULA_CELL = re.compile(r'<c r="([A-Z]+)(\d+)"[^>]*><f\b(?:[^>]*/>|.*?</f>)(?:<v>([^<]*))?')


def read_json(file: TextIO, name: str, options: ReadOptions) -> Table:
    text = file.read().removeprefix("\ufeff")
    if not text.lstrip().startswith("["):  # one record per line
        text = "[" + re.sub(r"}(?=\s*\n\s*{)", "},", text) + "]"
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}. Correct it.") from None
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f'{name} is not a list of JSON records, such as [{{"x": 1, "y": 2}}].')
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key: _build_column([r.get(key) for r in records], options) for key in keys}
    return Table(name, pl.DataFrame(columns), np.arange(len(records)) + 1, options)


def read_workbook(stream: BinaryIO, name: str, options: ReadOptions) -> Table:
    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        title = _choose_sheet(book, name, options)
        grid = _load_grid(book, title)
    except calamine.CalamineError as error:
        raise InputError(
            f"Cannot read {name} as a spreadsheet: {error}. Save it again as .xlsx or .csv."
        ) from None
    _mark_uncomputed_formulas(grid, stream, book.sheet_names.index(title))
    layout = _find_sheet_layout(grid, options)
    if not layout.body:
        raise InputError(f"Sheet {title!r} of {name} has no rows of data. Check --sheet.")
    indices = [
        index
        for index, row in enumerate(grid[layout.start :], layout.start)
        if any(cell != "" for cell in row[1:]) or not is_comment([str(row[0])])
    ]
    notes = [f"Read sheet {title!r} of {name}. --sheet selects: {', '.join(book.sheet_names)}."]
    notes *= len(book.sheet_names) > 1 and not options.sheet
    columns = zip(*(grid[index] for index in indices), strict=True)
    cells = pl.DataFrame([_build_column(list(column), options) for column in columns])
    return TableBuilder(name, layout, options).build_table(cells, np.array(indices) + 1, notes)


def _choose_sheet(book: Any, name: str, options: ReadOptions) -> str:
    """Return the requested sheet, else the first of those that most resemble data."""
    titles: list[str] = book.sheet_names

    def score_sheet(title: str) -> tuple[int, ...]:
        layout = _find_sheet_layout(_load_grid(book, title, _HEAD_ROWS), options)
        visibility = book.sheets_metadata[titles.index(title)].visible
        is_usable = visibility == calamine.SheetVisibleEnum.Visible and bool(layout.body)
        name_count = count_requested_names(layout.header, options)
        return is_usable, name_count, min(len(layout.value_columns), 2)

    if not (sheet := options.sheet):
        return titles[0] if len(titles) == 1 else max(titles, key=score_sheet)
    if matches := match_names(sheet, titles):
        return matches[0]
    if sheet.isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are: {', '.join(titles)}.")


def _find_sheet_layout(grid: Grid, options: ReadOptions) -> Layout:
    return find_layout([list(map(_format_cell, row)) for row in grid[:_HEAD_ROWS]], options)


def _load_grid(book: Any, title: str, row_count: int | None = None) -> Grid:
    """A cell that is merged across rows, such as a group name, is copied to each of them."""
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # in ODS
        sheet, merged_ranges = book.get_sheet_by_name(title, load_merged_cells=False), []
    grid: Grid = sheet.to_python(skip_empty_area=False, nrows=row_count, preserve_errors=True)
    for (top, left), (bottom, _) in merged_ranges:
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _mark_uncomputed_formulas(grid: Grid, stream: BinaryIO, sheet_index: int) -> None:
    """Libraries store 0 or nothing as a formula's value, and request a recalculation on load."""
    try:
        archive = zipfile.ZipFile(stream)
        if b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return
        xml = archive.read(f"xl/worksheets/sheet{sheet_index + 1}.xml").decode()
    except zipfile.BadZipFile, KeyError:  # not XLSX
        return
    formulas = _FORMULA_CELL.findall(xml) if "</f>" in xml else []
    computed_columns = {letters for letters, _, value in formulas if value not in ("", "0")}
    for letters, digits, _ in formulas:
        row, column = xl_cell_to_rowcol(letters + digits)
        if letters not in computed_columns and row < len(grid) and column < len(grid[row]):
            grid[row][column] = UNCOMPUTED_FORMULA


def _build_column(cells: list[Any], options: ReadOptions) -> pl.Series:
    """Return a typed column if all cells have one type, else text that converts to their values."""
    cells = [cell.strip() or None if isinstance(cell, str) else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}
    if types == {int} and all(abs(cell or 0) < 2**63 for cell in cells):
        return pl.Series(cells, dtype=pl.Int64)
    if float in types and types <= {int, float}:
        column = pl.Series(cells, dtype=pl.Float64, strict=False)
        return (
            column.cast(pl.Int64) if ((column % 1 == 0) & (column.abs() < 1e15)).all() else column
        )
    if types in ({bool}, {date}, {datetime}, {date, datetime}, {time}, {timedelta}):
        return pl.Series(cells, dtype=pl.Datetime if datetime in types else None, strict=False)
    mark = options.decimal or infer_decimal_mark({c for c in cells if isinstance(c, str)})
    return pl.Series([c if c is None else _format_cell(c, mark) for c in cells], dtype=pl.String)


def _format_cell(cell: Any, decimal: str | None = None) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", "," if decimal == "comma" else ".")
    if isinstance(cell, timedelta) and cell >= timedelta():
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(getattr(cell, "value", cell)).strip()
