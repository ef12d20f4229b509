"""How often k="auto" finds the true number of curves, beside BIC with Gaussian noise."""

import itertools

import numpy as np
from common import build_parser, print_table, run_benchmark

import unbraid

ROW_COUNTS = (200, 2000, 20_000)
CURVE_COUNTS = (1, 2, 3)
SD = 3.0


def add_gross_errors(rng, mean):
    size = rng.choice([-1, 1], mean.shape) * rng.uniform(8, 30, mean.shape) * SD
    return rng.normal(mean, SD) + size * (rng.random(mean.shape) < 0.05)


# From a generator and the true values to y.
NOISES = {
    "Gaussian": lambda rng, mean: rng.normal(mean, SD),
    "uniform": lambda rng, mean: mean + SD * 3**0.5 * rng.uniform(-1, 1, mean.shape),
    "gamma(3)": lambda rng, mean: mean + SD / 3**0.5 * (rng.gamma(3, size=mean.shape) - 3),
    "exponential": lambda rng, mean: mean + rng.exponential(SD, mean.shape) - SD,
    "Laplace": lambda rng, mean: rng.laplace(mean, SD / 2**0.5),
    "t(3)": lambda rng, mean: mean + SD / 3**0.5 * rng.standard_t(3, mean.shape),
    "proportional": lambda rng, mean: rng.normal(mean, 0.05 * mean),
    "shot": lambda rng, mean: rng.normal(mean, 0.4 * mean**0.5),
    "Poisson": lambda rng, mean: rng.poisson(mean),
    "overdispersed counts": lambda rng, mean: rng.poisson(rng.gamma(60, mean / 60)),
    "rounded": lambda rng, mean: SD * np.round(rng.normal(mean / SD)),
    "5% gross errors": add_gross_errors,
}


def simulate_lines(rng, noise, curve_count, row_count):
    """Random positive lines on [0, 10], of which the second crosses the others."""
    ends = np.array([[10, 50], [110, 10], [55, 150]]) * rng.uniform(0.85, 1.15, (3, 2))
    x, labels = rng.uniform(0, 10, row_count), rng.integers(curve_count, size=row_count)
    left, right = ends[labels].T
    return x, NOISES[noise](rng, left + (right - left) * x / 10)


def simulate_parallel_lines(rng, distance, row_count):
    x = rng.uniform(0, 10, row_count)
    return x, 1 + x + distance * rng.integers(2, size=row_count) + rng.normal(size=row_count)


def simulate_subjects(rng, class_count, subject_count=150, visit_count=6):
    """Return x, y, subjects, each subject's class, and its class under the true model."""
    coefficients = np.array([[10, 0.2], [12, -1.3], [16, 1.2]])[:class_count]
    covariance = np.array([[1.5, 0.1], [0.1, 0.09]])
    classes = rng.integers(class_count, size=subject_count)
    x = np.arange(visit_count) + rng.uniform(-0.3, 0.3, (subject_count, visit_count))
    design = np.stack([np.ones_like(x), x], axis=-1)
    own = coefficients[classes] + rng.multivariate_normal([0, 0], covariance, subject_count)
    y = np.einsum("svt,st->sv", design, own) + rng.normal(size=x.shape)
    precision = np.linalg.inv(design @ covariance @ design.mT + np.eye(visit_count))
    residuals = y[:, :, None] - design @ coefficients.T
    optimal = np.einsum("svk,svw,swk->sk", residuals, precision, residuals).argmin(axis=1)
    subjects = np.repeat(np.arange(subject_count), visit_count)
    return x.ravel(), y.ravel(), subjects, classes, optimal


def count_lines(x, y):
    return len(unbraid.fit(x, y, "line", k="auto").curves)


def count_by_gaussian_bic(x, y):
    """The usual practice: the lowest BIC among Gaussian mixtures, here of up to 4 lines."""
    options = {"noise": "separate", "shares": "constant", "outliers": False}
    return 1 + int(np.argmin([unbraid.fit(x, y, "line", k=k, **options).bic for k in range(1, 5)]))


def compute_accuracy(labels, classes):
    orders = itertools.permutations(range(max(labels.max(), classes.max()) + 1))
    return max(np.mean(np.array(order)[classes] == labels) for order in orders)


def print_noise_table(draw_count, row_counts, seed):
    rows = []
    for index, noise in enumerate(NOISES):
        cells, peer_results = [], []
        for row_count in row_counts:
            results = []
            draws = range(draw_count * (2 if row_count == row_counts[0] else 1))
            for curve_count, draw in itertools.product(CURVE_COUNTS, draws):
                rng = np.random.default_rng([seed, index, row_count, curve_count, draw])
                x, y = simulate_lines(rng, noise, curve_count, row_count)
                results.append(count_lines(x, y) == curve_count)
                if row_count == row_counts[0]:
                    peer_results.append(count_by_gaussian_bic(x, y) == curve_count)
            cells.append(f"{sum(results)} of {len(results)}")
        rows.append([noise, *cells, f"{sum(peer_results)} of {len(peer_results)}"])
    header = [f"{row_count:,} rows" for row_count in row_counts]
    print_table("One to three lines", ["Noise", *header, f"Gaussian BIC, {header[0]}"], rows)


def print_parallel_table(draw_count, seed):
    rows = []
    for distance, row_count in (4, 300), (3, 3000):
        rng = np.random.default_rng([seed, distance])
        draws = [simulate_parallel_lines(rng, distance, row_count) for _ in range(draw_count)]
        found = sum(count_lines(x, y) == 2 for x, y in draws)
        rows.append([f"{distance} sd", f"{row_count:,}", f"{found} of {draw_count}"])
    print_table("Two parallel Gaussian lines", ["Distance", "Rows", "Separated"], rows)


def print_subject_table(draw_count, seed):
    rows = []
    for class_count in CURVE_COUNTS:
        rng, results = np.random.default_rng([seed, class_count]), []
        for _ in range(draw_count):
            x, y, subjects, classes, optimal = simulate_subjects(rng, class_count)
            fit = unbraid.fit(x, y, "line", k="auto", subjects=subjects)
            accuracy = compute_accuracy(fit.labels, classes[subjects])
            results.append([len(fit.curves) == class_count, accuracy, np.mean(optimal == classes)])
        found, accuracy, optimum = np.mean(results, axis=0)
        rows.append([class_count, f"{found:.0%}", f"{accuracy:.1%}", f"{optimum:.1%}"])
    header = ["Classes", "Right count", "Accuracy", "Accuracy of the true model"]
    print_table("150 subjects with random levels and slopes", header, rows)


def main(argv):
    options = build_parser(__doc__)
    options.add_argument("--draws", type=int, default=1, help="multiplies the number of draws")
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args(argv)
    other_draws = 1 if args.quick else 10 * args.draws
    print_noise_table(args.draws, ROW_COUNTS[:1] if args.quick else ROW_COUNTS, args.seed)
    print_parallel_table(other_draws, args.seed)
    print_subject_table(max(other_draws // 2, 1), args.seed)


if __name__ == "__main__":
    run_benchmark(main)
