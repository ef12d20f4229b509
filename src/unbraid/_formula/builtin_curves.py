"""The built-in curves: each is only a name for a formula."""

import difflib
import math
import re
from functools import lru_cache
from typing import NamedTuple

from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_DEGREE
from unbraid._formula.splines import SPLINE_FORMULA


def _format_polynomial(degree: int) -> str:
    terms = ["c0", "c1*x", *(f"c{power}*x**{power}" for power in range(2, degree + 1))]
    return " + ".join(terms[: degree + 1])


BUILTIN_CURVES = {
    "constant": "level",
    "line": "slope*x + intercept",
    "quadratic": _format_polynomial(2),
    "cubic": _format_polynomial(3),
    "exp": "amplitude*exp(rate*x) + offset",
    "log": "scale*log(x) + offset",
    "sine": "amplitude*sin(frequency*x + phase) + offset",
    "power": "scale*x**exponent",
    "logistic": "height/(1 + exp(-rate*(x - midpoint))) + offset",
    "saturation": "height*x/(half + x)",
    "peak": "height*exp(-((x - center)/width)**2/2) + offset",
    "hinge": "level + left*min(x - knee, 0) + right*max(x - knee, 0)",
    "hill": "bottom + (top - bottom)/(1 + (ec50/x)**hill_slope)",
    "gompertz": "height*exp(-exp(-rate*(x - midpoint))) + offset",
    "lorentzian": "height/(1 + ((x - center)/width)**2) + offset",
    "voigt": "area*voigt(x - center, sigma, gamma) + offset",
}
# Ledgers identify an analysis by its candidates, so this list must not change.
DISCOVERY_CURVES = (
    *("constant", "line", "quadratic", "cubic", "exp", "log"),
    *("sine", "power", "logistic", "saturation", "peak", "hinge"),
)
_SYNONYMS = {
    "const": "constant",
    "linear": "line",
    "parabola": "quadratic",
    "poly": "poly(N)",
    "polynomial": "poly(N)",
    "exponential": "exp",
    "logarithm": "log",
    "sinusoid": "sine",
    "cosine": "sine",
    "powerlaw": "power",
    "sigmoid": "logistic",
    "gauss": "peak",
    "gaussian": "peak",
    "piecewise": "hinge",
    "cauchy": "lorentzian",
    "dose_response": "hill",
    "michaelis_menten": "saturation",
}
_SMOOTH_PATTERN = re.compile(r"(?:smooth|spline)\s*(?:\(\s*(\w*)\s*\))?")
_DIRECTIONS = {"increasing": 1, "decreasing": -1}
_POLYNOMIAL_PATTERN = re.compile(
    r"poly\s*\(\s*([0-9]{1,9})\s*(?:,\s*ridge\s*=\s*([-+.0-9eE]+)\s*)?\)"
)


class CurveDefinition(NamedTuple):
    """A curve's text with any built-in name expanded."""

    builtin_name: str | None  # the name of the built-in curve
    formula: str
    ridge: float = 0.0
    direction: int = 0  # of a monotone spline: 1 or -1

    @property
    def is_smooth(self) -> bool:
        """Whether it is a penalized spline, in x scaled to [0, 1] over the data."""
        return self.builtin_name == "smooth"


@lru_cache(maxsize=1024, typed=True)
def expand_builtin(text: str) -> CurveDefinition:
    """Turn a built-in name into its formula. Any other text is a formula already."""
    text = text.strip() if type(text) is str else text  # A subclass may carry a function.
    if text in BUILTIN_CURVES:
        return CurveDefinition(text, BUILTIN_CURVES[text])
    if match := _SMOOTH_PATTERN.fullmatch(text):
        return _expand_smooth(match[1])
    if re.match(r"poly\s*\(", text) and not re.search(r"\)\s*=", text):
        return _expand_polynomial(text)
    if text.isidentifier() and len(text) > 2 and text != BUILTIN_CURVES["constant"]:
        _raise_unknown_name(text)
    return CurveDefinition(None, text)


def _expand_smooth(direction: str | None) -> CurveDefinition:
    if direction and direction not in _DIRECTIONS:
        raise InputError(
            f"Cannot read smooth({direction:.40}). "
            "Write smooth, smooth(increasing) or smooth(decreasing)."
        )
    return CurveDefinition("smooth", SPLINE_FORMULA, 1.0, _DIRECTIONS.get(direction or "", 0))


def _expand_polynomial(text: str) -> CurveDefinition:
    match = _POLYNOMIAL_PATTERN.fullmatch(text)
    try:
        ridge = float(match[2] or 0) if match else math.nan
    except ValueError:
        ridge = math.nan
    if not match or not 0 <= ridge < math.inf:
        raise InputError(
            f"Cannot read {text[:80]!r}. Write poly(N) or poly(N, ridge=L), "
            "with an integer degree N and a penalty L, neither negative."
        )
    degree = int(match[1])
    if degree > MAX_DEGREE:
        raise InputError(f"Degree {degree} exceeds the limit of {MAX_DEGREE}. Use a lower one.")
    return CurveDefinition("poly", _format_polynomial(degree), ridge)


def _raise_unknown_name(name: str) -> None:
    """A single word would parse as a constant, but it is more likely a misspelt built-in."""
    matches = difflib.get_close_matches(
        name.lower()[:40], [*BUILTIN_CURVES, "smooth", *_SYNONYMS], n=1
    )
    hint = f"Did you mean {_SYNONYMS.get(matches[0], matches[0])!r}? " if matches else ""
    raise InputError(
        f"There is no built-in curve {name[:80]!r}. {hint}"
        f"Choose from {', '.join(BUILTIN_CURVES)}, smooth and poly(N), or type a formula in x."
    )
