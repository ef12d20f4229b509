"""Holdout selection for any model: compare on validation data, give a tie to the simpler
candidate, refit on training and validation data together, and measure the test error once.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unbraid._core.columns import Array, Sample
from unbraid._core.errors import FitWarning, InputError
from unbraid._core.files import PathLike
from unbraid._holdout.fingerprint import compute_digest, find_duplicate_rows
from unbraid._holdout.ledger import Ledger
from unbraid._holdout.samples import (
    as_sample,
    concatenate_samples,
    get_column_layout,
    make_folds,
    take_rows,
)
from unbraid._results.final_score import FinalScore

Loss = Callable[..., ArrayLike]
Errors = Callable[[Sample, Sample], ArrayLike]

# Errors this close, relatively, are equal up to rounding.
_TIE_TOLERANCE = 1e-10
# A prediction this close to y, relatively, is exact up to rounding.
_ROUNDING_LEVEL = 1e-14


def squared_error(model: Any, x: Any, y: Array, *_: Any) -> Array:
    """Each point's squared error, for a model that has ``predict`` or can be called."""
    predicted = np.asarray(getattr(model, "predict", model)(x), dtype=float)
    return (predicted.reshape(y.shape if predicted.ndim else ()) - y) ** 2


@dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of `select`. The test set is not evaluated until `open_test`.

    ``errors`` are the validation errors, in the order of ``candidates``; ``best`` is the chosen
    candidate, at ``index``; ``model`` is ``best`` fitted to training and validation data together.
    ``standard_error`` is that of the lowest error, if the one-standard-error rule was used.
    """

    candidates: tuple[Any, ...]
    errors: Array
    index: int
    model: Any
    standard_error: float | None
    _sets: dict[str, Sample] = field(repr=False)
    _test: Sample | None = field(repr=False)
    _loss: Loss = field(repr=False)
    _method: dict[str, Any] = field(repr=False)

    @property
    def best(self) -> Any:
        return self.candidates[self.index]

    def open_test(
        self,
        ledger: PathLike | Ledger | None = None,
        *,
        reopen: str | None = None,
        analysis: Mapping[str, Any] | None = None,
        split_from: Any = None,
    ) -> FinalScore:
        """Measure ``model`` on the test set. It is measured once; later calls repeat the result.

        With a ``ledger`` (a file, or a directory to hold one) that holds across processes: the
        same analysis repeats the recorded result, and another is refused unless ``reopen`` gives
        a reason. ``analysis`` describes the candidates and options in JSON terms; the training
        and validation values are added to it. If the three sets were cut from one, pass that as
        ``split_from``, so that another cut does not count as a fresh test set.
        """
        if self._test is None:
            raise InputError("There is no test set to open. Pass one to select().")
        if ledger is None:
            score = self._score
        else:
            test_set = self._test if split_from is None else as_sample(split_from, "whole")
            score = Ledger.at(ledger).open(
                test_set, self._describe_analysis(analysis), lambda: self._score, reopen
            )
        score = _add_duplicate_warnings(score, self._test, self._sets)
        for message in score.warnings:
            warnings.warn(message, FitWarning, stacklevel=2)
        return score

    @cached_property
    def _score(self) -> FinalScore:
        assert self._test is not None
        losses = _compute_losses(self._loss, self.model, self._test)
        return FinalScore(
            error=float(losses.sum()) / len(losses),
            sd=_compute_sd(losses),
            # A loss may have one value per subject, or one for the whole set.
            points=len(losses) if len(losses) > 1 else len(self._test[1]),
            squared=self._loss is squared_error,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
        )

    def _describe_analysis(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        if given is None:
            # Code cannot be compared, so the model's loss identifies `fit` and `loss`.
            training_loss = _compute_losses(self._loss, self.model, self._sets["training"]).mean()
            given = {
                "candidates": sorted(map(_get_stable_name, self.candidates)),
                "chosen": _get_stable_name(self.best),
                "training loss": f"{training_loss:.6g}",
            }
        data = {f"{name} data": compute_digest(sample)[:16] for name, sample in self._sets.items()}
        return {**given, **self._method, **data}


def select(
    candidates: Iterable[Any],
    train: Any,
    validation: Any = None,
    test: Any = None,
    *,
    fit: Callable[..., Any],
    loss: Loss = squared_error,
    complexity: Callable[[Any], Any] | None = None,
    errors: Errors | ArrayLike | None = None,
    folds: int | None = None,
    one_standard_error: bool = False,
    seed: int = 0,
) -> Selection:
    """Choose among ``candidates`` without looking at ``test``.

    Each set is ``(x, y)``; x may be a matrix, or a mapping or data frame of columns. Any further
    members, such as weights, are passed on to ``fit`` and ``loss``.

    Args:
        fit: ``fit(candidate, x, y)`` returns a model.
        loss: ``loss(model, x, y)`` returns each point's loss, or their mean.
        complexity: a sort key; a tie goes to the lowest. By default, to the first listed.
        errors: the candidates' errors if they are known already, or a function of the training
            and held-out sets that finds them all at once. NaN rules a candidate out.
        folds: cross-validate over training and validation data together, in this many parts.
        one_standard_error: take the simplest candidate within one standard error of the best.
        seed: picks the folds.
    """
    candidates = tuple(candidates)
    if not candidates:
        raise InputError("There are no candidates to choose from. Give at least one.")
    sets, test_set = _check_sets(train, validation, test)
    pooled = concatenate_samples(*sets.values()) if len(sets) == 2 else sets["training"]
    splits = _iterate_splits(sets, pooled, folds, seed)
    table = _compute_errors(candidates, splits, fit, loss, errors)
    means = table[0] if len(table) == 1 else table.mean(axis=0)

    lowest = _find_minimum(means)
    limit = means[lowest] + _TIE_TOLERANCE * abs(means[lowest])
    spread = None
    if one_standard_error:
        spread = _compute_standard_error(table[:, lowest], candidates[lowest], splits, fit, loss)
        limit += spread
    if loss is squared_error:
        limit = max(limit, (_ROUNDING_LEVEL * np.abs(pooled[1]).max()) ** 2)
    tied = (means <= limit).nonzero()[0].tolist()
    index = min(tied, key=lambda i: complexity(candidates[i])) if complexity else tied[0]

    method = {"folds": folds, "one standard error": one_standard_error or None}
    method["fold seed"] = seed if folds else None
    model = fit(candidates[index], *pooled)
    return Selection(candidates, means, index, model, spread, sets, test_set, loss, method)


def _check_sets(train: Any, validation: Any, test: Any) -> tuple[dict[str, Sample], Sample | None]:
    sets = {"training": as_sample(train, "training")}
    columns = get_column_layout(sets["training"])
    for name, data in (("validation", validation), ("test", test)):
        if data is not None:
            sets[name] = as_sample(data, name)
            if get_column_layout(sets[name]) != columns:
                raise InputError(f"The {name} set must have the same columns as the training set.")
    return sets, sets.pop("test", None)


def _iterate_splits(
    sets: dict[str, Sample], pooled: Sample, folds: int | None, seed: int
) -> Iterable[tuple[Sample, Sample]]:
    """Pairs of a set to fit and a set to hold out, made one at a time."""
    if folds is not None:
        return (
            (take_rows(pooled, ~is_held_out), take_rows(pooled, is_held_out))
            for is_held_out in make_folds(pooled, folds, seed)
        )
    return [(sets["training"], sets["validation"])] if "validation" in sets else []


def _compute_errors(
    candidates: Sequence[Any],
    splits: Iterable[tuple[Sample, Sample]],
    fit: Callable[..., Any],
    loss: Loss,
    errors: Errors | ArrayLike | None,
) -> Array:
    """Mean losses, shape (splits, candidates)."""

    def fit_each(train: Sample, held_out: Sample) -> list[float]:
        return [
            _compute_losses(loss, fit(candidate, *train), held_out).mean()
            for candidate in candidates
        ]

    errors = fit_each if errors is None else errors
    rows = [errors(*split) for split in splits] if callable(errors) else [errors]
    if not rows:
        raise InputError("There is nothing to compare on. Give a validation set, or folds.")
    table = np.array(rows, dtype=float)
    if table.shape[1:] != (len(candidates),):
        raise InputError(f"There must be one error for each of the {len(candidates)} candidates.")
    return table


def _find_minimum(errors: Array) -> int:
    index = int(np.fmin(errors, np.inf).argmin())
    if not math.isfinite(errors[index]):
        raise InputError(
            "No candidate has a finite validation error. Look for extreme values in the data."
        )
    return index


def _compute_standard_error(
    by_fold: Array,
    candidate: Any,
    splits: Iterable[tuple[Sample, Sample]],
    fit: Callable[..., Any],
    loss: Loss,
) -> float:
    """Of one candidate's error: between folds, or else between validation points."""
    values = by_fold
    if len(by_fold) == 1:
        for train, held_out in splits:
            values = _compute_losses(loss, fit(candidate, *train), held_out)
    if len(values) < 2:
        raise InputError(
            "The one-standard-error rule needs folds, or a loss for each of at least two "
            "validation points."
        )
    return _compute_sd(values) / math.sqrt(len(values))


def _compute_losses(loss: Loss, model: Any, sample: Sample) -> Array:
    return np.asarray(loss(model, *sample), dtype=float).ravel()


def _compute_sd(values: Array) -> float:
    mean = values.sum() / len(values)
    if len(values) < 2 or not math.isfinite(mean):
        return math.nan
    return math.sqrt(np.square(values - mean).sum() / (len(values) - 1))


def _add_duplicate_warnings(score: FinalScore, test: Sample, sets: dict[str, Sample]) -> FinalScore:
    leaks = {name: find_duplicate_rows(test, sample) for name, sample in sets.items()}
    messages = [
        f"Leak: {len(rows)} of the {len(test[1])} test rows also appear in the {name} set, so the "
        "test error may be optimistic. Remove the copies, unless they are separate readings."
        for name, rows in leaks.items()
        if len(rows)
    ]
    leaked = np.unique(np.concatenate(list(leaks.values())))
    return replace(score, leaked=tuple(leaked.tolist()), warnings=(*score.warnings, *messages))


def _get_stable_name(candidate: Any) -> str:
    """A name that is the same in every process."""
    return getattr(candidate, "__name__", None) or re.sub(r" at 0x\w+", "", str(candidate))
