"""Convert a text column to numbers, with either decimal mark."""

import polars as pl

from unbraid._tables.cells import NUMBER, UNCOMPUTED_FORMULA, nullify_missing

_THOUSANDS_MARK = {"point": ",", "comma": "."}


class CellError(Exception):
    """The index of an invalid cell and the cause. ``Table`` adds the file, row and content."""


def check_cells(is_invalid: pl.Series, cause: str) -> None:
    if is_invalid.any():
        raise CellError(is_invalid.fill_null(False).arg_true()[0], cause)


def parse_numbers(cells: pl.Series, decimal: str | None, table_decimal: str | None) -> pl.Series:
    """``decimal`` is the user's mark, and ``table_decimal`` is ``Table.decimal``."""
    if (decimal or table_decimal) in (None, "point") or not cells.str.contains(r"\.").any():
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    cells = nullify_missing(cells)
    point, comma = (cells.str.contains(pattern) for pattern in NUMBER.values())
    cause = "a formula with no stored value. Recalculate and save the workbook in a spreadsheet"
    check_cells(cells == UNCOMPUTED_FORMULA, cause)
    cause = "which is not a number. Correct it, empty it, or give --date-format if it is a date"
    check_cells(~point & ~comma, cause)
    proofs = {"point": point & ~comma, "comma": comma & ~point}
    mark = decimal or _choose_decimal_mark(cells, proofs, table_decimal)
    is_invalid = proofs["comma" if mark == "point" else "point"]
    check_cells(is_invalid, f"but the decimal mark is a {mark}. Use one mark in the column")
    digits = cells.str.replace_all(rf"[{_THOUSANDS_MARK[mark]}\s'’]", "")
    return digits.str.replace_many([",", "−", "d", "D"], [".", "-", "e", "e"]).cast(pl.Float64)


def _choose_decimal_mark(cells: pl.Series, proofs: dict[str, pl.Series], hint: str | None) -> str:
    """Return the mark that the column proves, else the table's. ``1,234`` needs evidence."""
    mark = max(proofs, key=lambda mark: (proofs[mark].sum(), mark == hint))
    is_grouped = cells.str.contains(_THOUSANDS_MARK[mark], literal=True)
    if hint == "unknown" and not proofs[mark].any():
        is_grouped = cells.str.contains("[.,]")
    are_integers = hint == mark == "point" and not cells.str.contains(r"\.").any()
    if not are_integers and not (is_grouped & proofs[mark]).any():
        cause = (
            "whose mark may be for decimals or thousands. Give --decimal point or --decimal comma"
        )
        check_cells(is_grouped & ~proofs["point"] & ~proofs["comma"], cause)
    return mark
