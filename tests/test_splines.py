"""Penalized splines, and the effective degrees of freedom of penalized curves."""

import numpy as np
import pytest
from datasets import fit_groups_without_warnings, fit_without_warnings, for_each_seed
from scipy.interpolate import BSpline

import unbraid
from unbraid._formula.expression import evaluate_expression

GRID = np.linspace(0.2, 9.8, 60)


def draw_curves(seed, *curves, row_count=250):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, (len(curves), row_count))
    return x.ravel(), rng.normal(
        [curve(row) for curve, row in zip(curves, x, strict=True)], 0.1
    ).ravel()


def compute_rms_error(fit, curve):
    return min(np.sqrt(np.mean((fitted(GRID) - curve(GRID)) ** 2)) for fitted in fit.curves)


def test_basis_is_that_of_cumulative_b_splines():
    coefficients, u = np.random.default_rng(0).normal(size=23), np.linspace(0, 1, 101)
    values = {f"c{j}": c for j, c in enumerate(coefficients)} | {"x": u}
    expected = BSpline(np.arange(-3, 24) / 20, coefficients.cumsum(), 3)(u)
    assert evaluate_expression(unbraid.Curve("smooth").parsed.expression, values) == pytest.approx(
        expected
    )


def test_smoothness_follows_the_data_and_bands_cover():
    covered, counts = [], {}
    for frequency in (0.05, 0.6, 1.8):
        for seed in range(15):
            fit = fit_without_warnings(
                *draw_curves(seed, lambda x, f=frequency: np.sin(f * x)), "smooth"
            )
            low, high = fit.curves[0].band(GRID)
            covered.append((low <= np.sin(frequency * GRID)) & (np.sin(frequency * GRID) <= high))
            counts[frequency] = counts.get(frequency, 0) + fit.free_parameters / 15
    assert 0.9 < np.mean(covered) < 0.985
    assert counts[0.05] < 5 < counts[0.6] < counts[1.8] - 4


@pytest.mark.parametrize("seed", range(3))
def test_curves_go_straight_through_crossings(seed):
    curves = np.sin, lambda x: 0.8 - 0.03 * (x - 2) ** 2
    fit = fit_without_warnings(*draw_curves(seed, *curves), "spline", k=2)
    assert max(compute_rms_error(fit, curve) for curve in curves) < 0.05


@for_each_seed
@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_monotone_spline_is_monotone(seed, direction, sign):
    def curve(x):
        return sign * np.tanh(2 * (x - 5))

    fit = fit_without_warnings(*draw_curves(seed, curve), f"smooth({direction})")
    assert (sign * np.diff(fit.curves[0](GRID)) > -1e-12).all()
    assert compute_rms_error(fit, curve) < 0.05
    assert fit.warnings == ()


def test_spline_mixes_with_a_formula_in_a_count_family(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    y = rng.poisson(np.where(np.arange(600) % 3, 40 + 15 * np.sin(x), 2))
    fit = fit_without_warnings(1e9 + x, y, ["smooth", "constant"], family="poisson")
    fit.save(tmp_path / "fit.json")
    loaded = unbraid.Fit.load(tmp_path / "fit.json")
    assert loaded.curves[0](1e9 + GRID) == pytest.approx(40 + 15 * np.sin(GRID), rel=0.1)
    assert loaded.log_density(1e9 + x, y).sum() == pytest.approx(fit.log_likelihood)


def test_batch_places_knots_in_each_group():
    x, y = draw_curves(0, np.sin, np.cos, row_count=80)
    x[80:] += 100
    fits = fit_groups_without_warnings(x, y, np.arange(160) // 80, "smooth")
    assert fits.estimates[1] == pytest.approx(
        list(fit_without_warnings(x[80:], y[80:], "smooth").params.values())
    )


def test_ridge_polynomial_counts_the_trace_of_its_hat_matrix():
    x, y = draw_curves(0, np.sin, row_count=60)
    design = np.vander(x / 10, 13, increasing=True)
    hat = design @ np.linalg.solve(design.T @ design + 0.01 * np.diag([0] + [1] * 12), design.T)
    fit = fit_without_warnings(x / 10, y, "poly(12, ridge=0.01)", noise="shared", outliers=False)
    assert fit.free_parameters == round(np.trace(hat)) + 1
