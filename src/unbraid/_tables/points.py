"""Convert the columns of a table to the arrays that ``fit`` takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np
import polars as pl

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._tables.cells import nullify_missing
from unbraid._tables.options import TEXT_ROLES, ReadOptions
from unbraid._tables.read import concatenate_tables, read_blocks
from unbraid._tables.roles import Roles, apply_reference, assign_roles
from unbraid._tables.table import Table
from unbraid._tables.times import TimeAxis, choose_axis, convert_to_axis, describe_times

type Times = Mapping[str, TimeAxis]
type Block = tuple[Table, Roles]


@dataclass(frozen=True)
class TableColumns:
    """Each array has one entry per row of ``table``. A missing number is NaN."""

    table: Table
    roles: Roles
    variables: dict[str, np.ndarray]
    y: np.ndarray | None
    numeric_options: dict[str, np.ndarray]
    times: dict[str, TimeAxis]

    x_names = property(lambda self: tuple(self.roles.x.values()))
    y_name = property(lambda self: self.roles.y)
    group_name = property(lambda self: self.roles.group)
    y_error = property(lambda self: self.per_point.get("y_error"))
    weights = property(lambda self: self.per_point.get("weights"))
    labels = property(lambda self: self.per_point.get("labels"))

    @property
    def x(self) -> np.ndarray | dict[str, np.ndarray]:
        return self.variables["x"] if list(self.variables) == ["x"] else self.variables

    @property
    def text_options(self) -> dict[str, pl.Series]:
        names = self.roles.per_point
        return {role: self.table.get_text(names[role]) for role in TEXT_ROLES if role in names}

    @cached_property
    def per_point(self) -> dict[str, np.ndarray]:
        """The arguments of ``fit`` that have one value per row."""
        text = {role: parse_text_option(role, cells) for role, cells in self.text_options.items()}
        return self.numeric_options | text

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Each row's group, verbatim. The rows of a group share one string object."""
        if self.roles.group is None:
            return None
        text = self.table.get_text(self.roles.group)
        names = text.unique(maintain_order=True)
        return names.to_numpy()[text.cast(pl.Enum(names)).to_physical().to_numpy()]

    @property
    def notes(self) -> tuple[str, ...]:
        axes = (f"{v} is {self.roles.x[v]}, in {describe_times(a)}." for v, a in self.times.items())
        return (*self.table.notes, *self.roles.notes, *axes)

    def with_columns(self, added: Mapping[str, Any]) -> pl.DataFrame:
        """Return all input columns, with the numeric roles converted, followed by ``added``."""
        names = self.roles.variables
        numbers: dict[Any, Any] = {self.roles.y: self.y} if self.roles.y else {}
        numbers |= {names[v]: x for v, x in self.variables.items() if v not in self.times}
        numbers |= {self.roles.per_point[role]: v for role, v in self.numeric_options.items()}
        text_columns = {self.roles.group, *map(self.roles.per_point.get, TEXT_ROLES)}
        frame = self.table.frame.with_columns(
            pl.Series(name, values, nan_to_null=True)
            for name, values in numbers.items()
            if self.table.frame.schema[name] == pl.String and name not in text_columns
        )
        return append_columns(frame, added)


def append_columns(frame: pl.DataFrame, added: Mapping[str, Any]) -> pl.DataFrame:
    """Append columns, with a suffix (``curve_2``) where the frame already has the name."""
    for name, values in added.items():
        existing = {column.casefold() for column in frame.columns}
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        unique_name = next(c for c in candidates if c.casefold() not in existing)
        frame = frame.with_columns(pl.Series(unique_name, values))
    return frame


def read_points(
    path: PathLike,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    *,
    variables: Sequence[str] = ("x",),
    times: Times | None = None,
    need_y: bool = True,
    reference: Roles | None = None,
) -> TableColumns:
    """Read a file or a directory. ``times`` and ``reference`` describe previously fitted data.

    With no ``variables``, only y is read.
    """
    options = replace(options, requires_y=need_y and bool(variables))
    blocks = list(assign_blocks(path, options, variables, reference))
    return concatenate_blocks(blocks, choose_time_axes(blocks) if times is None else times)


def assign_blocks(
    path: PathLike, options: ReadOptions, variables: Sequence[str], reference: Roles | None = None
) -> Iterator[Block]:
    """Yield the blocks of every file, with the columns in use named as in the first file."""
    roles = None
    for table in read_blocks(path, options):
        if roles is None:
            defaults = apply_reference(table, reference) if reference else options
            roles = assign_roles(replace(table, options=defaults), variables)
        names = {table.resolve_column(name): name for name in roles.columns}
        if len(names) < len(set(roles.columns)):
            raise InputError(f"{table.name} lacks one of the columns {', '.join(roles.columns)}.")
        yield _stack_replicates(replace(table, frame=table.frame.rename(names)), roles)


def _stack_replicates(table: Table, roles: Roles) -> Block:
    """Replace several y columns by ``replicate`` and ``y``, with one row per non-empty cell."""
    if roles.y is None or not roles.other_replicates:
        return table, roles
    names = [roles.y, *roles.other_replicates]
    if len(set(names)) < len(names):
        raise InputError(f"--y repeats a column of {table.name}: {', '.join(names)}.")
    values = np.column_stack([table.get_numbers(name) for name in names])
    is_kept = ~np.isnan(values)
    is_kept[:, 0] |= ~is_kept.any(axis=1)  # a row without any value is counted as dropped
    rows, columns = np.nonzero(is_kept)
    stacked = {"replicate": pl.Series(names).gather(columns), "y": values[is_kept]}
    roles = replace(roles, y=None, other_replicates=())
    frame = append_columns(table.frame.drop(set(names) - set(roles.columns))[rows], stacked)
    table = replace(table, frame=frame, row_numbers=table.row_numbers[rows])
    return table, replace(roles, y=frame.columns[-1])


def choose_time_axes(blocks: Iterable[Block]) -> dict[str, TimeAxis]:
    """Return the axis of each temporal variable. If there is none, only one block is read."""
    axes: dict[str, TimeAxis] = {}
    extremes: dict[str, pl.Series] = {}
    for table, roles in blocks:
        # --date-format also applies to cells that resemble text or numbers, such as 20240131.
        has_format = len(roles.x) == 1 and table.options.date_format is not None
        for variable, name in roles.x.items():
            if variable in axes or has_format or table.infer_kind(name) == "time":
                found = table.get_timestamps(name, axes.get(variable))
                values = pl.concat([found.nanoseconds, extremes.get(variable, found.nanoseconds)])
                extremes[variable] = pl.Series([values.min(), values.max()], dtype=pl.Int128)
                if axis := axes.get(variable):
                    found = found._replace(kind=axis["kind"], format=axis["format"])
                found = found._replace(nanoseconds=extremes[variable])
                axes[variable] = choose_axis(found, table.options.time_unit)
        if not axes:
            break
    return axes


def convert_columns(table: Table, roles: Roles, times: Times) -> TableColumns:
    variables = {v: _convert_variable(table, c, times.get(v)) for v, c in roles.variables.items()}
    numeric_options = {
        role: table.get_censoring_codes(name) if role == "censored" else table.get_numbers(name)
        for role, name in roles.per_point.items()
        if role not in TEXT_ROLES
    }
    y = None if roles.y is None else table.get_numbers(roles.y)
    axes = {variable: axis for variable, axis in times.items() if variable in roles.x}
    return TableColumns(table, roles, variables, y, numeric_options, axes)


def parse_text_option(role: str, cells: pl.Series) -> np.ndarray:
    """Return names with None for a missing one or, if all labels are integers, indices with -1."""
    if role == "subjects":
        return cells.replace("", None).to_numpy()
    labels = nullify_missing(cells).str.replace(r"^(-?\d+)[.,]0+$", "$1").replace("-1", None)
    indices = labels.cast(pl.Int64, strict=False)
    if indices.null_count() == labels.null_count():
        return indices.fill_null(-1).to_numpy(writable=True)
    return cells.set(labels.is_null(), None).to_numpy()


def _convert_variable(table: Table, name: str, axis: TimeAxis | None) -> np.ndarray:
    if axis is None:
        return table.get_numbers(name)
    timestamps = table.get_timestamps(name, axis)
    if timestamps.kind != axis["kind"] and timestamps.nanoseconds.count():
        kinds = {"date": "dates with no time zone", "utc": "dates with a zone", "clock": "no dates"}
        raise InputError(
            f"Column {name} of {table.name} has {kinds[timestamps.kind]}, but previous data had "
            f"{kinds[axis['kind']]}. Use one format for both."
        )
    return convert_to_axis(timestamps, axis)


def concatenate_blocks(blocks: Iterable[Block], times: Times) -> TableColumns:
    first, *others = parts = [convert_columns(table, roles, times) for table, roles in blocks]
    if not others:
        return first
    options = first.numeric_options
    return replace(
        first,
        table=concatenate_tables([replace(p.table, frame=p.with_columns({})) for p in parts]),
        variables={v: np.concatenate([p.variables[v] for p in parts]) for v in first.variables},
        y=None if first.y is None else np.concatenate([p.y for p in parts if p.y is not None]),
        numeric_options={o: np.concatenate([p.numeric_options[o] for p in parts]) for o in options},
    )
