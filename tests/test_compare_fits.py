"""`compare_fits`, against statsmodels and against the distribution of p under the null."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from statsmodels.api import OLS, WLS

import unbraid
from unbraid import InputError, compare_fits

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")

LEAST_SQUARES = {"noise": "shared", "outliers": False}
X = np.tile(np.linspace(0, 10, 15), 2)
CONDITION = np.arange(30) // 15
Y = 1 + 2 * X + 0.04 * X**2 + 0.7 * CONDITION + np.random.default_rng(0).normal(0, 0.8, 30)
LINE, QUADRATIC = np.vander(X, 2), np.vander(X, 3)
BY_CONDITION = np.hstack([LINE, LINE * CONDITION[:, None]])


def fit_curve(curve, **options):
    return unbraid.fit(X, Y, curve, **LEAST_SQUARES | options)


def test_least_squares_uses_f_test_after_loading(tmp_path):
    fit_curve("line").save(tmp_path / "line.json")
    actual = compare_fits(unbraid.Fit.load(tmp_path / "line.json"), fit_curve("quadratic"))
    simpler, fuller = OLS(Y, LINE).fit(), OLS(Y, QUADRATIC).fit()
    assert (actual.test, actual.degrees_of_freedom) == ("F", (1, 27))
    assert (actual.statistic, actual.p_value) == pytest.approx(fuller.compare_f_test(simpler)[:2])
    expected = fuller.bic - simpler.bic, fuller.aic - simpler.aic
    assert (actual.delta_bic, actual.delta_aic) == pytest.approx(expected)


def test_relative_errors_weight_the_f_test():
    errors = 0.5 + X
    actual = compare_fits(fit_curve("line", y_error=errors), fit_curve("quadratic", y_error=errors))
    simpler, fuller = (WLS(Y, design, errors**-2).fit() for design in (LINE, QUADRATIC))
    assert actual.p_value == pytest.approx(fuller.compare_f_test(simpler)[1])


def test_one_curve_against_one_per_labelled_condition():
    actual = compare_fits(fit_curve("line"), fit_curve("line", k=2, labels=CONDITION))
    expected = OLS(Y, BY_CONDITION).fit().compare_f_test(OLS(Y, LINE).fit())[1]
    assert actual.p_value == pytest.approx(expected)
    by_group = unbraid.fit_groups(X, Y, CONDITION, "line", **LEAST_SQUARES)
    assert compare_fits(fit_curve("line"), by_group).p_value == pytest.approx(expected)


def test_global_fit_counts_shared_parameters_once():
    separate = unbraid.fit_groups(X, Y, CONDITION, "line", **LEAST_SQUARES)
    parallel = OLS(Y, np.column_stack([LINE, CONDITION])).fit()
    shared = replace(
        separate,
        shared_params=("slope",),
        shared_parameter_count=2,
        rss=np.bincount(CONDITION, parallel.resid**2),
        log_likelihood=np.full(2, parallel.llf / 2),
    )
    assert (shared.total_free_parameters, separate.total_free_parameters) == (4, 6)
    expected = OLS(Y, BY_CONDITION).fit().compare_f_test(parallel)[1]
    assert compare_fits(shared, separate).p_value == pytest.approx(expected)


def test_known_noise_uses_likelihood_ratio_test():
    actual = compare_fits(fit_curve("line", noise=0.8), fit_curve("quadratic", noise=0.8))
    statistic = (OLS(Y, LINE).fit().ssr - OLS(Y, QUADRATIC).fit().ssr) / 0.8**2
    assert actual.test == "likelihood ratio"
    assert actual.p_value == pytest.approx(stats.chi2.sf(statistic, 1))


def test_batches_with_unequal_noise_keep_the_false_positive_rate():
    rng, groups = np.random.default_rng(0), np.arange(60) // 10
    x, p_values = np.tile(np.linspace(0, 1, 10), 6), []
    for _ in range(300):
        y = x + rng.normal(0, 3.0**groups)
        batches = (
            unbraid.fit_groups(x, y, groups, c, **LEAST_SQUARES) for c in ("line", "quadratic")
        )
        p_values.append(compare_fits(*batches).p_value)
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.08


@pytest.mark.parametrize(
    ("simpler", "fuller", "reason"),
    [
        ({"curve": "line"}, {"curve": "line", "k": 2}, "bootstrap_curve_count"),
        ({"curve": "quadratic"}, {"curve": "line"}, "no more free parameters"),
        ({"curve": "line"}, {"curve": "a + b*sin(9*x) + c*cos(9*x)"}, "lower likelihood"),
        ({"curve": "line"}, {"curve": "quadratic", "outliers": True}, "outlier"),
        ({"curve": "line"}, {"curve": "poly(4, ridge=1)"}, "penalised"),
        ({"curve": "line"}, {"curve": "poly(4)", "noise": 0.8}, "same noise"),
    ],
)
def test_non_nested_models_have_no_p_value(simpler, fuller, reason):
    first, second = fit_curve(**simpler), fit_curve(**fuller)
    actual = compare_fits(first, second)
    assert (actual.p_value, actual.test) == (None, None)
    assert reason in actual.reason
    assert actual.delta_bic == pytest.approx(second.bic - first.bic)


def test_different_rows_are_rejected():
    with pytest.raises(InputError, match="30 rows and fuller to 29"):
        compare_fits(fit_curve("line"), unbraid.fit(X[1:], Y[1:], "quadratic"))
    with pytest.raises(InputError, match="different y"):
        compare_fits(fit_curve("line"), unbraid.fit(X, 2 * Y, "quadratic"))
    with pytest.raises(InputError, match="fuller must be a Fit or Fits"):
        compare_fits(fit_curve("line"), "quadratic")
