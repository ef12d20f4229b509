"""A complete calibration: split the readings, choose a ridge polynomial, test it once."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unbraid._calibration.ridge import (
    check_degree,
    check_lambdas,
    require_distinct_x,
    require_one_x,
)
from unbraid._calibration.ridge_path import RidgePath, Scale
from unbraid._core.columns import Array, Sample
from unbraid._core.errors import FitWarning, InputError
from unbraid._core.files import PathLike
from unbraid._holdout.ledger import Ledger
from unbraid._holdout.samples import (
    as_sample,
    concatenate_samples,
    make_folds,
    split_holdout,
    take_rows,
)
from unbraid._holdout.selection import Selection, select
from unbraid._public import Calibration
from unbraid._results.calibration import CalibrationCurve
from unbraid._results.final_score import FinalScore
from unbraid._results.polynomial import Polynomial

_DEGREES = range(10)
_LAMBDAS = (0.0, *(float(f"1e{power}") for power in range(-10, 3)))
_MIN_ROWS_TO_SPLIT = 5
# A validation set cut from fewer points chooses too noisily, so those are cross-validated.
_MIN_ROWS_FOR_ONE_SPLIT = 500
_FOLDS = 10
# The rows cut for testing do not depend on the user's seed, so exploring never touches them.
_TEST_SEED = 1_000_003


def calibrate(
    x: ArrayLike,
    y: ArrayLike,
    *,
    validation: Any = None,
    test: Any = "auto",
    degree: int | Iterable[int] | None = None,
    lambdas: Iterable[float] | None = None,
    basis: str = "scaled",
    folds: int | None = None,
    one_standard_error: bool = False,
    seed: int = 0,
    explore: bool = False,
    ledger: PathLike | Ledger | None = None,
    reopen: str | None = None,
) -> Calibration:
    """Choose the degree and ridge penalty of a polynomial for y, and measure its test error.

    Given only ``x`` and ``y``, it sets a fifth aside for testing and chooses on the rest.
    Rows with NaN are dropped and counted.

    Args:
        validation: a set ``(x, y)`` to compare on. ``x`` and ``y`` are then all for training.
        test: a set ``(x, y)``, or None for no test. "auto" cuts one unless ``validation`` is given.
        degree: one degree or several. By default 0 to 9, as far as the points allow.
        lambdas: the penalties to try. By default 0 and each power of ten from 1e-10 to 100.
        basis: "scaled" penalises the coefficients of (x - center)/range; "raw", those of x.
        folds: cross-validate in this many parts, over all but the test points; 1 makes a single
            split. With no validation set, the default is 10 below 500 points, and 1 from there.
        one_standard_error: take the simplest candidate within one standard error of the best.
        seed: picks the validation points or the folds.
        explore: do not evaluate the test set.
        ledger: a file or directory in which openings of the test set are recorded.
        reopen: the reason to open a test set that the ledger shows as opened.
    """
    if basis not in ("scaled", "raw"):
        raise InputError(f"The basis is {basis!r}. Choose 'scaled' or 'raw'.")
    sets = _prepare_sets((x, y), validation, test, folds, seed)
    degrees, lams = _build_grid(degree, lambdas, sets.find_fewest_distinct_x())
    selection = _select_candidate(sets, degrees, lams, basis == "raw", one_standard_error)

    score = None
    if sets.test is not None and not explore:
        grid = {"degrees": list(degrees), "lambdas": sorted(lams), "basis": basis}
        score = _open_test(selection, sets, grid, ledger, reopen)
    test_set = sets.whole or sets.test
    earlier = Ledger.at(ledger).count(test_set) if ledger and test_set and not score else 0
    messages = [*sets.notes, *_check_grid_edges(selection.best, degrees, lams)]
    messages += _check_overshoot(selection.model, sets)
    if score:
        messages += [*_check_extrapolation(sets), *score.warnings]
    for message in messages:
        warnings.warn(message, FitWarning, stacklevel=2)
    return Calibration(
        curve=CalibrationCurve(selection.model, sets.x_range),
        degree=selection.best[0],
        lam=selection.best[1],
        basis=basis,
        degrees=degrees,
        lambdas=lams,
        errors=selection.errors.reshape(len(degrees), len(lams)),
        folds=sets.folds,
        standard_error=selection.standard_error,
        sets=sets.count_rows(),
        fitted_points=sets.pooled,
        test=score,
        test_openings=score.openings if score else earlier,
        warnings=tuple(messages),
    )


@dataclass(frozen=True)
class _Sets:
    train: Sample
    validation: Sample | None
    test: Sample | None
    pooled: Sample  # training and validation together
    whole: Sample | None  # what the test set was cut from, if it was
    folds: int | None
    seed: int
    notes: list[str]

    @property
    def x_range(self) -> tuple[float, float]:
        return float(self.pooled[0].min()), float(self.pooled[0].max())

    def count_rows(self) -> dict[str, int]:
        named = {"training": self.train, "validation": self.validation, "test": self.test}
        return {name: len(sample[1]) if sample else 0 for name, sample in named.items()}

    def find_fewest_distinct_x(self) -> Array:
        """The distinct x of the training set or fold that has the fewest."""
        if self.folds is None:
            return np.unique(self.train[0])
        kept = (
            self.pooled[0][~is_held_out]
            for is_held_out in make_folds(self.pooled, self.folds, self.seed)
        )
        return min(map(np.unique, kept), key=len)


def _prepare_sets(data: Any, validation: Any, test: Any, folds: int | None, seed: int) -> _Sets:
    notes: list[str] = []
    automatic = isinstance(test, str) and test == "auto"
    cuts_test = automatic and validation is None
    train = _drop_missing_rows(data, "given" if cuts_test else "training", notes)
    validation = None if validation is None else _drop_missing_rows(validation, "validation", notes)
    test = None if test is None or automatic else _drop_missing_rows(test, "test", notes)
    if validation is None and len(train[1]) < _MIN_ROWS_TO_SPLIT:
        raise InputError(
            f"Splitting takes at least {_MIN_ROWS_TO_SPLIT} points, and there are {len(train[1])}. "
            "Measure more, or give the validation set separately."
        )
    whole = train if cuts_test else None
    if cuts_test:
        train, test = split_holdout(train, 5, _TEST_SEED)
    if validation is None and folds is None and len(train[1]) < _MIN_ROWS_FOR_ONE_SPLIT:
        folds = min(_FOLDS, len(train[1]))
    folds = None if folds == 1 else folds
    if validation is None and folds is None:
        train, validation = split_holdout(train, 4, seed)
    pooled = train if validation is None else concatenate_samples(train, validation)
    return _Sets(train, validation, test, pooled, whole, folds, seed, notes)


def _drop_missing_rows(data: Any, name: str, notes: list[str]) -> Sample:
    sample = require_one_x(as_sample(data, name, finite=False))
    kept = np.isfinite(sample[0]) & np.isfinite(sample[1])
    if not kept.any():
        raise InputError(f"The {name} set is empty: every row has NaN or a missing value.")
    if not kept.all():
        notes.append(
            f"Dropped {np.count_nonzero(~kept)} of the {len(kept)} {name} rows, whose x or y is "
            "missing, NaN or infinite."
        )
    return take_rows(sample, kept)


def _build_grid(
    degree: Any, lambdas: Iterable[float] | None, distinct_x: Array
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The degrees and penalties. The defaults are reduced to what the points determine."""
    lams = _LAMBDAS if lambdas is None else tuple(map(float, check_lambdas(lambdas)))
    if degree is None:
        return tuple(_DEGREES[: len(distinct_x)]), lams
    degrees = sorted(set(map(check_degree, degree if np.iterable(degree) else [degree])))
    if not degrees:
        raise InputError("There is no degree to try. Give one, or a range from low to high.")
    if lambdas is None and degrees[-1] >= len(distinct_x):
        lams = lams[1:]
    if 0 in lams:
        require_distinct_x(distinct_x, degrees[-1])
    return tuple(degrees), lams


def _select_candidate(
    sets: _Sets,
    degrees: tuple[int, ...],
    lams: tuple[float, ...],
    raw: bool,
    one_standard_error: bool,
) -> Selection:
    # One scale for every fit, so that a λ means the same in the refit as in the comparison.
    scale = Scale.from_values(sets.pooled[0])

    def build_path(x: Array, y: Array, degree: int) -> RidgePath:
        return RidgePath(x, y, degree, Scale.from_values(x) if raw else scale, raw=raw)

    def compute_errors(train: Sample, held_out: Sample) -> Array:
        fits = build_path(train[0], train[1], degrees[-1])
        return np.concatenate([fits.compute_errors(degree, lams, *held_out) for degree in degrees])

    def fit(candidate: tuple[int, float], x: Array, y: Array) -> Polynomial:
        return build_path(x, y, candidate[0]).fit_polynomial(*candidate)

    return select(
        product(degrees, lams),
        sets.train,
        sets.validation,
        sets.test,
        fit=fit,
        errors=compute_errors,
        complexity=lambda candidate: (candidate[0], -candidate[1]),
        folds=sets.folds,
        one_standard_error=one_standard_error,
        seed=sets.seed,
    )


def _open_test(
    selection: Selection,
    sets: _Sets,
    grid: dict[str, Any],
    ledger: PathLike | Ledger | None,
    reopen: str | None,
) -> FinalScore:
    degree, lam = selection.best
    analysis = {"model": f"ridge polynomial of degree {degree} with lambda {lam:g}", **grid}
    # `calibrate` gives the warnings itself, with its own, at its caller's line.
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return selection.open_test(ledger, reopen=reopen, analysis=analysis, split_from=sets.whole)


def _check_grid_edges(
    best: tuple[int, float], degrees: tuple[int, ...], lams: tuple[float, ...]
) -> list[str]:
    """Zero cannot be extended in either range, and λ has no effect on a constant."""
    degree, lam = best
    found = []
    for name, chosen, tried in (("λ", lam, lams), ("degree", degree, degrees)):
        if degree and chosen and min(tried) < max(tried) and chosen in (min(tried), max(tried)):
            excess = "smaller" if chosen == min(tried) else "larger"
            found.append(
                f"The chosen {name}, {chosen:g}, is at the edge of the grid. A {excess} one may do "
                "better: widen the grid."
            )
    return found


def _check_overshoot(polynomial: Polynomial, sets: _Sets) -> list[str]:
    """Where readings are sparse, no validation point detects a polynomial's oscillation."""
    x, y = np.linspace(*sets.x_range, 200), sets.pooled[1]
    values = polynomial(x)
    excess = np.maximum(y.min() - values, values - y.max())
    peak_index = excess.argmax()
    if not excess[peak_index] > np.ptp(y) > 0:
        return []
    return [
        f"Between readings, the polynomial swings to {values[peak_index]:.3g} near "
        f"x = {x[peak_index]:.4g}, far outside the measured y. Add readings there, or allow only "
        "lower degrees."
    ]


def _check_extrapolation(sets: _Sets) -> list[str]:
    assert sets.test is not None
    (low, high), x = sets.x_range, sets.test[0]
    # A random test set normally extends slightly beyond the training range.
    margin = 0.1 * (high - low)
    if not (count := np.count_nonzero((x < low - margin) | (x > high + margin))):
        return []
    return [
        f"{count} of the {len(x)} test rows lie well outside the calibrated x range, {low:g} to "
        f"{high:g}, so the test error includes extrapolation."
    ]
