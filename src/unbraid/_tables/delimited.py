"""Read delimited text in blocks, with every cell as a string."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TextIO

import numpy as np
import polars as pl

from unbraid._core.errors import InputError
from unbraid._tables.cells import SPREADSHEET_ERROR, classify_cell, unescape_formula
from unbraid._tables.dialect import (
    infer_dialect,
    infer_table_decimal,
    remove_padding,
    split_head,
    split_line,
)
from unbraid._tables.layout import SAMPLE_ROWS, Layout, Row, TableBuilder, build_no_data_error
from unbraid._tables.options import ReadOptions
from unbraid._tables.table import Table

BLOCK_BYTES = 16 * 2**20


def read_delimited(file: TextIO, name: str, options: ReadOptions) -> Iterator[Table]:
    parser = None
    for text, is_last in _read_text_blocks(file):
        if parser is None:
            text = text.removeprefix("\ufeff")
            lines = split_head(text)
            if sum(line.count("\0") for line in lines) * 4 > sum(map(len, lines)):
                raise UnicodeError
            separator, layout = infer_dialect(lines, name, options)
            if not layout.body:
                raise build_no_data_error(name)
            header = pl.select(unescape_formula(pl.lit(pl.Series(layout.header, dtype=pl.String))))
            layout = replace(layout, header=header.to_series().to_list())
            builder = TableBuilder(
                name, layout, options, infer_table_decimal(separator, layout, options)
            )
            preamble = "".join(lines[: layout.start])
            parser = _BlockParser(name, separator, layout, options, preamble.count("\n") + 1)
            text = text[len(preamble) :]
        notes: list[str] = []
        text = parser.remove_footer(text, notes) if is_last else text
        cells, row_numbers = parser.parse_with_polars(text) or parser.parse_with_csv(text, notes)
        if "'" in text:
            cells = cells.select(unescape_formula(pl.col(c)).alias(c) for c in cells.columns)
        yield builder.build_table(cells, row_numbers, notes)
        parser.first_line += 0 if is_last else text.count("\n")


def _read_text_blocks(file: TextIO) -> Iterator[tuple[str, bool]]:
    """Yield blocks of complete rows, each with whether it is the last."""
    text = file.read(BLOCK_BYTES)
    while text:
        text += file.readline()
        for _ in range(SAMPLE_ROWS if '"' in text and text.count('"') % 2 else 0):
            text += (line := file.readline())
            if line.count('"') % 2:
                break
        following = file.read(BLOCK_BYTES)
        if len(following) < BLOCK_BYTES // 2:  # footer detection needs the preceding rows
            text, following = text + following, ""
        yield text if text.endswith("\n") else text + "\n", not following
        text = following


@dataclass
class _BlockParser:
    name: str
    separator: str
    layout: Layout
    options: ReadOptions
    first_line: int  # the line number at which the current block starts

    def remove_footer(self, text: str, notes: list[str]) -> str:
        """Remove trailing lines that contain only text and have the wrong number of cells."""
        end = len(text)
        for _ in range(SAMPLE_ROWS if self.layout.width > 1 else 0):
            start = text.rfind("\n", 0, max(end - 1, 0)) + 1
            line = text[start:end].strip(" \n\x1a")
            row = split_line(line, self.separator)
            has_data = any(classify_cell(cell) != "text" for cell in row if cell)
            if has_data or len(row) == self.layout.width or line.count('"') % 2:
                break
            notes += [f"Skipped {line[:80]!r} at the end of {self.name}."] * any(row)
            end = start
        return text[:end]

    def parse_with_polars(self, text: str) -> tuple[pl.DataFrame, np.ndarray] | None:
        """Return the cells and row numbers, or None unless each line is one regular row."""
        separator, width = self.separator, self.layout.width
        has_comments = "#" in text and re.search(r"(?m)^[ \t]*#", text)
        if not text or has_comments or ('"' in text and re.search(r'(?m)(^|[\t;|,]) +"', text)):
            return None
        data = text.encode()
        try:
            cells = pl.read_csv(data, has_header=False, separator=separator, infer_schema=False)
        except pl.exceptions.PolarsError:
            return None
        if cells.height != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")):
            return None
        if separator == " " and ("\t" in text or any(column.has_nulls() for column in cells)):
            return None
        if '"' in text or " " in text or not text.isascii() or (separator != "\t" and "\t" in text):
            cells = cells.select(pl.all().str.strip_chars().replace("", None))
        if cells.width < width or any(column.count() for column in cells.get_columns()[width:]):
            return None
        return cells[:, :width], np.arange(cells.height) + self.first_line

    def parse_with_csv(self, text: str, notes: list[str]) -> tuple[pl.DataFrame, np.ndarray]:
        """Return the cells and row numbers. Skip comments, and report a malformed row."""
        rows: list[Row] = []
        numbers: list[int] = []
        comment_count, width = 0, self.layout.width

        def iterate_lines() -> Iterator[str]:
            nonlocal comment_count
            for number, line in enumerate(io.StringIO(text), self.first_line):
                if len(numbers) == len(rows):  # not inside a quoted cell
                    if "#" in line and self._is_comment(line.strip(" \n")):
                        comment_count += 1
                        continue
                    numbers.append(number)
                    line = remove_padding(line, self.separator)
                yield line

        lines, cause = iterate_lines(), None
        try:
            for row in csv.reader(
                lines, delimiter=self.separator, skipinitialspace=True, strict=True
            ):
                row = [cell.strip() for cell in row]
                # With spaces as separators, the position of an empty cell is unknown.
                if any(row[width:]) or (self.separator == " " and len(row) < width and any(row)):
                    cause = f"has {len(row)} cells, but the table has {width} columns"
                    break
                rows.append(row if len(row) == width else (row + [""] * width)[:width])
        except csv.Error:
            cause = "has a quotation mark that does not close its cell"
        if cause:
            content = text.split("\n")[numbers[-1] - self.first_line][:80]
            raise InputError(
                f"{self.name}, row {numbers[-1]}: {content!r} {cause}. Quote each cell with "
                "the separator in it, name each column in the header, or start a remark with #."
            )
        if comment_count:
            notes.append(f"Skipped {comment_count} line(s) of {self.name} that start with #.")
        cells = pl.DataFrame(rows, {str(index): pl.String for index in range(width)}, orient="row")
        return cells.select(pl.all().replace("", None)), np.array(numbers, np.int64)

    def _is_comment(self, line: str) -> bool:
        """A name such as #3 and an error such as #N/A also start with #."""
        if not line.startswith("#") or re.match(SPREADSHEET_ERROR, line):
            return False
        row = split_line(line, self.separator)
        header, columns = self.layout.header, self.layout.value_columns
        has_names = 0 not in columns or (header and self.options.is_name_column(header[0]))
        if line.startswith("# ") or not has_names or len(row) != self.layout.width:
            return True
        return any(classify_cell(row[i]) == "text" for i in columns if 0 < i < len(row))
