"""The options of the reader, and the matching of names to columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from unbraid._core.errors import InputError

# The arguments of ``fit`` that have one value per row.
NUMERIC_ROLES = ("y_error", "weights", "trials", "censored", "x_error")
TEXT_ROLES = ("labels", "subjects")


@dataclass(frozen=True)
class ReadOptions:
    """The column of each role, and the settings that resolve ambiguous content."""

    x: tuple[str, ...] = ()
    y: str | Sequence[str] | None = None  # several columns are replicates
    group: str | None = None
    y_error: str | None = None
    weights: str | None = None
    labels: str | None = None
    trials: str | None = None
    censored: str | None = None
    x_error: str | None = None
    subjects: str | None = None
    share_variables: tuple[str, ...] = ()
    sheet: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    time_unit: str | None = None
    encoding: str | None = None
    maybe_variables: tuple[str, ...] = ()  # names in the formulas: variables if they are columns
    requires_y: bool = True  # in addition to x, so that one column is not enough

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal is {self.decimal!r}; expected point or comma.")

    @property
    def y_columns(self) -> tuple[str, ...]:
        return (self.y,) if isinstance(self.y, str) else tuple(self.y or ())

    @property
    def per_point_columns(self) -> dict[str, str]:
        return {role: name for role in NUMERIC_ROLES + TEXT_ROLES if (name := getattr(self, role))}

    @property
    def column_names(self) -> list[str]:
        names = [*(self.x or ["x"]), *(spec.partition("=")[2] for spec in self.x)]
        names += [*(self.y_columns or ["y"]), self.group or "group_id", *self.share_variables]
        return [*filter(None, names), *self.per_point_columns.values()]

    def is_name_column(self, column: str, index: int = 0) -> bool:
        names = filter(None, (self.group or "group_id", self.subjects, self.labels))
        return any(name == str(index + 1) or match_names(name, [column]) for name in names)


def split_unit(name: str) -> tuple[str, str]:
    """Return the name and its bracketed unit, without case or spacing."""
    folded = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())
    match = re.fullmatch(r"(.+)[(\[]([^()\[\]]*)[)\]]", folded)
    stem, unit = match.groups() if match else (folded, "")
    return stem.replace("-", ""), unit


def match_names(name: str, columns: Sequence[str]) -> list[str]:
    """Return the closest matches. A unit may be omitted, but two different units never match."""
    for key in (str, str.casefold, split_unit):
        if matches := [column for column in columns if key(column) == key(name)]:
            return matches
    stem, unit = split_unit(name)
    parts = zip(columns, map(split_unit, columns), strict=True)
    return [column for column, other in parts if other[0] == stem and not (unit and other[1])]
