"""Plots that compare the groups of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._display.curves import draw_curve
from unbraid._display.figures import (
    COLORS,
    escape_label,
    finish_axes,
    get_axes,
    get_color,
    get_marker,
)
from unbraid._display.points import (
    Coordinates,
    Legend,
    build_legend_handle,
    compute_coordinates,
    draw_outliers,
    draw_points,
    get_x_label,
    get_y_label,
    has_one_variable,
)
from unbraid._display.scales import set_axis_scale
from unbraid._results import BatchResult
from unbraid._results.uncertainty import Quantity

_MAX_OVERLAID_GROUPS = 100
_MAX_LEGEND_GROUPS = 16


def plot_groups(
    fits: BatchResult,
    ax: Axes | None = None,
    *,
    groups: Sequence[Any] | None = None,
    x_label: str | None = None,
    y_label: str = "y",
    title: str = "",
    x_scale: str = "auto",
    y_scale: str | None = None,
    legend: bool = True,
) -> Axes:
    """Overlay the points and curves of ``groups``, with one colour per group.

    The default is every fitted group, or 100 evenly spaced ones if there are more.
    """
    fitted = [group for group, is_fitted in zip(fits, fits.is_fitted, strict=True) if is_fitted]
    if groups is None:
        count = min(len(fitted), _MAX_OVERLAID_GROUPS)
        groups = [fitted[index] for index in np.linspace(0, len(fitted) - 1, count).astype(int)]
    elif unknown := [group for group in groups if group not in fits.groups]:
        raise InputError(f"groups has {unknown[0]!r:.60}, which is not a group of the batch.")
    if not len(groups):
        raise InputError("There is no fitted group to draw. See the batch's status.")
    results, ax = [fits[group] for group in groups], get_axes(ax)
    y_label = get_y_label(results[0], y_label)
    coordinates = list(map(compute_coordinates, results))
    joined, entries = Coordinates(*np.hstack(coordinates)), []
    set_axis_scale(ax, "x", joined.x, x_scale)
    if y_scale is not None:
        set_axis_scale(ax, "y", joined.y, y_scale)
    for index, (group, fit, points) in enumerate(zip(groups, results, coordinates, strict=True)):
        color = _get_group_color(index, len(groups))
        marker = get_marker(index)
        rows = fit.labels >= 0
        draw_points(ax, points.x[rows], points.y[rows], len(joined.x), color=color, marker=marker)
        for curve in fit.curves if has_one_variable(fit) else ():
            draw_curve(ax, curve, color, None, lw=1.1 if len(groups) <= _MAX_LEGEND_GROUPS else 0.6)
        entries.append((build_legend_handle(color, marker, ls="-"), str(group)))
    shown: Legend = list(entries) if len(groups) <= _MAX_LEGEND_GROUPS else []
    if len(shown) < len(fitted):
        shown.append((Line2D([], [], ls="none"), f"{len(groups):,} of {len(fitted):,} groups"))
    is_outlier = np.concatenate([fit.is_outlier for fit in results])
    shown += draw_outliers(ax, joined, is_outlier, np.hstack([fit.labels for fit in results]) >= 0)
    finish_axes(
        ax, get_x_label(results[0], x_label, y_label), y_label, title, shown if legend else []
    )
    return ax


def draw_intervals(ax: Axes, groups: Sequence[Any], name: str, quantity: Quantity[Floats]) -> None:
    """Draw a row for each group's estimate and interval. An arrowhead marks a clipped limit."""
    rows = np.arange(len(groups))
    set_axis_scale(ax, "x", quantity.value, "auto")
    ax.plot(quantity.value, rows, "o", color=get_color(0), markersize=4)
    widths = quantity.high - quantity.low
    if (is_finite := np.isfinite(widths)).any():
        is_typical = widths <= 5 * np.median(widths[is_finite])
        for limits in quantity.low, quantity.high:
            ax.update_datalim(np.column_stack([limits, rows])[is_typical])
        ax.autoscale_view()
    view = ax.get_xlim()
    ax.hlines(rows, *np.clip([quantity.low, quantity.high], *view), color=get_color(0), lw=1.2)
    for edge, is_clipped, marker in (
        (0, quantity.low < view[0], "<"),
        (1, quantity.high > view[1], ">"),
    ):
        x = np.full(is_clipped.sum(), view[edge])
        ax.plot(
            x, rows[is_clipped], marker, color=get_color(0), ms=4, clip_on=False, in_layout=False
        )
    ax.set(xlim=view, ylim=(len(groups) - 0.5, -0.5))
    ax.set_yticks(rows, [escape_label(str(group), 24) for group in groups], fontsize="small")
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=3)
    finish_axes(ax, name, "")


def _get_group_color(index: int, count: int) -> Any:
    return get_color(index) if count <= len(COLORS) else colormaps["viridis"](0.9 * index / count)
