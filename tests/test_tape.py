"""The engine's values and derivatives of formulas, against numpy, scipy and finite differences."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special

from unbraid import InputError, Model
from unbraid._engine.records.constants import EVALUATE, SEARCH, WARM_START
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings, run_engine
from unbraid._formula.expression import differentiate, evaluate_expression, evaluate_parts
from unbraid._formula.parse import parse_formula
from unbraid._formula.tape import FITTED_VALUE, JACOBIAN


def run_tape(curve, x, **parameters):
    """The x that the engine keeps, sorted, with the curve's values and its derivatives by name."""
    model = Model(curve, noise=1.0, outliers=False, family="gaussian")
    data = FitInput(np.array([x], float), np.zeros(len(x)))
    compiled = compile_model(model, data)
    workspace = compiled.allocate_workspace(len(x))
    run_engine(compiled, data, Settings(), task=SEARCH, search_budget_factor=0.0, work=workspace)
    state = np.zeros(workspace.solution.states[WARM_START].shape)
    state[: len(compiled.free)] = [parameters[name] for name in compiled.free]
    output = run_engine(compiled, data, Settings(), task=EVALUATE, warm_start=state, work=workspace)
    rows = workspace.evaluation.registers[0, :, : output.row_count[0]]
    derivatives = dict(zip(compiled.curves[0].roles, rows[JACOBIAN:], strict=False))
    return data.x[0, workspace.data.order[: rows.shape[1]]], rows[FITTED_VALUE], derivatives


def evaluate_text(text, **values):
    return evaluate_expression(parse_formula(text).expression, values)


UNARY = [
    "exp",
    "log",
    "sqrt",
    "sin",
    "cos",
    "arctan",
    "tanh",
    "abs",
    "sinh",
    "cosh",
    "expm1",
    "log1p",
    "sinc",
    "erf",
    "erfc",
    "lambertw",
]
FORMULAS = st.recursive(
    st.sampled_from(["x", "x", "a", "b", "c", "2", "0.5", "-3"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner),
        st.builds("({})**{}".format, inner, st.sampled_from(["2", "3", "-1", "0.5", "-1.5", "b"])),
        st.builds("{}({})".format, st.sampled_from(UNARY), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "arctan2"]), inner, inner),
        st.builds("where(x < {}, {}, {})".format, st.sampled_from("1ab"), inner, inner),
    ),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(FORMULAS)
def test_tape_matches_python_evaluation_of_any_formula(text):
    values = {"a": 0.713, "b": 1.327, "c": 0.941, "d": 1.13}
    text, grid = f"{text} + d*x", np.linspace(0.31, 1.9, 21)
    try:
        expression = parse_formula(text).literal
    except InputError:
        assume(False)

    def evaluate_with_mask(root, x):
        """The mask excludes rows where a part overflows, is undefined or is exactly zero."""
        parts = evaluate_parts(root, values | {"x": x})
        magnitudes = [abs(value) + 0 * x for node, value in parts.items() if node.names]
        return parts[root] + 0 * x, np.all([(s > 1e-9) & (s < 1e6) for s in magnitudes], axis=0)

    is_regular = evaluate_with_mask(expression, grid)[1]
    assume(is_regular.sum() > 4)
    x, fitted, derivatives = run_tape(text, grid, **values)
    assert set(grid[is_regular]) <= set(x)
    expected, is_regular = evaluate_with_mask(expression, x)
    assert fitted[is_regular] == pytest.approx(expected[is_regular], rel=1e-8, abs=1e-9)
    for name, actual in derivatives.items():
        expected = evaluate_with_mask(differentiate(expression, name), x)[0]
        rows = is_regular & np.isfinite(expected)
        assert actual[rows] == pytest.approx(expected[rows], rel=1e-6, abs=1e-7)


def generate_arguments(low, high):
    """Uniform values, and values of every order of magnitude, within the interval."""
    rng = np.random.default_rng(0)
    magnitudes = 10 ** rng.uniform(-30, 30, 600)
    values = np.r_[rng.uniform(max(low, -8), min(high, 8), 400), magnitudes, -magnitudes]
    return values[(low <= values) & (values <= high)]


FUNCTIONS = [
    ("sinh(u)", np.sinh, -100, 100),
    ("cosh(u)", np.cosh, -100, 100),
    ("arcsin(u)", np.arcsin, -1, 1),
    ("asin(u)", np.arcsin, -1, 1),
    ("arccos(u)", np.arccos, -1, 1),
    ("acos(u)", np.arccos, -1, 1),
    ("atan(u)", np.arctan, -1e30, 1e30),
    ("arctan2(u, -2)", lambda u: np.arctan2(u, -2), -1e30, 1e30),
    ("arctan2(-2, u)", lambda u: np.arctan2(-2, u), -1e30, 1e30),
    ("arctan2(u, 0)", lambda u: np.arctan2(u, 0), -1e30, 1e30),
    ("erf(u)", special.erf, -1e30, 1e30),
    ("erfc(u)", special.erfc, -1e30, 20),
    ("erfcx(u)", special.erfcx, -8, 1e30),
    ("expm1(u)", np.expm1, -1e30, 100),
    ("log1p(u)", np.log1p, -1, 1e30),
    ("log2(u)", np.log2, 0, 1e30),
    ("sign(u)", np.sign, -1e30, 1e30),
    ("sinc(u)", lambda u: np.sin(u) / u, -1e3, 1e3),
    ("gammaln(u)", special.gammaln, -8, 1e30),
    ("lambertw(u)", lambda u: special.lambertw(u, tol=1e-15).real, -0.3678, 1e30),
    ("pow(u, 1.7)", lambda u: u**1.7, 0, 1e30),
    ("voigt(u, 0.7, 0.3)", lambda u: special.voigt_profile(u, 0.7, 0.3), -1e30, 1e30),
    ("voigt(u, 0.7, 1e-9)", lambda u: special.voigt_profile(u, 0.7, 1e-9), -1e30, 1e30),
    ("voigt(u, 0.7, 0)", lambda u: special.voigt_profile(u, 0.7, 0), -20, 20),
    ("voigt(u, 0, 0.3)", lambda u: special.voigt_profile(u, 0, 0.3), -1e30, 1e30),
    ("voigt(1.5, u, 0.3)", lambda u: special.voigt_profile(1.5, u, 0.3), 0, 1e30),
    ("voigt(0, 0.7, u)", lambda u: special.voigt_profile(0, 0.7, u), 0, 1e30),
    ("voigt(4, 0.7, u)", lambda u: special.voigt_profile(4, 0.7, u), 0, 1e30),
    ("where(1 < u <= 3, u, -2*u)", lambda u: np.where((u > 1) & (u <= 3), u, -2 * u), -9, 9),
]


@pytest.mark.parametrize(("call", "reference", "low", "high"), FUNCTIONS, ids=lambda v: str(v)[:20])
def test_function_and_derivative_match_scipy(call, reference, low, high):
    text, arguments = call.replace("u", "(a*x)"), generate_arguments(low, high)
    x, fitted, derivatives = run_tape(text, arguments, a=1.0)
    assert len(x) == len(arguments)
    np.testing.assert_allclose(fitted, reference(x), rtol=1e-12)
    np.testing.assert_allclose(evaluate_text(text, x=x, a=1.0), reference(x), rtol=1e-12)

    rows = (low + 0.01 < x) & (x < high - 0.01) & (abs(x) < 100) & (abs(x - np.round(x)) > 0.01)
    rows |= (x > 1e-6) & (x < 0.01)
    x, step = x[rows], 1e-6
    expected = (reference(x * (1 + step)) - reference(x * (1 - step))) / (2 * step)
    python_derivative = evaluate_expression(
        differentiate(parse_formula(text).literal, "a"), {"x": x, "a": 1}
    )
    for actual in derivatives["a"][rows], python_derivative:
        assert (abs(actual - expected) <= 2e-5 * abs(expected) + 1e-8 * abs(reference(x))).all()


@pytest.mark.parametrize(
    ("text", "singular_x", "limit", "derivative"),
    [
        ("b*(sin(a*x)/(a*x))^2", 0, 3, 0),
        ("b*sin(a*x)^2/x^2", 0, 12, 12),
        ("b*(1 - exp(-a*x))/x", 0, 6, 3),
        ("b*(1 - cos(a*x))/x^2", 0, 6, 6),
        ("b*(1/tanh(a*x) - 1/(a*x)) + a", 0, 2, 1),
        ("b*x*log(x) + a", 0, 2, 1),
        ("b*(x^a - 1)/(x - 1)", 1, 6, 3),
        ("b*(x - 1)/log(x) + a", 1, 5, 1),
        ("b*exp((1 - exp(-a*x))/x)", 0, 3 * math.exp(2), 3 * math.exp(2)),
        ("b*exp(-(log(x) - a)^2)/x + 1", 0, 1, 0),
        ("b/(x^5*expm1(a/x)) + 1", 0, 1, 0),
        ("b*x^-a/(1 + x^-a)", 0, 3, 0),
        ("b/(1 + exp(a*(log(x) - log(2))))", 0, 3, 0),
        ("b/(1 + (2/x)^a) + 1", 0, 1, 0),
        ("b*arctan(a/x)", 0, 1.5 * math.pi, 0),
        ("where(x > 0, b*log(x), a)", 0, 2, 1),
    ],
)
def test_finite_limit_is_used_at_singularity(text, singular_x, limit, derivative):
    x, fitted, derivatives = run_tape(text, np.arange(6.0), a=2.0, b=3.0)
    assert x.tolist() == list(range(6))
    assert fitted[singular_x] == pytest.approx(limit)
    assert derivatives["a"][singular_x] == pytest.approx(derivative)
    assert evaluate_text(text, x=x, a=2.0, b=3.0) == pytest.approx(fitted)


@pytest.mark.parametrize(
    "text", ["a*log(x)", "a/x", "a*x/abs(x)", "a*sin(x)/x^2", "a*(1 - exp(-x))/abs(x)", "a*x^-2"]
)
def test_row_is_dropped_where_no_finite_limit_exists(text):
    assert run_tape(text, np.arange(4.0), a=2.0)[0].tolist() == [1, 2, 3]
    assert not np.isfinite(evaluate_text(text, x=0.0, a=2.0))


def test_cancellation_never_gives_a_wrong_limit():
    value = evaluate_text("(1 - exp(-x^a))/x^a", x=0.0, a=2.0)
    assert np.isnan(value) or value == pytest.approx(1)


def test_callback_derivatives_match_closed_form():
    def decay(x, a, b, c):
        return np.array([a * math.exp(-b * value) + c for value in x])

    x, fitted, derivatives = run_tape(decay, [3, 0, 1, 1, 2], a=2e4, b=0.5, c=1e-9)
    assert fitted == pytest.approx(2e4 * np.exp(-0.5 * x))
    expected = {"a": np.exp(-0.5 * x), "b": -x * fitted, "c": np.ones(5)}
    for name, column in expected.items():
        assert derivatives[name] == pytest.approx(column, rel=1e-4)
