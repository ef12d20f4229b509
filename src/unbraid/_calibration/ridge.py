"""Ridge polynomials in raw powers of x, and the choice of their penalty."""

import math
import operator
import random
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unbraid._calibration.ridge_path import RidgePath, Scale
from unbraid._core.columns import Array, Sample
from unbraid._core.errors import FitWarning, InputError
from unbraid._core.limits import MAX_DEGREE, MAX_LAMBDAS
from unbraid._holdout.samples import as_sample
from unbraid._holdout.selection import select


def choose_lambda(
    train: Any, val: Any, test: Any, degree: int, lams: Iterable[float]
) -> tuple[float, list[float], float]:
    """Choose the ridge penalty on ``val``, and measure the choice on ``test``.

    Each set is ``(xs, ys)``. Returns the λ with the lowest validation error (of equal ones, the
    largest), the mean squared validation errors in the order of ``lams``, and the mean squared
    test error of that λ refitted to ``train`` and ``val`` together.
    """
    degree, lams = check_degree(degree), check_lambdas(lams)
    if val is None or test is None:
        raise InputError("choose_lambda needs a validation set and a test set, each (xs, ys).")

    def compute_errors(train: Sample, held_out: Sample) -> Array:
        return _build_path(train, degree, min(lams)).compute_errors(degree, lams, *held_out)

    def fit(lam: float, *sample: Array) -> Any:
        return partial(_build_path(sample, degree).predict, degree, [lam])

    selection = select(
        lams, train, val, test, fit=fit, errors=compute_errors, complexity=operator.neg
    )
    # A pure function keeps no ledger and gives no warning about duplicate rows.
    return selection.best, selection.errors.tolist(), selection._score.error


def fit_poly(xs: ArrayLike, ys: ArrayLike, degree: int, lam: float) -> list[float]:
    """The coefficients, lowest power first, that minimise the sum of squared errors plus ``lam``
    times the squares of all coefficients but the intercept.
    """
    degree, (lam,) = check_degree(degree), check_lambdas([lam])
    x, y = as_sample((xs, ys), "training")
    w = _build_path((x, y), degree, lam).compute_raw_coefficients(float(lam)).tolist()
    if not _is_stable_under_rounding(w, x, y):
        warnings.warn(
            f"Raw powers up to {degree} cancel so heavily on x from {x.min():g} to {x.max():g} "
            "that rounding the coefficients changes the curve. Use unbraid.calibrate, which "
            "scales x.",
            FitWarning,
            stacklevel=2,
        )
    return w


def poly_mse(w: ArrayLike, xs: ArrayLike, ys: ArrayLike) -> float:
    """The mean squared error of the polynomial with coefficients ``w``, lowest power first."""
    x, y = require_one_x(as_sample((xs, ys), "given"))
    try:
        coefficients = np.asarray_chkfinite(w, dtype=float)
        if coefficients.ndim != 1 or not coefficients.size:
            raise ValueError("found no flat list")
    except (TypeError, ValueError) as error:
        raise InputError(f"w must be a list of finite coefficients: {error}.") from error
    return float(np.mean(_compute_residuals(coefficients, x, y) ** 2))


def make_wave(n: int, seed: int) -> tuple[list[float], list[float]]:
    """``n`` noisy readings of sin(3x) on [-1, 1], to two decimals."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise InputError(f"The number of points is {n!r}. Give an integer, 0 or more.")
    stream = random.Random(int(seed) if isinstance(seed, np.integer) else seed)
    xs = [round(stream.uniform(-1, 1), 2) for _ in range(n)]
    return xs, [round(math.sin(3 * x) + stream.gauss(0, 0.3), 2) for x in xs]


def check_degree(degree: Any) -> int:
    if degree not in range(MAX_DEGREE + 1):
        raise InputError(f"The degree is {degree!r}. Give an integer from 0 to {MAX_DEGREE}.")
    return int(degree)


def check_lambdas(lams: Iterable[float]) -> list[float]:
    try:
        lams = list(lams)
        invalid = [lam for lam in lams if not 0 <= lam < math.inf]
    except (TypeError, ValueError) as error:
        raise InputError(f"The values of λ must be a list of numbers, not {lams!r}.") from error
    if invalid:
        problem = "negative" if invalid[0] < 0 else "not a finite number"
        raise InputError(f"λ = {invalid[0]} is {problem}. Each lambda must be 0 or more.")
    if not 1 <= len(lams) <= MAX_LAMBDAS:
        raise InputError(f"There are {len(lams)} values of λ. Give 1 to {MAX_LAMBDAS} lambdas.")
    return lams


def require_one_x(sample: Sample) -> Sample:
    if len(sample) != 2 or getattr(sample[0], "ndim", None) != 1:
        raise InputError("A polynomial takes a pair (x, y), with one x and one y for each point.")
    return sample


def require_distinct_x(x: Array, degree: int) -> None:
    """Raise InputError if the points do not determine the fit with λ = 0."""
    # The first few points nearly always suffice, which avoids a sort.
    if len(set(x[: 2 * degree + 2].tolist())) <= degree and (count := len(np.unique(x))) <= degree:
        raise InputError(
            f"With λ = 0, degree {degree} needs at least {degree + 1} distinct x values, but the "
            f"training points have {count}. Lower the degree, or use only λ above 0."
        )


def _is_stable_under_rounding(w: Sequence[float], x: Array, y: Array) -> bool:
    """Whether rounding each raw term moves the curve by less than a millionth of y."""
    with np.errstate(over="ignore", invalid="ignore"):
        terms = np.polyval(np.abs(w)[::-1], np.abs(x).max())
    return bool(terms * np.finfo(float).eps <= 1e-6 * np.abs(y).max())


def _build_path(sample: Sample, degree: int, min_lam: float = math.inf) -> RidgePath:
    x, y = require_one_x(sample)
    if min_lam == 0:
        require_distinct_x(x, degree)
    return RidgePath(x, y, degree, Scale.from_values(x), raw=True)


def _compute_residuals(coefficients: Array, x: Array, y: Array) -> Array:
    """Compensated Horner evaluation, as good as twice the precision (Graillat and others, 2005)."""
    value, correction = np.full_like(x, coefficients[-1]), np.zeros_like(x)
    x_high, x_low = _split_mantissa(x)
    for coefficient in coefficients[-2::-1]:
        product, (high, low) = value * x, _split_mantissa(value)
        from_product = ((high * x_high - product) + high * x_low + low * x_high) + low * x_low
        value = product + coefficient
        added = value - product
        from_sum = (product - (value - added)) + (coefficient - added)
        correction = correction * x + (from_product + from_sum)
    return (value - y) + correction


def _split_mantissa(values: Array) -> tuple[Array, Array]:
    """Split each value into two of 26 bits, whose products are exact."""
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high
