"""Open a file, a directory or standard input, and read it in blocks of rows."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, cast
lazy from urllib.parse import unquote

import numpy as np
import polars as pl
lazy from charset_normalizer import from_bytes

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, list_table_files
from unbraid._tables.delimited import BLOCK_BYTES, read_delimited
from unbraid._tables.footer import drop_footer_rows
from unbraid._tables.layout import build_no_data_error
from unbraid._tables.options import ReadOptions
from unbraid._tables.table import Table
lazy from unbraid._tables.typed import read_json, read_workbook

BLOCK_CELLS = 3 * 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def read_table(path: PathLike, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Read one complete file, or standard input for ``-``."""
    return concatenate_tables(list(_read_file(path, options)))


def concatenate_tables(tables: list[Table]) -> Table:
    """A column that is text in one file and typed in another becomes text."""
    text = {name for t in tables for name, dtype in t.frame.schema.items() if dtype == pl.String}
    frames = []
    for table in tables:
        names = [n for n, dtype in table.frame.schema.items() if n in text and dtype != pl.String]
        frames.append(table.frame.with_columns(table.get_text(n).replace("", None) for n in names))
    try:
        frame = pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The input files have incompatible column types: {cause}.") from None
    numbers = np.concatenate([table.row_numbers for table in tables])
    notes = tuple(note for table in tables for note in table.notes)
    return replace(tables[0], frame=frame, row_numbers=numbers, notes=notes)


def read_blocks(path: PathLike, options: ReadOptions) -> Iterator[Table]:
    """Yield the data rows of each file. A subdirectory named ``key=value`` adds a column."""
    for file in list_table_files(path):
        parts = [unquote(part).partition("=") for part in file.relative_to(path).parent.parts]
        keys = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, sign, v in parts if sign}
        for table, following in pairwise(chain(_read_file(file, options), [None])):
            assert table is not None
            table = table if following else drop_footer_rows(table)
            added = {k: pl.lit(v, pl.String) for k, v in keys.items() if not table.find_column(k)}
            yield replace(table, frame=table.frame.with_columns(**added))


def estimate_row_count(file: Path) -> int:
    """For the progress bar: exact for Parquet, and extrapolated from the first lines for text."""
    with file.open("rb") as stream:
        head = stream.read(2**20)
        if not head.startswith(b"PAR1"):
            return head.count(b"\n") * file.stat().st_size // max(len(head), 1)
        try:
            return int(_scan_parquet(stream).select(pl.len()).collect().item())
        except _POLARS_ERRORS:
            return 0  # reading the file reports the error


def _read_file(path: PathLike, options: ReadOptions) -> Iterator[Table]:
    """Yield at least one block, and no empty one."""
    name, is_empty = "Standard input" if str(path) == "-" else str(path), True
    try:
        with _open_seekable(Path(path)) as stream:
            for block in _read_stream(stream, name, options):
                if not block.frame.is_empty():
                    is_empty = False
                    yield block
    except FileNotFoundError:
        raise InputError(f"There is no file {name}. Check its name and directory.") from None
    except UnicodeError:
        remedy = "Save it as UTF-8 CSV, Excel or Parquet, or give --encoding."
        raise InputError(f"Cannot read {name} as text. {remedy}") from None
    except (OSError, EOFError, zlib.error, *_POLARS_ERRORS) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(
            f"Cannot read {name}: {cause}. Expected a complete, readable file."
        ) from None
    if is_empty:
        raise build_no_data_error(name)


def _open_seekable(path: Path) -> BinaryIO:
    if str(path) == "-":
        return io.BytesIO(sys.stdin.buffer.read())
    return path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())


def _read_stream(stream: BinaryIO, name: str, options: ReadOptions) -> Iterator[Table]:
    """The content determines a binary format, because standard input has no extension."""
    magic = stream.read(4)
    stream.seek(0)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        yield read_workbook(stream, name, options)
    elif magic == b"PAR1":
        yield from _read_lazy_frame(_scan_parquet(stream), name, options)
    elif magic.startswith(b"\x1f\x8b"):
        yield from _read_text(cast(BinaryIO, gzip.GzipFile(fileobj=stream)), name, options)
    else:
        yield from _read_text(stream, name, options)


def _read_text(stream: BinaryIO, name: str, options: ReadOptions) -> Iterator[Table]:
    try:
        file = io.TextIOWrapper(stream, options.encoding or _detect_encoding(stream))
    except LookupError:
        raise InputError(f"--encoding {options.encoding!r} is unknown. Example: cp1252.") from None
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    is_json = suffix in (".json", ".jsonl", ".ndjson")
    blocks = [read_json(file, name, options)] if is_json else None
    notes = [f"Read {name} as Windows-1252. If its names are garbled, give --encoding."]
    notes *= file.encoding == "cp1252" and not options.encoding
    for block in blocks or read_delimited(file, name, options):
        yield replace(block, notes=(*notes, *block.notes))
        notes = []


def _detect_encoding(stream: BinaryIO) -> str:
    head = stream.read(BLOCK_BYTES)
    stream.seek(0)
    if len(head) == BLOCK_BYTES:
        head = head.rstrip(bytes(range(128, 256)))  # a block may end inside a character
    # A table is not prose, so only the validity of the bytes is tested.
    match = from_bytes(head, 1, 1, np.inf, _ENCODINGS, preemptive_behaviour=False).best()
    return match.encoding if match else "utf_8"


def _scan_parquet(stream: BinaryIO) -> pl.LazyFrame:
    # polars supports a fixed offset such as +05:30 only in this mode, and only for a cast.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    frame = pl.scan_parquet(stream)
    return frame.cast(
        {
            name: pl.Datetime(dtype.time_unit, "UTC")
            for name, dtype in frame.collect_schema().items()
            if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-"))
        }
    )


def _read_lazy_frame(frame: pl.LazyFrame, name: str, options: ReadOptions) -> Iterator[Table]:
    step = max(BLOCK_CELLS // max(len(frame.collect_schema()), 1), 1)
    for start in range(0, frame.select(pl.len()).collect().item(), step):
        block = frame.slice(start, step).collect()
        yield Table(name, block, np.arange(block.height) + start + 1, options)
