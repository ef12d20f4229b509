"""The number of curves is chosen together with the noise model."""

import numpy as np
import pytest
from datasets import fit_without_warnings, has_warning

SEEDS = range(2)
# From a generator and the true values to y. Additive noise has a standard deviation near 0.4.
NOISES = {
    "uniform": lambda rng, mean: mean + rng.uniform(-0.7, 0.7, mean.shape),
    "gamma": lambda rng, mean: mean + rng.gamma(3, 0.23, mean.shape),
    "laplace": lambda rng, mean: rng.laplace(mean, 0.3),
    "student": lambda rng, mean: mean + 0.25 * rng.standard_t(3, mean.shape),
    "proportional": lambda rng, mean: rng.normal(mean, 0.07 * mean),
    "poisson": lambda rng, mean: rng.poisson(5 * mean),
    "rounded": lambda rng, mean: np.round(rng.normal(mean, 0.8)),
    "gross errors": lambda rng, mean: (
        rng.normal(mean, 0.3)
        + (rng.random(mean.shape) < 0.05)
        * rng.choice([-1, 1], mean.shape)
        * rng.uniform(3, 7, mean.shape)
    ),
}


def simulate_lines(seed, noise, curve_count, row_count):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, row_count)
    return x, NOISES[noise](rng, np.where(rng.integers(curve_count, size=row_count), 16 - x, 1 + x))


def count_lines(x, y, **options):
    return len(fit_without_warnings(x, y, "line", k="auto", **options).curves)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("curve_count", "row_count"), [(1, 1500), (2, 300)])
def test_noise_shape_is_not_counted_as_curves(noise, curve_count, row_count):
    assert count_lines(*simulate_lines(0, noise, curve_count, row_count)) == curve_count


@pytest.mark.parametrize("noise", ["laplace", "gross errors"])
def test_large_data_do_not_add_curves(noise):
    assert count_lines(*simulate_lines(0, noise, 1, 20_000)) == 1


@pytest.mark.parametrize(
    ("curve_count", "distance", "row_count"), [(2, 4, 300), (2, 3, 3000), (3, 5, 400)]
)
def test_parallel_gaussian_lines_are_separated(curve_count, distance, row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    y = rng.normal(x + distance * rng.integers(curve_count, size=row_count))
    assert count_lines(x, y) == curve_count


def test_slight_curvature_does_not_add_lines():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 4000)
    assert count_lines(x, rng.normal(x + 0.015 * (x - 5) ** 2, 0.3)) == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_proportional_curves_over_several_decades_are_counted(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(2.5, 1.3, 400)
    y = rng.choice([1 / 3, 1, 2.5], 400, p=[0.5, 0.3, 0.2]) * x * rng.normal(1, 0.05, 400)
    fit = fit_without_warnings(x, y, "a*x", k="auto")
    assert sorted(fit.params.values()) == pytest.approx([1 / 3, 1, 2.5], rel=0.02)


def test_one_line_with_proportional_noise_over_four_decades_is_one_curve():
    rng = np.random.default_rng(2)
    x = 10 ** rng.uniform(-1, 3, 2000)
    assert count_lines(x, (0.5 + 3 * x) * rng.normal(1, 0.1, 2000)) == 1


@pytest.mark.parametrize("options", [{"noise": "shared"}, {"y_error": 0.4}, {"noise": 0.4}])
def test_named_noise_keeps_the_gaussian_fit_but_not_the_gaussian_count(options):
    x, y = simulate_lines(0, "uniform", 1, 1500)
    fit = fit_without_warnings(x, y, "line", k="auto", **options)
    assert fit.family == "gaussian"
    assert list(fit.params.values()) == pytest.approx(np.polyfit(x, y, 1))


def test_named_family_applies_to_the_count():
    assert count_lines(*simulate_lines(0, "uniform", 1, 1500), family="gaussian") > 1


@pytest.mark.parametrize("class_count", [1, 2, 3])
def test_random_effects_are_not_counted_as_classes(class_count):
    rng = np.random.default_rng(0)
    subjects, x = np.repeat(np.arange(90), 5), np.tile(np.arange(5.0), 90)
    classes = subjects % class_count
    levels, slopes = rng.normal(0, [[2], [0.3]], (2, 90))[:, subjects]
    y = rng.normal(levels + (slopes + 2.5 * classes) * x, 0.5)
    fit = fit_without_warnings(x, y, "line", k="auto", subjects=subjects)
    assert len(fit.curves) == class_count
    assert np.mean(fit.labels == classes) > 0.97


def test_doubtful_count_gives_a_warning():
    """At some distance between one line and two, the scores must be close."""
    rng = np.random.default_rng(0)
    x, sides, noise = rng.uniform(0, 10, 80), rng.integers(2, size=80), rng.normal(size=80)
    distances = np.linspace(2, 6, 17)
    fits = [fit_without_warnings(x, x + d * sides + noise, "line", k="auto") for d in distances]
    is_doubtful = [has_warning(fit, "number of curves") for fit in fits]
    assert (len(fits[0].curves), len(fits[-1].curves)) == (1, 2)
    assert any(is_doubtful)
    assert not is_doubtful[0]
    assert not is_doubtful[-1]
