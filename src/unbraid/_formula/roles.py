"""Each parameter's role in its formula, which determines the values that the search tries."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from unbraid._formula.expression import (
    Node,
    differentiate,
    evaluate_expression,
    evaluate_parts,
    is_affine,
)
from unbraid._formula.magnitudes import estimate_magnitudes
from unbraid._formula.probes import are_close, draw_probe

# The first three are solved for exactly. A PHASE has a linear amplitude, and a LOG_AMPLITUDE is
# the log of a term's size. An ANGLE is any other phase. A LOCATION lies within the range of x, and
# a POLE outside it. A SPACING is a distance between locations.
LINEAR, PHASE, LOG_AMPLITUDE, FREQUENCY, LOCATION, POLE, ANGLE, SCALE, SPACING = range(9)


class Role(NamedTuple):
    """A position x0 maps to the value ``x0*factor*slope_parameter**power``, and an angular
    frequency w to ``(w/factor)**power``. For a SCALE, a nonzero ``power`` is its known sign.
    For a SPACING, ``factor`` is 1 over its largest multiple.
    """

    kind: int
    variable: int = 0
    factor: float = 1.0
    slope_parameter: str = ""
    power: float = 0.0
    argument_coefficient: float = 1.0  # the derivative of the enclosing argument by the parameter
    amplitude: str = ""
    magnitude: tuple[float, ...] = ()  # see `estimate_magnitudes`


@lru_cache(maxsize=512)
def find_roles(
    root: Node,
    parameters: tuple[str, ...],
    variables: tuple[str, ...],
    shared: frozenset[str] = frozenset(),
    nonlinear: frozenset[str] = frozenset(),
) -> dict[str, Role]:
    """Each parameter's role, those solved for exactly first. ``nonlinear`` ones never are."""
    linear: list[str] = []
    for parameter in parameters:
        if parameter not in nonlinear and is_affine(root, frozenset([*linear, parameter])):
            linear.append(parameter)
    roles = {parameter: Role(LINEAR) for parameter in linear}
    affine = list(_find_affine_roles(root, variables))
    for parameter, role in (
        *_find_angle_roles(root, variables),
        *_find_spacings(root, affine),
        *affine,
    ):
        roles.setdefault(parameter, role)
    for parameter, role in roles.items():
        if parameter not in shared:
            unavailable = shared | {other.amplitude for other in roles.values()}
            roles[parameter] = _promote_solvable(root, parameter, role, linear, unavailable)
    for parameter in parameters:
        if parameter not in roles:
            roles[parameter] = _find_log_location(root, parameter, variables) or Role(SCALE)
    sizes = estimate_magnitudes(root, parameters, variables)
    ordered = sorted(parameters, key=lambda parameter: roles[parameter].kind)
    return {p: roles[p]._replace(magnitude=sizes[p]) for p in ordered}


def find_nonnegative_parameters(root: Node) -> set[str]:
    """Parameters whose optimum may be at 0, where the formula's domain ends."""
    widths = [node.args[2] for node in root.parts if node.op == "voigt"]
    return {width.value for width in widths if width.op == "name"}


def _find_affine_roles(root: Node, variables: tuple[str, ...]) -> Iterator[tuple[str, Role]]:
    """The roles in each part that is affine in a variable: a sinusoid's argument, or a sum."""
    angles = [node.args[0] for node in root.parts if node.op in ("sin", "cos")]
    poles = {part for node in root.parts if (part := _get_singular_argument(node))}
    # In x/(k + x + x**2/c), k + x is a partial sum of the denominator, and its zero is no pole.
    partial = {term for pole in poles for term in _list_partial_sums(pole)} - poles
    sums = [node for node in root.parts if node.op == "add" and node not in partial]
    for part in [*angles, *sums]:
        for axis, variable in enumerate(variables):
            if variable not in part.names or not is_affine(part, frozenset([variable])):
                continue
            slope = differentiate(part, variable)
            factor, slope_parameter, power = _as_monomial(slope, variables)
            if part in angles and slope_parameter:
                yield slope_parameter, Role(FREQUENCY, axis, abs(factor), power=1 / power)
            kind = ANGLE if part in angles else POLE if part in poles else LOCATION
            for parameter in sorted(part.names - slope.names - set(variables)):
                derivative = differentiate(part, parameter)
                if derivative.op == "number" and derivative.value and (factor or kind == ANGLE):
                    scale = -factor / derivative.value
                    yield (
                        parameter,
                        Role(kind, axis, scale, slope_parameter, power, derivative.value),
                    )


def _find_angle_roles(root: Node, variables: tuple[str, ...]) -> Iterator[tuple[str, Role]]:
    """The phases and frequencies in the sinusoids' arguments that are not affine, as in a chirp."""
    for angle in (node.args[0] for node in root.parts if node.op in ("sin", "cos")):
        used = [variable for variable in variables if variable in angle.names]
        if len(used) != 1 or is_affine(angle, frozenset(used)):
            continue
        for parameter in sorted(angle.names - {*used}):
            derivative, axis = differentiate(angle, parameter), variables.index(used[0])
            factor, name, power = _as_monomial(derivative, ())
            if factor and not name:
                yield parameter, Role(ANGLE, axis, argument_coefficient=factor)
            elif (name, power) == (used[0], 1):
                yield parameter, Role(FREQUENCY, axis, abs(factor), power=1.0)


def _find_spacings(root: Node, affine: list[tuple[str, Role]]) -> Iterator[tuple[str, Role]]:
    """Of the locations in one sum, as in x - first - 2*spacing, only one is a position.

    That one has the same coefficient wherever it occurs, and occurs most often.
    """
    factors: dict[str, list[float]] = {}
    for parameter, role in affine:
        if role.kind == LOCATION and not role.slope_parameter:
            factors.setdefault(parameter, []).append(abs(role.factor))
    ranked = sorted(factors, key=lambda name: (len({*factors[name]}), -len(factors[name])))
    for part in root.parts:
        names = [name for name in ranked if name in part.names]
        if part.op == "add" and len(names) > 1 and is_affine(part, part.names):
            for parameter in names[1:]:
                yield (
                    parameter,
                    dict(affine)[parameter]._replace(
                        kind=SPACING, factor=min(1.0, *factors[parameter])
                    ),
                )


def _find_log_location(root: Node, parameter: str, variables: tuple[str, ...]) -> Role | None:
    """The role of p in a part that depends only on log(x/p), as in (x/p)**n or log(x) - log(p).

    Such a part is unchanged when x and p are scaled together, and undefined for a negative p.
    """
    if not any(
        node.op in ("log", "pow") and parameter in node.args[0].names for node in root.parts
    ):
        return None
    probe = draw_probe(root)
    values = evaluate_parts(root, probe)
    negated = evaluate_parts(root, probe | {parameter: -probe[parameter]})
    for axis, variable in enumerate(variables):
        if variable in root.names:
            scaled = evaluate_parts(root, probe | {n: 3 * probe[n] for n in (parameter, variable)})
            for part in root.parts:
                is_candidate = {parameter, variable} <= part.names and np.isnan(negated[part]).all()
                if is_candidate and are_close(values[part], scaled[part]):
                    return Role(LOCATION, axis)
    return None


def _list_partial_sums(node: Node) -> Iterator[Node]:
    for term in node.args if node.op == "add" else ():
        yield term
        yield from _list_partial_sums(term)


def _get_singular_argument(node: Node) -> Node | None:
    """The argument at whose zero the operation is singular, if there is one."""
    if node.op == "pow":
        exponent = node.args[1]
        is_polynomial = exponent.op == "number" and exponent.value > 0 and exponent.value % 1 == 0
        return None if is_polynomial else node.args[0]
    return node.args[-1] if node.op in ("div", "log", "sqrt") else None


def _as_monomial(slope: Node, variables: tuple[str, ...]) -> tuple[float, str, float]:
    """The slope as factor*parameter**power. The factor is 0 if it has no such form."""
    if not slope.names:
        return slope.value, "", 0.0
    if len(slope.names) == 1 and (parameter := min(slope.names)) not in variables:
        at_one, at_two = (float(evaluate_expression(slope, {parameter: v})) for v in (1.0, 2.0))
        for power in 1.0, -1.0:
            if at_one and math.isclose(at_two, at_one * 2**power):
                return at_one, parameter, power
    return 0.0, "", 0.0


def _promote_solvable(
    root: Node, parameter: str, role: Role, linear: list[str], unavailable: frozenset[str]
) -> Role:
    """Promote a parameter that becomes linear after a change of coordinates."""
    if role.kind not in (ANGLE, LOCATION):
        return role
    probe, derivative = draw_probe(root), differentiate(root, parameter)
    if role.kind == LOCATION and derivative.names & set(linear):
        return role
    curvature = evaluate_expression(differentiate(derivative, parameter), probe)
    if role.kind == LOCATION:
        first = evaluate_expression(derivative, probe)
        is_exponential = np.any(first) and are_close(curvature, role.argument_coefficient * first)
        return role._replace(kind=LOG_AMPLITUDE) if is_exponential else role
    for amplitude in sorted(derivative.names & set(linear) - unavailable):
        term = probe[amplitude] * evaluate_expression(differentiate(root, amplitude), probe)
        if are_close(curvature, -(role.argument_coefficient**2) * term):
            return role._replace(kind=PHASE, amplitude=amplitude)
    return role
