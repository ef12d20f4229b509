"""``unbraid fit`` on one data set."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

import unbraid
from unbraid._api.arguments import resolve_options
from unbraid._cli.fit.records import build_fit_record, describe_source
from unbraid._cli.fit.request import FitRequest
from unbraid._cli.progress import show_progress
from unbraid._cli.terminal import forward_warnings, print_blocks, print_json, print_warnings
from unbraid._core.errors import InputError
from unbraid._core.threads import run_interruptibly
from unbraid._display.blocks import Block, Heading
from unbraid._display.summary import (
    build_derived_blocks,
    build_fit_blocks,
    build_test_blocks,
    format_headline,
)
from unbraid._model import Model
from unbraid._public import Fit
from unbraid._storage.saved_fit import write_fit
from unbraid._streaming.estimates import (
    Estimates,
    check_derived_expressions,
    finalize_parameter_table,
)
from unbraid._streaming.outputs import OUTLIER, build_assignment_columns
from unbraid._tables import TableColumns, check_table_path, write_table
lazy from unbraid._bootstrap.curve_count import CurveCountTest
lazy from unbraid._cli.fit.figures import draw_fit
lazy from unbraid._cli.fit.selection import select_and_test


def run_single(request: FitRequest, pair: tuple[str, str] | None) -> int:
    outputs, points = request.outputs, request.source.read_points()
    _check_outputs(request, points)
    options = {"workers": request.workers, **points.per_point, **request.options}
    count_test = None
    if request.held_out.has_files:
        fit, test = select_and_test(request, points)
    elif request.held_out.bootstrap is not None:
        count_test = _run_bootstrap(request, points, options)
        fit, test = count_test.simpler, None
    else:
        with show_progress("fitting"):
            arguments = points.x, points.y, request.curves
            fit, test = run_interruptibly(lambda: unbraid.fit(*arguments, **options)), None
    check_derived_expressions(request.expressions, fit.model.names)
    with forward_warnings():
        derived = {name: fit.derive_quantity(text) for name, text in request.expressions.items()}
    _write_files(request, points, fit, Estimates.from_fit(fit, derived))
    count_blocks: list[Block] = (
        [Heading("Number of curves"), count_test.summary()] if count_test else []
    )
    if outputs.report or any(outputs.figures):
        draw_fit(request, fit, test, derived, pair, count_blocks)
    if outputs.json:
        print_json(build_fit_record(fit, test, derived, count_test))
    if outputs.prints_summary:
        blocks = [format_headline(fit), *build_fit_blocks(fit), *build_derived_blocks(derived)]
        print_blocks([*blocks, *build_test_blocks(test), *count_blocks])
    print_warnings([*fit.warnings, *(test.warnings if test else ())])
    return 0


def _run_bootstrap(
    request: FitRequest, points: TableColumns, options: dict[str, Any]
) -> CurveCountTest:
    options = {"k": 1, "replicates": request.held_out.bootstrap} | options
    with forward_warnings(), show_progress("testing") as state:
        options["progress"] = partial(state.update, "testing")
        arguments: Any = points.x, points.y, request.curves
        return run_interruptibly(lambda: unbraid.bootstrap_curve_count(*arguments, **options))


def _check_outputs(request: FitRequest, points: TableColumns) -> None:
    """Raise before fitting, and before a test set is opened, if an output is impossible."""
    outputs, options = request.outputs, request.options | points.per_point
    check_table_path(outputs.points, points.table.frame.height)
    if request.held_out.bootstrap is not None and options.get("k", 1) == 1:
        options["tie"] = ()  # Only the alternative has curves to tie.
    model, _ = resolve_options(points.variables, request.curves, options.get("k"), options)
    if not isinstance(model, Model):
        return
    if outputs.plot_ranking:
        raise InputError("--plot-ranking compares sets of curves. Add -k auto, or omit it.")
    if outputs.output is not None and not model.names:
        raise InputError("The curves have no parameters to write to -o. Use --points FILE.")
    check_derived_expressions(request.expressions, model.names)


def _write_files(request: FitRequest, points: TableColumns, fit: Fit, estimates: Estimates) -> None:
    outputs = request.outputs
    if outputs.output is not None:
        table = estimates.build_parameter_table(None).lazy()
        write_table(finalize_parameter_table(table), outputs.output)
    if outputs.points is not None:
        row_count = points.table.frame.height  # any later rows are the validation set's
        columns = {name: column[:row_count] for name, column in build_row_columns(fit).items()}
        write_table(points.with_columns(columns), outputs.points)
    if outputs.details is not None:
        write_table(estimates.build_details_table(None), outputs.details)
    if outputs.save is not None:
        write_fit(fit, outputs.save, describe_source(request.source))


def build_row_columns(fit: Fit) -> dict[str, pl.Series]:
    """Return each row's curve and its probability. Both are null for a dropped row."""
    probabilities = np.column_stack([fit.probabilities, 1 - fit.probabilities.sum(axis=1)])
    probability = probabilities[np.arange(len(probabilities)), fit.labels].clip(0, 1)
    probability[fit.dropped] = np.nan
    names = [*(curve.name for curve in fit.curves), OUTLIER]
    return build_assignment_columns(names, fit.labels % len(names), probability)
