"""Infer the separator, header and decimal mark of delimited text from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import replace
from itertools import chain

from unbraid._core.errors import InputError
from unbraid._tables.cells import classify_cell, infer_decimal_mark, is_value
from unbraid._tables.layout import SAMPLE_ROWS, Layout, Row, count_requested_names, find_layout
from unbraid._tables.options import ReadOptions

_MAX_HEAD_LINES = 2000
_NO_SEPARATOR = "\x1f"
# A logical line, whose quoted cells may contain line breaks.
_LINE = re.compile(r'(?:[^\n"]++|(?<![^\n,;\t| ])"(?:[^"]++|"")*+"(?=[\n,;\t| ])|")*+\n')


def split_head(text: str) -> list[str]:
    """Return enough logical lines to include an instrument's preamble and some data rows."""
    lines, data_count = [], 0
    for line in _LINE.findall(text, 0, text.find("\n", 2**20) + 1 or len(text))[:_MAX_HEAD_LINES]:
        lines.append(line)
        data_count += bool(re.search(r"\d[^a-zA-Z]*[\s,;|][^a-zA-Z]*\d|^[^a-zA-Z]+\n", line))
        if data_count == SAMPLE_ROWS:
            break
    return lines


def infer_dialect(lines: list[str], name: str, options: ReadOptions) -> tuple[str, Layout]:
    """Return the separator and the layout. A tie goes to the earlier separator."""
    separators = [*(s for s in "\t;|," if any(s in line for line in lines)), " ", _NO_SEPARATOR]
    layouts = {s: find_layout(_split_lines(lines, s), options) for s in separators}
    separator = max(layouts, key=lambda s: _score_layout(layouts[s], options))
    layout, unsplit = layouts[separator], layouts[_NO_SEPARATOR]
    kinds = {classify_cell(cell) for cell in unsplit.value_cells} - {"missing"}
    if layout.width > 1 and not layout.header and kinds in ({"number"}, {"time"}):
        # Each line is also a single value, such as 1002,5.
        if kinds == {"time"} or (separator == "," and options.decimal == "comma"):
            return _NO_SEPARATOR, unsplit
        if not options.requires_y and not options.decimal and unsplit.header:
            return _NO_SEPARATOR, unsplit
        if not options.requires_y and not options.decimal and separator == ",":
            raise InputError(
                f"{name}, row {layout.start + 1}: {unsplit.body[0][0]!r} may be one number or "
                "two. Give --decimal comma for one, or --decimal point for two."
            )
    # R's write.table quotes the row numbers, and omits their column from the header.
    is_longer = all(len(row) == layout.width + 1 and row[-1] for row in layout.body)
    if layout.header and is_longer and re.match(r'"\d+"', "".join(lines[layout.start :])):
        layout = replace(layout, header=["", *layout.header])
    return separator, layout


def infer_table_decimal(separator: str, layout: Layout, options: ReadOptions) -> str | None:
    """Return ``Table.decimal``. A name such as 1.10 is not evidence."""
    names = {i for i, name in enumerate(layout.header) if options.is_name_column(name, i)}
    indices = set(layout.value_columns) - names
    columns = [[row[i] for row in layout.body if i < len(row)] for i in indices]
    # No number format writes both 950 and 1.900 as decimals.
    is_unknown = separator == ";" or any(
        any(map(str.isdigit, column)) and any(re.search(r"\.\d\d0$", cell) for cell in column)
        for column in columns
    )
    return infer_decimal_mark(chain(*columns)) or ("unknown" if is_unknown else None)


def remove_padding(line: str, separator: str) -> str:
    """Remove the whitespace outside quoted cells that the csv module does not accept."""
    if '"' not in line:
        return line.replace("\t", " ").strip(" \n") + "\n" if separator == " " else line
    quoted = r'"(?:[^"]|"")*+"?'
    if separator == " ":
        pattern = rf"({quoted})|(?<=\S)([ \t]+)(?=\S)|[ \t]+"
        return re.sub(pattern, lambda m: m[1] or " " * bool(m[2]), line)
    return re.sub(rf"((?<![^{separator}]) *{quoted}) *", r"\1", line)


def split_line(line: str, separator: str) -> Row:
    """Split one logical line. A comment keeps its ``#`` in the first cell, for any separator."""
    comment = re.match(r"\s*#+ +", line)
    text = remove_padding(line[comment.end() :] if comment else line, separator)
    try:
        row = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        row = [text]
    row = [cell.strip() for cell in row]
    return [f"# {row[0]}", *row[1:]] if comment and row else row


def _split_lines(lines: list[str], separator: str) -> list[Row]:
    """Names in a space-separated header may contain spaces: ``Time (s)  Air temperature``."""
    rows = [split_line(line, separator) for line in lines]
    width = next((len(row) for row in rows[::-1] if any(map(is_value, row))), 0)
    for index, line in enumerate(lines if separator == " " else ()):
        for pattern in r"\s{2,}|\t", r"\s++(?![(\[])":
            cells = re.split(pattern, line.strip("# \t\n"))
            if len(rows[index]) > len(cells) == width > 1 and not any(map(is_value, rows[index])):
                rows[index] = ["# " * line.startswith("#") + cells[0], *cells[1:]]
    return rows


def _score_layout(layout: Layout, options: ReadOptions) -> tuple[int, ...]:
    """Return the evidence for a separator, in descending order of strength."""
    widths = Counter(map(len, layout.body))
    cells = [cell for row in layout.body for cell in row if classify_cell(cell) != "missing"]
    header_fits = bool(layout.header) and layout.width in widths
    return (
        count_requested_names(layout.header, options),
        bool(layout.value_columns) and max(widths, default=0) > 1,
        header_fits and len(layout.value_columns) > 1,
        max(widths.values(), default=0) >= 0.9 * len(layout.body),
        sum(map(is_value, cells)) >= 0.9 * len(cells),
        header_fits,
    )
