"""Splitting a batch into chunks of complete groups, running them, and merging their results."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid._core.columns import Integers
from unbraid._core.errors import InputError
from unbraid._core.threads import map_parallel
from unbraid._core.version import __version__
from unbraid._public import Fits
from unbraid._results.fits import ROW_FIELDS, concatenate_fits

_MIN_TAIL_ROWS = 2048


def compute_chunk_bounds(
    starts: Integers, max_rows: int, max_groups: int, worker_count: int = 1
) -> list[int]:
    """Return the first group of each chunk, followed by the number of groups.

    ``starts`` has the first row of each group, followed by the number of rows. With several
    workers the last chunks shrink, so that the workers finish together.
    """
    bounds = [0]
    while (first := bounds[-1]) < len(starts) - 1:
        if worker_count > 1:
            tail_rows = int(starts[-1] - starts[first]) // (2 * worker_count)
            max_rows = min(max_rows, max(tail_rows, _MIN_TAIL_ROWS))
        end = int(np.searchsorted(starts, starts[first] + max_rows, side="right")) - 1
        bounds.append(min(max(end, first + 1), first + max_groups))
    return bounds


def map_chunks[Chunk](
    fit_chunk: Callable[[Chunk], Fits], chunks: Iterable[Chunk], thread_count: int, executor: Any
) -> Iterator[Fits]:
    """Yield the result of each chunk in order, computed on local threads or by ``executor``."""
    if executor is None:
        yield from map_parallel(fit_chunk, chunks, thread_count)
        return
    if not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"executor is {executor!r:.60}; expected an object with a submit method, "
            "such as a Dask client."
        )
    futures = [executor.submit(_run_on_worker, __version__, fit_chunk, chunk) for chunk in chunks]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def check_version(host: str, version: str | None, expected: str) -> None:
    if version != expected:
        raise InputError(
            f"{host} has {f'unbraid {version}' if version else 'no unbraid'}, but the client has "
            f"unbraid {expected}. Install unbraid=={expected} there, and restart it."
        )


def _run_on_worker[Chunk](version: str, fit_chunk: Callable[[Chunk], Fits], chunk: Chunk) -> Fits:
    check_version("A worker", __version__, version)
    return fit_chunk(chunk)


def merge_fits(
    parts: Iterable[tuple[Integers | slice, Fits]], row_count: int, groups: list[Any], refit: Any
) -> Fits:
    """Concatenate the groups of the parts, and write their per-row results to the given rows.

    The rows are copied as each part arrives, so they are never held twice.
    """
    labels, probability = np.full(row_count, -1), np.full(row_count, np.nan)
    probabilities, per_group = np.zeros((row_count, 0)), []
    for rows, fits in parts:
        curve_count = fits.probabilities.shape[1]
        if (extra_count := curve_count - probabilities.shape[1]) > 0:
            probabilities = np.pad(probabilities, [(0, 0), (0, extra_count)])
        labels[rows], probability[rows] = fits.labels, fits.probability
        probabilities[rows, :curve_count] = fits.probabilities
        per_group.append(drop_row_results(fits))
    merged = replace(concatenate_fits(per_group), groups=groups, refit=refit)
    return replace(merged, labels=labels, probability=probability, probabilities=probabilities)


def drop_row_results(fits: Fits, names: Iterable[str] = ROW_FIELDS) -> Fits:
    # A copy, because an empty view would keep the whole array alive.
    return replace(fits, **{name: getattr(fits, name)[:0].copy() for name in names})
