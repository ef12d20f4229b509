"""Rounded numbers, summaries and their HTML."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unbraid
from unbraid._display.batch import build_overview
from unbraid._display.blocks import Code, Heading, Table, Warnings, render_text
from unbraid._display.html import render_html
from unbraid._display.numbers import (
    format_count,
    format_number,
    format_percent,
    format_rounded,
    format_with_sd,
)
from unbraid._display.panels import Captions
from unbraid._display.report import build_batch_report
from unbraid._display.summary import format_equation
from unbraid._results import Candidate


@pytest.fixture(scope="module")
def lines():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = np.where(np.arange(200) < 140, 1 + 2 * x, 30 - 0.5 * x) + rng.normal(0, 0.5, 200)
    return x, y


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [
        (1.23456, 0.0123, "1.235 ± 0.012"),
        (-0.0004, 0.52, "0.00 ± 0.52"),
        (9.996, 0.0996, "10.00 ± 0.10"),
        (123456.7, 234.0, "123460 ± 230"),
        (6.02214e23, 1.2e19, "6.02214e+23 ± 1.2e+19"),
        (1.2341e-7, 2.1e-9, "1.234e-07 ± 2.1e-09"),
        (1700000000.1234, 0.011, "1700000000.123 ± 0.011"),
        (2.5, math.inf, "2.5 ± inf"),
        (2.5, math.nan, "2.5 ± nan"),
    ],
)
def test_value_is_rounded_to_its_uncertainty(value, sd, text):
    assert format_with_sd(value, sd) == text


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1e-300, 1e300))
def test_rounding_error_is_below_a_tenth_of_sd(value, sd):
    value = float(np.clip(value, -1e300, 1e300))
    assert abs(float(format_rounded(value, sd)) - value) <= max(0.1 * sd, 1e-13 * abs(value))


def test_numbers_percentages_and_counts_are_formatted():
    assert [format_number(12345.6), format_number(0.000123456), format_number(-0.0)] == [
        "12346",
        "0.0001235",
        "0",
    ]
    assert [format_percent(0.643), format_percent(0.0052), format_percent(0.995)] == [
        "64%",
        "0.52%",
        "99.5%",
    ]
    assert [format_count(1, "row"), format_count(1200.0, "row")] == ["1 row", "1,200 rows"]


def test_table_aligns_text_left_and_numbers_right():
    table = Table(["name", "n"], [["a", "10"], ["longer", "2"]], marked=1)
    assert render_text([table]).splitlines() == ["  name     n", "  a       10", "* longer   2"]


def test_every_block_type_escapes_its_text():
    text = "<i>a & b</i>"
    page = render_html([text, Heading(text), Code(text), Warnings([text]), Table([text], [[text]])])
    assert "<i>" not in page
    assert page.count("&lt;i&gt;a &amp; b&lt;/i&gt;") == 6


def test_summary_contains_equations_shares_and_auto_selections(lines):
    fit = unbraid.fit(*lines, "line", k=2, noise="shared")
    summary = fit.summary()
    for curve in fit.curves:
        slope, intercept = (format_with_sd(curve.params[n], curve.sd[n]) for n in curve.params)
        assert f"y = ({slope})*x + ({intercept})" in summary
    assert "share 70%" in summary
    assert "shared by all curves\n" in summary
    assert "constant (chosen by auto)" in summary
    assert "Warning" not in summary
    assert "line1.slope" in fit._repr_html_()


def test_warnings_and_the_ranking_are_shown(lines):
    ranking = (Candidate(("line", "line"), 6, -270, 570), Candidate(("sine",), 5, -600, 1230.5))
    fit = unbraid.fit(*lines, "line", k=2)
    fit = replace(fit, warnings=("Look twice.",), ranking=ranking, criterion="BIC")
    for rendered in fit.summary(), fit._repr_html_():
        assert all(part in rendered for part in ("Look twice.", "2 × line", "+660.50"))


def test_equation_replaces_whole_names_only(lines):
    [curve] = unbraid.fit(*lines, "line", k=1).curves
    params = {"e": 2.0, "ex": -3.0}
    curve = replace(curve, formula="y = e*exp(1e-3*x) + ex*x²", params=params, origin=1.7e9)
    text = format_equation(replace(curve, sd={"e": 0.11, "ex": 0.0}))
    assert text == "y = (2.00 ± 0.11)*exp(1e-3*(x - 1700000000)) + (-3)*(x - 1700000000)²"


def test_batch_shows_its_counts_and_its_worst_group_first(lines):
    x, y = lines
    noisy = y + np.random.default_rng(1).normal(0, 1.5, len(y))
    groups = ["calm"] * 200 + ["<noisy>"] * 200 + ["tiny"] * 2
    with pytest.warns(unbraid.FitWarning):
        fits = unbraid.fit_groups(np.r_[x, x, 1, 2], np.r_[y, noisy, 1, 2], groups, "line", k=2)
    summary = fits.summary()
    assert summary.startswith("3 groups: 2 fitted")
    worst_section = summary.partition("Worst groups")[2]
    assert (
        worst_section.index("<noisy>") < worst_section.index("calm") < worst_section.index("tiny")
    )
    assert "&lt;noisy&gt;" in fits._repr_html_()


def test_summaries_list_the_excluded_rows(lines):
    x, y = lines[0][:140], lines[1][:140].copy()
    y[[3, 7]] = 500, np.nan
    with pytest.warns(unbraid.FitWarning):
        summary = unbraid.fit(x, y, "line", outliers=True).summary()
        fits = unbraid.fit_groups(x, y, np.arange(140) // 70, "line")
    assert "Excluded as outliers: 1 row." in summary
    rows = [line.split() for line in summary.partition("Excluded rows\n")[2].splitlines()[1:3]]
    assert [(row[0], *row[2:]) for row in rows] == [
        ("3", "500", "outlier"),
        ("7", "nan", "dropped"),
    ]
    assert (fits.outlier_count.tolist(), fits.dropped_count.tolist()) == ([1, 0], [1, 0])
    assert "Excluded: 1 outlier and 1 dropped row." in fits.summary()


def test_summary_gives_each_peaks_area_and_width():
    x = np.linspace(0, 10, 300)
    y = 4 * np.exp(-((x - 3) ** 2) / 2) + 2 / (1 + ((x - 7) / 0.5) ** 2)
    y += np.random.default_rng(0).normal(0, 0.01, 300)
    fit = unbraid.fit(x, y, unbraid.sum_curves(["peak", "lorentzian"]))
    rows = fit.summary().partition("Peaks\n")[2].splitlines()[1:5]
    expected = [4 * math.sqrt(2 * math.pi), 2.3548, math.pi, 1]
    assert [float(row.split()[2]) for row in rows] == pytest.approx(expected, rel=0.02)


def test_batch_report_has_every_groups_interval():
    rng, groups = np.random.default_rng(0), np.arange(1500) // 10
    x = rng.uniform(0, 1, 1500)
    fits = unbraid.fit_groups(
        x, x + rng.normal(0, 0.1, 1500), groups, "line", noise="shared", outliers=False
    )
    derived = {"doubled": fits.derive_quantity("2*slope")}
    table = build_batch_report(build_overview(fits), {}, Captions(), fits, derived)[-1]
    assert [row[0] for row in table.rows] == list(map(str, range(150)))
    cell = table.rows[-1][table.header.index("doubled")]
    expected = 2 * fits.estimates[-1, 0], 2 * fits.low[-1, 0], 2 * fits.high[-1, 0]
    assert list(map(float, re.findall(r"[\d.]+", cell))) == pytest.approx(expected, abs=0.01)
