"""Discovery with no curves given: accuracy, and time beside a published solution."""

import csv
import runpy
import time

import numpy as np
from common import (
    build_parser,
    format_duration,
    format_ratio,
    get_shared_path,
    print_table,
    run_benchmark,
    skip_if_missing,
)
from scipy.interpolate import CubicSpline

import unbraid
from unbraid._simulation.contest import CONTEST
from unbraid._simulation.parameters import evaluate_model_curve

# The file, its columns x and y, and the accepted number of curves.
PUBLIC_DATA = [
    ("tonedata", "stretchratio", "tuned", 2),
    ("whiteside", "Temp", "Gas", 2),
    ("penguins", "body_mass_g", "bill_depth_mm", 2),
    ("fish", "length", "weight", 2),
    ("NPreg", "x", "yn", 2),
    ("NReg", "x", "yn", 2),
    ("GReg", "x", "yg", 2),
    ("kilnB", "x", "y", 2),
    ("kilnA", "x", "y", 3),
    ("models/mcycle", "time", "acceleration", 1),
    ("models/dnase_run1", "conc", "density", 1),
    ("wind_full", "Ws_avg", "P_avg", 2),
]
SMOOTH_NOISE = 0.15


def measure_cpu_time(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def simulate_smooth_curves(rng, curve_count, row_count=250):
    """Cubic splines through 5 random knots each, redrawn until each crosses another and no two
    nearly coincide. Returns x, y and the true curves.
    """
    grid, first, second = np.linspace(0, 10, 101), *np.triu_indices(curve_count, 1)
    while True:
        curves = [CubicSpline(grid[::25], rng.normal(0, 1.5, 5)) for _ in range(curve_count)]
        values = np.array([curve(grid) for curve in curves])
        gaps = values[first] - values[second]
        is_crossing = (gaps.min(axis=1) < 0) & (gaps.max(axis=1) > 0)
        if is_crossing.sum() >= curve_count - 1 and (np.median(abs(gaps), axis=1) > 0.75).all():
            x = rng.uniform(0, 10, (curve_count, row_count))
            means = [curve(row) for curve, row in zip(curves, x, strict=True)]
            return x.ravel(), rng.normal(means, SMOOTH_NOISE).ravel(), curves


def is_recovered(fit, true_points, tolerance):
    """Whether each true curve, as x and its values, has a fitted one within that RMS distance."""
    return len(fit.curves) == len(true_points) and all(
        any(np.mean((curve(x) - values) ** 2) < tolerance**2 for curve in fit.curves)
        for x, values in true_points
    )


def print_smooth_table(draw_count, seed):
    rows, grid = [], np.linspace(0.1, 9.9, 100)
    for curve_count in 2, 3:
        rng = np.random.default_rng([seed, curve_count])
        draws = [simulate_smooth_curves(rng, curve_count) for _ in range(draw_count)]
        found, seconds = 0, 0.0
        for x, y, curves in draws:
            fit, elapsed = measure_cpu_time(unbraid.fit, x, y, "smooth", k="auto", workers=1)
            found += is_recovered(fit, [(grid, curve(grid)) for curve in curves], SMOOTH_NOISE)
            seconds += elapsed / draw_count
        rows.append([curve_count, f"{found} of {draw_count}", format_duration(seconds)])
    print_table('Crossing curves, "smooth", k="auto"', ["Curves", "Recovered", "Time"], rows)


def time_published_solution(drawn, group_count):
    solution = runpy.run_path(str(get_shared_path("contest.py")))["published_solution"](
        CONTEST.noise
    )
    groups = [drawn.groups == group for group in range(group_count)]
    return np.mean(
        [measure_cpu_time(solution.solve_group, drawn.x[g], drawn.y[g])[1] for g in groups]
    )


def print_contest_table(drawn, published_seconds):
    found, seconds, group_count = 0, 0.0, len(drawn.truth.groups)
    for group, true_values in enumerate(drawn.truth.values):
        x, y, labels = (
            column[drawn.groups == group] for column in (drawn.x, drawn.y, drawn.labels)
        )
        fit, elapsed = measure_cpu_time(unbraid.fit, x, y, workers=1)
        parameters = dict(zip(CONTEST.names, true_values, strict=True))
        true_points = [
            (x[labels == k], evaluate_model_curve(CONTEST, k, {"x": x[labels == k]}, parameters))
            for k in range(len(CONTEST.curves))
        ]
        found += is_recovered(fit, true_points, CONTEST.noise)
        seconds += elapsed / group_count
    speed = format_ratio(published_seconds / seconds) if published_seconds else ""
    header = ["All four curves found", "Time a group", "Speed over the published solution"]
    print_table(
        "Contest groups", header, [[f"{found} of {group_count}", format_duration(seconds), speed]]
    )


def print_public_table(data_sets, published_seconds):
    rows = []
    for name, x_name, y_name, expected in data_sets:
        with get_shared_path(f"data/{name}.csv").open() as file:
            x, y = np.array([(r[x_name], r[y_name]) for r in csv.DictReader(file)], float).T
        fit, seconds = measure_cpu_time(unbraid.fit, x, y, workers=1)
        ratio = f"{seconds / published_seconds:.2f}" if published_seconds else ""
        found = fit.ranking[0].name
        rows.append(
            [name, len(x), expected, found, len(fit.warnings), format_duration(seconds), ratio]
        )
    header = ["Data", "Rows", "Curves", "Found", "Warnings", "Time", "In published groups"]
    print_table("Public data", header, rows)


def main(argv):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=1, help="multiplies the number of draws")
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args(argv)
    drawn = unbraid.simulate(CONTEST, 2 if args.quick else 50 * args.draws, seed=100 + args.seed)
    unbraid.fit(drawn.x[:100], drawn.y[:100])  # Loads the engine and the noise programs.
    published_seconds = None
    with skip_if_missing("the published solution"):
        published_seconds = time_published_solution(drawn, 1 if args.quick else 4)
    print_contest_table(drawn, published_seconds)
    with skip_if_missing("the public data"):
        print_public_table(PUBLIC_DATA[: 2 if args.quick else None], published_seconds)
    print_smooth_table(1 if args.quick else 10 * args.draws, args.seed)


if __name__ == "__main__":
    run_benchmark(main)
