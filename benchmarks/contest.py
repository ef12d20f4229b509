"""The contest: accuracy and speed on groups that learn never saw, beside the published solution."""

import runpy
from contextlib import suppress
from dataclasses import replace

import common
import numpy as np
from common import (
    format_duration,
    format_ratio,
    get_shared_path,
    import_peer,
    print_table,
    skip_if_missing,
    time_call,
)

import unbraid
from unbraid import Curve, Model
from unbraid._simulation.contest import CONTEST
from unbraid._simulation.parameters import ParameterTable, evaluate_model_curve
from unbraid._simulation.simulate import Simulation

GROUPS = 400
SEARCH_FEATURES = ["annealing", "balancing", "swaps", "reseeding"]
# By (rows per curve, noise): the RMSE of the exact posterior mean on the reference draw.
FLOORS = {(100, 0.12): 0.0530, (15, 0.12): 0.0849, (100, 0.5): 0.1148}
HEADER = ["Method", "Groups", "RMSE", "Of the floor", "Groups lost", "Time per group", "Speed-up"]

OTHER_CONTEST = Model(
    [
        Curve(
            "a*exp(-b*x)*sin(c*x + d)",
            x_range=(0, 10),
            bounds={"a": (2, 4), "b": (0.05, 0.3), "c": (1, 3), "d": (-1, 1)},
        ),
        Curve(
            "e/(1 + exp(-f*(x - g))) + h",
            x_range=(-2, 8),
            bounds={"e": (2, 5), "f": (0.8, 3), "g": (1, 5), "h": (-2, 0)},
        ),
        Curve(
            "i/(1 + ((x - j)/k)**2) + l",
            x_range=(1, 9),
            bounds={"i": (2, 5), "j": (3, 7), "k": (0.5, 1.5), "l": (-1, 1)},
        ),
        Curve(
            "m*x**n/(o**n + x**n)",
            x_range=(0.2, 12),
            bounds={"m": (3, 7), "n": (1, 3), "o": (1, 5)},
        ),
    ],
    noise=0.12,
    shares=[0.4, 0.25, 0.2, 0.15],
    estimate="mean",
)


class Trial:
    """Groups with known truth, a model learned from other groups, and a row for each method."""

    def __init__(self, true, simulation, floor=None):
        self.true, self.simulation, self.floor = true, simulation, floor
        self.count = len(simulation.truth.groups)
        self.x, self.y, self.labels = (
            column.reshape(self.count, -1)
            for column in (simulation.x, simulation.y, simulation.labels)
        )
        training = unbraid.simulate(true, GROUPS, self.x.shape[1], seed=1000)
        self.learned = unbraid.learn(training.x, training.y, training.groups, training.truth, true)
        self.rows, self.published_seconds = [], None

    def curves(self, estimates):
        """(curves, groups, points) values at each group's own x."""
        params = dict(zip(self.true.names, estimates.T[:, :, None], strict=True))
        x = {"x": self.x[: len(estimates)]}
        indices = range(len(self.true.curves))
        return np.array([evaluate_model_curve(self.true, index, x, params) for index in indices])

    def count_lost_groups(self, estimates):
        """Groups where some curve is off, at its own points, by 10 standard errors of a mean."""
        errors = self.curves(estimates) - self.curves(
            self.simulation.truth.values[: len(estimates)]
        )
        own = self.labels[: len(estimates)] == np.arange(len(errors))[:, None, None]
        close = np.linalg.norm(np.where(own, errors, 0), axis=2) <= 10 * self.true.noise
        return int(np.sum(~close.all(axis=0)))

    def add(self, method, estimates, seconds=None):
        count = len(estimates)
        rmse = np.sqrt(np.mean((estimates - self.simulation.truth.values[:count]) ** 2))
        of_floor = f"{rmse / self.floor:.3f}" if self.floor and count == GROUPS else ""
        cost = format_timing(seconds / count, self.published_seconds) if seconds else ["", ""]
        self.rows.append(
            [method, count, f"{rmse:.4g}", of_floor, self.count_lost_groups(estimates), *cost]
        )

    def fit(self, method, model, **options):
        points = (self.simulation.x, self.simulation.y, self.simulation.groups)
        first = self.simulation.groups == 0
        unbraid.fit_groups(*(column[first] for column in points), model, workers=1, **options)
        fits, seconds = time_call(unbraid.fit_groups, *points, model, workers=1, **options)
        self.add(method, fits.estimates, seconds)
        return fits.estimates

    def compare_with_published(self, count):
        published = []
        with skip_if_missing("the published solution"):
            solution = load_reference()["published_solution"](self.true.noise)
            groups = zip(self.x[:count], self.y[:count], strict=True)
            published, seconds = time_call(lambda: [solution.solve_group(*g)[1] for g in groups])
            self.published_seconds = seconds / count
            self.add("The published solution", np.array(published), seconds)
        estimates = self.fit("Posterior means, learned model", self.learned)
        if published:
            self.add("The same, on the published solution's groups", estimates[:count])
        self.fit("Posterior means, true model", self.true)


def format_timing(seconds, published_seconds):
    return [
        format_duration(seconds),
        format_ratio(published_seconds / seconds) if published_seconds else "",
    ]


def load_reference():
    import_peer("pandas")
    return runpy.run_path(str(get_shared_path("contest.py")))


def build_contest_trial(groups, points, noise):
    """The reference draw, whose floor is known, if it is on this machine; else a draw like it."""
    true = replace(CONTEST, noise=noise)
    try:
        x, y, labels, values = load_reference()["draw"](groups, 1, points, noise)
    except common.MissingDependency:
        return Trial(true, unbraid.simulate(true, groups, 4 * points, seed=1))
    truth = ParameterTable(list(range(groups)), list(true.names), values)
    group = np.repeat(np.arange(groups), 4 * points)
    simulation = Simulation(x.ravel(), y.ravel(), group, labels.ravel(), truth)
    return Trial(true, simulation, FLOORS[points, noise])


def fit_k_means_baseline(x, y):
    """The organisers' method: four clusters, and for each family the cluster it fits best."""
    curve_fit, k_means = (
        import_peer("scipy.optimize").curve_fit,
        import_peer("sklearn.cluster").KMeans,
    )
    points = np.column_stack([x, y])
    cluster = k_means(4, n_init=10, random_state=0).fit_predict(points / points.std(axis=0))
    families = [
        lambda x, a, b, c: a * np.exp(b * x) + c,
        lambda x, a, b: a * np.log(np.abs(x)) + b,
        lambda x, a, b, c, d: a * np.sin(b * x + c) + d,
        lambda x, a, b: a * x + b,
    ]
    estimates = []
    for family, curve in zip(families, CONTEST.curves, strict=True):
        centre = np.mean(list(curve.bounds.values()), axis=1)
        candidates = [(np.inf, centre)]
        for own_x, own_y in (points[cluster == index].T for index in range(4)):
            with suppress(RuntimeError, TypeError):  # no convergence, or too few points
                solution = curve_fit(family, own_x, own_y, centre, maxfev=5000)[0]
                candidates.append((np.mean((family(own_x, *solution) - own_y) ** 2), solution))
        estimates.extend(min(candidates, key=lambda entry: entry[0])[1])
    return estimates


def add_baselines(trial, count):
    low, high = np.transpose(list(CONTEST.get_parameter_settings("bounds").values()))
    with skip_if_missing("the k-means baseline"):
        import_peer("sklearn.cluster")
        raw, seconds = time_call(
            list, map(fit_k_means_baseline, trial.x[:count], trial.y[:count], strict=True)
        )
        trial.add("k-means and curve_fit", np.array(raw), seconds)
        trial.add("The same, clipped to the bounds", np.clip(raw, low, high), seconds)
    trial.add("The middle of the bounds", np.tile((low + high) / 2, (trial.count, 1)))


def add_ablations(trial):
    from unbraid._fitting.ablation import disable_search_feature

    trial.fit("Maximum likelihood, learned model", trial.learned, estimate="best")
    for feature in SEARCH_FEATURES:
        with disable_search_feature(feature):
            trial.fit(f"Posterior means without {feature}", trial.learned)


def measure_without_training(trial, given, curves, count):
    """A row for how often there are four curves, with one within 0.12 RMS of each true curve."""
    unbraid.fit(trial.x[0], trial.y[0], curves, workers=1)
    true_values, success_count, total = trial.curves(trial.simulation.truth.values), 0, 0
    for group in range(count):
        x, labels = trial.x[group], trial.labels[group]
        fit, seconds = time_call(unbraid.fit, x, trial.y[group], curves, workers=1)
        values = np.array([curve(x) for curve in fit.curves])
        squares = [((values - true_values[k, group])[:, labels == k]) ** 2 for k in range(4)]
        success_count += len(values) == 4 and all(
            (s.mean(axis=1) <= 0.12**2).any() for s in squares
        )
        total += seconds
    return [
        given,
        count,
        f"{success_count / count:.0%}",
        *format_timing(total / count, trial.published_seconds),
    ]


def main(argv):
    quick = common.build_parser(__doc__).parse_args(argv).quick
    trials = [build_contest_trial(8 if quick else GROUPS, *variant) for variant in FLOORS]
    default = trials[0]
    for (points, noise), trial in zip(FLOORS, trials, strict=True):
        trial.compare_with_published(1 if quick else 8 if trial is default else 4)
        add_ablations(trial)
        if trial is default:
            add_baselines(trial, 2 if quick else 100)
        print_table(f"{points} rows per curve, noise {noise}", HEADER, trial.rows)
    other = Trial(OTHER_CONTEST, unbraid.simulate(OTHER_CONTEST, 8 if quick else 300, seed=1))
    other.published_seconds = default.published_seconds
    other.fit("Posterior means, learned model", other.learned)
    add_ablations(other)
    print_table("Another contest: four typed formulas, unequal shares", HEADER, other.rows)
    families = ["exp", "log", "sine", "line"]
    rows = [
        measure_without_training(default, "The four family names", families, 2 if quick else 200),
        measure_without_training(default, "Nothing", None, 1 if quick else 40),
    ]
    header = ["Given", "Groups", "All four curves found", "Time per group", "Speed-up"]
    print_table("Contest groups with no training set", header, rows)
    print("\nSpeed-up is the published solution's time per group, with every hint, over the row's.")


if __name__ == "__main__":
    common.run_benchmark(main)
