"""Validation and test files: reading them, and finding the ledger of a test file."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from unbraid._cli.terminal import print_notes
from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._holdout.ledger import LEDGER_NAME, Ledger
from unbraid._holdout.samples import as_matrix, take_rows
from unbraid._tables import ReadOptions, TableColumns, convert_columns, read_points


def read_held_out(path: str, options: ReadOptions, training: TableColumns) -> TableColumns:
    """Read the columns of the same names as in ``training``, with dates on the same axis."""
    reference = replace(training.roles, per_point={})
    points = read_points(
        path, options, variables=tuple(reference.x), times=training.times, reference=reference
    )
    print_notes(*(note for note in points.notes if note not in training.notes))
    return points


def find_ledger(
    test_path: PathLike, points: TableColumns, outputs: Iterable[PathLike | None]
) -> Ledger:
    """Return the ledger in the directory of ``test_path``, from which ``points`` were read.

    Symbolic links are followed, and standard input counts as a file in the working directory.
    """
    if any(path is not None and Path(path).resolve().name == LEDGER_NAME for path in outputs):
        raise InputError(f"{LEDGER_NAME} is the ledger of test sets. Give the output another name.")
    path = Path(test_path).resolve().parent / LEDGER_NAME
    if not points.times:
        return Ledger(path)
    # The x of a date depends on --time-unit and on the training file's first day.
    times = {variable: axis.copy() for variable, axis in points.times.items()}
    for axis in times.values():
        axis.update({"unit": "seconds", "origin": "1970-01-01T00:00:00"})
    absolute = convert_columns(points.table, points.roles, times)
    sample = absolute.x, absolute.y
    finite_rows = np.flatnonzero(np.isfinite(as_matrix(sample)).all(axis=1))
    return Ledger(path, known_as=take_rows(sample, finite_rows))
