"""Removable singularities, such as that of sin(x)/x at 0, replaced by their limits."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._formula.expression import (
    ONE,
    ZERO,
    Node,
    apply_operation,
    differentiate,
    evaluate_expression,
    evaluate_parts,
    is_affine,
    make_name,
    make_number,
    substitute_nodes,
)
from unbraid._formula.probes import draw_probe

# Distances from a singularity: one that is small, and two at which a limit must be reached.
_NEAR, _INFINITESIMAL, _CLOSEST = 1e-3, 1e-40, 1e-50
_MAX_ZERO_ORDER = 6  # derivatives taken in L'Hôpital's rule
_MAX_DERIVATIVE_SIZE = 5000  # nodes
_ROUNDING = 1e-13


class _Point(NamedTuple):
    """Where ``part``, which is affine in ``variable``, equals ``value``."""

    variable: str
    part: Node
    value: float = 0.0

    def substitute(self, root: Node, distance: float = 0.0) -> Node:
        name = make_name(self.variable)
        intercept = substitute_nodes(self.part, {name: ZERO})
        location = (self.value - intercept) / differentiate(self.part, self.variable)
        replacements = {name: location, self.part: make_number(self.value + distance)}
        return substitute_nodes(root, replacements)

    def evaluate(self, root: Node, probe: dict[str, Floats], distance: float = 0.0) -> Any:
        """The value of every part of ``root``, without the simplifications of `substitute`."""
        location = evaluate_expression(self.substitute(make_name(self.variable)), probe)
        values = probe | {self.variable: location}
        return evaluate_parts(root, values, {self.part: self.value + distance})


@lru_cache(maxsize=512)
@np.errstate(all="ignore")
def remove_singularities(root: Node, variables: tuple[str, ...]) -> Node:
    """The expression with its finite limit wherever it has the form 0/0, 0*inf or inf - inf.

    The candidates are the zeros of affine parts of denominators and of logarithms.
    """
    points = list(dict.fromkeys(_find_candidates(root, variables)))
    if not points:
        return root
    probe = _add_negative_values(draw_probe(root))
    limits: dict[Node, list[tuple[_Point, Node]]] = {}
    for point in points:
        for node, limit in _find_limits(root, point, probe):
            limits.setdefault(node, []).append((point, limit))
    rebuilt: dict[Node, Node] = {}
    for node in root.parts if limits else ():
        result = (
            apply_operation(node.op, *map(rebuilt.__getitem__, node.args)) if node.args else node
        )
        for point, limit in limits.get(node, ()):
            result = (point.part - point.value).apply("abs").apply("select", result, limit)
        rebuilt[node] = result
    return rebuilt.get(root, root)


def _add_negative_values(probe: dict[str, Floats]) -> dict[str, Floats]:
    """The sign of an exponent decides whether a power is 0 or infinite."""
    rng = np.random.default_rng(0)
    return {name: np.r_[v, v * rng.choice([-1, 1], len(v))] for name, v in probe.items()}


def _find_candidates(root: Node, variables: tuple[str, ...]) -> Iterator[_Point]:
    arguments = [node.args[-(node.op == "div")] for node in root.parts if _can_diverge(node)]
    for part in dict.fromkeys(part for argument in arguments for part in argument.parts):
        if part.op in ("name", "add", "log"):
            affine = part.args[0] if part.op == "log" else part
            for variable in sorted(affine.names.intersection(variables)):
                if is_affine(affine, frozenset([variable])):
                    yield _Point(variable, affine, float(part.op == "log"))


def _can_diverge(node: Node) -> bool:
    if node.op == "pow":
        return node.args[1].op != "number" or node.args[1].value < 0
    return node.op in ("div", "log")


def _find_limits(
    root: Node, point: _Point, probe: dict[str, Floats]
) -> Iterator[tuple[Node, Node]]:
    """The innermost parts that are indeterminate at the point and have a finite limit there."""
    values = point.evaluate(root, probe)
    if not np.isnan(values[root]).any():
        return
    unresolved: dict[Node, Any] = {}  # for each probe value
    for node in root.parts:
        is_new = np.isnan(values[node]) & (node.op in ("add", "mul", "div"))
        inherited: Any = False
        for arg in node.args:
            is_new = is_new & ~np.isnan(values[arg])
            inherited = inherited | unresolved[arg]
        unresolved[node] = is_new | inherited
        if np.any(unresolved[node]) and (
            limit := _find_limit(node, point, probe, unresolved[node])
        ):
            unresolved[node] = False
            yield node, limit


def _find_limit(node: Node, point: _Point, probe: dict[str, Floats], mask: Any) -> Node | None:
    """The value at an infinitesimal distance, unless cancellation makes that inaccurate."""
    parts = point.evaluate(node, probe, _INFINITESIMAL)
    if any(_has_cancelled(part, parts) for part in node.parts if part is not point.part):
        return _apply_lhopital(node, point, probe)
    (right, converges_right), (left, converges_left) = (
        _approach_point(node, point, probe, side) for side in (1, -1)
    )
    has_jump = converges_left & ~np.isclose(left, right, 1e-6, 1e-20)
    is_removable = np.any(mask & converges_right & ~has_jump)
    return point.substitute(node, _INFINITESIMAL) if is_removable else None


def _approach_point(
    node: Node, point: _Point, probe: dict[str, Floats], side: int
) -> tuple[Any, Any]:
    """The one-sided limit for each probe value, and whether there is one."""
    near, value, closest = (
        point.evaluate(node, probe, side * distance)[node]
        for distance in (_NEAR, _INFINITESIMAL, _CLOSEST)
    )
    tolerance = 1e-6 * abs(near - value) + _ROUNDING * abs(value)
    return value, np.isfinite(value) & (abs(closest - value) <= tolerance)


def _has_cancelled(node: Node, values: dict[Node, Any]) -> bool:
    """Whether a value is zero only through rounding."""
    if node.op not in ("add", "log", "sin", "cos"):
        return False
    size = abs(values[node.args[0]])
    return bool(np.any((abs(values[node]) <= _ROUNDING * size) & (size > 0) & (size < math.inf)))


def _apply_lhopital(node: Node, point: _Point, probe: dict[str, Floats]) -> Node | None:
    numerator, denominator = _as_fraction(node)
    for _ in range(_MAX_ZERO_ORDER):
        is_zero = [_is_vanishing(side, point, probe) for side in (numerator, denominator)]
        if not is_zero[1]:
            limit = point.substitute(numerator) / point.substitute(denominator)
            return limit if np.isfinite(evaluate_expression(limit, probe)).any() else None
        if not is_zero[0] or len(numerator.parts) + len(denominator.parts) > _MAX_DERIVATIVE_SIZE:
            break
        numerator, denominator = (
            differentiate(e, point.variable) for e in (numerator, denominator)
        )
        if _has_jump(numerator, point, probe) != _has_jump(denominator, point, probe):
            break
    return None


def _has_jump(root: Node, point: _Point, probe: dict[str, Floats]) -> bool:
    steps = [part.args[0] for part in root.parts if part.op in ("step", "select")]
    return any(_is_vanishing(argument, point, probe) for argument in steps)


def _is_vanishing(root: Node, point: _Point, probe: dict[str, Floats]) -> bool:
    """Whether it is zero, or a rounding error compared with its terms."""
    values = point.evaluate(root, probe)
    sizes: dict[Node, Any] = {}
    for node in root.parts:
        args = [sizes[arg] for arg in node.args]
        if node.op in ("add", "mul") and node is not point.part:
            sizes[node] = args[0] + args[1] if node.op == "add" else args[0] * args[1]
        else:
            sizes[node] = abs(values[node]) + (args[0] if node.op in ("sin", "cos") else 0)
    is_zero = abs(values[root]) <= _ROUNDING * sizes[root]
    return bool(np.any(is_zero) and np.all(is_zero | np.isnan(values[root])))


def _as_fraction(root: Node) -> tuple[Node, Node]:
    """A numerator and a denominator, with no division outside the arguments of functions."""
    fractions: dict[Node, tuple[Node, Node]] = {}
    for node in root.parts:
        fractions[node] = node, ONE
        if node.op in ("add", "mul", "div", "pow"):
            (a, b), (c, d) = fractions[node.args[0]], fractions[node.args[1]]
            if node.op != "pow":
                sides = {
                    "add": (a * d + c * b, b * d),
                    "mul": (a * c, b * d),
                    "div": (a * d, b * c),
                }
                fractions[node] = sides[node.op]
            elif c.op == "number" and c.value.is_integer():
                fractions[node] = (a**c, b**c) if c.value > 0 else (b**-c, a**-c)
    return fractions[root]
