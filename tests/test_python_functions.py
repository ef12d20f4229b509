"""Python functions as curves: traced to formulas, or called back."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

from unbraid import Curve, Fit, InputError, Model, fit, fit_groups
from unbraid._formula.expression import evaluate_expression

LEAST_SQUARES = {"noise": "shared", "outliers": False}
X = np.random.default_rng(0).permutation(np.repeat(np.linspace(0, 10, 30), 2))
NOISE = np.random.default_rng(1).normal(0, 0.1, len(X))


def decay(t, rate=1.0, size=1.0):
    """float() prevents tracing."""
    return size * np.exp(-float(rate) * t)


def accumulate(x, a, b):
    total = np.zeros_like(x)
    for power in range(3):
        total += a * (x - b) ** power
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: a - (b - x) / (a * -b) - (-2) ** 2 * x**-b + 2 ** (x * a),
        lambda x, a, b: np.where((x > a) & ~(x >= 3), np.sinc(b * x), np.hypot(a, x)) + (x < b) * a,
        lambda x, a, b: special.expit(a * x) + special.ndtr(x - b) + special.voigt_profile(x, a, b),
        lambda x, a, b: special.lambertw(a * x).real + np.clip(x, a, 3) + np.heaviside(x - b, 0.5),
        lambda x, a, b: (
            np.polyval([a, b, 1.5], x) + np.logaddexp(a, x) + np.float64(2) * abs(x - a)
        ),
        accumulate,
    ],
)
def test_traced_formula_matches_the_function(function):
    formula, x = Curve(function).parsed, X + 0.01
    assert not formula.is_callback
    actual = evaluate_expression(formula.expression, {"x": x, "a": 1.2, "b": 2.5})
    np.testing.assert_allclose(actual, function(x, 1.2, 2.5), rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: a * x if a > 0 else x,
        lambda x, a: a * x if isinstance(x, np.ndarray) else a + x,
        lambda x, a: a * (x - x.mean()),
        lambda x, a: a * special.j0(x),
    ],
)
def test_untraceable_function_is_called_back(function):
    assert Curve(function).parsed.is_callback
    result = fit(X, function(X, 2.0) + NOISE / 10, function, **LEAST_SQUARES)
    assert result.params["a"] == pytest.approx(2, abs=0.02)


def test_traced_function_gives_the_fit_of_its_formula(tmp_path):
    def wave(t, offset, frequency, amplitude=1):
        return amplitude * np.sin(frequency * t) + offset

    y = wave(X, 1, 4.2, 3) + NOISE
    result, from_formula = fit(X, y, wave), fit(X, y, "amplitude*sin(frequency*x) + offset")
    assert list(result.params) == ["offset", "frequency", "amplitude"]
    assert result.params == pytest.approx(from_formula.params, rel=1e-5)
    assert (result.curves[0].name, result.model.curves[0].start) == ("wave", {"amplitude": 1})
    result.save(tmp_path / "fit.json")
    assert Fit.load(tmp_path / "fit.json").curves[0](X) == pytest.approx(result.curves[0](X))


def test_ode_is_fitted_from_poor_defaults_with_few_calls():
    calls = []

    def growth(t, rate=1.8, capacity=3, initial=0.9):
        """It needs increasing t, and depends on the first."""
        calls.append(rate)
        return solve_ivp(
            lambda _, n: rate * n * (1 - n / capacity),
            (t[0], t[-1]),
            [initial],
            t_eval=t,
            rtol=1e-9,
        ).y[0]

    def solution(t, rate, capacity, initial):
        return capacity / (1 + (capacity / initial - 1) * np.exp(-rate * t))

    y = solution(X, 0.6, 9, 0.3) + NOISE
    result = fit(X, y, growth)
    expected, covariance = curve_fit(solution, X, y, (0.6, 9, 0.3))
    assert list(result.params.values()) == pytest.approx(expected, rel=1e-3)
    assert list(result.sd.values()) == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.05)
    assert len(calls) < 2500


@pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
def test_callback_is_never_evaluated_outside_its_bounds():
    def line(x, slope):
        assert 2 <= float(slope) <= 3
        return slope * x

    result = fit(X, 4 * X + NOISE, Curve(line, bounds={"slope": (2, 3)}), **LEAST_SQUARES)
    assert result.params["slope"] == 3


def test_callback_in_a_mixture():
    def bump(x, area=10.0, center=4.0):
        return area * stats.norm.pdf(x, center, 2)

    y = np.r_[bump(X, 25, 6), -0.5 * X - 1] + np.r_[NOISE, NOISE[::-1]]
    result = fit(np.r_[X, X], y, [bump, "line"], **LEAST_SQUARES, shares="constant")
    assert list(result.params.values()) == pytest.approx([25, 6, -0.5, -1], abs=0.2)
    assert result.labels.tolist() == [0] * len(X) + [1] * len(X)


def test_callbacks_in_threads_match_the_formula():
    groups = np.repeat(np.arange(40), len(X))
    x = np.tile(X, 40) * (1 + groups / 40)
    y = 5 * np.exp(-(0.2 + groups / 100) * x) + np.tile(NOISE, 40)
    actual = fit_groups(x, y, groups, decay, workers=2, **LEAST_SQUARES).estimates
    expected = fit_groups(x, y, groups, "f(x, r, s) = s*exp(-r*x)", **LEAST_SQUARES).estimates
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "fit_function", [fit, partial(fit_groups, groups=np.arange(60) % 2, workers=2)]
)
def test_exception_propagates_and_leaves_no_state(fit_function):
    calls = []

    def raise_after_three_calls(x, a):
        calls.append(float(a))
        if len(calls) > 3:
            raise LookupError("no table")
        return a * x

    with pytest.raises(LookupError, match="no table"):
        fit_function(X, X + NOISE, curves=raise_after_three_calls)
    assert len(calls) <= 5
    assert fit(X, decay(X, 0.5, 4) + NOISE, decay).params["rate"] == pytest.approx(0.5, abs=0.03)


def test_functions_with_equal_code_are_distinct_curves():
    def make_function(table):
        return lambda x, a: float(a) * table[0] * x

    first, second = make_function([1.0]), make_function([2.0])
    assert Model(first) == Model(first) != Model(second)
    assert [fit(X, 4 * X + NOISE, f).params["a"] for f in (first, second)] == pytest.approx(
        [4, 2], 0.01
    )


def test_saved_fit_holds_no_code_but_a_pickle_keeps_the_function(tmp_path):
    result = fit(X, decay(X, 0.5, 4) + NOISE, decay)
    assert pickle.loads(pickle.dumps(result.curves[0]))(2.0) == decay(2.0, **result.params)
    result.save(tmp_path / "fit.json")
    loaded = Fit.load(tmp_path / "fit.json")
    assert loaded.params == result.params and "rate" in str(loaded.summary())
    with pytest.raises(InputError, match="hold no code"):
        loaded.curves[0](2.0)
    with pytest.raises(InputError, match="holds no code"):
        result.model.save(tmp_path / "model.toml")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, *p: p[0] * x, "one named argument"),
        (lambda a, x: a * x, "x must be the first"),
        (lambda x, a, b: a * x + b * NOISE, "array of its own"),
        (lambda x, a: np.outer(x, [a, 1]), "one real number"),
    ],
)
def test_unusable_function_raises(function, message):
    with pytest.raises(InputError, match=message):
        fit(X, X, function)
