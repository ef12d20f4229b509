"""Mixtures of lines on public data sets, beside R's flexmix and mixtools."""

import csv
import json
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import common
import polars as pl
from common import (
    format_duration,
    format_ratio,
    get_shared_path,
    import_peer,
    print_table,
    skip_if_missing,
    time_warm_calls,
)

import unbraid

TOLERANCE = 0.1  # of log-likelihood; flexmix's unbiased noise alone costs it up to 0.03
BASELINE = "flexmix, 10 starts"
SAME_MODEL = ["unbraid", "flexmix, 1 start", BASELINE, f"{BASELINE}, minprior=0", "mixtools"]
DEFAULTS = ["unbraid, defaults", BASELINE, f"{BASELINE}, concomitant"]


class Run(NamedTuple):
    seconds: float
    log_likelihood: float
    labels: list


def read_cases():
    """The cases that the R packages can fit: those whose curves are polynomials."""
    listed = json.loads(get_shared_path("data/cases.json").read_text())
    cases = [case for case in listed if "flexmix" in case["peers"]]
    for case in cases:
        table = pl.read_csv(get_shared_path(f"data/{case['file']}"), infer_schema_length=None)
        case["points"] = table.select(x=case["x"], y=case["y"]).cast(pl.Float64)
        case["hidden"] = table[case["label"]].to_list() if case["label"] else None
        case["k"], case["degree"] = len(case["curves"]), case["curves"][0].count("x")
    return cases


def run_unbraid(case, seed, **options):
    x, y = case["points"].to_numpy().T
    fit, seconds = time_warm_calls(
        unbraid.fit, x, y, case["curves"], seed=seed, workers=1, **options
    )
    return Run(seconds, fit.log_likelihood, fit.labels)


def run_r(package, cases, noise, seeds):
    """Rows of case, method, seconds, log-likelihood and labels. R's start-up is not timed."""
    if not shutil.which("Rscript"):
        raise common.MissingDependency("R is not installed")
    with tempfile.TemporaryDirectory() as name:
        directory, script = Path(name), Path(__file__).with_suffix(".R")
        index = [{key: case[key] for key in ("name", "k", "degree")} for case in cases]
        pl.DataFrame(index).write_csv(directory / "cases.csv")
        for case in cases:
            case["points"].write_csv(directory / f"{case['name']}.csv")
        command_line = ["Rscript", script, package, noise, str(seeds), directory]
        process = subprocess.run(command_line, capture_output=True, text=True)
        if process.returncode == 3:
            raise common.MissingDependency("that R package is not installed")
        if process.returncode:
            raise RuntimeError(f"{package} failed:\n{process.stderr}")
        return list(csv.reader((directory / f"{package}.csv").read_text().splitlines()))[1:]


def collect_runs(cases, noise, seeds):
    runs = defaultdict(list)
    same_model = {"noise": noise, "shares": "constant", "outliers": False}

    def add_r(package, selected_cases):
        for name, method, seconds, log_likelihood, labels in run_r(
            package, selected_cases, noise, seeds
        ):
            runs[name, method].append(Run(float(seconds), float(log_likelihood), labels.split()))

    def add_ours(case):
        for seed in range(seeds):
            runs[case["name"], SAME_MODEL[0]].append(run_unbraid(case, seed, **same_model))
            runs[case["name"], DEFAULTS[0]].append(run_unbraid(case, seed))

    # A machine's speed drifts, so ours is timed just before and just after the baseline.
    with skip_if_missing("flexmix"):
        for case in cases:
            add_ours(case)
            add_r("flexmix", [case])
            add_ours(case)
    for case in cases:
        if (case["name"], SAME_MODEL[0]) not in runs:
            add_ours(case)
    with skip_if_missing("mixtools"):
        add_r("mixtools", cases)
    return dict(runs)


def print_runs(title, cases, runs, methods, quality):
    """One row per case. The last column is the speed-up of the first method over `BASELINE`."""
    methods = [method for method in methods if (cases[0]["name"], method) in runs]
    rows, ratios = [], []
    for case in cases:
        own = {method: runs[case["name"], method] for method in methods}
        seconds = {method: median(run.seconds for run in own[method]) for method in methods}
        cells = [
            format_duration(seconds[method]) + quality(case, own[method]) for method in methods
        ]
        if BASELINE in methods:
            ratios.append(seconds[BASELINE] / seconds[methods[0]])
        rows.append(
            [case["name"], len(case["points"]), *cells, format_ratio(ratios[-1]) if ratios else ""]
        )
    if ratios:
        rows.append(["Median", "", *[""] * len(methods), format_ratio(median(ratios))])
    print_table(title, ["Data", "Points", *methods, "Speed-up over 10 starts"], rows)


def format_rand_index(case, runs):
    if not case["hidden"]:
        return ""
    index = import_peer("sklearn.metrics").adjusted_rand_score
    return f", {median(index(case['hidden'], run.labels) for run in runs):.2f}"


def main(argv):
    options = common.build_parser(__doc__)
    options.add_argument("--noise", choices=["separate", "shared"], default="separate")
    options.add_argument("--seeds", type=int, default=3)
    arguments = options.parse_args(argv)

    def format_success_rate(case, runs):
        best = case["best_log_likelihood"][arguments.noise]
        return f", {mean(float(run.log_likelihood > best - TOLERANCE) for run in runs):.0%}"

    with skip_if_missing("the mixtures of lines"):
        cases = read_cases()[3:5] if arguments.quick else read_cases()
        runs = collect_runs(cases, arguments.noise, 1 if arguments.quick else arguments.seeds)
        title = (
            f"The same model ({arguments.noise} noise): time, and runs that reach the best optimum"
        )
        print_runs(title, cases, runs, SAME_MODEL, format_success_rate)
        with skip_if_missing("the Rand index"):
            title = "Default options: time, and adjusted Rand index against the hidden labels"
            print_runs(title, cases, runs, DEFAULTS, format_rand_index)


if __name__ == "__main__":
    common.run_benchmark(main)
