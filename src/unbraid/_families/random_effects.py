"""Gaussian random offsets of a subject in level and slope.

With Z = [1, u] for the scaled first variable u, and W the rows' inverse variances, a subject's
covariance is W⁻¹ + ZDZ'. For A = Z'WZ and b = Z'W(y - mean), the offsets' posterior covariance is
M = (D⁻¹ + A)⁻¹, and the log density is that of independent rows plus (b'Mb - log|I + DA|)/2.
"""

from typing import NamedTuple

from unbraid._families.definitions import SHAPES
from unbraid._formula.expression import ZERO, Node, make_name

# Each row holds its subject's sums of w, wu and wu², and of wr and wur. Here w is the row's weight
# over its squared relative error, and r its residual.
SUM_NAMES = ("sum_w", "sum_wu", "sum_wuu", "sum_wr", "sum_wur")
SCALED_X, UNIT_FRACTION = make_name("scaled_x"), make_name("unit_fraction")


class RandomEffects(NamedTuple):
    log_density_term: Node  # each row's part of its subject's correction
    offset: Node  # the posterior mean of the row's random offset
    posterior_covariance: tuple[Node, Node, Node]  # M00, M01, M11


def build_covariance(effect_count: int) -> tuple[Node, Node, Node]:
    """D00, D01 and D11, from the logs of the Cholesky factor's diagonal and its row ratio."""
    level_variance = (2 * SHAPES[0]).apply("exp")
    if effect_count == 1:
        return level_variance, ZERO, ZERO
    covariance = level_variance * SHAPES[2]
    return level_variance, covariance, covariance * SHAPES[2] + (2 * SHAPES[1]).apply("exp")


def build_variance_floor(effect_count: int) -> Node:
    """The noise variance below which b'Mb cancels the rows' squares to rounding error."""
    level_variance, _, slope_variance = build_covariance(effect_count)
    return 1e-9 * (level_variance + slope_variance)


def build_random_effects(effect_count: int, variance: Node) -> RandomEffects:
    a00, a01, a11, b0, b1 = (make_name(name) / variance for name in SUM_NAMES)
    d00, d01, d11 = build_covariance(effect_count)
    det_d = (2 * (SHAPES[0] + SHAPES[1])).apply("exp") if effect_count == 2 else ZERO
    det_a = (a00 * a11 - a01 * a01).apply("max", 0)
    determinant = 1 + d00 * a00 + 2 * d01 * a01 + d11 * a11 + det_d * det_a
    m00, m01, m11 = (
        m / determinant for m in (d00 + det_d * a11, d01 - det_d * a01, d11 + det_d * a00)
    )
    level, slope = m00 * b0 + m01 * b1, m01 * b0 + m11 * b1
    correction = (level * b0 + slope * b1 - determinant.apply("log")) / 2
    return RandomEffects(UNIT_FRACTION * correction, level + slope * SCALED_X, (m00, m01, m11))
