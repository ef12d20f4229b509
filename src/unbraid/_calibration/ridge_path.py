"""Ridge polynomials: one factorisation of the data serves every degree and every λ.

All floating-point work is in t = (x - center)/half_width, which runs over [-1, 1]. A penalty on
the coefficients of raw powers of x is carried over to t, so raw powers are never formed.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from unbraid._calibration.precise import PreciseRidge
from unbraid._core.columns import Array
from unbraid._results.polynomial import Polynomial

# Past this condition number, double precision no longer gives about nine digits.
_MAX_CONDITION = 1e6
# Past this many powers of ten, the squares of the raw penalty leave the floating-point range.
_MAX_DECADES = 120
# Up to here, summing the points themselves in extended precision costs no more than the solve.
_MAX_DIRECT_ROWS = 64
_BLOCK_VALUES = 1 << 19


class Scale(NamedTuple):
    """The map from x to t."""

    center: float
    half_width: float

    @classmethod
    def from_values(cls, x: Array) -> Scale:
        low, high = float(x.min()) / 2, float(x.max()) / 2
        return cls(low + high, high - low or abs(low + high) or 1.0)

    def compute_powers(self, x: Array, degree: int, extra_rows: int = 0) -> Array:
        """Powers of t, lowest first: shape (degree + 1 + extra_rows, points)."""
        rows = np.empty((degree + 1 + extra_rows, len(x)))
        rows[0] = 1.0
        if degree:
            np.divide(x - self.center, self.half_width, out=rows[1])
        known = 1
        while known < degree:
            step = min(known, degree - known)
            np.multiply(rows[1 : step + 1], rows[known], out=rows[known + 1 : known + step + 1])
            known += step
        return rows


class RidgePath:
    """The ridge fits of one sample, for any λ and any degree up to ``degree``.

    The penalty is on the coefficients of x if ``raw``, else on those of t/2. With λ = 0 the
    caller must make sure of more distinct x than the degree.
    """

    def __init__(self, x: Array, y: Array, degree: int, scale: Scale, *, raw: bool) -> None:
        self._x, self._y, self._degree, self._scale, self._raw = x, y, degree, scale, raw
        self._level = float(y[0])
        columns = scale.compute_powers(x, degree, extra_rows=1)
        np.subtract(y, self._level, out=columns[-1])
        # R of [powers | y]: its leading blocks are the factorisations of the lower degrees.
        packed = np.linalg.qr(columns.T, mode="raw")[0].T[: degree + 1]
        self._factor = np.zeros((degree + 1, degree + 2))
        self._factor[: len(packed)] = packed
        self._factor *= _build_upper_mask(degree)

    def predict(self, degree: int, lams: Sequence[float], x: Array) -> Array:
        """Each fit's values at x: shape (lams, points)."""
        coefficients = self._solve(degree, lams)
        if coefficients is None:
            return np.array([self._precise.predict(degree, float(lam), x) for lam in lams])
        return coefficients @ self._scale.compute_powers(x, degree)

    def compute_errors(self, degree: int, lams: Sequence[float], x: Array, y: Array) -> Array:
        """Each fit's mean squared error on these points."""
        total = np.zeros(len(lams))
        step = _BLOCK_VALUES // len(lams)
        for start in range(0, len(x), step):
            residuals = self.predict(degree, lams, x[start : start + step])
            residuals -= y[start : start + step]
            total += np.vecdot(residuals, residuals)
        return total / len(x)

    def fit_polynomial(self, degree: int, lam: float) -> Polynomial:
        """One fit, as a polynomial in t."""
        solved = self._solve(degree, [lam])
        row = self._precise.solve_scaled(degree, lam, *self._scale) if solved is None else solved[0]
        return Polynomial(*self._scale, tuple(row.tolist()))

    def compute_raw_coefficients(self, lam: float) -> Array:
        """One fit's coefficients of raw powers. Each is accurate, however they differ in size."""
        precise = PreciseRidge(self._x, self._y, self._degree)
        if len(self._x) > _MAX_DIRECT_ROWS and self._invert_factor(self._degree) is not None:
            precise.use_factor(self._factor, self._level, *self._scale)
        return precise.solve(self._degree, lam).astype(float)

    @cached_property
    def _precise(self) -> PreciseRidge:
        return PreciseRidge(self._x, self._y, self._degree)

    def _solve(self, degree: int, lams: Sequence[float]) -> Array | None:
        """Coefficients of t, shape (lams, degree + 1), or None if doubles cannot give them."""
        factor, penalties = self._factor, np.array(lams, dtype=float)[:, None]
        coefficients = np.empty((len(lams), degree + 1))
        if degree:
            slopes = (self._solve_raw if self._raw else self._solve_scaled)(degree, penalties)
            if slopes is None:
                return None
            coefficients[:, 1:] = slopes
        # The intercept is not penalised, so the first row of R is solved exactly.
        explained = coefficients[:, 1:] @ factor[0, 1 : degree + 1]
        coefficients[:, 0] = (factor[0, -1] - explained) / factor[0, 0] + self._level
        return coefficients

    def _solve_scaled(self, degree: int, lams: Array) -> Array:
        """Ridge by the SVD (Hastie, Tibshirani and Friedman, 2009, section 3.4.1)."""
        block = slice(1, degree + 1)
        # Powers of t/2 rather than t: on smooth curves, the steeper penalty predicts better.
        halving = 0.5 ** np.arange(1, degree + 1)
        left, singular_values, right = np.linalg.svd(self._factor[block, block] * halving)
        right *= halving
        # A direction at the level of rounding is not in the data, and gets no weight.
        is_resolved = singular_values > 1e-14 * abs(self._factor[0, 0]) * np.abs(right).max(axis=1)
        gain = singular_values[is_resolved] / (singular_values[is_resolved] ** 2 + lams)
        return (gain * (self._factor[block, -1] @ left[:, is_resolved])) @ right[is_resolved]

    def _solve_raw(self, degree: int, lams: Array) -> Array | None:
        """Minimise |u - z|² + λ|M R⁻¹ u|² over u = R a, where M a are the raw coefficients."""
        inverse, to_raw = self._invert_factor(degree), _build_raw_conversion(degree, *self._scale)
        if inverse is None or to_raw is None:
            return None
        penalty = to_raw @ inverse
        # The entries span dozens of powers of ten. The SVD keeps the small singular values only
        # if rows and columns come largest first (test_errors_match_exact_arithmetic).
        size = np.abs(penalty)
        rows, columns = (-size.max(axis=1)).argsort(), (-size.max(axis=0)).argsort()
        _, singular_values, right = np.linalg.svd(penalty.take(rows, 0).take(columns, 1))
        projected = right @ self._factor[1 : degree + 1, -1].take(columns)
        return (projected / (1 + lams * singular_values**2)) @ (right @ inverse.take(columns, 1).T)

    def _invert_factor(self, degree: int) -> Array | None:
        """R⁻¹ without the intercept, or None if the points barely determine this degree."""
        try:
            inverse = np.linalg.inv(self._factor[1 : degree + 1, 1 : degree + 1])
        except np.linalg.LinAlgError:
            return None
        condition = np.abs(inverse).max(initial=0) * abs(self._factor[0, 0])
        return inverse if condition < _MAX_CONDITION else None


def _build_raw_conversion(degree: int, center: float, half_width: float) -> Array | None:
    """Maps coefficients of t to those of x, without intercepts. None if badly scaled."""
    ratio = -center / half_width
    if degree * (abs(math.log10(half_width)) + math.log10(1 + abs(ratio))) > _MAX_DECADES:
        return None
    binomials, lags, orders = _build_binomial_table(degree)
    return binomials * (ratio ** (orders - 1)).take(lags) * (half_width**-orders)[:, None]


@cache
def _build_binomial_table(degree: int) -> tuple[Array, Array, Array]:
    """C(k, j) and k - j for j, k = 1..degree, and those orders."""
    orders = np.arange(1, degree + 1)
    binomials = np.array([[math.comb(k, j) for k in orders] for j in orders], dtype=float)
    return binomials, np.maximum(orders - orders[:, None], 0), orders.astype(float)


@cache
def _build_upper_mask(degree: int) -> Array:
    return np.triu(np.ones((degree + 1, degree + 2)))
