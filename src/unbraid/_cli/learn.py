"""``unbraid learn``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import unbraid
from unbraid._cli.flags import (
    FILES,
    OUTPUTS,
    Column,
    Curves,
    Family,
    GroupedFlags,
    TablePath,
    define_flag,
)
from unbraid._cli.terminal import forward_warnings, print_blocks, print_notes
lazy from unbraid._cli.files import check_paths, plan_reading
lazy from unbraid._cli.progress import show_progress
lazy from unbraid._cli.values import parse_choice
lazy from unbraid._display.blocks import Code
lazy from unbraid._model.file import format_model
lazy from unbraid._tables import read_parameters, read_points


def run_learn(
    points: TablePath,
    params: TablePath,
    /,
    *,
    curve: Curves,
    output: Annotated[Path, define_flag("MODEL", OUTPUTS, alias="-o")],
    family: Family = None,
    trials: Column = None,
    columns: GroupedFlags = GroupedFlags(),  # noqa: B008
    params_sheet: Annotated[str | None, define_flag("NAME", FILES)] = None,
) -> None:
    """Write a model file from points whose true parameters are known.

    It learns the bounds, each curve's range of x, the noise and the shares.

    Example:
      unbraid learn train.csv params.csv --curve "a*x + b" --curve "c*log(x)" -o model.toml

    Parameters
    ----------
    points
        A table of x, y and the group.
    params
        A table with one row per group: the group, then its true parameters.
    curve
        A formula in the parameters' column names, or a built-in name. Repeat it for each curve.
    output
        The model file to write (TOML).
    family
        The distribution of y, as for fit. By default it is chosen from the data.
    trials
        For the binomial family: the number of trials, of which y were successes.
    params_sheet
        The sheet of PARAMS, as --sheet is that of POINTS.
    """
    check_paths([points, params], others=[output])
    read_options, variables = plan_reading(curve, columns)
    training = read_points(points, replace(read_options, trials=trials), variables=variables)
    print_notes(*training.notes)
    truth = read_parameters(params, columns.build_read_options(sheet=params_sheet))
    with forward_warnings(), show_progress("learning"):
        model = unbraid.learn(
            training.x,
            training.y,
            training.groups,
            truth,
            list(curve),
            family=parse_choice(family),
            **training.per_point,
        )
    model.save(output)
    print_blocks([Code(format_model(model).rstrip())])
    print_notes(f"Wrote {output}.")
