"""The contents of the HTML reports of a fit and of a batch."""

from collections.abc import Mapping
from typing import Any

from unbraid._core.columns import Floats
from unbraid._display import panels
from unbraid._display.batch import (
    Overview,
    build_batch_blocks,
    build_group_table,
    get_parameter_quantities,
)
from unbraid._display.blocks import Block, Heading, Picture, Warnings
from unbraid._display.diagnostics import draw_parameter_pairs, plot_posterior, plot_ranking
from unbraid._display.summary import (
    build_derived_blocks,
    build_fit_blocks,
    build_test_blocks,
    format_headline,
)
from unbraid._results import BatchResult, FitResult
from unbraid._results.final_score import FinalScore
from unbraid._results.uncertainty import Quantity

_MAX_FAILURE_ROWS = 100
_MAX_INTERVAL_ROWS = 50


def build_fit_report(
    fit: FitResult,
    test: FinalScore | None,
    captions: panels.Captions,
    pair: tuple[str, str] | None,
    derived: Mapping[str, Quantity[float]] | None = None,
) -> list[Block]:
    pictures = [
        Picture(
            panels.build_residuals_figure(fit, captions),
            "Each point's residual from its own curve. About 95% should lie between the dashed "
            "lines; a trend or a bend means that the formula does not fit.",
        )
    ]
    if draw_parameter_pairs(fit):
        figure = panels.build_single_panel(plot_posterior, fit, pair=pair)
        caption = "Draws of two parameters. A narrow ridge means that they are strongly correlated."
        pictures.append(Picture(figure, caption))
    if fit.ranking:
        caption = "The sets of curves that were tried. Lower is better."
        pictures.append(Picture(panels.build_single_panel(plot_ranking, fit), caption))
    return [
        format_headline(fit),
        Warnings([*fit.warnings, *(test.warnings if test else ())]),
        Picture(
            panels.build_fit_figure(fit, captions), "Each point has its likeliest curve's colour."
        ),
        *build_fit_blocks(fit),
        *build_derived_blocks(derived or {}),
        *build_test_blocks(test),
        Heading("Checks"),
        *pictures,
    ]


def build_batch_report(
    batch: Overview,
    worst: Mapping[Any, FitResult],
    captions: panels.Captions,
    fits: BatchResult | None = None,
    derived: Mapping[str, Quantity[Floats]] | None = None,
) -> list[Block]:
    """``fits`` is None for a streamed batch, whose report has no intervals and no overlay."""
    batch = batch._replace(fits=fits)
    [counts, *tables] = build_batch_blocks(batch, _MAX_FAILURE_ROWS, lists_groups=fits is None)
    blocks: list[Block] = [counts]
    quantities = {} if fits is None else get_parameter_quantities(fits) | dict(derived or {})
    if fits is not None and worst:
        overlay = panels.build_overlay_figure(fits, captions._replace(title=""))
        blocks.append(Picture(overlay, "The groups' points and curves."))
    if worst and quantities and fits is not None and len(fits) <= _MAX_INTERVAL_ROWS:
        figure = panels.build_intervals_figure(fits.groups, quantities)
        blocks.append(Picture(figure, "Each group's estimates, with 95% intervals."))
    elif worst and batch.names:
        blocks.append(
            Picture(panels.build_histograms_figure(batch), "The estimates across the groups.")
        )
    blocks += tables
    if worst:
        blocks.append(
            Picture(panels.build_groups_figure(worst, captions), "The worst groups, worst first.")
        )
    if fits is not None:
        blocks += [Heading("Every group, with 95% intervals"), build_group_table(fits, quantities)]
    return blocks
