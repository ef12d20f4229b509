"""How often the bootstrap test rejects the true number of curves at the 5% level.

Each draw gets only a few replicates, and all draws' replicates form one reference distribution.
That estimates the level of the test with many replicates at a small fraction of its cost.
"""

import numpy as np
from common import build_parser, print_table, run_benchmark

import unbraid

REPLICATES = 2
PLAIN = {"noise": "shared", "shares": "constant", "outliers": False}
SUBJECTS = np.arange(100) // 4

# For each title: the number of rows, the curve, its true count, the options, and a draw of y.
SCENARIOS = {
    "One line, 60 rows": (60, "line", 1, {}, lambda rng, x: rng.normal(1 + x)),
    "Two crossing lines, one scale, 80 rows": (
        80,
        "line",
        2,
        PLAIN,
        lambda rng, x: rng.normal(np.where(rng.random(len(x)) < 0.6, 2 * x, 6 - x), 0.7),
    ),
    "Poisson counts, 60 rows": (
        60,
        "exp(a + b*x)",
        1,
        {"family": "poisson", "shares": "constant", "outliers": False},
        lambda rng, x: rng.poisson(np.exp(1 + 0.3 * x)),
    ),
    "25 subjects with random intercepts": (
        100,
        "line",
        1,
        PLAIN | {"subjects": SUBJECTS, "random_effects": "intercept"},
        lambda rng, x: rng.normal(x + rng.normal(size=25)[SUBJECTS], 0.5),
    ),
}


def measure_level(row_count, curve, k, options, draw, draw_count):
    rng, observed, simulated = np.random.default_rng(0), [], []
    for seed in range(draw_count):
        x = rng.uniform(0, 5, row_count)
        test = unbraid.bootstrap_curve_count(
            x, draw(rng, x), curve, k, REPLICATES, seed=seed, **options
        )
        observed.append(test.statistic)
        simulated.extend(test.null_statistics)
    p_values = np.greater_equal.outer(simulated, observed).mean(axis=0)
    return [f"{np.mean(np.less_equal(p_values, level)):.1%}" for level in (0.05, 0.2)]


def main(argv):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=1000)
    options.add_argument("--only", default="", help="text in the titles of the scenarios to run")
    arguments = options.parse_args(argv)
    draw_count = 2 if arguments.quick else arguments.draws
    rows = [
        [title, *measure_level(*scenario, draw_count)]
        for title, scenario in SCENARIOS.items()
        if arguments.only in title
    ]
    print_table(f"Rejections, {draw_count:,} draws", ["Data", "At 5%", "At 20%"], rows)
    error = np.sqrt(0.95 * 0.05 * (1 + 1 / REPLICATES) / draw_count)
    print(f"\nThe sampling error at 5% is {error:.1%}.")


if __name__ == "__main__":
    run_benchmark(main)
