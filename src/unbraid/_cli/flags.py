"""Flags that several commands share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

lazy from unbraid._tables import ReadOptions

OPTIONS = Group("Options", sort_key=1)
MODEL = Group("What to fit", sort_key=1)
COLUMNS = Group("Columns", sort_key=2)
FILES = Group("Reading the file", sort_key=4)
OUTPUTS = Group("Outputs", sort_key=3)
RUNNING = Group("Running", sort_key=5)


def define_flag(metavar: str, group: Group = OPTIONS, **options: Any) -> Parameter:
    """A flag that takes a value, shown as ``metavar`` under the heading ``group`` in the help."""
    return Parameter(metavar=metavar, group=group, **options)


# "-" is standard input or output.
TablePath = Annotated[str, Parameter(allow_leading_hyphen=True)]
Column = Annotated[str | None, define_flag("COL", COLUMNS)]
Columns = Annotated[tuple[str, ...], define_flag("COL", COLUMNS)]
Family = Annotated[str | None, define_flag("NAME", MODEL)]
Curves = Annotated[tuple[str, ...], define_flag("CURVE", MODEL, allow_leading_hyphen=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TableFlags:
    sheet: Annotated[str | None, define_flag("NAME", FILES)] = None
    """A workbook's sheet, by name or by number from 1."""
    decimal: Annotated[str | None, define_flag("MARK", FILES)] = None
    """point or comma, where 1,234 could be either."""
    encoding: Annotated[str | None, define_flag("NAME", FILES)] = None
    """The text encoding, such as cp1252."""

    def build_read_options(self, **overrides: Any) -> ReadOptions:
        return ReadOptions(**asdict(self) | overrides)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PointFlags(TableFlags):
    x: Columns = ()
    """The column of x. For several variables, repeat it as COL or VARIABLE=COL."""
    y: Columns = ()
    """The column of y. Repeat it to stack columns of replicates."""
    date_format: Annotated[str | None, define_flag("FORMAT", FILES)] = None
    """Such as %d/%m/%Y, where 01/02/2024 could be either."""
    time_unit: Annotated[str | None, define_flag("UNIT", FILES)] = None
    """For dates as x: seconds, minutes, hours, days or years."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GroupedFlags(PointFlags):
    group: Column = None
    """The column that splits the rows into data sets. group_id needs no flag."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ObservationFlags(GroupedFlags):
    y_error: Column = None
    """The known standard deviation of each y."""
    x_error: Column = None
    """The known standard deviation of each x."""
    trials: Column = None
    """For the binomial family: the number of trials, of which y were successes."""
    censored: Column = None
    """-1 where the true value is at most y, 1 where it is at least y, else 0 or blank."""
    subjects: Annotated[Column, Parameter(name=["--subject", "--subjects"])] = None
    """The subject of each row. All rows of a subject belong to one curve."""
