"""A calibration as text, HTML and figures."""

import math
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from unbraid._display.blocks import Block, Code, Heading, Picture, Table, Warnings, render_text
from unbraid._display.figures import GREY, create_figure, finish_axes, get_axes, get_color
from unbraid._display.held_out import build_test_error_blocks, describe_evaluation_count
from unbraid._display.html import render_html
from unbraid._display.numbers import format_count, format_number
from unbraid._results.calibration import CalibrationResult
lazy from unbraid._tables import describe_times

_MAX_VECTOR_POINTS = 20_000
_ERROR_LABEL = "mean squared validation error"


def build_calibration_blocks(calibration: CalibrationResult) -> list[Block]:
    return [
        _format_headline(calibration),
        *_build_validation_blocks(calibration),
        *_build_polynomial_blocks(calibration),
        *_build_test_blocks(calibration),
    ]


def format_calibration_summary(calibration: CalibrationResult) -> str:
    return render_text([*build_calibration_blocks(calibration), Warnings(calibration.warnings)])


def render_calibration_html(calibration: CalibrationResult) -> str:
    return render_html([Warnings(calibration.warnings), *build_calibration_blocks(calibration)])


def build_calibration_report(calibration: CalibrationResult, figure: Figure) -> list[Block]:
    caption = "The polynomial, its residuals and the errors that chose it. No test point is drawn."
    return [
        _format_headline(calibration),
        Warnings(calibration.warnings),
        Picture(figure, caption),
        *_build_test_blocks(calibration),
        *_build_polynomial_blocks(calibration),
        *_build_validation_blocks(calibration),
    ]


def _format_headline(calibration: CalibrationResult) -> str:
    sizes, fitted = calibration.sets, len(calibration.fitted_points[1])
    method = (
        f"{calibration.folds}-fold cross-validation"
        if calibration.folds
        else f"{format_count(sizes['validation'], 'validation point')} "
        f"({sizes['training']:,} to train)"
    )
    unit = " points" if calibration.folds else ""
    text = (
        f"Degree {calibration.degree} with λ = {calibration.lam:g} ({calibration.basis} basis), "
        f"chosen by {method} and refitted to all {fitted:,}{unit}."
    )
    if calibration.standard_error is not None:
        text += (
            f" It is the simplest within one standard error "
            f"({format_number(calibration.standard_error)}) "
            "of the lowest error."
        )
    return text


def _build_validation_blocks(calibration: CalibrationResult) -> list[Block]:
    degrees, lambdas = calibration.degrees, calibration.lambdas
    blocks: list[Block] = []
    if len(degrees) > 1:
        chosen = degrees.index(calibration.degree)
        columns = [_find_best_column(row, lambdas) for row in calibration.errors]
        columns[chosen] = lambdas.index(calibration.lam)
        rows = [
            [str(degree), f"{lambdas[column]:g}", *_format_error_cells(errors[column])]
            for degree, column, errors in zip(degrees, columns, calibration.errors, strict=True)
        ]
        table = Table(["degree", "λ", "mean square", "RMS"], rows, chosen, ())
        blocks += [Heading("Validation error by degree"), table]
    if len(lambdas) > 1 or not blocks:
        pairs = zip(lambdas, calibration.validation_errors, strict=True)
        rows = [[f"{lam:g}", *_format_error_cells(error)] for lam, error in pairs]
        table = Table(["λ", "mean square", "RMS"], rows, lambdas.index(calibration.lam), ())
        blocks += [Heading(f"Validation error by λ, at degree {calibration.degree}"), table]
    return blocks


def _find_best_column(errors: np.ndarray, lambdas: tuple[float, ...]) -> int:
    return int(np.lexsort((np.negative(lambdas), errors))[0])


def _format_error_cells(error: float) -> list[str]:
    return [format_number(error, 5), format_number(math.sqrt(error))]


def _build_polynomial_blocks(calibration: CalibrationResult) -> list[Block]:
    curve = calibration.curve
    polynomial, (low, high) = curve.polynomial, curve.x_range
    if raw := polynomial.in_raw_powers():
        formula = f"y = {raw.formula('x')}"
    else:
        formula = f"t = {polynomial.t_formula()}\ny = {polynomial.formula()}"
    names = zip("xy", (_get_x_label(calibration), curve.y_name), strict=True)
    meanings = "".join(f"; {symbol} is {name}" for symbol, name in names if name != symbol)
    scope = f"It holds for x from {format_number(low, 12)} to {format_number(high, 12)}{meanings}."
    return [Heading("Polynomial"), Code(formula), scope]


def _build_test_blocks(calibration: CalibrationResult) -> list[Block]:
    test, size = calibration.test, calibration.sets["test"]
    if test is not None:
        return build_test_error_blocks(test, {"mean square": float, "RMS": math.sqrt})
    held_out = (
        f"{format_count(size, 'test point')} left sealed." if size else "No test set was given."
    )
    openings = calibration.test_openings
    return [
        Heading("Test error"),
        f"{held_out} {describe_evaluation_count(openings) if openings else ''}",
    ]


def _get_x_label(calibration: CalibrationResult) -> str:
    curve = calibration.curve
    if not curve.times:
        return curve.x_name
    return f"{curve.x_name} ({describe_times(curve.times['x'])})"


def build_calibration_figure(calibration: CalibrationResult) -> Figure:
    figure, (curve, residuals, validation) = create_figure(
        3, size=(7.6, 9), height_ratios=(3, 1.5, 3)
    )
    residuals.sharex(curve)
    plot_calibration(calibration, curve)
    x, y = calibration.fitted_points
    residuals.axhline(0, color=get_color(1), lw=1)
    _draw_points(residuals, x, y - calibration.predict(x))
    finish_axes(residuals, _get_x_label(calibration), "residual")
    plot_validation(calibration, validation)
    return figure


def plot_calibration(calibration: CalibrationResult, ax: Axes | None = None) -> Axes:
    """The chosen polynomial among the training and validation points."""
    ax = get_axes(ax)
    readings_x, readings_y = calibration.fitted_points
    _draw_points(ax, readings_x, readings_y, label="readings")
    x = np.linspace(*calibration.curve.x_range, 400)
    label = f"degree {calibration.degree}, λ = {calibration.lam:g}"
    ax.plot(x, calibration.predict(x), color=get_color(1), label=label)
    finish_axes(ax, _get_x_label(calibration), calibration.curve.y_name)
    return ax


def _draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, *, label: str = "") -> None:
    is_dense = len(x) > _MAX_VECTOR_POINTS
    size = 1 if is_dense else 2.5 if len(x) > 500 else 4.5
    style: dict[str, Any] = {"markersize": size, "markeredgewidth": 0, "rasterized": is_dense}
    ax.plot(x, y, "o", color=get_color(0), alpha=0.7, label=label, **style)


def plot_validation(calibration: CalibrationResult, ax: Axes | None = None) -> Axes:
    """The validation error against λ, a line for each degree; or against degree, if λ is fixed."""
    ax = get_axes(ax)
    degrees, errors = calibration.degrees, calibration.errors
    error = calibration.validation_errors[calibration.lambdas.index(calibration.lam)]
    by_degree = len(calibration.lambdas) == 1
    if by_degree:
        ax.plot(degrees, errors[:, 0], "o-", color=get_color(0), label=f"λ = {calibration.lam:g}")
        ax.set_xticks(degrees[:: 1 + len(degrees) // 16])
    position = calibration.degree if by_degree else _draw_lambda_lines(ax, calibration)
    if calibration.standard_error is not None:
        limit = np.nanmin(errors) + calibration.standard_error
        ax.axhline(limit, color="black", lw=0.8, ls=":", label="lowest + 1 standard error")
    ax.plot(position, error, "*", color=get_color(1), markersize=15, label="chosen", zorder=4)
    if np.nanmin(errors) > 0:
        ax.set_yscale("log")
    finish_axes(ax, "degree" if by_degree else "λ", _ERROR_LABEL)
    return ax


def _draw_lambda_lines(ax: Axes, calibration: CalibrationResult) -> float:
    """Draw each degree's errors on a log axis that includes 0; return the chosen λ's position."""
    order = np.argsort(calibration.lambdas)
    lambdas = np.array(calibration.lambdas)[order]
    positive = lambdas[lambdas > 0] if lambdas.any() else np.ones(1)
    zero = positive[0] / max(10, (positive[-1] / positive[0]) ** 0.12)
    positions = np.where(lambdas > 0, lambdas, zero)
    others = "other degrees"
    for degree, errors in zip(calibration.degrees, calibration.errors[:, order], strict=True):
        if degree == calibration.degree:
            ax.plot(
                positions,
                errors,
                "o-",
                color=get_color(0),
                ms=4,
                label=f"degree {degree}",
                zorder=3,
            )
        else:
            ax.plot(positions, errors, color=GREY, lw=0.7, label=others)
            others = ""
    ax.set_xscale("log")
    ticks = np.unique(lambdas)[:: 1 + len(lambdas) // 9]
    ax.set_xticks([tick or zero for tick in ticks], [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)
    return calibration.lam or zero
