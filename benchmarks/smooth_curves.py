"""Random smooth curves that cross: how often they are recovered, and how their bands cover."""

from itertools import permutations

import numpy as np
from common import build_parser, print_table, run_benchmark

import unbraid

ROWS_PER_CURVE, NOISE = 250, 0.1
MAX_RMS_ERROR = 0.07  # of a recovered curve
GRID = np.linspace(0.2, 9.8, 100)


def draw_curve(rng):
    """A level plus four harmonics, with periods from 18 down to 4.5."""
    orders = np.arange(1, 5)
    amplitudes, phases = rng.normal(0, 1, 4) / orders, rng.uniform(0, 2 * np.pi, 4)
    level = rng.normal(0, 0.5)
    return lambda x: level + np.sin(0.35 * np.outer(x, orders) + phases) @ amplitudes


def measure_coverage(seed, curve_count, k):
    """Return the mean coverage of the bands, or NaN if some curve is not recovered."""
    rng = np.random.default_rng(seed)
    curves = [draw_curve(rng) for _ in range(curve_count)]
    x = rng.uniform(0, 10, (curve_count, ROWS_PER_CURVE))
    y = rng.normal([curve(row) for curve, row in zip(curves, x, strict=True)], NOISE)
    fit = unbraid.fit(x.ravel(), y.ravel(), "smooth", k=k)
    expected = np.array([curve(GRID) for curve in curves])
    for fitted in permutations(fit.curves) if len(fit.curves) == curve_count else ():
        errors = np.array([curve(GRID) for curve in fitted]) - expected
        if np.sqrt(np.mean(errors**2, axis=1)).max() < MAX_RMS_ERROR:
            low, high = np.transpose([curve.band(GRID) for curve in fitted], (1, 0, 2))
            return np.mean((low <= expected) & (expected <= high))
    return np.nan


def main(arguments):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=100, help="for each row")
    args = options.parse_args(arguments)
    seeds, rows = range(2 if args.quick else args.draws), []
    for curve_count in (1, 2, 3):
        given, automatic = (
            np.array([measure_coverage(seed, curve_count, k) for seed in seeds])
            for k in (curve_count, "auto")
        )
        recovered = (f"{np.isfinite(coverage).mean():.0%}" for coverage in (given, automatic))
        rows.append([curve_count, *recovered, f"{np.nanmean(given):.1%}"])
    header = ["Curves", "Recovered, k given", 'Recovered, k="auto"', "Band coverage"]
    print_table("Smooth crossing curves", header, rows)


if __name__ == "__main__":
    run_benchmark(main)
