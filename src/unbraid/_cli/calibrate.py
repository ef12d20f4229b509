"""``unbraid calibrate``."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

import unbraid
from unbraid._cli.flags import MODEL, OUTPUTS, PointFlags, define_flag
from unbraid._cli.terminal import (
    format_command_line,
    print_blocks,
    print_json,
    print_notes,
    print_warnings,
)
from unbraid._core.errors import InputError
lazy from unbraid._cli.files import check_paths
lazy from unbraid._cli.held_out import find_ledger, read_held_out
lazy from unbraid._cli.values import parse_number
lazy from unbraid._display import calibration as display
lazy from unbraid._display.figures import save_figure
lazy from unbraid._display.html import write_report
lazy from unbraid._public import Calibration
lazy from unbraid._tables import TableColumns, read_points

_SETS = Group("The three sets", sort_key=0)
_SetPath = Annotated[str | None, define_flag("FILE", _SETS, allow_leading_hyphen=True)]
_OutputPath = Annotated[Path | None, define_flag("FILE", OUTPUTS)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _GridFlags:
    degree: Annotated[str | None, define_flag("N|A..B", MODEL, allow_leading_hyphen=True)] = None
    """A degree, or a range of them. Default: 0..9."""
    lambdas: Annotated[str | None, define_flag("L,L,…", MODEL, allow_leading_hyphen=True)] = None
    """The penalties to try. Default: 0 and each power of ten from 1e-10 to 100."""
    basis: Annotated[str, define_flag("scaled|raw", MODEL)] = "scaled"
    """Penalise the coefficients of (x - center)/range (the default), or those of x itself."""
    folds: Annotated[int | None, define_flag("K", MODEL)] = None
    """Cross-validate in K parts; 1 is a single split. Default for one table: 10 if it is small."""
    one_standard_error: Annotated[bool, Parameter(group=MODEL, alias="--one-se")] = False
    """Take the simplest polynomial within one standard error of the best."""
    seed: Annotated[int, define_flag("N", MODEL)] = 0
    """Selects the validation points or the folds, never the test points."""

    def parse_options(self) -> dict[str, Any]:
        return vars(self) | {
            "degree": _parse_degrees(self.degree),
            "lambdas": _parse_lambdas(self.lambdas),
        }


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _OutputFlags:
    json: Annotated[bool, Parameter(group=OUTPUTS)] = False
    """Print one JSON object instead of the summary."""
    plot: _OutputPath = None
    """Draw the polynomial, its residuals and the validation errors (.png, .svg or .pdf)."""
    report: _OutputPath = None
    """Write a self-contained HTML page."""
    save: _OutputPath = None
    """Save the calibration for unbraid predict."""


def run_calibrate(
    data: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    train: _SetPath = None,
    validation: _SetPath = None,
    test: _SetPath = None,
    explore: Annotated[bool, Parameter(group=_SETS)] = False,
    reopen: Annotated[str | None, define_flag("REASON", _SETS)] = None,
    grid: _GridFlags = _GridFlags(),
    columns: PointFlags = PointFlags(),  # noqa: B008
    outputs: _OutputFlags = _OutputFlags(),
) -> None:
    """Choose a ridge polynomial on validation data, and test it once.

    Opening a test set is recorded in unbraid-ledger.json beside it.
    The same analysis repeats the result, and a different one is rejected.

    Examples:
      unbraid calibrate readings.csv --explore
      unbraid calibrate readings.csv --save sensor.json
      unbraid calibrate --train a.csv --validation b.csv --test c.csv --degree 1..5

    Parameters
    ----------
    data
        One table. A fifth of it is set aside as the test set.
    train
        The training points, instead of DATA.
    validation
        The points on which the candidates are compared.
    test
        The points on which the choice is measured, once.
    explore
        Do not evaluate the test points.
    reopen
        Open a test set again for a different analysis. The reason is recorded.
    """
    first = data or train
    if first is None or (data and train):
        raise InputError("Give either one DATA file to split, or --train FILE --validation FILE.")
    options = grid.parse_options()
    others = [outputs.report, outputs.save]
    check_paths([first, validation, test], figures=[outputs.plot], others=others)
    files = _read_files(first, {"validation": validation, "test": test}, columns)
    points = files["first"]
    ledger = find_ledger(test or first, files.get("test", points), others)
    sets: dict[str, Any] = {"test": "auto" if data else None}
    sets |= {name: (read.x, read.y) for name, read in files.items()}
    x, y = sets.pop("first")
    result = unbraid.calibrate(
        x, y, explore=explore, ledger=ledger, reopen=reopen, **sets, **options
    )
    names: dict[str, Any] = {
        "x_name": points.x_names[0],
        "y_name": points.y_name,
        "times": points.times,
    }
    _write_outputs(replace(result, curve=replace(result.curve, **names)), outputs)


def _read_files(
    first: str, others: dict[str, str | None], columns: PointFlags
) -> dict[str, TableColumns]:
    if len(columns.x) > 1:
        raise InputError("A calibration has one x. Give --x once.")
    points = read_points(first, columns.build_read_options())
    print_notes(*points.notes)
    given = {name: path for name, path in others.items() if path is not None}
    held_out = {
        name: read_held_out(path, columns.build_read_options(), points)
        for name, path in given.items()
    }
    return {"first": points, **held_out}


def _write_outputs(result: Calibration, outputs: _OutputFlags) -> None:
    if outputs.save:
        result.save(outputs.save)
    if outputs.plot or outputs.report:
        figure = display.build_calibration_figure(result)
        if outputs.plot:
            save_figure(figure, outputs.plot)
        if outputs.report:
            title = f"Calibration of {result.curve.y_name} against {result.curve.x_name}"
            blocks = display.build_calibration_report(result, figure)
            write_report(outputs.report, title, blocks, format_command_line())
    if outputs.json:
        print_json(result.to_dict())
    else:
        print_blocks(display.build_calibration_blocks(result))
    print_warnings(result.warnings)
    print_notes(
        *(f"Wrote {path}." for path in (outputs.save, outputs.plot, outputs.report) if path)
    )


def _parse_degrees(text: str | None) -> range | list[int] | None:
    if text is None:
        return None
    if ends := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:\.\.|-|:)\s*([0-9]{1,9})\s*", text):
        return range(int(ends[1]), int(ends[2]) + 1)
    if re.fullmatch(r"\s*-?[0-9]{1,9}(\s*,\s*-?[0-9]{1,9})*\s*", text):
        return [int(part) for part in text.split(",")]
    raise InputError(f"--degree needs an integer or a range such as 1..5, not {text[:60]!r}.")


def _parse_lambdas(text: str | None) -> list[float] | None:
    if text is None:
        return None
    return [parse_number(part, "--lambdas") for part in re.findall(r"[^,;\s\[\]]+", text)]
