"""Global fits: the coverage of their intervals, and their time and memory by number of groups."""

import time
import tracemalloc

import numpy as np
from common import build_parser, format_duration, print_table, run_benchmark

import unbraid

SHARED = {"bottom": 5.0, "top": 100.0, "hill_slope": 1.2}
# For each title: the number of groups, of doses, and a function that draws y.
SCENARIOS = {
    "Constant noise, 4 × 8 rows": (4, 8, lambda rng, mean, _: rng.normal(mean, 4)),
    "Constant noise, 100 × 4 rows": (100, 4, lambda rng, mean, _: rng.normal(mean, 4)),
    "8% noise, 8 × 8 rows": (8, 8, lambda rng, mean, _: rng.normal(mean, 0.08 * mean)),
    "Noise from 0.5 to 8 by group, 8 × 12 rows": (
        8,
        12,
        lambda rng, mean, groups: rng.normal(mean, np.geomspace(0.5, 8, 8)[groups * 3 % 8]),
    ),
    "Poisson counts, 8 × 8 rows": (8, 8, lambda rng, mean, _: rng.poisson(mean)),
}


def generate_plate(group_count, dose_count):
    """Dose-response curves, of which those with the highest ec50 do not reach the top."""
    groups = np.arange(group_count).repeat(dose_count)
    x = np.tile(np.geomspace(0.03, 30, dose_count), group_count)
    ec50 = np.geomspace(0.2, 30, group_count)
    fraction = 1 / (1 + (ec50[groups] / x) ** SHARED["hill_slope"])
    return x, SHARED["bottom"] + (SHARED["top"] - SHARED["bottom"]) * fraction, groups, ec50


def measure_coverage(group_count, dose_count, draw, draw_count):
    x, mean, groups, ec50 = generate_plate(group_count, dose_count)
    rng, hits = np.random.default_rng(0), []
    for _ in range(draw_count):
        fits = unbraid.fit_groups(
            x, draw(rng, mean, groups), groups, "hill", shared_params=list(SHARED), workers=1
        )
        truth = np.column_stack([SHARED.get(name, ec50) + 0 * ec50 for name in fits.names])
        is_covered = (fits.low <= truth) & (truth <= fits.high)
        is_shared = np.isin(fits.names, list(SHARED))
        ec90 = fits.derive_quantity("ec50*9^(1/hill_slope)")
        true_ec90 = ec50 * 9 ** (1 / SHARED["hill_slope"])
        is_ec90_covered = (ec90.low <= true_ec90) & (true_ec90 <= ec90.high)
        hits.append(
            [
                part.mean()
                for part in (is_covered[:, is_shared], is_covered[:, ~is_shared], is_ec90_covered)
            ]
        )
    return np.mean(hits, axis=0)


def measure_cost(group_count):
    x, mean, groups, _ = generate_plate(group_count, 16)
    arguments = x, np.random.default_rng(0).normal(mean, 4), groups, "hill"
    options = {"shared_params": list(SHARED), "workers": 1}
    start = time.process_time()
    unbraid.fit_groups(*arguments, **options)
    seconds = time.process_time() - start
    tracemalloc.start()
    unbraid.fit_groups(*arguments, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"{group_count:,}", format_duration(seconds), f"{peak / 1e6:.1f} MB"]


def main(argv):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=500)
    arguments = options.parse_args(argv)
    draw_count = 2 if arguments.quick else arguments.draws
    rows = [
        [title, *(f"{value:.1%}" for value in measure_coverage(*scenario, draw_count))]
        for title, scenario in SCENARIOS.items()
    ]
    header = ["Data", "Shared parameters", "ec50", "Derived ec90"]
    print_table(f"Coverage of 95% intervals, {draw_count:,} draws", header, rows)
    counts = (10, 100) if arguments.quick else (10, 100, 1000, 10_000)
    print_table(
        "Cost, with 16 rows a group",
        ["Groups", "CPU time", "Peak memory"],
        map(measure_cost, counts),
    )


if __name__ == "__main__":
    run_benchmark(main)
