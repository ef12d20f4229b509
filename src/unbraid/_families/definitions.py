"""The noise families. Each is one definition: its density, tails, variance and sampler."""

import math
from collections.abc import Callable
from enum import IntFlag, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from unbraid._families import skewed
from unbraid._formula.expression import Node, as_node, make_name

# What a density may depend on. `SHAPES` are unconstrained, and common to all curves.
Y, MEAN, SCALE, TRIALS = map(make_name, ("y", "mean", "scale", "trials"))
SHAPES = tuple(map(make_name, ("shape0", "shape1", "shape2")))

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_EPSILON = 1e-10  # keeps a mean inside its domain, and a shape argument positive


class Support(IntFlag):
    """Properties of a group's y that a noise model can require."""

    POSITIVE = auto()
    UNIT_INTERVAL = auto()  # strictly between 0 and 1
    COUNT = auto()  # non-negative integers
    SUCCESSES = auto()  # integers from 0 to the number of trials
    ONE_SIGN = auto()  # and 0 only by rounding
    CONTINUOUS = auto()  # rounded, if at all, to a step far below the variation of y


class Family(NamedTuple):
    """Expressions in `Y`, `MEAN`, `SCALE`, `TRIALS` and `SHAPES`.

    ``draw(rng, evaluate)`` samples y, where ``evaluate`` gives an expression's value at each row.
    """

    log_density: Node
    variance: Node
    draw: Callable[[np.random.Generator, Callable[[Node], Any]], Any]
    log_tails: tuple[Node, Node] | None  # log P(y or less), log P(y or more)
    # The Fisher information in the mean. None stands for the observed information.
    mean_information: Node | None
    support: Support = Support(0)
    support_text: str = "any number"
    mean_limits: tuple[Node, Node | None] | None = None  # the mean is clipped to these
    shapes: tuple[tuple[str, Node], ...] = ()  # as reported, by name
    shape_priors: tuple[tuple[float, float], ...] = ()  # Gaussian: mean and standard deviation

    @property
    def has_scale(self) -> bool:
        return "scale" in self.log_density.names

    @property
    def is_location_scale(self) -> bool:
        """Whether the scale is in the units of y."""
        return self.mean_limits is None

    @property
    def is_discrete(self) -> bool:
        return bool(self.support & (Support.COUNT | Support.SUCCESSES))


def _log(value: Node) -> Node:
    return value.apply("log")


def _log_gamma(value: Node) -> Node:
    return value.apply("log_gamma")


def _log_beta_tails(a: Node, b: Node, x: Node) -> tuple[Node, Node]:
    return _log(a.apply("betainc", b, x)), _log(b.apply("betainc", a, 1 - x))


def _define_gaussian() -> Family:
    z = (Y - MEAN) / SCALE
    return Family(
        log_density=-0.5 * z**2 - _log(SCALE) - _LOG_SQRT_TWO_PI,
        variance=SCALE**2,
        draw=lambda rng, at: rng.normal(at(MEAN), at(SCALE)),
        log_tails=(z.apply("log_ndtr"), (-z).apply("log_ndtr")),
        mean_information=SCALE**-2,
    )


def _define_student_t() -> Family:
    """``variance`` is the squared scale, since the variance itself can be infinite."""
    z, df = (Y - MEAN) / SCALE, 1 + SHAPES[0].apply("exp")
    constant = _log_gamma((df + 1) / 2) - _log_gamma(df / 2) - _log(math.pi * df) / 2
    return Family(
        log_density=constant - _log(SCALE) - (df + 1) / 2 * _log(1 + z**2 / df),
        variance=SCALE**2,
        draw=lambda rng, at: at(MEAN) + at(SCALE) * rng.standard_t(at(df)),
        log_tails=_log_beta_tails(df / 2, df / 2, (1 + z / (df + z**2).apply("sqrt")) / 2),
        mean_information=(df + 1) / (df + 3) * SCALE**-2,
        shapes=(("degrees_of_freedom", df),),
        shape_priors=((1.4, 0.8),),
    )


def _define_skewed() -> Family:
    tilt, width = SHAPES[0].apply("tanh"), SHAPES[1].apply("exp")
    return Family(
        log_density=skewed.build_log_density((Y - MEAN) / SCALE, tilt, width) - _log(SCALE),
        variance=SCALE**2,
        draw=lambda rng, at: (
            at(MEAN) + at(SCALE) * skewed.draw_standardized(rng, at(tilt), at(width))
        ),
        log_tails=None,
        mean_information=None,
        shapes=skewed.build_shape_moments(tilt, width),
        shape_priors=((0.0, 0.6), (0.7, 0.5)),
    )


def _define_lognormal() -> Family:
    """`MEAN` is the median, and `SCALE` the standard deviation of log y."""
    z = (_log(Y) - _log(MEAN)) / SCALE
    return Family(
        log_density=-0.5 * z**2 - _log(SCALE) - _log(Y) - _LOG_SQRT_TWO_PI,
        variance=MEAN**2 * (SCALE**2).apply("exp") * ((SCALE**2).apply("exp") - 1),
        draw=lambda rng, at: at(MEAN) * rng.lognormal(0, at(SCALE)),
        log_tails=(z.apply("log_ndtr"), (-z).apply("log_ndtr")),
        mean_information=(MEAN * SCALE) ** -2,
        support=Support.POSITIVE,
        support_text="above 0",
        mean_limits=(_EPSILON * Y, None),
    )


def _define_gamma() -> Family:
    """`SCALE` is the coefficient of variation."""
    shape, ratio = SCALE**-2, Y / MEAN
    lower, upper = (_log(shape.apply(op, shape * ratio)) for op in ("gammainc", "gammaincc"))
    return Family(
        log_density=shape * (_log(ratio) - ratio + _log(shape)) - _log_gamma(shape) - _log(Y),
        variance=(MEAN * SCALE) ** 2,
        draw=lambda rng, at: rng.gamma(at(shape), at(MEAN / shape)),
        log_tails=(lower, upper),
        mean_information=(MEAN * SCALE) ** -2,
        support=Support.POSITIVE,
        support_text="above 0",
        mean_limits=(_EPSILON * Y, None),
    )


def _define_beta() -> Family:
    """The concentration is `SCALE` to the power -2."""
    concentration = SCALE**-2
    a, b = MEAN * concentration, (1 - MEAN) * concentration
    log_beta = _log_gamma(a) + _log_gamma(b) - _log_gamma(concentration)
    return Family(
        log_density=(a - 1) * _log(Y) + (b - 1) * _log(1 - Y) - log_beta,
        variance=MEAN * (1 - MEAN) / (1 + concentration),
        draw=lambda rng, at: rng.beta(at(a), at(b)),
        log_tails=_log_beta_tails(a, b, Y),
        mean_information=concentration**2 * (a.apply("trigamma") + b.apply("trigamma")),
        support=Support.UNIT_INTERVAL,
        support_text="strictly between 0 and 1",
        mean_limits=(as_node(_EPSILON), as_node(1 - _EPSILON)),
    )


def _define_poisson() -> Family:
    return Family(
        log_density=Y * _log(MEAN) - MEAN - _log_gamma(Y + 1),
        variance=MEAN,
        draw=lambda rng, at: rng.poisson(at(MEAN)),
        log_tails=(
            _log((Y + 1).apply("gammaincc", MEAN)),
            _log((Y + _EPSILON).apply("gammainc", MEAN)),
        ),
        mean_information=1 / MEAN,
        support=Support.COUNT,
        support_text="a non-negative integer",
        mean_limits=(as_node(_EPSILON), None),
    )


def _define_negative_binomial() -> Family:
    """The size is `SCALE` to the power -2."""
    size, variance = SCALE**-2, MEAN + (MEAN * SCALE) ** 2
    p = size / (size + MEAN)
    coefficient = _log_gamma(Y + size) - _log_gamma(size) - _log_gamma(Y + 1)
    return Family(
        log_density=coefficient + size * _log(p) + Y * _log(MEAN / (size + MEAN)),
        variance=variance,
        draw=lambda rng, at: rng.poisson(rng.gamma(at(size), at(MEAN / size))),
        log_tails=(_log_beta_tails(size, Y + 1, p)[0], _log_beta_tails(size, Y + _EPSILON, p)[1]),
        mean_information=1 / variance,
        support=Support.COUNT,
        support_text="a non-negative integer",
        mean_limits=(as_node(_EPSILON), None),
    )


def _define_binomial() -> Family:
    """`Y` is the proportion of successes, so that it is on the scale of the curve."""
    successes, failures = Y * TRIALS, (1 - Y) * TRIALS
    coefficient = _log_gamma(TRIALS + 1) - _log_gamma(successes + 1) - _log_gamma(failures + 1)
    return Family(
        log_density=coefficient + successes * _log(MEAN) + failures * _log(1 - MEAN),
        variance=MEAN * (1 - MEAN) / TRIALS,
        draw=lambda rng, at: rng.binomial(at(TRIALS).astype(int), at(MEAN)) / at(TRIALS),
        log_tails=(
            _log_beta_tails(successes + 1, failures + _EPSILON, MEAN)[1],
            _log_beta_tails(successes + _EPSILON, failures + 1, MEAN)[0],
        ),
        mean_information=TRIALS / (MEAN * (1 - MEAN)),
        support=Support.SUCCESSES,
        support_text="an integer from 0 to trials",
        mean_limits=(as_node(_EPSILON), as_node(1 - _EPSILON)),
    )


# Automatic selection tries the families in this order.
DEFINITIONS = {
    "gaussian": _define_gaussian,
    "binomial": _define_binomial,
    "poisson": _define_poisson,
    "negative_binomial": _define_negative_binomial,
    "gamma": _define_gamma,
    "lognormal": _define_lognormal,
    "student_t": _define_student_t,
    "skewed": _define_skewed,
    "beta": _define_beta,
}


@cache
def get_family(name: str) -> Family:
    return DEFINITIONS[name]()
