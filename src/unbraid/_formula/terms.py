"""The additive terms of a formula, with the area and the width of those that are peaks."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from unbraid._formula.builtin_curves import BUILTIN_CURVES
from unbraid._formula.expression import (
    ZERO,
    Node,
    differentiate,
    get_terms,
    make_name,
    substitute_nodes,
)
from unbraid._formula.parse import parse_formula

PEAK_CURVES = ("peak", "lorentzian", "voigt")
_GAUSSIAN_FWHM = 2 * math.sqrt(2 * math.log(2))  # in standard deviations


class Term(NamedTuple):
    """``area`` and ``fwhm`` are expressions in the parameters, or None if it is not a peak."""

    name: str
    expression: Node
    area: Node | None = None
    fwhm: Node | None = None


@lru_cache(maxsize=256, typed=True)
def find_terms(formula: str, variables: tuple[str, ...] = ("x",)) -> tuple[Term, ...]:
    """The terms that depend on a variable. Those that `sum_curves` numbered alike are one term."""
    groups: dict[str, Node] = {}
    for position, term in enumerate(get_terms(parse_formula(formula).expression), 1):
        if not term.names.isdisjoint(variables):
            numbers = {_get_number(name) for name in term.names.difference(variables)}
            key = numbers.pop() if len(numbers) == 1 else ""
            key = key or f"#{position}"
            groups[key] = groups.get(key, ZERO) + term
    return tuple(
        _match_peak(term, key if key.isdigit() else "") or Term(f"term{position}", term)
        for position, (key, term) in enumerate(groups.items(), 1)
    )


def _get_number(name: str) -> str:
    """The suffix from `sum_curves`. The coefficients c1, c2, ... of a polynomial have none."""
    match = re.fullmatch(r"(?!c\d+$).*?(\d+)", name)
    return match[1] if match else ""


def _match_peak(term: Node, suffix: str) -> Term | None:
    for kind in PEAK_CURVES:
        template = get_terms(parse_formula(BUILTIN_CURVES[kind]).literal)[0]
        names = {name: make_name(name + suffix) for name in template.names - {"x"}}
        if substitute_nodes(template, {make_name(n): names[n] for n in names}) is term:
            return Term(kind + suffix, term, *_measure_peak(kind, names))
    return None


def _measure_peak(kind: str, names: dict[str, Node]) -> tuple[Node, Node]:
    if kind == "voigt":
        return names["area"], _build_voigt_fwhm(names["sigma"], names["gamma"])
    width = names["width"].apply("abs")
    if kind == "peak":
        return math.sqrt(2 * math.pi) * names["height"] * width, _GAUSSIAN_FWHM * width
    return math.pi * names["height"] * width, 2 * width


def _build_voigt_fwhm(sigma: Node, gamma: Node) -> Node:
    """The usual approximation, which is within 0.03%, refined by one Newton step."""
    x, gaussian = make_name("x"), _GAUSSIAN_FWHM / 2 * sigma
    half_width = 0.5346 * gamma + (0.2166 * gamma * gamma + gaussian * gaussian).apply("sqrt")
    excess = x.apply("voigt", sigma, gamma) - ZERO.apply("voigt", sigma, gamma) / 2
    return 2 * substitute_nodes(x - excess / differentiate(excess, "x"), {x: half_width})
