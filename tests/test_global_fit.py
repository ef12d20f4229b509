"""Global fits, against dense solutions of the same problems."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from datasets import needs_shared, read_shared_json, read_shared_table
from scipy import optimize, stats

import unbraid
from unbraid import InputError
from unbraid._global_fit import problem, request
from unbraid._streaming import batch

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.FitWarning", "error::RuntimeWarning")
DECAY = "a*exp(-x/tau) + c"
LEAST_SQUARES = {"noise": "shared", "outliers": False}


def generate_decays(group_count=6, row_count=12, seed=0):
    """Return x, the true mean, the groups, and a generator."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(group_count).repeat(row_count))
    x = rng.uniform(0, 6, len(groups))
    return x, (20 + 40 * groups / group_count) * np.exp(-x / 2) + 5, groups, rng


def evaluate_decays(values, x, groups):
    """``values`` are tau, c, and each group's a."""
    return values[2:][groups] * np.exp(-x / values[0]) + values[1]


def pack_decays(fits, table):
    return np.r_[table[0, 1:], table[np.argsort(fits.groups), 0]]


def solve_dense(residuals, start):
    """Return the estimates, their covariance and the residual sum of squares."""
    solution = optimize.least_squares(residuals, start, "3-point", ftol=1e-14, xtol=1e-14)
    rss, (row_count, size) = 2 * solution.cost, solution.jac.shape
    return solution.x, np.linalg.inv(solution.jac.T @ solution.jac) * rss / (row_count - size), rss


def test_least_squares_matches_the_dense_solution():
    x, mean, groups, rng = generate_decays()
    y = rng.normal(mean, 2)
    fits = unbraid.fit_groups(x, y, groups, DECAY, shared_params=["tau", "c"], **LEAST_SQUARES)

    def compute_residuals(values):
        return y - evaluate_decays(values, x, groups)

    values, covariance, rss = solve_dense(compute_residuals, np.r_[2, 5, [40] * 6])
    assert pack_decays(fits, fits.estimates) == pytest.approx(values, rel=1e-4)
    assert pack_decays(fits, fits.sd) == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-3)
    assert fits.log_likelihood.sum() == pytest.approx(-36 * np.log(2 * np.pi * np.e * rss / 72))
    assert fits.total_free_parameters == 9
    assert fits.noise == pytest.approx(np.sqrt(rss / 72))
    assert fits.shared.params["tau"].value == fits.estimates[3, 1]

    index, fit = fits.groups.index(4), pickle.loads(pickle.dumps(fits))[4]
    assert fit.covariance == pytest.approx(covariance[np.ix_([6, 0, 1], [6, 0, 1])], rel=2e-3)
    assert fit.residuals == pytest.approx(compute_residuals(values)[groups == 4], abs=1e-3)
    gradient = np.r_[values[6], 0, 0, 0, 0, 0, values[0], 0]
    area_sd = np.sqrt(gradient @ covariance @ gradient)
    assert fits.derive_quantity("a*tau").sd[index] == pytest.approx(area_sd, rel=1e-3)
    assert fit.derive_quantity("a*tau").sd == pytest.approx(area_sd, rel=1e-3)
    assert fit.curves[0].measurement_noise.variance_factor == pytest.approx(72 / 64)

    separate = unbraid.fit_groups(x, y, groups, DECAY, **LEAST_SQUARES)
    statistic = (rss - separate.rss.sum()) / 10 / (separate.rss.sum() / 54)
    comparison = unbraid.compare_fits(fits, separate)
    assert comparison.degrees_of_freedom == (10, 54)
    assert comparison.p_value == pytest.approx(stats.f.sf(statistic, 10, 54), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_partial_curves_get_profile_intervals(seed):
    """No group alone covers both plateaus."""
    rng, groups = np.random.default_rng(seed), np.arange(4).repeat(6)
    x = np.tile(np.geomspace(0.1, 3, 6), 4)

    def evaluate(values):
        return values[0] + (values[1] - values[0]) / (1 + (values[3:][groups] / x) ** values[2])

    truth = np.array([5, 100, 1.3, 0.08, 0.3, 2, 9])
    y = rng.normal(evaluate(truth), 2.5)
    shared = ["bottom", "top", "hill_slope"]
    fits = unbraid.fit_groups(x, y, groups, "hill", shared_params=shared, **LEAST_SQUARES)
    values, _, rss = solve_dense(lambda values: y - evaluate(values), truth)
    assert fits.rss.sum() == pytest.approx(rss, rel=1e-6)

    def compute_t(index, value):
        def compute_residuals(others):
            return y - evaluate(np.insert(others, index, value))

        return np.sqrt((solve_dense(compute_residuals, np.delete(values, index))[2] / rss - 1) * 17)

    for index, cell in (1, (0, 1)), (2, (0, 3)), (3, (0, 2)), (6, (3, 2)):
        for limits in fits.low, fits.high:
            assert compute_t(index, limits[cell]) == pytest.approx(stats.t.ppf(0.975, 17), rel=0.08)


def compute_gaussian_densities(y, mean, log_scales, groups):
    return stats.norm.logpdf(y, mean, np.exp(log_scales[groups]))


def compute_gamma_densities(y, mean, log_shape, _):
    return stats.gamma.logpdf(y, np.exp(log_shape), scale=mean / np.exp(log_shape))


@pytest.mark.parametrize(
    ("options", "draw", "compute_densities", "nuisance_count"),
    [
        ({}, lambda rng, m, g: rng.poisson(m), lambda y, m, *_: stats.poisson.logpmf(y, m), 0),
        ({"family": "gamma"}, lambda rng, m, g: rng.gamma(90, m / 90), compute_gamma_densities, 1),
        ({}, lambda rng, m, g: rng.normal(m, 0.05 * 3.0**g), compute_gaussian_densities, 4),
    ],
    ids=["counts", "gamma", "unequal scales"],
)
def test_likelihood_matches_the_dense_maximum(options, draw, compute_densities, nuisance_count):
    x, mean, groups, rng = generate_decays(4, 30)
    y = draw(rng, mean, groups)
    fits = unbraid.fit_groups(x, y, groups, DECAY, shared_params=["tau", "c"], **options)

    def compute_loss(values):
        return -compute_densities(
            y, evaluate_decays(values[:6], x, groups), values[6:], groups
        ).sum()

    with np.errstate(all="ignore"):
        dense = optimize.minimize(compute_loss, np.r_[2, 5, 20, 30, 40, 50, [1] * nuisance_count])
    assert fits.log_likelihood.sum() == pytest.approx(-dense.fun, abs=1e-3)
    assert fits.total_free_parameters == 6 + nuisance_count
    errors = (pack_decays(fits, fits.estimates) - dense.x[:6]) / pack_decays(fits, fits.sd)
    assert abs(errors).max() < 0.02


@pytest.mark.parametrize("max_search_rows", [12, 6])
def test_y_error_is_rescaled_by_one_factor(max_search_rows, monkeypatch):
    monkeypatch.setattr(problem, "_MAX_SEARCH_ROWS", max_search_rows)
    x, mean, groups, rng = generate_decays()
    y_error = rng.uniform(0.5, 1, len(x)) * (1 + groups)
    y = rng.normal(mean, 0.3 * y_error)
    options = {"shared_params": ["tau", "c"], "y_error": y_error, **LEAST_SQUARES}
    fits = unbraid.fit_groups(x, y, groups, DECAY, **options)
    values, covariance, _ = solve_dense(
        lambda values: (y - evaluate_decays(values, x, groups)) / y_error, np.r_[2, 5, [40] * 6]
    )
    assert pack_decays(fits, fits.estimates) == pytest.approx(values, rel=1e-4)
    assert pack_decays(fits, fits.sd) == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-3)


def test_errors_in_x_give_the_effective_variance_solution():
    rng, groups = np.random.default_rng(0), np.arange(3).repeat(15)
    true_x = rng.uniform(0, 5, 45)
    x, y = rng.normal(true_x, 0.4), rng.normal(2 * true_x + groups, 0.3)
    options = {"x_error": 0.4, "y_error": 0.3, "outliers": False, "shared_params": "slope"}
    fits = unbraid.fit_groups(x, y, groups, "line", **options)
    values = solve_dense(
        lambda v: (y - v[0] * x - v[1:][groups]) / np.hypot(0.3, 0.4 * v[0]), [2, 0, 1, 2]
    )[0]
    assert fits.estimates[0, 0] == pytest.approx(values[0], abs=0.02 * fits.sd[0, 0])


def test_a_mixture_matches_the_dense_maximum():
    rng, groups = np.random.default_rng(0), np.arange(3).repeat(60)
    x, is_rising = rng.uniform(0, 10, 180), rng.random(180) < 0.4
    y = rng.normal(np.where(is_rising, 2 * x - 6 + 4 * groups, 8 - x - 3 * groups), 1.5)
    options = {"k": 2, "shares": "equal", "shared_params": "slope", **LEAST_SQUARES}
    fits = unbraid.fit_groups(x, y, groups, "line", **options)

    def compute_loss(values):
        means = values[:2, None] * x + values[3:].reshape(2, 3)[:, groups]
        return -np.log(stats.norm.pdf(y, means, values[2]).mean(axis=0)).sum()

    dense = optimize.minimize(compute_loss, [2, -1, 1.5, -6, -2, 2, 8, 5, 2])
    assert fits.log_likelihood.sum() == pytest.approx(-dense.fun, abs=1e-3)
    assert fits.shared_params == ("line1.slope", "line2.slope")
    steps = np.eye(9) * 1e-3
    differences = [
        [
            sum(s * t * compute_loss(dense.x + s * a + t * b) for s in (1, -1) for t in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    sd = np.sqrt(np.diag(np.linalg.inv(np.array(differences) / 4e-6))[:2] * 180 / 172)
    assert sorted(fits.sd[0, [0, 2]]) == pytest.approx(sorted(sd), rel=0.03)


def test_proportional_noise_is_found_in_groups_too_small_to_show_it():
    x, mean, groups, rng = generate_decays(40, 4)
    fits = unbraid.fit_groups(
        x, rng.normal(mean, 0.05 * mean), groups, DECAY, shared_params=["tau", "c"]
    )
    assert fits.shared.noise_model == "proportional"
    fits = unbraid.fit_groups(x, rng.normal(mean, 1), groups, DECAY, shared_params=["tau", "c"])
    assert fits.shared.noise_model == "shared"


def test_no_group_can_be_fitted_alone():
    x, mean, groups, rng = generate_decays(30, 2)
    y = rng.normal(mean, 0.1)
    fits = unbraid.fit_groups(x, y, groups, DECAY, shared_params=["tau", "c"])
    start = np.r_[2, 5, 20 + 40 * np.arange(30) / 30]
    rss = solve_dense(lambda values: y - evaluate_decays(values, x, groups), start)[2]
    assert fits.rss.sum() == pytest.approx(rss, rel=1e-5)


def test_failed_groups_take_no_part():
    x, mean, groups, rng = generate_decays()
    y = np.where(groups == 2, np.nan, rng.normal(mean, 1))
    y[np.flatnonzero(groups == 3)[1:]] = np.nan
    fits = unbraid.fit_groups(x, y, groups, DECAY, shared_params="tau")
    kept = ~np.isin(groups, (2, 3))
    expected = unbraid.fit_groups(x[kept], y[kept], groups[kept], DECAY, shared_params="tau")
    assert fits.estimates[fits.is_fitted] == pytest.approx(expected.estimates, rel=1e-4)
    assert fits.sd[fits.is_fitted] == pytest.approx(expected.sd, rel=1e-3)
    assert "1, for 2 parameters" in fits.status[fits.groups.index(3)]
    assert np.isnan(fits.probability[~kept]).all()
    nothing = unbraid.fit_groups(x, y * np.nan, groups, DECAY, shared_params="tau")
    assert nothing.shared is None and "0 fitted" in nothing.summary()


def test_undetermined_and_bounded_parameters_are_reported():
    x, mean, groups, rng = generate_decays()
    y = rng.normal(mean, 1)
    fits = unbraid.fit_groups(x, y, groups, "a*b*exp(-x/2) + c", shared_params=["b", "c"])
    assert np.isinf(fits.sd[:, :2]).all() and np.isfinite(fits.sd[:, 2]).all()
    fits = unbraid.fit_groups(x, y, groups, DECAY, shared_params="tau", bounds={"tau": (2.5, 9)})
    assert fits.estimates[0, 1] == fits.low[0, 1] == 2.5
    assert "bound of tau" in " ".join(fits.warnings[0])


def test_each_group_keeps_its_own_origin():
    x, mean, groups, rng = generate_decays()
    y = rng.normal(mean, 1)
    near, far = (
        unbraid.fit_groups(x + shift, y, groups, DECAY, shared_params="tau", **LEAST_SQUARES)
        for shift in (0, 1e9 + 1e5 * groups)
    )
    assert far.estimates[:, 1:] == pytest.approx(near.estimates[:, 1:], rel=1e-4)
    line = unbraid.fit_groups(
        x + 2000, y, groups, "line", shared_params="intercept", **LEAST_SQUARES
    )
    design = np.column_stack([np.ones(len(x)), np.eye(6)[groups] * (x + 2000)[:, None]])
    assert line.estimates[0, 1] == pytest.approx(np.linalg.lstsq(design, y)[0][0], rel=1e-4)


def test_a_callback_agrees_with_its_formula():
    def decay(x, a=10.0, tau=1.0):
        return np.array([a * math.exp(-value / tau) + 5 for value in x])

    x, mean, groups, rng = generate_decays(2, 8)
    y = rng.normal(mean, 1)
    called, typed = (
        unbraid.fit_groups(x, y, groups, curve, shared_params="tau", **LEAST_SQUARES)
        for curve in (decay, "a*exp(-x/tau) + 5")
    )
    assert called.estimates == pytest.approx(typed.estimates, rel=1e-3)
    assert called.high == pytest.approx(typed.high, rel=1e-3)


def test_sampled_search_and_chunks_reach_the_optimum_on_any_worker_count(monkeypatch):
    monkeypatch.setattr(problem, "_CHUNK_ROWS", 200)
    x, mean, groups, rng = generate_decays(150, 6)
    y = rng.normal(mean, 1)
    first, second = (
        unbraid.fit_groups(
            x, y, groups, "line", shared_params="slope", workers=count, **LEAST_SQUARES
        )
        for count in (1, 3)
    )
    assert np.array_equal(first.estimates, second.estimates)
    expected = np.linalg.lstsq(np.column_stack([x, np.eye(150)[groups]]), y)[0][0]
    assert first.estimates[:, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared_params": ["tua"]}, "'tua', which is not a parameter"),
        ({"shared_params": [1]}, "must be a list of names"),
        ({"fix": {"slope": 1}}, "both shared_params and fix"),
        ({"k": "auto"}, "shared_params cannot be combined with k='auto'"),
        ({"estimate": "mean"}, "shared_params cannot be combined with estimate='mean'"),
        ({"executor": ThreadPoolExecutor()}, "shared_params cannot be combined with executor"),
        ({}, "limited to 5 groups, but there are 6"),
    ],
)
def test_unsupported_requests_are_rejected(options, message, monkeypatch):
    monkeypatch.setattr(request, "MAX_GLOBAL_GROUPS", 5)
    x, mean, groups, _ = generate_decays()
    with pytest.raises(InputError, match=message):
        unbraid.fit_groups(x, mean, groups, "line", **{"shared_params": "slope"} | options)


def test_the_command_fits_all_groups_together_and_saves_them(run, monkeypatch):
    x, mean, groups, rng = generate_decays(55, 5)
    y = rng.normal(mean, 1)
    pl.DataFrame({"group_id": groups, "x": x, "y": y}).write_csv("data.csv")
    expected = unbraid.fit_groups(x, y, groups, DECAY, shared_params=["tau", "c"])
    command = f"fit data.csv --curve '{DECAY}' --shared-param tau,c"
    record = run(f"{command} --json --details details.csv --save fits.json").json()
    assert record["shared_params"]["tau"]["high"] == pytest.approx(expected.high[0, 1])
    details = pl.read_csv("details.csv")
    assert details["sd"].to_numpy() == pytest.approx(expected.sd.ravel())
    run("predict fits.json data.csv -o predicted.csv")
    assert "Shared by all groups" in run(command).out
    monkeypatch.setattr(batch, "connect_cluster", lambda _: pytest.fail("It tried to connect."))
    assert "--shared-param" in run(f"{command} --scheduler unused", status=2).err
    pl.DataFrame({"x": x, "y": y}).write_csv("single.csv")
    assert "--group" in run("fit single.csv --curve line --shared-param slope", status=2).err


@needs_shared
def test_the_dnase_runs_match_r():
    case = next(c for c in read_shared_json("models/cases.json") if c["name"] == "dnase_global")
    table = read_shared_table("models/dnase.csv")
    arguments = {"conc": table["conc"]}, table["density"], table["run"], case["mean"]
    fits = unbraid.fit_groups(*arguments, shared_params=case["shared_parameters"], noise="shared")
    assert fits.log_likelihood.sum() == pytest.approx(case["best_log_likelihood"], abs=1e-4)
    values, errors = (
        np.array(
            [
                [(own | case[key]["shared"])[n] for n in fits.names]
                for own in case[key]["components"]
            ]
        )
        for key in ("parameters", "standard_errors")
    )
    assert abs((fits.estimates - values) / errors).max() < 0.005
    assert fits.sd == pytest.approx(errors, rel=0.005)
