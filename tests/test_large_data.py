"""One data set too large for a search on all of its rows."""

import numpy as np
import pytest
from datasets import (
    SyntheticDataset,
    TrueCurve,
    fit_groups_without_warnings,
    fit_without_warnings,
    has_warning,
    make_line,
)

from unbraid._discovery import solve

SPAN = (0, 10)
DECAY = TrueCurve("exp", (9, -0.4, 1), SPAN, 80_000, 0.2)
WAVE = TrueCurve("sine", (2, 1.3, 0, 4), SPAN, 1000, 0.2)


@pytest.mark.parametrize(
    ("curves", "options"),
    [
        (["line", "exp"], {}),
        (["line", "poly(9)"], {"noise": "varying", "shares": "varying"}),
        (["line", "poly(5, ridge=1)"], {"outliers": False}),
    ],
)
def test_sharded_fit_equals_direct_fit(monkeypatch, curves, options):
    dataset = SyntheticDataset(
        0, make_line(0.8, -1, SPAN, 20_000, 0.2), DECAY._replace(points=15_000)
    )
    dataset.y[:3] = np.nan
    sharded = dataset.fit(curves, **options)
    monkeypatch.setattr(solve, "MAX_DIRECT_ROWS", 10**6)
    direct = dataset.fit(curves, **options)
    assert sharded.log_likelihood == pytest.approx(
        direct.log_likelihood, abs=0.3 if "noise" in options else 0.01
    )
    assert sharded.sd == pytest.approx(direct.sd, rel=0.01)
    assert all(abs(sharded.params[n] - direct.params[n]) < 0.05 * sd for n, sd in direct.sd.items())
    assert sharded.dropped.tolist() == [0, 1, 2]
    assert sharded.probabilities == pytest.approx(direct.probabilities, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rare_count", "outlier_count"), [(1000, 0), (1000, 2000), (60, 0)])
def test_a_rare_curve_is_found(seed, rare_count, outlier_count):
    dataset = SyntheticDataset(
        seed,
        make_line(0.8, -1, SPAN, 120_000, 0.2),
        DECAY,
        WAVE._replace(points=rare_count),
        outlier_count=outlier_count,
    )
    fit = dataset.fit()
    assert dataset.match_curves(fit) == [0, 1, 2]
    assert (fit.outlier_share is not None, fit.warnings) == (outlier_count > 0, ())


def test_the_result_is_the_same_on_any_workers_and_in_a_batch():
    dataset = SyntheticDataset(
        0, make_line(1, 0, SPAN, 30_000, 0.3), make_line(-1, 9, SPAN, 10_000, 0.3)
    )
    fit = dataset.fit(workers=1)
    assert dataset.fit(workers=3).params == fit.params
    x, y = np.append(dataset.x, dataset.x[:99]), np.append(dataset.y, dataset.y[:99])
    fits = fit_groups_without_warnings(x, y, np.repeat([0, 1], [40_000, 99]), "line", k=2)
    assert fits.estimates[0].tolist() == list(fit.params.values())
    assert fits.estimates[1].tolist() == list(
        fit_without_warnings(x[:99], y[:99], "line", k=2).params.values()
    )


def test_discovery_and_an_unsupported_curve():
    dataset = SyntheticDataset(
        0, make_line(1, 0, SPAN, 30_000, 0.3), make_line(-1, 9, SPAN, 200, 0.3)
    )
    assert dataset.match_curves(dataset.fit("line", k="auto")) == [1, 0]
    assert "do not support 3" in dataset.fit("line", k=3).warnings[0]


def test_nothing_usable_is_a_status():
    fits = fit_groups_without_warnings(
        np.arange(20_000.0), np.full(20_000, np.nan), np.zeros(20_000), "line"
    )
    assert "No point is usable" in fits.status[0]


def test_the_posterior_mean_at_a_bound_does_not_depend_on_the_path():
    dataset = SyntheticDataset(0, make_line(0, 0, (0, 1), 12_001, 1))
    options = {"bounds": {"slope": (0.06, 1), "intercept": (-1, 1)}, "estimate": "mean"}
    sharded = dataset.fit(**options)
    direct = fit_without_warnings(dataset.x[1:], dataset.y[1:], "line", **options)
    assert sharded.params["slope"] > 0.065
    assert sharded.params == pytest.approx(direct.params, abs=0.001)
    assert sharded.sd == pytest.approx(direct.sd, rel=0.03)


@pytest.mark.parametrize(
    ("frequency", "amplitude", "row_count"),
    [
        (0.3, 1, 50_000),
        (2 * np.pi / 5, 1, 50_000),
        (2 * np.pi / 100, 1, 50_000),
        (2.5, 0.012, 200_000),
    ],
)
def test_a_fast_wave_is_not_aliased(frequency, amplitude, row_count):
    x = np.arange(row_count, dtype=float)
    y = amplitude * np.sin(frequency * x + 1) + np.random.default_rng(0).normal(0, 0.2, row_count)
    fit = fit_without_warnings(x, y, "sine")
    assert fit.params["frequency"] == pytest.approx(frequency, abs=1 / row_count)
    assert fit.warnings == ()


@pytest.mark.parametrize("row_count", [1000, 11_000, 50_000])
def test_a_fast_pattern_warns_at_any_size(row_count):
    x = np.arange(row_count, dtype=float)
    y = np.sin(0.3 * x + 1) + np.random.default_rng(0).normal(0, 0.2, row_count)
    assert has_warning(fit_without_warnings(x, y, "line"), "run in a pattern")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("height", "width"), [(20, 3), (2.5, 10)])
def test_a_narrow_peak_between_sampled_rows_is_found(seed, height, width):
    rng, x = np.random.default_rng(seed), np.arange(100_000.0)
    center = rng.uniform(1000, 99_000)
    y = rng.normal(height * np.exp(-(((x - center) / width) ** 2) / 2))
    fit = fit_without_warnings(x, y, "peak")
    assert fit.params["center"] == pytest.approx(center, abs=width)
    assert fit.params["height"] == pytest.approx(height, abs=4 * fit.sd["height"])


@pytest.mark.parametrize("row_count", [300, 30_000])
def test_curves_can_be_ordered_by_share(row_count):
    counts = np.array([0.2, 0.4, 0.4]) * row_count + [0, 0, 5]
    lines = [make_line(1, 4 * k, SPAN, int(count), 0.1 * (k + 1)) for k, count in enumerate(counts)]
    fit = SyntheticDataset(0, *lines).fit("line", k=3, order="share")
    assert [curve(0) for curve in fit.curves] == pytest.approx([8, 4, 0], abs=0.2)
    assert [curve.noise for curve in fit.curves] == pytest.approx([0.3, 0.2, 0.1], rel=0.25)
