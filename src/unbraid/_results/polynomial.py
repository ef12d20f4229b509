"""A polynomial in a scaled variable."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from unbraid._core.columns import Array


@dataclass(frozen=True)
class Polynomial:
    """A polynomial in t = (x - center)/half_width, with ``coefficients`` lowest power first."""

    center: float
    half_width: float
    coefficients: tuple[float, ...]

    def __call__(self, x: ArrayLike) -> Array:
        t = (np.asarray(x, dtype=float) - self.center) / self.half_width
        return np.polyval(self.coefficients[::-1], t)

    def t_formula(self) -> str:
        sign = "+" if self.center < 0 else "-"
        return f"(x {sign} {abs(self.center)!r})/{self.half_width!r}"

    def formula(self, t: str = "t") -> str:
        """Horner's form with every digit, which reads the same in any language or spreadsheet."""
        return f" + {t}*(".join(map(repr, self.coefficients)) + ")" * (len(self.coefficients) - 1)

    def in_raw_powers(self) -> Polynomial | None:
        """The same curve with t = x, or None if that would cost more than three digits."""
        line = np.polynomial.Polynomial([-self.center / self.half_width, 1 / self.half_width])
        with np.errstate(all="ignore"):
            raw = np.polynomial.Polynomial(self.coefficients)(line).coef
            terms = np.polyval(np.abs(raw[::-1]), abs(self.center) + self.half_width)
        usable = (
            len(raw) == len(self.coefficients) and terms <= 1e3 * np.abs(self.coefficients).max()
        )
        return Polynomial(0.0, 1.0, tuple(map(float, raw))) if usable else None
