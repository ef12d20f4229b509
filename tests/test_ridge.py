"""Ridge polynomials in raw powers, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import FitWarning, InputError, choose_lambda, fit_poly, make_wave, poly_mse
from unbraid._calibration import precise
from unbraid._calibration.precise import PreciseRidge

LINE_SETS = ([0, 1, 2, 3], [0, 1, 2, 3]), ([4], [4]), ([5], [6])
RANGES = [(-1, 1), (0, 100), (1000, 1010), (-1010, -1000), (0, 1e-3), (1.7e9, 1.7e9 + 600)]


def fit_exactly(xs, ys, degree, lam):
    xs, ys, size = [Fraction(x) for x in xs], [Fraction(y) for y in ys], degree + 1
    moments = [sum(x**k for x in xs) for k in range(2 * size - 1)]
    rows = [
        [*moments[i : i + size], sum(y * x**i for x, y in zip(xs, ys, strict=True))]
        for i in range(size)
    ]
    for i in range(1, size):
        rows[i][i] += Fraction(lam)
    for i in range(size):
        pivot = [value / rows[i][i] for value in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[-1] for row in rows]


def compute_exact_mse(w, xs, ys):
    values = (sum(Fraction(c) * Fraction(x) ** k for k, c in enumerate(w)) for x in xs)
    return float(sum((v - Fraction(y)) ** 2 for v, y in zip(values, ys, strict=True)) / len(xs))


def generate_wave(low, high, row_count, seed):
    """Generate a noisy sine with x on a dyadic grid, which keeps the exact denominators small."""
    rng = np.random.default_rng(seed)
    u = rng.choice(1024, row_count, replace=False) / 1024
    step = 2.0 ** np.floor(np.log2(high - low) - 12)
    xs = np.round((low + (high - low) * u) / step) * step
    return xs.tolist(), (np.sin(6 * u) + rng.normal(0, 0.2, row_count)).tolist()


def assert_matches_exact_arithmetic(train, val, test, degree, lams):
    best, errors, test_error = choose_lambda(train, val, test, degree, lams)
    expected = [compute_exact_mse(fit_exactly(*train, degree, lam), *val) for lam in lams]
    assert errors == pytest.approx(expected, rel=1e-8, abs=1e-20)
    assert expected[lams.index(best)] == pytest.approx(min(expected), rel=1e-8, abs=1e-20)
    refit = fit_exactly(train[0] + val[0], train[1] + val[1], degree, best)
    assert test_error == pytest.approx(compute_exact_mse(refit, *test), rel=1e-8, abs=1e-20)


def test_exact_line_selects_zero_lambda():
    best, errors, test_error = choose_lambda(*LINE_SETS, 1, [0, 1])
    assert best == 0 and type(best) is int and type(errors) is list
    assert errors == pytest.approx([0, 25 / 144], abs=1e-12)
    assert test_error == pytest.approx(1, abs=1e-12)


def test_wave_example_matches_reference_values_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = [make_wave(12, seed) for seed in (3, 5, 6)]
    best, errors, test_error = choose_lambda(*sets, 9, [0, 0.0001, 0.001, 0.01, 0.1, 1, 10])
    assert best == 0.001
    assert round(errors[0], 2) == 168.88
    assert [round(e, 4) for e in errors[1:]] == [0.1137, 0.1081, 0.1174, 0.1509, 0.2869, 0.6304]
    assert round(test_error, 4) == 0.0849
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("degree", [0, 1, 4, 9])
@pytest.mark.parametrize(("low", "high"), RANGES)
def test_errors_match_exact_arithmetic(low, high, degree):
    sets = [generate_wave(low, high, n, seed) for seed, n in enumerate((20, 8, 8))]
    assert_matches_exact_arithmetic(*sets, degree, [0, 2.0**-40, 2.0**-10, 1, 2.0**30])


@pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
@pytest.mark.parametrize("row_count", [15, 80])
@pytest.mark.parametrize("lam", [0, 0.125])
@pytest.mark.parametrize(("low", "high"), RANGES[:3])
def test_every_raw_coefficient_matches_exact_arithmetic(low, high, lam, row_count):
    xs, ys = generate_wave(low, high, row_count, 1)
    w = fit_poly(xs, ys, 9, lam)
    assert w == pytest.approx([float(c) for c in fit_exactly(xs, ys, 9, lam)], rel=1e-9, abs=0)
    assert poly_mse(w, xs, ys) == pytest.approx(compute_exact_mse(w, xs, ys), rel=1e-9)


@pytest.mark.parametrize(
    "xs",
    [[1000.0, 1004, 1004, 1010] * 2, [1003.0] * 8, [0, 0.125, 0.25, 0.5, 0.625, 0.75, 1, 4096]],
    ids=["repeated", "constant", "clustered"],
)
def test_ill_conditioned_design_matches_exact_arithmetic(xs):
    ys = np.cos(np.arange(8.0)).tolist()
    held_out = [xs[1] + 0.0625, xs[2] - 0.0625], [0.5, -0.25]
    assert_matches_exact_arithmetic((xs, ys), held_out, held_out, 7, [2.0**-60, 0.5, 64])


@pytest.mark.parametrize("unit", [2.0**-200, 2.0**200])
def test_extreme_x_scale_matches_exact_arithmetic(unit):
    sets = [
        ([x * unit for x in xs], ys) for xs, ys in (generate_wave(1, 2, 8, s) for s in range(3))
    ]
    assert_matches_exact_arithmetic(*sets, 3, [0, 1])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(-20, 20), st.integers(-9, 9)), min_size=3, max_size=12),
    st.integers(0, 5),
    st.sampled_from([0, 1000]),
)
def test_any_small_problem_matches_exact_arithmetic(points, degree, offset):
    xs, ys = [x + offset for x, _ in points], [y for _, y in points]
    lams = [0.25, 8] + [0] * (len(set(xs[2:])) > degree)
    assert_matches_exact_arithmetic(
        (xs[2:], ys[2:]), (xs[:1], ys[:1]), (xs[1:2], ys[1:2]), degree, lams
    )


@pytest.mark.parametrize("lams", [[1, 100, 0.01], [100, 1, 0.01], [0.01, 1, 100]])
def test_tied_errors_select_largest_lambda(lams):
    waves = [make_wave(12, seed) for seed in range(3)]
    constant_sets = [(xs, [0.1] * 12) for xs, _ in waves]
    # At the mean of x, a line's slope does not matter.
    centred = ([0.1, 0.2, 0.6], [0.3, 1.1, 0.7]), ([0.3], [2]), ([1], [1])
    for sets, degree in ((waves, 0), (constant_sets, 5), (centred, 1)):
        assert choose_lambda(*sets, degree, lams)[0] == 100


def test_ill_conditioned_raw_coefficients_warn():
    with pytest.warns(FitWarning, match="calibrate"):
        fit_poly(*generate_wave(1000, 1010, 30, 0), 9, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train": ([], [])}, "training set is empty"),
        ({"val": ([], [])}, "validation set is empty"),
        ({"test": ([], [])}, "test set is empty"),
        ({"test": None}, "test set"),
        ({"lams": [1, -1]}, "negative"),
        ({"lams": [float("nan")]}, "not a finite number"),
        ({"lams": []}, "0 values"),
        ({"lams": ["a"]}, "list of numbers"),
        ({"degree": 4}, "at least 5 distinct x"),
        ({"degree": 1.5}, "an integer"),
        ({"degree": 10**9}, "from 0 to"),
        ({"val": ([4, 5], [4, float("nan")])}, "validation set has NaN .* index 1"),
        ({"train": ([0, 1, 2], [0, 1])}, "unequal lengths"),
        ({"train": (["a", "b"], [0, 1])}, "of numbers"),
        ({"train": [0, 1, 2]}, "pair"),
    ],
)
def test_invalid_input_raises(overrides, message):
    arguments = dict(zip(("train", "val", "test"), LINE_SETS, strict=True), degree=1, lams=[0, 1])
    with pytest.raises(InputError, match=message):
        choose_lambda(**arguments | overrides)


def test_helpers_reject_invalid_input():
    with pytest.raises(InputError, match="distinct"):
        fit_poly([1, 1, 1], [1, 2, 3], 1, 0)
    with pytest.raises(InputError, match="coefficients"):
        poly_mse([], [1], [1])
    with pytest.raises(InputError, match="an integer"):
        make_wave(-1, 0)


@pytest.mark.parametrize("x", [np.linspace(1000, 1010, 40), np.geomspace(1e-3, 1e3, 40)])
def test_estimated_precision_suffices_at_the_highest_degree(x, monkeypatch):
    y = np.random.default_rng(0).normal(size=40)
    actual = PreciseRidge(x, y, 30).predict(30, 0.0, x)
    monkeypatch.setattr(precise, "_GUARD_DIGITS", 1000)
    np.testing.assert_allclose(actual, PreciseRidge(x, y, 30).predict(30, 0.0, x), rtol=1e-12)
