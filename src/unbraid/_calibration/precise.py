"""Ridge on raw powers in extended decimal precision, where double precision is insufficient.

That is the raw coefficients themselves, and fits to points too few or too clustered for the degree.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from decimal import Context, Decimal, localcontext

import numpy as np

from unbraid._core.columns import Array

_to_decimals: Callable[[Array], Array] = np.vectorize(Decimal, otypes=[object])
_GUARD_DIGITS = 50


class PreciseRidge:
    """The normal equations of one sample, with enough digits for their condition number."""

    def __init__(self, x: Array, y: Array, degree: int) -> None:
        self._x, self._y, self._degree = x, y, degree
        self._equations: Array | None = None  # [XᵀX | Xᵀy]
        self._eliminated: dict[float, Array] = {}  # by λ
        self._digits = _GUARD_DIGITS + math.ceil(_estimate_lost_digits(np.unique(x), degree))

    def use_factor(self, factor: Array, level: float, center: float, half_width: float) -> None:
        """Take the equations from R of [powers of t | y - level], with no pass over the points."""
        with self._set_precision():
            rows = _to_decimals(factor)
            rows[:, -1] += rows[:, 0] * Decimal(level)
            rows[:, :-1] = rows[:, :-1] @ _build_basis_change(self._degree, center, half_width)
            self._equations = rows[:, :-1].T @ rows

    def solve(self, degree: int, lam: float) -> Array:
        """Raw coefficients as decimals, by back substitution."""
        if lam not in self._eliminated:
            self._eliminated[lam] = self._eliminate(lam)
        rows = self._eliminated[lam]
        coefficients = rows[: degree + 1, -1].copy()
        with self._set_precision(lam):
            for k in range(degree, 0, -1):
                coefficients[:k] -= rows[:k, k] * coefficients[k]
        return coefficients

    def _eliminate(self, lam: float) -> Array:
        """The upper triangle after Gaussian elimination. Its leading rows serve lower degrees.

        The matrix is symmetric and positive definite, so it needs no pivoting.
        """
        if self._equations is None:
            self._equations = self._build_equations()
        rows, size = self._equations.copy(), self._degree + 1
        with self._set_precision(lam):
            rows[range(1, size), range(1, size)] += Decimal(lam)
            for k in range(size):
                pivot_row = rows[k].copy()
                rows[k, k:] *= 1 / pivot_row[k]
                for i in range(k + 1, size):
                    rows[i, i:] -= pivot_row[i] * rows[k, i:]
        return rows

    def solve_scaled(self, degree: int, lam: float, center: float, half_width: float) -> Array:
        """The same fit's coefficients of t."""
        with self._set_precision():
            return (
                _build_basis_change(degree, center, half_width) @ self.solve(degree, lam)
            ).astype(float)

    def predict(self, degree: int, lam: float, x: Array) -> Array:
        """The same fit's values at x."""
        distinct, position = np.unique(x, return_inverse=True)
        with self._set_precision():
            values = np.polyval(self.solve(degree, lam)[::-1], _to_decimals(distinct))
        return values.astype(float)[position]

    def _build_equations(self) -> Array:
        size = self._degree + 1
        order = self._x.argsort()
        x, starts, counts = np.unique(self._x[order], return_index=True, return_counts=True)
        with self._set_precision():
            x = _to_decimals(x)
            moments = _compute_power_sums(_to_decimals(counts.astype(float)), x, 2 * size - 1)
            targets = _compute_power_sums(
                np.add.reduceat(_to_decimals(self._y[order]), starts), x, size
            )
        return np.array([[*moments[k : k + size], targets[k]] for k in range(size)])

    def _set_precision(self, lam: float = 0) -> AbstractContextManager[Context]:
        # A tiny λ must not be rounded away when it is added to the diagonal.
        return localcontext(Context(prec=self._digits + max(0, -Decimal(lam).adjusted())))


def _estimate_lost_digits(distinct_x: Array, degree: int) -> float:
    """A bound on log10 of the condition number of XᵀX, with its columns scaled to one size.

    The Lagrange polynomials of any degree + 1 of the points bound the inverse of X. The points are
    chosen greedily, each with the largest product of distances to those before it (Leja order).
    """
    max_size = float(np.abs(distinct_x).max()) or 1.0
    log_products, nodes = np.zeros(len(distinct_x)), []
    with np.errstate(divide="ignore"):
        for _ in range(min(degree + 1, len(distinct_x))):
            nodes.append(distinct_x[log_products.argmax()])
            log_products += np.log10(abs(distinct_x - nodes[-1]))
    distances = abs(np.subtract.outer(nodes, nodes)) + 2 * max_size * np.eye(len(nodes))
    lost = 2 * (math.log10(2 * max_size) - np.log10(distances)).sum(axis=1).max()
    if len(nodes) <= degree:  # Only the penalty determines the rest, and it has units.
        lost += 2 * degree * (1 + abs(math.log10(max_size)))
    return float(lost)


def _compute_power_sums(weights: Array, x: Array, count: int) -> list[Decimal]:
    sums = []
    for _ in range(count):
        sums.append(weights.sum())
        weights = weights * x
    return sums


def _build_basis_change(degree: int, center: float, half_width: float) -> Array:
    """From coefficients of x to those of t. Column j expands (center + half_width t)ʲ."""
    matrix = _to_decimals(np.zeros((degree + 1, degree + 1)))
    matrix[0, 0] = Decimal(1)
    for j in range(degree):
        matrix[:, j + 1] = matrix[:, j] * Decimal(center)
        matrix[1:, j + 1] += matrix[:-1, j] * Decimal(half_width)
    return matrix
