"""The summary of a fit or a score, as paragraphs and tables."""

import re
from collections.abc import Mapping

import numpy as np

from unbraid._display.batch import build_batch_blocks, build_overview
from unbraid._display.blocks import Block, Code, Heading, Table, Warnings, render_text
from unbraid._display.choices import build_model_table
from unbraid._display.numbers import (
    format_count,
    format_number,
    format_percent,
    format_rounded,
    format_with_sd,
)
from unbraid._display.quantities import UNCERTAINTY_HEADER, build_quantity_blocks, format_quantity
from unbraid._results import BatchResult, FitResult, FittedCurve
from unbraid._results.uncertainty import Quantity
lazy from unbraid._display.held_out import build_test_error_blocks
lazy from unbraid._results.final_score import FinalScore
lazy from unbraid._results.score import Score

_MAX_CANDIDATE_ROWS = 8
_MAX_EXCLUDED_ROWS = 10
_SPLINE_ROWS = 9


def format_fit_summary(fit: FitResult) -> str:
    return render_text([format_headline(fit), *build_fit_blocks(fit), Warnings(fit.warnings)])


def format_batch_summary(fits: BatchResult) -> str:
    return render_text(build_batch_blocks(build_overview(fits)))


def format_headline(fit: FitResult) -> str:
    dropped = f" ({format_count(len(fit.dropped), 'row')} dropped)" if len(fit.dropped) else ""
    data = format_count(fit.points, "point")
    data += f" of {format_count(fit.sample_size, 'subject')}" if fit.subjects else ""
    text = f"{format_count(len(fit.curves), 'curve')} fitted to {data}{dropped}."
    count = int(fit.is_outlier.sum())
    return f"{text} Excluded as outliers: {format_count(count, 'row')}." if count else text


def build_fit_blocks(fit: FitResult) -> list[Block]:
    blocks: list[Block] = []
    spline_names = set[str]()
    for curve, given, names in zip(
        fit.curves, fit.model.curves, fit.model.qualified_names, strict=True
    ):
        width = curve.x_range[1] - curve.x_range[0]
        low, high = (
            format_rounded(end, min(width, 10 * abs(end) or width) / 10) for end in curve.x_range
        )
        facts = f"share {format_percent(curve.share)}, noise {format_number(curve.noise, 3)}"
        heading = f"{curve.name}: {facts}, {curve.variables[0]} from {low} to {high}"
        if given.definition.is_smooth:
            spline_names.update(names.values())
            blocks += [Heading(heading), *_build_spline_blocks(curve, given.formula)]
        else:
            blocks += [Heading(heading), Code(format_equation(curve))]
    if listed := [name for name in fit.params if name not in spline_names]:
        blocks += [Heading("Parameters"), _build_parameter_table(fit, listed)]
    blocks += build_quantity_blocks("Peaks", _measure_peaks(fit))
    title = f"Shares, as log odds against {fit.curves[0].name}"
    blocks += build_quantity_blocks(title, fit.compute_share_coefficients())
    blocks += [Heading("Model"), build_model_table(fit), *_build_excluded_blocks(fit)]
    if fit.ranking:
        blocks += [Heading("Candidates, the chosen one first"), _build_ranking_table(fit)]
    return blocks


def build_derived_blocks(quantities: Mapping[str, Quantity[float]]) -> list[Block]:
    return build_quantity_blocks("Derived quantities", quantities)


def build_test_blocks(test: FinalScore | None) -> list[Block]:
    return [] if test is None else build_test_error_blocks(test, {"mean of -log p(y | x)": float})


def build_score_blocks(scores: Mapping[str, Score]) -> list[Block]:
    """A column for each method. All were scored against the same true parameters."""
    results = list(scores.values())
    rows = [
        [name, *(format_number(result.per_parameter[name]) for result in results)]
        for name in results[0].per_parameter
    ]
    rows.append(["overall", *(format_number(result.rmse) for result in results)])
    if results[0].normalised is not None:
        rows.append(["normalised score", *(f"{result.normalised:.2f}%" for result in results)])
    heading = Heading(f"RMSE over {format_count(results[0].groups, 'group')}")
    return [heading, Table(["parameter", *scores], rows)]


def format_equation(curve: FittedCurve) -> str:
    """The curve's formula, with each parameter replaced by its value and standard error."""
    values = {
        name: f"({format_with_sd(value, curve.sd[name])})"
        if curve.sd[name]
        else _format_fixed(value)
        for name, value in curve.params.items()
    }
    if curve.origin:
        x = curve.variables[0]
        values[x] = f"({x} {'-' if curve.origin > 0 else '+'} {abs(curve.origin):.15g})"
    formula = re.sub(r"^\s*y\s*=", "", curve.formula).strip()
    # A name neither continues a number, as the e of 1e3 does, nor precedes "(", as a function does.
    names = r"(?<![\w.])[^\W\d²³][^\W²³]*+(?!\s*\()"
    return "y = " + re.sub(names, lambda match: values.get(match[0], match[0]), formula)


def _format_fixed(value: float) -> str:
    return f"({format_number(value, 10)})" if value < 0 else format_number(value, 10)


def _build_spline_blocks(curve: FittedCurve, name: str) -> list[Block]:
    """A spline's coefficients mean little, so its values are listed."""
    count, (start, end) = curve.effective_parameter_count, curve.x_range
    text = name if count is None else f"{name}, with {count:.1f} effective degrees of freedom"
    x = np.unique(np.linspace(start, end, _SPLINE_ROWS))
    columns = dict.fromkeys(curve.variables, x)
    rows = [
        [
            format_rounded(at, (end - start) / 100),
            *(format_rounded(v, (high - low) / 4) for v in (y, low, high)),
        ]
        for at, y, low, high in zip(x, curve(columns), *curve.band(columns), strict=True)
    ]
    return [
        Code(f"y = {text}"),
        Table([curve.variables[0], "y", *UNCERTAINTY_HEADER[1:]], rows, text_columns=()),
    ]


def _build_parameter_table(fit: FitResult, names: list[str]) -> Table:
    fixed, values, sd, intervals = (
        fit.model.get_parameter_settings("fix"),
        fit.params,
        fit.sd,
        fit.interval(),
    )
    rows = []
    for name in names:
        cells = format_quantity(Quantity(values[name], sd[name], *intervals[name]))
        rows.append([name, *([cells[0], "fixed", "", ""] if name in fixed else cells)])
    estimate = "posterior mean" if fit.model.estimate == "mean" else "estimate"
    return Table(["name", estimate, *UNCERTAINTY_HEADER], rows)


def _measure_peaks(fit: FitResult) -> dict[str, Quantity[float]]:
    quantities = dict[str, Quantity[float]]()
    for curve in fit.curves:
        for name, peak in curve.measure_peaks().items():
            label = name if len(fit.curves) == 1 else curve.name
            label += f" {name}" if len(fit.curves) > 1 and len(curve.terms) > 1 else ""
            quantities |= {f"{label} area": peak.area, f"{label} FWHM": peak.fwhm}
    return quantities


def _build_excluded_blocks(fit: FitResult) -> list[Block]:
    outliers = np.flatnonzero(fit.is_outlier)
    if not (count := len(outliers) + len(fit.dropped)):
        return []
    # Neither kind of row may fill the table if there are rows of the other kind.
    limit = max(_MAX_EXCLUDED_ROWS // 2, _MAX_EXCLUDED_ROWS - min(len(outliers), len(fit.dropped)))
    rows = [
        [
            str(index),
            *(format_number(column[index], 7) for column in (*fit.x.values(), fit.y)),
            reason,
        ]
        for indices, reason in ((outliers, "outlier"), (fit.dropped, "dropped"))
        for index in indices[:limit]
    ]
    heading = "Excluded rows" + (f" ({len(rows)} of {count:,})" if len(rows) < count else "")
    header = ["index from 0", *fit.x, "y", "reason"]
    return [Heading(heading), Table(header, rows, text_columns=(len(header) - 1,))]


def _build_ranking_table(fit: FitResult) -> Table:
    # A validation score is a mean over the rows, whereas BIC is a total.
    decimals, score = (2, "BIC + margins") if fit.criterion == "BIC" else (4, "validation error")
    rows = [
        [
            candidate.name,
            str(candidate.free_parameters),
            f"{candidate.log_likelihood:.2f}",
            f"{candidate.score:.{decimals}f}",
            f"{candidate.score - fit.ranking[0].score:+.{decimals}f}",
        ]
        for candidate in fit.ranking[:_MAX_CANDIDATE_ROWS]
    ]
    return Table(["curves", "parameters", "log-likelihood", score, "behind"], rows, 0)
