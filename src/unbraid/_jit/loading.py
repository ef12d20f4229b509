"""Loading compiled object code without importing numba."""

import ctypes
from collections.abc import Callable

from llvmlite import binding

# numba's calling convention: a status is returned, and a result and an exception are written.
_EntryPoint = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_EXCEPTION_STATUS = 1


def describe_processor() -> str:
    """All that object code assumes about this machine."""
    features = binding.get_host_cpu_features().flatten()
    return f"{binding.get_process_triple()} {binding.get_host_cpu_name()} {features}"


def load_object_code(symbol: str, object_code: bytes) -> Callable[[int], None]:
    """The function from `compile_to_object_code`. A call to it releases the GIL."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    entry_point = _EntryPoint(engine.get_function_address(symbol))
    entry_point.engine = engine  # type: ignore[attr-defined]  # It owns the machine code.

    def call(address: int) -> None:
        result, exception = ctypes.c_void_p(), ctypes.c_void_p()
        if entry_point(ctypes.byref(result), ctypes.byref(exception), address) >= _EXCEPTION_STATUS:
            raise RuntimeError(_read_exception_message(exception))

    return call


def _read_exception_message(exception: ctypes.c_void_p) -> str:
    """numba's exception record starts with a pickle's address and length."""
    pickle_address, length = (ctypes.c_uint64 * 2).from_address(exception.value or 0)
    return f"A kernel raised {ctypes.string_at(pickle_address, length & 0xFFFFFFFF)!r}"
