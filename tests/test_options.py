"""Each option of ``fit``, and the input that raises InputError."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from datasets import (
    SyntheticDataset,
    TrueCurve,
    fit_groups_without_warnings,
    fit_without_warnings,
    for_each_seed,
    has_warning,
    make_line,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import unbraid
from unbraid import Curve, FitWarning, InputError, Model
from unbraid._formula.builtin_curves import BUILTIN_CURVES

X_RANGE = (0, 10)
TWO_LINES = SyntheticDataset(
    0, make_line(2, 1, X_RANGE, 100, 0.5), make_line(-0.5, 12, X_RANGE, 100, 0.5)
)


@for_each_seed
@pytest.mark.parametrize(
    ("true_curves", "outlier_count", "expected_models"),
    [
        (
            [make_line(1, 0, X_RANGE, 150, 0.3), make_line(-1, 9, X_RANGE, 150, 0.3)],
            0,
            ("shared", "constant"),
        ),
        (
            [make_line(1, 0, X_RANGE, 150, 0.1), make_line(-1, 9, X_RANGE, 150, 0.6)],
            0,
            ("separate", "constant"),
        ),
        (
            [make_line(1, 0, (0, 6), 150, 0.3), make_line(-1, 9, (4, 10), 150, 0.3)],
            0,
            ("shared", "varying"),
        ),
        ([make_line(1, 0, X_RANGE, 300, lambda x: 0.55 - 0.05 * x)], 0, ("varying", "constant")),
        (
            [make_line(1, 1, X_RANGE, 300, lambda x: 0.05 + 0.05 * x)],
            0,
            ("proportional", "constant"),
        ),
        ([make_line(1, 0, X_RANGE, 100, 0.1)], 8, ("shared", "constant")),
    ],
)
def test_auto_selects_simplest_supported_variance_and_weight_model(
    seed, true_curves, outlier_count, expected_models
):
    fit = SyntheticDataset(seed, *true_curves, outlier_count=outlier_count).fit()
    assert (fit.noise_model, fit.shares_model) == expected_models
    assert (fit.outlier_share is not None) == (outlier_count > 0)
    assert fit.warnings == ()


@for_each_seed
def test_curve_on_interior_interval_has_negligible_weight_outside_it(seed):
    fit = SyntheticDataset(
        seed, make_line(0, 0, (0, 30), 300, 0.3), make_line(0.1, 3, (12, 18), 150, 0.3)
    ).fit()
    left, middle, right = fit.predict([3, 15, 27]).probabilities[:, 1]
    assert max(left, right) < 0.02 < 0.6 < middle


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(-9, 9),
    st.integers(-9, 9),
    st.sampled_from([0, -40, 1e4]),
    st.sampled_from([0, 1e3]),
)
def test_fit_is_invariant_to_units_and_origins(x_power, y_power, x_shift, y_shift):
    dataset = SyntheticDataset(
        1,
        TrueCurve("sine", (2, 1.3, 1, 0), X_RANGE, 90, 0.1),
        TrueCurve("exp", (5, -0.4, -1), X_RANGE, 90, 0.1),
    )
    x, y = (dataset.x + x_shift) * 10.0**x_power, (dataset.y + y_shift) * 10.0**y_power
    original, scaled = dataset.fit(), fit_without_warnings(x, y, ["sine", "exp"])
    assert (original.labels == scaled.labels).all()
    assert scaled.log_likelihood + 180 * y_power * np.log(10) == pytest.approx(
        original.log_likelihood
    )


def test_fix_bounds_and_start_are_applied():
    fixed = TWO_LINES.fit(fix={"line2.intercept": 1})
    assert (fixed.params["line2.intercept"], fixed.sd["line2.intercept"]) == (1, 0)
    assert fixed.params["line2.slope"] == pytest.approx(2, abs=0.04)
    bounded = TWO_LINES.fit(bounds={"line2.slope": (1, 1.9)})
    assert bounded.params["line2.slope"] == bounded.interval()["line2.slope"][1] == 1.9
    assert has_warning(bounded, "bound of line2.slope")
    with_good_start = TWO_LINES.fit(start={"line1.slope": 2.2, "line2.slope": -1})
    assert with_good_start.params["line1.slope"] == pytest.approx(2, abs=0.07)
    with_poor_start = TWO_LINES.fit(start={"slope": 1e6, "intercept": -1e9})
    assert with_poor_start.log_likelihood == pytest.approx(TWO_LINES.fit().log_likelihood)


def test_model_without_free_parameters_classifies_rows():
    fit = TWO_LINES.fit(["2*x + 1", "12 - x/2"], noise=0.5, shares="equal")
    assert fit.params == {}
    assert (fit.labels == TWO_LINES.labels).mean() > 0.9


def test_labels_determine_curve_order_and_are_preserved():
    labels = np.where(np.arange(200) < 12, TWO_LINES.labels, -1)
    fit = TWO_LINES.fit(labels=labels)
    assert TWO_LINES.match_curves(fit) == [0, 1]
    assert (fit.probabilities[np.arange(12), labels[:12]] == 1).all()
    fully_labelled = TWO_LINES.fit(labels=TWO_LINES.labels, noise="shared", outliers=False)
    is_first_curve = TWO_LINES.labels == 0
    assert list(fully_labelled.curves[0].params.values()) == pytest.approx(
        np.polyfit(TWO_LINES.x[is_first_curve], TWO_LINES.y[is_first_curve], 1)
    )


@pytest.mark.parametrize("frame_type", [dict, pd.DataFrame, pl.DataFrame])
def test_two_planes_are_recovered_from_any_frame_type(frame_type):
    rng = np.random.default_rng(0)
    u, v, is_upper = rng.normal(100, 1, 300), rng.uniform(0, 5, 300), rng.random(300) < 0.5
    y = np.where(is_upper, 2 * u - v - 190, 103 - u + 0.5 * v) + rng.normal(0, 0.1, 300)
    fit = fit_without_warnings(frame_type({"u": u, "v": v, "unused": u}), y, "a*u + b*v + c", k=2)
    slopes = [value for curve in fit.curves for value in (curve.params["a"], curve.params["b"])]
    assert slopes == pytest.approx([-1, 0.5, 2, -1], abs=0.04)
    assert fit.predict({"u": [100], "v": [2]}).values[0] == pytest.approx([4, 8], abs=0.05)


def test_ridge_curve_is_the_penalised_polynomial_and_works_in_a_mixture():
    x, y = map(np.array, unbraid.make_wave(60, 1))
    fit = fit_without_warnings(x, y, "poly(9, ridge=0.1)", noise="shared", outliers=False)
    assert list(fit.params.values()) == pytest.approx(unbraid.fit_poly(x, y, 9, 0.1), abs=1e-6)
    dataset = SyntheticDataset(
        0,
        TrueCurve("sine", (1, 3, 0, 0), (-1, 1), 200, 0.05),
        make_line(-1, 0.5, (-1, 1), 100, 0.05),
    )
    assert dataset.compute_accuracy(dataset.fit(["poly(7, ridge=0.0001)", "line"])) > 0.9


def test_exchangeable_terms_have_deterministic_order():
    formula = "a*exp(-b*x) + c*exp(-d*x)"
    for seed in range(8):
        fit = SyntheticDataset(seed, TrueCurve(formula, (2, 3, 1, 0.2), X_RANGE, 200, 0.01)).fit(
            seed=seed
        )
        assert list(fit.params.values()) == pytest.approx([1, 0.2, 2, 3], rel=0.1)


def test_row_outside_every_x_range_is_dropped_unless_within_margin():
    x, y = np.append(TWO_LINES.x, [10.5, 20]), np.append(TWO_LINES.y, [22, 41])
    fit = fit_without_warnings(x, y, Model([Curve("line", x_range=X_RANGE)] * 2, margin=0.1))
    assert (fit.dropped.tolist(), fit.labels[200]) == ([201], 1)


def test_extreme_outlier_does_not_affect_curves():
    y = np.where(np.arange(200) == 7, 9.9e37, TWO_LINES.y)
    fit = fit_without_warnings(TWO_LINES.x, y, "line", k=2)
    assert np.flatnonzero(fit.labels < 0).tolist() == [7]
    TWO_LINES.match_curves(fit)


def test_fit_recovers_minority_component_under_heavy_tailed_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3100)
    y = np.append(
        x[:3000] + 0.003 * rng.standard_t(1.5, 3000), 20 - x[3000:] + rng.normal(0, 0.1, 100)
    )
    assert [
        c.params["slope"] for c in fit_without_warnings(x, y, "line", k=2).curves
    ] == pytest.approx([1, -1], abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_sparse_component_despite_dense_cluster_in_x(seed):
    rng = np.random.default_rng(seed)
    dominant_x = rng.uniform(0, 10, 1000)
    cluster_x = rng.uniform(9.9, 10, 150)
    sparse_x = rng.uniform(0, 8, 25)
    # The rows in cluster_x have slope +1, although the second curve has slope -1.
    y = np.concatenate([dominant_x, 10.1 + cluster_x, 30 - sparse_x])
    y += rng.normal(0, np.repeat([0.1, 0.002, 0.1], [1000, 150, 25]))
    fit = fit_without_warnings(np.concatenate([dominant_x, cluster_x, sparse_x]), y, "line", k=2)
    assert [c.params["slope"] for c in fit.curves] == pytest.approx([1, -1], abs=0.05)


@pytest.mark.parametrize(
    ("curves", "options", "message"),
    [
        (["line", "a*b*x + c"], {}, "undetermined"),
        (["line", "line"], {"noise": 0.1}, "times the known noise"),
        (
            ["line", "constant"],
            {"outliers": False, "noise": "shared", "shares": "constant"},
            "pattern",
        ),
    ],
)
def test_warnings_are_stored_on_result_and_emitted(curves, options, message):
    with pytest.warns(FitWarning) as recorded_warnings:
        fit = unbraid.fit(TWO_LINES.x, TWO_LINES.y, curves, **options)
    assert has_warning(fit, message)
    assert [str(warning.message) for warning in recorded_warnings] == list(fit.warnings)


def test_competing_mode_warns():
    dataset = SyntheticDataset(
        0, *(TrueCurve("constant", (level,), X_RANGE, 40, 0.1) for level in (-5, 5))
    )
    y = np.append(
        dataset.y[dataset.labels == 0], -dataset.y[dataset.labels == 0] + 1e-3 * dataset.x[:40]
    )
    fit = fit_without_warnings(
        dataset.x, y * np.where(y > 0, 1.01, 1), "constant", outliers=True, noise="shared"
    )
    assert has_warning(fit, "rival")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": [1, 2]}, "length 2; expected 200"),
        ({"x": [], "y": []}, "no points"),
        ({"x": TWO_LINES.x[:3], "y": TWO_LINES.y[:3]}, "Too few points"),
        ({"x": np.ones(200)}, "distinct"),
        ({"y": np.full(200, np.nan)}, "No point is usable"),
        ({"curves": "a*t + b"}, "no x in it"),
        ({"curves": "sqrt(-1 - a**2)*x"}, "defined"),
        ({"k": 3}, "2 curves are listed"),
        ({"k": 1.5}, "integer"),
        ({"estimate": "mean"}, "bounds"),
        ({"y_error": np.zeros(200)}, "above 0"),
        ({"y_error": 0.5, "noise": 0.5}, "Drop one"),
        ({"weights": -np.ones(200)}, "repeat count"),
        ({"labels": np.full(200, 2)}, "from 0 to 1"),
        ({"fix": {"slop": 1}}, "not a parameter"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"curves": None, "shares": [0.5, 0.5]}, "list of curves"),
    ],
)
def test_invalid_input_raises_error_with_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        fit_without_warnings(
            **{"x": TWO_LINES.x, "y": TWO_LINES.y, "curves": ["line", "line"]} | overrides
        )


def test_batch_is_independent_of_worker_count_and_picklable():
    simulation = unbraid.simulate(
        Model([Curve("line", "", X_RANGE, {"slope": (-2, 2), "intercept": (0, 9)})] * 2, 0.2),
        300,
        60,
    )
    points, progress_calls = (simulation.x, simulation.y, [f"g{g}" for g in simulation.groups]), []
    first = fit_groups_without_warnings(
        *points, "line", k=2, workers=1, progress=lambda *state: progress_calls.append(state)
    )
    with ThreadPoolExecutor(2) as pool:
        others = [
            fit_groups_without_warnings(*points, "line", k=2, **parallel_options)
            for parallel_options in ({"workers": 3}, {"executor": pool})
        ]
    for fits in *others, pickle.loads(pickle.dumps(first)):
        assert np.array_equal([fits.estimates, fits.low], [first.estimates, first.low])
        assert fits["g7"].params == first["g7"].params
    assert progress_calls[-1] == (300, 300)


EXTREME_VALUES = st.sampled_from(
    [0, 1, -1, 2, 1e-200, 1e30, -1e70, 1e300, np.nan, np.inf]
) | st.floats(-9, 9)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(EXTREME_VALUES, EXTREME_VALUES), min_size=1, max_size=40),
    st.lists(
        st.sampled_from([*BUILTIN_CURVES, "a*log(x - b)", "exp(a + b*x)"]), min_size=1, max_size=3
    ),
    st.sampled_from(
        [{}, {"noise": "varying"}, {"noise": 1.0}, {"outliers": True}, {"shares": "equal"}]
    ),
)
def test_any_data_returns_fit_or_raises_input_error(points, curves, options):
    try:
        fit = fit_without_warnings(*np.transpose(points), curves, **options)
    except InputError:
        return
    assert np.isfinite([*fit.params.values(), fit.log_likelihood]).all()
    assert not np.isnan(list(fit.sd.values())).any()
    assert (fit.probabilities.sum(axis=1) < 1 + 1e-9).all()
    assert fit.summary()


@pytest.mark.parametrize(("nominal_bound", "is_clamped"), [(1.98, True), (1.85, False)])
def test_estimate_enters_margin_only_when_likelihood_gain_is_large(nominal_bound, is_clamped):
    dataset = SyntheticDataset(1, make_line(2, 1, X_RANGE, 100, 0.5))
    unconstrained_slope = dataset.fit().params["slope"]
    upper_bound = unconstrained_slope - (2 - nominal_bound)
    fit = dataset.fit(Model(Curve("line", bounds={"slope": (0, upper_bound)}), margin=0.1))
    assert fit.params["slope"] == pytest.approx(upper_bound if is_clamped else unconstrained_slope)
