"""A Python function ``f(x, a, b, ...)`` as formula text: traced if possible, else called back."""

import hashlib
import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from unbraid._core.errors import InputError
from unbraid._formula.expression import evaluate_expression
from unbraid._formula.parse import CallbackText, parse_formula
from unbraid._formula.tracing import trace_function

_PROBE_COUNT = 3  # vectors of parameters at which a trace is compared with its function


@dataclass(frozen=True)
class TranslatedFunction:
    """What `Curve` takes from a function. It is hashable, so it can be a cache key."""

    formula: str
    start: tuple[tuple[str, float], ...]  # the defaults of the arguments


def translate_function(function: Callable[..., Any]) -> TranslatedFunction:
    """The function is traced on every call, because the globals that it reads may change."""
    is_plain = isinstance(function, FunctionType)  # Other callables may be unhashable.
    call = _call_cached if is_plain else lambda compute, _, *args: compute(*args)
    version = repr(getattr(function, "__defaults__", None))
    name, names, start = call(_read_signature, version, function)
    header = f"{name}({', '.join(names)}) = "
    body = trace_function(function, name, names)
    if body is not None and call(_matches_trace, version, function, header + body):
        return TranslatedFunction(header + body, start)
    text = f"{header}<Python function {_compute_digest(function)}>"
    return TranslatedFunction(CallbackText(text, function), start)


@lru_cache(maxsize=256)
def _call_cached(compute: Callable[..., Any], version: str, *args: Any) -> Any:
    return compute(*args)


def _read_signature(function: Callable[..., Any]) -> tuple[str, list[str], Any]:
    """The name, the positional arguments with the first renamed to x, and their defaults."""
    name = getattr(getattr(function, "func", function), "__name__", "")
    name = name if name.isidentifier() else "curve"
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except TypeError, ValueError:
        arguments = []
    positional = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2 or any(a.kind is a.VAR_POSITIONAL for a in arguments):
        raise InputError(
            f"The function {name} must have the signature f(x, a, b, ...), with one named "
            "argument for each parameter. Wrap it in such a function."
        )
    if "x" in [argument.name for argument in positional[1:]]:
        raise InputError(f"x must be the first argument of the function {name}. Rename or move it.")
    start = tuple((a.name, a.default) for a in positional[1:] if a.default is not a.empty)
    for argument, default in start:
        if not isinstance(default, Real):
            raise InputError(
                f"The argument {argument} of the function {name} is a parameter, but its default "
                f"is {default!r:.40}. Give it a number, or make it keyword-only."
            )
    return name, ["x", *(argument.name for argument in positional[1:])], start


def _matches_trace(function: Callable[..., Any], formula: str) -> bool:
    """A function can behave differently on symbols, for example through isinstance."""
    rng = np.random.default_rng(0)
    x = np.sort(np.r_[rng.uniform(-2, 2, 12), 10 ** rng.uniform(-3, 4, 12)])
    try:
        parsed = parse_formula(formula)
        for values in rng.uniform(0.3, 1.7, (_PROBE_COUNT, len(parsed.names) - 1)):
            arguments = dict(zip(parsed.names, [x, *values], strict=True))
            expected = evaluate_expression(parsed.literal, arguments)
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                actual = function(x.copy(), *values)
                if np.any(abs(actual - expected) > 1e-9 * (abs(expected) + abs(actual)) + 1e-12):
                    return False
    except Exception:
        return False
    return True


def _compute_digest(function: Callable[..., Any]) -> str:
    """Distinguishes functions of one name in a ledger. It is the same in every process."""
    bound: Any = (function.args, function.keywords) if isinstance(function, partial) else ()
    inner = function.func if isinstance(function, partial) else function
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    closure = [cell.cell_contents for cell in getattr(inner, "__closure__", None) or ()]
    numbers = [value for value in closure if isinstance(value, int | float | str)]
    text = re.sub(r" at 0x\w+", "", repr([_describe_code(code), bound, numbers]))
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _describe_code(code: Any) -> Any:
    if not isinstance(code, CodeType):
        return sorted(map(repr, code)) if isinstance(code, frozenset) else code
    return code.co_code, code.co_names, [_describe_code(value) for value in code.co_consts]
