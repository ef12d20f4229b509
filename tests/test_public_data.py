"""Public data sets with best known fits, and NIST's certified problems."""

import numpy as np
import pytest
from datasets import (
    fit_without_warnings,
    for_each_seed,
    needs_shared,
    read_shared_json,
    read_shared_table,
)
from reference_models import build_arguments
from sklearn.metrics import adjusted_rand_score

pytestmark = needs_shared
CASES = {case["name"]: case for case in read_shared_json("cases.json")}
MODELS = {case["name"]: case for case in read_shared_json("models/cases.json") if case["k"] > 1}
NIST = read_shared_json("nist/certified.json")


def fit_case(name, **options):
    case = CASES[name]
    table = read_shared_table(case["file"])
    return table, fit_without_warnings(
        table[case["x"]], table[case["y"]], case["curves"], **options
    )


@for_each_seed
@pytest.mark.parametrize("noise", ["separate", "shared"])
@pytest.mark.parametrize("name", CASES)
def test_the_best_known_optimum_is_reached(name, noise, seed):
    _, fit = fit_case(name, noise=noise, shares="constant", outliers=False, seed=seed)
    assert fit.log_likelihood > CASES[name]["best_log_likelihood"][noise] - 0.05


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_reference_model_reaches_the_best_known_optimum(name, seed):
    arguments, options = build_arguments(MODELS[name])
    fit = fit_without_warnings(*arguments, seed=seed, **options)
    assert fit.log_likelihood > MODELS[name]["best_log_likelihood"] - 0.05


@pytest.mark.parametrize("name", ["tonedata", "NOdata", "whiteside", "penguins"])
def test_three_overlapping_lines_do_not_depend_on_the_seed(name):
    table = read_shared_table(CASES[name]["file"])
    options = {"shares": "constant", "outliers": False}
    data = table[CASES[name]["x"]], table[CASES[name]["y"]], ["line"] * 3
    fits = [
        fit_without_warnings(*data, noise="separate", seed=seed, **options) for seed in range(20)
    ]
    assert np.ptp([fit.log_likelihood for fit in fits]) < 0.05


@for_each_seed
@pytest.mark.parametrize(
    "name", [n for n, case in CASES.items() if case["default_rand_index_at_least"]]
)
def test_defaults_find_the_hidden_groups(name, seed):
    table, fit = fit_case(name, seed=seed)
    index = adjusted_rand_score(table[CASES[name]["label"]], fit.labels)
    assert index >= CASES[name]["default_rand_index_at_least"]


@for_each_seed
def test_the_kiln_has_three_different_lines(seed):
    _, fit = fit_case("kilnA", seed=seed)
    assert [curve(0.012) for curve in fit.curves] == pytest.approx([249, 412, 612], abs=5)


@pytest.mark.parametrize("start", ["start1", "start2", None])
@pytest.mark.parametrize("name", NIST)
def test_certified_problems(name, start):
    problem, table = NIST[name], read_shared_table(f"nist/{name}.csv")
    x, y = table.drop("y"), table["y"].to_numpy()
    y = np.log(y) if "log" in problem["response"] else y
    names = [f"b{index + 1}" for index in range(len(problem["certified"]))]
    start_values = dict(zip(names, problem[start], strict=True)) if problem.get(start) else None
    fit = fit_without_warnings(
        x, y, problem["formula"], start=start_values, noise="shared", outliers=False
    )
    squares = np.sum((y - fit.curves[0](x)) ** 2)
    # Some certified sums are below the rounding error of the data.
    assert squares == pytest.approx(problem["certified_rss"], rel=1e-6, abs=1e-27 * (y @ y))
    if start_values and problem["certified_rss"] > 1e-20:
        assert [fit.sd[n] for n in names] == pytest.approx(problem["certified_sd"], rel=1e-3)


def read_turbine_data():
    table = read_shared_table("wind_full.csv")
    return table[:, 0].to_numpy(), table[:, 1].to_numpy()


def test_approximate_power_curve_reaches_the_rated_power():
    speed, power = read_turbine_data()
    fit = fit_without_warnings(speed, power, ["logistic", "constant"])
    assert fit.curves[0](15) > 1750
    assert np.mean(fit.labels[(speed > 13) & (power > 1800)] == 0) > 0.9


def test_smooth_power_curve_follows_the_medians():
    fit = fit_without_warnings(*read_turbine_data(), ["smooth", "constant"])
    assert fit.curves[0]([7, 11, 15]) == pytest.approx([572, 1593, 1994], rel=0.04)
