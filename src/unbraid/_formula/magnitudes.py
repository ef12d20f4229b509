"""Dimensional analysis: the order of magnitude at which each parameter affects the curve."""

import math

import numpy as np

from unbraid._core.columns import Floats
from unbraid._formula.expression import ZERO, Node
from unbraid._formula.operations import OPERATIONS, Magnitude

# Over the data, the argument of a function such as exp typically changes by about this much.
_TYPICAL_ARGUMENT = 3.0


def estimate_magnitudes(
    root: Node, parameters: tuple[str, ...], variables: tuple[str, ...]
) -> dict[str, tuple[float, ...]]:
    """The log of each parameter's size, as weights on the logs of (each variable's, y's, e).

    The terms of a sum should be alike in size, an argument should be near 1, and the whole should
    be the size of y. These constraints are linear in the logs, and are solved by least squares.
    """
    names = [*parameters, *variables]
    *units, y, constant = np.eye(len(names) + 2)
    sizes: dict[Node, Floats] = {}
    constraints: list[Floats] = []
    for node in root.parts:
        if node.args:
            sizes[node] = _apply_rule(node, sizes, constant, constraints)
        elif node.op == "name":
            sizes[node] = units[names.index(node.value)]
        else:
            has_size = node.op == "number" and 0 < abs(node.value) < math.inf
            sizes[node] = constant * (math.log(abs(node.value)) if has_size else 0)
    # A multiplier can absorb the units of y, so the size of the whole has the lowest weight.
    system = np.array([*constraints, 0.01 * (sizes[root] - y)])
    count = len(parameters)
    solution = np.linalg.lstsq(system[:, :count], -system[:, count:])[0]
    return dict(zip(parameters, map(tuple, solution.tolist()), strict=True))


def _apply_rule(
    node: Node, sizes: dict[Node, Floats], constant: Floats, constraints: list[Floats]
) -> Floats:
    """The operation's log size. Appends the expressions that should be zero to ``constraints``."""
    rule, first, last = OPERATIONS[node.op].magnitude, sizes[node.args[0]], sizes[node.args[-1]]
    match rule:
        case Magnitude.PRODUCT:
            return first + last
        case Magnitude.QUOTIENT:
            return first - last
        case Magnitude.UNCHANGED:
            return first
        case Magnitude.SQUARE_ROOT:
            return first / 2
        case Magnitude.POWER if node.args[1].op == "number" and math.isfinite(node.args[1].value):
            return first * node.args[1].value
        case Magnitude.POWER:
            constraints.append(last)
            return first
        case Magnitude.LOGARITHM:
            constraints.append(first)
        case Magnitude.TRANSCENDENTAL:
            constraints.append(first - math.log(_TYPICAL_ARGUMENT) * constant)
        case Magnitude.SUM | Magnitude.BRANCHES | Magnitude.DIMENSIONLESS | Magnitude.DENSITY:
            args = node.args[rule is Magnitude.BRANCHES :]
            terms = [sizes[arg] for arg in args if arg is not ZERO]
            constraints += [terms[0] - term for term in terms[1:]]
            power = {Magnitude.DIMENSIONLESS: 0, Magnitude.DENSITY: -1}.get(rule, 1)
            return power * np.mean(terms, axis=0)
    return 0 * constant
