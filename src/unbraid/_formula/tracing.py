"""Translating a Python function to formula text, by calling it with symbolic arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_FORMULA_LENGTH
from unbraid._formula.functions import FUNCTIONS

_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)  # precedence
# For each ufunc: the template, its precedence, and the lowest that needs no parentheses, by input.
_OPERATORS = {
    "add": ("{} + {}", _SUM, (_SUM, _PRODUCT)),
    "subtract": ("{} - {}", _SUM, (_SUM, _PRODUCT)),
    "multiply": ("{}*{}", _PRODUCT, (_PRODUCT, _POWER)),
    "divide": ("{}/{}", _PRODUCT, (_PRODUCT, _POWER)),
    "power": ("{}**{}", _POWER, (_ATOM, _POWER)),
    "negative": ("-{}", _SIGN, (_POWER,)),
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_ALIASES = {
    "absolute": "abs",
    "fabs": "abs",
    "minimum": "min",
    "maximum": "max",
    "float_power": "power",
    "voigt_profile": "voigt",
}


class _UntraceableError(BaseException):
    """It is not an Exception, so that the traced function's own handlers let it pass."""


def _raise_untraceable(*_: Any, **__: Any) -> NoReturn:
    raise _UntraceableError


@dataclass(frozen=True, eq=False)
class _Symbol(NDArrayOperatorsMixin):
    text: str
    precedence: int = _ATOM
    uses_x: bool = False
    uses_array: bool = False  # whether it depends on a constant array, which has no text
    is_boolean: bool = False
    comparison: str = ""  # if the value is that of one comparison

    __array__ = __bool__ = __float__ = __int__ = __len__ = __iter__ = __getitem__ = (
        _raise_untraceable
    )

    @property
    def real(self) -> _Symbol:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = ()) -> _Symbol:
        # `a += b` passes out=(a,) and rebinds a. An alias of a would not see the change, which
        # the comparison with the function detects.
        if method != "__call__" or not all(isinstance(target, _Symbol) for target in out):
            _raise_untraceable()
        return _apply_function(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> _Symbol:
        if function.__name__ not in _COMPOSITIONS or kwargs.keys() - {"dtype"}:
            _raise_untraceable()
        return _as_symbol(_COMPOSITIONS[function.__name__](*args))


def trace_function(function: Callable[..., Any], name: str, arguments: Sequence[str]) -> str | None:
    """The function's value as formula text, or None if it uses anything that formulas lack."""
    symbols = [_Symbol(text, uses_x=index == 0) for index, text in enumerate(arguments)]
    try:
        result = _as_symbol(function(*symbols))
        if result.uses_array:
            raise _ArrayError
    except _ArrayError:
        raise InputError(
            f"The function {name} combines x with an array of its own, but a fit reorders the "
            "rows. Make that array an argument, and pass x as a mapping with a column of its name."
        ) from None
    except _UntraceableError, Exception:  # A real fault is raised again when it is called back.
        return None
    return result.text


class _ArrayError(BaseException):
    pass


def _as_symbol(value: Any) -> _Symbol:
    if isinstance(value, np.ndarray | np.generic):
        if value.size != 1:
            return _Symbol("0", uses_array=True)
        value = value.item()
    if isinstance(value, _Symbol):
        return value
    if not isinstance(value, Real) or not math.isfinite(value):
        _raise_untraceable()
    text = repr(float(value)).removesuffix(".0")
    return _Symbol(text, _SIGN if text[0] == "-" else _ATOM)


def _combine_operands(
    text: str, precedence: int, inputs: Sequence[_Symbol], **fields: Any
) -> _Symbol:
    uses_x, uses_array = any(s.uses_x for s in inputs), any(s.uses_array for s in inputs)
    if uses_x and uses_array:
        raise _ArrayError
    if len(text) > MAX_FORMULA_LENGTH:
        _raise_untraceable()
    return _Symbol(text, precedence, uses_x, uses_array, **fields)


def _apply_function(name: str, *values: Any) -> _Symbol:
    name, inputs = _ALIASES.get(name, name), [_as_symbol(value) for value in values]
    if name in _OPERATORS:
        template, precedence, minimums = _OPERATORS[name]
        pairs = zip(inputs, minimums, strict=True)
        texts = [s.text if s.precedence >= minimum else f"({s.text})" for s, minimum in pairs]
        return _combine_operands(template.format(*texts), precedence, inputs)
    if name in _COMPARISONS:
        comparison = f"{inputs[0].text} {_COMPARISONS[name]} {inputs[1].text}"
        text = f"where({comparison}, 1, 0)"
        return _combine_operands(text, _ATOM, inputs, is_boolean=True, comparison=comparison)
    if name in FUNCTIONS:
        return _combine_operands(f"{name}({', '.join(s.text for s in inputs)})", _ATOM, inputs)
    if name not in _COMPOSITIONS:
        _raise_untraceable()
    return _COMPOSITIONS[name](*inputs)


def _trace_where(*values: Any) -> _Symbol:
    condition, first, second = inputs = [_as_symbol(value) for value in values]
    comparison = condition.comparison or f"abs({condition.text}) > 0"
    return _combine_operands(f"where({comparison}, {first.text}, {second.text})", _ATOM, inputs)


def _wrap_logic(compute: Callable[..., _Symbol]) -> Callable[..., _Symbol]:
    def apply(*inputs: _Symbol) -> _Symbol:
        if not all(symbol.is_boolean for symbol in inputs):
            _raise_untraceable()
        result = compute(*inputs)
        return _combine_operands(result.text, result.precedence, inputs, is_boolean=True)

    return apply


def _evaluate_polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    total, *rest = coefficients
    for coefficient in rest:
        total = total * x + coefficient
    return total


def _trace_clip(value: Any, low: Any, high: Any) -> Any:
    value = value if low is None else np.maximum(value, low)
    return value if high is None else np.minimum(value, high)


_COMPOSITIONS: dict[str, Callable[..., Any]] = {
    "positive": lambda u: u,
    "real": lambda u: u,
    "square": lambda u: u**2,
    "reciprocal": lambda u: 1 / u,
    "exp2": lambda u: 2**u,
    "exp10": lambda u: 10**u,
    "hypot": lambda u, v: np.sqrt(u**2 + v**2),
    "arctanh": lambda u: (np.log1p(u) - np.log1p(-u)) / 2,
    "logaddexp": lambda u, v: np.maximum(u, v) + np.log1p(np.exp(-abs(u - v))),
    "expit": lambda u: 1 / (1 + np.exp(-u)),
    "logit": lambda u: np.log(u / (1 - u)),
    "ndtr": lambda u: _apply_function("erfc", -u / math.sqrt(2)) / 2,
    "sinc": lambda u: _apply_function("sinc", math.pi * u),
    "_lambertw": lambda u, k, _: (
        _apply_function("lambertw", u) if k.text == "0" else _raise_untraceable()
    ),
    "heaviside": lambda u, at_zero: _trace_where(u > 0, 1, _trace_where(u < 0, 0, at_zero)),
    "where": _trace_where,
    "clip": _trace_clip,
    "polyval": _evaluate_polynomial,
    "zeros_like": lambda u: 0,
    "ones_like": lambda u: 1,
    "full_like": lambda u, value: value,
    **dict.fromkeys(("deg2rad", "radians"), lambda u: u * (math.pi / 180)),
    **dict.fromkeys(("bitwise_and", "logical_and"), _wrap_logic(np.multiply)),
    **dict.fromkeys(("bitwise_or", "logical_or"), _wrap_logic(np.maximum)),
    **dict.fromkeys(("invert", "logical_not"), _wrap_logic(lambda u: 1 - u)),
}
