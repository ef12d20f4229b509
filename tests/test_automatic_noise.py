"""Default options under noise that is not Gaussian of constant size."""

import numpy as np
import pytest
from datasets import fit_groups_without_warnings, fit_without_warnings, for_each_seed

DOSE_RESPONSE = "bottom + (top - bottom)/(1 + (x/ec50)**h)"
ASSAY_DOSES = np.repeat(np.geomspace(1e-9, 1e-4, 8), 3)
STANDARDS = np.repeat(np.geomspace(1, 2e4, 12), 2)


def add_relative_noise(rng, curve, fraction):
    return curve * rng.normal(1, fraction, len(curve))


def draw_assay(rng):
    return ASSAY_DOSES, add_relative_noise(rng, 5 + 95 / (1 + (ASSAY_DOSES / 2e-7) ** 1.2), 0.1)


def draw_standards(rng):
    return STANDARDS, add_relative_noise(rng, 28000 - 27960 / (1 + (STANDARDS / 300) ** 1.2), 0.05)


def draw_power_law(rng):
    x = 10 ** rng.uniform(0, 6, 100)
    return x, add_relative_noise(rng, 3 * x**1.5, 0.05)


def draw_shot_noise(rng):
    x = rng.uniform(0, 10, 200)
    curve = 5 + 200 * np.exp(-(((x - 5) / 0.3) ** 2) / 2)
    return x, rng.normal(curve, np.sqrt(curve))


def draw_counts(rng):
    x = rng.uniform(0, 20, 200)
    return x, rng.poisson(100 * np.exp(-x))


def draw_rounded_decay(rng):
    x = rng.uniform(0, 20, 200)
    return x, add_relative_noise(rng, np.exp(-x), 0.03).round(3)


def draw_exponential_noise(rng):
    x = rng.uniform(0, 10, 1000)
    return x, 0.7 + x + rng.exponential(0.3, 1000)


def draw_outcomes(rng):
    x = rng.uniform(0, 10, 1000)
    return x, rng.random(1000) < 1 / (1 + np.exp(5 - x))


def draw_power_curve(rng):
    x = 8.5 * rng.weibull(2.2, 1500)
    curve = 2000 / (1 + np.exp(-0.75 * (x - 8.5)))
    return x, rng.normal(curve, 10 + 0.225 * curve * (1 - curve / 2000))


@pytest.mark.parametrize(
    ("draw", "formula", "truth", "family", "noise_model"),
    [
        (draw_assay, DOSE_RESPONSE, {"ec50": 2e-7}, "gaussian", "proportional"),
        (draw_standards, DOSE_RESPONSE, {"ec50": 300}, "gaussian", "proportional"),
        (draw_power_law, "power", {"scale": 3, "exponent": 1.5}, "gaussian", "proportional"),
        (
            draw_shot_noise,
            "peak",
            {"height": 200, "width": 0.3, "center": 5},
            "gaussian",
            "proportional",
        ),
        (draw_counts, "a*exp(-x/tau)", {"a": 100, "tau": 1}, "poisson", "known"),
        (draw_rounded_decay, "a*exp(-x/tau)", {"a": 1, "tau": 1}, "gaussian", "proportional"),
        (draw_exponential_noise, "line", {"intercept": 1}, "skewed", "shared"),
        (draw_outcomes, "1/(1 + exp(-b*(x - m)))", {"m": 5, "b": 1}, "binomial", "known"),
        (draw_power_curve, "h/(1 + exp(-r*(x - m)))", {"h": 2000}, "gaussian", "varying"),
    ],
)
def test_intervals_cover_and_valid_rows_are_kept(draw, formula, truth, family, noise_model):
    rng = np.random.default_rng(0)
    x, y = np.array([draw(rng) for _ in range(100)], dtype=float).transpose(1, 0, 2)
    fits = fit_groups_without_warnings(
        x.ravel(), y.ravel(), np.repeat(np.arange(100), x.shape[1]), formula
    )
    columns, values = [fits.names.index(name) for name in truth], np.array(list(truth.values()))
    assert np.mean((fits.low[:, columns] <= values) & (values <= fits.high[:, columns])) >= 0.89
    assert np.mean(fits.labels < 0) < 0.002
    assert list(zip(fits.family, fits.noise_model, strict=True)).count((family, noise_model)) >= 85


def test_clean_gaussian_data_get_the_plain_model():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 300 * 50)
    fits = fit_groups_without_warnings(
        x, rng.normal(3 * np.exp(-x) + 1, 0.1), np.arange(len(x)) // 50, "exp"
    )
    assert (
        list(zip(fits.family, fits.noise_model, strict=True)).count(("gaussian", "shared")) >= 291
    )


@for_each_seed
def test_lowest_standard_is_fitted(seed):
    fit = fit_without_warnings(*draw_standards(np.random.default_rng(seed)), DOSE_RESPONSE)
    assert fit.curves[0](1.0) == pytest.approx(69.8, rel=0.15)


@for_each_seed
def test_skewed_majority_and_scattered_minority_are_separated(seed):
    rng = np.random.default_rng(seed)
    is_rare = rng.random(3000) < 0.05
    x = np.where(
        is_rare, rng.lognormal(np.log(900), 0.5, 3000), rng.lognormal(np.log(2800), 0.35, 3000)
    )
    mean, concentration = np.where(
        is_rare, [np.maximum(0.55 - 0.00015 * x, 0.12), 8 + 0 * x], [[0.05], [120]]
    )
    fit = fit_without_warnings(
        x, 100 * rng.beta(mean * concentration, (1 - mean) * concentration), "line", k=2
    )
    assert min(np.mean(fit.labels != is_rare), np.mean(fit.labels != ~is_rare)) < 0.02


@for_each_seed
def test_coarse_rounding_gives_least_squares(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 200)
    y = rng.normal(20 + 0.005 * x, 0.03).round(1)
    assert list(fit_without_warnings(x, y, "line").params.values()) == pytest.approx(
        np.polyfit(x, y, 1)
    )


@for_each_seed
@pytest.mark.parametrize("zero_count", [20, 45])
def test_exact_zeros_are_outliers(seed, zero_count):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 100)
    y = rng.normal(5 + 2 * x) * (np.arange(100) >= zero_count)
    fit = fit_without_warnings(x, y, "line")
    assert fit.params["slope"] == pytest.approx(2, abs=0.2)
    assert (fit.labels[:zero_count] == -1).all()


@for_each_seed
def test_heavy_weights_give_the_weighted_fit(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.uniform(0, 10, 30), np.ceil(rng.lognormal(3, 1.5, 30))
    y = rng.normal(1 + 2 * x, 0.3)
    fit = fit_without_warnings(x, y, "line", weights=weights)
    assert list(fit.params.values()) == pytest.approx(np.polyfit(x, y, 1, w=np.sqrt(weights)))


@for_each_seed
def test_varying_noise_varies_on_few_rows(seed):
    x = np.linspace(2.5, 6.5, 25)
    y = add_relative_noise(np.random.default_rng(seed), 22 * (x - 2.35) ** 1.9, 0.04)
    low, high = (
        fit_without_warnings(x, y, "c*(x - h)**n", noise="varying")
        .predict([2.6, 6.4])
        .noise.ravel()
    )
    assert high > 5 * low


@for_each_seed
def test_gross_errors_are_excluded_from_proportional_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 10, 300)
    y = add_relative_noise(rng, 3 * x**1.5, 0.04)
    y[:15] += rng.uniform(25, 80, 15)
    fit = fit_without_warnings(x, y, "power")
    assert fit.noise_model != "shared"
    assert (fit.labels[:15] == -1).all() and np.sum(fit.labels[15:] == -1) <= 1


@for_each_seed
def test_replicates_that_agree_are_not_outliers(seed):
    x = np.repeat(np.arange(8.0), 3)
    y = np.random.default_rng(seed).normal(x + 3 * (x == 5), 0.1)
    fit = fit_without_warnings(x, y, "line")
    assert (fit.labels == 0).all()
    assert np.linalg.norm(fit.residuals) < 1.1 * np.linalg.norm(
        y - np.polyval(np.polyfit(x, y, 1), x)
    )


@for_each_seed
@pytest.mark.parametrize("row_count", [40, 400])
@pytest.mark.parametrize(
    ("curve", "formula"),
    [
        (lambda x: 1 + x + 4 * np.maximum(x - 8, 0), "line"),
        (lambda x: 1 + x + 3 * np.exp(-((x - 6) ** 2) * 2), "line"),
        (lambda x: 10 * np.exp(-2 * x) + 3 * np.exp(-x / 4), "a*exp(-x/t)"),
        (lambda x: 10 * np.minimum(x / 7, 1) ** 3, "logistic"),
    ],
)
def test_approximate_formula_follows_the_data_like_least_squares(seed, row_count, curve, formula):
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 10, row_count)
    y = rng.normal(curve(x), 0.1)
    fits = [
        fit_without_warnings(x, y, formula, **options)
        for options in ({}, {"noise": "shared", "outliers": False})
    ]
    default, least_squares = (np.linalg.norm(fit.curves[0](x) - curve(x)) for fit in fits)
    assert default < 1.1 * least_squares
    assert (fits[0].labels == 0).all()
