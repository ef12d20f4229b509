"""Mixtures with other families, subjects and share variables, on public data, beside flexmix."""

import json
import shutil
import subprocess
from statistics import mean, median

import common
import polars as pl
from common import (
    format_duration,
    format_ratio,
    get_shared_path,
    print_table,
    skip_if_missing,
    time_call,
)

import unbraid

TOLERANCE = 0.05  # of log-likelihood


def read_cases():
    cases = json.loads(get_shared_path("data/models/cases.json").read_text())
    return {case["name"]: case for case in cases if case["k"] > 1}


def build_arguments(case):
    """The positional arguments and the options of `fit` for the case's model."""
    table = pl.read_csv(get_shared_path(f"data/models/{case['file']}"), infer_schema_length=None)
    share_variables = case.get("share_covariates", [])
    options = {"family": case["family"], "outliers": False, "k": case["k"]}
    options |= {"share_variables": share_variables} if share_variables else {"shares": "constant"}
    options |= {"noise": case["dispersion"], "tie": case["shared_parameters"] or None}
    if "trials" in case:
        options["trials"] = table[case["trials"]].to_numpy()
    if "subject" in case:
        options["subjects"] = table[case["subject"]].to_numpy()
        options["random_effects"] = "intercept" if case.get("random_intercept") else "none"
    x = {name: table[name].to_numpy() for name in case["x"] + share_variables}
    return (x, table[case["y"]].to_numpy(), case["mean"]), options


def time_flexmix(case):
    """The CPU seconds of 10 starts, or None if flexmix cannot fit the model."""
    if case["peer"]["name"] != "flexmix" or not shutil.which("Rscript"):
        return None
    files = get_shared_path("data/models/time_peer.R"), get_shared_path("data/models/cases.json")
    process = subprocess.run(["Rscript", *files, case["name"], "1"], capture_output=True, text=True)
    return None if process.returncode else float(process.stdout.split()[-1])


def main(argv):
    parser = common.build_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args(argv)
    seeds, rows, ratios = range(1 if arguments.quick else arguments.seeds), [], []
    with skip_if_missing("the reference models"):
        for case in list(read_cases().values())[: 2 if arguments.quick else None]:
            data, options = build_arguments(case)
            unbraid.fit(*data, **options)
            runs = [time_call(unbraid.fit, *data, seed=seed, **options) for seed in seeds]
            required = case["best_log_likelihood"] - TOLERANCE
            reached = mean(float(fit.log_likelihood > required) for fit, _ in runs)
            seconds, peer_seconds = median(run[1] for run in runs), time_flexmix(case)
            rows.append(
                [case["name"], len(data[1]), f"{reached:.0%}", format_duration(seconds), "", ""]
            )
            if peer_seconds:
                ratios.append(peer_seconds / seconds)
                rows[-1][-2:] = format_duration(peer_seconds), format_ratio(ratios[-1])
        rows += [["Median", "", "", "", "", format_ratio(median(ratios))]] if ratios else []
        header = ["Model", "Rows", "Seeds at the best", "Time", "flexmix, 10 starts", "Speed-up"]
        print_table("The best known log-likelihood, and the time to reach it", header, rows)


if __name__ == "__main__":
    common.run_benchmark(main)
