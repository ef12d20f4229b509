"""``unbraid fit`` with a validation set, a test set, or both."""

from dataclasses import replace
from typing import Any

import numpy as np

import unbraid
from unbraid._cli.fit.request import FitRequest
from unbraid._cli.held_out import find_ledger, read_held_out
from unbraid._cli.progress import show_progress
from unbraid._cli.terminal import print_notes
from unbraid._core.errors import InputError
from unbraid._core.threads import run_interruptibly
from unbraid._fitting.fit_input import encode_labels, find_label_names
from unbraid._holdout.fingerprint import compute_digest
from unbraid._model import Curve, Model
from unbraid._model.file import format_model
from unbraid._public import Fit
from unbraid._results.final_score import FinalScore
from unbraid._tables import TableColumns


def select_and_test(request: FitRequest, training: TableColumns) -> tuple[Fit, FinalScore | None]:
    """The fit's rows are those of the training set, then those of the validation set."""
    flags, read_options = request.held_out, request.read_options
    validation = test = ledger = None
    if flags.validation is not None:
        validation = read_held_out(flags.validation, read_options, training)
    if flags.test is not None:
        # The test error is of y given x alone, so the test file needs no labels.
        test = read_held_out(flags.test, replace(read_options, labels=None), training)
        outputs = [*request.outputs.tables, request.outputs.save, request.outputs.report]
        ledger = find_ledger(flags.test, test, outputs)
    if any(points is not None and points.group_name for points in (validation, test)):
        raise InputError("A validation or test file has a group column. Give one data set in each.")
    sets: list[Any] = [p and (p.x, p.y, p.per_point) for p in (training, validation, test)]
    options = {"curves": request.curves, "workers": request.workers, **request.options}
    with show_progress("fitting"):
        selection = run_interruptibly(lambda: unbraid.select_curves(*sets, **options))
    fit = selection.model
    if validation is not None and not fit.ranking:
        print_notes("The curves were given, so the validation set was only added to the fit.")
    if ledger is None:
        return fit, None
    analysis = _describe_analysis(request, training, validation)
    return fit, selection.open_test(ledger, reopen=flags.reopen, analysis=analysis)


def _describe_analysis(request: FitRequest, *fitted_sets: TableColumns | None) -> dict[str, Any]:
    """Return all that determines the fit, except the values that the selection itself hashes."""
    match request.curves:
        case Model() as model:
            curves = format_model(model)
        case Curve(formula):
            curves = formula
        case texts:
            curves = ", ".join(texts or ())
    digests = []
    for points in fitted_sets:
        if points is not None and points.labels is not None:
            names = sorted(find_label_names(points.labels)[0])
            labels = np.asarray(encode_labels(points.labels, names), float)
            digests += [compute_digest((points.x, points.y, labels))[:16], *names]
    return {"curves": curves or "discovered", **request.options, "labels": digests or None}
