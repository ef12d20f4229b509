"""The interpreter of tapes."""

import math

from unbraid._formula.operations import OPCODES
from unbraid._formula.tape import (
    ADDRESS,
    DERIVATIVES,
    FIRST,
    FITTED_VALUE,
    OPCODE,
    PER_PARAMETERS,
    PER_PARAMETERS_FOR_DERIVATIVES,
    SECOND,
    STORE_DERIVATIVE,
    STORE_RESIDUAL,
    TARGET,
    THIRD,
    VALUES,
    Y,
)
from unbraid._jit import elementary
from unbraid._jit.callbacks import call_on_rows
from unbraid._jit.compilation import inline_kernel, kernel, outlined_kernel
from unbraid._jit.intrinsics import call_address, get_scalar_view
from unbraid._jit.records import LANES, IntMatrix, IntVector, Matrix, SimdMatrix
from unbraid._jit.simd import SimdFloat, broadcast, maximum, minimum, sqrt, where

# The residual where a curve is undefined. It can be squared, and multiplied by a weight of 0.
UNDEFINED = 1e140

_ADD, _MUL, _DIV, _MIN, _MAX = map(OPCODES.get, ("add", "mul", "div", "min", "max"))
_EXP, _LOG, _SQRT, _SIN, _COS = map(OPCODES.get, ("exp", "log", "sqrt", "sin", "cos"))
_ARCTAN, _TANH, _ABS, _STEP, _SELECT = map(OPCODES.get, ("arctan", "tanh", "abs", "step", "select"))
_SPLINE_STEP, _LOG_TWO_COSH = OPCODES["spline_step"], OPCODES["log_two_cosh"]
_LOG_GAMMA, _DIGAMMA, _TRIGAMMA = map(OPCODES.get, ("log_gamma", "digamma", "trigamma"))
_EXPM1, _LOG1P, _ARCTAN2, _SINC = map(OPCODES.get, ("expm1", "log1p", "arctan2", "sinc"))
_VOIGT, _VOIGT_DISPERSION = map(OPCODES.get, ("voigt", "voigt_dispersion"))
_LAMBERTW, _CALL = map(OPCODES.get, ("lambertw", "call"))


@kernel
def run_scalar_sections(
    instructions: IntMatrix, section_starts: IntVector, scalar_rows: SimdMatrix, last_section: int
) -> None:
    """Compute the scalars that the row sections up to ``last_section`` read."""
    scalars = get_scalar_view(scalar_rows)
    end = VALUES if last_section == DERIVATIVES else PER_PARAMETERS_FOR_DERIVATIVES
    for index in range(section_starts[PER_PARAMETERS], section_starts[end]):
        instruction = instructions[index]
        a, b = scalars[instruction[FIRST], 0], scalars[instruction[SECOND], 0]
        if instruction[OPCODE] == _MUL:
            scalars[instruction[TARGET], 0] = a * b
        elif instruction[OPCODE] == _ADD:
            scalars[instruction[TARGET], 0] = a + b
        elif instruction[OPCODE] == _DIV:
            scalars[instruction[TARGET], 0] = a / b
        else:
            _run_function(instruction, scalar_rows, scalars, 0, 1)


@kernel
def run_instructions(
    instructions: IntMatrix,
    first: int,
    end: int,
    rows: SimdMatrix,
    scalars: Matrix,
    low: int,
    high: int,
) -> None:
    """Run instructions ``first`` to ``end`` - 1 on the data rows ``low`` to ``high`` - 1.

    The most frequent operations have their own loops, with no branch inside.
    """
    for index in range(first, end):
        instruction = instructions[index]
        op = instruction[OPCODE]
        target = rows[instruction[TARGET]]
        a = rows[instruction[FIRST]]
        b = rows[instruction[SECOND]]
        a_scale, a_shift = _get_affine_map(instruction, FIRST, scalars)
        if op == STORE_DERIVATIVE:
            for i in range(low, high, LANES):
                derivative = a[i] * a_scale + a_shift
                target[i] = where(abs(derivative) < UNDEFINED, derivative, 0.0)
        elif op == STORE_RESIDUAL:
            y, fitted = rows[Y], rows[FITTED_VALUE]
            for i in range(low, high, LANES):
                fitted[i] = value = a[i] * a_scale + a_shift
                residual = y[i] - value
                target[i] = where(abs(residual) < UNDEFINED, residual, UNDEFINED)
        elif op == _MUL:
            b_scale, b_shift = _get_affine_map(instruction, SECOND, scalars)
            for i in range(low, high, LANES):
                target[i] = (a[i] * a_scale + a_shift) * (b[i] * b_scale + b_shift)
        elif op == _ADD:
            b_scale, b_shift = _get_affine_map(instruction, SECOND, scalars)
            for i in range(low, high, LANES):
                target[i] = (a[i] * a_scale + a_shift) + (b[i] * b_scale + b_shift)
        elif op == _DIV:
            b_scale, b_shift = _get_affine_map(instruction, SECOND, scalars)
            for i in range(low, high, LANES):
                target[i] = (a[i] * a_scale + a_shift) / (b[i] * b_scale + b_shift)
        else:
            _run_function(instruction, rows, scalars, low, high)


@inline_kernel
def _get_affine_map(instruction: IntVector, operand: int, scalars: Matrix) -> tuple[float, float]:
    return scalars[instruction[operand + 1], 0], scalars[instruction[operand + 2], 0]


@inline_kernel
def _read_operand(
    instruction: IntVector, operand: int, rows: SimdMatrix, scalars: Matrix, i: int
) -> SimdFloat:
    scale, shift = _get_affine_map(instruction, operand, scalars)
    return rows[instruction[operand], i] * scale + shift


@outlined_kernel
def _run_function(
    instruction: IntVector, rows: SimdMatrix, scalars: Matrix, low: int, high: int
) -> None:
    op = instruction[OPCODE]
    target = rows[instruction[TARGET]]
    a = rows[instruction[FIRST]]
    b = rows[instruction[SECOND]]
    a_scale, a_shift = _get_affine_map(instruction, FIRST, scalars)
    b_scale, b_shift = _get_affine_map(instruction, SECOND, scalars)
    if op == _EXP:
        for i in range(low, high, LANES):
            target[i] = elementary.exp(a[i] * a_scale + a_shift)
    elif op == _LOG:
        for i in range(low, high, LANES):
            target[i] = elementary.log(a[i] * a_scale + a_shift)
    elif op in (_SIN, _COS):
        phase_over_pi = 0.5 if op == _COS else 0.0
        for i in range(low, high, LANES):
            target[i] = elementary.sin(a[i] * a_scale + a_shift, phase_over_pi)
    elif op == _SELECT:
        for i in range(low, high, LANES):
            otherwise = _read_operand(instruction, THIRD, rows, scalars, i)
            target[i] = where(a[i] * a_scale + a_shift > 0.0, b[i] * b_scale + b_shift, otherwise)
    elif op == _CALL:
        call_on_rows(instruction[ADDRESS], target, a, b, scalars, low, high)
    elif op in (_VOIGT, _VOIGT_DISPERSION):
        for i in range(low, high, LANES):
            gamma = _read_operand(instruction, THIRD, rows, scalars, i)
            parts = elementary.voigt(a[i] * a_scale + a_shift, b[i] * b_scale + b_shift, gamma)
            target[i] = parts[0] if op == _VOIGT else parts[1]
    elif instruction[ADDRESS]:
        _call_for_each_row(instruction, get_scalar_view(rows), scalars, low, high)
    else:
        for i in range(low, high, LANES):
            target[i] = _apply_operation(op, a[i] * a_scale + a_shift, b[i] * b_scale + b_shift)


@kernel
def _call_for_each_row(
    instruction: IntVector, rows: Matrix, scalars: Matrix, low: int, high: int
) -> None:
    a_scale, a_shift = _get_affine_map(instruction, FIRST, scalars)
    b_scale, b_shift = _get_affine_map(instruction, SECOND, scalars)
    c_scale, c_shift = _get_affine_map(instruction, THIRD, scalars)
    for i in range(low, high):
        a = rows[instruction[FIRST], i] * a_scale + a_shift
        b = rows[instruction[SECOND], i] * b_scale + b_shift
        c = rows[instruction[THIRD], i] * c_scale + c_shift
        rows[instruction[TARGET], i] = call_address(instruction[ADDRESS], a, b, c)


@inline_kernel
def _apply_operation(op: int, a: SimdFloat, b: SimdFloat) -> SimdFloat:
    """The result is NaN for an opcode without a branch."""
    if op == _SQRT:
        return sqrt(a)
    if op == _MIN:
        return where(a == a, minimum(a, b), a)
    if op == _MAX:
        return where(a == a, maximum(a, b), a)
    if op == _ABS:
        return abs(a)
    if op == _SPLINE_STEP:
        t = minimum(1.5, maximum(-1.5, a))
        excess = t - minimum(0.5, maximum(-0.5, t))
        return 0.5 + t * (0.75 - t * t * (1 / 3)) + 0.5 * excess * excess * excess
    if op == _STEP:
        return where(a > 0.0, 1.0, where(a == a, 0.0, a))
    if op in (_ARCTAN, _ARCTAN2):
        return elementary.arctan2(a, b if op == _ARCTAN2 else broadcast(1.0))
    if op == _EXPM1:
        return elementary.expm1(a)
    if op == _LOG1P:
        return elementary.log1p(a)
    if op == _SINC:
        return where(a == 0.0, 1.0, elementary.sin(a, 0.0) / a)
    if op == _LAMBERTW:
        return elementary.lambertw(a)
    if op == _TANH:
        return elementary.tanh(a)
    if op == _LOG_TWO_COSH:
        return abs(a) + elementary.log(1.0 + elementary.exp(-2.0 * abs(a)))
    if op == _LOG_GAMMA:
        return elementary.log_gamma(a)
    if op == _DIGAMMA:
        return elementary.digamma(a)
    if op == _TRIGAMMA:
        return elementary.trigamma(a)
    return a * math.nan
