"""``unbraid score``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unbraid
from unbraid._cli.flags import OUTPUTS, Column, TableFlags, define_flag
from unbraid._cli.terminal import print_blocks, print_json
from unbraid._core.errors import InputError
lazy from unbraid._cli.files import check_paths
lazy from unbraid._display import diagnostics, figures, panels
lazy from unbraid._display.summary import build_score_blocks
lazy from unbraid._results.score import Score
lazy from unbraid._tables import ReadOptions, read_parameters


def run_score(
    *tables: Annotated[str, Parameter(name="PREDICTED... TRUTH")],
    baseline: Annotated[float | None, define_flag("RMSE")] = None,
    best: Annotated[float | None, define_flag("RMSE")] = None,
    group: Column = None,
    files: TableFlags = TableFlags(),  # noqa: B008
    json: Annotated[bool, Parameter(group=OUTPUTS)] = False,
    plot: Annotated[Path | None, define_flag("FILE", OUTPUTS)] = None,
) -> None:
    """Measure predicted parameters against the true ones.

    Rows are matched by group, and columns by name.

    Examples:
      unbraid score submission.csv truth.csv --baseline 1.009 --best 0.053
      unbraid score means.csv best-fits.csv truth.csv --plot errors.pdf

    Parameters
    ----------
    tables
        One or more tables of predictions, then the true one.
    baseline
        The RMSE that gets a normalised score of 0.
    best
        The RMSE that gets a normalised score of 100.
    group
        The column of the groups. By default group_id, or else the first.
    json
        Print one JSON object instead of the table.
    plot
        Each parameter's error, on a log scale, as .png, .svg or .pdf.
    """
    check_paths(tables, figures=[plot])
    scores = _compute_scores(tables, files.build_read_options(group=group), baseline, best)
    if plot is not None:
        figures.save_figure(panels.build_single_panel(diagnostics.plot_scores, scores), plot)
    if json:
        records = {name: asdict(result) for name, result in scores.items()}
        print_json(records[tables[0]] | ({"files": records} if len(records) > 1 else {}))
    else:
        print_blocks(build_score_blocks(scores))


def _compute_scores(
    tables: tuple[str, ...], options: ReadOptions, baseline: float | None, best: float | None
) -> dict[str, Score]:
    if len(tables) < 2:
        raise InputError("score needs two tables. Write unbraid score PREDICTED TRUTH.")
    truth, scores = read_parameters(tables[-1], options), {}
    for path in tables[:-1]:
        predicted = read_parameters(path, options)
        try:
            scores[path] = unbraid.score(predicted, truth, baseline=baseline, best=best)
        except InputError as error:
            raise InputError(f"Cannot score {path}. {error}") from None
    return scores
