"""Drawing a fit's rows as points."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from unbraid._core.columns import Floats
from unbraid._display.figures import GREY, get_color, get_marker
from unbraid._display.numbers import format_count, format_percent
from unbraid._results import FitResult, FittedCurve

_MAX_VECTOR_POINTS = 3000
# If the noise is below this fraction of the y range, the curve's line would hide its points.
_MIN_VISIBLE_NOISE = 0.003
_MAX_ERROR_BARS = 500
_OUTLIER_COLOR = "#333333"

type Legend = list[tuple[Artist, str]]


class Coordinates(NamedTuple):
    """The position of each row of a fit in a plot."""

    x: Floats
    y: Floats


def has_one_variable(fit: FitResult) -> bool:
    """Whether the curves depend on the first variable only. The shares may depend on others."""
    return all(len(curve.used_variables) == 1 for curve in fit.curves)


@np.errstate(all="ignore")
def compute_coordinates(fit: FitResult) -> Coordinates:
    """With several variables, x is the fitted value. Binomial counts become proportions."""
    trials = fit.row_options.get("trials", 1.0)
    x = fit.x[fit.model.variables[0]]
    if not has_one_variable(fit):
        x = fit.compute_fitted_values()[1] / trials
    is_dropped = np.isin(np.arange(len(x)), fit.dropped)
    return Coordinates(
        np.where(is_dropped, np.nan, x), np.where(is_dropped, np.nan, fit.y / trials)
    )


def get_x_label(fit: FitResult, x_label: str | None, y_label: str) -> str:
    if x_label is not None:
        return x_label
    return fit.model.variables[0] if has_one_variable(fit) else f"fitted {y_label}"


def get_y_label(fit: FitResult, y_label: str) -> str:
    return f"{y_label} / trials" if y_label and "trials" in fit.row_options else y_label


def draw_points(ax: Axes, x: Floats, y: Floats, point_count: int, **style: Any) -> None:
    """Size the markers for a plot of ``point_count`` points. Many are rasterised."""
    is_dense = point_count > _MAX_VECTOR_POINTS
    defaults: dict[str, Any] = {
        "marker": "o",
        "markersize": _compute_marker_size(point_count),
        "markeredgewidth": 0,
        "alpha": 0.5 if is_dense else 0.75,
    }
    ax.plot(x, y, ls="none", rasterized=is_dense, **defaults | style)


def draw_assigned_points(
    ax: Axes, fit: FitResult, points: Coordinates, min_probability: float
) -> Legend:
    """A point whose probability is below ``min_probability`` is hollow."""
    row_count = len(fit.y)
    is_uncertain = (fit.probabilities.max(axis=1) < min_probability) & (fit.labels >= 0)
    hollow = {"markerfacecolor": "none", "markeredgewidth": _get_edge_width(row_count)}
    # The curve with the smallest share is drawn last, on top.
    for index in np.argsort([-curve.share for curve in fit.curves]):
        is_assigned = fit.labels == index
        size = _compute_marker_size(math.sqrt(is_assigned.sum() * row_count))
        size = max(size, 5) if hides_points(fit, fit.curves[index], points) else size
        filled = {"color": get_color(index), "marker": get_marker(index), "markersize": size}
        for rows, style in (is_uncertain, filled | hollow), (~is_uncertain, filled):
            x, y = (column[rows & is_assigned] for column in points)
            draw_points(ax, x, y, row_count, **style)
    line_style, entries = "-" if has_one_variable(fit) else "none", []
    for index, curve in enumerate(fit.curves):
        handle = build_legend_handle(get_color(index), get_marker(index), ls=line_style)
        entries.append((handle, f"{curve.name} ({format_percent(curve.share)})"))
    if is_uncertain.any():
        handle = build_legend_handle(GREY, "o", markerfacecolor="none")
        entries.append((handle, f"probability < {min_probability:g}"))
    return list(entries)


def draw_outliers(
    ax: Axes,
    points: Coordinates,
    is_outlier: np.ndarray,
    is_assigned: np.ndarray,
    max_distance: float = 3,
) -> Legend:
    """Outliers are crosses. One that would compress the y axis is a triangle at the edge.

    ``max_distance`` is in multiples of the range of the assigned points.
    """
    if not (count := int(is_outlier.sum())):
        return []
    assigned, low, high = points.y[is_assigned], -np.inf, np.inf
    if len(assigned) and (margin := max_distance * np.ptp(assigned)):
        low, high = assigned.min() - margin, assigned.max() + margin
    is_below, is_above = is_outlier & (points.y < low), is_outlier & (points.y > high)
    is_shown, size = is_outlier & ~is_below & ~is_above, min(_compute_marker_size(count), 4)
    style: dict[str, Any] = {"color": _OUTLIER_COLOR, "marker": "x", "markersize": size}
    x, y = (column[is_shown] for column in points)
    draw_points(ax, x, y, count, markeredgewidth=_get_edge_width(count), **style)
    for rows, edge, marker in (is_below, 0.015, "v"), (is_above, 0.985, "^"):
        if rows.any():
            x, transform = points.x[rows], ax.get_xaxis_transform()
            edge_style = style | {"marker": marker, "transform": transform}
            draw_points(ax, x, np.full(len(x), edge), count, **edge_style)
    off_scale_count = count - int(is_shown.sum())
    note = f", {off_scale_count:,} off scale" if off_scale_count else ""
    return [(build_legend_handle(_OUTLIER_COLOR, "x"), f"outliers ({count:,}{note})")]


def draw_subject_lines(ax: Axes, fit: FitResult, points: Coordinates) -> None:
    """Join each subject's rows in order of x."""
    if fit.subject_indices is None:
        return
    order = np.lexsort((points.x, fit.subject_indices))
    order = order[np.isfinite(points.x[order])]
    pairs = np.column_stack([order[:-1], order[1:]])
    pairs = pairs[np.equal(*fit.subject_indices[pairs.T])]
    opacity = float(np.clip(4 / math.sqrt(len(fit.subjects)), 0.04, 0.5))
    for label in np.unique(fit.labels[pairs[:, 0]]):
        lines = LineCollection(
            np.column_stack(points)[pairs[fit.labels[pairs[:, 0]] == label]],
            color=get_color(label) if label >= 0 else GREY,
            lw=0.6,
            alpha=opacity,
            zorder=1,
            rasterized=len(pairs) > _MAX_VECTOR_POINTS,
        )
        ax.add_collection(lines, autolim=False)


def draw_row_options(ax: Axes, fit: FitResult, points: Coordinates) -> Legend:
    """Draw error bars, and mark each censored y with the direction of its true value."""
    errors = [fit.row_options.get(name) for name in ("y_error", "x_error")]
    if any(error is not None for error in errors) and len(fit.y) <= _MAX_ERROR_BARS:
        rows = fit.labels >= 0
        y_error, x_error = (None if error is None else error[rows] for error in errors)
        x, y = (column[rows] for column in points)
        ax.errorbar(x, y, y_error, x_error, fmt="none", ecolor=GREY, elinewidth=0.7, zorder=1)
    entries: Legend = []
    for side, marker, label in (-1, "1", "at most"), (1, "2", "at least"):
        if (rows := (fit.row_options.get("censored", 0) == side) & np.isfinite(points.y)).any():
            size = 2 * _compute_marker_size(len(fit.y))
            style = {"color": _OUTLIER_COLOR, "marker": marker, "markersize": size}
            style["markeredgewidth"] = _get_edge_width(len(fit.y))
            draw_points(ax, points.x[rows], points.y[rows], len(fit.y), **style)
            entries.append((build_legend_handle(_OUTLIER_COLOR, marker), f"censored: {label}"))
    return entries


def build_dropped_entry(fit: FitResult) -> Legend:
    label = f"{format_count(len(fit.dropped), 'row')} dropped"
    return [(Line2D([], [], ls="none"), label)] if len(fit.dropped) else []


def build_legend_handle(color: str, marker: str, ls: Any = "none", **style: Any) -> Line2D:
    """Return a symbol that stays legible however small the points are drawn."""
    return Line2D([], [], color=color, marker=marker, markersize=5, ls=ls, **style)


def hides_points(fit: FitResult, curve: FittedCurve, points: Coordinates) -> bool:
    assigned = points.y[fit.labels >= 0]
    return bool(len(assigned) and curve.noise < _MIN_VISIBLE_NOISE * np.ptp(assigned))


def _compute_marker_size(point_count: float) -> float:
    return float(np.clip(15 / max(point_count, 1) ** 0.23, 0.6, 5))


def _get_edge_width(point_count: int) -> float:
    return 0.8 if point_count <= _MAX_VECTOR_POINTS else 0.3
