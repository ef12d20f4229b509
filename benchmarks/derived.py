"""Coverage of the 95% intervals of derived quantities, areas and inverse predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from common import build_parser, print_table, run_benchmark
from scipy.integrate import quad

import unbraid


class Scenario(NamedTuple):
    """The area and the inverse predictions are those of the first curve."""

    title: str
    formulas: list[str]
    true_curves: list[Callable]
    x: np.ndarray
    add_noise: Callable
    quantities: dict[str, float]
    unknown_x: np.ndarray


def make_constant_noise(sd):
    return lambda random, mean: random.normal(mean, sd)


def make_proportional_noise(fraction):
    return lambda random, mean: random.normal(mean, fraction * mean)


SCENARIOS = [
    Scenario(
        "Decay, 15 rows",
        ["a*exp(-x/tau)"],
        [lambda x: 5 * np.exp(-x / 3)],
        np.linspace(0, 6, 15),
        make_constant_noise(0.4),
        {"log(2)*tau": 3 * np.log(2), "a*tau": 15},
        np.linspace(0.5, 3, 5),
    ),
    Scenario(
        "Saturation, measured up to half its height",
        ["saturation"],
        [lambda x: 10 * x / (8 + x)],
        np.linspace(0.3, 8, 20),
        make_constant_noise(0.3),
        {"height/half": 1.25, "9*half": 72},
        np.linspace(1, 6, 5),
    ),
    Scenario(
        "Two overlapping lines",
        ["a*x + b", "c*x + d"],
        [lambda x: 0.5 * x + 1, lambda x: 0.9 * x],
        np.linspace(0, 10, 200),
        make_constant_noise(0.5),
        {"abs(c - a)": 0.4, "(b - d)/(c - a)": 2.5},
        np.linspace(2, 8, 5),
    ),
    Scenario(
        "A decay crossing a saturation",
        ["a*exp(-b*x) + c", "d*x/(e + x)"],
        [lambda x: 6 * np.exp(-0.5 * x) + 1, lambda x: 7 * x / (2 + x)],
        np.linspace(0, 10, 200),
        make_constant_noise(0.25),
        {"log(2)/b": 2 * np.log(2), "(a + c)/d": 1},
        np.linspace(0.3, 3, 5),
    ),
    Scenario(
        "Assay, 10% noise, 24 rows",
        ["a + (b - a)/(1 + (x/c)^d)"],
        [lambda x: 5 + 95 / (1 + (x / 2e-7) ** 1.2)],
        np.geomspace(1e-9, 1e-4, 8).repeat(3),
        make_proportional_noise(0.1),
        {"c*9^(1/abs(d))": 2e-7 * 9 ** (1 / 1.2), "abs(b - a)": 95},
        np.geomspace(1e-7, 1e-6, 5),
    ),
    Scenario(
        "Power law, 5% noise, 100 rows",
        ["power"],
        [lambda x: 3 * x**1.5],
        np.geomspace(0.1, 100, 100),
        make_proportional_noise(0.05),
        {"2^exponent": 2**1.5, "(50/scale)^(1/exponent)": (50 / 3) ** (1 / 1.5)},
        np.geomspace(0.3, 60, 5),
    ),
    Scenario(
        "Poisson counts, 100 rows",
        ["a*exp(-x/tau)"],
        [lambda x: 100 * np.exp(-x / 2)],
        np.linspace(0, 12, 100),
        lambda random, mean: random.poisson(mean).astype(float),
        {"log(2)*tau": 2 * np.log(2), "a*tau": 200},
        np.linspace(0.5, 5, 5),
    ),
]


def check_one_draw(scenario, random):
    """Return the fraction of each kind of interval that holds the truth. NaN is a miss."""
    x, true_curves = scenario.x, scenario.true_curves
    labels = random.integers(len(true_curves), size=len(x))
    y = scenario.add_noise(random, np.choose(labels, [curve(x) for curve in true_curves]))
    fit, truth = unbraid.fit(x, y, scenario.formulas), true_curves[0]
    curve = min(fit.curves, key=lambda fitted: np.sum((fitted(x) - truth(x)) ** 2))
    limits = scenario.unknown_x[[0, -1]]
    pairs = [(fit.derive_quantity(text), value) for text, value in scenario.quantities.items()]
    pairs.append((curve.compute_area(*limits), quad(truth, *limits)[0]))
    new_y = scenario.add_noise(random, truth(scenario.unknown_x))
    pairs.append((curve.predict_x(new_y), scenario.unknown_x))
    return [np.mean((q.low <= value) & (value <= q.high)) for q, value in pairs]


def main(argv):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=1000)
    options.add_argument("--only", default="", help="text in the titles of the scenarios to run")
    arguments = options.parse_args(argv)
    draw_count, rows = 2 if arguments.quick else arguments.draws, []
    for scenario in SCENARIOS:
        if arguments.only in scenario.title:
            random = np.random.default_rng(0)
            coverage = np.mean([check_one_draw(scenario, random) for _ in range(draw_count)], 0)
            derived = zip(scenario.quantities, coverage, strict=False)
            cells = ", ".join(f"`{text}` {value:.1%}" for text, value in derived)
            rows.append([scenario.title, cells, *(f"{value:.1%}" for value in coverage[-2:])])
    header = ["Data", "Derived quantities", "Area", "Inverse prediction"]
    print_table(f"Coverage of 95% intervals, {draw_count:,} draws", header, rows)
    print(f"\nThe sampling error of each figure is {np.sqrt(0.95 * 0.05 / draw_count):.1%}.")


if __name__ == "__main__":
    run_benchmark(main)
