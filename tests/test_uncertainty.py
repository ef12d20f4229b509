"""Standard deviations, intervals and posterior means, against closed forms and quadrature."""

import numpy as np
import pytest
from datasets import (
    SyntheticDataset,
    TrueCurve,
    fit_groups_without_warnings,
    fit_without_warnings,
    make_line,
)
from scipy import optimize, stats

import unbraid
from unbraid import Curve, Model

LEAST_SQUARES = {"noise": "shared", "outliers": False}


@pytest.mark.parametrize("row_count", [6, 12, 200])
def test_single_line_matches_ordinary_least_squares(row_count):
    dataset = SyntheticDataset(0, make_line(2, 1, (0, 10), row_count, 0.5))
    fit, expected = dataset.fit(**LEAST_SQUARES), stats.linregress(dataset.x, dataset.y)
    assert list(fit.sd.values()) == pytest.approx([expected.stderr, expected.intercept_stderr])
    half_width = stats.t.ppf(0.975, row_count - 2) * expected.stderr
    assert np.subtract(fit.interval()["slope"], expected.slope) == pytest.approx(
        [-half_width, half_width], rel=0.003
    )
    low, high = fit.curves[0].band([0])
    assert (high - low) / 2 == pytest.approx(
        half_width * expected.intercept_stderr / expected.stderr
    )


def test_sd_of_overlapping_lines_matches_hessian_of_mixture_likelihood():
    dataset = SyntheticDataset(
        0, make_line(0.5, 0, (0, 10), 1000, 0.6), make_line(0.3, 1.5, (0, 10), 1000, 0.6)
    )
    fit = dataset.fit(shares="constant", **LEAST_SQUARES)

    def compute_log_likelihood(t):
        curves = np.outer(dataset.x, t[[0, 2]]) + t[[1, 3]]
        return np.log(stats.norm.pdf(dataset.y[:, None], curves, t[4]) @ [t[5], 1 - t[5]]).sum()

    estimate = np.array([*fit.params.values(), fit.curves[0].noise, fit.curves[0].share])
    steps = 1e-4 * np.eye(6)
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    second_differences = [
        [
            sum(p * q * compute_log_likelihood(estimate + p * a + q * b) for p, q in corners)
            for a in steps
        ]
        for b in steps
    ]
    expected = np.sqrt(np.diag(np.linalg.inv(-np.array(second_differences) / 4e-8)))[:4]
    assert list(fit.sd.values()) == pytest.approx(expected, rel=0.005)


def test_nonquadratic_likelihood_gives_profile_interval():
    dataset = SyntheticDataset(3, TrueCurve("saturation", (10, 15), (0.5, 6), 25, 0.25))
    fit = dataset.fit(noise=0.25, outliers=False)

    def compute_profile_chi_square(half):
        shape = dataset.x / (half + dataset.x)
        return (dataset.y @ dataset.y - (shape @ dataset.y) ** 2 / (shape @ shape)) / 0.25**2

    estimate = fit.params["half"]
    limits = [
        optimize.brentq(
            lambda h: compute_profile_chi_square(h) - compute_profile_chi_square(estimate) - 3.8415,
            estimate,
            bracket_end,
        )
        for bracket_end in (0.1, 1e4)
    ]
    assert fit.interval()["half"] == pytest.approx(limits, rel=0.05)
    assert limits[1] - estimate > 1.5 * (estimate - limits[0])


@pytest.mark.parametrize("seed", range(4))
def test_posterior_mean_of_bounded_nonlinear_curve_matches_quadrature(seed):
    bounds = {"amplitude": (0.5, 3), "rate": (0.1, 0.8), "offset": (-0.5, 0.5)}
    dataset = SyntheticDataset(seed, TrueCurve("exp", (1, 0.2, 0.4), (0.5, 5), 30, 0.15))
    fit = dataset.fit(noise=0.15, outliers=False, bounds=bounds, estimate="mean")
    grids = [
        low + (high - low) * (np.arange(n) + 0.5) / n
        for (low, high), n in zip(bounds.values(), (200, 200, 50), strict=True)
    ]
    a, b, c = mesh = np.meshgrid(*grids, indexing="ij", sparse=True)
    rss = sum((y - a * np.exp(b * x) - c) ** 2 for x, y in zip(dataset.x, dataset.y, strict=True))
    weight = np.exp((rss.min() - rss) / (2 * 0.15**2))
    weight /= weight.sum()
    for name, values in zip(bounds, mesh, strict=True):
        mean = (weight * values).sum()
        sd = np.sqrt((weight * (values - mean) ** 2).sum())
        assert fit.params[name] == pytest.approx(mean, abs=0.06 * sd)
        assert fit.sd[name] == pytest.approx(sd, rel=0.06)
        low, high = fit.interval()[name]
        assert (weight * ((values > low) & (values < high))).sum() == pytest.approx(0.95, abs=0.025)
    assert fit.curves[0](3.0) == pytest.approx((weight * (a * np.exp(3 * b) + c)).sum(), abs=0.005)


def test_posterior_mean_under_wide_bounds_matches_maximum_likelihood():
    dataset = SyntheticDataset(0, TrueCurve("sine", (2, 1.5, 3.13, 0), (0, 10), 200, 0.1))
    bounds = {
        "amplitude": (0, 9),
        "frequency": (0.1, 9),
        "phase": (-np.pi, np.pi),
        "offset": (-9, 9),
    }
    mean = fit_without_warnings(dataset.x, dataset.y, "sine", bounds=bounds, estimate="mean")
    assert mean.params == pytest.approx(dataset.fit().params, abs=1e-3)


def test_intervals_have_nominal_coverage_for_overlapping_lines():
    lower = Curve("a*x + b", "", (0, 10), {"a": (0.45, 0.55), "b": (-0.1, 0.1)})
    upper = Curve("c*x + d", "", (0, 10), {"c": (0.25, 0.35), "d": (1.9, 2.1)})
    simulation = unbraid.simulate(Model([lower, upper], 0.5, "equal"), 1000, 200, seed=1)
    fits = fit_groups_without_warnings(
        simulation.x, simulation.y, simulation.groups, ["a*x + b", "c*x + d"]
    )
    coverage = (
        (fits.low <= simulation.truth.values) & (simulation.truth.values <= fits.high)
    ).mean(axis=0)
    assert coverage == pytest.approx(0.95, abs=0.02)
