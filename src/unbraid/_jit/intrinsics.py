"""numba types and intrinsics for records and their arrays.

With NUMBA_BOUNDSCHECK=1, every index is checked.
"""

import operator
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from unbraid._jit.records import LANES, ArrayLayout, get_layout
from unbraid._jit.simd import lanes_type

# An intrinsic's first argument is numba's own, which would mislead a type checker.
_intrinsic: Any = intrinsic
_WORD = ir.IntType(64)


class ArrayType(types.Type):
    """A C-ordered array. Where ``item`` is lanes, index i gives elements i to i + 7."""

    def __init__(self, item: Any, ndim: int) -> None:
        self.item, self.ndim = item, ndim
        super().__init__(f"{item}_array{ndim}")

    def get_item_type(self, index: Any) -> Any:
        remaining_ndim = self.ndim - (len(index) if isinstance(index, types.BaseTuple) else 1)
        return ArrayType(self.item, remaining_ndim) if remaining_ndim else self.item


class RecordType(types.Type):
    def __init__(self, record: type) -> None:
        self.record = record
        super().__init__(record.__name__)


@cache
def _get_numba_layout(record: type) -> dict[str, tuple[int, Any]]:
    """Each field's first word and numba type."""
    return {name: (word, _convert_type(hint)) for name, (word, hint) in get_layout(record).items()}


def _convert_type(hint: Any) -> Any:
    scalars = {int: types.int64, float: types.float64, bool: types.boolean}
    if isinstance(hint, ArrayLayout):
        return ArrayType(lanes_type if hint.is_simd else scalars[hint.item], hint.ndim)
    return scalars.get(hint) or RecordType(hint)


@_intrinsic
def call_address(_: Any, address: Any, a: Any, b: Any, c: Any) -> Any:
    """Call a C function of up to three doubles. C calling conventions ignore surplus arguments."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])

    return types.float64(types.int64, types.float64, types.float64, types.float64), emit


@_intrinsic
def abort_kernel(_: Any) -> Any:
    """Return from every calling kernel with the status of an exception."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.if_then(cgutils.true_bit):
            context.call_conv.return_user_exc(builder, InterruptedError)
        return context.get_dummy_value()

    return types.none(), emit


def make_record_opener(record: type) -> Any:
    """A compiled function from a record's header address to the record."""

    @_intrinsic
    def open_record(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], _WORD.as_pointer())

        return RecordType(record)(address), emit

    return open_record


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORD.as_pointer())


@register_model(ArrayType)
class _ArrayModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.ArrayType(_WORD, 1 + numba_type.ndim))


@infer_getattr
class _RecordFields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:  # type: ignore[override]
        return _get_numba_layout(record.record).get(name, (0, None))[1]


def _get_field_pointer(
    context: Any, builder: Any, record: RecordType, header: Any, name: str
) -> Any:
    word, kind = _get_numba_layout(record.record)[name]
    pointer = builder.gep(header, [_WORD(word)])
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer()), kind


@lower_getattr_generic(RecordType)
def _get_field(context: Any, builder: Any, record: Any, header: Any, name: str) -> Any:
    pointer, kind = _get_field_pointer(context, builder, record, header, name)
    value = _tag_access(builder, builder.load(pointer), "field")
    if isinstance(kind, ArrayType | RecordType):  # Only numbers are ever assigned.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return context.data_model_manager[kind].from_data(builder, value)


def _tag_access(builder: Any, access: Any, kind: str) -> Any:
    """Tell LLVM that accesses of different kinds never overlap, so it can keep them in
    registers.
    """
    node = builder.module.add_metadata
    scalar = node([kind, node(["records"]), _WORD(0)])
    access.set_metadata("tbaa", node([scalar, scalar, _WORD(0)]))
    return access


def _get_item_kind(array: ArrayType) -> str:
    return "integer" if array.item is types.int64 else "float"


@lower_setattr_generic(RecordType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    pointer, kind = _get_field_pointer(context, builder, signature.args[0], args[0], name)
    value = context.cast(builder, args[1], signature.args[1], kind)
    _tag_access(
        builder,
        builder.store(context.data_model_manager[kind].as_data(builder, value), pointer),
        "field",
    )


@type_callable(operator.getitem)
def _type_get_item(context: Any) -> Any:
    return lambda array, index: array.get_item_type(index) if isinstance(array, ArrayType) else None


@type_callable(operator.setitem)
def _type_set_item(context: Any) -> Any:
    def typer(array: Any, index: Any, value: Any) -> Any:
        return types.none(array, index, array.item) if isinstance(array, ArrayType) else None

    return typer


def _locate_item(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The address of an indexed item, followed by the lengths of the axes that are left."""
    array, index = signature.args[:2]
    address, *lengths = cgutils.unpack_tuple(builder, args[0])
    is_tuple = isinstance(index, types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, args[1]) if is_tuple else [args[1]]
    offset = _WORD(0)
    for axis, length in enumerate(lengths):
        offset = builder.mul(offset, length)
        if axis < len(indices):
            offset = builder.add(offset, indices[axis])
            if vars(config)["BOUNDSCHECK"]:
                extra_lanes = (
                    LANES - 1 if array.item == lanes_type and axis == array.ndim - 1 else 0
                )
                last = builder.add(indices[axis], _WORD(extra_lanes))
                with builder.if_then(builder.icmp_unsigned(">=", last, length)):
                    message = f"in {builder.function.name}"
                    context.call_conv.return_user_exc(builder, IndexError, (message,))
    return [builder.add(address, builder.mul(offset, _WORD(8))), *lengths[len(indices) :]]


@lower_builtin(operator.getitem, ArrayType, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    words = _locate_item(context, builder, signature, args)
    if len(words) > 1:
        return cgutils.pack_array(builder, words)
    item = context.get_value_type(signature.return_type)
    access = builder.load(builder.inttoptr(words[0], item.as_pointer()), align=8)
    return _tag_access(builder, access, _get_item_kind(signature.args[0]))


@lower_builtin(operator.setitem, ArrayType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    [address] = _locate_item(context, builder, signature, args)
    access = builder.store(args[2], builder.inttoptr(address, args[2].type.as_pointer()), align=8)
    _tag_access(builder, access, _get_item_kind(signature.args[0]))
    return context.get_dummy_value()


@_intrinsic
def get_scalar_view(_: Any, rows: Any) -> Any:
    """The same memory as a row or rows, indexed one row at a time."""
    return ArrayType(types.float64, rows.ndim)(rows), lambda _, __, ___, args: args[0]


@_intrinsic
def length(_: Any, array: Any) -> Any:
    return types.int64(array), lambda _, builder, __, args: builder.extract_value(args[0], 1)
