"""The search for single curves, including wrong optima whose residuals look like noise."""

import math

import numpy as np
import pytest
from datasets import (
    SyntheticDataset,
    TrueCurve,
    fit_groups_without_warnings,
    fit_without_warnings,
    for_each_seed,
    has_warning,
    make_line,
)
from miss_rate import TOLERANCE, add_noise, compute_reference, draw_overlapping_peaks

import unbraid
from unbraid._engine.records.constants import SEARCH
from unbraid._engine.records.search import Search
from unbraid._engine.search.thresholds import COST_LIMIT
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings, run_engine
from unbraid._jit.records import get_layout

GROUPS, POINTS = 100, 50
# Each formula's ranges, in the order in which it names its parameters.
RANGES = {
    # A baseline explains most of the variance by itself.
    "a*sin(b*x + c) + d*x + e": [(0.5, 2), (5, 30), (-1, 1), (1, 3), (0, 1)],
    "a*sin(b*x + c) + d*exp(-e*x)": [(0.5, 2), (2, 20), (-1, 1), (10, 30), (0.2, 0.6)],
    "a/(1 + exp(-b*(x - c))) + d*x": [(0.6, 2), (3, 10), (1, 9), (1, 2)],
    "a/(1 + ((x - b)/c)**2) + d*x + e*x**2": [(0.8, 3), (1, 9), (0.05, 0.3), (1, 2), (0.1, 0.2)],
    "sin(a*x) + b*x": [(1, 30), (1, 3)],
    # A strong wave can be fitted by two of nearly one frequency.
    "a*sin(b*x + c) + d*sin(e*x + f)": [(3, 6), (0.5, 3), (-3, 3), (0.4, 1), (4, 25), (-3, 3)],
    # A negative power gives nearly the same shape.
    "a*exp(-(x/b)**c) + d": [(3, 6), (1, 5), (0.4, 2), (0, 1)],
    # `b + x` looks like a location among the rows, but is only part of a denominator.
    "a*x/(b + x + x**2/c)": [(5, 15), (0.5, 3), (2, 10)],
}


@pytest.mark.parametrize("formula", RANGES)
def test_least_squares_is_no_worse_than_the_truth(formula):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 10, (GROUPS, POINTS)), rng.normal(0, 0.1, (GROUPS, POINTS))

    def curves(values):
        return TrueCurve(formula, values, (0, 10), POINTS, 0.1)(x)

    y = curves([rng.uniform(*ends, (GROUPS, 1)) for ends in RANGES[formula]]) + noise
    groups = np.repeat(np.arange(GROUPS), POINTS)
    fits = fit_groups_without_warnings(
        x.ravel(), y.ravel(), groups, formula, noise="shared", outliers=False
    )
    residuals = y - curves(fits.estimates.T[:, :, None])
    assert np.mean(np.sum(residuals**2, axis=1) <= np.sum(noise**2, axis=1)) >= 0.97


def count_misses(draws):
    """The fits that end below least squares from the true parameters, and those with no warning."""
    fits = [fit_without_warnings(draw.x, draw.y, draw.formulas) for draw in draws]
    missed = [
        fit
        for fit, draw in zip(fits, draws, strict=True)
        if fit.log_likelihood < compute_reference(draw) - TOLERANCE
    ]
    return len(missed), sum(not fit.warnings for fit in missed)


def draw_curves(formula, parameters, draw_x, noise, count=20):
    rngs = map(np.random.default_rng, range(count))
    return [add_noise(rng, "", [formula], [parameters], draw_x(rng), noise) for rng in rngs]


@pytest.mark.parametrize("count", [3, 4, 5, 6])
def test_peaks_with_a_shared_spacing(count):
    formula = " + ".join(f"h{i}*exp(-((x - (e - {i}*d))/w)**2/2)" for i in range(count))
    heights = [1.2**i / math.factorial(i) for i in range(1, count)]
    parameters = [1, 22_000, 1350, 382, *heights]
    draws = draw_curves(formula, parameters, lambda rng: rng.uniform(15e3, 24e3, 300), 0.01, 5)
    assert count_misses(draws) == (0, 0)


@pytest.mark.parametrize(
    ("formula", "parameters", "noise"),
    [
        ("a*sin(b*x + c*x**2 + p) + d", [1, 1.5, 0.25, 1, 0.5], 0.1),
        ("a*sin(b*x + p)*sin(c*x + q)", [2, 1.1, 0.4, 5.3, -1], 0.1),
        ("a*k*x/(1 + k*x) + b*m*x/(1 + m*x)", [2, 8, 4, 0.15], 0.01),
    ],
)
def test_coupled_terms_on_uneven_x(formula, parameters, noise):
    draws = draw_curves(formula, parameters, lambda rng: rng.uniform(0, 10, 60), noise)
    miss_count, silent_count = count_misses(draws)
    assert (miss_count <= 1, silent_count) == (True, 0)


def test_sums_of_overlapping_peaks():
    draws = (draw_overlapping_peaks(np.random.default_rng(seed)) for seed in range(40))
    small = [draw for draw in draws if len(draw.x) * (1 + ("voigt" in draw.formulas[0])) < 500]
    assert len(small) > 8
    assert count_misses(small) == (0, 0)


@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.parametrize("row_count", [30, 500, 10_000])
def test_frequencies_up_to_the_nyquist_limit(row_count, is_even):
    rng = np.random.default_rng(row_count)
    x = np.arange(row_count) if is_even else rng.uniform(0, row_count, row_count)
    for frequency in np.linspace(0.2, 3.0, 4):
        fit = fit_without_warnings(
            x, np.sin(frequency * x + 1) + rng.normal(0, 0.2, len(x)), "sine"
        )
        assert fit.params["frequency"] == pytest.approx(frequency, abs=1 / row_count)


@pytest.mark.parametrize("curve", ["sine", "peak"])
def test_a_term_fitted_to_noise_warns(curve):
    rng = np.random.default_rng(0)
    fits = [fit_without_warnings(*rng.normal(size=(2, 200)), curve) for _ in range(10)]
    assert sum(has_warning(fit, "undetermined") for fit in fits) >= 9


@for_each_seed
def test_a_line_among_twice_as_many_uniform_outliers(seed):
    true_line = make_line(1, 0, (0, 10), 70, 0.2)
    dataset = SyntheticDataset(seed, true_line, outlier_count=130, outlier_range=(-20, 30))
    assert dataset.compute_accuracy(dataset.fit()) > 0.9


def test_the_cost_of_a_search_is_bounded_for_many_factors():
    rng = np.random.default_rng(0)
    data = FitInput(rng.uniform(0, 1, (1, 100)), rng.normal(1, 0.1, 100))
    formula = "*".join(f"(a{i} + b{i}*x)" for i in range(19))
    compiled = compile_model(unbraid.Model(formula), data)
    work = compiled.allocate_workspace(100)
    run_engine(compiled, data, Settings(), task=SEARCH, work=work)
    assert 0 < work.search.header[get_layout(Search)["cost"][0]] < 1.2 * COST_LIMIT
