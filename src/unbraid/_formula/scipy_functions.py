"""Addresses of scipy's special functions, for calls from compiled code."""

import ctypes
import re
from functools import cache

lazy from scipy.special import cython_special


@cache
def get_scipy_address(name: str) -> int:
    """The address of the variant of ``cython_special.<name>`` that takes and returns doubles."""
    get_signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return next(
        get_pointer(capsule, get_signature(capsule))
        for key, capsule in cython_special.__pyx_capi__.items()
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", key)
        and re.match(rb"double \((double, )+int ", get_signature(capsule))
    )
