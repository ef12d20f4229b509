"""Branch-free elementary and special functions on SIMD vectors. libm's are scalar."""

import math

from unbraid._jit.compilation import inline_kernel
from unbraid._jit.simd import (
    SimdFloat,
    broadcast,
    clear_exponent,
    exponent_to_low_bits,
    fused_multiply_add,
    low_bits_to_exponent,
    maximum,
    minimum,
    set_exponent_0,
    set_exponent_52,
    sqrt,
    where,
)

# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Constants in parts, so that reducing a large argument loses no digits.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_PI_LOW, _PI_LOWER = 1.2246467991473532e-16, -2.9947698097183397e-33
# Past this, the spacing of floats exceeds 0.1 radians, and sin and cos give NaN.
_MAX_ANGLE = 1e15

# Taylor coefficients, highest power first.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_EXPM1_SERIES = tuple(1 / math.factorial(n) for n in range(14, 0, -1))
_SIN_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(9, -1, -1))
_ARTANH_SERIES = tuple(1 / (2 * n + 1) for n in range(9, -1, -1))


@inline_kernel
def _evaluate_polynomial(coefficients: tuple[float, ...], x: SimdFloat) -> SimdFloat:
    """Horner's rule in the square, on an even number of terms, which halves the latency."""
    square, value = x * x, x * coefficients[0] + coefficients[1]
    for index in range(2, len(coefficients), 2):
        value = value * square + (x * coefficients[index] + coefficients[index + 1])
    return value


@inline_kernel
def exp(x: SimdFloat) -> SimdFloat:
    """Results too small to be normal floats are 0, which also keeps later sums fast."""
    reduced = minimum(710.0, maximum(-708.0, x))
    rounded = reduced * (1 / math.log(2)) + _ROUNDER
    exponent = rounded - _ROUNDER
    remainder = (reduced - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    # 2**(exponent - 1) is finite when 2**exponent would overflow.
    value = (
        2.0 * _evaluate_polynomial(_EXP_SERIES, remainder) * low_bits_to_exponent(rounded + 1022.0)
    )
    return where(x < -708.0, 0.0, value)


@inline_kernel
def log(x: SimdFloat) -> SimdFloat:
    is_tiny = x < 2.0**-1000
    normal = where(is_tiny, x * 2.0**100, x)
    exponent = set_exponent_52(exponent_to_low_bits(normal)) - (2.0**52 + 1023)
    mantissa = set_exponent_0(clear_exponent(normal))
    is_high = mantissa > math.sqrt(2)
    exponent += where(is_high, 1.0, 0.0) - where(is_tiny, 100.0, 0.0)
    mantissa = where(is_high, 0.5 * mantissa, mantissa)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    value = 2.0 * ratio * _evaluate_polynomial(_ARTANH_SERIES, ratio * ratio) + exponent * math.log(
        2
    )
    value = where(x < math.inf, value, x)
    return where(x > 0.0, value, where(x == 0.0, -math.inf, math.nan))


@inline_kernel
def expm1(x: SimdFloat) -> SimdFloat:
    return where(abs(x) < 0.4, x * _evaluate_polynomial(_EXPM1_SERIES, x), exp(x) - 1.0)


@inline_kernel
def log1p(x: SimdFloat) -> SimdFloat:
    """log(1 + x), plus the first-order term in the rounding error of the sum."""
    rounded = 1.0 + x
    correction = (x - (rounded - 1.0)) / rounded
    return log(rounded) + where(abs(correction) < 1.0, correction, 0.0)


@inline_kernel
def sin(x: SimdFloat, phase_over_pi: float) -> SimdFloat:
    """sin(x + pi*phase_over_pi): 0 gives the sine and 0.5 the cosine."""
    half_turns = (x * (1 / math.pi) + phase_over_pi + _ROUNDER) - _ROUNDER
    reduction = phase_over_pi - half_turns
    remainder = (
        fused_multiply_add(reduction, math.pi, x) + reduction * _PI_LOW + reduction * _PI_LOWER
    )
    is_even = 0.5 * half_turns == (0.5 * half_turns + _ROUNDER) - _ROUNDER
    value = where(is_even, remainder, -remainder) * _evaluate_polynomial(
        _SIN_SERIES, remainder * remainder
    )
    return where(abs(x) < _MAX_ANGLE, value, math.nan)


@inline_kernel
def arctan(x: SimdFloat) -> SimdFloat:
    is_inverted = abs(x) > 1.0
    tangent = where(is_inverted, -1.0 / x, x)
    for _ in range(3):  # Each pass halves the angle.
        tangent = tangent / (1.0 + sqrt(1.0 + tangent * tangent))
    angle = 8.0 * tangent * _evaluate_polynomial(_ARTANH_SERIES, -tangent * tangent)
    return angle + where(is_inverted, where(x > 0.0, math.pi / 2, -math.pi / 2), 0.0)


@inline_kernel
def arctan2(y: SimdFloat, x: SimdFloat) -> SimdFloat:
    angle = arctan(where((y == 0.0) & (x == 0.0), 0.0, y / x))
    return angle + where(x < 0.0, where(y < 0.0, -math.pi, math.pi), 0.0)


@inline_kernel
def tanh(x: SimdFloat) -> SimdFloat:
    square = x * x
    near_zero = x * (1.0 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return where(abs(x) < 0.02, near_zero, 1.0 - 2.0 / (exp(2.0 * x) + 1.0))


# The gamma functions need x > 0. They move it up by this much, to where asymptotic series converge.
_GAMMA_SHIFT = 10
# The Bernoulli numbers B(n) for n = 12, 10, ..., 2.
_BERNOULLI = {12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_LOG_GAMMA_SERIES = tuple(b / (n * (n - 1)) for n, b in _BERNOULLI.items())
_DIGAMMA_SERIES = tuple(b / n for n, b in _BERNOULLI.items())
_TRIGAMMA_SERIES = tuple(_BERNOULLI.values())


@inline_kernel
def _compute_rising_factorial(x: SimdFloat) -> tuple[SimdFloat, SimdFloat, SimdFloat, SimdFloat]:
    """The shifted x, and the product of the factors skipped with its first two derivatives."""
    small = minimum(x, _GAMMA_SHIFT)
    product, first, second = small, broadcast(1.0), broadcast(0.0)
    for step in range(1, _GAMMA_SHIFT):
        factor = small + step
        second, first = second * factor + 2.0 * first, first * factor + product
        product *= factor
    is_small = x < _GAMMA_SHIFT
    return (
        where(is_small, x + _GAMMA_SHIFT, x),
        where(is_small, product, 1.0),
        where(is_small, first, 0.0),
        where(is_small, second, 0.0),
    )


@inline_kernel
def log_gamma(x: SimdFloat) -> SimdFloat:
    z, product, _, _ = _compute_rising_factorial(x)
    inverse = 1.0 / z
    series = inverse * _evaluate_polynomial(_LOG_GAMMA_SERIES, inverse * inverse)
    return (z - 0.5) * log(z) - z + 0.5 * math.log(2 * math.pi) + series - log(product)


@inline_kernel
def digamma(x: SimdFloat) -> SimdFloat:
    z, product, first, _ = _compute_rising_factorial(x)
    inverse = 1.0 / z
    series = _evaluate_polynomial(_DIGAMMA_SERIES, inverse * inverse)
    return log(z) - inverse * (0.5 + inverse * series) - first / product


@inline_kernel
def trigamma(x: SimdFloat) -> SimdFloat:
    z, product, first, second = _compute_rising_factorial(x)
    inverse, skipped = 1.0 / z, (first * first - second * product) / (product * product)
    series = _evaluate_polynomial(_TRIGAMMA_SERIES, inverse * inverse)
    return inverse * (1.0 + inverse * (0.5 + inverse * series)) + skipped


_LAMBERT_SERIES = (769 / 17280, -43 / 540, 11 / 72, -1 / 3, 1.0, -1.0)
_FADDEEVA_STEP = 0.5


def _compute_node_weight(position: float) -> float:
    """The trapezoidal weight of a pair of nodes at +-position steps. Node 0 is its own pair."""
    weight = _FADDEEVA_STEP / math.pi**1.5 * math.exp(-((position * _FADDEEVA_STEP) ** 2))
    return weight if position else weight / 2


_NODE_WEIGHTS = tuple(_compute_node_weight(index) for index in range(13))
_STAGGERED_WEIGHTS = tuple(_compute_node_weight(index + 0.5) for index in range(13))


@inline_kernel
def lambertw(x: SimdFloat) -> SimdFloat:
    """The principal branch, by Newton's method on w + log(w) = log(x)."""
    root = sqrt(2.0 * math.e * (x + 1 / math.e))
    series = _evaluate_polynomial(_LAMBERT_SERIES, root)  # about the branch point
    w = where(x < -0.25, series, log(1.0 + x))
    for _ in range(5):
        w = w / (1.0 + w) * (1.0 + log(x / w))
    w = where(root < 0.01, series, where(abs(x) < 1e-9, x - x * x, w))
    return where(x == math.inf, x, w)


@inline_kernel
def voigt(x: SimdFloat, sigma: SimdFloat, gamma: SimdFloat) -> tuple[SimdFloat, SimdFloat]:
    """The Voigt profile and its dispersion: the parts of w(z)/(sigma sqrt(2 pi)).

    The Faddeeva function w is a Gaussian integral of i/(pi (z - t)). The trapezoidal rule with step
    h, plus the residue at t = z, has a relative error near exp(-(pi/h)**2). Of two staggered grids,
    the one further from Re z is used. Each node adds a Lorentzian, so sigma = 0 is no special case.
    """
    width = math.sqrt(2) * abs(sigma)
    u, v = x / width, gamma / width
    position = u * (1 / _FADDEEVA_STEP)
    fraction = position - ((position + _ROUNDER) - _ROUNDER)
    is_staggered = abs(fraction) < 0.25
    real = imaginary = broadcast(0.0)
    for index in range(len(_NODE_WEIGHTS)):
        weight = where(is_staggered, _STAGGERED_WEIGHTS[index], _NODE_WEIGHTS[index])
        node = width * _FADDEEVA_STEP * (where(is_staggered, 0.5, 0.0) + index)
        left, right = x + node, x - node
        left_square, right_square = left * left + gamma * gamma, right * right + gamma * gamma
        weight /= left_square * right_square
        real += weight * (left_square + right_square)
        imaginary += weight * (left * right_square + right * left_square)
    # The residue is 2 q exp(-z**2)/(q - 1), with q = exp(2 pi i (z - first node)/h).
    angle = 2 * math.pi * (fraction - where(is_staggered, 0.5, 0.0))
    decay = exp(-2 * math.pi / _FADDEEVA_STEP * v)
    phase = angle - 2.0 * u * v
    size = 2.0 * decay * exp(v * v - u * u) / (math.sqrt(math.pi) * width)
    pole_real, pole_imaginary = decay * sin(angle, 0.5) - 1.0, decay * sin(angle, 0.0)
    size /= pole_real * pole_real + pole_imaginary * pole_imaginary
    cosine, sine = size * sin(phase, 0.5), size * sin(phase, 0.0)
    has_residue = (v < math.pi / _FADDEEVA_STEP) & (abs(u) < 30.0)
    real = gamma * real + where(has_residue, cosine * pole_real + sine * pole_imaginary, 0.0)
    imaginary += where(has_residue, sine * pole_real - cosine * pole_imaginary, 0.0)
    return where(gamma < 0.0, math.nan, real), imaginary
