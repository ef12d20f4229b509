"""Run the benchmarks beside their peers, and print Markdown tables."""

import importlib
import os
import platform

from common import build_parser, format_duration, run_benchmark, time_call

# "intervals" is not named coverage.py, which numba would import in place of that library.
DEFAULT = [
    *("contest", "common_formulas", "single_curves", "mixtures", "reference_models", "miss_rate"),
    *("intervals", "features"),
]
ON_REQUEST = [
    *("noise", "curve_count", "discovery", "smooth_curves"),
    *("derived", "global_fit", "bootstrap", "scale"),
]


def main(argv):
    options = build_parser(__doc__)
    known = ", ".join(DEFAULT + ON_REQUEST)
    options.add_argument(
        "sections", nargs="*", help=f"from {known} (default: {', '.join(DEFAULT)})"
    )
    arguments = options.parse_args(argv)
    if unknown := set(arguments.sections) - {*DEFAULT, *ON_REQUEST}:
        options.error(f"there is no section {min(unknown)!r}. Choose from {known}.")
    print(describe_machine())
    for name in arguments.sections or DEFAULT:
        print(f"\n## {name}", flush=True)
        _, seconds = time_call(importlib.import_module(name).main, ["--quick"] * arguments.quick)
        print(f"\nThis section took {format_duration(seconds)}.")


def describe_machine():
    import numba
    import numpy
    from llvmlite.binding import get_host_cpu_name

    import unbraid

    return (
        f"unbraid {unbraid.__version__}, Python {platform.python_version()}, "
        f"numpy {numpy.__version__}, numba {numba.__version__}; {platform.system()} "
        f"{platform.machine()} ({get_host_cpu_name()}), {os.cpu_count()} cores. "
        "Times are warm and on one core unless a row says otherwise."
    )


if __name__ == "__main__":
    run_benchmark(main)
