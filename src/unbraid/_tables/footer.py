"""Remove the summary statistics and remarks below a table's data."""

import re
from dataclasses import replace

import polars as pl

from unbraid._core.errors import InputError
from unbraid._tables.cells import classify_cell
from unbraid._tables.table import Table

_MAX_FOOTER_ROWS = 20
_AGGREGATE = re.compile(
    r"(?i)(grand |overall )?(totals?|sum|mean|average|avg|median)( values?| of .*| \(.*)?\W*"
)
# These are also valid names (SD, Max), so they count only next to an aggregate.
_STATISTIC = re.compile(
    r"(?i)%?(r?sd|sem?|cv|n|count|range|var(iance)?|(min|max)(imum)?|st(d|\.|andard|dev).*)\W*"
)


def drop_footer_rows(table: Table) -> Table:
    offset = max(table.frame.height - _MAX_FOOTER_ROWS, 1)
    rows = [_classify_row(table, index) for index in range(offset, table.frame.height)]
    codes = "".join(code for code, _ in rows)
    start = len(re.sub(r"[SR]*[AG][AGSR]*$|R+$", "", codes))
    names = [f"row {table.row_numbers[i]} ({row[1][:80]!r})" for i, row in enumerate(rows, offset)]
    if "A" in codes[:start]:
        raise InputError(
            f"{table.name}: {names[codes.index('A')]} is a summary, but data rows follow it. "
            "Delete the summary rows, or rename the row if it is data."
        )
    if start == len(codes):
        return table
    note = f"Skipped the footer of {table.name}: {', '.join(names[start:])}."
    frame, numbers = table.frame[: offset + start], table.row_numbers[: offset + start]
    return replace(table, frame=frame, row_numbers=numbers, notes=(*table.notes, note))


def _classify_row(table: Table, index: int) -> tuple[str, str]:
    """Return a code and the row's first text cell, which must be unique in its column.

    The codes are A (aggregate), G (aggregate or group name), S (statistic), R (remark), D (data).
    """
    cells = [column for column in table.frame[index] if not column.has_nulls()]
    texts = [c for c in cells if c.dtype == pl.String and classify_cell(c[0]) == "text"]
    if not texts:
        return "D", ""
    name, label = texts[0].name, texts[0][0]
    if _AGGREGATE.fullmatch(label):
        code = "G" if table.options.is_name_column(name, table.columns.index(name)) else "A"
    elif len(texts) == len(cells) and table.frame.width > 1:
        is_misplaced = any(table.infer_kind(column.name) != "text" for column in texts)
        code = "R" if is_misplaced or re.search(r" .* |:", label) else "S"
    else:
        code = "S" if _STATISTIC.fullmatch(label) else "D"
    return code if code != "D" and (table.frame[name] == label).sum() == 1 else "D", label
