"""One curve at a time, beside curve_fit, lmfit and scikit-learn's Ridge."""

import json
from contextlib import suppress

import common
import numpy as np
import polars as pl
from common import (
    format_duration,
    format_ratio,
    get_shared_path,
    import_peer,
    print_table,
    skip_if_missing,
    time_alternately,
    time_call,
    time_warm_calls,
)

import unbraid
from unbraid import Curve, Model
from unbraid._formula.expression import evaluate_expression
from unbraid._formula.parse import parse_formula

LEAST_SQUARES = {"noise": "shared", "outliers": False}
POINTS = 50
# The peers get plain numpy functions, as their users would write them.
BATCHES = {
    Model(
        Curve("a*exp(-b*x) + c", "", (0, 10), {"a": (2, 6), "b": (0.2, 1), "c": (-1, 1)}), 0.1
    ): lambda x, a, b, c: a * np.exp(-b * x) + c,
    Model(
        Curve("a*exp(-((x - b)/c)**2)", "", (0, 10), {"a": (2, 6), "b": (3, 7), "c": (1, 2)}), 0.1
    ): lambda x, a, b, c: a * np.exp(-(((x - b) / c) ** 2)),
}


def fit_with_curve_fit(function, x, y, start):
    with suppress(RuntimeError):
        return import_peer("scipy.optimize").curve_fit(function, x, y, start)[0]
    return start


def fit_with_lmfit(function, x, y, start):
    lmfit = import_peer("lmfit")
    params = lmfit.create_params(**{f"p{index}": value for index, value in enumerate(start)})
    with suppress(ValueError):
        found = lmfit.minimize(lambda p: function(x, *p.valuesdict().values()) - y, params)
        return list(found.params.valuesdict().values())
    return start


def measure_batch(model, function, groups):
    simulation, formula = unbraid.simulate(model, groups, POINTS), model.curves[0].formula
    x, y = simulation.x.reshape(groups, -1), simulation.y.reshape(groups, -1)
    near, points = 1.1 * simulation.truth.values, (simulation.x, simulation.y, simulation.groups)

    def batch(**options):
        return unbraid.fit_groups(*points, formula, workers=1, **options).estimates

    def loop(method, starts):
        return list(map(method, [function] * groups, x, y, starts, strict=True))

    functions = {
        "unbraid, no starts, least squares": lambda: batch(**LEAST_SQUARES),
        "unbraid, no starts, default options": batch,
        "curve_fit, good starts": lambda: loop(fit_with_curve_fit, near),
    }
    results = time_alternately(functions)
    for label, method, starts in (
        ("curve_fit, no starts", fit_with_curve_fit, np.ones_like(near)),
        ("lmfit, good starts", fit_with_lmfit, near),
    ):
        with skip_if_missing(label):
            method(function, x[0], y[0], starts[0])
            results[label] = time_call(loop, method, starts)
    sums = {
        label: np.sum((function(x, *np.transpose(found)[:, :, None]) - y) ** 2, axis=1)
        for label, (found, _) in results.items()
    }
    min_rss, baseline = np.nanmin(list(sums.values()), axis=0), results["curve_fit, good starts"][1]
    return [
        [
            f"`{formula}`",
            label,
            f"{np.mean(sums[label] <= 1.0001 * min_rss):.1%}",
            format_duration(seconds),
            format_ratio(baseline / seconds),
        ]
        for label, (_, seconds) in results.items()
    ]


def read_nist():
    problems = json.loads(get_shared_path("data/nist/certified.json").read_text())
    for problem in problems.values():
        table = pl.read_csv(get_shared_path(f"data/nist/{problem['file']}"), infer_schema=False)
        columns = {name: table[name].cast(float).to_numpy() for name in table.columns}
        y = columns.pop("y")
        problem["x"], problem["y"] = columns, y if problem["response"] == "y" else np.log(y)
        problem["names"] = [f"b{index + 1}" for index in range(len(problem["certified"]))]
    return list(problems.values())


def solve_nist_with_unbraid(problem, start):
    start_values = dict(zip(problem["names"], problem[start], strict=True)) if start else None
    x, y = problem["x"], problem["y"]
    fit = unbraid.fit(x, y, problem["formula"], start=start_values, workers=1, **LEAST_SQUARES)
    return fit.curves[0](x)


def make_nist_solver(method):
    def fitted_values(problem, start):
        expression, names = parse_formula(problem["formula"]).expression, problem["names"]

        def function(_, *values):
            return evaluate_expression(
                expression, problem["x"] | dict(zip(names, values, strict=True))
            )

        first = problem[start] if start else np.ones(len(names))
        return function(None, *method(function, None, problem["y"], first))

    return fitted_values


def format_nist_cell(solve, problems, start):
    solve(problems[0], start)
    values, seconds = time_call(list, (solve(problem, start) for problem in problems))
    solved = 0
    for problem, fitted in zip(problems, values, strict=True):
        y = problem["y"]
        rounding = 1e-24 * (y @ y)  # some certified sums are 0, or as good as 0
        solved += np.sum((fitted - y) ** 2) <= problem["certified_rss"] * (1 + 1e-6) + rounding
    return f"{solved} of {len(problems)}, {format_duration(seconds)}"


def print_nist_table(max_count):
    problems = read_nist()
    nonlinear = [problem for problem in problems if problem["kind"] == "nonlinear"][:max_count]
    polynomials = [problem for problem in problems if problem["kind"] == "linear"][:max_count]
    columns = (nonlinear, "start1"), (nonlinear, "start2"), (nonlinear, None), (polynomials, None)
    rows = []
    for label, solve in (
        ("unbraid", solve_nist_with_unbraid),
        ("curve_fit", make_nist_solver(fit_with_curve_fit)),
        ("lmfit", make_nist_solver(fit_with_lmfit)),
    ):
        with skip_if_missing(label):
            rows.append([label, *(format_nist_cell(solve, *column) for column in columns)])
    header = ["Method", "Far start", "Near start", "No start", "Polynomials"]
    print_table("NIST problems solved to 1e-6 of the certified sum, and total time", header, rows)


def run_ridge_loop(train, val, test, degree, lams):
    ridge = import_peer("sklearn.linear_model").Ridge
    train, val, test = (
        (np.vander(xs, degree + 1, increasing=True)[:, 1:], np.asarray(ys))
        for xs, ys in (train, val, test)
    )

    def error(lam, training, held_out):
        return np.mean((ridge(lam).fit(*training).predict(held_out[0]) - held_out[1]) ** 2)

    errors = [error(lam, train, val) for lam in lams]
    best = lams[np.argmin(errors)]
    return best, errors, error(best, map(np.concatenate, zip(train, val, strict=True)), test)


def print_ridge_table():
    task = (
        *(unbraid.make_wave(200, seed) for seed in range(3)),
        9,
        np.logspace(-6, 3, 10).tolist(),
    )
    results = {"unbraid.choose_lambda": time_warm_calls(unbraid.choose_lambda, *task)}
    with skip_if_missing("Ridge"):
        results["A loop over Ridge"] = time_warm_calls(run_ridge_loop, *task)
    baseline = list(results.values())[-1][1]
    rows = [
        [
            label,
            f"{best:g}",
            f"{test_error:.10f}",
            format_duration(seconds),
            format_ratio(baseline / seconds),
        ]
        for label, ((best, _, test_error), seconds) in results.items()
    ]
    header = ["Method", "Chosen λ", "Test error", "Time", "Speed-up"]
    print_table("Ridge: 200 points, degree 9, 10 values of λ", header, rows)


def main(argv):
    quick = common.build_parser(__doc__).parse_args(argv).quick
    groups = 10 if quick else 2000
    rows = [row for batch in BATCHES.items() for row in measure_batch(*batch, groups)]
    header = ["Formula", "Method", "At the least sum of squares", "Time", "Speed-up"]
    print_table(f"{groups:,} fits of {POINTS} points", header, rows)
    with skip_if_missing("NIST's problems"):
        print_nist_table(2 if quick else None)
    print_ridge_table()


if __name__ == "__main__":
    common.run_benchmark(main)
