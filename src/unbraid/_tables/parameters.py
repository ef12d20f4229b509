"""Read a table of parameters, with one row per group."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._tables.footer import drop_footer_rows
from unbraid._tables.options import ReadOptions
from unbraid._tables.read import read_table
from unbraid._tables.roles import is_row_index
from unbraid._tables.table import Table


@dataclass(frozen=True)
class Parameters:
    group_name: str | None
    groups: tuple[str, ...]
    names: tuple[str, ...]
    values: np.ndarray  # (groups, names), NaN where missing


def read_parameters(path: PathLike, options: ReadOptions = ReadOptions()) -> Parameters:  # noqa: B008
    """The groups are in the requested column, else in ``group_id``, else in the first."""
    table = read_table(path, options)
    group = table.find_group_column() or _infer_group_column(table)
    # A column of malformed numbers, such as (1.5), is included so that it is reported.
    names = [name for name in table.columns if table.infer_kind(name) not in ("text", "time")]
    names = [name for name in names if name != group and not is_row_index(table, name)]
    if not names:
        raise InputError(f"{table.name} has no column of parameters. {table.describe_columns()}")
    values = np.column_stack([table.get_numbers(name) for name in names])
    # A group may be called Total, so a footer must also contain the sum or the mean of a column.
    height = drop_footer_rows(replace(table, options=ReadOptions(group=group))).frame.height
    sums, footer = np.nansum(values[:height], axis=0), values[height:, None]
    if (np.isclose([sums, sums / height], footer, rtol=1e-2) & (footer != 0)).any():
        table, values = replace(table, frame=table.frame[:height]), values[:height]
    groups = ("",) if group is None else _get_distinct_groups(table, group)
    return Parameters(group, groups, tuple(names), values)


def _infer_group_column(table: Table) -> str | None:
    """Return the first column, unless it is a row index or a single row's first value."""
    first, *others = table.columns
    if is_row_index(table, first) and others and table.infer_kind(others[0]) == "text":
        return others[0]
    return first if table.frame.height > 1 or table.infer_kind(first) != "number" else None


def _get_distinct_groups(table: Table, column: str) -> tuple[str, ...]:
    groups = table.get_text(column)
    for index in (~groups.is_first_distinct()).arg_true():
        raise InputError(
            f"{table.name}, row {table.row_numbers[index]}: column {column} names the group "
            f"{groups[index]!r} a second time. Keep one row per group, or give --group COLUMN."
        )
    return tuple(groups)
