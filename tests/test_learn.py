from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unbraid import Curve, FitWarning, InputError, Model, learn, simulate
from unbraid._simulation.contest import CONTEST

pytestmark = pytest.mark.filterwarnings("error")
FORMULAS = [curve.formula for curve in CONTEST.curves]
TRUE_RANGES = np.array([curve.x_range for curve in CONTEST.curves])


def learn_from_simulation(simulation, curves=FORMULAS):
    return learn(simulation.x, simulation.y, simulation.groups, simulation.truth, curves)


def get_x_ranges(model):
    return np.array([curve.x_range for curve in model.curves])


def learn_two_lines(x=None, noise=0.1, share=0.5, seed=0):
    """60 groups on a*x and b - x. Noise is a function of (x, curve, group), share of (x, group)."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(60), 100)
    x = rng.uniform(0, 10, len(group)) if x is None else x(rng, len(group))
    is_second_curve = rng.random(len(x)) < (share(x, group) if callable(share) else share)
    a, b = rng.uniform(1, 2, 60), rng.uniform(5, 9, 60)
    y = np.where(is_second_curve, b[group] - x, a[group] * x)
    y += rng.normal(0, noise(x, is_second_curve, group) if callable(noise) else noise, len(x))
    return x, learn(x, y, group, {"a": a, "b": b}, ["a*x", "b - x"])


@pytest.mark.parametrize(("row_count", "noise"), [(400, 0.12), (60, 0.12), (400, 0.5)])
def test_contest_is_recovered(row_count, noise, tmp_path):
    simulation = simulate(replace(CONTEST, noise=noise), 200, row_count)
    model = learn_from_simulation(simulation)
    assert model.noise == pytest.approx(noise, rel=0.02)
    assert (model.shares, model.estimate, model.margin) == ("equal", "mean", 0.1)
    assert model.outliers == "auto"
    np.testing.assert_allclose(get_x_ranges(model), TRUE_RANGES, atol=0.03)
    for name, true_values in zip(model.names, simulation.truth.values.T, strict=True):
        (low, high), true_bounds = (
            model.get_parameter_settings("bounds")[name],
            CONTEST.get_parameter_settings("bounds")[name],
        )
        assert low <= true_values.min() and true_values.max() <= high
        assert (low, high) == pytest.approx(true_bounds, abs=0.04 * np.ptp(true_bounds))
    model.save(tmp_path / "model.toml")
    assert Model.load(tmp_path / "model.toml") == model


def test_widths_are_unbiased():
    true_model = Model(Curve("a*x", x_range=(1, 2), bounds={"a": (1, 2)}), noise=0.01)
    models = [
        learn_from_simulation(simulate(true_model, 20, 2, seed=seed), "a*x") for seed in range(150)
    ]
    assert np.mean(
        [np.ptp(m.get_parameter_settings("bounds")["a"]) for m in models]
    ) == pytest.approx(1, abs=0.02)
    assert np.mean([np.ptp(get_x_ranges(m)) for m in models]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("outlier_count", "outliers"), [(1, "auto"), (4000, True)])
def test_outliers_change_neither_ranges_nor_noise(outlier_count, outliers):
    simulation, rng = simulate(CONTEST, 100), np.random.default_rng(0)
    rows = rng.choice(len(simulation.y), outlier_count, replace=False)
    simulation.x[rows], simulation.y[rows] = (
        rng.uniform(-8, 20, outlier_count),
        rng.uniform(-10, 30, outlier_count),
    )
    simulation.x[rows[0]], simulation.y[rows[0]] = 500, 1e9
    model = learn_from_simulation(simulation)
    np.testing.assert_allclose(get_x_ranges(model), TRUE_RANGES, atol=0.02)
    assert (model.noise, model.outliers) == (pytest.approx(0.12, rel=0.02), outliers)


def test_x_range_is_recovered_where_curves_overlap():
    curves = [
        Curve("a", x_range=(0, 10), bounds={"a": (0, 1)}),
        Curve("b", x_range=(4, 6), bounds={"b": (0, 1)}),
    ]
    model = learn_from_simulation(simulate(Model(curves, 0.5, [0.8, 0.2]), 200, 200), ["a", "b"])
    np.testing.assert_allclose(get_x_ranges(model), [(0, 10), (4, 6)], atol=0.03)
    assert model.shares == pytest.approx((0.8, 0.2), abs=0.01)


@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        (0.1, pytest.approx(0.1, rel=0.03)),
        (0.0, "shared"),
        (lambda x, curve, group: 0.1 + 0.1 * curve, "separate"),
        (lambda x, curve, group: 0.05 + 0.03 * x, "varying"),
        (lambda x, curve, group: 0.05 + 0.005 * group, "shared"),
    ],
)
def test_variance_model_is_recovered(noise, expected):
    _, model = learn_two_lines(noise=noise)
    assert (model.noise, model.outliers) == (expected, "auto")


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (0.5, "equal"),
        (0.03, pytest.approx((0.97, 0.03), abs=0.01)),
        (lambda x, group: 0.2 + group / 100, "constant"),
        (lambda x, group: x / 10, "varying"),
    ],
)
def test_weight_model_is_recovered(share, expected):
    _, model = learn_two_lines(share=share)
    assert model.shares == expected
    assert model.noise == pytest.approx(0.1, rel=0.03)
    np.testing.assert_allclose(get_x_ranges(model), [(0, 10), (0, 10)], atol=0.5)


@pytest.mark.parametrize(
    "x", [lambda rng, n: rng.lognormal(0, 0.7, n), lambda rng, n: rng.integers(1, 6, n)]
)
def test_x_range_covers_nonuniform_x(x):
    x, model = learn_two_lines(x)
    assert model.shares == "equal"
    for low, high in get_x_ranges(model):
        assert np.mean((low <= x) & (x <= high)) > 0.998


def test_large_noise_is_not_classified_as_outliers():
    true_model = Model(
        [Curve(f"{a}*x", x_range=(0, 10), bounds={a: (-1, 1)}) for a in "ab"], noise=6
    )
    model = learn_from_simulation(simulate(true_model, 200, 100), true_model)
    assert (model.noise, model.outliers) == (pytest.approx(6, rel=0.02), "auto")


def test_noiseless_curve_with_noisy_curve_selects_separate_noise():
    curves = [
        Curve("a*x", x_range=(1, 9), bounds={"a": (1, 2)}),
        Curve("b", x_range=(0, 5), fix={"b": 0}),
    ]
    simulation = simulate(Model(curves, 0.1, [0.3, 0.7]), 50, 100)
    simulation.y[simulation.labels == 1] = 0
    model = learn_from_simulation(simulation, ["a*x", "b"])
    assert (model.noise, model.shares) == ("separate", (0.3, 0.7))


def test_learned_model_is_invariant_to_units():
    true_model = Model(
        Curve("a*(x - 1.7e9)", x_range=(1.7e9, 1.7e9 + 60), bounds={"a": (1e-14, 2e-14)})
    )
    model = learn_from_simulation(simulate(replace(true_model, noise=1e-14), 100, 50), true_model)
    assert model.noise / 1e-14 == pytest.approx(1, rel=0.03)
    np.testing.assert_allclose(get_x_ranges(model), get_x_ranges(true_model), atol=0.1, rtol=0)


def test_fixed_and_tied_parameters_and_named_variables():
    curves = [
        Curve("a*t + b*u", x_range=(0, 1), bounds={"a": (1, 2)}, fix={"b": 3}),
        Curve("a - t", x_range=(0, 1)),
    ]
    true_model = Model(curves, 0.05, tie="a", variables=["t", "u"])
    model = learn_from_simulation(simulate(true_model, 50, 40), true_model)
    assert (model.get_parameter_settings("fix"), list(model.get_parameter_settings("bounds"))) == (
        {"b": 3},
        ["a"],
    )


def test_data_frames_with_text_groups_in_any_order():
    simulation = simulate(CONTEST, 30, 60)
    points = pd.DataFrame(simulation.columns()).sample(frac=1, random_state=0)
    truth = pd.DataFrame(simulation.truth.columns()).iloc[::-1, ::-1]
    assert learn(
        points, points.y, points.group_id.astype(str), truth, FORMULAS
    ) == learn_from_simulation(simulation)


def test_builtin_curves_use_parameter_names_of_the_table():
    model = learn_from_simulation(simulate(CONTEST, 30, 60), ["exp", "log", "sine", "line"])
    assert [(c.name, c.formula) for c in model.curves] == [
        (c.name, c.formula) for c in CONTEST.curves
    ]


def test_lack_of_fit_few_groups_and_dropped_rows_warn():
    simulation = simulate(CONTEST, 30)
    with pytest.warns(FitWarning, match="pattern"):
        learn_from_simulation(
            simulation, [*FORMULAS[:2], "c_0*cos(c_1*x + c_2) + c_3", FORMULAS[3]]
        )
    with pytest.warns(FitWarning, match="5 groups are rough"):
        learn_from_simulation(simulate(CONTEST, 5))
    simulation.y[:3] = np.nan
    with pytest.warns(FitWarning, match="Dropped 3 of"):
        learn_from_simulation(simulation)


def test_invalid_input_raises():
    simulation = simulate(CONTEST, 30, 60)
    for changed, curves, message in [
        (simulation, ["q*x"], "no column of numbers for 'q'"),
        (
            simulation,
            [*FORMULAS, "log(-100 - x)"],
            "Fewer than 2 training points lie on curve 'curve5'",
        ),
        (replace(simulation, groups=simulation.groups + 1), FORMULAS, "no row for group '30'"),
        (replace(simulation, groups=simulation.groups[1:]), FORMULAS, "one value per row"),
        (replace(simulation, y=simulation.y * np.nan), FORMULAS, "No training point"),
        (simulation, ["log(-100 - x) + a_0"], "curves miss 100%"),
        (simulate(CONTEST, 1), FORMULAS, "two or more groups"),
    ]:
        with pytest.raises(InputError, match=message):
            learn_from_simulation(changed, curves)


GROWTH_CURVES = [
    Curve("a*exp(0.3*x)", x_range=(0, 10), bounds={"a": (2, 4)}),
    Curve("b*log(x - 3)", x_range=(5, 9), bounds={"b": (1, 2)}),
]


@pytest.mark.parametrize(
    ("family", "noise", "expected_noise"),
    [
        ("poisson", "auto", "auto"),
        ("negative_binomial", "shared", "shared"),
        ("gamma", "shared", "shared"),
        ("student_t", 0.4, pytest.approx(0.4, rel=0.1)),
        ("gaussian", "proportional", "proportional"),
    ],
)
def test_family_is_chosen_from_the_data(family, noise, expected_noise):
    parameters = {"scale": 0.3} if noise in ("shared", "proportional") else {}
    true_model = Model(GROWTH_CURVES, noise, family=family)
    model = learn_from_simulation(
        simulate(true_model, 40, 100, noise_parameters=parameters),
        replace(true_model, family="auto"),
    )
    assert (model.family, model.noise, model.shares) == (family, expected_noise, "equal")
    np.testing.assert_allclose(get_x_ranges(model), get_x_ranges(true_model), atol=0.1)


def test_named_family_and_trials_are_honoured():
    true_model = Model(Curve("1/(1 + exp(a - x))", x_range=(0, 8), bounds={"a": (3, 5)}))
    data = simulate(true_model, 30, 40, trials=10)
    arguments = data.x, data.y, data.groups, data.truth, true_model
    assert learn(*arguments, trials=data.trials).family == "binomial"
    with pytest.raises(InputError, match="family='gamma' cannot be combined with trials"):
        learn(*arguments, family="gamma", trials=10)
    data = simulate(replace(true_model, noise=0.05), 30, 40)
    model = learn(data.x, data.y, data.groups, data.truth, true_model, family="student_t")
    assert model.family == "student_t"
