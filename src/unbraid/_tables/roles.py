"""Assign the columns of a table to x, y, the group and the per-row options."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from unbraid._core.errors import InputError
from unbraid._tables.options import ReadOptions, split_unit
from unbraid._tables.table import Table


@dataclass(frozen=True)
class Roles:
    """The table's name for each column in use."""

    x: dict[str, str]  # by variable of the formulas
    y: str | None = None
    group: str | None = None
    per_point: dict[str, str] = field(default_factory=dict)  # by argument of ``fit``
    share_variables: dict[str, str] = field(default_factory=dict)  # by variable
    other_replicates: tuple[str, ...] = ()  # the y columns after the first
    notes: tuple[str, ...] = ()

    @property
    def variables(self) -> dict[str, str]:
        return self.x | self.share_variables

    @property
    def columns(self) -> list[str]:
        names = [*self.variables.values(), self.y, *self.other_replicates, self.group]
        return [name for name in (*names, *self.per_point.values()) if name is not None]


def apply_reference(table: Table, reference: Roles) -> ReadOptions:
    """Default each role to its column in ``reference``, whose units must agree."""
    options = table.options
    for expected in (name for name in reference.columns if not table.find_column(name)):
        for name in set(table.columns) - set(options.column_names):
            if split_unit(name)[0] == split_unit(expected)[0]:
                raise InputError(
                    f"{table.name} has column {name!r}, but the fitted data had {expected!r}. "
                    "Convert the values to that unit and rename the column."
                )
    if not options.x and all(map(table.find_column, reference.x.values())):
        options = replace(options, x=tuple(f"{v}={name}" for v, name in reference.x.items()))
    y, group = (name and table.find_column(name) for name in (reference.y, reference.group))
    found = {r: table.find_column(c) for r, c in reference.per_point.items()}
    per_point: dict[str, Any] = found | options.per_point_columns
    return replace(options, y=options.y or y, group=options.group or group, **per_point)


def assign_roles(table: Table, variables: Sequence[str]) -> Roles:
    options, resolve = table.options, table.resolve_column
    per_point = {role: resolve(name) for role, name in options.per_point_columns.items()}
    group = table.find_group_column()
    y_columns = tuple(map(resolve, options.y_columns))
    y = y_columns[0] if y_columns else table.find_column("y")
    unused = set(table.columns) - {"x", y, *y_columns, group, *per_point.values()}
    implicit = [name for name in options.maybe_variables if name in unused and not options.x]
    if implicit:
        variables = [name for name in options.maybe_variables if name in implicit or name == "x"]
    x = _assign_variables(table, variables) if variables else {}
    # With --x y or --y x, the column of that name has the other role.
    y = None if not options.y and y in x.values() else y
    x = {variable: name for variable, name in x.items() if options.x or name != y}
    shares = {v: resolve(v) for v in options.share_variables if v not in (x or variables)}
    notes = tuple(f"Took {name} in the formula as the column of that name." for name in implicit)
    roles = Roles(x, y, group, per_point, shares, y_columns[1:], notes)
    required = ["x"] * bool(variables and not x)
    required += ["y"] * (y is None and (options.requires_y or not variables))
    return _infer_roles(roles, table, variables, required) if required else roles


def _assign_variables(table: Table, variables: Sequence[str]) -> dict[str, str]:
    """Return the column of each variable, or nothing if the only variable must be inferred."""
    specs = table.options.x
    pairs = [spec.partition("=") for spec in specs if "=" in spec and not table.find_column(spec)]
    assigned = {variable.strip(): column.strip() for variable, _, column in pairs}
    names = [spec for spec in specs if spec.partition("=") not in pairs]
    if list(variables) == ["x"] and (len(specs) > 1 or assigned):
        variables = [*assigned, *names]
    assigned |= {name: name for name in names if name in variables}
    names = [name for name in names if name not in variables]
    unassigned = [variable for variable in variables if variable not in assigned]
    if not set(assigned) <= set(variables) or (names and len(names) != len(unassigned)):
        raise InputError(
            f"--x gives {', '.join(specs)}, but the variables are {', '.join(variables)}. "
            "Give one --x VARIABLE=COLUMN for each."
        )
    if not specs and len(variables) == 1 and table.find_column(variables[0]) is None:
        return {}
    assigned |= dict(zip(unassigned, names or unassigned, strict=True))
    return {variable: table.resolve_column(assigned[variable]) for variable in variables}


def _infer_roles(
    roles: Roles, table: Table, variables: Sequence[str], required: list[str]
) -> Roles:
    """Assign x and y if the unused columns allow only one assignment."""
    kinds = {name: table.infer_kind(name) for name in table.columns if name not in roles.columns}
    names = [name for name, kind in kinds.items() if kind in ("number", "time")]
    names = [name for name in names if len(names) < 3 or not is_row_index(table, name)]
    names.sort(key=lambda name: kinds[name] != "time")
    unassigned = ["x", "y"] if "x" in required and not roles.y and len(names) == 2 else required
    if len(names) != len(unassigned):
        flags = " and ".join(f"--{role} COLUMN" for role in required)
        raise InputError(
            f"Cannot tell which column of {table.name} is {' and which is '.join(required)}. "
            f"{table.describe_columns()} Unused numeric columns: {len(names)}. Give {flags}."
        )
    inferred = dict(zip(unassigned, names, strict=True))
    note = f"Took {' and '.join(f'{name} as {role}' for role, name in inferred.items())}."
    x = {variables[0]: inferred["x"]} if "x" in inferred else roles.x
    return replace(roles, x=x, y=inferred.get("y", roles.y), notes=(note,))


def is_row_index(table: Table, name: str) -> bool:
    """pandas and R write the row numbers as an unnamed first column, next to named ones."""
    if name != "column 1" or "column 2" in table.columns or table.infer_kind(name) != "number":
        return name == "__index_level_0__"
    return bool((table.get_numbers(name) % 1 == 0).all())
