"""Plots of a fit's points: by curve, and as residuals."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from unbraid._core.errors import InputError
from unbraid._display.curves import draw_curve, draw_terms, is_sum_of_components, sample_curve
from unbraid._display.figures import (
    GREY,
    darken_color,
    finish_axes,
    get_axes,
    get_color,
    get_marker,
)
from unbraid._display.numbers import format_percent
from unbraid._display.points import (
    Coordinates,
    Legend,
    build_dropped_entry,
    build_legend_handle,
    compute_coordinates,
    draw_assigned_points,
    draw_outliers,
    draw_points,
    draw_row_options,
    draw_subject_lines,
    get_x_label,
    get_y_label,
    has_one_variable,
    hides_points,
)
from unbraid._display.scales import set_axis_scale
from unbraid._results import FitResult


def plot_fit(
    fit: FitResult,
    ax: Axes | None = None,
    *,
    x_label: str | None = None,
    y_label: str = "y",
    title: str = "",
    x_scale: str = "auto",
    y_scale: str | None = None,
    level: float | None = 0.95,
    doubt: float = 0.8,
    terms: bool | None = None,
    legend: bool = True,
) -> Axes:
    """Draw the points coloured by curve, and each curve with its band over its points' range.

    With several variables, y is drawn against its fitted value.

    Args:
        x_scale, y_scale: "linear", "log", or "auto", which is logarithmic for values that span
            decades. A logarithmic axis also shows 0.
        level: of the confidence bands, or None for no bands.
        doubt: a point whose probability is below this is hollow.
        terms: whether to draw the terms of a sum. By default they are drawn for a sum of curves.
    """
    ax, points = get_axes(ax), compute_coordinates(fit)
    set_axis_scale(ax, "x", points.x, x_scale)
    if y_scale is None and not has_one_variable(fit) and ax.get_xscale() != "linear":
        y_scale = "log"
    if y_scale is not None:
        set_axis_scale(ax, "y", points.y, y_scale)
    y_label = get_y_label(fit, y_label)
    draw_subject_lines(ax, fit, points)
    entries = draw_assigned_points(ax, fit, points, doubt) + draw_row_options(ax, fit, points)
    entries += draw_outliers(ax, points, fit.is_outlier, fit.labels >= 0)
    if has_one_variable(fit):
        entries += _draw_curves(ax, fit, points, level, terms)
    elif terms:
        raise InputError("terms=True needs curves of one variable. Leave terms out.")
    else:
        diagonal = np.unique(points.x[fit.labels >= 0])
        line = Line2D(diagonal, diagonal, color="black", lw=1)
        entries.append((ax.add_artist(line), "exact fit"))
    entries += build_dropped_entry(fit)
    finish_axes(ax, get_x_label(fit, x_label, y_label), y_label, title, entries if legend else [])
    return ax


def plot_residuals(
    fit: FitResult,
    ax: Axes | None = None,
    *,
    curve: int | str | None = None,
    x_label: str | None = None,
    y_label: str = "y",
    title: str = "",
    x_scale: str = "auto",
    quantile: bool | None = None,
    legend: bool = True,
) -> Axes:
    """Draw each row's residual, with dashed lines at two standard deviations.

    An outlier's residual is from the nearest curve.

    Args:
        curve: the name or index of the only curve to draw.
        quantile: whether to draw `Fit.quantile_residuals`. By default they are drawn unless the
            noise is Gaussian and depends on x alone.
    """
    indices = range(len(fit.curves)) if curve is None else [_find_curve_index(fit, curve)]
    if quantile is None:
        quantile = fit.mixing.format_version > 1 or bool(fit.row_options.keys() - {"weights"})
    ax, entries = get_axes(ax), list[tuple[Artist, str]]()
    nearest, fitted = fit.compute_fitted_values()
    residuals = fit.quantile_residuals if quantile else fit.y - fitted
    points = Coordinates(compute_coordinates(fit).x, residuals)
    set_axis_scale(ax, "x", points.x, x_scale)
    for index in indices:
        color, marker, rows = get_color(index), get_marker(index), fit.labels == index
        draw_points(ax, points.x[rows], points.y[rows], len(fit.y), color=color, marker=marker)
        entries.append((build_legend_handle(color, marker), fit.curves[index].name))
        if has_one_variable(fit) and not quantile:
            x, y = sample_curve(fit.curves[index])
            limits = np.outer(fit.curves[index].measurement_noise.compute_sd(x, y), [-2, 2])
            ax.plot(x, limits, color=darken_color(color), lw=0.9, ls="--")
    is_selected = np.isin(nearest, indices)
    is_outlier, is_assigned = is_selected & fit.is_outlier, is_selected & (fit.labels >= 0)
    entries += draw_outliers(ax, points, is_outlier, is_assigned, max_distance=8)
    for limit in (-2, 2) if quantile else ():
        ax.axhline(limit, color=GREY, lw=0.9, ls="--")
    if has_one_variable(fit) or quantile:
        entries.append((Line2D([], [], color=GREY, lw=0.9, ls="--"), "± 2 × noise"))
    ax.axhline(0, color="black", lw=0.8)
    entries += build_dropped_entry(fit)
    name = f"{'quantile ' * quantile}residual of {y_label}"
    finish_axes(ax, get_x_label(fit, x_label, y_label), name, title, entries if legend else [])
    return ax


def _draw_curves(
    ax: Axes, fit: FitResult, points: Coordinates, level: float | None, terms: bool | None
) -> Legend:
    outline, has_terms = withStroke(linewidth=2.6, foreground="white", alpha=0.7), False
    for index, curve in enumerate(fit.curves):
        effects = [] if hides_points(fit, curve, points) else [outline]
        draw_curve(ax, curve, get_color(index), level, path_effects=effects)
        if is_sum_of_components(curve) if terms is None else terms:
            draw_terms(ax, curve, get_color(index))
            has_terms = True
    entries: Legend = []
    if level is not None:
        entries.append((Patch(color=GREY, alpha=0.3, lw=0), f"{format_percent(level)} band"))
    for line_style, label in (("--", "terms"), (":", "baseline")) if has_terms else ():
        entries.append((Line2D([], [], color=GREY, lw=0.9, ls=line_style), label))
    return entries


def _find_curve_index(fit: FitResult, curve: int | str) -> int:
    names = [fitted.name for fitted in fit.curves]
    for index, name in enumerate(names):
        if curve in (index, name):
            return index
    raise InputError(f"There is no curve {curve!r}. Choose from {', '.join(names)}, or an index.")
