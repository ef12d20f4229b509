"""Default options on one curve under many kinds of noise: coverage, outliers and efficiency."""

from typing import NamedTuple

import numpy as np
from common import build_parser, print_table, run_benchmark

import unbraid
from unbraid._formula.expression import evaluate_expression

ROW_COUNTS = (24, 100, 1000)
# Each curve is positive on [0.2, 10] and varies by a factor of 5 to 40.
FORMULAS = {
    "a + b*x": {"a": 10, "b": 12},
    "a*exp(-x/t) + c": {"a": 120, "t": 2.5, "c": 8},
    "a*x**p": {"a": 9, "p": 0.95},
    "v*x/(k + x)": {"v": 150, "k": 3},
    "c + h/(1 + exp(-r*(x - m)))": {"c": 8, "h": 100, "r": 1.1, "m": 5},
    "c + h*exp(-((x - m)/w)**2/2)": {"c": 10, "h": 100, "m": 5, "w": 1.5},
}


class Noise(NamedTuple):
    draw: object  # from a generator, x and the curve to y
    options: dict  # those that name the right model


def add_gross_errors(rng, x, curve):
    size = rng.choice([-1, 1], x.shape) * rng.uniform(30, 100, x.shape)
    return curve + rng.normal(0, 3, x.shape) + size * (rng.random(x.shape) < 0.05)


def name_model(family, noise="shared", outliers=False):
    return {"family": family, "noise": noise, "outliers": outliers}


NOISES = {
    "Gaussian": Noise(lambda r, x, f: r.normal(f, 3), name_model("gaussian")),
    "proportional": Noise(
        lambda r, x, f: r.normal(f, 0.08 * f), name_model("gaussian", "proportional")
    ),
    "shot": Noise(
        lambda r, x, f: r.normal(f, 0.6 * f**0.5), name_model("gaussian", "proportional")
    ),
    "varying along x": Noise(
        lambda r, x, f: r.normal(f, 1 + 0.4 * x), name_model("gaussian", "varying")
    ),
    "rounded": Noise(lambda r, x, f: 5 * np.round(r.normal(f, 3) / 5), name_model("gaussian")),
    "Poisson": Noise(lambda r, x, f: r.poisson(f), name_model("poisson")),
    "overdispersed counts": Noise(
        lambda r, x, f: r.poisson(r.gamma(30, f / 30)), name_model("negative_binomial")
    ),
    "exponential": Noise(lambda r, x, f: f + r.exponential(3, f.shape) - 3, name_model("skewed")),
    "gamma(3)": Noise(lambda r, x, f: f + r.gamma(3, 1.7, f.shape) - 5.1, name_model("skewed")),
    "uniform": Noise(lambda r, x, f: f + r.uniform(-5, 5, f.shape), name_model("skewed")),
    "Laplace": Noise(lambda r, x, f: r.laplace(f, 2), name_model("student_t")),
    "t(3)": Noise(lambda r, x, f: f + 2 * r.standard_t(3, f.shape), name_model("student_t")),
    "5% gross errors": Noise(add_gross_errors, name_model("gaussian", outliers=True)),
}


def measure_cell(formula, noise, row_count, draw_count, compares):
    """Return the coverage, the valid and the gross rows excluded, and the error ratio."""
    rng, truth = np.random.default_rng(row_count), FORMULAS[formula]
    x = 0.2 + 9.8 * (np.arange(row_count) + rng.random((draw_count, row_count))) / row_count
    curve = evaluate_expression(unbraid.Curve(formula).parsed.expression, truth | {"x": x})
    y, groups = noise.draw(rng, x, curve), np.repeat(np.arange(draw_count), row_count)
    fits = unbraid.fit_groups(x.ravel(), y.ravel(), groups, formula, workers=1)
    values = np.array([truth[name] for name in fits.names])
    is_gross = (noise.draw is add_gross_errors) & (abs(y - curve) > 18).ravel()
    excluded, ratio = fits.labels < 0, np.nan
    if compares:
        named = unbraid.fit_groups(
            x.ravel(), y.ravel(), groups, formula, workers=1, **noise.options
        )
        errors = [np.mean((f.estimates - values) ** 2, axis=0) for f in (fits, named)]
        ratio = np.sqrt(np.mean(errors[0] / errors[1]))
    coverage = np.mean((fits.low <= values) & (values <= fits.high))
    return (
        coverage,
        excluded[~is_gross].mean(),
        excluded[is_gross].mean() if is_gross.any() else np.nan,
        ratio,
    )


def summarize_noise(name, row_counts, draw_count, compares):
    cells = np.array(
        [
            [measure_cell(f, NOISES[name], n, draw_count, compares and n >= 100) for f in FORMULAS]
            for n in row_counts
        ]
    )
    coverage, valid_excluded, gross_excluded, ratio = cells.transpose(2, 0, 1)
    return [
        name,
        *(f"{value:.1%}" for value in coverage.mean(axis=1)),
        f"{coverage.min():.1%}",
        f"{valid_excluded.mean():.2%}",
        f"{gross_excluded.mean():.0%}".replace("nan%", ""),
        f"{np.fmax.reduce(ratio, axis=None):.2f}".replace("nan", ""),
    ]


def main(arguments):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=400, help="for each cell")
    options.add_argument("--rows", type=int, nargs="+", default=ROW_COUNTS)
    options.add_argument("--noises", nargs="+", choices=NOISES, default=list(NOISES))
    options.add_argument("--coverage-only", action="store_true")
    args = options.parse_args(arguments)
    draw_count = 3 if args.quick else args.draws
    header = [
        "Noise",
        *(f"Coverage, {n:,} rows" for n in args.rows),
        "Worst cell",
        "Valid rows excluded",
        "Gross errors excluded",
        "Worst error ratio",
    ]
    print_table(
        "Default options under each kind of noise",
        header,
        [
            summarize_noise(name, args.rows, draw_count, not args.coverage_only)
            for name in args.noises
        ],
    )


if __name__ == "__main__":
    run_benchmark(main)
