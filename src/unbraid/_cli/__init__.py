"""The ``unbraid`` command: its subcommands, and the mapping of errors to exit statuses."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from unbraid._cli.terminal import (
    ARGUMENTS,
    EXIT_BROKEN_PIPE,
    EXIT_ERROR,
    EXIT_INTERRUPTED,
    print_notes,
    print_warnings,
)
from unbraid._core.errors import FitWarning, InputError
from unbraid._core.version import __version__

_COMMANDS = ("demo", "fit", "predict", "learn", "simulate", "score", "calibrate")
_OUTLIERS_SWITCHES = {
    **dict.fromkeys(("true", "yes", "on"), ("--outliers",)),
    **dict.fromkeys(("false", "no", "off"), ("--no-outliers",)),
    "auto": (),
}
_EXAMPLES = """\
Examples:
  unbraid demo
  unbraid fit data.csv --curve line -k 2 --plot fit.png
  unbraid fit data.xlsx --x dose --y effect --curve "top*x/(half + x)"
  unbraid fit test.csv --model model.toml -o submission.csv

unbraid COMMAND --help lists a command's options."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    ARGUMENTS.set(arguments)
    # The final garbage collection of numba's and polars' objects would take a tenth of a second.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Commands print a fit's warnings from its result, after the summary.
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            warnings.showwarning = _show_warning
            status = _build_app(arguments)(_normalize_outliers_flag(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again at exit, which must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        print_notes("Interrupted.")
        return EXIT_INTERRUPTED
    except SystemExit:
        raise
    except BaseException as error:  # a panic in polars is not an Exception
        print_notes(f"Error: {_describe_error(error)}")
        return EXIT_ERROR
    return status


def _describe_error(error: BaseException) -> str:
    if isinstance(error, InputError | CycloptsError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer rows, or split the data into groups."
    if sys.flags.dev_mode:
        raise error
    return (
        f"Unexpected {type(error).__name__}: {error!s:.500}\n"
        "This is a bug in unbraid. For a traceback to report, set PYTHONDEVMODE=1."
    )


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_warnings([str(message)])


def _build_app(arguments: list[str]) -> App:
    app = App(
        name="unbraid",
        help="Separate the curves tangled in one scatter plot.",
        help_epilogue=_EXAMPLES,
        help_format="plaintext",
        version=__version__,
        default_parameter=Parameter(negative=(), show_default=False, json_list=False),
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_int_as_exit_code_else_zero",
    )
    # Only the requested command's module is imported.
    names = arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS
    for index, name in enumerate(names):
        command = getattr(import_module(f"unbraid._cli.{name}"), f"run_{name}")
        app.command(command, name=name, sort_key=index, help_epilogue="")
    return app


def _normalize_outliers_flag(arguments: list[str]) -> list[str]:
    """Accept ``--outliers VALUE`` as well as the plain switch."""
    normalized: list[str] = []
    for argument in arguments:
        if normalized[-1:] == ["--outliers"] and argument.lower() in _OUTLIERS_SWITCHES:
            normalized[-1:] = _OUTLIERS_SWITCHES[argument.lower()]
        else:
            normalized.append(argument)
    return normalized
