"""``unbraid simulate``."""

from pathlib import Path
from typing import Annotated

import unbraid
from unbraid._cli.flags import MODEL, OUTPUTS, Family, define_flag
from unbraid._cli.terminal import print_notes
from unbraid._display.numbers import format_count
lazy from unbraid._cli.files import check_paths
lazy from unbraid._cli.progress import show_progress
lazy from unbraid._cli.values import parse_choice, parse_settings
lazy from unbraid._tables import check_table_path, write_table


def run_simulate(
    *,
    model: Annotated[Path, define_flag("FILE", MODEL)],
    groups: Annotated[int, define_flag("N", MODEL)] = 1,
    points: Annotated[int, define_flag("N", MODEL)] = 400,
    family: Family = None,
    noise_parameter: Annotated[tuple[str, ...], define_flag("NAME=V", MODEL)] = (),
    trials: Annotated[int | None, define_flag("N", MODEL)] = None,
    subjects: Annotated[int | None, define_flag("N", MODEL)] = None,
    random_effects: Annotated[str | None, define_flag("HOW", MODEL)] = None,
    seed: Annotated[int, define_flag("N", MODEL)] = 0,
    output: Annotated[Path, define_flag("POINTS", OUTPUTS, alias="-o", allow_leading_hyphen=True)],
    truth: Annotated[Path | None, define_flag("PARAMS", OUTPUTS, allow_leading_hyphen=True)] = None,
) -> None:
    """Draw groups of points, and their true parameters, from a model file.

    Example:
      unbraid simulate --model model.toml --groups 200 --points 400 -o test.csv --truth truth.csv

    Parameters
    ----------
    model
        It needs each curve's x_range, bounds on each parameter, and the noise's scale.
    groups
        The number of groups, each with its own parameters. The default is 1.
    points
        The number of points in one group, all curves together. The default is 400.
    family
        The distribution of y, as for fit. By default, the model's.
    noise_parameter
        scale, degrees_of_freedom, skewness, excess_kurtosis, intercept_sd, slope_sd or correlation.
    trials
        For the binomial family: the number of trials in each row.
    subjects
        The number of subjects in one group.
    random_effects
        With --subjects: none, intercept or slope. By default, the model's.
    seed
        The same seed gives the same points; the default is 0.
    output
        The table of points.
    truth
        The table of true parameters, one row per group.
    """
    check_paths([model], tables=[output, truth])
    check_table_path(output, groups * points)
    with show_progress("simulating"):
        simulation = unbraid.simulate(
            unbraid.Model.load(model),
            groups,
            points,
            seed=seed,
            family=parse_choice(family),
            random_effects=parse_choice(random_effects),
            trials=trials,
            subjects=subjects,
            noise_parameters=parse_settings(noise_parameter, "--noise-parameter"),
        )
        write_table(simulation.columns(), output)
        if truth is not None:
            write_table(simulation.truth.columns(), truth)
    print_notes(f"Drew {format_count(groups, 'group')} of {format_count(points, 'point')}.")
