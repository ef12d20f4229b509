"""A quadrature rule for one curve, which then serves its derivatives and nearby parameters."""

from collections.abc import Callable, Iterable

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._results.grid import build_exterior_grid, build_grid, refine_grid

_NODE_COUNT = 8
_TAIL_DOUBLING_COUNT = 400
_TOLERANCE = 1e-4  # of the error estimate, relative to the integral of the absolute value


@np.errstate(all="ignore")
def build_quadrature(
    function: Callable[[Floats], Floats],
    limits: tuple[float, float],
    data_range: tuple[float, float],
    landmarks: Iterable[float],
) -> tuple[Floats, Floats]:
    """Return the nodes and weights of a composite Gauss-Legendre rule between ``limits``."""
    low, high = sorted(limits)
    edges = _build_panel_edges(function, low, high, data_range, landmarks)
    nodes, weights = _build_panel_rules(edges, _NODE_COUNT)
    check_nodes, check_weights = _build_panel_rules(edges, _NODE_COUNT // 2)
    terms = function(nodes.ravel()).reshape(nodes.shape) * weights
    check_terms = function(check_nodes.ravel()).reshape(check_nodes.shape) * check_weights
    errors = abs(terms.sum(axis=1) - check_terms.sum(axis=1))
    # Far out in an infinite tail a formula may overflow, so the last finite panel ends it.
    finite = np.flatnonzero(np.isfinite(errors))
    first = finite[0] if np.isinf(low) and len(finite) else 0
    last = finite[-1] if np.isinf(high) and len(finite) else len(errors) - 1
    panels, magnitudes = slice(first, last + 1), abs(terms).sum(axis=1)
    tails = [magnitudes[index] for index, end in ((first, low), (last, high)) if np.isinf(end)]
    if not errors[panels].sum() + sum(tails) <= _TOLERANCE * magnitudes[panels].sum() < np.inf:
        raise InputError(
            f"The integral from low={limits[0]:g} to high={limits[1]:g} does not converge: the "
            "curve is undefined or unbounded there, or does not decay to 0. Use narrower limits."
        )
    return nodes[panels].ravel(), weights[panels].ravel() * (1 if limits[0] <= limits[1] else -1)


def _build_panel_edges(
    function: Callable[[Floats], Floats],
    low: float,
    high: float,
    data_range: tuple[float, float],
    landmarks: Iterable[float],
) -> Floats:
    start = low if np.isfinite(low) else min(data_range[0], high)
    end = high if np.isfinite(high) else max(data_range[1], start)
    seeds = [*landmarks, *build_grid(*data_range), *build_exterior_grid(*data_range, 60)]
    core, _ = refine_grid(function, build_grid(start, end, seeds))
    # Panels shrink geometrically towards the limits, where an integrable singularity may lie.
    offsets = (end - start) * 0.5 ** np.arange(8, 200)
    tails = build_exterior_grid(start, end, _TAIL_DOUBLING_COUNT)
    near_limits = [
        limit + sign * offsets[offsets > 1e-13 * abs(limit)]
        for limit, sign in ((start, 1), (end, -1))
    ]
    edges = np.unique(np.concatenate([core, *near_limits, tails]))
    return edges[(edges >= low) & (edges <= high)]


def _build_panel_rules(edges: Floats, node_count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    half_widths = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + half_widths * (1 + nodes), half_widths * weights
