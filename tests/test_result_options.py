"""Families, subjects, share variables and per-row options in results, summaries and files."""

import datetime
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.api import GLM, Logit, families

import unbraid
from unbraid import Fit, InputError
from unbraid._display.figures import create_figure
from unbraid.plots import plot_residuals

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")

X = np.linspace(0.2, 4, 200)


@pytest.fixture
def ax():
    return create_figure()[1][0]


@pytest.fixture
def reload(tmp_path):
    def save_and_load(fit, expected_format):
        fit.save(path := tmp_path / "fit.json")
        assert json.loads(path.read_text())["format"] == expected_format
        return Fit.load(path)

    return save_and_load


def simulate_subjects():
    rng, index = np.random.default_rng(0), np.arange(180) % 30
    x = np.arange(180) // 30 + 0.0
    y = np.where(index < 12, 1 + 2 * x, 3 - x) + rng.normal(0, 1, 30)[index]
    return x, y + rng.normal(0, 0.3, 180), index


def simulate_case(name):
    """Return y, the formula, the model options and the per-row options."""
    rng = np.random.default_rng(1)
    noisy = 1 + X + rng.normal(0, 0.5, 200)
    return {
        "poisson": (rng.poisson(np.exp(1 + X / 2)), "exp(a + b*x)", {"family": "poisson"}, {}),
        "binomial": (rng.binomial(9, X / 5), "a*x", {"family": "binomial"}, {"trials": 9}),
        "student_t": (X + rng.standard_t(3, 200), "line", {"family": "student_t"}, {}),
        "gamma": (rng.gamma(3, X), "a*x", {"family": "gamma"}, {}),
        "proportional": (rng.normal(X**2, X**2 / 9), "power", {"noise": "proportional"}, {}),
        "censored": (noisy.clip(2), "line", {"noise": "shared"}, {"censored": -1 * (noisy < 2)}),
        "x_error": (noisy, "line", {}, {"x_error": 0.4, "y_error": 0.3}),
    }[name]


@pytest.mark.parametrize(
    "name", ["poisson", "binomial", "student_t", "gamma", "proportional", "censored", "x_error"]
)
def test_loaded_fit_has_the_likelihood_and_normal_quantile_residuals(name, tmp_path, ax):
    y, formula, options, row_options = simulate_case(name)
    unbraid.fit(X, y, formula, outliers=False, **options, **row_options).save(tmp_path / "fit.json")
    fit = Fit.load(tmp_path / "fit.json")
    assert fit.family == options.get("family", "gaussian")
    assert f"family {fit.family}" in " ".join(fit.summary().split())
    assert fit.log_density(X, y, **row_options).sum() == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert stats.kstest(fit.quantile_residuals, "norm").pvalue > 0.05
    np.testing.assert_array_equal(
        plot_residuals(fit, ax).lines[0].get_ydata(), fit.quantile_residuals
    )


def test_format_is_1_unless_an_older_reader_would_misread_the_fit(reload):
    rng = np.random.default_rng(0)
    assert reload(unbraid.fit(X, X + rng.normal(0, 1, 200), "line"), 1).family == "gaussian"
    assert reload(unbraid.fit(X, rng.poisson(X), "a*x"), 2).family == "poisson"


def test_format_2_still_opens():
    fit = Fit.load(Path(__file__).parent / "stored" / "fit-format-2.json")
    assert (fit.family, fit.subjects[:2]) == ("poisson", [("ward A", 0), ("ward A", 1)])
    assert fit.subject_labels.tolist() == [0, 1] * 4
    x, y = np.array([1.0, 2.0]), [3, 4]
    densities = [c.share * stats.poisson.pmf(y, c.params["a"] * x).prod() for c in fit.curves]
    assert fit.log_density(x, y, subjects=[7, 7]).sum() == pytest.approx(math.log(sum(densities)))


def test_binomial_data_are_drawn_as_proportions(ax):
    y, formula, options, row_options = simulate_case("binomial")
    fit = unbraid.fit(X, y, formula, **options, **row_options)
    plotted_y = [line.get_ydata() for line in fit.plot(ax).lines if line.get_linestyle() == "None"]
    np.testing.assert_allclose(np.concatenate(plotted_y), y / 9)
    np.testing.assert_allclose(fit.residuals, y - 9 * fit.curves[0](X))
    with pytest.raises(InputError, match="trials is -1"):
        fit.classify(X, y, trials=-1)


def test_inverse_prediction_keeps_the_skew_of_the_noise():
    y, formula, options, _ = simulate_case("gamma")
    fit = unbraid.fit(X, y, formula, noise="shared", **options)
    actual, slope = fit.curves[0].predict_x(3.0), fit.params["a"]
    shape = (slope / fit.predict([1.0]).noise.item()) ** 2
    expected = [
        optimize.brentq(
            lambda x, p=p: stats.gamma.cdf(3, shape, scale=slope * x / shape) - p, 0.01, 99
        )
        for p in (0.975, 0.025)
    ]
    assert (actual.low[0], actual.high[0]) == pytest.approx(expected, rel=0.05)


def test_count_models_are_compared_by_likelihood_ratio():
    y = simulate_case("poisson")[0]
    formulas = "exp(a + b*x)", "exp(a + b*x + c*x^2)"
    fits = [unbraid.fit(X, y, formula, family="poisson", outliers=False) for formula in formulas]
    simpler, fuller = (GLM(y, np.vander(X, n), families.Poisson()).fit() for n in (2, 3))
    expected = stats.chi2.sf(simpler.deviance - fuller.deviance, 1)
    assert unbraid.compare_fits(*fits).p_value == pytest.approx(expected, rel=1e-3)


def test_subjects_are_labelled_classified_drawn_and_saved(reload, ax):
    x, y, index = simulate_subjects()
    y[0] = np.nan
    subjects = [("site", int(i)) if i else datetime.date(2024, 1, 2) for i in index]
    fit = reload(unbraid.fit(x, y, "line", k=2, subjects=subjects), 2)
    assert fit.subjects == ["2024-01-02", *subjects[1:30]]
    assert fit.subject_labels.tolist() == [fit.labels[30]] * 12 + [fit.labels[29]] * 18
    assert fit.subject_probabilities.argmax(axis=1).tolist() == fit.subject_labels.tolist()
    assert fit.classify(x, y, subjects=index).tolist() == fit.labels.tolist()
    assert fit.log_density(x, y, subjects=index)[1:].sum() == pytest.approx(fit.log_likelihood)
    assert fit.bic == pytest.approx(fit.free_parameters * math.log(30) - 2 * fit.log_likelihood)
    assert fit.shape_parameters["intercept_sd"] == pytest.approx(1, abs=0.3)
    assert "179 points of 30 subjects" in fit.summary()
    assert "intercept, intercept_sd" in fit.summary()
    assert sum(len(lines.get_segments()) for lines in fit.plot(ax).collections[:2]) == 179 - 30


def test_share_coefficients_match_logistic_regression(reload, ax):
    rng = np.random.default_rng(0)
    age = rng.normal(50, 10, 200)
    is_upper = rng.uniform(size=200) < 1 / (1 + np.exp(5 - 0.1 * age))
    y = X + 20 * is_upper + rng.normal(0, 1, 200)
    curves = [unbraid.Curve("line", bounds={"intercept": limits}) for limits in ((-9, 9), (11, 29))]
    fit = reload(unbraid.fit({"x": X, "age": age}, y, curves, share_variables=["age"]), 2)
    expected = Logit(is_upper, np.vander(age, 2)).fit(disp=False)
    actual = fit.compute_share_coefficients()["line2.age"]
    assert (actual.value, actual.sd) == pytest.approx(
        (expected.params[0], expected.bse[0]), rel=0.02
    )
    assert "line2.age" in fit.summary()
    assert fit.plot(ax).get_xlabel() == "x"
    assert fit.curves[1].predict_x(22).value == pytest.approx(2, abs=0.3)


def test_function_that_starts_from_its_first_x_is_evaluated_consistently():
    def decay(x, rate=1.0):
        return np.exp(-float(rate) * (x - x[0]))

    y = decay(X, 0.7) + np.random.default_rng(0).normal(0, 0.01, 200)
    [curve] = unbraid.fit(X, y, decay, noise="shared").curves
    expected = X[0] - np.log([0.5, 0.2]) / curve.params["rate"]
    assert curve.predict_x([0.5, 0.2]).value == pytest.approx(expected)


def test_python_function_is_summarized_but_not_evaluated_after_loading(tmp_path):
    def interpolate(x, height=1.0):
        return np.interp(x, [0, 4], [0, float(height)])

    fit = unbraid.fit(X, simulate_case("x_error")[0] - 1, interpolate, noise="shared")
    assert fit.curves[0].compute_area(0, 4).value == pytest.approx(2 * fit.params["height"])
    fit.save(tmp_path / "fit.json")
    loaded = Fit.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    with pytest.raises(InputError, match="interpolate"):
        loaded.predict([1.0])
