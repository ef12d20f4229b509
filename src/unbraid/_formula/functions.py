"""The functions that a formula may call, as compositions of operations."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from unbraid._formula.expression import Node, apply_operation
from unbraid._formula.splines import build_spline


class Function(NamedTuple):
    build: Callable[..., Node]
    argument_count: int | None = 1  # None for two or more


def _wrap_operation(op: str, argument_count: int = 1) -> Function:
    return Function(partial(apply_operation, op), argument_count)


def _fold_operation(op: str) -> Function:
    return Function(lambda *values: reduce(partial(apply_operation, op), values), None)


def _build_arcsin(u: Node) -> Node:
    return u.apply("arctan2", ((1 - u) * (1 + u)).apply("sqrt"))


def _build_arccos(u: Node) -> Node:
    return ((1 - u) * (1 + u)).apply("sqrt").apply("arctan2", u)


# The functions of format 1 of the stored files.
FORMAT_1_FUNCTIONS = {
    **{op: _wrap_operation(op) for op in ("exp", "log", "sqrt", "sin", "cos", "arctan", "tanh")},
    "ln": _wrap_operation("log"),
    "log10": Function(lambda u: u.apply("log") / math.log(10)),
    "tan": Function(lambda u: u.apply("sin") / u.apply("cos")),
    "abs": _wrap_operation("abs"),
    "min": _fold_operation("min"),
    "max": _fold_operation("max"),
}
FUNCTIONS = {
    **FORMAT_1_FUNCTIONS,
    **{op: _wrap_operation(op) for op in ("erf", "erfc", "erfcx", "expm1", "log1p")},
    **{op: _wrap_operation(op) for op in ("sinc", "gammaln", "lambertw")},
    "sinh": Function(lambda u: (u.apply("expm1") - (-u).apply("expm1")) / 2),
    "cosh": Function(lambda u: (u.apply("exp") + (-u).apply("exp")) / 2),
    "arcsin": Function(_build_arcsin),
    "arccos": Function(_build_arccos),
    "arctan2": _wrap_operation("arctan2", 2),
    "log2": Function(lambda u: u.apply("log") / math.log(2)),
    "sign": Function(lambda u: u.apply("step") - (-u).apply("step")),
    "spline": Function(build_spline, None),
    "voigt": _wrap_operation("voigt", 3),
    "pow": _wrap_operation("pow", 2),
    "atan": _wrap_operation("arctan"),
    "asin": Function(_build_arcsin),
    "acos": Function(_build_arccos),
}

# How to write functions that other languages have.
EQUIVALENTS = {
    "atan2": "arctan2(y, x)",
    "power": "u**v",
    "square": "u**2",
    "cbrt": "u**(1/3)",
    "hypot": "sqrt(u**2 + v**2)",
    "fabs": "abs(u)",
    "minimum": "min(u, v)",
    "maximum": "max(u, v)",
    "clip": "min(max(u, low), high)",
    "if": "where(u < v, a, b)",
    "ifelse": "where(u < v, a, b)",
    "heaviside": "where(u > 0, 1, 0)",
    "step": "where(u > 0, 1, 0)",
    "gamma": "exp(gammaln(u))",
    "lgamma": "gammaln(u)",
    "factorial": "exp(gammaln(u + 1))",
    "expit": "1/(1 + exp(-u))",
    "sigmoid": "1/(1 + exp(-u))",
    "logit": "log(u/(1 - u))",
    "pnorm": "erfc(-u/sqrt(2))/2",
    "ndtr": "erfc(-u/sqrt(2))/2",
    "cot": "1/tan(u)",
    "coth": "1/tanh(u)",
    "sec": "1/cos(u)",
    "sech": "1/cosh(u)",
    **dict.fromkeys(("arcsinh", "asinh"), "log(u + sqrt(u**2 + 1))"),
    **dict.fromkeys(("arccosh", "acosh"), "log(u + sqrt(u**2 - 1))"),
    **dict.fromkeys(("arctanh", "atanh"), "(log1p(u) - log1p(-u))/2"),
    "voigt_profile": "voigt(x, sigma, gamma)",
}
