"""Drawing fitted curves. The points alone set the axis limits, so a pole cannot compress them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D

from unbraid._core.columns import Floats
from unbraid._display.figures import darken_color
from unbraid._results import FittedCurve
from unbraid._results.grid import build_grid, refine_grid


def sample_curve(curve: FittedCurve) -> tuple[Floats, Floats]:
    """Return x and y that follow the curve on a linear or a logarithmic axis."""
    return refine_grid(curve, build_grid(*curve.x_range, curve.landmarks))


def draw_curve(ax: Axes, curve: FittedCurve, color: Any, level: float | None, **style: Any) -> None:
    """Draw the curve over its x_range, with its confidence band unless ``level`` is None."""
    x, y = sample_curve(curve)
    defaults: dict[str, Any] = {"color": darken_color(color), "lw": 1.4, "zorder": 3}
    ax.add_artist(Line2D(x, y, **defaults | style))
    if level is not None:
        _fill_between(ax, x, *curve.band(x, level), color=color, alpha=0.22)


def is_sum_of_components(curve: FittedCurve) -> bool:
    """Whether the terms are curves in their own right, unlike those of a polynomial or a hinge."""
    parameters = [term.expression.names.difference(curve.variables) for term in curve.terms]
    sizes = list(map(len, parameters))
    return len(sizes) > 1 and max(sizes) > 1 and sum(sizes) == len(frozenset().union(*parameters))


def draw_terms(ax: Axes, curve: FittedCurve, color: str) -> None:
    """Draw each peak on the baseline. Without peaks, draw each term on the constant offset."""
    x, y = sample_curve(curve)
    values = curve.evaluate_terms(x)
    names = [term.name for term in curve.terms if term.area is not None] or list(values)
    baseline, line_color = y - sum(values[name] for name in names), darken_color(color)
    for name in names:
        top = baseline + values[name]
        ax.add_artist(Line2D(x, top, color=line_color, lw=0.9, ls="--", label=name))
        _fill_between(ax, x, baseline, top, color=color, alpha=0.07)
    ax.add_artist(Line2D(x, baseline, color=line_color, lw=0.9, ls=":", label="baseline"))
    if ax.get_yscale() == "linear" and (is_finite := np.isfinite(baseline)).any():
        ax.update_datalim(np.column_stack([x, baseline])[is_finite])
        ax.autoscale_view()


def _fill_between(ax: Axes, x: Floats, low: Floats, high: Floats, **style: Any) -> None:
    outline = np.column_stack([np.r_[x, x[::-1]], np.r_[low, high[::-1]]])
    outline = outline[np.isfinite(outline[:, 1])]
    ax.add_collection(PolyCollection([outline], lw=0, **style), autolim=False)
