"""A model's options: their defaults, their choices and their validation."""

import math
from collections.abc import Iterable
from typing import Any

from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_CURVES
from unbraid._model.curve import check_finite

NOISE_CHOICES = ("auto", "shared", "separate", "varying", "proportional")
SHARES_CHOICES = ("auto", "constant", "varying", "equal")
FAMILY_CHOICES = (
    "auto",
    "gaussian",
    "student_t",
    "skewed",
    "lognormal",
    "gamma",
    "beta",
    "poisson",
    "negative_binomial",
    "binomial",
)
RANDOM_EFFECTS_CHOICES = ("auto", "none", "intercept", "slope")

# The options that format 1 of the stored files lacks.
FORMAT_2_DEFAULTS = {"family": "auto", "random_effects": "auto", "share_variables": ()}
OPTION_DEFAULTS = {
    "noise": "auto",
    "shares": "auto",
    "outliers": "auto",
    "estimate": "best",
    "tie": (),
    "margin": 0.0,
    "variables": ("x",),
    **FORMAT_2_DEFAULTS,
}


def check_curve_count(count: int) -> None:
    if not 1 <= count <= MAX_CURVES:
        raise InputError(f"A model needs from 1 to the limit of {MAX_CURVES} curves, not {count}.")


def check_choice(value: Any, option: str, choices: tuple[str, ...], alternative: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{option} must be one of {listed}{alternative}, not {value!r:.60}.")
    return value


def check_noise(noise: Any) -> str | float:
    if isinstance(noise, str):
        return check_choice(noise, "noise", NOISE_CHOICES, " or a standard deviation")
    if not check_finite(noise, "A known noise (for one value per row, use y_error)") > 0:
        raise InputError(f"A known noise is a standard deviation above 0, not {noise}.")
    return float(noise)


def check_shares(shares: Any, curve_count: int) -> str | tuple[float, ...]:
    if isinstance(shares, str) or not isinstance(shares, Iterable):
        return check_choice(shares, "shares", SHARES_CHOICES, " or a list of numbers")
    values = [check_finite(share, "A share") for share in shares]
    if len(values) != curve_count or min(values) <= 0 or sum(values) == math.inf:
        raise InputError(
            f"shares needs {curve_count} numbers above 0, one per curve, not {values!r:.80}."
        )
    # Shares that sum to 1 are not rescaled, so that a model file reads back unchanged.
    total = 1 if math.isclose(sum(values), 1) else sum(values)
    return tuple(share / total for share in values)


def check_outliers(outliers: Any) -> str | bool:
    if type(outliers).__name__ == "bool":  # Python's or numpy's
        return bool(outliers)
    return check_choice(outliers, "outliers", ("auto",), ", True or False")


def check_names(names: Any, option: str) -> tuple[str, ...]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(entry, str) for entry in listed):
        raise InputError(f"{option} must be a list of names, not {names!r:.60}.")
    return tuple(dict.fromkeys(listed))
