"""A numba type for eight floats at once, so that every loop over rows is a vector loop.

LLVM maps it to whatever the processor has: one AVX-512 register, two of AVX2, four of NEON.
Arithmetic and comparisons work as on floats, and a plain number stands for eight copies.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from unbraid._jit.records import LANES

type SimdFloat = Any
type Mask = Any

_FLOAT_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INTEGER_VECTOR = ir.VectorType(ir.IntType(64), LANES)
_MANTISSA_BITS = 52


class LanesType(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


class MaskType(types.Type):
    pass


lanes_type, _mask_type = LanesType("lanes"), MaskType("mask")


@register_model(LanesType)
@register_model(MaskType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        bits = ir.VectorType(ir.IntType(1), LANES)
        super().__init__(manager, numba_type, _FLOAT_VECTOR if numba_type == lanes_type else bits)


@lower_cast(types.Number, LanesType)
def _cast_to_simd(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    number = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(_FLOAT_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define_overload(
    function: Any, signature: Any, emit: Callable[..., Any], is_intrinsic: bool = False
) -> Any:
    """Make ``function`` the code from ``emit(builder, *arguments)``.

    Unless ``is_intrinsic``, it applies only where some argument is a vector: the rest is numba's.
    """

    def match(*given: Any) -> Any:
        is_match = all(
            actual == expected or (expected == lanes_type and isinstance(actual, types.Number))
            for actual, expected in zip(given, signature.args, strict=True)
        )
        return (
            signature if is_match and (is_intrinsic or set(given) & set(signature.args)) else None
        )

    typers: list[Any] = [
        lambda a: match(a),
        lambda a, b: match(a, b),
        lambda a, b, c: match(a, b, c),
    ]
    type_callable(function)(lambda context: typers[len(signature.args) - 1])
    lower_builtin(function, *signature.args)(lambda _, builder, __, args: emit(builder, *args))
    return function


def _define_intrinsic(signature: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """A function that exists only in compiled code."""
    return _define_overload(lambda *_: NotImplemented, signature, emit, is_intrinsic=True)


def _emit_llvm_call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        shape = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR] * len(args))
        callee = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f64")
        return builder.call(callee, args)

    return emit


def _emit_arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _emit_comparison(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(comparison, a, b)


def _emit_selection(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _sum_lanes(builder: Any, vector: Any) -> Any:
    for half in 4, 2, 1:
        rotation = ir.VectorType(ir.IntType(32), LANES)([(i + half) % LANES for i in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, rotation))
    return _extract_first_lane(builder, vector)


def _count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64)))


def _extract_first_lane(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, ir.IntType(32)(0))


def _emit_bit_operation(instruction: str, operand: int) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(vector, _INTEGER_VECTOR)
        changed = getattr(builder, instruction)(bits, _INTEGER_VECTOR([operand] * LANES))
        return builder.bitcast(changed, _FLOAT_VECTOR)

    return emit


_UNARY, _BINARY = lanes_type(lanes_type), lanes_type(lanes_type, lanes_type)
for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define_overload(getattr(operator, _name), _BINARY, _emit_arithmetic(_instruction))
    _define_overload(getattr(operator, f"i{_name}"), _BINARY, _emit_arithmetic(_instruction))
for _name, _sign in ("lt", "<"), ("le", "<="), ("gt", ">"), ("eq", "=="):
    _define_overload(
        getattr(operator, _name), _mask_type(lanes_type, lanes_type), _emit_comparison(_sign)
    )
_define_overload(
    operator.and_, _mask_type(_mask_type, _mask_type), lambda builder, a, b: builder.and_(a, b)
)
_define_overload(
    operator.or_, _mask_type(_mask_type, _mask_type), lambda builder, a, b: builder.or_(a, b)
)
_define_overload(operator.neg, _UNARY, lambda builder, a: builder.fneg(a))
_define_overload(abs, _UNARY, _emit_llvm_call("fabs"))

broadcast = _define_intrinsic(_UNARY, lambda builder, a: a)
where = _define_intrinsic(
    lanes_type(_mask_type, lanes_type, lanes_type), lambda builder, m, a, b: builder.select(m, a, b)
)
# Each gives its second argument where either is NaN.
maximum, minimum = (
    _define_intrinsic(_BINARY, _emit_selection(">")),
    _define_intrinsic(_BINARY, _emit_selection("<")),
)
sqrt = _define_intrinsic(_UNARY, _emit_llvm_call("sqrt"))
# a*b + c with a single rounding.
fused_multiply_add = _define_intrinsic(
    lanes_type(lanes_type, lanes_type, lanes_type), _emit_llvm_call("fma")
)
sum_lanes = _define_intrinsic(types.float64(lanes_type), _sum_lanes)
count_lanes = _define_intrinsic(types.int64(_mask_type), _count_lanes)

# Operations on the bits of a float, from which exp and log are built.
low_bits_to_exponent = _define_intrinsic(_UNARY, _emit_bit_operation("shl", _MANTISSA_BITS))
exponent_to_low_bits = _define_intrinsic(_UNARY, _emit_bit_operation("lshr", _MANTISSA_BITS))
clear_exponent = _define_intrinsic(_UNARY, _emit_bit_operation("and_", 2**_MANTISSA_BITS - 1))
set_exponent_0 = _define_intrinsic(_UNARY, _emit_bit_operation("or_", 1023 << _MANTISSA_BITS))
set_exponent_52 = _define_intrinsic(
    _UNARY, _emit_bit_operation("or_", (1023 + 52) << _MANTISSA_BITS)
)
