import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import Curve, InputError
from unbraid._core.limits import MAX_DEGREE, MAX_FORMULA_LENGTH, MAX_FORMULA_NESTING
from unbraid._formula import roles
from unbraid._formula.builtin_curves import BUILTIN_CURVES, expand_builtin
from unbraid._formula.expression import differentiate, evaluate_expression, is_affine
from unbraid._formula.origin import find_shift_reparameterization
from unbraid._formula.parse import parse_formula

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def evaluate_text(text, **names):
    return evaluate_expression(parse_formula(text).expression, names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2*x", 7),
        ("y = x - 1 - 1", 1),
        ("x/3/2", 0.5),
        ("-x**2", -9),
        ("2^x^2", 512),
        ("2**-x", 0.125),
        ("x*-2", -6),
        ("1.5e1 + .5 + 2.", 17.5),
        ("2×x² − 1", 17),
        ("ln(x) + log(x)", 2 * math.log(3)),
        ("log10(x + 97)", 2),
        ("tan(x)", math.tan(3)),
        ("cos(pi*x)", -1),
        ("arctan(x) + tanh(x)", math.atan(3) + math.tanh(3)),
        ("sqrt(abs(-x - 1))", 2),
        ("min(x, 5, 2) + max(x, 1)", 5),
        ("f(x) = where(x >= 3, 1, 2) + where(x > 3, 10, 20) + where(x ≤ 3, 100, 200)", 121),
        ("\tx\n+ 1 ", 4),
    ],
)
def test_formula_evaluates_to_expected_value(text, expected):
    assert evaluate_text(text, x=3.0) == pytest.approx(expected)


def test_every_other_name_is_a_parameter_in_order_of_appearance():
    names = parse_formula("lambda*x + e*E - I/gamma + pi + τ_1").names
    assert names == ("lambda", "x", "e", "E", "I", "gamma", "τ_1")


def test_undefined_values_are_nan():
    assert np.isnan(evaluate_text("log(x) + a", x=np.array([-1.0, 1.0]), a=0.0)).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where"),
        ("a*x +", "ends where"),
        ("2x", "operator is missing"),
        ("a*(x", "never closed"),
        ("a*x)", "is unexpected"),
        ("a*x; b", "is unexpected"),
        ("x.real", "is unexpected"),
        ("a*sinn(x)", "Did you mean sin"),
        ("a(x + 1)", "To multiply"),
        ("exp*x", "is a function"),
        ("exp(x, 2)", "one argument"),
        ("voigt(x, 1)", "takes 3 arguments"),
        ("where(x, 1, 2)", "takes a comparison"),
        ("a*(x > 1)", "first argument of where"),
        ("np.exp(x)", "Remove 'np.'"),
        ("atan2(x, a)", r"Write arctan2\(y, x\)"),
        ("peak(x) + a", "built-in curve.*sum_curves"),
        ("min(x)", "two or more"),
        ("x + 1/0", "infinite or undefined"),
        ("x*9**9**9", "infinite or undefined"),
        ("x+" * MAX_FORMULA_LENGTH + "x", "limit"),
        ("(" * MAX_FORMULA_NESTING + "x" + ")" * MAX_FORMULA_NESTING, "limit"),
        ("sinus", "Did you mean 'sine'"),
        ("Gaussian", "Did you mean 'peak'"),
        ("poly(-1)", "integer degree"),
        ("poly(2, ridge=-1)", "neither negative"),
        (f"poly({MAX_DEGREE + 1})", "limit"),
    ],
)
def test_syntax_errors_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        Curve(text)


def test_formula_is_not_executed(tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(InputError):
        Curve(f"open({str(marker)!r}, 'w')")
    assert not marker.exists()


def test_longest_and_deepest_formulas_have_derivatives():
    term_count, depth = MAX_FORMULA_LENGTH // 4, MAX_FORMULA_NESTING - 1
    longest = parse_formula("+".join(["a*x"] * term_count)).expression
    deepest = parse_formula("abs(" * depth + "a*x" + ")" * depth).expression
    values = {"a": 2.0, "x": 3.0}
    assert evaluate_expression(differentiate(longest, "a"), values) == 3 * term_count
    assert evaluate_expression(differentiate(deepest, "a"), values) == 3


def test_polynomials_are_expanded():
    assert expand_builtin("poly(2, ridge=1e-3)") == ("poly", BUILTIN_CURVES["quadratic"], 0.001, 0)
    assert expand_builtin("poly(0)").formula == "c0"


CUSTOM_FORMULAS = [
    "a*tan(b*x/9) + arctan(x/c)",
    "sqrt(a*x + b)/log10(c + x + 1)",
    "(a*x)**(b*x) - tanh(c*x)*cos(a - x)",
    "abs(a - x)*max(b*x, c, 1) + min(a, b*x)",
    "arctan2(a - x, b) + voigt(x - a, b/1000, c) + sinc(a*x/100)",
]


@pytest.mark.parametrize("text", [*BUILTIN_CURVES.values(), *CUSTOM_FORMULAS])
def test_derivatives_match_finite_differences(text):
    rng, formula, step = np.random.default_rng(0), parse_formula(text), 1e-6
    values = {name: rng.uniform(0.5, 2, 50) for name in formula.names}
    for name in formula.names:
        above, below = (
            evaluate_text(text, **values | {name: values[name] + h}) for h in (step, -step)
        )
        exact = evaluate_expression(differentiate(formula.expression, name), values)
        np.testing.assert_allclose(exact, (above - below) / (2 * step), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("a*exp(b*x) + c", "ac", True),
        ("a*exp(b*x) + c", "b", False),
        ("a*b*x", "a", True),
        ("a*b*x", "ab", False),
        ("(a + b*x)/(1 + c*x)", "ab", True),
        ("(a + b*x)/(1 + c*x)", "c", False),
        ("a**2*x", "a", False),
    ],
)
def test_affine_parameters_are_detected(text, names, expected):
    assert is_affine(parse_formula(text).expression, frozenset(names)) == expected


SUMS = st.recursive(
    st.sampled_from(["x", "a", "1.0", "2.5"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join),
        st.tuples(st.sampled_from(["", "-", "sin"]), inner).map(lambda p: f"{p[0]}({p[1]})"),
        inner.map("{}/(a**2 + x)".format),
    ),
    max_leaves=8,
)


@PROPERTY_SETTINGS
@given(SUMS)
def test_precedence_agrees_with_python(text):
    expected = eval(text, {"sin": math.sin, "x": 0.7, "a": -1.3})
    assert evaluate_text(text, x=0.7, a=-1.3) == pytest.approx(expected, abs=1e-9)


TOKENS = [*"xa01.e+-*/^(), =y²", "**", "exp", "min", "poly(", "ridge=", "1e999", "line"]


@PROPERTY_SETTINGS
@given(st.text(max_size=40) | st.lists(st.sampled_from(TOKENS), max_size=12).map("".join))
def test_any_text_gives_a_formula_or_an_input_error(text):
    try:
        formula = Curve(text).parsed
    except InputError as error:
        assert str(error).endswith(".")
    else:
        values = dict.fromkeys(formula.names, 0.5)
        assert np.ndim(evaluate_expression(differentiate(formula.expression, "x"), values)) == 0


def test_function_name_without_parenthesis_is_a_parameter():
    assert evaluate_text("sign*sign(x) + erf + max", x=-2.0, sign=3.0, erf=1.0, max=5.0) == 3


def test_signature_sets_the_name_and_the_order_of_parameters():
    formula = parse_formula("decay(x, rate, size) = size*exp(-rate*x)")
    assert (formula.title, formula.names) == ("decay", ("x", "rate", "size"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*sin(2*pi*x/p + f) + c", "LINEAR FREQUENCY PHASE LINEAR"),
        ("3*cos(w*x - f)", "FREQUENCY ANGLE"),
        ("exp(a + b*x)", "LOG_AMPLITUDE SCALE"),
        ("h/(1 + exp(m - r*x))", "LINEAR LOCATION SCALE"),
        ("v*x/(k + x)", "LINEAR POLE"),
        ("a*b*x", "LINEAR SCALE"),
        (BUILTIN_CURVES["hill"], "LINEAR LINEAR LOCATION SCALE"),
        (BUILTIN_CURVES["voigt"], "LINEAR LOCATION SCALE SCALE LINEAR"),
        ("d/(1 + exp(b*(log(x) - log(e))))", "LINEAR SCALE LOCATION"),
        ("v*x^n/(k^n + x^n)", "LINEAR SCALE LOCATION"),
        ("a*exp(-(x/w)^2)", "LINEAR SCALE"),
        ("where(x < c, a*x, b)", "LOCATION LINEAR LINEAR"),
        ("a*sin(w*x + c*x^2 + p)", "LINEAR FREQUENCY SCALE PHASE"),
        ("a/(1 + (x - c)^2) + b/(1 + (x - c - d)^2)", "LINEAR LOCATION LINEAR SPACING"),
        ("a*abs(x - c) + b*abs(x - d)", "LINEAR LOCATION LINEAR LOCATION"),
    ],
)
def test_roles_are_inferred_from_the_expression(text, expected):
    formula = parse_formula(text)
    names = tuple(name for name in formula.names if name != "x")
    actual = roles.find_roles(formula.literal, names, ("x",))
    assert [actual[name].kind for name in names] == [getattr(roles, r) for r in expected.split()]


@pytest.mark.parametrize("name", BUILTIN_CURVES)
def test_shift_invariance_of_builtin_curves(name):
    rules = find_shift_reparameterization(parse_formula(BUILTIN_CURVES[name]).literal, ("x",))
    assert (rules is None) == (name in ("log", "power", "saturation", "hill"))
