"""Cubic splines on [0, 1] with equal segments, in the basis of cumulative B-splines.

The first coefficient is a level, and each other is the difference of two neighbouring B-spline
coefficients. So the spline is monotone if those have one sign, and a line if they are equal.
"""

from unbraid._formula.expression import Node

SEGMENT_COUNT = 20
SPLINE_FORMULA = f"spline(x, {', '.join(f'c{j}' for j in range(SEGMENT_COUNT + 3))})"


def build_spline(u: Node, level: Node, *increments: Node) -> Node:
    """It is constant from two segments beyond either end."""
    scaled = max(len(increments) - 2, 1) * u
    return sum(
        (c * (scaled + (0.5 - j)).apply("spline_step") for j, c in enumerate(increments)), level
    )


def scale_spline_formula(low: float, high: float) -> str:
    """`SPLINE_FORMULA` with its segments spanning that range of x."""
    return SPLINE_FORMULA.replace(
        "x", f"(x {'+' if low < 0 else '-'} {abs(low)!r})/{(high - low) or 1.0!r}", 1
    )
