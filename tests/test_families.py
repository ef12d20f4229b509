"""Every noise family, from one table: its density, tails, sampler and fit."""

from typing import NamedTuple

import numpy as np
import pytest
from datasets import fit_without_warnings
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import unbraid
from unbraid import InputError
from unbraid._families.definitions import DEFINITIONS, get_family
from unbraid._formula.expression import evaluate_expression

TRIALS = 12


class Case(NamedTuple):
    distribution: object  # from the mean and the scale to scipy's distribution
    scale: float = 0.3
    shapes: tuple = ()
    curve: tuple = (2.0, 0.5)  # a + b*x on [0, 10]


CASES = {
    "gaussian": Case(stats.norm),
    "student_t": Case(lambda m, s: stats.t(4, m, s), shapes=(np.log(3),)),
    "lognormal": Case(lambda m, s: stats.lognorm(s, scale=m)),
    "gamma": Case(lambda m, s: stats.gamma(s**-2, scale=m * s**2)),
    "beta": Case(lambda m, s: stats.beta(m / s**2, (1 - m) / s**2), 0.2, curve=(0.2, 0.05)),
    "poisson": Case(lambda m, s: stats.poisson(m)),
    "negative_binomial": Case(lambda m, s: stats.nbinom(s**-2, 1 / (1 + m * s**2)), 0.5),
    "binomial": Case(lambda m, s: stats.binom(TRIALS, m), curve=(0.2, 0.05)),
    "skewed": Case(None, shapes=(0.8, 0.5)),
}
WITH_SCIPY = [name for name, case in CASES.items() if case.distribution]


def bind_values(name, mean, y=0.0):
    case, trials = CASES[name], TRIALS if name == "binomial" else 1
    shapes = {f"shape{index}": value + 0 * mean for index, value in enumerate(case.shapes)}
    return shapes | {
        "mean": mean,
        "scale": case.scale + 0 * mean,
        "y": y / trials,
        "trials": trials + 0 * mean,
    }


def draw_rows(name, seed=0, row_count=400):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, row_count)
    mean = np.polyval(CASES[name].curve[::-1], x)
    values = bind_values(name, mean)
    y = get_family(name).draw(rng, lambda node: evaluate_expression(node, values))
    return x, np.rint(y * TRIALS) if name == "binomial" else y.astype(float), mean


def get_options(name):
    return {"family": name, "outliers": False, "noise": "shared"} | get_row_options(name)


def get_row_options(name):
    return {"trials": TRIALS} if name == "binomial" else {}


def compute_log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)


def test_table_lists_every_family():
    assert CASES.keys() == DEFINITIONS.keys()


@pytest.mark.parametrize("name", WITH_SCIPY)
def test_density_tails_and_variance_match_scipy(name):
    _, y, mean = draw_rows(name)
    family = get_family(name)
    values = bind_values(name, mean, y)
    expected = CASES[name].distribution(mean, CASES[name].scale)
    assert evaluate_expression(family.log_density, values) == pytest.approx(
        compute_log_density(expected, y)
    )
    at_most, at_least = (np.exp(evaluate_expression(tail, values)) for tail in family.log_tails)
    assert at_most == pytest.approx(expected.cdf(y), abs=1e-8)
    assert at_least == pytest.approx(expected.sf(y - family.is_discrete), abs=1e-8)
    variance = evaluate_expression(family.variance, values) * values["trials"] ** 2
    assert variance == pytest.approx(expected.var() / (2 if name == "student_t" else 1))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.floats(-2.5, 2.5), st.floats(-2, 3))
def test_skewed_density_has_the_stated_moments(tilt, width):
    family, z = get_family("skewed"), np.linspace(-40, 40, 80001)
    values = {"y": z, "mean": 0.0, "scale": 1.0, "shape0": tilt, "shape1": width}
    density = np.exp(evaluate_expression(family.log_density, values))
    skewness, kurtosis = (evaluate_expression(node, values) for _, node in family.shapes)
    moments = [integrate.simpson(density * z**power, x=z) for power in range(5)]
    assert moments == pytest.approx([1, 0, 1, skewness, kurtosis + 3], abs=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_fit_recovers_the_curve_and_its_quantile_residuals_are_normal(name):
    x, y, _ = draw_rows(name, row_count=1500)
    fit = fit_without_warnings(x, y, "a + b*x", **get_options(name))
    assert (fit.family, fit.warnings) == (name, ())
    for parameter, expected in zip("ab", CASES[name].curve, strict=True):
        assert abs(fit.params[parameter] - expected) < 3.5 * fit.sd[parameter]
    trials = np.full(len(y), TRIALS) if name == "binomial" else None
    fractions, values = np.random.default_rng(1).random(len(y)), fit.curves[0](x)[:, None]
    z = fit.mixing.compute_quantile_residuals(x[:, None], values, y, fractions, trials=trials)
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize("name", CASES)
def test_engine_and_saved_fit_give_the_same_log_likelihood(name, tmp_path):
    x, y, _ = draw_rows(name)
    weights = np.arange(len(x)) % 2 + 1
    fit = fit_without_warnings(x, y, "a + b*x", weights=weights, **get_options(name))
    fit.save(tmp_path / "fit.json")
    log_density = unbraid.Fit.load(tmp_path / "fit.json").log_density(x, y, **get_row_options(name))
    assert weights @ log_density == pytest.approx(fit.log_likelihood, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in WITH_SCIPY if name != "student_t"])
@pytest.mark.parametrize("is_censored", [False, True])
def test_maximum_matches_a_general_optimizer(name, is_censored):
    x, y, _ = draw_rows(name, row_count=80)
    low, high = np.quantile(y, [0.15, 0.85], method="nearest") if is_censored else (-np.inf, np.inf)
    censored, y = (y >= high).astype(int) - (y <= low), np.clip(y, low, high)
    options = get_options(name) | ({"censored": censored} if is_censored else {})
    fit = fit_without_warnings(x, y, "a + b*x", **options)

    def compute_loss(theta):
        distribution = CASES[name].distribution(theta[0] + theta[1] * x, np.exp(theta[2]))
        tails = distribution.logcdf(y), distribution.logsf(y - get_family(name).is_discrete)
        return -np.select(
            [censored < 0, censored > 0], tails, compute_log_density(distribution, y)
        ).sum()

    start = [*fit.params.values(), np.log(CASES[name].scale)]
    assert fit.log_likelihood == pytest.approx(
        -optimize.minimize(compute_loss, start, method="Nelder-Mead").fun, abs=1e-3
    )


def test_poisson_standard_errors_match_a_generalized_linear_model():
    statsmodels = pytest.importorskip("statsmodels.genmod.api")
    rng = np.random.default_rng(0)
    x, exposure = rng.uniform(0, 3, (2, 200))
    y = rng.poisson(exposure * np.exp(1 + 0.6 * x))
    design = np.column_stack([np.ones(200), x])
    expected = statsmodels.GLM(y, design, statsmodels.families.Poisson(), exposure=exposure).fit()
    fit = fit_without_warnings({"x": x, "t": exposure}, y, "t*exp(a + b*x)")
    assert fit.family == "poisson"
    assert list(fit.params.values()) == pytest.approx(expected.params, rel=1e-5)
    assert list(fit.sd.values()) == pytest.approx(expected.bse, rel=1e-4)


def test_zero_curve_is_the_zero_inflation_component():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 1000)
    y = rng.poisson(np.exp(0.5 + x)) * (rng.random(1000) > 0.3)
    fit = fit_without_warnings(x, y, ["0", "exp(a + b*x)"], family="poisson")

    def compute_loss(theta):
        counts = stats.poisson.pmf(y, np.exp(theta[0] + theta[1] * x))
        return -np.log(theta[2] * (y == 0) + (1 - theta[2]) * counts).sum()

    expected = optimize.minimize(compute_loss, [0.5, 1, 0.3], method="Nelder-Mead").x
    assert [*fit.params.values(), fit.curves[0].share] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["poisson", "gamma", "student_t"])
def test_large_data_reach_the_maximum_of_all_rows(name):
    x, y, _ = draw_rows(name, row_count=30_000)
    fit = fit_without_warnings(x, y, "a + b*x", **get_options(name))
    for parameter in "ab":
        for step in (-0.1, 0.1):
            fix = {parameter: fit.params[parameter] + step * fit.sd[parameter] * 10}
            shifted = fit_without_warnings(x, y, "a + b*x", fix=fix, **get_options(name))
            assert fit.log_likelihood - shifted.log_likelihood == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "poisson", "y_error": 1}, "family='poisson'.*y_error"),
        ({"family": "gamma", "noise": "proportional"}, "family='gamma'.*noise='proportional'"),
        ({"family": "poisson", "noise": 0.5}, "family='poisson'.*known noise"),
        ({"family": "gaussian", "trials": 50}, "family='gaussian'.*trials"),
        ({"family": "skewed", "censored": [0, 0, 0, 0, 1]}, "family='skewed'.*censored"),
        ({"random_effects": "slope"}, "random_effects='slope'.*subjects"),
        (
            {"family": "poisson", "random_effects": "slope", "subjects": list("aabbc")},
            "family='poisson'.*random_effects",
        ),
        ({"family": "beta"}, "between 0 and 1"),
        ({"family": "binomial", "trials": 3}, "from 0 to trials"),
    ],
)
def test_unsupported_input_names_its_cause(options, words):
    with pytest.raises(InputError, match=words):
        unbraid.fit([1, 2, 3, 4, 5], [1, 3, 2, 5, 4], "line", **options)


def test_heavily_censored_rows_are_not_outliers():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 1500)
    value = rng.normal(2 + x, 1)
    fit = fit_without_warnings(x, value.clip(3, 6), "line", censored=(value > 6) * 1 - (value < 3))
    assert not fit.is_outlier.any()
    assert fit.params == pytest.approx({"slope": 1, "intercept": 2}, abs=0.15)
