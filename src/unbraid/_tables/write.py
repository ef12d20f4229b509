"""Write a table in the format that its extension names."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
lazy import xlsxwriter

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, atomic_path
from unbraid._tables.cells import escape_formula
from unbraid._tables.times import convert_temporal

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_EXCEL_FORMATS = {"Date": "yyyy-mm-dd", "Time": "hh:mm:ss", "Duration": "[h]:mm:ss"}
# Text that is the shortest representation of a number, so that storing the number is lossless.
_CANONICAL_NUMBER = r"^(0|-?[1-9]\d{0,8}(\.\d{0,5}[1-9])?|-?0\.0{0,3}[1-9](\d{0,10}[1-9])?)$"


def write_table(table: pl.DataFrame | pl.LazyFrame | Mapping[str, Any], path: PathLike) -> None:
    """Write atomically. A lazy frame is streamed, and ``-`` is standard output."""
    write = _get_writer(path)
    if isinstance(table, Mapping):
        objects = {name for name, v in table.items() if getattr(v, "dtype", None) == np.object_}
        columns = {name: list(v) if name in objects else v for name, v in table.items()}
        table = pl.DataFrame(columns, strict=False)
    frame = table.lazy().with_columns(pl.selectors.float().fill_nan(None))
    if write is not pl.LazyFrame.sink_parquet:
        frame = frame.with_columns(pl.selectors.binary().bin.encode("hex"))
    if write not in (pl.LazyFrame.sink_parquet, _write_excel):
        frame = frame.with_columns(_format_duration(pl.selectors.duration().as_expr()))
    try:
        if str(path) == "-":
            sys.stdout.flush()
            write(frame, sys.stdout.buffer)
            return
        with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
            write(frame, file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        remedy = "Check the free space, or write a .parquet file."
        raise InputError(f"Cannot write {path}: {cause}. {remedy}") from error


def check_table_path(path: PathLike | None, rows: int = 0) -> None:
    """Raise InputError for an unknown format, or one that cannot store ``rows`` rows."""
    if path is not None and _get_writer(path) is _write_excel:
        _check_excel_size(rows, 0)


def _format_duration(duration: pl.Expr) -> pl.Expr:
    """Format as ``36:00:00``, which the reader accepts as x."""
    hours = duration.abs().dt.total_hours()
    nanoseconds = (duration.abs() - hours * pl.duration(hours=1)).dt.total_nanoseconds()
    sign = (duration.to_physical() < 0).replace_strict({True: "-", False: ""}, default=None)
    return sign + hours.cast(pl.String) + nanoseconds.cast(pl.Time).dt.to_string(":%M:%S%.f")


def _write_text(frame: pl.LazyFrame, file: BinaryIO, separator: str, **options: Any) -> None:
    schema = frame.collect_schema()
    is_text = [dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in schema.dtypes()]
    names = pl.select(escape_formula(pl.lit(pl.Series(schema.names())))).to_series()
    escaped = frame.select(
        (escape_formula(pl.nth(i).cast(pl.String)) if is_text[i] else pl.nth(i)).alias(name)
        for i, name in enumerate(names)
    )
    # Unquoted, a first cell that starts with "# " would be read as a comment.
    has_hash = pl.nth(0).cast(pl.String).str.contains("^#+( |$)").any()
    is_quoted = is_text[0] and frame.select(has_hash).collect(engine="streaming").item()
    options["quote_style"] = "non_numeric" if is_quoted else None
    escaped.sink_csv(file, separator=separator, **options)


class _RoundTripFloat(float):
    """XlsxWriter formats a number with 16 digits, but a float64 can need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def _check_excel_size(row_count: int, column_count: int) -> None:
    if row_count > _EXCEL_ROWS or column_count > _EXCEL_COLUMNS:
        raise InputError(
            f"An Excel sheet is limited to {_EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} columns, "
            f"but this table has {row_count:,} rows. Write .csv or .parquet."
        )


def _write_excel(lazy_frame: pl.LazyFrame, file: BinaryIO) -> None:
    _check_excel_size(
        lazy_frame.select(pl.len()).collect().item(), len(lazy_frame.collect_schema())
    )
    frame = lazy_frame.collect()
    columns = [_convert_to_cells(column, is_first=not i) for i, column in enumerate(frame)]
    book = xlsxwriter.Workbook(file, {"constant_memory": True})
    sheet = book.add_worksheet()
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    for index, dtype in enumerate(frame.dtypes):
        pattern = _EXCEL_FORMATS.get(type(dtype).__name__, "yyyy-mm-dd hh:mm:ss")
        style = book.add_format({"num_format": pattern}) if dtype.is_temporal() else None
        sheet.set_column(index, index, 19, style)
    sheet.freeze_panes(1, 0)
    sheet.write_row(0, 0, frame.columns, book.add_format({"bold": True}))
    for index, row in enumerate(zip(*columns, strict=True), 1):
        sheet.write_row(index, 0, row)
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(str(error)) from error


def _convert_to_cells(column: pl.Series, is_first: bool) -> list[Any]:
    """The first column contains names, so its text is never converted to numbers."""
    if column.dtype == pl.String and not is_first and column.str.contains(_CANONICAL_NUMBER).all():
        column = column.cast(pl.Float64)
    if column.dtype.is_float():
        return [x if x is None else str(x) if np.isinf(x) else _RoundTripFloat(x) for x in column]
    if _is_exact_in_excel(column):
        return column.to_list()
    if column.dtype == pl.Duration:
        column = pl.select(_format_duration(pl.lit(column))).to_series()
    column = column.cast(pl.String)
    if (column.str.len_chars() > _EXCEL_CHARACTERS).any():
        raise InputError(f"Column {column.name} has text too long for Excel. Write .csv.")
    return column.to_list()


def _is_exact_in_excel(column: pl.Series) -> bool:
    """Excel stores 15 digits, milliseconds, dates from March 1900 and no time zone."""
    if column.dtype.is_numeric():
        return (column.to_physical().cast(pl.Float64).abs() < 1e15).all()
    if not column.dtype.is_temporal() or getattr(column.dtype, "time_zone", None):
        return False
    nanoseconds, kind, _ = convert_temporal(column)
    days = nanoseconds.cast(pl.Float64) / 86_400e9  # since 1970-01-01
    is_in_range = days.is_between(0 if kind == "clock" else -25_508, 2_932_896)
    return bool(pl.select(((pl.lit(nanoseconds) % 10**6 == 0) & is_in_range).all()).item())


_WRITERS: dict[str, Callable[[pl.LazyFrame, BinaryIO], object]] = {
    ".csv": partial(_write_text, separator=","),
    ".csv.gz": partial(_write_text, separator=",", compression="gzip"),
    **dict.fromkeys([".tsv", ".txt", ".dat"], partial(_write_text, separator="\t")),
    ".parquet": pl.LazyFrame.sink_parquet,
    ".xlsx": _write_excel,
    ".json": lambda frame, file: file.write(frame.collect().write_json().encode()),
    **dict.fromkeys([".jsonl", ".ndjson"], pl.LazyFrame.sink_ndjson),
}


def _get_writer(path: PathLike) -> Callable[[pl.LazyFrame, BinaryIO], object]:
    name = ".csv" if str(path) == "-" else Path(path).name.lower()
    for extension, write in _WRITERS.items():
        if name.endswith(extension):
            return write
    raise InputError(f"{path} has an unknown extension; expected one of {', '.join(_WRITERS)}.")
