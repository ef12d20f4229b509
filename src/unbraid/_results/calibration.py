"""A finished calibration: the polynomial, the evidence for it, and its saved form."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unbraid._core.columns import Array, Sample, as_column, as_floats
from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._results.final_score import FinalScore
from unbraid._results.inversion import solve_for_x
from unbraid._results.polynomial import Polynomial


@dataclass(frozen=True)
class CalibrationCurve:
    """The chosen polynomial, ready for new readings. This is what a saved calibration loads as.

    ``x_range`` spans the points it was fitted to. ``times`` says how dates became x, if they did.
    """

    polynomial: Polynomial
    x_range: tuple[float, float]
    x_name: str = "x"
    y_name: str = "y"
    times: dict[str, Any] = field(default_factory=dict)

    def predict(self, x: ArrayLike) -> Array:
        return self.polynomial(as_floats(x, "x"))

    def extrapolated(self, x: ArrayLike) -> Array:
        """Return a mask of the x outside the calibrated range."""
        x = as_floats(x, "x")
        return (x < self.x_range[0]) | (x > self.x_range[1])

    def predict_x(self, y: ArrayLike) -> Array:
        """Return the x at which the polynomial equals each y, or NaN where it does not."""
        return solve_for_x(self.polynomial, as_column(y, "y"), self.x_range, (), extrapolates=True)

    @classmethod
    def from_document(cls, document: dict[str, Any], path: PathLike) -> CalibrationCurve:
        try:
            stored = document["polynomial"]
            numbers = [stored["center"], stored["half_width"], *stored["coefficients"]]
            center, half_width, *coefficients = map(float, numbers)
            low, high = map(float, document["x_range"])
            if not (coefficients and half_width > 0 and all(map(math.isfinite, numbers))):
                raise ValueError("the polynomial is not usable")
            names = str(document["x_name"]), str(document["y_name"])
            polynomial = Polynomial(center, half_width, tuple(coefficients))
            return cls(polynomial, (low, high), *names, dict(document["times"]))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{path} is a damaged calibration ({type(error).__name__}: {error}). Save it again."
            ) from error


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationResult:
    """The result of `calibrate`.

    ``errors`` holds the mean squared validation errors, shape (degrees, lambdas). ``sets`` counts
    the training, validation and test points. ``test`` is None while the test set is held out.
    """

    curve: CalibrationCurve
    degree: int
    lam: float
    basis: str
    degrees: tuple[int, ...]
    lambdas: tuple[float, ...]
    errors: Array
    folds: int | None
    standard_error: float | None
    sets: dict[str, int]
    fitted_points: Sample
    test: FinalScore | None
    test_openings: int
    warnings: tuple[str, ...]

    @property
    def validation_errors(self) -> list[float]:
        """For the chosen degree, in the order of ``lambdas``."""
        return self.errors[self.degrees.index(self.degree)].tolist()

    @property
    def test_error(self) -> float | None:
        return self.test.error if self.test else None

    def predict(self, x: ArrayLike) -> Array:
        return self.curve.predict(x)

    def extrapolated(self, x: ArrayLike) -> Array:
        """Return a mask of the x outside the calibrated range."""
        return self.curve.extrapolated(x)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as ``unbraid calibrate --json`` prints them. None stands for overflow."""
        polynomial = self.curve.polynomial
        return {
            "degree": self.degree,
            "lambda": self.lam,
            "validation_errors": _to_json_values(self.validation_errors),
            "test_error": _to_json_values(self.test.error) if self.test else None,
            "test_interval": _to_json_values(self.test.interval()) if self.test else None,
            "test_openings": self.test_openings,
            "leaked_rows": len(self.test.leaked) if self.test else 0,
            "basis": self.basis,
            "degrees": list(self.degrees),
            "lambdas": list(self.lambdas),
            "validation_table": _to_json_values(self.errors),
            "points": self.sets,
            "formula": polynomial.formula(f"({polynomial.t_formula()})"),
            "polynomial": vars(polynomial) | {"coefficients": list(polynomial.coefficients)},
            "x_range": list(self.curve.x_range),
            "x_name": self.curve.x_name,
            "y_name": self.curve.y_name,
            "times": self.curve.times,
            "warnings": list(self.warnings),
        }


def _to_json_values(values: ArrayLike) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
