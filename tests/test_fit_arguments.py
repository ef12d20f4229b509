"""The arguments of `fit` and its relatives: signatures, validation and conversion."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import generate_two_lines
from hypothesis import given, settings
from hypothesis import strategies as st

import unbraid
from unbraid import Curve, InputError
from unbraid._api.arguments import prepare_fit
from unbraid._api.chunks import compute_chunk_bounds
from unbraid.sklearn import CurveMixture

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning")
DATA = generate_two_lines(count=60)
X, Y, KIND = (DATA[name].to_numpy() for name in ("x", "y", "kind"))
LEAST_SQUARES = {"noise": "shared", "outliers": False}


@pytest.mark.parametrize(
    "function", [unbraid.fit, unbraid.fit_groups, unbraid.select_curves, CurveMixture]
)
def test_signature_lists_options(function):
    parameters = inspect.signature(function).parameters
    assert {"k", "family", "noise", "random_effects", "share_variables", "tie"} <= set(parameters)
    assert (parameters["seed"].default, parameters["family"].default) == (0, None)
    assert ("subjects" in parameters) == (function in (unbraid.fit, unbraid.fit_groups))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject": KIND}, "no option 'subject'. Did you mean 'subjects'"),
        ({"trials": 2.5}, "trials is 2.5 at index 0"),
        ({"trials": -1}, "trials is -1"),
        ({"censored": np.r_[0, 2, np.zeros(58)]}, "censored is 2 at index 1"),
        ({"censored": 1}, "censored has length 1; expected 60"),
        ({"x_error": -0.1}, "x_error is -0.1"),
        ({"subjects": ["a"] * 59}, "subjects has length 59"),
        ({"subjects": ["a", None] * 30}, "subjects has a missing value at index 1"),
        ({"subjects": [["a"]] * 60}, "hashable"),
        ({"labels": ["a", 1] * 30}, "mixes strings with 1"),
        ({"labels": ["a", "b", None] * 20}, "2 names.*Set k"),
        ({"labels": ["a", "b", "c"] * 20, "k": 2}, "3 names"),
        ({"tie": "slope"}, "one curve.*shared_params"),
        ({"order": "size"}, "order must be one of"),
        ({"order": "share", "labels": KIND}, "order='share' cannot be combined with labels"),
        ({"order": "share", "k": 2, "fix": {"line1.slope": 2}}, "the curves differ"),
        ({"share_variables": ["age"]}, "needs a column 'age'"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        unbraid.fit(X, Y, "line", **options)
    with pytest.raises(InputError, match=message):
        unbraid.fit_groups(X, Y, np.arange(60) // 30, "line", **options)


def test_string_labels_name_the_curves_and_set_their_number():
    fit = unbraid.fit(X, Y, "line", labels=KIND, fix={"upper.slope": -0.5}, **LEAST_SQUARES)
    assert [curve.name for curve in fit.curves] == ["lower", "upper"]
    expected = np.polyfit(X[::2], Y[::2], 1)
    assert list(fit.curves[0].params.values()) == pytest.approx(expected)
    assert fit.params["upper.slope"] == -0.5


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series, lambda v: pd.array(v, "string")])
def test_missing_string_labels_are_unknown(convert):
    labels = convert(["upper" if index == 1 else None for index in range(60)])
    fit = unbraid.fit(X, Y, "line", k=2, labels=labels)
    assert fit.curves[0].name == "upper"
    assert np.array_equal(fit.labels == 0, KIND == "upper")


def test_string_labels_match_named_curves_in_any_order():
    curves = [Curve("line", "upper"), Curve("a*x + 1", "lower")]
    assert unbraid.fit(X, Y, curves, labels=KIND).params["a"] == pytest.approx(2, abs=0.05)
    with pytest.raises(InputError, match="the curves are upper, lower"):
        unbraid.fit(X, Y, curves, labels=np.where(KIND == "upper", "upper", "Lower"))


def test_string_labels_name_discovered_curves_and_carry_over_to_validation():
    validation = (X[::-1] + 0.01, Y[::-1], {"labels": KIND[::-1]})
    fit = unbraid.fit(X, Y, ["line", "constant"], k="auto", labels=KIND, validation=validation)
    names = np.array([curve.name for curve in fit.curves])
    assert names[fit.labels].tolist() == [*KIND, *KIND[::-1]]


def test_subjects_keep_their_values_through_take():
    subjects = [("site", 2), 1, "1", ("site", 2)] * 15
    _, data, _ = prepare_fit(X, Y, "line", None, {"subjects": subjects})
    values, indices = data.take([2, 3, 6]).encode_subjects()
    assert (values, indices.tolist()) == (["1", ("site", 2)], [0, 1, 0])
    assert data.subjects[:4].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "convert",
    [
        lambda columns: pytest.importorskip("pyarrow").table(columns),
        lambda columns: pl.DataFrame(columns).to_numpy(structured=True),
        pl.LazyFrame,
    ],
)
def test_x_may_be_any_kind_of_table(convert):
    columns = {"dose": X, "age": np.cos(X)}
    expected = unbraid.fit(columns, Y, "a*dose + b*age", **LEAST_SQUARES)
    fit = unbraid.fit(convert(columns), Y, "a*dose + b*age", **LEAST_SQUARES)
    assert fit.params == expected.params
    assert np.array_equal(fit.predict(convert(columns)).values, expected.predict(columns).values)


def test_masked_groups_are_missing():
    groups = np.ma.array(np.arange(60) // 30, mask=np.arange(60) == 7)
    with pytest.raises(InputError, match="groups has a missing value at index 7"):
        unbraid.fit_groups(X, Y, groups, "line")


def test_batch_probabilities_are_in_input_order():
    groups = np.arange(60) // 2 % 2
    fits = unbraid.fit_groups(X, Y, groups, "line", k=2, workers=2)
    for group in fits:
        assert np.array_equal(fits.probabilities[groups == group], fits[group].probabilities)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.integers(1, 5000), min_size=1), st.integers(1, 9000), st.integers(1, 5), st.data()
)
def test_chunks_cover_all_groups_within_the_limits(sizes, max_rows, max_groups, data):
    starts = np.cumsum([0, *sizes])
    bounds = compute_chunk_bounds(starts, max_rows, max_groups, data.draw(st.integers(1, 3)))
    group_counts, row_counts = np.diff(bounds), np.diff(starts[bounds])
    assert (bounds[0], bounds[-1]) == (0, len(sizes))
    assert ((group_counts >= 1) & (group_counts <= max_groups)).all()
    assert ((row_counts <= max_rows) | (group_counts == 1)).all()


def test_conflicting_labels_within_a_subject_are_rejected():
    x, subjects = np.arange(8.0), list("aabbccdd")
    with pytest.raises(unbraid.InputError, match="subject c, as at index 5"):
        unbraid.fit(x, x, "line", k=2, subjects=subjects, labels=[0, -1, 1, 1, 0, 1, -1, -1])
