"""The bootstrap test of the number of curves, and the replicates that it draws."""

import numpy as np
import pytest
from commands import generate_two_lines
from scipy import stats

import unbraid
from unbraid import InputError
from unbraid._api.arguments import prepare_fit
from unbraid._bootstrap.sampling import ResponseSampler, _draw_censoring_limits

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning", "error::RuntimeWarning")
PLAIN = {"noise": "shared", "shares": "constant", "outliers": False}


def test_a_second_curve_is_found_and_a_third_is_not():
    x, y, _ = generate_two_lines(count=60)
    one, two = (unbraid.bootstrap_curve_count(x, y, "line", k, 19, **PLAIN) for k in (1, 2))
    gain = [unbraid.fit(x, y, "line", k=k, **PLAIN).log_likelihood for k in (1, 2)]
    assert one.statistic == pytest.approx(2 * (gain[1] - gain[0]))
    assert (one.p_value, one.k, one.replicates) == (0.05, 1, 19)
    assert two.p_value > 0.05 and len(two.fuller.curves) == 3


def test_replicates_follow_the_distribution_of_the_statistic():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 30)
    observed = [
        unbraid.bootstrap_curve_count(x, rng.normal(x), "line", 1, 1, **PLAIN).statistic
        for _ in range(60)
    ]
    first, second = (
        unbraid.bootstrap_curve_count(x, np.sin(99 * x), "line", 1, 60, workers=count, **PLAIN)
        for count in (1, 3)
    )
    assert np.array_equal(first.null_statistics, second.null_statistics)
    assert stats.ks_2samp(observed, first.null_statistics).pvalue > 0.05


def generate_case(name, rng, count=1500):
    x = rng.uniform(0, 4, count)
    subjects, y_error = np.arange(count) // 6, rng.uniform(0.1, 1, count)
    offsets = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 0.25]], count)[subjects]
    mean = 2 + x + 20 * (subjects % 3 == 0)
    noisy = rng.normal(2 + x, 1)
    y, options = {
        "y_error": (rng.normal(mean, 2 * y_error), {"k": 2, "y_error": y_error, "noise": "shared"}),
        "counts": (rng.negative_binomial(5, 5 / (7 + x)), {"family": "negative_binomial"}),
        "trials": (rng.binomial(1 + subjects % 9, 0.2 + x / 8), {"trials": 1 + subjects % 9}),
        "censored": (noisy.clip(3, 6), {"censored": (noisy > 6) * 1 - (noisy < 3), **PLAIN}),
        "outliers": (
            np.where(subjects % 9, noisy, rng.uniform(-30, 30, count)),
            {"outliers": True},
        ),
        "subjects": (
            rng.normal(mean + offsets[:, 0] + offsets[:, 1] * x, 0.3),
            {"k": 2, "subjects": subjects, "random_effects": "slope"},
        ),
    }[name]
    return x, y, options


@pytest.mark.parametrize(
    "name", ["y_error", "counts", "trials", "censored", "outliers", "subjects"]
)
def test_a_replicate_is_fitted_like_its_source(name):
    rng = np.random.default_rng(0)
    x, y, options = generate_case(name, rng)
    fit, data = unbraid.fit(x, y, "line", **options), prepare_fit(x, y, "line", None, options)[1]
    drawn = ResponseSampler(fit, data).draw_data(rng)
    options |= {"censored": drawn.censored} if name == "censored" else {}
    refit = unbraid.fit(x, drawn.y, "line", **options)
    assert np.mean(drawn.y == y) < 0.5
    assert refit.log_likelihood == pytest.approx(fit.log_likelihood, abs=150)
    assert refit.shape_parameters == pytest.approx(fit.shape_parameters, rel=0.3)
    for key, value in fit.params.items():
        assert abs(refit.params[key] - value) < 4 * fit.sd[key]
        assert refit.sd[key] == pytest.approx(fit.sd[key], rel=0.2)


def test_drawn_censoring_limits_follow_the_true_ones():
    rng = np.random.default_rng(0)
    values, limits = rng.exponential(2, 4000), rng.uniform(0, 3, 4000)
    y = np.minimum(values, limits)
    drawn = _draw_censoring_limits(y, values > limits, rng)
    assert (drawn >= y).all()
    assert stats.kstest(drawn, stats.uniform(0, 3).cdf).statistic < 0.03


def test_weights_count_as_repeated_rows_and_ties_apply_to_the_fuller_fit():
    x, y, _ = generate_two_lines(count=30)
    weights, options = np.arange(30) % 3, PLAIN | {"tie": "slope"}
    weighted = unbraid.bootstrap_curve_count(x, y, "line", 1, 3, weights=weights, **options)
    repeated = (np.repeat(column, weights) for column in (x, y))
    expected = unbraid.bootstrap_curve_count(*repeated, "line", 1, 3, **options)
    assert weighted.null_statistics == pytest.approx(expected.null_statistics, abs=1e-3)
    assert "slope" in weighted.fuller.params


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": "auto"}, "k is 'auto'"),
        ({"replicates": 0}, "replicates is 0"),
        ({"curve": ["line", "sine"]}, "Name exactly one"),
        ({"labels": [0] * 20}, "cannot be combined with labels"),
        ({"shares": [1]}, "list of shares"),
        ({"weights": [1.5] * 20}, "weights must be integers"),
        ({"replicate": 9}, "has no option 'replicate'"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    x, y, _ = generate_two_lines(count=20)
    with pytest.raises(InputError, match=message):
        unbraid.bootstrap_curve_count(x, y, **{"curve": "line", "k": 1} | options)


def test_the_command_reports_the_test_beside_the_fit(run):
    table = generate_two_lines(count=40).drop("kind")
    table.write_csv("data.csv")
    expected = unbraid.bootstrap_curve_count(*table, "line", 1, 9, seed=3)
    record = run("fit data.csv --curve line --bootstrap 9 --seed 3 --json").json()
    assert record["bootstrap"]["statistic"] == pytest.approx(expected.statistic)
    assert (record["bootstrap"]["p_value"], len(record["curves"])) == (0.1, 1)
    assert "2 curves against 3" in run("fit data.csv --curve line -k 2 --bootstrap 3").out
    assert "1 curve against 2" in run("fit data.csv --curve line --tie slope --bootstrap 3").out
    assert "--test" in run("fit data.csv --curve line --bootstrap 9 --test data.csv", status=2).err
