"""Records as strict JSON that reads back bit for bit.

A record's keys come from its schema, and the types of their values from its annotations.
"""

import base64
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._model import Model
from unbraid._model.file import model_to_table
from unbraid._storage.schema import get_stored_keys

_NOT_FINITE = ("inf", "-inf", "nan")  # strict JSON has no such numbers, so they are stored as text
_get_annotations = cache(get_type_hints)


def encode_value(value: Any) -> Any:
    if isinstance(value, Model):
        return encode_value(model_to_table(value))
    if is_dataclass(value):
        keys = get_stored_keys(type(value)).items()
        return {key: encode_value(getattr(value, name)) for name, key in keys}
    if isinstance(value, np.ndarray):
        little_endian = value.astype(value.dtype.newbyteorder("<"), copy=False)
        packed = base64.b64encode(little_endian.tobytes()).decode()
        return {"dtype": little_endian.dtype.str, "shape": value.shape, "base64": packed}
    if isinstance(value, Mapping):
        return {key: encode_value(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [encode_value(entry) for entry in value]
    scalar = value.item() if isinstance(value, np.generic) else value
    return str(scalar) if isinstance(scalar, float) and not math.isfinite(scalar) else scalar


def decode_fields(stored: Mapping[str, Any], record_type: type) -> dict[str, Any]:
    """Return the fields whose keys are present. An error names the key."""
    annotations, decoded = _get_annotations(record_type), {}
    for name, key in get_stored_keys(record_type).items():
        try:
            if key in stored:
                decoded[name] = decode_value(stored[key], annotations[name])
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise ValueError(f"{key}: {error}") from None
    return decoded


def decode_value(stored: Any, annotation: Any) -> Any:
    container, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return stored
    if annotation is Model:
        return _decode_model(stored)
    if annotation in (Floats, Integers):
        return _decode_array(stored, "f" if annotation == Floats else "iu")
    if isinstance(annotation, type) and is_dataclass(annotation):
        return annotation(**decode_fields(stored, annotation))
    if container is UnionType:  # always X | None
        return None if stored is None else decode_value(stored, arguments[0])
    if container is dict:
        return {key: decode_value(entry, arguments[1]) for key, entry in stored.items()}
    if container in (tuple, list):
        is_uniform = container is list or arguments[-1] is Ellipsis
        types = arguments[:1] * len(stored) if is_uniform else arguments
        entries = zip(decode_value(stored, list), types, strict=True)
        return container(decode_value(*entry) for entry in entries)
    if annotation is float and (type(stored) is int or stored in _NOT_FINITE):
        return float(stored)
    if not isinstance(stored, annotation):
        raise TypeError(f"expected {annotation.__name__}, not {stored!r:.40}")
    return stored


def _decode_model(table: Mapping[str, Any]) -> Model:
    curves = [
        curve | {"bounds": decode_value(curve.get("bounds", {}), dict[str, tuple[float, float]])}
        for curve in table["curve"]
    ]
    return Model.from_table({**table, "curve": curves})


def _decode_array(stored: Mapping[str, Any], dtype_kinds: str) -> np.ndarray:
    dtype = np.dtype(decode_value(stored["dtype"], str))
    if dtype.kind not in dtype_kinds:
        raise TypeError(f"unexpected dtype {dtype}")
    flat = np.frombuffer(base64.b64decode(stored["base64"], validate=True), dtype)
    return flat.astype(dtype.newbyteorder("=")).reshape(stored["shape"])
