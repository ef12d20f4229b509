"""Intervals with errors in x, given labels, domain boundaries and discontinuities."""

import numpy as np
import pytest
from datasets import fit_groups_without_warnings, fit_without_warnings, for_each_seed


@for_each_seed
def test_errors_in_x_match_orthogonal_distance_regression(seed):
    odrpack = pytest.importorskip("odrpack")
    rng = np.random.default_rng(seed)
    true_x = np.linspace(0.3, 5, 40)
    x_error = rng.uniform(0.03, 0.12, 40)
    y_error = rng.uniform(0.02, 0.1, 40)
    x, y = rng.normal(true_x, x_error), rng.normal(5 * np.exp(-true_x / 1.5) + 1, y_error)
    expected = odrpack.odr_fit(
        lambda x, p: p[0] * np.exp(-x / p[1]) + p[2],
        x,
        y,
        np.array([5, 1.5, 1]),
        weight_x=x_error**-2,
        weight_y=y_error**-2,
    )
    fit = fit_without_warnings(x, y, "a*exp(-x/t) + c", x_error=x_error, y_error=y_error)
    sd = np.sqrt(np.diag(expected.cov_beta))
    assert (abs(list(fit.params.values()) - expected.beta) < 0.02 * sd).all()
    assert list(fit.sd.values()) == pytest.approx(sd, rel=0.01)


@for_each_seed
def test_errors_in_x_do_not_attenuate_a_mixture(seed):
    rng = np.random.default_rng(seed)
    true_x = rng.uniform(0, 10, 1000)
    y = rng.normal(np.where(np.arange(1000) % 2, 2 * true_x, 40 - true_x), 0.2)
    fit = fit_without_warnings(rng.normal(true_x, 0.8), y, "line", k=2, x_error=0.8, y_error=0.2)
    assert [curve.params["slope"] for curve in fit.curves] == pytest.approx([2, -1], rel=0.04)


@pytest.mark.parametrize("labelled_fraction", [0.5, 1.0])
def test_labels_on_one_curve_only_leave_intervals_valid(labelled_fraction):
    rng = np.random.default_rng(0)
    x, is_first = rng.uniform(0, 5, 20_000), rng.random(20_000) < 0.5
    y = rng.normal(np.where(is_first, x, 1 + 0.5 * x), 0.4)
    labels = np.where(is_first & (rng.random(20_000) < labelled_fraction), 0, -1)
    fits = fit_groups_without_warnings(x, y, np.arange(20_000) // 200, "line", k=2, labels=labels)
    truth = np.array([1, 0, 0.5, 1])
    assert np.mean((fits.low <= truth) & (truth <= fits.high)) > 0.91


def test_complete_labels_add_up_the_separate_log_likelihoods():
    rng = np.random.default_rng(0)
    x, labels = rng.uniform(0, 5, 60), np.arange(60) % 2
    y, options = rng.normal(x + 0.3 * labels, 0.2), {"outliers": False, "noise": "separate"}
    joint = fit_without_warnings(x, y, "line", k=2, labels=labels, **options)
    separate = [
        fit_without_warnings(x[labels == k], y[labels == k], "line", **options) for k in range(2)
    ]
    assert joint.log_likelihood == pytest.approx(sum(fit.log_likelihood for fit in separate))
    assert joint.free_parameters == 6
    assert joint.bic < fit_without_warnings(x, y, "line", **options).bic


@pytest.mark.parametrize("seed", range(10))
def test_domain_boundary_leaves_finite_intervals(seed):
    x = np.linspace(2.5, 6.5, 25)
    fit = fit_without_warnings(
        x, np.random.default_rng(seed).normal(22 * (x - 2.35) ** 1.9, 3), "C*(x - h0)^n"
    )
    assert np.isfinite(list(fit.interval().values())).all()
    assert fit.sd["h0"] == pytest.approx(0.09, rel=0.5)
    assert fit.warnings == ()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "formula", ["a + b*(x - c)/abs(x - c)", "a + b*sign(x - c)", "where(x < c, a - b, a + b)"]
)
def test_step_has_least_squares_levels_and_a_bracketed_location(seed, formula):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 100)
    y, is_left = rng.normal(20 + 15 * np.sign(x - 3.73), 0.5), x < 3.73
    fit = fit_without_warnings(x, y, formula)
    assert fit.params["a"] == pytest.approx(
        (y[is_left].mean() + y[~is_left].mean()) / 2, abs=0.3 * fit.sd["a"]
    )
    assert fit.sd["a"] == pytest.approx(0.052, rel=0.3)
    assert fit.interval()["c"] == pytest.approx((x[is_left].max(), x[~is_left].min()), abs=1e-5)
