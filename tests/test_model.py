import math
import pickle

import numpy as np
import pytest

from unbraid import Curve, InputError, Model
from unbraid._core.limits import MAX_CURVE_PARAMETERS, MAX_CURVES


def test_name_is_unqualified_when_unique_or_tied():
    model = Model(["line", "line", "a*x**b"], tie="slope")
    assert [curve.name for curve in model.curves] == ["line1", "line2", "curve3"]
    assert model.names == ("slope", "line1.intercept", "line2.intercept", "a", "b")


def test_variables_are_not_parameters():
    assert Model("a*t + b*u + x", variables=["t", "u"]).names == ("a", "b", "x")


def test_qualified_setting_overrides_unqualified():
    model = Model(["line", "line"]).with_parameter_settings("start", {"line2.slope": 2, "slope": 1})
    assert model.get_parameter_settings("start") == {"line1.slope": 1, "line2.slope": 2}
    with pytest.raises(InputError, match="not a parameter"):
        model.with_parameter_settings("fix", {"line3.slope": 1})


def test_values_are_normalised():
    curve = Curve("line", x_range=np.array([0, 1]), bounds={"slope": [None, 2]})
    model = Model([curve, "exp"], shares=np.array([3, 1]), outliers=np.True_)
    assert curve.bounds == {"slope": (-math.inf, 2)}
    assert (curve.x_range, model.shares) == ((0, 1), (0.75, 0.25))
    assert model.outliers is True


def test_equal_models_have_equal_hashes_after_pickling():
    model = Model([Curve("line", fix={"slope": 1}), "sine"], noise=1)
    assert {model, pickle.loads(pickle.dumps(model))} == {model}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": 3}, "is text"),
        ({"x_range": (0, math.inf)}, "two finite limits"),
        ({"x_range": (1, 0)}, "lower limit first"),
        ({"bounds": {"slope": (1, 1)}}, "use fix"),
        ({"bounds": {"slope": (0, math.nan)}}, "two numbers"),
        ({"bounds": {"slope": 1}}, "two numbers"),
        ({"bounds": [(0, 1)]}, "must map"),
        ({"start": {"slop": 1}}, "Its names are slope"),
        ({"fix": {"slope": "1"}}, "finite number"),
        ({"fix": {"slope": 10**400}}, "finite number"),
        ({"fix": {"slope": 2}, "bounds": {"slope": (0, 1)}}, "outside its bounds"),
    ],
)
def test_invalid_curve_raises(options, message):
    with pytest.raises(InputError, match=message):
        Curve(**{"formula": "line"} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curves": []}, "from 1"),
        ({"curves": ["line"] * (MAX_CURVES + 1)}, "limit"),
        ({"curves": "+".join(f"p{i}*x" for i in range(MAX_CURVE_PARAMETERS + 1))}, "limit"),
        ({"curves": ["line", "line", Curve("exp", "line1")]}, "Two curves are named"),
        ({"noise": "same"}, "'shared'"),
        ({"noise": 0}, "above 0"),
        ({"noise": [0.1, 0.2]}, "y_error"),
        ({"shares": [1]}, "2 numbers"),
        ({"shares": [1, 0]}, "above 0"),
        ({"outliers": "yes"}, "True or False"),
        ({"estimate": "median"}, "'mean'"),
        ({"tie": ["rate"]}, "not a parameter"),
        ({"tie": [1]}, "list of names"),
        ({"margin": 2}, "from 0 to 1"),
        ({"variables": []}, "at least one"),
        (
            {"curves": [Curve("line", fix={"slope": v}) for v in (1, 2)], "tie": "slope"},
            "must agree",
        ),
    ],
)
def test_invalid_model_raises(options, message):
    with pytest.raises(InputError, match=message):
        Model(**{"curves": ["line", "line"]} | options)


def test_repr_shows_newer_options_only_when_set():
    assert repr(Model("line")) == (
        "Model(curves=(Curve(formula='line', name='line', x_range=None, bounds={}, fix={}, "
        "start={}),), noise='auto', shares='auto', outliers='auto', estimate='best', tie=(), "
        "margin=0.0, variables=('x',))"
    )
    assert repr(Model("line", family="gamma")).endswith("variables=('x',), family='gamma')")


def test_share_variables_are_appended_to_variables():
    assert Model(["line", "line"], share_variables="age").variables == ("x", "age")
    with pytest.raises(InputError, match="parameter of the built-in"):
        Model(["line", "line"], share_variables="slope")
    with pytest.raises(InputError, match=r"share_variables.*shares='equal'"):
        Model(["line", "line"], shares="equal", share_variables="age")


@pytest.mark.parametrize(
    ("curve", "warning_count"),
    [
        ("peak + b*x", 1),
        ("sine*exp(-x/t)", 1),
        ("constant + a*x**power", 0),
        (Curve("peak*x", start={"peak": 1}), 0),
    ],
)
def test_builtin_name_used_as_a_term_warns(curve, warning_count):
    assert len(Model(curve).warnings) == warning_count
