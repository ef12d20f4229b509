"""Covariance, residuals, derived quantities, areas and inverse prediction."""

import math

import numpy as np
import pytest
from datasets import needs_shared, read_shared_json, read_shared_table
from scipy import integrate, optimize, stats

import unbraid
from unbraid import Fit, FitWarning, InputError

LEAST_SQUARES = {"noise": "shared", "outliers": False}


def simulate_data(function, low=0.0, high=10.0, row_count=40, sd=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x = np.linspace(low, high, row_count)
    return x, function(x) + rng.normal(0, sd, row_count)


def convert_to_tuple(quantity):
    return quantity.value, quantity.sd, quantity.low, quantity.high


@pytest.fixture(scope="module")
def line():
    return unbraid.fit(*simulate_data(lambda x: 1 + 2 * x), "line", **LEAST_SQUARES)


@pytest.fixture(scope="module")
def decay():
    x, y = simulate_data(lambda x: 5 * np.exp(-x / 3), high=4, row_count=12, sd=1.2)
    return unbraid.fit(x, y, "a*exp(-x/tau)", **LEAST_SQUARES)


@pytest.fixture(scope="module")
def mixture():
    x, y = simulate_data(
        lambda x: np.where(np.arange(200) % 2, 1 + 2 * x, 9 + x), row_count=200, sd=0.7
    )
    y[:2] = 90, np.nan
    with pytest.warns(FitWarning):
        return unbraid.fit(x, y, "line", k=2, noise="shared", outliers=True)


@pytest.mark.parametrize("start", [0, 1e6])
def test_line_matches_ordinary_least_squares(start, tmp_path):
    x, y = simulate_data(lambda x: 1 + 2 * (x - start), start, start + 10)
    unbraid.fit(x, y, "line", **LEAST_SQUARES).save(tmp_path / "fit.json")
    fit, expected = Fit.load(tmp_path / "fit.json"), stats.linregress(x, y)
    cross = -x.mean() * expected.stderr**2
    covariance = [[expected.stderr**2, cross], [cross, expected.intercept_stderr**2]]
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-6)
    np.testing.assert_allclose(
        fit.residuals, y - expected.slope * x - expected.intercept, atol=1e-6
    )
    assert fit.r_squared == pytest.approx(expected.rvalue**2)
    at_center = fit.derive_quantity(f"intercept + slope*{x.mean()}")
    sd = math.sqrt(fit.residuals @ fit.residuals / 38 / 40)
    assert (at_center.value, at_center.sd) == pytest.approx((y.mean(), sd), rel=1e-6)
    assert at_center.high - y.mean() == pytest.approx(stats.t.ppf(0.975, 38) * sd, rel=1e-3)
    area = fit.curves[0].compute_area(start, start + 10)
    assert convert_to_tuple(area) == pytest.approx(
        10 * np.array(convert_to_tuple(at_center)), rel=1e-6
    )


def test_weights_count_as_repeats_in_r_squared():
    x, y = simulate_data(lambda x: x, sd=2)
    counts = np.arange(40) % 4 + 1
    weighted = unbraid.fit(x, y, "line", weights=counts, **LEAST_SQUARES)
    expected = stats.linregress(x.repeat(counts), y.repeat(counts)).rvalue ** 2
    assert weighted.r_squared == pytest.approx(expected)


def test_fixed_and_tied_parameters_have_one_row_each():
    labels = np.arange(40) % 2
    x, y = simulate_data(lambda x: 3 * labels + 2 * x + 0.1 * x**2)
    options = {"labels": labels, "tie": ["c1"], "fix": {"c2": 0.1}, **LEAST_SQUARES}
    fit = unbraid.fit(x, y, "quadratic", k=2, **options)
    design = np.column_stack([1 - labels, x, labels])
    rss = np.linalg.lstsq(design, y - 0.1 * x**2)[1][0]
    expected = np.zeros((5, 5))
    expected[np.ix_([0, 1, 3], [0, 1, 3])] = rss / 37 * np.linalg.inv(design.T @ design)
    np.testing.assert_allclose(fit.covariance, expected, rtol=1e-5)
    assert convert_to_tuple(fit.derive_quantity("2*quadratic1.c2")) == (0.2, 0, 0.2, 0.2)


def test_mixture_has_covariance_between_curves(mixture):
    difference = mixture.derive_quantity("line2.slope - line1.slope")
    contrast = np.array([-1, 0, 1, 0])
    assert mixture.covariance[0, 2] != 0
    assert difference.sd**2 == pytest.approx(contrast @ mixture.covariance @ contrast)
    np.testing.assert_allclose(np.sqrt(np.diag(mixture.covariance)), list(mixture.sd.values()))


def test_residuals_of_outliers_and_dropped_rows(mixture):
    assert mixture.residuals[0] == pytest.approx(90 - max(curve(0.0) for curve in mixture.curves))
    assert np.isnan(mixture.residuals).nonzero()[0].tolist() == [1]
    assert mixture.r_squared > 0.95


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_monotone_function_of_a_parameter_transforms_its_profile_interval(decay, level):
    low, high = decay.interval(level)["tau"]
    assert high - decay.params["tau"] > 1.2 * (decay.params["tau"] - low)
    half_life, rate = (decay.derive_quantity(text, level) for text in ("log(2)*tau", "1/tau"))
    assert (half_life.low, half_life.high) == pytest.approx(math.log(2) * np.array([low, high]))
    assert (rate.low, rate.high) == pytest.approx((1 / high, 1 / low))


def test_ratio_is_close_to_fieller_interval():
    fit = unbraid.fit(*simulate_data(lambda x: x - 15, sd=3), "line", **LEAST_SQUARES)
    (slope, intercept), c = fit.params.values(), stats.t.ppf(0.975, 38) ** 2 * fit.covariance
    quadratic = [slope**2 - c[0, 0], 2 * (slope * intercept - c[0, 1]), intercept**2 - c[1, 1]]
    root = fit.derive_quantity("-intercept/slope")
    assert (root.low, root.high) == pytest.approx(sorted(np.roots(quadratic)), abs=0.03 * root.sd)


def test_interval_stops_at_turning_points_and_is_unbounded_at_poles(line):
    value, sd = line.params["slope"], line.sd["slope"]
    near_zero = f"(slope - {value - sd})"
    assert line.derive_quantity(f"abs{near_zero}").low == pytest.approx(0, abs=1e-4 * sd)
    assert line.derive_quantity(f"sqrt{near_zero}").low == pytest.approx(0, abs=1e-6)
    assert line.derive_quantity(f"log{near_zero}").low == -math.inf
    assert line.derive_quantity(f"1/{near_zero}").high == math.inf
    assert np.isnan(convert_to_tuple(line.derive_quantity("log(-slope)"))).all()


def test_undetermined_parameters_give_unbounded_intervals():
    with pytest.warns(FitWarning):
        fit = unbraid.fit(*simulate_data(lambda x: 1 + x), "a*x + b + c", **LEAST_SQUARES)
    assert convert_to_tuple(fit.derive_quantity("a + b"))[1:] == (math.inf, -math.inf, math.inf)
    assert fit.derive_quantity("2*a").sd == pytest.approx(2 * fit.sd["a"])
    assert np.isinf(np.diag(fit.covariance)).tolist() == [False, True, True]


def test_exponential_far_from_the_origin_agrees_with_its_band():
    x, y = simulate_data(lambda x: 5 * np.exp(0.2 * (x - 2000)), 2000, 2010, sd=1)
    fit = unbraid.fit(x, y, "a*exp(b*x)", **LEAST_SQUARES)
    [curve] = fit.curves
    assert (curve.origin, curve.distribution.origin != 0) == (0, True)
    value = fit.derive_quantity("a*exp(b*2001)")
    assert (value.low, value.high) == pytest.approx(np.ravel(curve.band(2001)), abs=0.1 * value.sd)


def test_posterior_mean_has_the_posterior_covariance():
    bounds = {"slope": (2, 3), "intercept": (-5, 5)}
    x, y = simulate_data(lambda x: 1 + 2 * x, sd=1)
    fit = unbraid.fit(x, y, "line", bounds=bounds, estimate="mean", **LEAST_SQUARES)
    draws = fit.curves[0].distribution.draws
    np.testing.assert_allclose(fit.covariance, np.cov(draws.T), rtol=0.15)
    slope = fit.derive_quantity("slope")
    assert (slope.low, slope.high) == pytest.approx(fit.interval()["slope"])


def test_curve_names_may_be_any_text():
    curves = [unbraid.Curve("line", name) for name in ("drug A", "drug A+")]
    x, y = simulate_data(lambda x: x * (1 + np.arange(40) % 2))
    fit = unbraid.fit(x, y, curves, labels=np.arange(40) % 2)
    assert fit.derive_quantity("drug A+.slope/drug A.slope").value == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("2*slop", "'slop'.*slope, intercept"),
        ("a.slope", "'a.slope'"),
        ("line.slope +", "line.slope"),
        (3, "text"),
    ],
)
def test_invalid_expression_is_rejected(line, expression, message):
    with pytest.raises(InputError, match=message):
        line.derive_quantity(expression)


def test_batch_agrees_with_each_fit():
    parts = [simulate_data(lambda x: 5 * np.exp(-x / 3), 0, 4, 12, 0.5, seed) for seed in range(4)]
    x, y = np.hstack([*parts, [[1], [1]]])
    with pytest.warns(FitWarning):
        fits = unbraid.fit_groups(x, y, np.arange(49) // 12, "a*exp(-x/tau)", **LEAST_SQUARES)
    derived = np.transpose(convert_to_tuple(fits.derive_quantity("a*tau")))
    for group in range(4):
        np.testing.assert_allclose(
            derived[group], convert_to_tuple(fits[group].derive_quantity("a*tau"))
        )
        np.testing.assert_allclose(fits.covariance[group], fits[group].covariance)
    assert np.isnan(derived[4]).all()
    assert fits.total_free_parameters == 12
    assert np.isnan(fits.derive_quantity("b", allow_missing=True).value).all()


@pytest.mark.parametrize(
    ("formula", "true_function", "limits"),
    [
        ("a*log(x) + b", lambda x: 2 * np.log(x), (0, 7)),
        ("a/sqrt(x)", lambda x: 3 / np.sqrt(x), (0, 1)),
        ("a*exp(-x/tau)", lambda x: 5 * np.exp(-x / 3), (0, math.inf)),
        ("a/(1 + (x - b)**2)", lambda x: 5 / (1 + (x - 4) ** 2), (math.inf, -math.inf)),
        ("hinge", lambda x: abs(x - 4), (2, 9)),
        ("sine", lambda x: 1 + 3 * np.sin(2 * x), (-50, 100)),
    ],
)
def test_area_matches_scipy(formula, true_function, limits):
    [curve] = unbraid.fit(
        *simulate_data(true_function, low=0.1, sd=0.1), formula, **LEAST_SQUARES
    ).curves
    expected = integrate.quad(curve, *limits, limit=200)[0]
    assert curve.compute_area(*limits).value == pytest.approx(expected, rel=1e-7)


def test_area_finds_a_narrow_peak_and_rejects_a_divergent_integral(line):
    x, y = simulate_data(lambda x: 9 * np.exp(-((x - 5) ** 2) / 2))
    fit = unbraid.fit(x, y, "h*exp(-((x - c)/w)**2/2)", **LEAST_SQUARES)
    expected = fit.derive_quantity("h*abs(w)*sqrt(2*pi)")
    assert convert_to_tuple(fit.curves[0].compute_area(-1e9, 1e9)) == pytest.approx(
        convert_to_tuple(expected)
    )
    with pytest.raises(InputError, match="high=inf does not converge"):
        line.curves[0].compute_area(0, math.inf)


@pytest.mark.parametrize("replicates", [1, 3, math.inf])
def test_inverse_prediction_inverts_the_prediction_interval(line, replicates):
    x, (slope, intercept) = line.x["x"], line.params.values()
    variance = line.residuals @ line.residuals / 38

    def compute_sd(x_value):
        leverage = 1 / 40 + (x_value - x.mean()) ** 2 / (40 * x.var())
        return np.sqrt(variance * (1 / replicates + leverage))

    def compute_excess(x_value, y):
        return abs(y - slope * x_value - intercept) - stats.t.ppf(0.975, 38) * compute_sd(x_value)

    y = np.array([4.0, 30.0, -8.0])
    actual, roots = line.curves[0].predict_x(y, replicates=replicates), (y - intercept) / slope
    np.testing.assert_allclose([actual.value, actual.sd], [roots, compute_sd(roots) / slope])
    for limits, bracket_offset in (actual.low, -5), (actual.high, 5):
        pairs = zip(roots, y, strict=True)
        expected = [optimize.brentq(compute_excess, r, r + bracket_offset, (v,)) for r, v in pairs]
        np.testing.assert_allclose(limits, expected)


def test_inverse_prediction_beyond_and_near_a_plateau():
    x, y = simulate_data(lambda x: 10 * x / (2 + x), high=30)
    [curve] = unbraid.fit(x, y, "saturation", **LEAST_SQUARES).curves
    with pytest.warns(FitWarning, match="does not reach y = 12"):
        actual = curve.predict_x([5, 9.7, 12, np.nan])
    assert curve(actual.value[:2]) == pytest.approx([5, 9.7])
    assert actual.high[1] == math.inf
    assert np.isnan(np.array(convert_to_tuple(actual))[:, 2:]).all()


def test_inverse_prediction_of_a_peak_has_two_branches():
    [curve] = unbraid.fit(*simulate_data(lambda x: 9 * np.exp(-((x - 5) ** 2) / 2)), "peak").curves
    with pytest.warns(FitWarning, match="more than one x"):
        left = curve.predict_x(4).value
    right = curve.predict_x(4, x_range=(5, 10)).value
    assert (left + right) / 2 == pytest.approx(curve.params["center"])


@needs_shared
def test_dnase_matches_r():
    cases = read_shared_json("models/cases.json")
    [case] = [case for case in cases if case["name"] == "dnase_derived"]
    table = read_shared_table(f"models/{case['file']}")
    fit = unbraid.fit(table.select("conc"), table["density"], case["mean"], **LEAST_SQUARES)
    for expected in case["derived"]:
        actual = fit.derive_quantity(expected["formula"])
        assert actual.value == pytest.approx(expected["estimate"], abs=0.01 * actual.sd)
        assert actual.sd == pytest.approx(expected["standard_error"], rel=0.01)
    for entry in case["inverse_prediction"]:
        for key, replicates in ("new_observation", 1), ("mean_response", math.inf):
            actual = fit.curves[0].predict_x(entry["y0"], replicates=replicates)
            value, sd, _, limits = entry[key].values()
            np.testing.assert_allclose(
                np.ravel(convert_to_tuple(actual)), [value, sd, *limits], rtol=1e-3
            )
