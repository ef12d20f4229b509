"""Mixtures and inputs on which fitting tools commonly fail."""

import math

import numpy as np
import pytest
from datasets import (
    SyntheticDataset,
    TrueCurve,
    fit_groups_without_warnings,
    fit_without_warnings,
    for_each_seed,
    has_warning,
    make_line,
    needs_shared,
    read_shared_table,
)


def draw_crossing_lines(seed, points=100):
    return SyntheticDataset(
        seed, make_line(2, 1, (0, 10), points, 0.5), make_line(-0.5, 12, (0, 10), points, 0.5)
    )


@for_each_seed
def test_labels_are_ambiguous_only_at_a_crossing(seed):
    dataset = draw_crossing_lines(seed)
    fit = dataset.fit()
    assert dataset.compute_accuracy(fit) > 0.9
    assert (fit.warnings, fit.outlier_share) == ((), None)
    at_crossing = np.exp(fit.log_joint([4.4], [9.8])[0, :2] - fit.log_density([4.4], [9.8]))
    assert at_crossing == pytest.approx(0.5, abs=0.15)


@for_each_seed
def test_six_parallel_lines(seed):
    dataset = SyntheticDataset(
        seed, *(make_line(1.7, 1.5 * j, (-4, 4), 60, 0.05) for j in range(6))
    )
    fit, tied = dataset.fit("line", k=6), dataset.fit("line", k=6, tie=["slope"])
    assert dataset.match_curves(fit) == dataset.match_curves(tied) == list(range(6))
    assert dataset.compute_accuracy(fit) == dataset.compute_accuracy(tied) == 1
    assert tied.sd["slope"] == pytest.approx(0.0011, rel=0.2)


@for_each_seed
def test_exact_lines_among_outliers(seed):
    lines = [(0.6, 20, 150), (0.2, 5, 90), (1.4, -10, 45)]
    true_curves = [
        make_line(slope, intercept, (0, 100), count, 0) for slope, intercept, count in lines
    ]
    dataset = SyntheticDataset(seed, *true_curves, outlier_count=15, outlier_range=(-10, 130))
    fit = dataset.fit("line", k=3)
    assert dataset.compute_accuracy(fit) == 1
    assert fit.warnings == ()


@for_each_seed
def test_exact_zeros_are_a_curve(seed):
    dataset = SyntheticDataset(
        seed, make_line(0, 0, (500, 5000), 120, 0), make_line(-0.003, 20, (500, 5000), 180, 1.5)
    )
    fit = dataset.fit("line", k=2)
    assert dataset.compute_accuracy(fit) == 1
    assert [curve.share for curve in fit.curves] == pytest.approx([0.4, 0.6], abs=0.001)
    assert fit.warnings == ()


@for_each_seed
def test_a_rare_line(seed):
    dataset = SyntheticDataset(
        seed, make_line(1, 1, (0, 10), 291, 0.1), make_line(-0.5, 8, (0, 10), 9, 0.1)
    )
    assert dataset.compute_accuracy(dataset.fit("line", k=2)) > 0.98


@for_each_seed
def test_surplus_curve_warns(seed):
    dataset = SyntheticDataset(seed, make_line(0.5, 3, (0, 10), 300, 0.4))
    assert has_warning(dataset.fit("line", k=2), "do not support 2")
    assert len(dataset.fit("line", k="auto").curves) == 1


@for_each_seed
def test_order_depends_on_neither_seed_nor_rows(seed):
    span = (0, 10)
    dataset = SyntheticDataset(
        seed,
        make_line(1, 2, span, 60, 0.2),
        make_line(1, 4, span, 140, 0.2),
        make_line(-1, 12, span, 100, 0.2),
    )
    first = dataset.fit("line", k=3)
    assert dataset.match_curves(first) == [0, 2, 1]
    for seed in 1, 2, 3:
        rows = np.random.default_rng(seed).permutation(300)
        again = fit_without_warnings(dataset.x[rows], dataset.y[rows], "line", k=3, seed=seed)
        assert again.params == pytest.approx(first.params, abs=1e-6)
        assert (again.labels == first.labels[rows]).all()


@for_each_seed
def test_mirror_lines_keep_their_own_uncertainty(seed):
    fit = SyntheticDataset(
        seed, make_line(2, 0, (1, 5), 100, 0.3), make_line(-2, 0, (1, 5), 100, 0.3)
    ).fit()
    assert [curve.sd["slope"] for curve in fit.curves] == pytest.approx([0.026] * 2, rel=0.3)


@for_each_seed
def test_wrong_known_shares_warn(seed):
    dataset = SyntheticDataset(
        seed, make_line(1, 1, (1, 5), 270, 0.15), TrueCurve("log", (2, 6), (1, 5), 30, 0.15)
    )
    fit = dataset.fit()
    assert [curve.share for curve in fit.curves] == pytest.approx([0.9, 0.1], abs=0.01)
    assert has_warning(dataset.fit(shares="equal"), "far worse")


@for_each_seed
def test_prediction_is_each_curve_and_not_their_mean(seed):
    fit = SyntheticDataset(
        seed, make_line(2, 0, (1, 10), 420, 0.3), make_line(-2, 0, (1, 10), 180, 0.3)
    ).fit()
    prediction = fit.predict([5])
    assert prediction.values[0] == pytest.approx([-10, 10], abs=0.1)
    assert prediction.probabilities[0] == pytest.approx([0.3, 0.7], abs=0.03)


@for_each_seed
@pytest.mark.parametrize("curve", ["sine", "a*sin(b*x + c) + d"])
def test_a_high_frequency(seed, curve):
    fit = SyntheticDataset(seed, TrueCurve(curve, (1.3, 2.4, 0.7, 0.5), (0, 80), 250, 0.1)).fit()
    assert list(fit.params.values()) == pytest.approx([1.3, 2.4, 0.7, 0.5], abs=0.07)


@for_each_seed
@pytest.mark.parametrize("phase", [-0.05, math.pi - 0.01])
@pytest.mark.parametrize("bounds", [None, {"phase": (0, 2 * math.pi)}])
def test_phase_wraps_at_its_bounds(seed, phase, bounds):
    fit = SyntheticDataset(seed, TrueCurve("sine", (2, 1.5, phase, 0), (0, 10), 200, 0.1)).fit(
        bounds=bounds
    )
    low, high = bounds["phase"] if bounds else (-math.pi, math.pi)
    assert low < fit.params["phase"] <= high
    assert abs(math.remainder(fit.params["phase"] - phase, 2 * math.pi)) < 0.05
    assert fit.warnings == ()


@for_each_seed
def test_a_slow_decay(seed):
    fit = SyntheticDataset(seed, TrueCurve("exp", (60, -1 / 700, 15), (100, 4000), 150, 0.3)).fit()
    assert list(fit.params.values()) == pytest.approx([60, -1 / 700, 15], rel=0.02)


@for_each_seed
@pytest.mark.parametrize("growing", [False, True])
def test_timestamps_as_x(seed, growing):
    true_curves = [
        make_line(0.01, 2, (0, 600), 100, 0.05),
        make_line(-0.005, 7, (0, 600), 100, 0.05),
    ]
    true_curves += [TrueCurve("exp", (2, 1 / 300, 0), (0, 600), 100, 0.05)] * growing
    dataset = SyntheticDataset(seed, *true_curves)
    near = dataset.fit()
    far = fit_without_warnings(dataset.x + 1.7e9, dataset.y, [s.curve for s in true_curves])
    dataset.match_curves(near, errors=7)
    assert (near.labels == far.labels).all()
    for original, shifted in zip(near.curves, far.curves, strict=True):
        assert shifted(dataset.x + 1.7e9) == pytest.approx(original(dataset.x), abs=1e-4)
        assert shifted.origin == (1.7e9 if shifted.name == "exp" else 0)
    slope, intercept = far.curves[0].params.values()
    assert slope * 1.7e9 + intercept == pytest.approx(near.curves[0](0), abs=1e-4)
    assert has_warning(far, "origin 1700000000") == growing


@for_each_seed
def test_missing_values_are_dropped_and_counted(seed):
    dataset = draw_crossing_lines(seed)
    x, y, errors = dataset.x.copy(), dataset.y.copy(), np.full(200, 0.5)
    x[:5] = y[5:10] = errors[10:13] = np.nan
    fit = fit_without_warnings(x, y, "line", k=2, y_error=errors)
    clean = fit_without_warnings(x[13:], y[13:], "line", k=2, y_error=errors[13:])
    assert fit.params == clean.params
    assert fit.dropped.tolist() == list(range(13))
    assert fit.labels.tolist() == [-1] * 13 + clean.labels.tolist()
    assert has_warning(fit, "Dropped 13 of 200")


@for_each_seed
def test_y_error_scales_and_weights_replicate(seed):
    rng = np.random.default_rng(seed)
    x, errors = rng.uniform(0, 10, 200), np.tile([0.05, 0.5], 100)
    y = x + 20 * (np.arange(200) < 100) + errors * rng.normal(size=200)
    fit, doubled = (
        fit_without_warnings(x, y, "line", k=2, y_error=e) for e in (errors, 2 * errors)
    )
    assert list(doubled.sd.values()) == pytest.approx([2 * sd for sd in fit.sd.values()])
    y, weights = x + 20 * (np.arange(200) < 100) + rng.normal(size=200), rng.integers(1, 4, 200)
    weighted = fit_without_warnings(x, y, "line", k=2, weights=weights)
    copied = fit_without_warnings(x.repeat(weights), y.repeat(weights), "line", k=2)
    assert weighted.params == pytest.approx(copied.params, abs=1e-5)
    assert weighted.sd == pytest.approx(copied.sd, rel=1e-4)
    assert weighted.log_likelihood == pytest.approx(copied.log_likelihood)


def test_failed_groups_get_a_status():
    rng = np.random.default_rng(0)
    datasets = [draw_crossing_lines(seed, rng.integers(20, 201)) for seed in range(1000)]
    datasets[10].y[:] = np.nan
    datasets[20].x, datasets[20].y = datasets[20].x[:2], datasets[20].y[:2]
    datasets[30].x[:] = 3.0
    groups = np.repeat(np.arange(1000), [len(dataset.x) for dataset in datasets])
    rows = rng.permutation(len(groups))
    x = np.concatenate([s.x for s in datasets])[rows]
    y = np.concatenate([s.y for s in datasets])[rows]
    fits = fit_groups_without_warnings(x, y, groups[rows], "line", k=2)
    assert fits.groups == list(dict.fromkeys(groups[rows].tolist()))
    assert {g for g, status in zip(fits, fits.status, strict=True) if status != "ok"} == {
        10,
        20,
        30,
    }
    z_values = [
        abs(fits.estimates - true) / fits.sd for true in ([-0.5, 12, 2, 1], [2, 1, -0.5, 12])
    ]
    assert np.nanmax(np.minimum(*z_values)) < 7
    assert (z_values[0].max(axis=1) < 7).sum() > 990
    assert sum(map(bool, fits.warnings)) < 5
    for index in range(0, 1000, 37):
        if fits.status[index] == "ok":
            group = fits.groups[index]
            alone = datasets[group].fit()
            assert list(alone.params.values()) == fits.estimates[index].tolist()
            assert fits[group].sd == alone.sd
            assert (fits.labels[groups[rows] == group] == fits[group].labels).all()


@needs_shared
@for_each_seed
def test_a_stopped_turbine(seed):
    table = read_shared_table("wind.csv")
    speed, power = table[:, 0].to_numpy(), table[:, 1].to_numpy()
    fit = fit_without_warnings(speed, power, ["logistic", "constant"], seed=seed)
    assert abs(fit.params["level"]) < 0.01 * power.max()
    assert fit.curves[0](speed.max()) == pytest.approx(power.max(), rel=0.1)
    assert (fit.labels[(speed > 6) & (abs(power) < 0.002 * power.max())] == 1).mean() > 0.9
    assert (fit.labels[(speed > 6) & (power > 0.1 * power.max())] == 0).mean() > 0.9
