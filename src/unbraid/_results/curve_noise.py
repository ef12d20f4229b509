"""The distribution of a new measurement on one curve of a fit."""

import math
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._results.mixing import Mixing


class CurveNoise(NamedTuple):
    mixing: Mixing
    curve_index: int
    variance_factor: float  # the unbiased estimate of the variance over the maximum-likelihood one

    def compute_sd(self, x: Floats, values: Floats, y_error: Floats | None = None) -> Floats:
        """``x`` is the first variable, and ``values`` the curve there."""
        sd = self.mixing.compute_noise(*self._expand(x, values))[:, self.curve_index]
        return sd if y_error is None else sd * y_error / self.mixing.typical_error

    def compute_z(self, x: Floats, values: Floats, y: Floats, y_error: Floats | None) -> Floats:
        """Return the quantile residuals of y."""
        z = self.mixing.compute_quantile_residuals(*self._expand(x, values), y, y_error=y_error)
        return z[:, self.curve_index]

    def _expand(self, x: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return matrices for `Mixing`, with any other variable at the centre of its range."""
        matrix = np.tile(self.mixing.x_limits.mean(axis=1), (len(x), 1))
        matrix[:, 0] = x
        return matrix, np.tile(values[:, None], len(self.mixing.x_ranges))


class Measurements(NamedTuple):
    """New values of y, each the mean of ``replicates`` measurements."""

    noise: CurveNoise
    y: Floats
    y_error: Floats | None
    replicates: float

    def take(self, rows: np.ndarray) -> Measurements:
        y_error = None if self.y_error is None else self.y_error[rows]
        return self._replace(y=self.y[rows], y_error=y_error)

    def compute_sd(self, x: Floats, values: Floats) -> Floats:
        factor = math.sqrt(self.noise.variance_factor / self.replicates)
        return self.noise.compute_sd(x, values, self.y_error) * factor

    def are_predicted(
        self, x: Floats, values: Floats, curve_sd: Floats, quantile: float
    ) -> np.ndarray:
        """Return whether each y is inside the prediction interval at its x.

        On each side, the half-widths for the noise and for the curve add in quadrature. This is
        the usual interval for Gaussian noise, and keeps the skew and tails of any other.
        """
        residual = self.y - values
        excess = np.sqrt(np.maximum(residual**2 - (quantile * curve_sd) ** 2, 0))
        if self.replicates != 1 or self.noise.mixing.family in ("gaussian", "binomial"):
            is_inside = excess <= quantile * self.compute_sd(x, values)
        else:
            z = self.noise.compute_z(x, values, values + np.sign(residual) * excess, self.y_error)
            is_inside = abs(z) <= quantile * math.sqrt(self.noise.variance_factor)
        return (is_inside | (excess == 0)) & np.isfinite(residual)
