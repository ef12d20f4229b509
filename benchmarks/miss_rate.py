"""How often a fit with default options ends below an optimizer that starts at the true values."""

import re
from collections import Counter
from functools import partial
from typing import NamedTuple

import common
import numpy as np
from formulas import HELD_OUT_PROBLEMS, TUNING_PROBLEMS, build_function, draw_x
from scipy.optimize import least_squares
from scipy.special import logsumexp

import unbraid

TOLERANCE = 0.5  # of log-likelihood: the loss from moving one standard error


class Draw(NamedTuple):
    kind: str
    formulas: list
    parameters: list  # for each curve
    x: np.ndarray
    y: np.ndarray
    noise: float


def draw_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def draw_row_count(rng, minimum):
    """Log-uniform up to 2,000, and in one draw of 20 from there up to 200,000."""
    limits = (2000, 200_000) if rng.random() < 0.05 else (minimum, 2000)
    return int(draw_log_uniform(rng, *limits))


def draw_design(rng, minimum_row_count):
    """x on (0, span), with a span of any magnitude."""
    span, spacing = draw_log_uniform(rng, 1e-3, 1e4), rng.choice(["even", "random"])
    return draw_x(rng, (0, span), draw_row_count(rng, minimum_row_count), spacing), span


def draw_term(rng, kind, span, row_count):
    """A term of about unit size. The narrowest peak has about 8 rows, and the fastest wave 4."""
    height, center = rng.choice([-1, 1]) * rng.uniform(0.5, 2), span * rng.uniform(0.1, 0.9)
    width = span * draw_log_uniform(rng, min(3 / row_count, 0.1), 0.15)
    frequency = 2 * np.pi * draw_log_uniform(rng, 1.5, row_count / 4) / span
    rate, phase = draw_log_uniform(rng, 2, 15) / span, rng.uniform(-3, 3)
    return {
        "line": ("a*x", [height / span]),
        "decay": ("a*exp(-b*x)", [height, rate]),
        "saturation": ("a*x/(b + x)", [height, 1 / rate]),
        "gaussian": ("a*exp(-((x - b)/c)**2/2)", [height, center, width]),
        "lorentzian": ("a/(1 + ((x - b)/c)**2)", [height, center, width]),
        "step": ("a/(1 + exp(-(x - b)/c))", [height, center, width]),
        "hinge": ("a*abs(x - b)", [2 * height / span, center]),
        "wave": ("a*sin(b*x + c)", [height, frequency, phase]),
        "damped wave": ("a*exp(-b*x)*cos(c*x + d)", [height, rate / 3, frequency, phase]),
    }[kind]


def draw_sum(rng, kinds, span, row_count):
    terms = [draw_term(rng, kind, span, row_count) for kind in kinds]
    texts = [re.sub(r"\b([a-d])\b", rf"\g<1>{i}", text) for i, (text, _) in enumerate(terms)]
    values = [value for _, term_values in terms for value in term_values]
    return " + ".join([*texts, "offset"]), [*values, rng.uniform(-1, 1)]


def add_noise(rng, kind, formulas, parameters, x, noise):
    values = np.array([build_function(f)(x, *p) for f, p in zip(formulas, parameters, strict=True)])
    labels = rng.choice(len(formulas), len(x), p=rng.dirichlet(np.full(len(formulas), 10)))
    y = values[labels, np.arange(len(x))] + rng.normal(0, noise, len(x))
    return Draw(kind, formulas, parameters, x, y, noise)


def draw_common_formula(rng):
    problems = TUNING_PROBLEMS + HELD_OUT_PROBLEMS
    problem = problems[rng.integers(len(problems))]
    row_count = draw_row_count(
        rng, max(20, problem.row_count // 4) // (1 + (problem.row_count > 4000))
    )
    noise = problem.noise * draw_log_uniform(rng, 0.3, 3)
    x, y, parameters = problem._replace(row_count=row_count, noise=noise).draw(rng)
    return Draw("Common formulas", [problem.formula], [parameters], x, y, noise * np.ptp(y))


def draw_random_sum(rng):
    kinds = ["line", "decay", "saturation", "gaussian", "lorentzian", "step", "hinge", "wave"]
    chosen = rng.choice([*kinds, "damped wave"], rng.integers(1, 4))
    x, span = draw_design(rng, 20 * len(chosen))
    formula, values = draw_sum(rng, chosen, span, len(x))
    return add_noise(rng, "Random sums", [formula], [values], x, draw_log_uniform(rng, 0.01, 0.2))


def draw_overlapping_peaks(rng):
    count, shape = rng.integers(2, 7), rng.choice(["gaussian", "lorentzian", "voigt"])
    x, span = draw_design(rng, 40 * count)
    gap, formula, values = 0.6 * span / count, "b*x + c", [0.5 / span, 1.0]
    for i in range(count):
        height, width = rng.uniform(1, 4), gap * rng.uniform(0.15, 0.4)
        center = 0.2 * span + gap * (i + rng.uniform(0.25, 0.75))
        text, term_values = {
            "gaussian": ("a#*exp(-((x - m#)/s#)**2/2)", [height, center, width]),
            "lorentzian": ("a#/(1 + ((x - m#)/s#)**2)", [height, center, width]),
            "voigt": (
                "a#*voigt(x - m#, s#, g#)",
                [3 * height * width, center, 0.7 * width, width / 2],
            ),
        }[shape]
        formula, values = f"{formula} + {text.replace('#', str(i))}", values + term_values
    noise = draw_log_uniform(rng, 0.01, 0.08)
    return add_noise(
        rng, "Overlapping peaks", [formula], [values], x[:: 1 + len(x) // 20_000], noise
    )


def draw_coupled_terms(rng):
    """Formulas whose nonlinear parameters cannot be found one term at a time."""
    x, span = draw_design(rng, 60)
    top = 2 * np.pi * min(len(x) / 6, 40) / span
    slow, fast, phase = top * rng.uniform(0.1, 0.3), top * rng.uniform(0.4, 0.8), rng.uniform(-3, 3)
    count, ratio = rng.integers(3, 7), rng.uniform(0.8, 2)
    comb = " + ".join(f"h{i}*exp(-((x - e + {i}*d)/w)**2/2)" for i in range(count))
    heights = np.cumprod([1, *(ratio / np.arange(1, count))])
    gap = span * rng.uniform(0.6, 0.75) / count
    formula, values = [
        ("a*sin(b*x + c*x**2 + p) + d", [1, slow, (fast - slow) / 2 / span, phase, 0.5]),
        ("a*sin(b*x + p)*sin(c*x + q) + d", [1, slow, phase, fast, rng.uniform(-3, 3), 0.5]),
        ("a*(1 + m*cos(b*x))*sin(c*x + p)", [1, rng.uniform(0.3, 0.9), slow, fast, phase]),
        (
            comb,
            [1, span * rng.uniform(0.75, 0.85), gap, gap * rng.uniform(0.15, 0.35), *heights[1:]],
        ),
    ][rng.integers(4)]
    return add_noise(rng, "Coupled terms", [formula], [values], x, draw_log_uniform(rng, 0.01, 0.1))


def draw_mixture(rng, is_lines):
    count = rng.integers(2, 6 if is_lines else 5)
    x, span = draw_design(rng, 40 * count)
    kinds = ["line"] if is_lines else ["line", "decay", "saturation", "gaussian", "step", "wave"]
    curves = [draw_sum(rng, [kind], span, 40) for kind in rng.choice(kinds, count)]
    kind = "Mixtures of " + ("lines" if is_lines else "curves")
    noise = draw_log_uniform(rng, 0.02, 0.15)
    return add_noise(rng, kind, *map(list, zip(*curves, strict=True)), x, noise)


GENERATORS = [
    *[draw_common_formula, draw_random_sum] * 3,
    draw_overlapping_peaks,
    draw_coupled_terms,
    partial(draw_mixture, is_lines=True),
    partial(draw_mixture, is_lines=False),
]


def draw_case(seed):
    return GENERATORS[seed % len(GENERATORS)](np.random.default_rng(seed))


def compute_reference(draw):
    """The log-likelihood that EM reaches from the truth, with Gaussian noise of one scale."""
    functions, parameters = list(map(build_function, draw.formulas)), list(draw.parameters)
    scale, shares, previous = draw.noise, np.full(len(functions), 1 / len(functions)), -np.inf

    def compute_residuals(values, k, root_weights=1.0):
        return np.nan_to_num((functions[k](draw.x, *values) - draw.y) * root_weights, nan=1e100)

    for _ in range(30):
        residuals = np.array([compute_residuals(p, k) for k, p in enumerate(parameters)])
        joint = np.log(shares[:, None] / scale / np.sqrt(2 * np.pi)) - (residuals / scale) ** 2 / 2
        densities = logsumexp(joint, axis=0)
        if densities.sum() < previous + 0.01:
            break
        previous, weights = densities.sum(), np.exp(joint - densities)
        solutions = [
            least_squares(
                compute_residuals, p, method="lm", max_nfev=30, args=(k, weights[k] ** 0.5)
            )
            for k, p in enumerate(parameters)
        ]
        parameters, shares = [solution.x for solution in solutions], weights.mean(axis=1)
        scale = np.sqrt(2 * sum(solution.cost for solution in solutions) / len(draw.y))
    return previous


def main(argv):
    options = common.build_parser(__doc__)
    options.add_argument("--draws", type=int, default=500)
    options.add_argument("--first-seed", type=int, default=1_000_000)
    arguments = options.parse_args(argv)
    totals, misses, silent_misses = Counter(), Counter(), Counter()
    for index in range(10 if arguments.quick else arguments.draws):
        draw = draw_case(arguments.first_seed + index)
        fit = unbraid.fit(draw.x, draw.y, draw.formulas, workers=1)
        is_missed = fit.log_likelihood < compute_reference(draw) - TOLERANCE
        for kind in draw.kind, "All":
            totals[kind] += 1
            misses[kind] += is_missed
            silent_misses[kind] += is_missed and not fit.warnings
    rows = [
        [
            kind,
            totals[kind],
            *(f"{n[kind]} ({n[kind] / totals[kind]:.2%})" for n in (misses, silent_misses)),
        ]
        for kind in sorted(totals, key=lambda kind: kind == "All")
    ]
    common.print_table("Missed optima", ["Kind", "Draws", "Missed", "Missed with no warning"], rows)


if __name__ == "__main__":
    common.run_benchmark(main)
