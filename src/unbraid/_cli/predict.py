"""``unbraid predict``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unbraid._cli.flags import OUTPUTS, ObservationFlags, TablePath, define_flag
from unbraid._cli.terminal import (
    EXIT_SOME_GROUPS_FAILED,
    forward_warnings,
    print_notes,
    print_warnings,
)
lazy from unbraid._cli.files import check_paths
lazy from unbraid._cli.predictor import load_predictor
lazy from unbraid._display.numbers import format_count
lazy from unbraid._tables import describe_times, write_table

_OutputPath = Annotated[Path, define_flag("FILE", OUTPUTS, alias="-o", allow_leading_hyphen=True)]


def run_predict(
    saved: Path,
    data: TablePath,
    /,
    *,
    inverse: Annotated[bool, Parameter(group=OUTPUTS)] = False,
    output: _OutputPath = Path("-"),
    level: Annotated[float, define_flag("P", OUTPUTS)] = 0.95,
    columns: ObservationFlags = ObservationFlags(),  # noqa: B008
) -> int:
    """Apply a saved fit or calibration to new points.

    Each row gets every curve's value, band and share and, if it has a y, its
    most probable curve. Columns are found by the names they had in the fitted data.

    Examples:
      unbraid fit data.csv --curve line -k 2 --save fit.json
      unbraid predict fit.json new.csv -o predicted.csv
      unbraid predict standard-curve.json unknowns.csv --inverse

    Parameters
    ----------
    saved
        A file from fit --save or calibrate --save.
    data
        A table of new points.
    inverse
        Read y, and write the x at which each curve has that value.
    output
        The table to write. By default, CSV on standard output.
    level
        Of the bands and intervals. The default is 0.95.
    """
    check_paths([saved, data], tables=[output])
    predictor = load_predictor(saved, inverse)
    points = predictor.read_points(data, columns.build_read_options())
    print_notes(*points.notes)
    if inverse:
        print_notes(*(f"{v} is in {describe_times(axis)}." for v, axis in predictor.times.items()))
    with forward_warnings():
        predictions = predictor.compute_columns(points, level)
    write_table(points.with_columns(predictions), output)
    if extrapolated_count := int(predictions["extrapolated"].sum()):
        rows = format_count(extrapolated_count, "row")
        print_warnings([f"Extrapolated past the fitted range of x: {rows}."])
    if unknown := predictor.find_unknown_groups(points):
        groups = format_count(len(unknown), "group")
        print_warnings([f"{groups} had no saved fit, such as {unknown[0]!r}."])
        return EXIT_SOME_GROUPS_FAILED
    return 0
