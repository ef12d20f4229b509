"""Parsing of flag values."""

import math
import re
from collections.abc import Iterable, Iterator

from unbraid._core.errors import InputError
from unbraid._formula.parse import parse_formula

_NAME = r"[^\W\d][\w.]*"
_SETTING_SEPARATOR = re.compile(rf"[,;\s]+(?={_NAME}\s*[=<>])")
_SETTING = re.compile(rf"\s*({_NAME})\s*(=|[<>]=?)(.*)", re.DOTALL)
_DOUBLE_INEQUALITY = re.compile(rf"([^<>=]+)<=?\s*({_NAME})\s*<=?([^<>=]+)")
_DEFINITION = re.compile(r"\s*([^<>=]*[^<>=\s])\s*=\s*(\S.*)", re.DOTALL)


def parse_number(text: str, flag_name: str) -> float:
    """Parse a number, or a constant expression such as -pi/2."""
    try:
        return float(text)
    except ValueError:
        pass
    try:
        expression = parse_formula(text).expression
    except InputError:
        expression = None
    if expression is None or expression.op != "number":
        raise InputError(
            f"{flag_name} needs a number, such as 0.5 or 1e-3, not {text.strip()[:60]!r}."
        )
    return float(expression.value)


def parse_choice(text: str | None) -> str | None:
    return text and text.strip().lower().replace("-", "_")


def parse_curve_count(text: str) -> int | str:
    if text.strip().lower() == "auto":
        return "auto"
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise InputError(f"-k needs an integer number of curves, or auto, not {text[:60]!r}.")
    return int(text)


def parse_noise(text: str) -> str | float:
    return text.lower() if text.isalpha() else parse_number(text, "--noise")


def parse_shares(text: str) -> str | list[float]:
    if text.isalpha():
        return text.lower()
    parts = re.split(r"[,:;\s]+", _strip_brackets(text))
    return [parse_number(part.removesuffix("%"), "--shares") for part in parts]


def parse_names(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in re.findall(r"[^,;\s]+", text)]


def parse_settings(texts: Iterable[str], flag_name: str) -> dict[str, float]:
    """Parse NAME=VALUE. Each text may hold several."""
    settings: dict[str, float] = {}
    for name, sign, text in _split_settings(texts, flag_name, "NAME=VALUE, such as offset=0"):
        value = parse_number(text, f"{flag_name} {name}")
        if sign != "=" or name in settings:
            raise InputError(f"{flag_name} needs one value for {name}. Write {name}=VALUE, once.")
        settings[name] = value
    return settings


def parse_definitions(texts: Iterable[str]) -> dict[str, str]:
    """Parse the NAME=FORMULA of --derive."""
    definitions = {}
    for text in texts:
        if not (match := _DEFINITION.fullmatch(text)):
            raise InputError(
                f"Cannot parse --derive {text[:60]!r}. "
                "Write NAME=FORMULA, such as half_life=log(2)*tau."
            )
        if match[1] in definitions:
            raise InputError(f"--derive defines {match[1]} twice. Give each quantity its own name.")
        definitions[match[1]] = match[2]
    return definitions


def parse_bounds(texts: Iterable[str]) -> dict[str, tuple[float, float]]:
    """Parse NAME=LOW:HIGH, NAME>LOW, LOW<NAME<HIGH and variants. Repeated bounds intersect."""
    normalized = (
        f"{match[2]}={match[1]}:{match[3]}" if (match := _DOUBLE_INEQUALITY.fullmatch(t)) else t
        for t in texts
    )
    bounds: dict[str, tuple[float, float]] = {}
    syntax = "NAME=LOW:HIGH, such as rate=-1:0"
    for name, sign, text in _split_settings(normalized, "--bounds", syntax):
        low, high = _parse_interval(name, {"=": text, ">": f"{text}:", "<": f":{text}"}[sign[0]])
        previous_low, previous_high = bounds.get(name, (low, high))
        bounds[name] = max(low, previous_low), min(high, previous_high)
    return bounds


def _parse_interval(name: str, text: str) -> tuple[float, float]:
    ends = re.split(r":|,|(?<!\.)\.\.(?!\.)|\sto\s", _strip_brackets(text))
    if len(ends) != 2:
        raise InputError(
            f"--bounds {name} needs two ends, not {text[:60]!r}. Write {name}=LOW:HIGH; "
            "an empty end is unbounded."
        )
    low, high = (
        parse_number(end, f"--bounds {name}") if end.strip() else default
        for end, default in zip(ends, (-math.inf, math.inf), strict=True)
    )
    return low, high


def _split_settings(texts: Iterable[str], flag_name: str, syntax: str) -> Iterator[tuple[str, ...]]:
    for text in texts:
        for part in _SETTING_SEPARATOR.split(text.strip()):
            if not (match := _SETTING.fullmatch(part)):
                raise InputError(f"Cannot parse {flag_name} {part[:60]!r}. Write {syntax}.")
            yield match.groups()


def _strip_brackets(text: str) -> str:
    match = re.fullmatch(r"\s*[\[(]([^()]*)[\])]\s*", text)
    return (match[1] if match else text).strip()
