"""One curve of a model: its formula and its parameter settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from unbraid._core.errors import InputError
from unbraid._formula.builtin_curves import DISCOVERY_CURVES, CurveDefinition, expand_builtin
from unbraid._formula.parse import Formula, parse_formula
from unbraid._formula.python_curves import TranslatedFunction, translate_function

SETTINGS = ("bounds", "fix", "start")


@dataclass(frozen=True)
class Curve:
    """A built-in name, a formula or a Python function, with settings keyed by parameter name.

    A function ``f(x, a, b=1, ...)`` is replaced by formula text, and its defaults join ``start``.
    """

    formula: str
    name: str = ""
    x_range: tuple[float, float] | None = None
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fix: Mapping[str, float] = field(default_factory=dict)
    start: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given: Any = translate_function(self.formula) if callable(self.formula) else self.formula
        if isinstance(given, TranslatedFunction):
            start = dict(given.start) | dict(check_mapping(self.start, "start"))
            vars(self).update(formula=given.formula, start=start)
        if not isinstance(self.formula, str) or not isinstance(self.name, str):
            raise InputError(
                f"A curve is text, such as 'line' or 'a*exp(b*x)', or a function, and its name is "
                f"text, not {self.formula!r:.60} and {self.name!r:.60}."
            )
        if self.x_range is not None:
            x_range = _check_interval(self.x_range, "x_range")
            if not math.isfinite(x_range[1] - x_range[0]):
                raise InputError(f"x_range needs two finite limits, not {self.x_range!r}.")
            object.__setattr__(self, "x_range", x_range)
        for option, check in (
            ("bounds", _check_interval),
            ("fix", check_finite),
            ("start", check_finite),
        ):
            settings = self._check_setting_names(option).items()
            checked = {key: check(value, f"{option} of {key}") for key, value in settings}
            object.__setattr__(self, option, checked)
        for key in self.fix.keys() & self.bounds.keys():
            if not self.bounds[key][0] <= self.fix[key] <= self.bounds[key][1]:
                raise InputError(f"{key} is fixed outside its bounds. Drop one of the two.")

    @property
    def definition(self) -> CurveDefinition:
        return expand_builtin(self.formula)

    @property
    def parsed(self) -> Formula:
        return parse_formula(self.definition.formula)

    @property
    def format_version(self) -> int:
        is_new_builtin = self.definition.builtin_name not in (None, "poly", *DISCOVERY_CURVES)
        return 2 if is_new_builtin else self.parsed.format_version

    def _check_setting_names(self, option: str) -> Mapping[str, Any]:
        given, names = check_mapping(getattr(self, option), option), self.parsed.names
        for key in given:
            if key not in names:
                raise InputError(
                    f"{option} names {key!r}, which is not in {self.definition.formula!r:.100}. "
                    f"Its names are {', '.join(names)}."
                )
        return given


def check_mapping(given: Any, option: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"{option} must map parameter names to values, not be {given!r:.60}.")
    return given


def check_finite(value: Any, parameter_name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or value <= -1e308
        or not value < 1e308
    ):
        raise InputError(f"{parameter_name} must be a finite number, not {value!r:.60}.")
    return float(value)


def _check_interval(pair: Any, parameter_name: str) -> tuple[float, float]:
    """A pair of limits, where None or infinity leaves that side open."""
    try:
        low, high = pair
        low = -math.inf if low is None or low == -math.inf else check_finite(low, parameter_name)
        high = math.inf if high is None or high == math.inf else check_finite(high, parameter_name)
    except TypeError, ValueError:
        raise InputError(
            f"{parameter_name} must be two numbers, low and high, not {pair!r:.60}."
        ) from None
    if not low < high:
        raise InputError(
            f"{parameter_name} runs from {low:g} to {high:g}. Put the lower limit first; "
            "to hold a parameter at one value, use fix."
        )
    return low, high
