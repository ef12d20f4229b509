"""Formulas whose form is invariant under a shift of x."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest

from unbraid._core.limits import MAX_DEGREE
from unbraid._formula.expression import (
    ONE,
    ZERO,
    Node,
    apply_operation,
    differentiate,
    evaluate_expression,
    get_terms,
    is_affine,
    make_name,
    make_number,
)
from unbraid._formula.probes import are_close, draw_probe

ORIGIN = "the origin"  # no parameter can have this name

Polynomial = list[Node]  # coefficients, lowest power first


@lru_cache(maxsize=512)
def find_shift_reparameterization(root: Node, variables: tuple[str, ...]) -> dict[str, Node] | None:
    """For a curve fitted in x - ORIGIN, the parameters that differ in x, as expressions.

    None if the formula has no such form. Each polynomial in the formula yields candidate rules,
    which are then verified numerically.
    """
    x = variables[0]
    if x not in root.names:
        return {}
    if root.op == "call":
        return None
    rules: dict[str, Node] = {}
    for polynomial, exponential in _find_polynomials(root, x):
        changes, higher_names = _compute_shift_corrections(polynomial), set(variables)
        for coefficient, change in zip(reversed(polynomial), reversed(changes), strict=True):
            absorbers = [
                p
                for p in sorted(coefficient.names - higher_names)
                if _can_absorb(coefficient, p, variables)
            ]
            if change is not ZERO and absorbers:
                rules.setdefault(
                    absorbers[0],
                    make_name(absorbers[0]) + change / differentiate(coefficient, absorbers[0]),
                )
            higher_names |= coefficient.names
        if exponential and not polynomial[0].names:
            for multiplier in _find_multipliers(root, exponential, variables)[:1]:
                rules[multiplier] = make_name(multiplier) * apply_operation("exp", changes[0])
    probe = draw_probe(root) | {ORIGIN: 0.23}
    shifted = {parameter: evaluate_expression(rule, probe) for parameter, rule in rules.items()}
    is_invariant = are_close(
        evaluate_expression(root, probe | shifted),
        evaluate_expression(root, probe | {x: probe[x] - 0.23}),
    )
    return (
        rules
        if is_invariant and not any(rule.names & set(variables) for rule in rules.values())
        else None
    )


def _find_polynomials(root: Node, x: str) -> Iterator[tuple[Polynomial, Node | None]]:
    """The polynomial part of each maximal sum, and the exponential that holds it, if any."""
    polynomials: dict[Node, Polynomial | None] = {}
    for node in root.parts:
        polynomials[node] = _as_polynomial(node, x, [polynomials[arg] for arg in node.args])
    pending: dict[Node, Node | None] = {root: None}
    for part in reversed(root.parts):
        if part not in pending:
            continue
        total: Polynomial = [ZERO]
        for term in get_terms(part):
            if polynomial := polynomials[term]:
                total = _add_polynomials(total, polynomial)
            else:
                pending |= dict.fromkeys(term.args, term if term.op == "exp" else None)
        if len(total) > 1:
            yield total, pending[part]


def _as_polynomial(node: Node, x: str, args: list[Polynomial | None]) -> Polynomial | None:
    if x not in node.names:
        return [node]
    if node.op == "name":
        return [ZERO, ONE]
    first, last = args[0], args[-1]
    if first is None or last is None:
        return None
    if node.op == "add":
        return _add_polynomials(first, last)
    if node.op == "mul" and len(first) + len(last) <= MAX_DEGREE + 2:
        return _multiply_polynomials(first, last)
    if node.op == "div" and len(last) == 1:
        return [coefficient / last[0] for coefficient in first]
    exponent = node.args[-1].value
    if node.op == "pow" and exponent in range(1, MAX_DEGREE // max(len(first) - 1, 1) + 1):
        power = first
        for _ in range(int(exponent) - 1):
            power = _multiply_polynomials(power, first)
        return power
    return None


def _add_polynomials(first: Polynomial, second: Polynomial) -> Polynomial:
    return [a + b for a, b in zip_longest(first, second, fillvalue=ZERO)]


def _multiply_polynomials(first: Polynomial, second: Polynomial) -> Polynomial:
    product = [ZERO] * (len(first) + len(second) - 1)
    for i, a in enumerate(first):
        for j, b in enumerate(second if a is not ZERO else []):
            product[i + j] += a * b
    return product


def _can_absorb(coefficient: Node, parameter: str, variables: tuple[str, ...]) -> bool:
    return is_affine(coefficient, frozenset([parameter])) and not (
        differentiate(coefficient, parameter).names & set(variables)
    )


def _compute_shift_corrections(polynomial: Polynomial) -> Polynomial:
    """What each coefficient of a polynomial in x - ORIGIN gains when it is written in x."""
    changes = [ZERO] * len(polynomial)
    for high, coefficient in enumerate(polynomial):
        for low in range(high):
            offset_power = (-make_name(ORIGIN)) ** make_number(high - low)
            changes[low] += make_number(math.comb(high, low)) * coefficient * offset_power
    return changes


def _find_multipliers(root: Node, exponential: Node, variables: tuple[str, ...]) -> list[str]:
    """Parameters that multiply the exponential, the nearest first."""
    products = [node for node in root.parts if exponential in node.parts and node.op != "add"]
    return [
        parameter
        for node in products
        for parameter in sorted(node.names - exponential.names - set(variables))
        if is_affine(node, frozenset([parameter]))
    ]
