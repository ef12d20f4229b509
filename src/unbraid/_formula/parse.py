"""The formula grammar. Text is only ever parsed, never executed."""

import difflib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NoReturn, Self

from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_FORMULA_LENGTH, MAX_FORMULA_NESTING
from unbraid._formula.builtin_curves import BUILTIN_CURVES
from unbraid._formula.expression import Node, make_call, make_name, make_number
from unbraid._formula.functions import EQUIVALENTS, FORMAT_1_FUNCTIONS, FUNCTIONS
from unbraid._formula.python_function import PythonFunction
from unbraid._formula.singularities import remove_singularities

_NAME = r"[^\W\d²³¹]\w*(?<![²³¹])"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{_NAME})|(?P<sign>\*\*|[<>]=|\S)"
)
# "y =", or a signature such as "decay(x, a, b) =".
_HEADER = re.compile(rf"\s*(?:y|({_NAME})\s*\(\s*({_NAME}(?:\s*,\s*{_NAME})*)\s*\))\s*=")
_CALLBACK_BODY = re.compile(r"\s*<Python function \w+>")
# Word processors and web pages substitute these for the ASCII operators.
_TYPESET_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "²": "^2", "³": "^3", "≤": "<=", "≥": ">="}
)
# Without "(", as in exp^x, these are a mistake more often than a parameter.
_RESERVED_NAMES = FORMAT_1_FUNCTIONS.keys() - {"min", "max"}


class CallbackText(str):
    """The text of a curve that calls a Python function, together with that function.

    Only the text is written to files. Equality includes the identity of the function.
    """

    function: Callable[..., Any]

    def __new__(cls, text: str, function: Callable[..., Any]) -> Self:
        instance = super().__new__(cls, text)
        instance.function = function
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        return CallbackText, (str(self), self.function)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) and getattr(other, "function", None) is self.function

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


@dataclass(frozen=True)
class Formula:
    literal: Node  # the expression as written
    names: tuple[str, ...]  # variables and parameters, in the signature's order or as they appear
    title: str = ""  # the name in the signature, if there is one
    format_version: int = 1  # the oldest format of the stored files that has its syntax

    @cached_property
    def expression(self) -> Node:
        """The expression, with its limits at removable singularities."""
        return remove_singularities(self.literal, self.names)

    @property
    def is_callback(self) -> bool:
        return self.literal.op == "call"


@lru_cache(maxsize=1024, typed=True)
def parse_formula(text: str) -> Formula:
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}. "
            "Shorten it."
        )
    return _Parser(text).parse()


def strip_header(text: str) -> str:
    """The right-hand side of a formula, with ASCII operators."""
    text = text.translate(_TYPESET_SIGNS)
    return text[header.end() :].strip() if (header := _HEADER.match(text)) else text.strip()


def replace_names(text: str, replacements: dict[str, str]) -> str:
    """Replace names in the text of a formula, except where they are called."""

    def replace_token(match: re.Match[str]) -> str:
        is_called = text[match.end() :].lstrip().startswith("(")
        return match[0] if is_called else replacements.get(match[0], match[0])

    return _TOKEN.sub(replace_token, text)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.body = text, strip_header(text)
        header = _HEADER.match(text)
        self.title = header[1] or "" if header else ""
        self.declared = re.findall(_NAME, header[2]) if header and self.title else []
        self.tokens = [(match.lastgroup, match[0]) for match in _TOKEN.finditer(self.body)][::-1]
        self.names = dict.fromkeys(self.declared)
        self.depth = 0
        self.format_version = 2 if self.title else 1

    def parse(self) -> Formula:
        if self.title and _CALLBACK_BODY.fullmatch(self.body):
            function = PythonFunction(self.title, getattr(self.text, "function", None))
            expression = make_call(function, *map(make_name, self.declared))
        else:
            expression = self.parse_sum()
            self.expect(None)
        if any(node.op == "number" and not math.isfinite(node.value) for node in expression.parts):
            self.fail("a constant part of it is infinite or undefined. Check its numbers")
        return Formula(expression, tuple(self.names), self.title, self.format_version)

    def parse_sum(self) -> Node:
        total = self.parse_product()
        while sign := self.accept("+", "-"):
            total = total + self.parse_product() if sign == "+" else total - self.parse_product()
        return total

    def parse_product(self) -> Node:
        total = self.parse_power()
        while sign := self.accept("*", "/"):
            total = total * self.parse_power() if sign == "*" else total / self.parse_power()
        return total

    def parse_power(self) -> Node:
        self.depth += 1
        if self.depth > MAX_FORMULA_NESTING:
            self.fail(f"it nests deeper than the limit of {MAX_FORMULA_NESTING}. Flatten it")
        if sign := self.accept("+", "-"):
            result = self.parse_power() if sign == "+" else -self.parse_power()
        else:
            result = self.parse_atom()
            if self.accept("**", "^"):
                result = result ** self.parse_power()
        self.depth -= 1
        return result

    def parse_atom(self) -> Node:
        if not self.tokens:
            self.fail("it ends where a number, a name or '(' is expected. Complete it")
        kind, token = self.tokens.pop()
        if kind == "number":
            return make_number(float(token))
        if kind == "name":
            if token in ("np", "numpy", "math", "scipy", "special") and self.accept("."):
                self.fail(f"functions have no module prefix. Remove '{token}.'")
            return self.parse_call(token) if self.accept("(") else self.parse_name(token)
        if token != "(":
            self.fail(f"found {token!r} where a number, a name or '(' is expected. Remove it")
        inner = self.parse_sum()
        self.expect(")")
        return inner

    def parse_name(self, name: str) -> Node:
        if name not in self.declared:
            if name == "pi":
                return make_number(math.pi)
            if name in _RESERVED_NAMES:
                self.fail(f"{name} is a function. Write {name}(...), or rename the parameter")
            if name in FORMAT_1_FUNCTIONS:
                self.format_version = 2
        self.names[name] = None
        return make_name(name)

    def parse_call(self, name: str) -> Node:
        if name not in FORMAT_1_FUNCTIONS:
            self.format_version = 2
        if name == "where":
            return self.parse_where()
        if name not in FUNCTIONS:
            self.fail(f"{name} is not a function. {_suggest_function(name)}")
        args = self.parse_arguments()
        build, count = FUNCTIONS[name]
        if len(args) != count and (count or len(args) < 2):
            expected = {None: "two or more arguments", 1: "one argument"}.get(count)
            self.fail(f"{name} takes {expected or f'{count} arguments'}, not {len(args)}")
        return build(*args)

    def parse_arguments(self) -> list[Node]:
        args = [self.parse_sum()]
        while self.accept(","):
            args.append(self.parse_sum())
        self.expect(")")
        return args

    def parse_where(self) -> Node:
        """Comparisons may be chained, as in where(a < x <= b, 1, 0)."""
        left, comparisons = self.parse_sum(), []
        while sign := self.accept("<", "<=", ">", ">="):
            right = self.parse_sum()
            comparisons.append((left - right if sign in (">", "<=") else right - left, sign))
            left = right
        branches = self.parse_arguments() if comparisons and self.accept(",") else []
        if len(branches) != 2:
            self.fail("where takes a comparison and two values, as in where(x < c, a, b)")
        result, otherwise = branches
        for difference, sign in reversed(comparisons):
            ordered = (otherwise, result) if "=" in sign else (result, otherwise)
            result = difference.apply("select", *ordered)
        return result

    def accept(self, *signs: str) -> str | None:
        return self.tokens.pop()[1] if self.tokens and self.tokens[-1][1] in signs else None

    def expect(self, closing: str | None) -> None:
        if not self.tokens:
            if closing:
                self.fail("a '(' is never closed. Add ')'")
            return
        kind, token = self.tokens.pop()
        if kind != "sign" or token == "(":
            self.fail(f"an operator is missing before {token!r}. To multiply, write *")
        if token[0] in "<>":
            self.fail("a comparison must be the first argument of where, as in where(x < c, a, b)")
        if token != closing:
            self.fail(f"{token!r} is unexpected. The operators are + - * / ** ^")

    def fail(self, reason: str) -> NoReturn:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        raise InputError(f"Cannot read the formula {shown!r}: {reason}.")


def _suggest_function(name: str) -> str:
    key, available = name.lower(), [*FUNCTIONS, "where"]
    if key in EQUIVALENTS:
        return f"Write {EQUIVALENTS[key]}"
    if key in BUILTIN_CURVES and key not in FUNCTIONS:
        return (
            f"It is the built-in curve {BUILTIN_CURVES[key]}. Write that out, or add built-in "
            "curves with sum_curves (--sum)"
        )
    matches = difflib.get_close_matches(key, available, n=1, cutoff=0.7)
    hint = f"Did you mean {matches[0]}?" if matches else f"To multiply, write {name}*(."
    return f"{hint} The functions are {', '.join(sorted(available))}"
