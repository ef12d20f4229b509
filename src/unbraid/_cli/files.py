"""Validation of paths, and the choice of columns to read, before a command starts its work."""

from collections.abc import Iterable, Sequence

from unbraid._cli.flags import PointFlags
from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, check_outputs
from unbraid._display.figures import check_figure_path
from unbraid._model import Curve, Model
from unbraid._tables import ReadOptions, check_table_path


def is_standard_stream(path: PathLike | None) -> bool:
    return str(path) == "-"


def check_paths(
    inputs: Iterable[PathLike | None],
    *,
    tables: Sequence[PathLike | None] = (),
    figures: Sequence[PathLike | None] = (),
    others: Sequence[PathLike | None] = (),
    prints_json: bool = False,
) -> None:
    """Reject outputs that have an unknown format, cannot be written, or would alter an input."""
    for path in tables:
        check_table_path(path)
    for path in figures:
        check_figure_path(path)
    if sum(map(is_standard_stream, tables)) + prints_json > 1:
        raise InputError("Two outputs would both go to standard output. Send one to a file.")
    if any(map(is_standard_stream, others)):
        raise InputError("Only a table can go to standard output. Give a file name instead of -.")
    files = [path for path in (*tables, *figures, *others) if not is_standard_stream(path)]
    check_outputs(files, inputs)


def get_formula_variables(model: Model) -> tuple[str, ...]:
    """Return the model's variables, without those that only the shares depend on."""
    used = {model.variables[0], *(name for curve in model.curves for name in curve.parsed.names)}
    return tuple(n for n in model.variables if n in used or n not in model.share_variables)


def plan_reading(
    curves: Model | Sequence[str] | None, columns: PointFlags, share_variables: Sequence[str] = ()
) -> tuple[ReadOptions, tuple[str, ...]]:
    """Return how to read the table, and which names in the formulas are known to be variables."""
    if isinstance(curves, Model):
        share_variables = tuple(share_variables) or curves.share_variables
        options = columns.build_read_options(share_variables=share_variables)
        return options, get_formula_variables(curves)
    parsed = [Curve(text) for text in curves or ()]
    names = dict.fromkeys(name for curve in parsed for name in curve.parsed.names)
    # A built-in's parameters stay parameters, even if a column is named slope.
    formulas = [curve.parsed.names for curve in parsed if curve.definition.builtin_name is None]
    variables: tuple[str, ...] = ("x",)
    candidates: tuple[str, ...] = ()
    if not columns.x:
        candidates = tuple(n for n in names if n == "x" or any(n in used for used in formulas))
    elif len(columns.x) == 1 and any(columns.x[0] in used and "x" not in used for used in formulas):
        if "x" in names:
            raise InputError(
                f"Some curves are written in x and some in {columns.x[0]}. Use x in all."
            )
        variables = columns.x
    options = columns.build_read_options(
        maybe_variables=candidates, share_variables=tuple(share_variables)
    )
    return options, variables
