"""Every other feature, small and large, through Python, the command line and the estimator."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import polars as pl
from common import (
    format_duration,
    import_peer,
    print_table,
    run_command,
    skip_if_missing,
    time_call,
    time_warm_calls,
)

import unbraid
from unbraid import Curve, Model
from unbraid._simulation.contest import CONTEST
from unbraid._tables import read_points, write_table

FORMULAS = [curve.formula for curve in CONTEST.curves]
MIXTURE = Model(
    [
        Curve("line", x_range=(0, 10), fix={"slope": -0.4, "intercept": 5}),
        Curve("saturation", x_range=(0, 10), fix={"height": 7, "half": 1.5}),
    ],
    noise=0.2,
    shares=[0.6, 0.4],
)
CURVE_TYPES = ["line", "saturation"]
HEADER = ["Feature", "Size", "Time", "Result"]


class ResultTable:
    """Rows of one timing table. ``describe_result`` formats a result for the Result column."""

    def __init__(self, directory):
        self.directory, self.rows, self.size, self.is_small = directory, [], "", True

    def set_size(self, count, unit, is_small):
        self.size, self.is_small = f"{count:,} {unit}", is_small

    def time_feature(self, feature, function, *arguments, describe_result=None, **options):
        # The small size runs first and warms the caches for the large size.
        result, seconds = (time_warm_calls if self.is_small else time_call)(
            function, *arguments, **options
        )
        self.rows.append(
            [
                feature,
                self.size,
                format_duration(seconds),
                describe_result(result) if describe_result else "",
            ]
        )
        return result

    def time_command(self, command_line, describe_result=None):
        self.time_feature(
            f"`{command_line}`",
            run_command,
            *command_line.split(),
            directory=self.directory,
            describe_result=describe_result,
        )

    def print_rows(self, title):
        print_table(title, HEADER, self.rows)
        self.rows = []


def make_accuracy_formatter(simulation):
    return lambda labels: f"{np.mean(labels == simulation.labels):.1%} of labels right"


def time_python_batch(table, group_count):
    simulation = table.time_feature("simulate", unbraid.simulate, CONTEST, group_count)
    columns = simulation.x, simulation.y, simulation.groups
    learned = table.time_feature(
        "learn",
        unbraid.learn,
        *columns,
        simulation.truth,
        FORMULAS,
        describe_result=lambda model: f"noise {model.noise} for {CONTEST.noise}",
    )
    fits = table.time_feature(
        "fit_groups, every core",
        unbraid.fit_groups,
        *columns,
        learned,
        describe_result=lambda fits: f"{fits.status.count('ok'):,} groups fitted",
    )
    table.time_feature(
        "score",
        unbraid.score,
        fits,
        simulation.truth,
        describe_result=lambda s: f"RMSE {s.rmse:.4f}",
    )


def time_python_single_fit(table, row_count):
    simulation, fit_path = unbraid.simulate(MIXTURE, 1, row_count), table.directory / "fit.json"
    x, y, format_accuracy = simulation.x, simulation.y, make_accuracy_formatter(simulation)
    fit = table.time_feature(
        "fit, every core",
        unbraid.fit,
        x,
        y,
        CURVE_TYPES,
        describe_result=lambda f: format_accuracy(f.labels),
    )
    table.time_feature(
        "discovery, every core", unbraid.fit, x, y, describe_result=format_curve_names
    )
    table.time_feature("predict", fit.predict, x)
    table.time_feature("classify", fit.classify, x, y, describe_result=format_accuracy)
    table.time_feature("summary", fit.summary)
    table.time_feature("plot, to PNG", save_plot, fit, table.directory / "plot.png")
    table.time_feature(
        "save",
        fit.save,
        fit_path,
        describe_result=lambda _: f"{fit_path.stat().st_size / 1e3:,.0f} kB",
    )
    table.time_feature("load", unbraid.Fit.load, fit_path)
    sets = [(x[part::3], y[part::3]) for part in range(3)]
    table.time_feature("choose_lambda", unbraid.choose_lambda, *sets, 5, np.logspace(-6, 3, 10))
    for suffix in ".csv", ".parquet", ".xlsx":
        path = table.directory / f"points{suffix}"
        table.time_feature(f"write {suffix}", write_table, {"x": x, "y": y}, path)
        table.time_feature(
            f"read {suffix}",
            read_points,
            path,
            describe_result=lambda read: f"largest change {np.abs(read.y - y).max():.1g}",
        )


def format_curve_names(fit):
    return ", ".join(curve.name for curve in fit.curves)


def save_plot(fit, path):
    from matplotlib.figure import Figure

    figure = Figure()
    fit.plot(figure.add_subplot())
    figure.savefig(path)


def time_estimator(table, row_count):
    search = import_peer("sklearn.model_selection").GridSearchCV
    simulation, mixture = unbraid.simulate(MIXTURE, 1, row_count), unbraid.sklearn.CurveMixture
    x, y = simulation.x[:, None], simulation.y
    fitted = table.time_feature("fit", mixture(curves=CURVE_TYPES).fit, x, y)
    table.time_feature("predict", fitted.predict, x)
    table.time_feature("predict_proba", fitted.predict_proba, x, y)
    table.time_feature("score", fitted.score, x, y, describe_result="{:.3f} a point".format)
    grid = search(mixture(), {"curves": [["line"], ["line", "line"], CURVE_TYPES]}, cv=3)
    table.time_feature(
        "GridSearchCV, 10 fits", grid.fit, x, y, describe_result=lambda g: g.best_params_["curves"]
    )


def time_command_batch(table, group_count):
    CONTEST.save(table.directory / "true.toml")
    curves = "--curve exp --curve log --curve sine --curve line"
    table.time_command(
        f"simulate --model true.toml --groups {group_count} --points 400 -o g.csv --truth t.csv"
    )
    table.time_command(f"learn g.csv t.csv {curves} -o model.toml")
    table.time_command("fit g.csv --model model.toml -o found.csv")
    table.time_command(
        "score found.csv t.csv --json", lambda out: f"RMSE {json.loads(out)['rmse']:.4f}"
    )
    table.time_command("fit g.csv --model model.toml --report batch.html")


def time_command_single_fit(table, row_count):
    simulation = unbraid.simulate(MIXTURE, 1, row_count)
    pl.DataFrame({"x": simulation.x, "y": simulation.y}).write_csv(table.directory / "set.csv")
    xs, ys = unbraid.make_wave(row_count, 0)
    pl.DataFrame({"x": xs, "y": ys}).write_csv(table.directory / "wave.csv")
    fit = "fit set.csv --curve line --curve saturation"
    table.time_command(f"{fit} --save fit.json")
    table.time_command(f"{fit} --plot fit.png")
    table.time_command(f"{fit} --report fit.html")
    table.time_command("predict fit.json set.csv -o new.csv")
    table.time_command(
        "calibrate wave.csv --degree 1..9 --json", lambda out: f"degree {json.loads(out)['degree']}"
    )


def compare_with_script(directory):
    """A whole command beside the script that it replaces, which has good start values."""
    import_peer("pandas")
    x = np.linspace(0, 10, 200)
    y = np.random.default_rng(0).normal(3 * np.exp(-x / 2) + 1, 0.1)
    pl.DataFrame({"x": x, "y": y}).write_csv(directory / "decay.csv")
    script = (
        "import numpy as np, pandas as pd; from scipy.optimize import curve_fit;"
        "d = pd.read_csv('decay.csv');"
        "print(curve_fit(lambda x, a, t, c: a*np.exp(-x/t) + c, d.x, d.y, [3, 2, 1]))"
    )
    arguments = "fit", "decay.csv", "--curve", "a*exp(-x/t) + c"
    timings = common.time_alternately(
        {
            "script": lambda: subprocess.check_output(
                [sys.executable, "-c", script], cwd=directory
            ),
            "unbraid": lambda: run_command(*arguments, directory=directory),
        }
    )
    peer_seconds, seconds = timings["script"][1], timings["unbraid"][1]
    row = [
        *map(format_duration, (seconds, peer_seconds)),
        common.format_ratio(peer_seconds / seconds),
    ]
    print_table(
        "A whole command on 200 rows", ["unbraid", "pandas and curve_fit", "Speed-up"], [row]
    )


def time_subjects(table, subject_count):
    rng, subjects = np.random.default_rng(0), np.arange(subject_count).repeat(6)
    x, classes = rng.uniform(0, 10, len(subjects)), subjects % 2
    y = rng.normal(rng.normal(1, 1, subject_count)[subjects] + (0.5 + classes / 2) * x, 0.7)
    table.time_feature(
        "fit, every core",
        unbraid.fit,
        x,
        y,
        "line",
        k=2,
        subjects=subjects,
        describe_result=lambda fit: f"{np.mean(fit.labels == classes):.1%} of labels right",
    )


def time_startup(table, include_compilation):
    table.size, table.is_small = "", True
    for code in "pass", "import unbraid", "from unbraid import fit":
        table.time_feature(
            f"`python -c '{code}'`", subprocess.check_call, [sys.executable, "-c", code]
        )
    table.time_command("--help")
    simulation = unbraid.simulate(MIXTURE, 1, 200)
    table.set_size(200, "points", is_small=False)
    new_formulas = ["p + q*x", "r*tanh(x/s) + t*sqrt(x)"]
    unbraid.fit(simulation.x, simulation.y, CURVE_TYPES)
    table.time_feature(
        "The first fit of a new formula", unbraid.fit, simulation.x, simulation.y, new_formulas
    )
    if include_compilation:
        pl.DataFrame({"x": simulation.x, "y": simulation.y}).write_csv(table.directory / "set.csv")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(table.directory / "cache")}
        arguments = ["fit", "set.csv", "--curve", "line", "-k", "2"]
        table.time_feature(
            "The first run: compiling",
            run_command,
            *arguments,
            directory=table.directory,
            environment=environment,
        )


def main(argv):
    quick = common.build_parser(__doc__).parse_args(argv).quick
    with tempfile.TemporaryDirectory() as directory:
        table = ResultTable(Path(directory))
        for title, function, unit, sizes in (
            ("Python: a batch", time_python_batch, "groups", (20, 5000)),
            ("Python: one data set", time_python_single_fit, "points", (200, 100_000)),
            ("Python: random intercepts", time_subjects, "subjects", (1000, 10_000, 100_000)),
            ("The estimator", time_estimator, "points", (200, 20_000)),
            ("Whole commands, every core: a batch", time_command_batch, "groups", (20, 600)),
            (
                "Whole commands, every core: one set",
                time_command_single_fit,
                "points",
                (200, 100_000),
            ),
        ):
            with skip_if_missing(title):
                for size in sizes[:1] if quick else sizes:
                    table.set_size(size, unit, is_small=size == sizes[0])
                    function(table, size)
                table.print_rows(title)
        with skip_if_missing("the script"):
            compare_with_script(table.directory)
        time_startup(table, include_compilation=not quick)
        table.print_rows("Starting up")


if __name__ == "__main__":
    common.run_benchmark(main)
