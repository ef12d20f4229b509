"""Classify a text cell as a number, a time, a missing value or text."""

import re
from collections.abc import Iterable

import polars as pl

_MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
_MISSING |= {"null", "none", "missing"}
_EXPONENT = r"(?:[eEdD][+\-−]?[0-9]+)?"


def _build_number_pattern(decimal: str, thousands: str) -> str:
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} \u00a0\u202f'’][0-9]{{3}})+)"
    fraction = r"\.[0-9]*" if decimal == "." else ",[0-9]+"  # in "3, 4" the comma is a separator
    finite = rf"(?:{integer}(?:{fraction})?|[{decimal}][0-9]+){_EXPONENT}"
    return rf"^[+\-−]?(?:{finite}|(?i:inf|infinity))$"


# These patterns are valid in both `re` and polars.
NUMBER = {"point": _build_number_pattern(".", ","), "comma": _build_number_pattern(",", ".")}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_DATE = (
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{4}-[0-9]{2}"
    rf"|(?:[0-9]{{1,2}}[- ])?{_MONTH}[- ][0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}"
)
TIME = (
    rf"^(?:(?P<date>{_DATE})(?:T|,? +|$))?"
    r"(?:(?P<hour>[0-9]{1,6}):(?P<minute>[0-5][0-9](?:\.[0-9]+)?)"
    r"(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?(?: ?(?P<meridiem>[AaPp])[Mm])?"
    r" ?(?P<zone>Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)?)?$"
)
SPREADSHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
UNCOMPUTED_FORMULA = "#NO_STORED_VALUE!"
_POINT, _COMMA, _TIME = map(re.compile, (NUMBER["point"], NUMBER["comma"], TIME))
_MALFORMED_NUMBER = re.compile(
    rf"{SPREADSHEET_ERROR}|[<>≤≥] ?(\.?\d|[A-Za-z]{{2,4}}$)|[~(+-]?(\d*[.,]\d|\d+([ %)-]|$))"
)

# A spreadsheet evaluates a cell with this prefix. Leading apostrophes are included, so that
# escaping and unescaping are exact inverses.
_FORMULA = r"^'*(?:[=@\t\r]|[+-](?s:.))"
_SIGNED_NUMBER = rf"^'*[+-](?:[0-9]*[.,]?[0-9]+{_EXPONENT}|inf)$"


def classify_cell(cell: str) -> str:
    """Return ``missing``, ``number``, ``time``, ``malformed`` (as in ``<0.1``) or ``text``."""
    if cell.casefold() in _MISSING:
        return "missing"
    if _POINT.match(cell) or _COMMA.match(cell) or cell == UNCOMPUTED_FORMULA:
        return "number"
    return "time" if _TIME.match(cell) else "malformed" if _MALFORMED_NUMBER.match(cell) else "text"


def is_value(cell: str) -> bool:
    return classify_cell(cell) in ("number", "time")


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the only mark that a cell proves: ``1,5`` proves the comma, and ``1,234`` neither."""
    matches = {(bool(_POINT.match(cell)), bool(_COMMA.match(cell))) for cell in cells}
    marks = ["point" if point else "comma" for point, comma in matches if point != comma]
    return marks[0] if len(marks) == 1 else None


def nullify_missing(cells: pl.Series) -> pl.Series:
    """Strip the cells, and replace each spelling of a missing value by null."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.to_lowercase().is_in(list(_MISSING)).fill_null(False), None)


def _is_formula(cell: pl.Expr) -> pl.Expr:
    return cell.str.contains(_FORMULA) & ~cell.str.contains(_SIGNED_NUMBER)


def escape_formula(cell: pl.Expr) -> pl.Expr:
    return pl.when(_is_formula(cell)).then("'" + cell).otherwise(cell)


def unescape_formula(cell: pl.Expr) -> pl.Expr:
    return pl.when(_is_formula(cell)).then(cell.str.strip_prefix("'")).otherwise(cell)
