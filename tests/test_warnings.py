"""Each warning of a fit is triggered, and following its advice removes it."""

import numpy as np
import pytest
from datasets import fit_without_warnings, has_warning

import unbraid

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(0, 10, 200), RNG.normal(0, 0.2, 200)
LINE = 1 + X + NOISE
LEAST_SQUARES = {"noise": "shared", "outliers": False}
GROSS_ERRORS = LINE + (np.arange(200) < 4) * np.resize([9, -7], 200)
TWO_LINES = LINE + 8 * (np.arange(200) < 30)
COUNTS = RNG.poisson(RNG.gamma(2, 10 + X))


@pytest.mark.parametrize(
    ("words", "y", "options", "advice"),
    [
        ("Dropped 1 of 200", np.where(X[0] == X, np.nan, LINE), {}, None),
        ("do not support 2 separate", LINE, {"k": 2}, {"k": 1}),
        (
            "Too few points lie on",
            LINE + 50 * (np.arange(200) < 2),
            {"k": 2} | LEAST_SQUARES,
            {"k": 1, "outliers": "auto"},
        ),
        (
            "are outliers",
            np.where(np.arange(200) < 130, RNG.uniform(-20, 30, 200), LINE),
            {"outliers": True},
            None,
        ),
        ("undetermined", LINE, {"curves": "a*b*x + c"}, {"fix": {"a": 1}}),
        (
            "stopped at a bound",
            LINE,
            {"bounds": {"intercept": (0, 0.9)}},
            {"bounds": {"intercept": (0, 2)}},
        ),
        ("run in a pattern", LINE + np.sin(X), {}, {"curves": "smooth"}),
        ("times the known noise", LINE, {"noise": 0.1}, {"noise": "shared"}),
        (
            "given shares fit far worse",
            TWO_LINES,
            {"k": 2, "shares": "equal"},
            {"shares": "constant"},
        ),
        ("bias the fit", GROSS_ERRORS, LEAST_SQUARES, {"outliers": "auto"}),
        ("bias the fit", GROSS_ERRORS, LEAST_SQUARES, {"family": "student_t"}),
        (
            "overdispersed",
            COUNTS,
            {"family": "poisson", "outliers": False},
            {"family": "negative_binomial"},
        ),
    ],
)
def test_warning_is_triggered_and_its_advice_works(words, y, options, advice):
    options = {"curves": "line"} | options
    assert has_warning(fit_without_warnings(X, y, **options), words)
    if advice:
        assert fit_without_warnings(X, y, **options | advice).warnings == ()


def test_origin_warning():
    assert has_warning(
        fit_without_warnings(1e9 + X, np.exp(-X) + NOISE / 10, "exp"), "cannot be written at x = 0"
    )


def test_degenerate_curve_warning_is_not_given_for_its_own_remedy():
    x, y = np.random.default_rng(0).random(26)[16:].reshape(2, 5)
    assert has_warning(fit_without_warnings(x, y, "line", outliers=True), "line up by chance")
    assert not has_warning(
        fit_without_warnings(X[:33], NOISE[:33], "line", k=11, **LEAST_SQUARES), "noise='shared'"
    )


@pytest.mark.parametrize("kind", ["constant", "separating", "informative"])
def test_undetermined_share_variable_is_reported(kind):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, 300), rng.normal(size=300)
    y = rng.normal(x + 5 * (z + (kind != "separating") * rng.logistic(size=300) > 0), 0.3)
    columns = {"x": x, "z": z * (kind != "constant")}
    fit = fit_without_warnings(columns, y, "a + b*x", k=2, share_variables=["z"])
    assert has_warning(fit, "effect of z") == (kind != "informative")


def test_rows_that_are_all_censored_on_one_side_are_refused():
    with pytest.raises(unbraid.InputError, match="same side"):
        unbraid.fit(X, NOISE, "line", censored=np.ones(len(X)))


def test_short_interval_off_the_curve_is_reported():
    x = np.arange(24.0)
    y = np.random.default_rng(0).normal(x + 30 * ((x > 13) & (x < 20)), 0.5)
    fit = fit_without_warnings(x, y, "line")
    assert not fit.is_outlier.any()
    assert has_warning(fit, "run in a pattern")
