"""Selection of the number and the types of the curves."""

import sys

import numpy as np
import pytest
from datasets import (
    SyntheticDataset,
    TrueCurve,
    fit_groups_without_warnings,
    fit_without_warnings,
    for_each_seed,
    make_line,
    needs_shared,
    read_shared_table,
)

import unbraid
from unbraid._discovery import progress

X_RANGE = (0.5, 10)


def simulate_crossing_lines(seed, count):
    rng = np.random.default_rng(seed + 1000)
    slopes, midpoints = np.linspace(-1.5, 1.5, count), rng.uniform(-2, 2, count)
    return SyntheticDataset(
        seed,
        *(
            make_line(s, m - 5 * s, X_RANGE, 70, 0.3)
            for s, m in zip(slopes, midpoints, strict=True)
        ),
    )


@pytest.mark.parametrize(("count", "draw_count"), [(1, 200), (2, 100), (3, 34), (4, 10), (5, 10)])
def test_crossing_lines_are_counted(count, draw_count):
    found = [
        len(simulate_crossing_lines(seed, count).fit("line", k="auto").curves)
        for seed in range(draw_count)
    ]
    assert found.count(count) >= 0.97 * draw_count


@for_each_seed
@pytest.mark.parametrize("noise", ["normal", "uniform", "laplace"])
def test_pure_noise_is_one_curve(seed, noise):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(*X_RANGE, 200), getattr(rng, noise)(size=200)
    assert (
        len(fit_without_warnings(x, y).curves)
        == len(fit_without_warnings(x, y, "line", k="auto").curves)
        == 1
    )


@pytest.mark.parametrize(
    "true_curves",
    [
        [TrueCurve("logistic", (5, 2, 4, 1), X_RANGE, 150, 0.05)],
        [TrueCurve("hinge", (2, 1, 4, -1), X_RANGE, 150, 0.05)],
        [make_line(1, 0, X_RANGE, 100, 0.1), TrueCurve("sine", (2, 2, 0, 4), X_RANGE, 100, 0.1)],
        [
            TrueCurve("constant", (2,), X_RANGE, 100, 0.1),
            TrueCurve("peak", (5, 6, 1, 0), X_RANGE, 150, 0.1),
        ],
    ],
)
def test_curve_types_are_found_and_ranked(true_curves):
    dataset = SyntheticDataset(0, *true_curves)
    fit = dataset.fit(None)
    dataset.match_curves(fit)
    assert fit.ranking[0].curves == tuple(true_curve.curve for true_curve in true_curves)
    scores = [candidate.score for candidate in fit.ranking]
    assert scores == sorted(scores)
    assert dataset.fit(None, k=len(true_curves)).params == pytest.approx(fit.params, abs=1e-4)


def test_similar_types_are_ranked_without_a_warning():
    fit = SyntheticDataset(0, TrueCurve("log", (3, 0), (4, 6), 80, 0.03)).fit(None)
    assert fit.ranking[1].score < fit.ranking[0].score + 4
    assert fit.warnings == ()


def test_curve_of_unknown_shape_is_one_spline():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 300)
    fit = fit_without_warnings(x, rng.normal(np.sin(x**1.3) + 0.2 * x, 0.15))
    assert (fit.ranking[0].curves, fit.warnings) == (("smooth",), ())


def test_crossing_splines_are_counted():
    rng, grid = np.random.default_rng(0), np.linspace(0.2, 9.8, 50)
    x, curves = rng.uniform(0, 10, (2, 250)), (np.sin, lambda x: 0.8 - 0.03 * (x - 2) ** 2)
    y = rng.normal([curve(row) for curve, row in zip(curves, x, strict=True)], 0.1)
    fit = fit_without_warnings(x.ravel(), y.ravel(), "smooth", k="auto")
    assert len(fit.curves) == 2
    for curve in curves:
        assert min(abs(fitted(grid) - curve(grid)).mean() for fitted in fit.curves) < 0.04


def test_invisible_structure_in_precise_data_adds_no_curves():
    """Each line has a different, tiny offset in every interval of x."""
    rng = np.random.default_rng(0)
    x, slopes = rng.uniform(1, 10, 400), rng.choice([30, 50], 400)
    y = slopes * x + rng.normal(0, 0.1, 100)[(10 * x).astype(int)] + rng.normal(0, 0.005, 400)
    fit = fit_without_warnings(x, y, ["line", "cubic"], k="auto")
    assert fit.ranking[0].curves == ("line", "line")
    assert [curve.params["slope"] for curve in fit.curves] == pytest.approx([30, 50], abs=0.05)


def test_precise_close_lines_stay_separate():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 300)
    y = rng.normal(x + 0.01 * rng.integers(2, size=300), 0.002)
    assert len(fit_without_warnings(x, y, "line", k="auto").curves) == 2


def test_rare_label_outside_the_first_sample_has_its_curve():
    dataset = SyntheticDataset(
        0, make_line(1, 0, X_RANGE, 2000, 0.3), make_line(-1, 20, X_RANGE, 8, 0.3)
    )
    labels = np.full(2008, -1)
    labels[np.flatnonzero(dataset.labels == 1)[0]] = 1
    assert dataset.match_curves(dataset.fit("line", k="auto", labels=labels)) == [0, 1]


def test_share_variables_apply_to_discovery():
    rng = np.random.default_rng(0)
    x, age = rng.uniform(0, 10, 300), rng.normal(size=300)
    y = rng.normal(np.where(age + rng.logistic(size=300) > 0, x, 10 - x), 0.3)
    fit = fit_without_warnings({"x": x, "age": age}, y, "line", k="auto", share_variables=["age"])
    assert abs(fit.mixing.share_coefficients[1, -1]) == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_on_a_terminal(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_INITIAL_DELAY_SECONDS", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    simulate_crossing_lines(0, 2).fit("line", k="auto")
    assert ("Discovering curves" in capsys.readouterr().err) == is_terminal


@needs_shared
@pytest.mark.parametrize(
    ("name", "x_name", "y_name", "curve_count"),
    [
        ("tonedata", "stretchratio", "tuned", 2),
        ("whiteside", "Temp", "Gas", 2),
        ("penguins", "body_mass_g", "bill_depth_mm", 2),
        ("GReg", "x", "yg", 2),
        ("models/mcycle", "time", "acceleration", 1),
        ("models/dnase_run1", "conc", "density", 1),
    ],
)
def test_public_data_have_their_accepted_curve_count(name, x_name, y_name, curve_count):
    table = read_shared_table(f"{name}.csv")
    fit = fit_without_warnings(table[x_name], table[y_name])
    assert (len(fit.curves), fit.warnings) == (curve_count, ())


def test_options_apply_to_every_candidate():
    dataset = SyntheticDataset(0, *(make_line(1, 3 * j, X_RANGE, 50, 0.1) for j in range(3)))
    assert list(dataset.fit("line", k="auto", tie="slope").params)[:2] == [
        "slope",
        "line1.intercept",
    ]
    labelled = dataset.fit("line", k="auto", labels=np.where(dataset.labels == 2, 0, -1))
    assert (len(labelled.curves), dataset.match_curves(labelled)[2]) == (3, 0)
    assert len(dataset.fit("line", k="auto", y_error=0.1, shares="equal").curves) == 3


def test_each_group_has_its_own_curve_count():
    datasets = [simulate_crossing_lines(0, count) for count in (2, 1, 3)]
    x, y = np.concatenate([s.x for s in datasets]), np.concatenate([s.y for s in datasets])
    fits = fit_groups_without_warnings(
        x, y, np.repeat(["b", "a", "c"], [140, 70, 210]), "line", k="auto"
    )
    assert list(map(len, fits.curve_names)) == [2, 1, 3]
    assert np.isfinite(fits.estimates).sum(axis=1).tolist() == [4, 2, 6]


@for_each_seed
@pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
def test_validation_chooses_and_the_test_set_does_not(seed):
    dataset = SyntheticDataset(
        seed, make_line(1, 0, X_RANGE, 240, 0.3), make_line(-1, 9, X_RANGE, 240, 0.3)
    )
    train, validation, test = ((dataset.x[part::3], dataset.y[part::3]) for part in range(3))
    selection = unbraid.select_curves(train, validation, test, "line", k="auto")
    fit = selection.model
    assert (len(fit.curves), fit.points, fit.criterion) == (2, 320, "validation")
    assert (
        fit.params == fit_without_warnings(*train, "line", k="auto", validation=validation).params
    )
    assert selection.open_test().error == pytest.approx(-fit.log_density(*test).mean())
    with_other_test_set = unbraid.select_curves(
        train, validation, (test[0], -test[1]), "line", k="auto"
    )
    assert with_other_test_set.model.params == fit.params
