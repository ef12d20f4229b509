"""Coverage: how often each parameter's 95% interval contains the true value."""

import numpy as np
from common import build_parser, format_duration, print_table, run_benchmark, time_call

import unbraid
from unbraid import Curve, Model
from unbraid._simulation.contest import CONTEST

OVERLAPPING_LINES = Model(
    [
        Curve("line", x_range=(0, 10), fix={"slope": 0.5, "intercept": 1}),
        Curve("line", x_range=(0, 10), fix={"slope": 0.9, "intercept": 0}),
    ],
    noise=0.5,
)
NONLINEAR_PAIR = Model(
    [
        Curve("a*exp(-b*x) + c", x_range=(0, 10), fix={"a": 6, "b": 0.5, "c": 1}),
        Curve("d*x/(e + x)", x_range=(0, 10), fix={"d": 7, "e": 2}),
    ],
    noise=0.25,
)


def measure_coverage(title, simulation, curves):
    """Fit every draw with default options. A failed fit counts as a miss."""
    columns = (simulation.x, simulation.y, simulation.groups)
    is_first_group = simulation.groups == 0
    unbraid.fit_groups(*(column[is_first_group] for column in columns), curves)
    fits, seconds = time_call(unbraid.fit_groups, *columns, curves)
    true_values = simulation.truth.pick(fits.groups, fits.names, "The truth")
    coverage_rates = np.mean((fits.low <= true_values) & (true_values <= fits.high), axis=0)
    by_name = ", ".join(f"{n} {c:.1%}" for n, c in zip(fits.names, coverage_rates, strict=True))
    extremes = f"{coverage_rates.min():.1%}", f"{coverage_rates.max():.1%}"
    return [title, len(fits), *extremes, by_name, format_duration(seconds / len(fits))]


def add_outliers(simulation, outlier_fraction):
    rng = np.random.default_rng(0)
    is_outlier = rng.random(len(simulation.y)) < outlier_fraction
    simulation.y[is_outlier] = rng.uniform(-3, 12, is_outlier.sum())
    return simulation


def main(argv):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=2000)
    arguments = options.parse_args(argv)
    draw_count = 10 if arguments.quick else arguments.draws
    lines = unbraid.simulate(OVERLAPPING_LINES, draw_count, 200)
    pair = add_outliers(unbraid.simulate(NONLINEAR_PAIR, draw_count, 200), 0.08)
    rows = [
        measure_coverage("The contest model", unbraid.simulate(CONTEST, draw_count), CONTEST),
        measure_coverage("Two overlapping lines", lines, ["line", "line"]),
        measure_coverage(
            "A nonlinear pair, 8% outliers", pair, [c.formula for c in NONLINEAR_PAIR.curves]
        ),
    ]
    header = ["Data", "Draws", "Lowest", "Highest", "By parameter", "Time a draw, every core"]
    print_table("Coverage of 95% intervals", header, rows)
    print(f"\nChance alone moves each figure by {np.sqrt(0.95 * 0.05 / draw_count):.1%} (one sd).")


if __name__ == "__main__":
    run_benchmark(main)
