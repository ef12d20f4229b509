"""Parsing of flag values."""

import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import InputError
from unbraid._cli import values


@pytest.mark.parametrize(
    "texts",
    [
        ["a=-1:2.5"],
        ["a=-1,2.5"],
        ["a=-1..2.5"],
        ["a = [-1, 2.5]"],
        ["a=(-1e0, 5/2)"],
        ["a=-1 to 2.5"],
        ["-1 < a <= 2.5"],
        ["a>-1", "a<=2.5"],
        ["a>=-1, a<2.5"],
        ["a=−1:2.5"],
    ],
)
def test_bound_syntaxes_are_equivalent(texts):
    assert values.parse_bounds(texts) == {"a": (-1, 2.5)}


def test_one_flag_accepts_several_bounds_and_infinite_limits():
    assert values.parse_bounds(["a=0:,line2.b=:-pi; c=-inf:1"]) == {
        "a": (0, math.inf),
        "line2.b": (-math.inf, -math.pi),
        "c": (-math.inf, 1),
    }


@pytest.mark.parametrize("text", ["a", "a=1", "a=0,5:1,5", "a=low:high", "=0:1", "a=1...2"])
def test_ambiguous_bound_is_rejected(text):
    with pytest.raises(InputError, match="--bounds"):
        values.parse_bounds([text])


def test_settings_shares_noise_and_curve_counts_are_parsed():
    assert values.parse_settings(["a=-1e-3 b=pi/2", "c=4"], "--fix") == {
        "a": -0.001,
        "b": math.pi / 2,
        "c": 4,
    }
    assert values.parse_shares("70%, 30%") == values.parse_shares("[70 30]") == [70, 30]
    assert (values.parse_noise("Shared"), values.parse_noise("1e-2")) == ("shared", 0.01)
    assert (values.parse_curve_count("auto"), values.parse_curve_count("3")) == ("auto", 3)
    for texts in ["a=1", "a=2"], ["a>1"], ["a=0,5"]:
        with pytest.raises(InputError, match="--fix"):
            values.parse_settings(texts, "--fix")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab=:,.;<>[]()-+/*e 019%", max_size=16))
def test_any_text_is_parsed_or_raises_input_error(text):
    with contextlib.suppress(InputError):
        assert all(len(limits) == 2 for limits in values.parse_bounds([text]).values())
    with contextlib.suppress(InputError):
        assert all(isinstance(v, float) for v in values.parse_settings([text], "--fix").values())
    with contextlib.suppress(InputError):
        assert values.parse_shares(text)


def test_definitions_split_at_the_first_equals_sign():
    texts = ["half life = log(2)*tau", "larger=where(a >= b, a, b)"]
    expected = {"half life": "log(2)*tau", "larger": "where(a >= b, a, b)"}
    assert values.parse_definitions(texts) == expected
    for texts in ["log(2)*tau"], ["where(a >= b, a, b)"], ["t="], ["t=a", "t=b"]:
        with pytest.raises(InputError, match="--derive"):
            values.parse_definitions(texts)
