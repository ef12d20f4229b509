"""Shared by the benchmarks: the environment, timing, and Markdown tables."""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
UNBRAID = [sys.executable, "-m", "unbraid"]

# These make imports and numpy slower than a user's.
_UNSET = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")


class MissingDependency(Exception):
    """A peer or a data set that is not on this machine."""


def run_benchmark(main):
    """Run a section's ``main``, starting Python again if the environment would bias it."""
    environment = {
        key: value for key, value in os.environ.items() if key not in _UNSET
    } | _ONE_THREAD
    if environment != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, environment)
    warnings.simplefilter("ignore")
    sys.exit(main(sys.argv[1:]))


def build_parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--quick", action="store_true", help="tiny sizes, to check the scripts")
    return options


def import_peer(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingDependency(f"{module.split('.')[0]} is not installed") from None


def get_shared_path(name):
    if not (SHARED / name).exists():
        raise MissingDependency(f"../shared/{name} is absent")
    return SHARED / name


@contextmanager
def skip_if_missing(description):
    try:
        yield
    except MissingDependency as reason:
        print(f"\nSkipped {description}: {reason}.")


def time_call(function, *arguments, **options):
    """The result of one call, and its seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def time_warm_calls(function, *arguments, **options):
    """The result, and the median seconds of calls after a first, repeated for 0.2 s."""
    result, durations = function(*arguments, **options), []
    while sum(durations) < 0.2:
        durations.append(time_call(function, *arguments, **options)[1])
    return result, statistics.median(durations)


def time_alternately(functions, round_count=5):
    """``timed_warm`` for a dict of functions. They alternate, as a machine's speed drifts."""
    results = [
        {label: time_warm_calls(function) for label, function in functions.items()}
        for _ in range(round_count)
    ]
    return {
        label: (result, statistics.median(result_set[label][1] for result_set in results))
        for label, (result, _) in results[0].items()
    }


def run_command(*arguments, directory, environment=None):
    """Run unbraid as a whole process, and return what it prints."""
    command_line = [*UNBRAID, *map(str, arguments)]
    process = subprocess.run(
        command_line, cwd=directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        raise RuntimeError(
            f"unbraid {' '.join(command_line[len(UNBRAID) :])} failed:\n{process.stderr}"
        )
    return process.stdout


def format_duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size or unit == "µs":
            return f"{_format_three_digits(seconds / size)} {unit}"


def format_ratio(ratio):
    return f"{_format_three_digits(ratio)}×"


def _format_three_digits(value):
    return f"{float(f'{value:.3g}'):,g}"


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n")
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
