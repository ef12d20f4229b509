"""Fits of built-in curves, sums and special functions, with no start values."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import least_squares

from unbraid import Curve, InputError, fit, sum_curves
from unbraid._formula.expression import evaluate_expression
from unbraid._formula.terms import find_terms

DOSES = np.repeat([0, *np.geomspace(1e-9, 1e-4, 8)], 3)
GRID = np.linspace(-500, 500, 201)


@pytest.mark.parametrize(
    ("curve", "x", "truth"),
    [
        ("hill", DOSES, (1, 9, 2e-7, 1.2)),
        ("hill", DOSES, (1, 9, 5e-6, -0.8)),
        ("c + d/(1 + exp(b*(log(x) - log(e))))", DOSES, (1, 9, 1.5, 3e-8)),
        ("gompertz", GRID, (5, 0.02, 120, 1)),
        ("gompertz", GRID, (5, -0.02, 120, 1)),
        ("lorentzian", GRID, (-5, 210, 25, 1)),
        ("voigt", GRID, (500, -130, 20, 15, 1)),
        ("I*(sin(a*x)/(a*x))^2", GRID, (7, 0.03)),
        ("a*erfc((x - c)/w)", GRID, (3, 100, 70)),
        (sum_curves(["peak", "peak", "line"]), GRID, (3, -60, 50, 5, 70, 40, 0.002, 1)),
        (sum_curves(["lorentzian"] * 3), GRID, (5, -200, 50, 2, -20, 70, 4, 150, 30, 1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fit_reaches_the_optimum_in_canonical_form(curve, x, truth):
    formula = (Curve(curve) if isinstance(curve, str) else curve).parsed
    names = [name for name in formula.names if name != "x"]

    def predict(values):
        return evaluate_expression(formula.expression, dict(zip(names, values, strict=True), x=x))

    y = predict(truth) + np.random.default_rng(0).normal(0, 0.1, len(x))
    optimum = least_squares(lambda p: predict(p * truth) - y, np.ones(len(truth))).x * truth
    result = fit(x, y, curve, noise="shared", outliers=False)
    assert list(result.params.values()) == pytest.approx(optimum, rel=1e-3)
    assert not len(result.dropped)
    assert result.curves[0](x) == pytest.approx(predict(optimum), abs=1e-3)


def test_sum_has_one_offset_and_numbers_its_peaks_first():
    curve = sum_curves(["line", Curve("peak", bounds={"width": (1, 2)}), "voigt", "y = a*x^2 + b"])
    assert set(curve.parsed.names) == {
        *("height1", "center1", "width1", "area2", "center2", "sigma2", "gamma2"),
        *("slope3", "a4", "offset", "x"),
    }
    assert curve.bounds == {"width1": (1, 2)}
    assert sum_curves(["hill", "constant"]).formula == (
        "top1/(1 + (ec50_1/x)**hill_slope1) + offset"
    )


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["peak", Curve("line", x_range=(0, 1))], "x_range"),
        (["peak", "poly(3, ridge=1)"], "ridge"),
        ([Curve("peak", fix={"offset": 0}), Curve("line", fix={"intercept": 1})], "one offset"),
    ],
)
def test_unsupported_terms_raise(terms, message):
    with pytest.raises(InputError, match=message):
        sum_curves(terms)


@pytest.mark.parametrize("kind", ["peak", "lorentzian", "voigt"])
def test_peak_area_and_width_match_numerical_values(kind):
    peak, baseline = find_terms(sum_curves([kind, "quadratic"]).formula)
    assert (peak.name, baseline.area) == (f"{kind}1", None)
    values = {"height1": 3, "area1": 3, "center1": 0, "width1": 2, "sigma1": 1.5, "gamma1": 0.8}

    def evaluate(x):
        return evaluate_expression(peak.expression, values | {"x": x})

    assert evaluate_expression(peak.area, values) == pytest.approx(
        quad(evaluate, -np.inf, np.inf)[0]
    )
    assert evaluate(evaluate_expression(peak.fwhm, values) / 2) == pytest.approx(evaluate(0) / 2)
