"""Numbers rounded for reading."""

import math

_DOUBLE_DIGITS = 15


def format_number(value: float, digits: int = 4) -> str:
    """A number to that many significant digits; one up to a million keeps its integer part."""
    text = f"{value + 0.0:.{digits}g}"
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e6 else text


def format_rounded(value: float, sd: float) -> str:
    """Round to the second significant digit of the standard deviation."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return format_number(value, 10 if sd == 0 else 4)
    leading = _get_exponent(max(abs(value), sd), _DOUBLE_DIGITS)
    last = max(_get_exponent(sd, 2) - 1, leading - _DOUBLE_DIGITS + 1)
    value = round(value, -last) + 0.0  # adding zero turns -0.0 into 0.0
    if leading >= -4 and last <= 3:
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{max(_get_exponent(value, _DOUBLE_DIGITS) - last, 0)}e}" if value else "0"


def format_with_sd(value: float, sd: float) -> str:
    """Such as "1.235 ± 0.012"."""
    return f"{format_rounded(value, sd)} ± {format_rounded(sd, sd)}"


def format_percent(share: float) -> str:
    return f"{format_number(100 * share, 3 if share > 0.99 else 2)}%"


def format_count(count: float, noun: str) -> str:
    """Such as "1 curve" and "1,200 points"."""
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"


def _get_exponent(value: float, digits: int) -> int:
    """The power of ten of the leading digit, once rounded to that many digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])
