"""Propagation of parameter uncertainty to functions of the parameters.

The standard error is the delta method's. The interval is the function's range along the path in
parameter space on which it changes fastest. That path bends so that each parameter alone
reproduces its own confidence limits, which makes the interval invariant under monotone
transformations, and asymmetric where the function or the likelihood is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._formula.expression import Node, differentiate, evaluate_expression

_BISECTION_COUNT = 25
_SLOPE_STEP = 1e-6  # as a fraction of the path

_differentiate = lru_cache(maxsize=4096)(differentiate)


@dataclass(frozen=True, eq=False)
class Quantity[T: (float, Floats)]:
    """An estimate with its standard error and confidence limits."""

    value: T
    sd: T
    low: T
    high: T

    def to_floats(self) -> Quantity[float]:
        return Quantity(float(self.value), float(self.sd), float(self.low), float(self.high))


class ParameterUncertainty(NamedTuple):
    """Parameters are on the last axis. Leading axes, such as groups, broadcast."""

    values: Floats
    sd: Floats  # infinite if the parameter is undetermined
    covariance_factor: Floats  # (..., parameters, any)
    limits: Floats  # (low and high, ..., parameters)
    limit_quantiles: Floats  # the t quantile for which ``limits`` hold
    quantiles: Floats  # the t quantile of the requested level

    def select(self, indices: Sequence[int]) -> ParameterUncertainty:
        """Return the marginal uncertainty of the parameters at ``indices``."""
        axes = (-2 if name == "covariance_factor" else -1 for name in self._fields)
        return ParameterUncertainty(
            *(np.take(array, indices, axis) for array, axis in zip(self, axes, strict=True))
        )


def compute_z_value(level: float) -> float:
    """Return the standard normal quantile of a two-sided confidence level."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r:.60}.")
    return NormalDist().inv_cdf((1 + level) / 2)


@np.errstate(all="ignore")
def approximate_t_quantiles(z: Any, degrees_of_freedom: Any) -> Floats:
    """Return the t quantiles that the engine's limits use, without loading scipy."""
    df = np.asarray(degrees_of_freedom, dtype=float)
    stretched = z * (8 * df + 9) / (8 * df + 1)
    quantiles = np.sqrt((df + 1 / 12) * np.expm1(stretched**2 / (df + 19 / 12)))
    return np.where((df > 0.5) & (df < 1e7), quantiles, z)


def compute_gradient(expression: Node, names: Sequence[str], values: dict[str, Any]) -> Floats:
    """Return (..., names) partial derivatives, with the broadcast shape of ``values``."""
    gradient = np.zeros((*np.broadcast_shapes(*map(np.shape, values.values())), len(names)))
    for index, name in enumerate(names):
        gradient[..., index] = evaluate_expression(_differentiate(expression, name), values)
    return gradient


def compute_standard_error(gradient: Floats, covariance_factor: Floats) -> tuple[Floats, Floats]:
    """Return the delta method's standard error, and the function's row of the factor."""
    row = np.einsum("...p,...pq->...q", gradient, covariance_factor)
    return np.hypot.reduce(row, axis=-1, initial=0.0), row


@np.errstate(all="ignore")
def rescale_factor(covariance_factor: Floats, sd: Floats) -> Floats:
    """Return a factor with the same correlations, and ``sd`` wherever that is finite."""
    ratio = sd / np.hypot.reduce(covariance_factor, axis=-1, initial=0.0)
    return covariance_factor * np.where(np.isfinite(ratio), ratio, 1)[..., None]


@np.errstate(all="ignore")
def compute_covariance(covariance_factor: Floats, sd: Floats) -> Floats:
    """An undetermined parameter has infinite variance, and NaN covariance with free ones."""
    covariance = covariance_factor @ covariance_factor.swapaxes(-1, -2)
    is_undetermined = np.isinf(sd[..., None] * sd[..., None, :])
    return np.where(is_undetermined, np.where(np.eye(sd.shape[-1]), np.inf, np.nan), covariance)


def propagate_expression(
    expression: Node,
    names: Sequence[str],
    uncertainty: ParameterUncertainty,
    constants: dict[str, Any] | None = None,
) -> Quantity[Floats]:
    """Return the value of ``expression`` in ``names``, the parameters of ``uncertainty``."""
    indices = [index for index, name in enumerate(names) if name in expression.names]
    names, uncertainty = [names[index] for index in indices], uncertainty.select(indices)

    def bind_values(values: Floats) -> dict[str, Any]:
        return dict(zip(names, np.moveaxis(values, -1, 0), strict=True)) | (constants or {})

    def evaluate(values: Floats) -> Floats:
        return evaluate_expression(expression, bind_values(values)) + np.zeros(values.shape[:-1])

    gradient = compute_gradient(expression, names, bind_values(uncertainty.values))
    return propagate_uncertainty(evaluate, gradient, uncertainty)


@np.errstate(all="ignore")
def propagate_uncertainty(
    function: Callable[[Floats], Floats], gradient: Floats, uncertainty: ParameterUncertainty
) -> Quantity[Floats]:
    """``function`` maps (..., parameters) to (...), and has ``gradient`` at the estimate."""
    value, factor = function(uncertainty.values), uncertainty.covariance_factor
    gradient = np.where(uncertainty.sd == 0, 0, gradient)
    sd, row = compute_standard_error(gradient, factor)
    is_undetermined = (np.isinf(uncertainty.sd) & (gradient != 0)).any(axis=-1) | ~np.isfinite(sd)
    covariance = np.einsum("...pq,...q->...p", factor, row / sd[..., None])
    correlation = _replace_nonfinite(covariance / uncertainty.sd)
    correlation = np.where(abs(correlation) > 1 - 1e-12, np.sign(correlation), correlation)
    # Cochran and Cox's approximation, for curves that have different degrees of freedom.
    weights = _replace_nonfinite(gradient * uncertainty.sd / sd[..., None]) ** 2
    quantile = (weights * uncertainty.quantiles).sum(axis=-1) / weights.sum(axis=-1)
    scores = np.multiply.outer([-1, 1], correlation * _replace_nonfinite(quantile)[..., None])
    signs = np.reshape([-1, 1], (2, *[1] * np.ndim(quantile)))
    move = _build_parameter_path(uncertainty, scores)
    limits = _find_maximum(lambda fraction: signs * function(move(fraction)), signs * value)
    missing = np.where(np.isnan(value), np.nan, 0)
    low, high = signs * np.where(is_undetermined, np.inf, limits) + missing
    return Quantity(value, np.where(is_undetermined, np.inf, sd) + missing, low, high)


def _build_parameter_path(
    uncertainty: ParameterUncertainty, scores: Floats
) -> Callable[[Any], Floats]:
    """Return the parameters as a function of the fraction of ``scores`` that they have moved.

    A move of t standard errors becomes t / (1 - r + r / s), where r is t over the limit's
    quantile, and s is the limit's distance over the Wald distance. This has slope 1 at 0, passes
    through the limit, and is exact if the reciprocal is Gaussian. It acts on the logarithm of a
    parameter whose limits are closer to Wald limits on that scale.
    """
    values, sd, _, limits, quantiles, _ = uncertainty
    linear = abs(limits - values) / (quantiles * sd)
    logarithmic = abs(np.log(limits / values) * values) / (quantiles * sd)
    uses_log = abs(np.log(logarithmic)).sum(axis=0) < abs(np.log(linear)).sum(axis=0)
    lower, upper = np.where(uses_log, logarithmic, linear)
    stretch = np.where(scores < 0, lower, upper)

    def move(fraction: Any) -> Floats:
        t = scores * np.expand_dims(fraction, -1)
        ratio = abs(t) / quantiles
        step = np.where(t == 0, 0, t * sd / np.maximum(1 - ratio + ratio / stretch, 0))
        return np.where(uses_log, values * np.exp(step / values), values + step)

    return move


def _find_maximum(function: Callable[[Any], Floats], start: Floats) -> Floats:
    """Return the supremum on [0, 1] of each element of ``function``, which rises from ``start``.

    It is at 1 unless a turning point, a pole or the edge of the domain comes first.
    """

    def evaluate_with_direction(fraction: Any) -> tuple[Floats, np.ndarray]:
        value = function(fraction)
        return value, (value >= start) & (value >= function(fraction * (1 - _SLOPE_STEP)))

    end, is_monotone = evaluate_with_direction(1.0)
    best = np.fmax(start, end)
    if (is_monotone | np.isnan(start)).all():
        return best
    low, high, stages = np.zeros_like(end), np.ones_like(end), []
    for _ in range(2):
        for _ in range(_BISECTION_COUNT):
            middle = (low + high) / 2
            value, is_rising = evaluate_with_direction(middle)
            low, high = np.where(is_rising, middle, low), np.where(is_rising, high, middle)
            best = np.where(is_monotone, best, np.fmax(best, value))
        stages.append(best)
    diverges = (stages[1] - stages[0] > 0.1 * (stages[0] - start)) & (stages[0] > start)
    return np.where(diverges, np.inf, best)


def _replace_nonfinite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)
