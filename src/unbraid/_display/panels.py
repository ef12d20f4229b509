"""Complete figures, for the command's files and for reports."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._display.batch import Overview
from unbraid._display.figures import GREY, create_figure, escape_label, finish_axes, get_color
from unbraid._display.groups import draw_intervals, plot_groups
from unbraid._display.plots import plot_fit, plot_residuals
from unbraid._display.points import compute_coordinates, draw_points, get_x_label
from unbraid._results import BatchResult, FitResult
from unbraid._results.uncertainty import Quantity

_MAX_PARAMETER_PANELS = 24


class Captions(NamedTuple):
    """The labels and axis scales of a figure."""

    x_label: str | None = None
    y_label: str = "y"
    title: str = ""
    x_scale: str = "auto"
    y_scale: str | None = None


def build_single_panel(plot: Callable[..., Axes], result: Any, **options: Any) -> Figure:
    figure, [ax] = create_figure()
    plot(result, ax, **options)
    return figure


def add_title(figure: Figure, title: str) -> Figure:
    if title:
        figure.suptitle(escape_label(title, 90))
    return figure


def build_fit_figure(fit: FitResult, captions: Captions) -> Figure:
    return build_single_panel(plot_fit, fit, **captions._asdict())


def build_overlay_figure(fits: BatchResult, captions: Captions) -> Figure:
    return build_single_panel(plot_groups, fits, **captions._asdict())


def build_before_after_figure(fit: FitResult, captions: Captions) -> Figure:
    """The unlabelled points in grey, beside the same points coloured by curve."""
    figure, [before, after] = create_figure(1, 2, (10, 3.9), sharex=True, sharey=True)
    plot_fit(
        fit, after, **captions._replace(y_label="", title=f"After: {captions.title}")._asdict()
    )
    draw_points(before, *compute_coordinates(fit), len(fit.y), color=GREY)
    x_label = get_x_label(fit, captions.x_label, captions.y_label)
    finish_axes(before, x_label, captions.y_label, "Before: no labels")
    return figure


def build_residuals_figure(fit: FitResult, captions: Captions) -> Figure:
    """A panel for each curve."""
    has_legend = bool((fit.labels < 0).any())
    figure, axes = _create_grid(len(fit.curves), 2, (5.8 if has_legend else 4.4, 2.8))
    options: dict[str, Any] = captions._asdict()
    del options["y_scale"]
    for ax, curve in zip(axes, fit.curves, strict=True):
        options["title"] = curve.name
        plot_residuals(fit, ax, curve=curve.name, legend=has_legend, **options)
    return figure


def build_groups_figure(fits: Mapping[Any, FitResult], captions: Captions) -> Figure:
    """A panel for each group."""
    figure, axes = _create_grid(len(fits), 2, (5.6, 3.2))
    for ax, (group, fit) in zip(axes, fits.items(), strict=True):
        plot_fit(fit, ax, **captions._replace(title=f"{captions.title} {group}".strip())._asdict())
    return figure


def build_intervals_figure(
    groups: Sequence[Any], columns: Mapping[str, Quantity[Floats]]
) -> Figure:
    """A panel for each quantity, with a row for each group."""
    shown = list(columns.items())[:_MAX_PARAMETER_PANELS]
    max_columns = 3 if len(shown) in (5, 6, 9) else 4
    figure, axes = _create_grid(len(shown), max_columns, (2.5, 0.9 + 0.18 * len(groups)))
    for index, (ax, (name, quantity)) in enumerate(zip(axes, shown, strict=True)):
        draw_intervals(ax, groups, name, quantity)
        ax.tick_params(labelleft=index % max_columns == 0)
    return figure


def build_histograms_figure(batch: Overview) -> Figure:
    """The distribution of each parameter across the groups."""
    columns = list(zip(batch.names, batch.estimates.T, strict=True))[:_MAX_PARAMETER_PANELS]
    figure, axes = _create_grid(len(columns), 4, (2.5, 2.0))
    for ax, (name, values) in zip(axes, columns, strict=True):
        finite = values[np.isfinite(values)]
        # Values that differ only by rounding cannot be divided into bins.
        has_spread = len(finite) and np.ptp(finite) > 1e-12 * abs(finite).max()
        bin_count = math.isqrt(min(len(finite), 1600)) + 1 if has_spread else 1
        ax.hist(finite, bin_count, color=get_color(0))
        ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        ax.locator_params(axis="x", nbins=4)
        finish_axes(ax, name, "groups")
    return figure


def _create_grid(
    count: int, max_columns: int, panel_inches: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    if not count:
        raise InputError("Nothing was fitted, so there is nothing to draw.")
    columns = min(count, max_columns)
    rows = math.ceil(count / columns)
    figure, axes = create_figure(rows, columns, (panel_inches[0] * columns, panel_inches[1] * rows))
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]
