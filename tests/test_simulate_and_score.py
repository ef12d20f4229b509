from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.stats import kstest

from unbraid import Curve, InputError, Model, score, simulate
from unbraid._simulation.contest import CONTEST


def test_contest_simulation_matches_its_model():
    simulation = simulate(CONTEST, 200, 400, seed=3)
    x, t = simulation.x, simulation.truth.values[simulation.groups].T
    with np.errstate(invalid="ignore"):
        curves = [
            t[0] * np.exp(t[1] * x) + t[2],
            t[3] * np.log(x) + t[4],
            t[5] * np.sin(t[6] * x + t[7]) + t[8],
            t[9] * x + t[10],
        ]
    assert (
        kstest((simulation.y - np.choose(simulation.labels, curves)) / 0.12, "norm").pvalue > 0.001
    )
    assert set(np.bincount(4 * simulation.groups + simulation.labels)) == {100}
    assert np.mean(np.diff(simulation.labels) == 0) == pytest.approx(0.25, abs=0.01)
    assert kstest(x[simulation.labels == 3], "uniform", (-3, 8)).pvalue > 0.001
    assert kstest(simulation.truth.columns()["a_1"], "uniform", (0.1, 0.7)).pvalue > 0.001


def test_seed_determines_the_simulation():
    first, repeated, other = (simulate(CONTEST, 2, 9, seed=seed).y.tolist() for seed in (1, 1, 2))
    assert first == repeated != other


def test_shares_ties_fixed_values_and_variables():
    curves = [
        Curve("a*t + b*u", x_range=(0, 1), bounds={"a": (1, 2)}, fix={"b": 3}),
        Curve("a", x_range=(0, 1)),
    ]
    simulation = simulate(Model(curves, 1e-9, [2, 1], tie="a", variables=["t", "u"]), 5, 10)
    table, a = simulation.columns(), simulation.truth.values[simulation.groups, 0]
    assert list(table) == ["group_id", "t", "u", "y"]
    assert np.bincount(simulation.labels).tolist() == [35, 15]
    expected = np.where(simulation.labels, a, a * table["t"] + 3 * table["u"])
    np.testing.assert_allclose(simulation.y, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Model("line"),), "number for noise.*x_range for 'line'.*'slope', 'intercept'"),
        (("line",), "needs a Model"),
        ((CONTEST, 0), "groups must be"),
        ((CONTEST, 1, 2.5), "points must be"),
        ((CONTEST, 10**9), "limit"),
        ((replace(CONTEST, curves=[Curve("log(x)", x_range=(-1, 1))]),), "undefined"),
    ],
)
def test_invalid_simulation_raises(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(*arguments)


TRUTH = {"group_id": [1, 2], "a": [1.0, 2.0], "b": [0.0, 0.0]}
PREDICTION = {"group_id": ["2", "1"], "b": [3.0, -3.0], "a": [2.0, 1.0], "status": ["ok", "ok"]}


@pytest.mark.parametrize(
    "predicted",
    [
        PREDICTION,
        pl.DataFrame(PREDICTION),
        pd.DataFrame(PREDICTION),
        pd.DataFrame(PREDICTION).set_index("group_id"),
        {"sensor": [2, 1], "a": [2, 1], "b": [3, -3]},
        {"group_id": [2.0, 1.0], "a": [2, 1], "b": [3, -3], "extra": [7, 7]},
        {"a": [1, 2], "b": [3, -3]},
        {2: {"a": 2, "b": 3}, 1: {"b": 3, "a": 1}},
        np.array([[1, 3], [2, 3]]),
    ],
)
def test_score_matches_by_group_and_name(predicted):
    result = score(predicted, TRUTH)
    assert result.per_parameter == pytest.approx({"a": 0, "b": 3})
    assert (float(result), result.groups) == (pytest.approx(4.5**0.5), 2)


def test_score_of_one_data_set_and_of_plain_arrays():
    assert score({"a": 1, "b": 5}, {"b": 3, "a": 3}).rmse == pytest.approx(2)
    assert score([[1e200, 1e200]], [[0, 0]]).rmse == pytest.approx(1e200)
    assert score(TRUTH, [[2, 1], [3, 1]]).rmse == pytest.approx(1)


def test_normalised_score():
    assert score([[2]], [[0]], baseline=5, best=1).normalised == pytest.approx(75)
    for options in {"baseline": 5}, {"baseline": 1, "best": 1}:
        with pytest.raises(InputError, match="baseline"):
            score([[2]], [[0]], **options)


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (TRUTH | {"group_id": ["01", "2"]}, "prediction has no row for group '1'"),
        ({"group_id": [1, 2, 3], "a": [0] * 3, "b": [0] * 3}, "truth has no row for group '3'"),
        (TRUTH | {"group_id": [1, 1]}, "2 rows for group '1'"),
        ({"group_id": [1, 2], "a": [0, 0]}, "no column of numbers for 'b'"),
        (TRUTH | {"b": [0, None]}, "no finite b for group '2'"),
        (TRUTH | {"b": [0]}, "one length"),
        (np.zeros((2, 3)), "shape"),
        ({}, "columns of numbers"),
    ],
)
def test_invalid_score_input_raises(predicted, message):
    with pytest.raises(InputError, match=message):
        score(predicted, TRUTH)


def make_constant_model(level, **options):
    return Model(Curve("a", x_range=(0, 2), fix={"a": level}), **options)


@pytest.mark.parametrize(
    ("family", "noise", "options", "expected"),
    [
        ("student_t", 2, {"noise_parameters": {"degrees_of_freedom": 2.5}}, stats.t(2.5, 8, 2)),
        ("lognormal", 0.5, {}, stats.lognorm(0.5, scale=8)),
        ("gamma", "auto", {"noise_parameters": {"scale": 0.5}}, stats.gamma(4, scale=2)),
        ("auto", "proportional", {"noise_parameters": {"scale": 0.1}}, stats.norm(8, 0.8)),
        ("beta", 0.25, {}, stats.beta(4, 12)),
        ("poisson", "auto", {}, stats.poisson(8)),
        ("negative_binomial", 0.5, {}, stats.nbinom(4, 1 / 3)),
        ("auto", "auto", {"trials": 12}, stats.binom(12, 0.25)),
    ],
)
def test_draws_follow_the_family(family, noise, options, expected):
    level = 0.25 if family == "beta" or "trials" in options else 8
    y = simulate(make_constant_model(level, family=family, noise=noise), 1, 20_000, **options).y
    quantiles = expected.ppf([0.02, 0.2, 0.5, 0.8, 0.98])
    assert (y[:, None] <= quantiles).mean(axis=0) == pytest.approx(
        expected.cdf(quantiles), abs=0.01
    )


def test_skewed_draws_have_the_requested_moments():
    model = make_constant_model(8, noise=2)
    y = simulate(model, 1, 100_000, family="skewed", noise_parameters={"skewness": -0.7}).y
    assert (y.mean(), y.std(), stats.skew(y)) == pytest.approx((8, 2, -0.7), abs=0.05)


def test_subjects_have_one_curve_and_correlated_random_effects():
    curves = [Curve("a", x_range=(0, 2), fix={"a": level}) for level in (0, 50)]
    effects = {"intercept_sd": 2, "slope_sd": 3, "correlation": -0.5}
    model = Model(curves, 1e-9, [3, 1], random_effects="slope")
    simulation = simulate(model, 10, 800, subjects=400, noise_parameters=effects)
    assert np.array_equal(simulation.columns()["subject"], np.arange(8000) // 2)
    labels, x, y = (a.reshape(-1, 2).T for a in (simulation.labels, simulation.x, simulation.y))
    assert np.array_equal(*labels) and labels.mean() == 0.25
    slopes = (y[1] - y[0]) / (x[1] - x[0])
    covariance = np.cov(y[0] - slopes * x[0] - 50 * labels[0], slopes)
    assert covariance == pytest.approx(np.array([[4, -3], [-3, 9]]), rel=0.1)


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        (1, {"family": "poisson"}, "family='poisson' cannot be combined with noise=1"),
        (1, {"family": "gamma", "trials": 3}, "family='gamma' cannot be combined with trials"),
        (1, {"family": "beta"}, "value 8, which is not a possible mean"),
        (1, {"random_effects": "slope"}, "needs subjects"),
        (1, {"noise_parameters": {"skewness": 1}}, "does not use"),
        (1, {"family": "skewed", "noise_parameters": {"skewness": 9}}, "no distribution"),
    ],
)
def test_unsupported_noise_options_raise(noise, options, message):
    with pytest.raises(InputError, match=message):
        simulate(make_constant_model(8, noise=noise), **options)
