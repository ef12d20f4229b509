"""The distribution behind ``family="skewed"``: an exponentially tilted Champernowne distribution.

Its density is proportional to exp(tilt*u)/(cosh(u) + cosh(width)), for -1 < tilt < 1. That is the
sum of a logistic and a uniform variable on [-width, width], each tilted. It is smooth and
log-concave, and its limits include the uniform and the exponential distribution. Because it is an
exponential family in the tilt, its fitted mean is the sample mean even where it is misspecified.
"""

import math
from typing import Any

import numpy as np

from unbraid._formula.expression import (
    Node,
    differentiate,
    evaluate_expression,
    make_name,
    substitute_nodes,
)

_TILT, _WIDTH = make_name("tilt"), make_name("width")
# Taylor coefficients of log(sinh(t)/t) in t², highest power first, and their range of use.
_SERIES = (-691 / 3831077250, 1 / 467775, -1 / 37800, 1 / 2835, -1 / 180, 1 / 6)
_SERIES_LIMIT = 0.2


def build_log_density(z: Node, tilt: Node, width: Node) -> Node:
    """Of the variable z with mean 0 and variance 1."""
    log_normalizer, mean, variance = _build_cumulants(tilt, width, 3)
    u = mean + variance.apply("sqrt") * z
    constant = _log_sinhc(width) - log_normalizer + variance.apply("log") / 2
    left, right = (((u + edge) / 2).apply("log_two_cosh") for edge in (width, -width))
    return constant + tilt * u - left - right


def build_shape_moments(tilt: Node, width: Node) -> tuple[tuple[str, Node], ...]:
    *_, variance, third, fourth = _build_cumulants(tilt, width, 5)
    return ("skewness", third / variance**1.5), ("excess_kurtosis", fourth / variance**2)


def draw_standardized(rng: np.random.Generator, tilt: Any, width: Any) -> Any:
    logistic = np.log(rng.gamma(1 + tilt) / rng.gamma(1 - tilt))
    rate, fraction = np.maximum(abs(tilt), 1e-12), rng.random(np.shape(tilt))
    uniform = np.copysign(1, tilt) * (
        width + np.log1p(fraction * np.expm1(-2 * rate * width)) / rate
    )
    _, mean, variance = (
        evaluate_expression(cumulant, {"tilt": tilt, "width": width})
        for cumulant in _build_cumulants(_TILT, _WIDTH, 3)
    )
    return (logistic + uniform - mean) / np.sqrt(variance)


def _build_cumulants(tilt: Node, width: Node, count: int) -> list[Node]:
    """The cumulant generating function at the tilt, and its derivatives."""
    angle = math.pi * _TILT
    closed_form = (angle.apply("sin") / angle).apply("log")
    log_sinc = (angle**2 - _SERIES_LIMIT**2).apply("select", closed_form, _sum_series(-(angle**2)))
    cumulants = [_log_sinhc(_TILT * _WIDTH) - log_sinc]
    while len(cumulants) < count:
        cumulants.append(differentiate(cumulants[-1], "tilt"))
    return [substitute_nodes(cumulant, {_TILT: tilt, _WIDTH: width}) for cumulant in cumulants]


def _sum_series(square: Node) -> Node:
    total = 0 * square
    for coefficient in _SERIES:
        total = (total + coefficient) * square
    return total


def _log_sinhc(t: Node) -> Node:
    size = t.apply("abs")
    closed_form = size + ((1 - (-2 * size).apply("exp")) / (2 * size)).apply("log")
    return (size - _SERIES_LIMIT).apply("select", closed_form, _sum_series(t**2))
