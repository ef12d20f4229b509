"""A model's curves as tapes, and the engine's arrays that describe curves and parameters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.errors import InputError
from unbraid._formula.callbacks import run_with_cost_limit
from unbraid._formula.expression import (
    Node,
    differentiate,
    evaluate_expression,
    make_name,
    make_number,
    substitute_nodes,
)
from unbraid._formula.origin import find_shift_reparameterization
from unbraid._formula.roles import (
    ANGLE,
    FREQUENCY,
    LINEAR,
    LOG_AMPLITUDE,
    PHASE,
    SCALE,
    Role,
    find_nonnegative_parameters,
    find_roles,
)
from unbraid._formula.singularities import remove_singularities
from unbraid._formula.symmetry import find_term_permutations, has_sign_symmetry
from unbraid._formula.tape import Tape, compile_tape
from unbraid._model import Curve, Model

# For a curve fitted in x - origin, its parameters at x = 0 as expressions. None if not shifted.
type ShiftRules = dict[str, Node] | None

# An evaluation of a callback that makes more Python calls than this shortens the search in
# proportion. A call of scipy.stats.norm.pdf makes about 35, and one of solve_ivp over 1,000.
_FULL_SEARCH_COST = 60
_MIN_EFFORT = 0.01
# The first pair is put in rising order. A parameter that is paired with itself is negated.
_HILL_SYMMETRY = (("bottom", "top"), ("hill_slope", "hill_slope"))


@dataclass(frozen=True)
class CompiledCurve:
    """One curve with its fixed parameters substituted. ``roles`` are in Jacobian order."""

    expression: Node
    literal: Node  # without limits at removable singularities, for the analysis of its form
    roles: dict[str, Role]
    parameter_indices: dict[str, int]  # each free parameter's index in theta, by local name
    tape: Tape

    @property
    def jacobian_indices(self) -> list[int]:
        return [self.parameter_indices[name] for name in self.roles]


class CompiledCurves(NamedTuple):
    curves: tuple[CompiledCurve, ...]
    free: tuple[str, ...]  # qualified names of the free parameters, in the order of theta
    shift_rules: tuple[ShiftRules, ...]
    arrays: dict[str, Any]  # fields of `ModelArrays`


class _Parameter(NamedTuple):
    """A free parameter in the first curve that uses it."""

    curve: CompiledCurve
    name: str
    role: Role


def compile_curves(model: Model) -> CompiledCurves:
    fixed = model.get_parameter_settings("fix")
    free = tuple(name for name in model.names if name not in fixed)
    curves = _compile_with_shared_roles(model, free)
    parameters = _list_parameters(curves)
    shift_rules = _find_shift_rules(model, curves)
    arrays = (
        _describe_blocks(curves, parameters)
        | _describe_roles(curves, parameters, model.variables)
        | _describe_shifts(curves, shift_rules, len(free))
        | _describe_settings(model, free, curves, parameters)
    )
    return CompiledCurves(curves, free, shift_rules, arrays)


def estimate_search_effort(model: Model, x: Floats) -> float:
    """The fraction of the usual search that the cost of the model's Python callbacks allows."""
    cost = 0
    for curve in model.curves:
        if curve.parsed.is_callback:
            values = dict.fromkeys(curve.parsed.names, 1.0) | {**curve.start, **curve.fix}
            values |= {name: np.clip(values[name], *pair) for name, pair in curve.bounds.items()}
            evaluate = partial(evaluate_expression, curve.parsed.literal, values | {"x": x[:1000]})
            cost += run_with_cost_limit(evaluate, _FULL_SEARCH_COST / _MIN_EFFORT)[1]
    return max(_FULL_SEARCH_COST / max(cost, _FULL_SEARCH_COST), _MIN_EFFORT)


def stack_padded(rows: Sequence[Any], dtype: type) -> np.ndarray:
    """Stack rows of unequal length, padded with zeros."""
    table: np.ndarray = np.zeros((len(rows), max(map(len, rows), default=0)), dtype=dtype)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


def _compile_with_shared_roles(model: Model, free: tuple[str, ...]) -> tuple[CompiledCurve, ...]:
    """A shared parameter is treated as linear only if it is linear in every curve."""
    shared, nonlinear = frozenset(model.tie), frozenset[str]()
    while True:
        curves = tuple(_compile_curve(model, k, free, nonlinear) for k in range(len(model.curves)))
        found = {p for curve in curves for p, role in curve.roles.items() if role.kind != LINEAR}
        if shared & found <= nonlinear:
            return curves
        nonlinear |= shared & found


def _compile_curve(
    model: Model, k: int, free: tuple[str, ...], nonlinear: frozenset[str]
) -> CompiledCurve:
    names, fixed = model.qualified_names[k].items(), model.get_parameter_settings("fix")
    values = {make_name(local): make_number(fixed[name]) for local, name in names if name in fixed}
    literal = model.curves[k].parsed.literal
    literal = substitute_nodes(literal, values) if values else literal
    indices = {local: free.index(name) for local, name in names if name not in fixed}
    if model.curves[k].parsed.is_callback:
        literal = _attach_bounds(literal, model.curves[k])
        roles = {p: _infer_role_from_start(model.curves[k], p, model.variables) for p in indices}
    else:
        roles = find_roles(
            literal, tuple(indices), model.variables, frozenset(model.tie), nonlinear
        )
    solvable_count = sum(role.kind <= LOG_AMPLITUDE for role in roles.values())
    expression = remove_singularities(literal, model.variables)
    tape = compile_tape(expression, tuple(roles), model.variables, solvable_count)
    return CompiledCurve(expression, literal, roles, indices, tape)


def _attach_bounds(call: Node, curve: Curve) -> Node:
    function = call.args[0]
    bounds = tuple(curve.bounds.get(name, (-math.inf, math.inf)) for name in curve.parsed.names)
    return function.with_value(replace(function.value, bounds=bounds)).apply("call", *call.args[1:])


def _infer_role_from_start(curve: Curve, name: str, variables: tuple[str, ...]) -> Role:
    """A callback has no form to analyse, so the search keeps the sign and size of the start."""
    start = curve.start.get(name, 0.0)
    magnitude = (*[0.0] * (len(variables) + 1), math.log(abs(start) or 1.0))
    return Role(SCALE, power=float(np.sign(start)), magnitude=magnitude)


def _list_parameters(curves: tuple[CompiledCurve, ...]) -> list[_Parameter]:
    by_index = {
        curve.parameter_indices[name]: _Parameter(curve, name, role)
        for curve in reversed(curves)
        for name, role in curve.roles.items()
    }
    return [by_index[index] for index in range(len(by_index))]


def _find_shift_rules(model: Model, curves: tuple[CompiledCurve, ...]) -> tuple[ShiftRules, ...]:
    """Bounds, shared parameters and penalties refer to x = 0, so they prevent a shift."""
    found = []
    for curve, compiled in zip(model.curves, curves, strict=True):
        rules = find_shift_reparameterization(compiled.literal, model.variables)
        is_constrained = {*curve.bounds, *model.tie} & set(rules or ()) or curve.definition.ridge
        found.append(None if is_constrained else rules)
    return tuple(found)


def _describe_blocks(
    curves: tuple[CompiledCurve, ...], parameters: list[_Parameter]
) -> dict[str, Any]:
    """There is one parameter block for each curve, and a last one for all curves jointly."""
    blocks = [curve.jacobian_indices for curve in curves]
    kinds = [[role.kind for role in curve.roles.values()] for curve in curves]
    blocks.append(sorted(range(len(parameters)), key=lambda index: parameters[index].role.kind))
    kinds.append([parameters[index].role.kind for index in blocks[-1]])
    offsets = np.cumsum([0, *(len(curve.tape.instructions) for curve in curves)])
    return {
        "curve_count": len(curves),
        "parameter_count": len(parameters),
        "instructions": np.concatenate([curve.tape.instructions for curve in curves]),
        "section_starts": np.array([curve.tape.section_starts for curve in curves])
        + offsets[:-1, None],
        "parameter_indices": stack_padded(blocks, np.int64),
        "block_sizes": _to_integers(map(len, blocks)),
        "solvable_counts": _to_integers(sum(k <= LOG_AMPLITUDE for k in block) for block in kinds),
        "linear_counts": _to_integers(block.count(LINEAR) for block in kinds),
        "has_ties": sum(map(len, blocks[:-1])) > len(parameters),
    }


def _describe_roles(
    curves: tuple[CompiledCurve, ...], parameters: list[_Parameter], variables: tuple[str, ...]
) -> dict[str, Any]:
    roles = [parameter.role for parameter in parameters]
    uses = [index for curve in curves for index in curve.parameter_indices.values()]
    return {
        "role": _to_integers(role.kind for role in roles),
        "variable": _to_integers(role.variable for role in roles),
        "slope_parameter": _to_integers(
            p.curve.parameter_indices.get(p.role.slope_parameter, -1) for p in parameters
        ),
        "amplitude_parameter": _to_integers(
            p.curve.parameter_indices.get(p.role.amplitude, -1) for p in parameters
        ),
        "factor": np.array([role.factor for role in roles], dtype=float),
        "power": np.array([role.power for role in roles], dtype=float),
        "argument_coefficient": np.array(
            [role.argument_coefficient for role in roles], dtype=float
        ),
        "magnitude": np.array([role.magnitude for role in roles]).reshape(-1, len(variables) + 2),
        "has_sign_symmetry": _to_integers(_is_sign_free(p, variables) for p in parameters),
        "is_tied": _to_integers(uses.count(index) > 1 for index in range(len(roles))),
        "affects_derivative": _find_derivative_dependencies(curves, len(roles)),
    }


def _find_derivative_dependencies(curves: tuple[CompiledCurve, ...], count: int) -> Integers:
    """Entry (i, j) is 1 if the derivative by parameter j depends on parameter i."""
    dependencies = np.zeros((count, count), np.int64)
    for curve in curves:
        for name, index in curve.parameter_indices.items():
            others = differentiate(curve.literal, name).names & curve.parameter_indices.keys()
            dependencies[[curve.parameter_indices[other] for other in others], index] = 1
    return dependencies


def _is_sign_free(parameter: _Parameter, variables: tuple[str, ...]) -> bool:
    curve, name, role = parameter
    if role.kind not in (FREQUENCY, SCALE) or name not in curve.literal.names:
        return role.kind == PHASE
    solvable = tuple(p for p, other in curve.roles.items() if other.kind <= LOG_AMPLITUDE)
    return has_sign_symmetry(curve.literal, name, solvable, variables)


def _describe_shifts(
    curves: tuple[CompiledCurve, ...], shift_rules: tuple[ShiftRules, ...], count: int
) -> dict[str, Any]:
    depends_on_origin = np.zeros(count, dtype=np.int64)
    for curve, rules in zip(curves, shift_rules, strict=True):
        depends_on_origin[[curve.parameter_indices[name] for name in rules or ()]] = 1
    return {
        "is_shift_invariant": _to_integers(rules is not None for rules in shift_rules),
        "depends_on_origin": depends_on_origin,
    }


def _describe_settings(
    model: Model,
    free: tuple[str, ...],
    curves: tuple[CompiledCurve, ...],
    parameters: list[_Parameter],
) -> dict[str, Any]:
    """Bounds, start values and penalties, and the symmetries that these leave intact."""
    given_bounds, given_starts = (
        model.get_parameter_settings("bounds"),
        model.get_parameter_settings("start"),
    )
    bounds = np.array([given_bounds.get(p, (-math.inf, math.inf)) for p in free]).reshape(-1, 2)
    for curve in curves:
        for name in find_nonnegative_parameters(curve.literal) & curve.parameter_indices.keys():
            bounds[curve.parameter_indices[name]] = np.maximum(
                bounds[curve.parameter_indices[name]], 0
            )
    for given, curve in zip(model.curves, curves, strict=True):
        increments = [index for name, index in curve.parameter_indices.items() if name != "c0"]
        if direction := given.definition.direction:
            bounds[increments] = (np.maximum if direction > 0 else np.minimum)(
                bounds[increments], 0
            )
    widths = bounds[:, 1] - bounds[:, 0]
    if model.estimate == "mean" and not np.isfinite(widths).all():
        unbounded = ", ".join(np.array(free)[~np.isfinite(widths)])
        raise InputError(
            f"estimate='mean' averages over the bounds, and {unbounded} lack one or both. "
            "Give every parameter bounds, or use estimate='best'."
        )
    extended_bounds = _extend_bounds(bounds, model.margin)
    for index, (_, _, role) in enumerate(parameters):
        # Bounds that span a full period of a phase only select its representation.
        if (
            role.kind in (PHASE, ANGLE)
            and widths[index] * abs(role.argument_coefficient) >= 2 * math.pi - 0.01
        ):
            extended_bounds[index] = -math.inf, math.inf
    starts = np.array([given_starts.get(name, math.nan) for name in free], dtype=float)
    penalties = _describe_penalties(model, curves, len(free))
    settings = np.column_stack([bounds, starts, penalties["ridge"]])
    keys = [_get_exchange_key(model, k, curve, settings) for k, curve in enumerate(curves)]
    return {
        "nominal_bounds": bounds,
        "extended_bounds": extended_bounds,
        "start_values": starts,
        **penalties,
        "exchangeable_class": _to_integers(map(keys.index, keys)),
        "term_permutations": _list_term_permutations(model, curves, bounds),
    }


def _describe_penalties(
    model: Model, curves: tuple[CompiledCurve, ...], count: int
) -> dict[str, Any]:
    """A polynomial's coefficients are penalized, and the differences of a spline's increments."""
    ridge, partners = np.zeros(count), np.full(count, -1)
    for given, curve in zip(model.curves, curves, strict=True):
        penalized = [index for name, index in curve.parameter_indices.items() if name != "c0"]
        if given.definition.is_smooth:
            partners[penalized[1:]] = penalized[:-1]
            penalized = penalized[1:]
        ridge[penalized] += given.definition.ridge
    return {
        "ridge": ridge,
        "penalty_partner": partners,
        "has_ridge": bool(ridge.any()),
        "has_splines": any(given.definition.is_smooth for given in model.curves),
        "is_smooth": _to_integers(given.definition.is_smooth for given in model.curves),
    }


def _list_term_permutations(
    model: Model, curves: tuple[CompiledCurve, ...], bounds: Floats
) -> Integers:
    rows = []
    for given, curve in zip(model.curves, curves, strict=True):
        keys = tuple(name for name, role in curve.roles.items() if role.kind > LOG_AMPLITUDE)
        permutations = find_term_permutations(curve.literal, keys, tuple(curve.roles))
        if given.definition.builtin_name == "hill" and _is_hill_symmetric(given, curve):
            permutations = (_HILL_SYMMETRY,)
        for pairs in permutations:
            names = [name for pair in pairs for name in pair]
            indices = [curve.parameter_indices[name] for name in names]
            has_equal_bounds = (bounds[indices[::2]] == bounds[indices[1::2]]).all()
            if has_equal_bounds and set(names).isdisjoint(model.tie):
                rows.append([*indices, -1])
    return stack_padded(rows, np.int64)


def _is_hill_symmetric(given: Curve, curve: CompiledCurve) -> bool:
    return {
        "bottom",
        "top",
        "hill_slope",
    } <= curve.parameter_indices.keys() and "hill_slope" not in given.bounds


def _extend_bounds(bounds: Floats, margin: float) -> Floats:
    """The margin does not take a bound across zero, where a formula's domain often ends."""
    width = np.diff(bounds)
    extended = bounds + margin * np.where(np.isfinite(width), width, 0) * [-1, 1]
    return np.where((bounds * [1, -1] >= 0) & (extended * [1, -1] < 0), 0.0, extended)


def _get_exchange_key(
    model: Model, k: int, curve: CompiledCurve, settings: Floats
) -> tuple[Any, ...]:
    """Equal for exchangeable curves, whatever their parameters' names."""
    shared = [name if name in model.tie else None for name in curve.roles]
    tape = curve.tape.instructions.tobytes(), curve.tape.scalars.tobytes()
    weight = model.shares[k] if isinstance(model.shares, tuple) else None
    return tape, settings[curve.jacobian_indices].tobytes(), shared, model.curves[k].x_range, weight


def _to_integers(values: Iterable[int]) -> Integers:
    return np.fromiter(values, dtype=np.int64)
