"""The table of operations: each one's value, derivative, magnitude rule and opcode."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special


class Magnitude(Enum):
    """How the size of a result follows from the sizes of its arguments."""

    SUM = auto()  # the arguments and the result have one size
    PRODUCT = auto()
    QUOTIENT = auto()
    POWER = auto()
    SQUARE_ROOT = auto()
    UNCHANGED = auto()
    LOGARITHM = auto()  # the argument is near 1, and the result is dimensionless
    TRANSCENDENTAL = auto()  # the argument varies by a few units, and the result is dimensionless
    DIMENSIONLESS = auto()  # the arguments have one size, and the result is dimensionless
    DENSITY = auto()  # the arguments have one size, and the result has its reciprocal
    BRANCHES = auto()  # as SUM, without the first argument
    UNKNOWN = auto()


class Operation(NamedTuple):
    """``differentiate`` takes the node f, its arguments (a, b, c) and their derivatives.

    The engine evaluates an operation with ``scipy_name`` by calling that function of
    ``scipy.special.cython_special`` on each row. Any other needs a branch in its interpreter.
    """

    evaluate: Callable[..., Any]
    differentiate: Callable[..., Any]
    magnitude: Magnitude = Magnitude.TRANSCENDENTAL
    scipy_name: str = ""


def _differentiate_choice(condition: Any, first: Any, second: Any) -> Any:
    return second + condition.apply("step") * (first - second)


def _wrap_scipy(name: str, differentiate: Callable[..., Any]) -> Operation:
    return Operation(lambda *args: getattr(special, name)(*args), differentiate, scipy_name=name)


def _differentiate_numerically(f: Any, *args_and_derivatives: Any) -> Any:
    """Central differences in the positive shape arguments, which precede the last argument."""
    args, total = f.args, 0
    for index, derivative in enumerate(args_and_derivatives[len(args) : -1]):
        shifted = [[*args[:index], args[index] * r, *args[index + 1 :]] for r in (1.0001, 0.9999)]
        above, below = (first.apply(f.op, *rest) for first, *rest in shifted)
        total = total + (above - below) / (0.0002 * args[index]) * derivative
    return total


def _differentiate_incomplete_gamma(sign: int) -> Callable[..., Any]:
    def differentiate(f: Any, a: Any, x: Any, da: Any, dx: Any) -> Any:
        density = ((a - 1) * x.apply("log") - x - a.apply("log_gamma")).apply("exp")
        return _differentiate_numerically(f, a, x, da, dx) + sign * density * dx

    return differentiate


def _differentiate_incomplete_beta(
    f: Any, a: Any, b: Any, x: Any, da: Any, db: Any, dx: Any
) -> Any:
    log_beta = a.apply("log_gamma") + b.apply("log_gamma") - (a + b).apply("log_gamma")
    density = ((a - 1) * x.apply("log") + (b - 1) * (1 - x).apply("log") - log_beta).apply("exp")
    return _differentiate_numerically(f, a, b, x, da, db, dx) + density * dx


def _evaluate_lambertw(a: Any) -> Any:
    """The real principal branch. scipy gives NaN for the float nearest to the branch point."""
    value = np.where(a > -1 / math.e, special.lambertw(a, tol=1e-14).real, np.nan)
    return np.where(a == -1 / math.e, -1.0, value)


def _differentiate_sinc(f: Any, a: Any, da: Any) -> Any:
    series = a * (a * a * (1 / 30 - a * a / 840) - 1 / 3)
    return (0.03 - a.apply("abs")).apply("select", series, (a.apply("cos") - f) / a) * da


def _evaluate_voigt(x: Any, sigma: Any, gamma: Any) -> Any:
    return np.where(gamma >= 0, special.voigt_profile(x, np.abs(sigma), gamma), np.nan)


def _evaluate_voigt_dispersion(x: Any, sigma: Any, gamma: Any) -> Any:
    width = math.sqrt(2) * np.abs(sigma)
    return special.wofz((x + 1j * gamma) / width).imag / (math.sqrt(math.pi) * width)


def _differentiate_faddeeva(x: Any, sigma: Any, gamma: Any) -> tuple[Any, Any]:
    """dV/dx and dD/dx, where V + iD = w(z)/(sigma sqrt(2 pi)), from w' = 2i/sqrt(pi) - 2zw."""
    profile, dispersion = (x.apply(op, sigma, gamma) for op in ("voigt", "voigt_dispersion"))
    real, imaginary = gamma * dispersion - x * profile, x * dispersion + gamma * profile
    return real / (sigma * sigma), (1 / math.pi - imaginary) / (sigma * sigma)


def _differentiate_voigt(f: Any, x: Any, sigma: Any, gamma: Any, dx: Any, ds: Any, dg: Any) -> Any:
    """d/dgamma is i d/dx, and d/dsigma follows from homogeneity.

    These cancel as sigma tends to 0. There V + iD = (i/pi)(q + sigma**2 q**3 + 3 sigma**4 q**5),
    with q = 1/(x + i gamma), is differentiated instead.
    """
    by_x, dispersion_by_x = _differentiate_faddeeva(x, sigma, gamma)
    by_sigma = (gamma * dispersion_by_x - x * by_x - f) / sigma
    general = by_x * dx + by_sigma * ds - dispersion_by_x * dg
    square, variance = x * x + gamma * gamma, sigma * sigma
    real, imaginary = [1, x / square], [0, -gamma / square]  # of the powers of q
    for a, b in (1, 1), (2, 1), (2, 2), (4, 1):
        real.append(real[a] * real[b] - imaginary[a] * imaginary[b])
        imaginary.append(real[a] * imaginary[b] + imaginary[a] * real[b])
    series = (
        (imaginary[2] + 3 * variance * imaginary[4]) * dx
        + (real[2] + 3 * variance * real[4]) * dg
        - 2 * sigma * (imaginary[3] + 6 * variance * imaginary[5]) * ds
    )
    return (3e-5 * square - variance).apply("select", series / math.pi, general)


def _differentiate_voigt_dispersion(
    f: Any, x: Any, sigma: Any, gamma: Any, dx: Any, ds: Any, dg: Any
) -> Any:
    by_gamma, by_x = _differentiate_faddeeva(x, sigma, gamma)
    return by_x * dx - (f + x * by_x + gamma * by_gamma) / sigma * ds + by_gamma * dg


def _differentiate_call(f: Any, *args_and_derivatives: Any) -> Any:
    function, _, *inputs = f.args
    total = 0
    for index, derivative in enumerate(args_and_derivatives[-len(inputs) :]):
        partial = function.with_value(function.value.differentiate(index))
        total = total + partial.apply("call", f, *inputs) * derivative
    return total


_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _evaluate_spline_step(t: Any) -> Any:
    """The integral of the quadratic B-spline on [-1.5, 1.5]."""
    t = np.clip(t, -1.5, 1.5)
    return 0.5 + t * (0.75 - t * t / 3) + np.sign(t) * np.maximum(abs(t) - 0.5, 0) ** 3 / 2


def _differentiate_spline_step(f: Any, t: Any, dt: Any) -> Any:
    outer, inner = ((limit - t.apply("abs")).apply("max", 0) for limit in (1.5, 0.5))
    return (outer**2 - 3 * inner**2) / 2 * dt


OPERATIONS = {
    "add": Operation(np.add, lambda f, a, b, da, db: da + db, Magnitude.SUM),
    "mul": Operation(np.multiply, lambda f, a, b, da, db: da * b + a * db, Magnitude.PRODUCT),
    "div": Operation(np.divide, lambda f, a, b, da, db: (da - f * db) / b, Magnitude.QUOTIENT),
    "pow": Operation(
        np.power,
        lambda f, a, b, da, db: b * a ** (b - 1) * da + f * a.apply("log") * db,
        Magnitude.POWER,
    ),
    "min": Operation(
        np.minimum, lambda f, a, b, da, db: _differentiate_choice(b - a, da, db), Magnitude.SUM
    ),
    "max": Operation(
        np.maximum, lambda f, a, b, da, db: _differentiate_choice(a - b, da, db), Magnitude.SUM
    ),
    "exp": Operation(np.exp, lambda f, a, da: f * da),
    "log": Operation(np.log, lambda f, a, da: da / a, Magnitude.LOGARITHM),
    "sqrt": Operation(np.sqrt, lambda f, a, da: da / (2 * f), Magnitude.SQUARE_ROOT),
    "sin": Operation(np.sin, lambda f, a, da: a.apply("cos") * da),
    "cos": Operation(np.cos, lambda f, a, da: -a.apply("sin") * da),
    "arctan": Operation(np.arctan, lambda f, a, da: da / (1 + a * a)),
    "tanh": Operation(np.tanh, lambda f, a, da: (1 - f * f) * da),
    "abs": Operation(
        np.abs, lambda f, a, da: _differentiate_choice(a, da, -da), Magnitude.UNCHANGED
    ),
    "expm1": Operation(np.expm1, lambda f, a, da: a.apply("exp") * da),
    "log1p": Operation(np.log1p, lambda f, a, da: da / (1 + a), Magnitude.LOGARITHM),
    "arctan2": Operation(
        np.arctan2,
        lambda f, a, b, da, db: (b * da - a * db) / (a * a + b * b),
        Magnitude.DIMENSIONLESS,
    ),
    "sinc": Operation(
        lambda a: np.where(a == 0, 1.0, np.divide(np.sin(a), a)), _differentiate_sinc
    ),
    "lambertw": Operation(_evaluate_lambertw, lambda f, a, da: (-f).apply("exp") / (1 + f) * da),
    # Even in sigma, and undefined for a negative gamma.
    "voigt": Operation(_evaluate_voigt, _differentiate_voigt, Magnitude.DENSITY),
    "voigt_dispersion": Operation(
        _evaluate_voigt_dispersion, _differentiate_voigt_dispersion, Magnitude.DENSITY
    ),
    "erf": _wrap_scipy("erf", lambda f, a, da: _ERF_SLOPE * (-a * a).apply("exp") * da),
    "erfc": _wrap_scipy("erfc", lambda f, a, da: -_ERF_SLOPE * (-a * a).apply("exp") * da),
    "erfcx": _wrap_scipy("erfcx", lambda f, a, da: (2 * a * f - _ERF_SLOPE) * da),
    "gammaln": _wrap_scipy("gammaln", lambda f, a, da: a.apply("psi") * da),
    "psi": _wrap_scipy("psi", lambda f, a, da: a.apply("trigamma") * da),
    # The arguments are a `PythonFunction`, the value that it differentiates (or 0), and its inputs.
    "call": Operation(
        lambda function, *args: function.evaluate(*args), _differentiate_call, Magnitude.UNKNOWN
    ),
    "spline_step": Operation(_evaluate_spline_step, _differentiate_spline_step),
    # 1 where the argument is positive, else 0.
    "step": Operation(
        lambda a: np.heaviside(a, 0.0), lambda f, a, da: 0 * da, Magnitude.DIMENSIONLESS
    ),
    # b where a is positive, else c. The other branch may be undefined.
    "select": Operation(
        lambda a, b, c: np.where(a > 0, b, c),
        lambda f, a, b, c, da, db, dc: a.apply("select", db, dc),
        Magnitude.BRANCHES,
    ),
    # The rest serve the noise families. The first three need a positive argument.
    "log_gamma": Operation(lambda a: special.gammaln(a), lambda f, a, da: a.apply("digamma") * da),
    "digamma": Operation(lambda a: special.digamma(a), lambda f, a, da: a.apply("trigamma") * da),
    "trigamma": Operation(lambda a: special.zeta(2, a), lambda f, a, da: math.nan * da),
    "log_two_cosh": Operation(lambda a: np.logaddexp(a, -a), lambda f, a, da: a.apply("tanh") * da),
    "log_ndtr": _wrap_scipy(
        "log_ndtr", lambda f, a, da: (-0.5 * a * a - f).apply("exp") / math.sqrt(2 * math.pi) * da
    ),
    "gammainc": _wrap_scipy("gammainc", _differentiate_incomplete_gamma(1)),
    "gammaincc": _wrap_scipy("gammaincc", _differentiate_incomplete_gamma(-1)),
    "betainc": _wrap_scipy("betainc", _differentiate_incomplete_beta),
}
OPCODES = {name: opcode for opcode, name in enumerate(OPERATIONS)}
