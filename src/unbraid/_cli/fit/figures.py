"""The figures and reports of ``unbraid fit``. This module loads matplotlib."""

from collections.abc import Mapping
from pathlib import Path

from unbraid._cli.fit.records import refit_groups
from unbraid._cli.fit.request import FitRequest
from unbraid._cli.terminal import format_command_line, print_warnings
from unbraid._display import panels
from unbraid._display.batch import Overview
from unbraid._display.blocks import Block
from unbraid._display.diagnostics import plot_posterior, plot_ranking
from unbraid._display.figures import save_figure
from unbraid._display.html import write_report
from unbraid._display.report import build_batch_report, build_fit_report
from unbraid._public import Fit, Quantity
from unbraid._results.final_score import FinalScore
from unbraid._streaming import BatchSummary
from unbraid._streaming.batch import derive_quantities
from unbraid._tables import describe_times

_MAX_PANEL_COUNT = 12
_MAX_WORST_GROUP_COUNT = 6


def draw_fit(
    request: FitRequest,
    fit: Fit,
    test: FinalScore | None,
    derived: Mapping[str, Quantity],
    pair: tuple[str, str] | None,
    final_blocks: list[Block],
) -> None:
    outputs, captions = request.outputs, _build_captions(request)
    title = captions.title
    if outputs.plot is not None:
        save_figure(panels.build_fit_figure(fit, captions), outputs.plot)
    if outputs.plot_residuals is not None:
        figure = panels.build_residuals_figure(fit, captions)
        save_figure(panels.add_title(figure, title), outputs.plot_residuals)
    if outputs.plot_posterior is not None:
        figure = panels.build_single_panel(plot_posterior, fit, pair=pair, title=title)
        save_figure(figure, outputs.plot_posterior)
    if outputs.plot_ranking is not None:
        save_figure(panels.build_single_panel(plot_ranking, fit, title=title), outputs.plot_ranking)
    if outputs.report is not None:
        blocks = build_fit_report(fit, test, captions._replace(title=""), pair, derived=derived)
        _write_report(request, outputs.report, [*blocks, *final_blocks])


def draw_batch(request: FitRequest, summary: BatchSummary, overview: Overview) -> None:
    outputs, captions = request.outputs, _build_captions(request)
    group_captions = captions._replace(title=request.source.group_name or "")
    if outputs.plot is not None:
        if summary.failed == summary.groups:
            print_warnings([f"No group was fitted, so {outputs.plot} was not drawn."])
        else:
            if summary.groups <= _MAX_PANEL_COUNT and summary.fits is not None:
                figure = panels.build_groups_figure(refit_groups(summary.fits), group_captions)
            else:
                figure = panels.build_histograms_figure(overview)
            save_figure(panels.add_title(figure, captions.title), outputs.plot)
    if outputs.report is not None:
        worst = {note.group: note.fit for note in summary.worst[:_MAX_WORST_GROUP_COUNT]}
        derived = derive_quantities(summary.fits, request.expressions) if summary.fits else {}
        blocks = build_batch_report(
            overview, worst, group_captions, fits=summary.fits, derived=derived
        )
        _write_report(request, outputs.report, blocks)


def _build_captions(request: FitRequest) -> panels.Captions:
    source, outputs, x_label = request.source, request.outputs, None
    if len(source.x_names) == 1:
        units = "".join(f" ({describe_times(axis)})" for axis in source.times.values())
        x_label = source.x_names[0] + units
    return panels.Captions(
        outputs.x_label or x_label,
        outputs.y_label or source.y_name or "y",
        outputs.title or "",
        x_scale=outputs.x_scale,
        y_scale=None if outputs.y_scale == "linear" else outputs.y_scale,
    )


def _write_report(request: FitRequest, path: Path, blocks: list[Block]) -> None:
    data_path = request.data_path
    name = "standard input" if data_path == "-" else Path(data_path).name or data_path
    title = request.outputs.title or f"Curves in {name}"
    write_report(path, title, [*request.source.notes, *blocks], format_command_line())
