"""Which names in the formulas are data."""

from collections.abc import Sequence
from typing import Any

from unbraid._core.columns import get_named_columns
from unbraid._model.curve import Curve


def find_variables(
    curves: Sequence[Curve], x: Any, stated: tuple[str, ...], share_variables: Sequence[str] = ()
) -> tuple[str, ...]:
    """The ``stated`` ones, if they are not the default; else x, and the columns that are named.

    A built-in's parameter stays a parameter, whatever the columns are called. `Model` appends
    the ``share_variables``, so they do not count as stated.
    """
    if [name for name in stated if name == "x" or name not in share_variables] != ["x"]:
        return stated
    typed = {name for c in curves if not c.definition.builtin_name for name in c.parsed.names}
    named = [name for name in get_named_columns(x) if name in typed and name != "x"]
    uses_x = not named or any("x" in curve.parsed.names for curve in curves)
    return ("x", *named) if uses_x else tuple(named)
