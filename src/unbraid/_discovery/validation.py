"""Selection of a mixture through `select`, so that a test set stays held out."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, Sample
from unbraid._core.errors import InputError
from unbraid._discovery.ambiguity import describe_alternatives, is_different
from unbraid._discovery.candidates import CandidateFit
from unbraid._discovery.solve import fit_data_set, solve_request
from unbraid._fitting.assembly import build_fit
from unbraid._fitting.fit_input import FitInput, concatenate_inputs
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings
from unbraid._holdout.selection import Selection, select
from unbraid._model import Model
from unbraid._public import Fit
from unbraid._results import Candidate

# Total validation log-likelihoods that differ by less than this are a tie.
_TIE_TOLERANCE = 3.0
_MAX_CANDIDATES_PER_CURVE_COUNT = 4
# The loss of a row where no curve is defined, or that is very far from every curve.
_MAX_ROW_LOSS = 1e4

# Per-row options that only some sets need to have, with their values in the other sets.
_OPTIONAL_COLUMNS = {"weights": 1.0, "labels": -1.0, "censored": 0.0}
_REQUIRED_COLUMNS = ("y_error", "trials", "x_error", "subjects")


def select_mixture(
    request: Model | SearchSpace,
    train: FitInput,
    validation: FitInput | None,
    test: FitInput | None,
    settings: Settings,
) -> Selection:
    """The selection's ``model`` is a `Fit`, and its loss is the negative log density of y."""
    pooled = train
    if validation is not None:
        train, validation = _align_columns(train, validation), _align_columns(validation, train)
        pooled = concatenate_inputs(train, validation)
    reference = train if test is None else _align_columns(train, test)
    names = _get_sample_columns(reference)
    samples = [
        _build_sample(_align_columns(data, reference), request.variables, names) if data else None
        for data in (train, validation, test)
    ]
    loss = partial(_compute_losses, names)
    models, errors = [request], [0.0]
    scored: list[tuple[CandidateFit, Candidate]] = []
    if samples[1] is not None and isinstance(request, SearchSpace):
        scored, tolerance = _score_candidates(request, train, samples[1], loss, settings)
        models, scores = [fit.compiled.model for fit, _ in scored], [c.score for _, c in scored]
        errors = [min(scores) if score < min(scores) + tolerance else score for score in scores]

    def fit_pooled(model: Model | SearchSpace, *_: Any) -> Fit:
        return fit_data_set(model, pooled, settings)

    selection = select(models, *samples, fit=fit_pooled, loss=loss, errors=errors)
    fit = selection.model
    if scored:
        selected_fit, selected = scored.pop(selection.index)
        scored.sort(key=lambda pair: pair[1].score)
        # A tie goes to the simpler candidate, so a tie with a larger one needs no warning.
        alternatives = [
            record
            for other, record in scored
            if record.free_parameters <= selected.free_parameters
            and record.score < selected.score + tolerance
            and is_different(selected_fit, other)
        ]
        messages = describe_alternatives(selected, alternatives, "validation log-likelihood")
        ranked = (selected, *(record for _, record in scored))
        fit = replace(fit, ranking=ranked, criterion="validation", warnings=fit.warnings + messages)
    messages = _describe_overlap(train, validation, "validation")
    messages += _describe_overlap(pooled, test, "test")
    return replace(selection, model=replace(fit, warnings=fit.warnings + messages))


def _score_candidates(
    space: SearchSpace, train: FitInput, validation: Sample, loss: Any, settings: Settings
) -> tuple[list[tuple[CandidateFit, Candidate]], float]:
    """Return discovery's best fits, simplest first, each with a record scored by its mean
    validation loss; and the difference in that score below which they tie.
    """
    solved = solve_request(space, train, settings, include_row_outputs=True)
    build_fit(solved.compiled, solved.output, train)  # raises if no candidate can be fitted
    if not len(validation[1]):
        raise InputError("The validation set has no usable row. Check it for missing values.")
    fits, counts = [], Counter[int]()
    for fit in solved.candidates:
        counts[fit.curve_count] += 1
        if counts[fit.curve_count] <= _MAX_CANDIDATES_PER_CURVE_COUNT:
            fits.append(fit)
    scored = []
    for fit in sorted(fits, key=lambda fit: (fit.free_parameters, fit.score)):
        losses = loss(build_fit(fit.compiled, fit.output, fit.data), *validation)
        scored.append((fit, replace(fit.build_record(), score=float(losses.mean()))))
    return scored, _TIE_TOLERANCE / len(losses)


def _compute_losses(names: list[str], fit: Fit, x: Any, y: Floats, *columns: Floats) -> Floats:
    """Return the negative log density of each row, or of each subject if there are subjects."""
    options = dict(zip(names, columns, strict=True))
    weights = options.pop("weights", None)
    options.pop("unit_error", None)
    losses = np.minimum(-fit.log_density(x, y, **options), _MAX_ROW_LOSS)
    if weights is not None:
        losses = losses * weights / weights.mean()
    if "subjects" in options:
        return np.bincount(options["subjects"].astype(np.intp), losses)
    return losses


def _get_sample_columns(data: FitInput) -> list[str]:
    """Name the members of a sample after x and y. Ledgers hash them, so the order is fixed,
    and weights without y_error follow a column of ones.
    """
    order = ("y_error", "weights", "trials", "censored", "x_error", "subjects")
    names = [name for name in order if getattr(data, name).size]
    return ["unit_error", *names] if names[:1] == ["weights"] else names


def _build_sample(data: FitInput, variables: tuple[str, ...], names: list[str]) -> Sample:
    data = data.take(data.find_usable_rows())
    x = data.x[0] if len(variables) == 1 else dict(zip(variables, data.x, strict=True))
    subjects, codes = data.encode_subjects()
    # Numbering the subjects by value makes the sample's hash independent of the row order.
    ranks = np.argsort(np.argsort(list(map(repr, subjects))))
    columns = vars(data) | {"unit_error": np.ones(len(data.y)), "subjects": ranks[codes]}
    return x, data.y, *(columns[name] for name in names)


def _align_columns(data: FitInput, other: FitInput) -> FitInput:
    """Add the per-row options that only ``other`` has, at their default values."""
    for name in _REQUIRED_COLUMNS:
        if bool(getattr(data, name).size) != bool(getattr(other, name).size):
            raise InputError(f"Only some of the sets have {name}. Give it for all, or for none.")
    defaults = {
        name: np.full(len(data.y), value)
        for name, value in _OPTIONAL_COLUMNS.items()
        if getattr(other, name).size and not getattr(data, name).size
    }
    return replace(data, **defaults)


def _describe_overlap(fitted: FitInput, held_out: FitInput | None, name: str) -> tuple[str, ...]:
    if held_out is None:
        return ()
    subjects = held_out.encode_subjects()[0]
    count = len(set(subjects).intersection(fitted.encode_subjects()[0]))
    if not count:
        return ()
    return (
        f"Leak: {count} of the {len(subjects)} subjects in the {name} set also have rows in an "
        f"earlier set, so the {name} error may be optimistic. Split the data by subject, and give "
        "different subjects different values.",
    )
