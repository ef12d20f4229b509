"""Dataclasses of numbers and arrays that compiled code reaches through one pointer.

numba would pass every array of a tuple, member by member, in every call. Here a record is a
header of 64-bit words, and an array is its address and its shape. Indices are never negative.
This module does not import numba, so a run with a cached engine never does.
"""

import ctypes
import math
import struct
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np

LANES = 8
_DTYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64)}


class ArrayLayout(NamedTuple):
    """A C-ordered array. If ``is_simd``, the last index i selects elements i to i + LANES - 1."""

    item: type
    ndim: int
    is_simd: bool = False


Vector = Annotated[Any, ArrayLayout(float, 1)]
Matrix = Annotated[Any, ArrayLayout(float, 2)]
Array3D = Annotated[Any, ArrayLayout(float, 3)]
IntVector = Annotated[Any, ArrayLayout(int, 1)]
IntMatrix = Annotated[Any, ArrayLayout(int, 2)]
SimdArray = Annotated[Any, ArrayLayout(float, 1, is_simd=True)]
SimdMatrix = Annotated[Any, ArrayLayout(float, 2, is_simd=True)]
SimdArray3D = Annotated[Any, ArrayLayout(float, 3, is_simd=True)]


@cache
def get_layout(record: type) -> dict[str, tuple[int, Any]]:
    """Each field's first word, and its `ArrayLayout`, scalar type or record class."""
    layout, word = {}, 0
    for name, hint in get_type_hints(record, include_extras=True).items():
        field_type = hint.__metadata__[0] if hasattr(hint, "__metadata__") else hint
        layout[name] = (word, field_type)
        word += 1 + getattr(field_type, "ndim", 0)
    return layout


@dataclass(eq=False)
class Record:
    """Kernels may assign to a record's numbers, but Python sees only changes inside arrays."""

    def __post_init__(self) -> None:
        words: list[int] = []
        record: type = type(self)
        for name, (_, field_type) in get_layout(record).items():
            value = getattr(self, name)
            if type(field_type) is ArrayLayout:
                is_valid = value.ndim == field_type.ndim and value.dtype == _DTYPES[field_type.item]
                if not (is_valid and value.flags.c_contiguous):
                    raise TypeError(f"{name} must be a contiguous array with {field_type}.")
                words += (_get_address(value), *value.shape)
            elif field_type is float:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(value.address if isinstance(value, Record) else int(value))
        self.header = np.array(words, dtype=np.int64)
        self.address: int = _get_address(self.header)


def _get_address(array: np.ndarray) -> int:
    """The buffer protocol is three times as fast as ``array.ctypes``, but needs write access."""
    if not array.size:
        return 0
    if array.flags.writeable:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data


def allocate_record[Type: Record](record: type[Type], shapes: dict[str, tuple[int, ...]]) -> Type:
    """A record of zeroed arrays with those shapes. They share one buffer, which is much faster."""
    key: type = record
    size, fields, header, is_address = _plan_buffer(key, tuple(shapes.items()))
    buffer, instance = np.zeros(size), object.__new__(record)
    for name, shape, dtype, offset in fields:
        setattr(instance, name, np.ndarray(shape, dtype, buffer, offset))
    instance.header = header + is_address * _get_address(buffer)
    instance.address = _get_address(instance.header)
    return instance


@lru_cache(maxsize=1024)
def _plan_buffer(
    record: type, shapes: tuple[tuple[str, tuple[int, ...]], ...]
) -> tuple[int, list[tuple[str, tuple[int, ...], np.dtype, int]], np.ndarray, np.ndarray]:
    """The size, the fields, the header for a buffer at address 0, and a mask of its addresses."""
    layout, shape_of = get_layout(record), dict(shapes)
    fields, words, size = [], list[int](), 0
    for name, (_, field_type) in layout.items():
        fields.append((name, shape_of[name], _DTYPES[field_type.item], 8 * size))
        words += (8 * size, *shape_of[name])
        size += math.prod(shape_of[name])
    is_address = np.zeros(len(words), np.int64)
    is_address[[word for word, _ in layout.values()]] = 1
    return size, fields, np.array(words), is_address


def allocate_aligned(*shape: int) -> SimdMatrix:
    """Zeroed rows that each start on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    skip = -_get_address(memory) // 8 % LANES
    return memory[skip : skip + size].reshape(shape)
