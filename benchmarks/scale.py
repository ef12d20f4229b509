"""Scale: many groups from Parquet, one large data set, and the same result by every route."""

import json
import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import (
    UNBRAID,
    build_parser,
    format_duration,
    format_ratio,
    import_peer,
    print_table,
    run_benchmark,
    run_command,
    skip_if_missing,
    time_alternately,
    time_call,
)

import unbraid
from unbraid._simulation.contest import CONTEST

GROUPS_PER_PART = 10_000
THREE_CURVES = {
    "line": lambda x: 0.8 * x - 1,
    "exp": lambda x: 9 * np.exp(-0.4 * x) + 1,
    "sine": lambda x: 2 * np.sin(1.3 * x + 0.4) + 4,
}
NOISE, RARE_SHARE = 0.2, 0.005

# A child's peak memory starts at its parent's, so a bare interpreter stands between the two.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_command(*arguments, directory):
    """The seconds and the peak memory of unbraid as a whole process."""
    command_line = [sys.executable, "-c", METER, *UNBRAID, *map(str, arguments)]
    seconds, peak = subprocess.check_output(command_line, cwd=directory).split()
    size = int(peak) * (1 if sys.platform == "darwin" else 1024)
    return float(seconds), f"{size / 1e9:.2f} GB"


def write_groups(directory, groups, one_file=True):
    """Contest groups as Parquet, drawn in parts so that any number fits in memory."""
    parts, truths = directory / f"parts-{groups}", []
    parts.mkdir()
    for first in range(0, groups, GROUPS_PER_PART):
        simulation = unbraid.simulate(CONTEST, min(GROUPS_PER_PART, groups - first), seed=first)
        points = pl.DataFrame(simulation.columns()).with_columns(pl.col("group_id") + first)
        points.write_parquet(parts / f"{first:09}.parquet", compression="lz4")
        truths.append(pl.DataFrame(simulation.truth.columns()).drop("group_id"))
    if not one_file:
        return parts, pl.concat(truths)
    whole = directory / f"groups-{groups}.parquet"
    pl.scan_parquet(parts).sink_parquet(whole, compression="lz4")
    for part in parts.iterdir():
        part.unlink()
    return whole, pl.concat(truths)


def build_fit_command(data, output, *flags):
    return ["fit", str(data), "--model", "contest.toml", "-o", output, *flags]


def measure_many_groups(directory, groups, million):
    """Returns the smallest batch's file."""
    sizes = [groups, 10 * groups] + [100 * groups] * million
    batches = {size: write_groups(directory, size, one_file=size <= 10 * groups) for size in sizes}
    rows, first = [], None
    for size, workers in [(size, 2) for size in sizes] + [(10 * groups, 1)]:
        data, truth = batches[size]
        command_line = build_fit_command(data, "params.parquet", "--workers", workers)
        seconds, memory = measure_command(*command_line, directory=directory)
        errors = pl.read_parquet(directory / "params.parquet").select(truth.columns) - truth
        rmse = np.sqrt(np.mean(errors.to_numpy() ** 2))
        first = first or seconds
        cost = format_duration(seconds), format_ratio(seconds / first), memory
        rows.append([f"{size:,}", workers, *cost, f"{rmse:.4f}"])
    header = ["Groups", "Workers", "Time", "Against the first row", "Peak memory", "RMSE"]
    print_table("Contest groups of 400 points, Parquet to Parquet, whole command", header, rows)
    return batches[groups][0]


def measure_two_workers(points):
    batch = points["x"], points["y"], points["group_id"], CONTEST
    functions = {
        workers: partial(unbraid.fit_groups, *batch, workers=workers) for workers in (1, 2)
    }
    (_, one), (_, two) = time_alternately(functions).values()
    row = [
        f"{points['group_id'].n_unique():,}",
        format_duration(one),
        format_duration(two),
        format_ratio(one / two),
    ]
    print_table("fit_groups on two workers", ["Groups", "One", "Two", "Speed-up"], [row])


def draw_curves(points, shares):
    rng = np.random.default_rng(0)
    x, label = rng.uniform(0, 10, points), rng.choice(len(shares), points, p=shares)
    y = rng.normal(0, NOISE, points)
    for index, curve in enumerate(THREE_CURVES.values()):
        y[label == index] += curve(x[label == index])
    return x, y


def compute_max_error(fit):
    """The largest RMS distance between a true curve and the fitted one of its kind."""
    grid = np.linspace(0, 10, 500)
    pairs = zip(fit.curves, THREE_CURVES.values(), strict=True)
    return max(np.sqrt(np.mean((fitted(grid) - true(grid)) ** 2)) for fitted, true in pairs)


def measure_large_data(directory, points):
    even, rare = [0.4, 0.3, 0.3], [0.6, 0.4 - RARE_SHARE, RARE_SHARE]
    cases = [(points, even), (10 * points, even), (100 * points, even), (10 * points, rare)]
    flags = [word for name in THREE_CURVES for word in ("--curve", name)]
    unbraid.fit(*draw_curves(points, even), list(THREE_CURVES))
    rows, first = [], None
    for size, shares in cases:
        x, y = draw_curves(size, shares)
        fit, seconds = time_call(unbraid.fit, x, y, list(THREE_CURVES))
        found = f"{min(curve.share for curve in fit.curves):.2%}", f"{compute_max_error(fit):.4f}"
        pl.DataFrame({"x": x, "y": y}).write_parquet(directory / "large.parquet", compression="lz4")
        del fit, x, y
        _, memory = measure_command("fit", "large.parquet", *flags, directory=directory)
        first = first or seconds
        cost = format_duration(seconds), format_ratio(seconds / first), memory
        rows.append([f"{size:,}", f"{min(shares):.2%}", *found, *cost])
    header = ["Points", "Rarest share", "As fitted", "Worst curve's RMS error", "Time of fit"]
    header += ["Against the first row", "Peak memory of the command"]
    print_table("Three curves in one data set, default options, every core", header, rows)


def wait_for_checkpoint(process, directory, output):
    while not any(directory.glob(f".{output}.unbraid-resume/*.npz")):
        if process.poll() is not None:
            raise RuntimeError("The run ended before it could be disturbed. Use more groups.")
        time.sleep(0.002)


def start_command(command_line, directory):
    return subprocess.Popen([*UNBRAID, *command_line], cwd=directory, stdout=subprocess.DEVNULL)


def run_killed_and_resumed(directory, data):
    command_line = build_fit_command(data, "resumed.parquet")
    with start_command(command_line, directory) as process:
        wait_for_checkpoint(process, directory, "resumed.parquet")
        process.kill()
    resumed = json.loads(run_command(*command_line, "--json", directory=directory))["resumed"]
    return {
        f"Killed, then resumed with {resumed:,} groups done": read_estimates(directory, "resumed")
    }


def run_on_cluster(directory, data, points):
    distributed = import_peer("distributed")
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    workers = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    with distributed.LocalCluster(host="127.0.0.1", **addresses, **workers) as cluster:
        with distributed.Client(cluster) as client:
            batch = points["x"], points["y"], points["group_id"], CONTEST
            by_executor = unbraid.fit_groups(*batch, executor=client).estimates
        flags = "--scheduler", cluster.scheduler_address
        run_command(*build_fit_command(data, "cluster.parquet", *flags), directory=directory)
        with start_command(
            build_fit_command(data, "survived.parquet", *flags), directory
        ) as process:
            wait_for_checkpoint(process, directory, "survived.parquet")
            import_peer("psutil").Process(cluster.workers[0].pid).kill()
    return {
        "fit_groups with a Dask client": by_executor,
        "The command on a Dask cluster": read_estimates(directory, "cluster"),
        "The same, with a worker killed": read_estimates(directory, "survived"),
    }


def read_estimates(directory, name):
    return pl.read_parquet(directory / f"{name}.parquet").drop("group_id").to_numpy()


def compare_routes(directory, data, points):
    batch = unbraid.fit_groups(points["x"], points["y"], points["group_id"], CONTEST).estimates
    first_groups = points.filter(pl.col("group_id") < 100).partition_by("group_id")
    alone = [unbraid.fit(group["x"], group["y"], CONTEST).params for group in first_groups]
    run_command(*build_fit_command(data, "streamed.parquet"), directory=directory)
    routes = {
        "Each group alone": pl.DataFrame(alone).to_numpy(),
        "The command, from Parquet": read_estimates(directory, "streamed"),
        **run_killed_and_resumed(directory, data),
    }
    with skip_if_missing("the cluster"):
        routes |= run_on_cluster(directory, data, points)
    rows = [
        [route, f"{len(found):,}", f"{abs(found - batch[: len(found)]).max():g}"]
        for route, found in routes.items()
    ]
    header = ["Route", "Groups", "Largest difference from fit_groups"]
    print_table("The same estimates by every route", header, rows)


def main(argv):
    options = build_parser(__doc__)
    options.add_argument(
        "--million", action="store_true", help="also a million groups, with 16 GB in TMPDIR"
    )
    arguments = options.parse_args(argv)
    groups, points = (400, 3_000) if arguments.quick else (10_000, 100_000)
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        CONTEST.save(directory / "contest.toml")
        warm_up = unbraid.simulate(CONTEST)
        unbraid.fit(warm_up.x, warm_up.y, CONTEST)
        data = measure_many_groups(directory, groups, arguments.million)
        batch = pl.read_parquet(data)
        measure_two_workers(batch)
        measure_large_data(directory, points)
        compare_routes(directory, data, batch)


if __name__ == "__main__":
    run_benchmark(main)
