"""Calls from compiled code to a C function that works on whole rows."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic


@intrinsic
def _call_on_rows(
    _: Any, address: Any, target: Any, a: Any, b: Any, scalars: Any, low: Any, high: Any
) -> Any:
    """Call ``address`` with the addresses of the four arrays, followed by the two integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = [*(builder.extract_value(array, 0) for array in args[1:5]), *args[5:]]
        function_type = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(words))
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), words)
        return context.get_dummy_value()

    return types.none(types.int64, target, a, b, scalars, types.int64, types.int64), emit


# Callers do not pass the first argument, which is numba's own.
call_on_rows: Any = _call_on_rows
