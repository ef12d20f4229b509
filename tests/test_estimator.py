"""The scikit-learn estimator."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binom, norm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from unbraid.sklearn import CurveMixture

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")

EXPECTED_FAILURES = {
    "check_fit1d": "Most curves have one variable, so a one-dimensional X is accepted.",
    "check_regressors_no_decision_function": "predict_proba gives each curve's probability.",
    "check_sample_weight_equivalence_on_dense_data": "It fits 30 variables to 15 points.",
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 400)
    is_rising = rng.uniform(size=400) < 0.7
    return x[:, None], np.where(is_rising, 2 * x, -2 * x) + rng.normal(0, 0.3, 400), is_rising


@pytest.fixture(scope="module")
def mixture(data):
    return CurveMixture("line", k=2, noise="shared", shares="constant").fit(*data[:2])


@parametrize_with_checks([CurveMixture()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_predict_gives_the_most_probable_curve_and_not_the_mean(mixture):
    assert mixture.predict([[5.0]]) == pytest.approx([10], abs=0.1)
    assert sorted(mixture.predict_proba([[5.0]])[0]) == pytest.approx([0.3, 0.7], abs=0.06)


def test_predict_with_y_classifies_rows(mixture, data):
    X, y, is_rising = data
    labels = mixture.predict(X, y)
    assert np.array_equal(labels == labels[is_rising][0], is_rising)
    np.testing.assert_allclose(mixture.predict_proba(X, y), mixture.fit_.probabilities, atol=1e-6)


def test_score_and_criteria_match_closed_form_density(mixture, data):
    X, y, _ = data
    curves = mixture.fit_.curves
    log_likelihood = np.log(sum(c.share * norm.pdf(y, c(X[:, 0]), c.noise) for c in curves)).sum()
    assert mixture.score(X, y) == pytest.approx(log_likelihood / len(y), rel=1e-3)
    assert mixture.bic(X, y) == pytest.approx(6 * np.log(len(y)) - 2 * log_likelihood, rel=1e-3)
    assert mixture.aic(X, y) == pytest.approx(12 - 2 * log_likelihood, rel=1e-3)
    assert (mixture.bic(), mixture.aic()) == pytest.approx(
        (mixture.bic(X, y), mixture.aic(X, y)), rel=1e-3
    )


def test_samples_follow_the_shares_and_the_noise(mixture):
    y, labels = mixture.sample(np.full((20_000, 1), 5.0), random_state=1)
    for index, curve in enumerate(mixture.fit_.curves):
        assert (labels == index).mean() == pytest.approx(curve.share, abs=0.015)
        assert y[labels == index].mean() == pytest.approx(curve(5.0), abs=0.02)
        assert y[labels == index].std() == pytest.approx(curve.noise, rel=0.04)


def test_weight_is_a_repeat_count(mixture, data):
    X, y, _ = data
    counts = np.arange(len(y)) % 3
    repeated = clone(mixture).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert clone(mixture).fit(X, y, counts).params_ == pytest.approx(repeated.params_, abs=1e-4)


def test_pickle_and_clone_preserve_results(mixture, data):
    X, y, _ = data
    assert np.array_equal(pickle.loads(pickle.dumps(mixture)).predict(X), mixture.predict(X))
    assert clone(mixture).fit(X, y).params_ == mixture.params_


def test_grid_search_over_a_pipeline_finds_two_curves(data):
    pipeline = make_pipeline(StandardScaler(), CurveMixture())
    search = GridSearchCV(pipeline, {"curvemixture__k": [1, 2]}, cv=3).fit(*data[:2])
    assert search.best_params_ == {"curvemixture__k": 2}


@pytest.mark.parametrize("library", [pd, pl])
def test_data_frames_name_the_variables(library):
    rng = np.random.default_rng(0)
    dose, age = rng.uniform(0, 1, (2, 60))
    frame = library.DataFrame({"dose": dose, "age": age})
    y = library.Series(3 * dose - age + rng.normal(0, 0.01, 60))
    fitted = CurveMixture("a*age + b*dose").fit(frame, y)
    assert fitted.params_ == pytest.approx({"a": -1, "b": 3}, abs=0.02)
    plane = CurveMixture().fit(library.DataFrame({"dose": dose, "age (y)": age}), y).params_
    assert plane == pytest.approx({"slope_dose": 3, "slope_x2": -1, "intercept": 0}, abs=0.02)
    assert CurveMixture().fit(frame["dose"], y).predict(frame["dose"]).shape == (60,)


def test_missing_extra_is_reported():
    code = "import sys; sys.modules['sklearn'] = None; import unbraid.sklearn"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "unbraid[sklearn]" in process.stderr


@pytest.mark.parametrize(
    "names",
    [("pi", "b"), ("intercept", "b"), ("x", "b"), ("a (g)", "x1"), ("a", "slope_a"), ("exp", "x²")],
    ids=str,
)
def test_line_uses_every_column_regardless_of_name(names):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 1, (60, 2)), columns=list(names))
    y = X.to_numpy() @ [3, -1] + 2 + rng.normal(0, 0.01, 60)
    fitted = CurveMixture("line", noise="shared", outliers=False).fit(X, y)
    expected = np.linalg.lstsq(np.c_[X, np.ones(60)], y)[0]
    assert list(fitted.params_.values()) == pytest.approx(expected)
    np.testing.assert_allclose(fitted.predict(X), np.c_[X, np.ones(60)] @ expected, rtol=1e-6)


def test_masked_rows_are_dropped(mixture, data):
    X, y, _ = data
    index = np.arange(len(y))
    masked_x = np.ma.array(np.where(index < 40, 99.0, X[:, 0]), mask=index < 40)[:, None]
    masked_y = np.ma.array(np.where(index >= 390, np.inf, y), mask=index >= 390)
    fitted = clone(mixture).fit(masked_x, masked_y)
    expected = clone(mixture).fit(X[40:390], y[40:390])
    assert fitted.params_ == expected.params_
    assert fitted.score(masked_x, masked_y) == pytest.approx(expected.score(X[40:390], y[40:390]))
    assert np.array_equal(np.isnan(fitted.predict(masked_x)), index < 40)


def test_binomial_samples_and_score_use_trials():
    rng = np.random.default_rng(0)
    x, trials = rng.uniform(-2, 2, 200), rng.integers(5, 30, 200)
    y = rng.binomial(trials, 1 / (1 + np.exp(-x)))
    fitted = CurveMixture("1/(1 + exp(-a*x))", family="binomial").fit(x, y, trials=trials)
    expected = binom.logpmf(y, trials, fitted.predict(x)).mean()
    assert fitted.score(x, y, trials=trials) == pytest.approx(expected)
    draws, _ = fitted.sample(np.zeros(4000), trials=20)
    assert (draws.mean(), draws.var()) == pytest.approx((10, 5), rel=0.07)
    assert np.array_equal(draws, draws.round())
