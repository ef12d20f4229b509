"""Tables of parameters, one row per group, from any container."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, as_column, as_floats, get_named_columns
from unbraid._core.errors import InputError
from unbraid._formula.expression import evaluate_expression
from unbraid._model import Model
from unbraid._public import Fit, Fits

GROUP_COLUMN = "group_id"


@dataclass(frozen=True, eq=False)
class ParameterTable:
    groups: list[Any]
    names: list[str]
    values: Floats  # (groups, names)

    def columns(self, group_column: str = GROUP_COLUMN) -> dict[str, Any]:
        """The table as a mapping of columns, which any data frame library takes."""
        if group_column in self.names:
            raise InputError(f"{group_column!r} names both the groups and a parameter. Rename one.")
        return {group_column: self.groups} | dict(zip(self.names, self.values.T, strict=True))

    def match_case(self, expected: Sequence[str]) -> ParameterTable:
        """With columns renamed to ``expected`` names that they match only in another case."""
        names = list(self.names)
        for name in expected:
            matches = [n for n in names if n.casefold() == name.casefold() and n not in expected]
            if name not in names and len(matches) == 1:
                names[names.index(matches[0])] = name
        return replace(self, names=names)

    def pick(self, groups: Sequence[Any], names: Sequence[str], description: str) -> Floats:
        """(groups, names) values, or an InputError if one is absent or not finite."""
        if missing := [name for name in names if name not in self.names]:
            raise InputError(
                f"{description} has no column of numbers for {format_items(missing)}. "
                f"Its columns are {format_items(self.names, 40)}. Rename or add columns."
            )
        rows = {get_group_key(group): row for row, group in enumerate(self.groups)}
        if missing := [group for group in groups if get_group_key(group) not in rows]:
            raise InputError(
                f"{description} has no row for group {format_items(missing)}. "
                f"Its groups are {format_items(self.groups)}. Give tables of the same groups."
            )
        picked = self.values[[rows[get_group_key(group)] for group in groups]]
        picked = picked[:, [self.names.index(name) for name in names]]
        if len(missing_cells := np.argwhere(~np.isfinite(picked))):
            row, column = missing_cells[0]
            raise InputError(
                f"{description} has no finite {names[column]} for group "
                f"{format_items([groups[row]])} (missing or infinite values: "
                f"{len(missing_cells):,}). Fill them in, or leave those groups out "
                "of both tables."
            )
        return picked


def get_group_key(group: Any) -> str:
    """Groups match as text, since a file holds "7" where an array holds 7 or 7.0."""
    is_integer = isinstance(group, float | np.floating) and group.is_integer()
    return str(int(group) if is_integer else group)


def format_items(items: Sequence[Any], max_count: int = 5) -> str:
    shown = ", ".join(f"{get_group_key(item)!r:.40}" for item in items[:max_count]) or "none"
    return shown if len(items) <= max_count else f"{shown} and {len(items) - max_count:,} more"


def is_labelled(given: Any) -> bool:
    """Whether it names its own columns, unlike a plain array."""
    return isinstance(given, Mapping | Fit) or hasattr(given, "columns") or hasattr(given, "names")


def as_table(
    given: Any,
    description: str,
    groups: Sequence[Any] | None = None,
    names: Sequence[str] | None = None,
) -> ParameterTable:
    """``groups`` and ``names`` label the rows and columns of a table that has no labels."""
    if isinstance(given, Fits):
        table = ParameterTable(given.groups, list(given.names), given.estimates)
    elif hasattr(given, "names") and not hasattr(given, "shape"):  # also a table read from a file
        table = ParameterTable(list(given.groups), list(given.names), given.values)
    elif is_labelled(given):
        table = _build_from_columns(
            given.params if isinstance(given, Fit) else given, description, groups, names
        )
    else:
        table = _build_from_array(
            np.atleast_2d(as_floats(given, description)), description, groups, names
        )
    if not table.values.size:
        raise InputError(
            f"{description} holds no parameters. Give one row per group, one column each."
        )
    [(duplicate, count)] = Counter(map(get_group_key, table.groups)).most_common(1)
    if count > 1:
        raise InputError(
            f"{description} has {count} rows for group {duplicate!r}. Keep one per group."
        )
    return table


def _build_from_array(
    values: Floats, description: str, groups: Sequence[Any] | None, names: Sequence[str] | None
) -> ParameterTable:
    groups = range(len(values)) if groups is None else groups
    names = [f"p{column}" for column in range(values.shape[1])] if names is None else names
    if values.shape != (len(groups), len(names)):
        raise InputError(
            f"{description} has shape {values.shape}, but there are {len(groups):,} groups and "
            f"{len(names)} parameters. Give one row per group and one column per parameter."
        )
    return ParameterTable(list(groups), list(names), values)


def _build_from_columns(
    given: Any, description: str, groups: Sequence[Any] | None, names: Sequence[str] | None
) -> ParameterTable:
    columns = dict(get_named_columns(given))
    if columns and all(isinstance(row, Mapping) for row in columns.values()):  # one per group
        keys = dict.fromkeys(key for row in columns.values() for key in row)
        by_name = {key: [row.get(key) for row in columns.values()] for key in keys}
        columns = {GROUP_COLUMN: list(columns)} | by_name
    table_groups = _pop_groups(given, columns, names)
    numbers = {str(key): as_column(v, str(key)) for key, v in columns.items() if not _is_text(v)}
    if len({len(column) for column in numbers.values()}) != 1:
        raise InputError(
            f"{description} needs columns of numbers, all of one length: one row per group."
        )
    values = np.column_stack(list(numbers.values()))
    return _build_from_array(
        values, description, groups if table_groups is None else table_groups, list(numbers)
    )


def _pop_groups(given: Any, columns: dict[str, Any], names: Sequence[str] | None) -> Any:
    """The group column: group_id, else a named pandas index, else a first column of labels."""
    if GROUP_COLUMN in columns:
        return np.atleast_1d(columns.pop(GROUP_COLUMN)).tolist()
    index = getattr(given, "index", None)
    if index is not None and (getattr(index, "name", None) is not None or _is_text(index)):
        return list(index)
    for key, first in list(columns.items())[:1]:
        is_integer = np.ndim(first) == 1 and np.asarray(first).dtype.kind in "iu"
        if _is_text(first) or (is_integer and key not in (names or ())):
            return np.atleast_1d(columns.pop(key)).tolist()
    return None


def _is_text(column: Any) -> bool:
    array = np.atleast_1d(column)
    return array.dtype.kind in "OUST" and any(isinstance(cell, str) for cell in array.flat)


def evaluate_model_curve(
    model: Model, index: int, x: Mapping[str, Any], params: Mapping[str, Any]
) -> Any:
    """One of the model's curves at x, with parameters by qualified name, broadcast against x."""
    own = {local: params[qualified] for local, qualified in model.qualified_names[index].items()}
    return evaluate_expression(model.curves[index].parsed.expression, {**x, **own})
