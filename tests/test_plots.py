"""Figures, checked through the data and labels of their artists."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import rcParams

import unbraid
from unbraid._display.figures import create_figure, save_figure
from unbraid._display.panels import build_intervals_figure
from unbraid._results import Candidate
from unbraid._results.uncertainty import Quantity
from unbraid.plots import plot_posterior, plot_ranking, plot_residuals, plot_scores

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")


@pytest.fixture
def ax():
    return create_figure()[1][0]


@pytest.fixture(scope="module")
def fit():
    """Two crossing lines on different x ranges, with outliers and a missing value."""
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 7, 150), rng.uniform(3, 10, 100), 1, 2, 8, 9, np.nan]
    y = np.r_[1 + 2 * x[:150], 12 - 0.5 * x[150:250], 25, 22, -6, 1e6, 0]
    return unbraid.fit(x, y + rng.normal(0, 0.4, len(y)), "line", k=2, outliers=True)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_marker_lines(ax):
    return [line for line in ax.lines if line.get_linestyle() == "None"]


def test_each_point_is_drawn_once_and_each_curve_over_its_own_range(fit, ax):
    assert fit.plot(ax, x_label="time", y_label="depth") is ax
    *in_range_lines, off_scale_line = get_marker_lines(ax)
    assert off_scale_line.get_xdata().tolist() == [9]
    plotted_y = np.concatenate([line.get_ydata() for line in in_range_lines])
    assert sorted(plotted_y) == sorted(fit.y[:-2])
    curves = [line for line in ax.lines if line.get_linestyle() == "-"]
    for line, curve in zip(curves, fit.curves, strict=True):
        x, y = line.get_data()
        assert (x[0], x[-1]) == curve.x_range
        np.testing.assert_allclose(y, curve(x))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "depth")
    assert len(ax.collections) == 2


def test_uncertain_points_are_hollow_and_off_scale_outliers_are_counted(fit, ax):
    fit.plot(ax)
    hollow_count = sum(
        len(m.get_xdata()) for m in get_marker_lines(ax) if m.get_markerfacecolor() == "none"
    )
    assert hollow_count == ((fit.probabilities.max(axis=1) < 0.8) & (fit.labels >= 0)).sum() > 0
    assert "outliers (4, 1 off scale)" in get_legend_labels(ax)
    assert ax.get_ylim()[1] < 40


def test_legend_is_beside_the_data_and_inside_the_figure(fit, ax):
    fit.plot(ax).figure.draw_without_rendering()
    legend_box = ax.get_legend().get_window_extent()
    assert ax.get_window_extent().x1 <= legend_box.x0 < legend_box.x1 <= ax.figure.bbox.x1


def test_residuals_are_relative_to_assigned_curve(fit, ax):
    plot_residuals(fit, ax, curve="line2")
    is_assigned = fit.labels == 1
    line = get_marker_lines(ax)[0]
    np.testing.assert_allclose(
        line.get_ydata(), fit.y[is_assigned] - fit.curves[1](fit.x["x"][is_assigned])
    )
    with pytest.raises(unbraid.InputError, match="line1, line2"):
        plot_residuals(fit, ax, curve="sine")


def test_posterior_draws_match_reported_sd(fit, ax):
    pair = ("line1.intercept", "line1.slope")
    plot_posterior(fit, ax, pair=pair)
    data_by_label = {line.get_label(): line.get_xydata() for line in ax.lines}
    draws, sd = data_by_label["other draws"], np.array([fit.sd[name] for name in pair])
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.2)
    np.testing.assert_allclose(
        data_by_label["best fit"][0], [fit.best_params[name] for name in pair]
    )
    assert (abs(data_by_label["mean"][0] - data_by_label["best fit"][0]) < 0.3 * sd).all()
    assert len(data_by_label["68%"]) == pytest.approx(0.68 * len(draws), abs=1)
    assert (data_by_label["68%"].std(axis=0) < 0.8 * draws.std(axis=0)).all()
    with pytest.raises(unbraid.InputError, match="one curve"):
        plot_posterior(fit, ax, pair=("line1.slope", "line2.slope"))


def test_ranking_connects_best_candidate_per_curve_count(fit, ax):
    with pytest.raises(unbraid.InputError, match="auto"):
        plot_ranking(fit, ax)
    candidate_scores = [
        (("line",) * 2, 100),
        (("line",) * 3, 112),
        (("line", "exp"), 105),
        (("exp",), 900),
    ]
    ranking = tuple(Candidate(curves, 0, 0, score) for curves, score in candidate_scores)
    plot_ranking(replace(fit, ranking=ranking, criterion="BIC"), ax)
    data_by_label = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert sorted(data_by_label["best of that number"]) == [[1, 800], [2, 0], [3, 12]]
    assert data_by_label["other kinds"] == [[2, 5]]


def test_scores_of_several_methods_share_a_log_scale(ax):
    truth = {"a": 1.0, "b": 2.0}
    predictions = {"near": {"a": 1.01, "b": 2.1}, "far": {"a": 4.0, "b": 6.0}}
    plot_scores(
        {name: unbraid.score(prediction, truth) for name, prediction in predictions.items()}, ax
    )
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [[0.01, 0.1], [3, 4]])
    assert ax.get_yscale() == "log"


def test_several_variables_are_drawn_against_the_fitted_value(ax):
    rng = np.random.default_rng(0)
    u, v = rng.uniform(0, 1, (2, 80))
    plane = unbraid.fit({"u": u, "v": v}, 3 * u - v + rng.normal(0, 0.01, 80), "a*u + b*v")
    plane.plot(ax)
    points = np.concatenate([line.get_xydata() for line in get_marker_lines(ax)])
    assert len(points) == 80
    np.testing.assert_allclose(*points.T, atol=0.05)
    assert ax.get_xlabel() == "fitted y"


@pytest.mark.parametrize(
    ("extension", "magic_bytes"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_saved_figure_is_deterministic_and_preserves_rc_params(
    fit, tmp_path, extension, magic_bytes
):
    before, saved = dict(rcParams.copy()), []
    for _ in range(2):
        figure, [ax] = create_figure(size=(4, 2))
        fit.plot(ax, y_label=r"cost in $ or \frac{$", level=None)
        save_figure(figure, tmp_path / f"fit.{extension}")
        saved.append((tmp_path / f"fit.{extension}").read_bytes())
    assert saved[0] == saved[1]
    assert saved[0].startswith(magic_bytes)
    assert dict(rcParams.copy()) == before


def test_vector_file_has_few_markers_for_large_data(ax, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 50_000)
    unbraid.fit(x, x + rng.normal(0, 0.1, len(x)), "line").plot(ax)
    save_figure(ax.figure, tmp_path / "fit.svg")
    assert (tmp_path / "fit.svg").read_text().count("<use") < 500


def simulate_doses(seed=0):
    dose = np.r_[0, np.geomspace(1e-9, 1e-4, 8)].repeat(3)
    return dose, 5 + 95 / (1 + dose / 2e-7) + np.random.default_rng(seed).normal(0, 2, len(dose))


def get_curve_lines(ax, line_style="-"):
    return [line for line in ax.lines if line.get_linestyle() == line_style]


@pytest.mark.parametrize("x_scale", ["auto", "linear"])
def test_doses_over_decades_get_a_log_axis_that_shows_zero_and_the_plateau(ax, x_scale):
    fit = unbraid.fit(*simulate_doses(), "a + b/(1 + x/c)")
    fit.plot(ax, x_scale=x_scale)
    assert ax.get_xscale() == {"auto": "symlog", "linear": "linear"}[x_scale]
    assert ax.get_xlim()[0] <= 0
    [line] = get_curve_lines(ax)
    x = np.geomspace(1e-10, 1e-4, 777)
    np.testing.assert_allclose(np.interp(x, *line.get_data()), fit.curves[0](x), atol=0.1)


def test_uniform_x_stays_linear_unless_a_log_axis_is_requested(ax):
    x = np.r_[1e-5, np.linspace(0.1, 10, 50)]
    fit = unbraid.fit(x, 1 + x + 0.1 * np.sin(99 * x), "line")
    assert fit.plot(ax).get_xscale() == "linear"
    fit.plot(ax, x_scale="log", y_scale="log")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert plot_residuals(fit, ax).get_xscale() == "log"
    with pytest.raises(unbraid.InputError, match="x_scale must be"):
        fit.plot(ax, x_scale="logarithmic")


def test_narrow_peak_is_drawn_at_its_full_height(ax):
    x = np.r_[np.linspace(-5000, 5000, 30), np.linspace(1230, 1236, 30)]
    y = 20 * np.exp(-((x - 1233) ** 2) / 2) + np.random.default_rng(0).normal(0, 0.1, 60)
    [line] = get_curve_lines(unbraid.fit(x, y, "peak", start={"center": 1233, "width": 1}).plot(ax))
    assert line.get_ydata().max() == pytest.approx(20, abs=0.3)


def test_terms_of_a_sum_are_drawn_on_its_baseline(ax):
    x = np.linspace(0, 10, 200)
    first, second = 4 * np.exp(-((x - 3) ** 2) / 2), 2 * np.exp(-((x - 6) ** 2) / 2)
    y = first + second + 1 + 0.2 * x + np.random.default_rng(0).normal(0, 0.02, 200)
    unbraid.fit(x, y, unbraid.sum_curves(["peak", "peak", "line"])).plot(ax)
    lines = [*get_curve_lines(ax, "--"), *get_curve_lines(ax, ":")]
    for line, term in zip(lines, (first, second, 0), strict=True):
        np.testing.assert_allclose(np.interp(x, *line.get_data()), term + 1 + 0.2 * x, atol=0.05)
    ax.clear()
    assert not get_curve_lines(unbraid.fit(x, y, "cubic").plot(ax), "--")


def test_residual_plot_shows_the_excluded_rows(fit, ax):
    plot_residuals(fit, ax)
    [crosses] = [line for line in ax.lines if line.get_marker() == "x"]
    np.testing.assert_allclose(crosses.get_ydata(), fit.residuals[250:253])
    assert {"outliers (4, 1 off scale)", "1 row dropped"} <= set(get_legend_labels(ax))


def test_overlay_has_each_groups_curve(ax):
    x, y = np.hstack([simulate_doses(0), simulate_doses(1)])
    fits = unbraid.fit_groups(x, y, np.repeat(["a", "b"], 27), "a + b/(1 + x/c)")
    for line, group in zip(get_curve_lines(fits.plot(ax)), "ab", strict=True):
        np.testing.assert_allclose(line.get_ydata(), fits[group].curves[0](line.get_xdata()))
    assert get_legend_labels(ax)[:2] == ["a", "b"]
    with pytest.raises(unbraid.InputError, match="groups has 'c'"):
        fits.plot(ax, groups=["c"])


@pytest.mark.filterwarnings("error")
def test_unbounded_interval_ends_in_an_arrowhead():
    values = np.array([1.0, 2.0, np.nan])
    quantity = Quantity(values, values / 4, values - 0.5, np.array([1.5, np.inf, np.nan]))
    figure = build_intervals_figure("abc", dict.fromkeys("pqrst", quantity))
    figure.draw_without_rendering()
    [arrowhead] = [line for line in figure.axes[0].lines if line.get_marker() == ">"]
    assert arrowhead.get_xydata().tolist() == [[figure.axes[0].get_xlim()[1], 1]]
