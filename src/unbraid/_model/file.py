"""The model file: a model as TOML that people read and edit."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Protocol

lazy from tomli_w import dumps

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._core.stored import check_format, read_text
from unbraid._model.curve import Curve
from unbraid._model.options import OPTION_DEFAULTS, check_curve_count

_OPTIONS = list(OPTION_DEFAULTS)
_CURVE_KEYS = [field.name for field in fields(Curve)]


class _Storable(Protocol):
    """A model, which also has an attribute for each key of `OPTION_DEFAULTS`."""

    @property
    def curves(self) -> tuple[Curve, ...]: ...
    @property
    def format_version(self) -> int: ...


def read_model_table(path: PathLike) -> dict[str, Any]:
    """The file's contents, without its format number."""
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a model file in valid TOML: {error}. "
            'Text needs straight quotes, as in formula = "a*x + b", and decimals a point.'
        ) from None
    check_format(table.pop("format", 1), path)
    return table


def format_model(model: _Storable) -> str:
    options = {"format": model.format_version, **model_to_table(model)}
    blocks = ["[[curve]]\n" + _format_entries(curve) for curve in options.pop("curve")]
    return "\n".join([_format_entries(options), *blocks])


def model_to_table(model: _Storable) -> dict[str, Any]:
    """The model as plain values, without those that are at their defaults."""
    options = {key: getattr(model, key) for key in _OPTIONS}
    curves = [
        {key: getattr(curve, key) for key in ["name", *_CURVE_KEYS] if getattr(curve, key)}
        for curve in model.curves
    ]
    changed = {key: value for key, value in options.items() if value != OPTION_DEFAULTS[key]}
    return changed | {"curve": curves}


def parse_model_table(table: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `model_to_table`, as keyword arguments of `Model`."""
    options = dict(table)
    if "formula" in options and "curve" not in options:  # a single curve needs no header
        options["curve"] = {key: options.pop(key) for key in _CURVE_KEYS if key in options}
    _check_keys(options, ["curve", *_OPTIONS], _CURVE_KEYS, "under a [[curve]] line")
    entries = options.pop("curve", None)
    if not entries:
        raise InputError('There is no curve. Add a [[curve]] line, then formula = "...".')
    entries = entries if isinstance(entries, list) else [entries]
    check_curve_count(len(entries))
    return options | {"curves": [_parse_curve(e, number) for number, e in enumerate(entries, 1)]}


def _parse_curve(entry: Any, number: int) -> Curve:
    try:
        if not isinstance(entry, dict):
            return Curve(entry)
        _check_keys(entry, _CURVE_KEYS, ["format", *_OPTIONS], "above the first [[curve]] line")
        if "formula" not in entry:
            raise InputError('It has no formula. Add one, such as formula = "a*x + b".')
        return Curve(**entry)
    except InputError as error:
        raise InputError(f"curve {number}: {error}") from None


def _check_keys(
    table: Mapping[str, Any], allowed: list[str], misplaced: list[str], destination: str
) -> None:
    for key in table:
        if key in misplaced:
            raise InputError(f"{key} is in the wrong place. Move it {destination}.")
        if key not in allowed:
            matches = difflib.get_close_matches(key.lower()[:40], allowed + misplaced, n=1)
            hint = f"Did you mean {matches[0]!r}? " if matches else ""
            raise InputError(
                f"Unknown key {key!r:.60}. {hint}The keys here are {', '.join(allowed)}."
            )


def _format_entries(table: Mapping[str, Any]) -> str:
    """One line per value, where tomli_w would write each pair of bounds on four."""
    lines = []
    for key, value in table.items():
        if isinstance(value, Mapping):
            lines += [f"{key}.{_format_assignment(name, entry)}" for name, entry in value.items()]
        else:
            lines.append(_format_assignment(key, value))
    return "".join(lines)


def _format_assignment(key: str, value: Any) -> str:
    if not isinstance(value, tuple):
        return dumps({key: value})
    items = (dumps({"v": item}).removeprefix("v = ").rstrip("\n") for item in value)
    return dumps({key: []}).removesuffix("]\n") + ", ".join(items) + "]\n"
