"""One fitted curve: its parameters, and the quantities that follow from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from unbraid._core.columns import Floats, as_column, get_named_columns, get_variable_columns
from unbraid._core.errors import InputError
from unbraid._core.levels import INTERVAL_Z_VALUES
from unbraid._formula.expression import (
    Node,
    evaluate_expression,
    make_name,
    make_number,
    substitute_nodes,
)
from unbraid._formula.origin import ORIGIN, find_shift_reparameterization
from unbraid._formula.parse import parse_formula
from unbraid._results.curve_noise import CurveNoise, Measurements
from unbraid._results.row_options import check_row_option
from unbraid._results.uncertainty import (
    ParameterUncertainty,
    Quantity,
    approximate_t_quantiles,
    compute_gradient,
    compute_standard_error,
    compute_z_value,
    propagate_expression,
    propagate_uncertainty,
    rescale_factor,
)
lazy from unbraid._formula.terms import Term, find_terms
lazy from unbraid._results.inversion import find_acceptance_limits, solve_for_x
lazy from unbraid._results.quadrature import build_quadrature


@dataclass(frozen=True, eq=False)
class ParameterDistribution:
    """A curve's parameters as the engine fitted them, in x - ``origin``."""

    origin: float
    values: Floats  # (parameters,)
    covariance_factor: Floats  # (parameters, any); all curves of a fit share the columns
    draws: Floats  # (draws, parameters) from a posterior that is not Gaussian; else no rows
    degrees_of_freedom: float


@dataclass(frozen=True)
class Peak:
    """A peak's area above the baseline, and its full width at half maximum."""

    area: Quantity[float]
    fwhm: Quantity[float]


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """``params`` belong to ``formula`` with x - ``origin`` for x. The origin is 0 if it can be."""

    name: str
    formula: str
    params: dict[str, float]
    sd: dict[str, float]
    share: float
    noise: float  # the typical standard deviation of the rows assigned to the curve
    origin: float
    x_range: tuple[float, float]  # the range of the first variable over those rows
    variables: tuple[str, ...] = field(repr=False)
    limits: Floats = field(repr=False)  # (parameters, low and high, INTERVAL_Z_VALUES)
    bounds: Floats = field(repr=False)  # (parameters, low and high)
    distribution: ParameterDistribution = field(repr=False)
    # The effective degrees of freedom, which a penalty makes fewer than the parameters.
    effective_parameter_count: float | None = field(default=None, repr=False)
    measurement_noise: CurveNoise = field(default=None, repr=False)  # type: ignore[assignment]

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return each parameter's confidence interval."""
        limits = self._compute_limits(compute_z_value(level)).T.tolist()
        return {name: (low, high) for name, (low, high) in zip(self.params, limits, strict=True)}

    @np.errstate(all="ignore")
    def __call__(self, x: Any) -> Any:
        """Evaluate the curve. After ``estimate="mean"`` it is the posterior mean curve."""
        columns, draws = self._shift_columns(x), self.distribution.draws
        values = self._evaluate(columns, self.distribution.values)
        if len(draws):
            # The draws supply only the difference, which cancels most of their sampling error.
            values = values - self._evaluate(columns, draws.mean(axis=0))
            for draw in draws:
                values += self._evaluate(columns, draw) / len(draws)
        return float(values[0]) if np.ndim(x) == 0 and get_named_columns(x) is not x else values

    @np.errstate(all="ignore")
    def band(self, x: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """Return the pointwise confidence limits of the curve itself (not of new points) at x."""
        values = np.atleast_1d(self(x))
        half_width = self._compute_quantile(level) * self._compute_curve_sd(x, values)
        return values - half_width, values + half_width

    @np.errstate(all="ignore")
    def predict_x(
        self,
        y: Any,
        level: float = 0.95,
        *,
        replicates: float = 1,
        y_error: Any = None,
        x_range: tuple[float, float] | None = None,
    ) -> Quantity[Floats]:
        """Return the x at which the curve equals each new measurement y.

        The interval holds every x near it whose prediction interval contains y.

        Args:
            replicates: how many measurements each y is the mean of. With ``math.inf``, y is a
                true level, and only the curve is uncertain.
            y_error: the standard deviation of each y, if the fit had ``y_error``.
            x_range: where to search. By default it is the curve's own range, and then its
                monotone continuation.
        """
        self._check_one_variable("predict_x")
        y, quantile = as_column(y, "y"), self._compute_quantile(level)
        if not isinstance(replicates, Real) or not replicates > 0:
            raise InputError(f"replicates must be a number above 0, not {replicates!r:.60}.")
        if y_error is not None:
            y_error = check_row_option(y_error, "y_error", len(y))
        search_range = self.x_range if x_range is None else _check_x_range(x_range)
        domain = self._get_domain(*search_range)
        x = solve_for_x(
            lambda at: self(at.clip(*domain)),
            y,
            search_range,
            self.landmarks,
            extrapolates=x_range is None,
        )
        measurements = Measurements(self.measurement_noise, y, y_error, replicates)

        def is_accepted(at: Floats, rows: np.ndarray) -> np.ndarray:
            at = at.clip(*domain)
            values = self(at)
            curve_sd = self._compute_curve_sd(at, values)
            return measurements.take(rows).are_predicted(at, values, curve_sd, quantile)

        sd_of_y = np.hypot(measurements.compute_sd(x, y), self._compute_curve_sd(x, y))
        sd = sd_of_y / abs(self.compute_slope(x)) + 0 * x
        step = np.fmin(sd, (search_range[1] - search_range[0]) / 64)
        return Quantity(x, sd, *find_acceptance_limits(is_accepted, x, step))

    def compute_area(self, low: float, high: float, level: float = 0.95) -> Quantity[float]:
        """Return the integral of the curve from ``low`` to ``high``, which may be infinite."""
        self._check_one_variable("compute_area")
        if not all(isinstance(limit, Real) and not math.isnan(limit) for limit in (low, high)):
            raise InputError(f"low and high must be numbers, not {low!r:.40} and {high!r:.40}.")
        uncertainty = self.build_uncertainty(level)
        if low == high:
            return Quantity(0.0, 0.0, 0.0, 0.0)
        nodes, weights = build_quadrature(self, (low, high), self.x_range, self.landmarks)
        columns = {self.variables[0]: nodes - self.origin}

        def integrate(values: Floats) -> Floats:
            return np.apply_along_axis(lambda at: weights @ self._evaluate(columns, at), -1, values)

        gradient = weights @ self._compute_jacobian(columns, uncertainty.values)
        return propagate_uncertainty(integrate, gradient, uncertainty).to_floats()

    def measure_peaks(self, level: float = 0.95) -> dict[str, Peak]:
        """Return the area and width of each Gaussian, Lorentzian or Voigt term, by name."""
        peaks = [(t.name, t.area, t.fwhm) for t in self.terms if t.area and t.fwhm]
        if not peaks:
            return {}
        names, uncertainty = list(self.params), self.build_uncertainty(level)
        return {
            name: Peak(*(propagate_expression(n, names, uncertainty).to_floats() for n in nodes))
            for name, *nodes in peaks
        }

    def evaluate_terms(self, x: Any) -> dict[str, Floats]:
        """Return each additive term at x, by name. A constant offset is not a term."""
        bound = self._bind_values(self._shift_columns(x), self.distribution.values)
        return {term.name: evaluate_expression(term.expression, bound) for term in self.terms}

    def compute_slope(self, x: Any) -> Floats:
        """Return the derivative by the first variable."""
        self._check_one_variable("x_error")
        differentiate = partial(compute_gradient, self.expression, self.variables[:1])
        return self._apply(differentiate, self._shift_columns(x), self.distribution.values)[:, 0]

    def draws(self, count: int = 2000, seed: int = 0) -> Floats:
        """Return (draws, parameters) from the joint distribution, at ``distribution.origin``.

        A posterior that is not Gaussian returns the draws it stores, however many they are.
        """
        if len(self.distribution.draws):
            return self.distribution.draws
        factor = self.distribution.covariance_factor
        normal = np.random.default_rng(seed).standard_normal((count, factor.shape[1]))
        return self.distribution.values + normal @ factor.T

    @property
    def expression(self) -> Node:
        return parse_formula(self.formula).expression

    @property
    def terms(self) -> tuple[Term, ...]:
        return find_terms(self.formula, self.variables)

    @cached_property
    def used_variables(self) -> tuple[str, ...]:
        """The first variable, and any other that the formula uses."""
        first, *others = self.variables
        return first, *(name for name in others if name in self.expression.names)

    @property
    def landmarks(self) -> list[float]:
        """The parameters read as values of x, among which are the centres of narrow features."""
        return (self.distribution.values + self.distribution.origin).tolist()

    @cached_property
    def shift_rules(self) -> dict[str, Node]:
        """The parameters that differ from ``distribution.values``, as expressions in those."""
        if self.origin == self.distribution.origin:
            return {}
        fixed = {make_name(n): make_number(v) for n, v in self.params.items() if not self.sd[n]}
        expression = substitute_nodes(self.expression, fixed)
        return find_shift_reparameterization(expression, self.variables) or {}

    def build_uncertainty(self, level: float) -> ParameterUncertainty:
        """Return the joint uncertainty of ``params`` at a confidence level."""
        distribution, names, z = self.distribution, list(self.params), compute_z_value(level)
        factor, sd = distribution.covariance_factor, np.array(list(self.sd.values()))
        if len(draws := distribution.draws):
            factor = (draws - draws.mean(axis=0)).T / math.sqrt(len(draws))
        jacobian = np.eye(len(names))
        shifted = self._bind_values({ORIGIN: distribution.origin}, distribution.values)
        for name, rule in self.shift_rules.items():
            jacobian[names.index(name)] = compute_gradient(rule, names, shifted)
        knots = approximate_t_quantiles(
            np.array(INTERVAL_Z_VALUES), distribution.degrees_of_freedom
        )
        quantiles = np.full(len(names), _interpolate_limits(z, np.float64(0), knots))
        values, factor = np.array(list(self.params.values())), rescale_factor(jacobian @ factor, sd)
        limits = self._compute_limits(z)
        return ParameterUncertainty(values, sd, factor, limits, quantiles, quantiles)

    def _get_domain(self, low: float, high: float) -> tuple[float, float]:
        """A Python function may fail below its data, or never return from a remote x."""
        return (low, 2 * high - low) if self._is_callback else (-math.inf, math.inf)

    def _compute_limits(self, z: float) -> Floats:
        values = np.array(list(self.params.values()))
        return np.clip(_interpolate_limits(z, values[:, None], self.limits).T, *self.bounds.T)

    def _compute_quantile(self, level: float) -> float:
        z, distribution = compute_z_value(level), self.distribution
        if len(distribution.draws):
            return z
        return float(stdtrit(distribution.degrees_of_freedom, (1 + level) / 2))

    def _compute_curve_sd(self, x: Any, values: Floats) -> Floats:
        columns, distribution = self._shift_columns(x), self.distribution
        if len(draws := distribution.draws):
            return np.sqrt(
                sum((self._evaluate(columns, d) - values) ** 2 for d in draws) / len(draws)
            )
        jacobian = self._compute_jacobian(columns, distribution.values)
        return compute_standard_error(jacobian, distribution.covariance_factor)[0]

    def _compute_jacobian(self, columns: dict[str, Floats], values: Floats) -> Floats:
        differentiate = partial(compute_gradient, self.expression, list(self.params))
        jacobian = self._apply(differentiate, columns, values)
        return np.where(np.isfinite(jacobian), jacobian, 0)

    def _shift_columns(self, x: Any) -> dict[str, Floats]:
        columns, first = get_variable_columns(x, self.used_variables), self.variables[0]
        return columns | {first: columns[first] - self.distribution.origin}

    def _bind_values(self, columns: dict[str, Any], values: Floats) -> dict[str, Any]:
        return columns | dict(zip(self.params, values, strict=True))

    def _evaluate(self, columns: dict[str, Floats], values: Floats) -> Floats:
        result = self._apply(partial(evaluate_expression, self.expression), columns, values)
        return result + np.zeros(len(columns[self.variables[0]]))

    def _apply(
        self, compute: Callable[..., Any], columns: dict[str, Floats], values: Floats
    ) -> Any:
        """A Python function also gets the ends of the data: an ODE's span may come from x."""
        if not self._is_callback:
            return compute(self._bind_values(columns, values))
        ends = dict(zip(self.variables, self.measurement_noise.mixing.x_limits, strict=True))
        extended = {name: np.r_[column, ends[name]] for name, column in columns.items()}
        return compute(self._bind_values(extended, values))[:-2]

    @property
    def _is_callback(self) -> bool:
        return parse_formula(self.formula).is_callback

    def _check_one_variable(self, method: str) -> None:
        if others := self.used_variables[1:]:
            raise InputError(
                f"{method} needs a curve of one variable, but {self.name} also depends on "
                f"{', '.join(others)}."
            )


@np.errstate(invalid="ignore")
def _interpolate_limits(z: float, values: Any, limits: Floats) -> Floats:
    """Interpolate limits at INTERVAL_Z_VALUES (the last axis) linearly, also past the last."""
    knots = (0, *INTERVAL_Z_VALUES)
    upper = max(min(int(np.searchsorted(knots, z - 1e-9)), len(knots) - 1), 1)
    above, below = limits[..., upper - 1], limits[..., upper - 2] if upper > 1 else values
    excess = round((z - knots[upper]) / (knots[upper] - knots[upper - 1]), 12)
    return np.where(np.isfinite(above), above + excess * (above - below), above)


def _check_x_range(x_range: Any) -> tuple[float, float]:
    limits = as_column(x_range, "x_range")
    if len(limits) != 2 or not -np.inf < limits[0] < limits[1] < np.inf:
        raise InputError(f"x_range must be two finite numbers, low and high, not {x_range!r:.60}.")
    return float(limits[0]), float(limits[1])
