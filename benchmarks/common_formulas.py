"""Single curves with default options and no start, beside curve_fit started 1% from the truth."""

from contextlib import suppress
from statistics import median

import common
import numpy as np
from common import format_duration, format_ratio, print_table, time_call
from formulas import HELD_OUT_PROBLEMS, TUNING_PROBLEMS, build_function
from miss_rate import TOLERANCE
from scipy.optimize import curve_fit

import unbraid

ROWS_PER_BATCH, MAX_SINGLE_CALLS = 30_000, 30


def fit_with_curve_fit(function, x, y, parameters):
    with suppress(RuntimeError):  # no convergence
        return curve_fit(function, x, y, 1.01 * parameters)[0]
    return parameters


def measure_problem(problem, group_count, round_count):
    """Seconds for each fit by curve_fit, in a batch and in one call; and the batch's misses."""
    rng, function = np.random.default_rng(0), build_function(problem.formula)
    draws = [problem.draw(rng) for _ in range(group_count)]
    x, y, _ = map(np.array, zip(*draws, strict=True))
    batch = x.ravel(), y.ravel(), np.arange(group_count).repeat(x.shape[1]), problem.formula
    methods = [
        lambda: [fit_with_curve_fit(function, *draw) for draw in draws],
        lambda: unbraid.fit_groups(*batch, workers=1),
        lambda: [unbraid.fit(*draw[:2], problem.formula) for draw in draws[:MAX_SINGLE_CALLS]],
    ]
    unbraid.fit(x[0], y[0], problem.formula)
    # The methods alternate, as a machine's speed drifts.
    rounds = [[time_call(method) for method in methods] for _ in range(round_count)]
    seconds = np.median([[s / len(result) for result, s in runs] for runs in rounds], axis=0)
    (estimates, _), (fits, _), _ = rounds[0]
    variances = np.mean((function(x, *np.transpose(estimates)[..., None]) - y) ** 2, axis=1)
    reference = -x.shape[1] / 2 * (np.log(2 * np.pi * variances) + 1)
    return *seconds, int(np.sum(~(fits.log_likelihood > reference - TOLERANCE)))


def print_problems(title, problems, is_quick):
    rows, ratios = [], []
    for problem in problems:
        count = 2 if is_quick else int(np.clip(ROWS_PER_BATCH // problem.row_count, 10, 400))
        peer, batch, call, miss_count = measure_problem(problem, count, 1 if is_quick else 3)
        ratios.append((peer / batch, peer / call))
        cells = format_duration(peer), *map(format_ratio, ratios[-1]), f"{miss_count} of {count}"
        rows.append([problem.name, f"{problem.row_count:,}", *cells])
    for label, summarize in ("Median", median), ("Minimum", min):
        rows.append(
            [label, "", "", *map(format_ratio, map(summarize, zip(*ratios, strict=True))), ""]
        )
    header = ["Formula", "Rows", "curve_fit", "Speed-up of a batch", "Of one call", "Missed"]
    print_table(title, header, rows)


def main(argv):
    is_quick = common.build_parser(__doc__).parse_args(argv).quick
    print_problems("Formulas on which the speed was tuned", TUNING_PROBLEMS, is_quick)
    print_problems("Other formulas", HELD_OUT_PROBLEMS, is_quick)


if __name__ == "__main__":
    common.run_benchmark(main)
