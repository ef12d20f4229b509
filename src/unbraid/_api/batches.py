"""Fitting a batch of groups that is held in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from unbraid._api.chunks import compute_chunk_bounds, map_chunks, merge_fits
from unbraid._core.columns import Integers
from unbraid._core.errors import InputError
from unbraid._discovery.solve import fit_data_set, solve_request
from unbraid._fitting.assembly import build_fits
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.large import MAX_DIRECT_ROWS
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings, run_engine
from unbraid._model import Model
from unbraid._public import Fit, Fits
from unbraid._results.fits import concatenate_fits
lazy from unbraid._global_fit.results import fit_globally

# Rows times the squared number of curves: enough to amortise a chunk's overhead, and few enough
# for progress reports and Ctrl-C.
_CHUNK_COST = 131_072
# Ctrl-C does not wait for other threads or machines, and their chunks have more overhead.
_THREADED_FACTOR, _REMOTE_FACTOR = 4, 16

Chunk = tuple[FitInput, Integers]  # rows sorted by group, and the first row of each group


def fit_in_memory(
    request: Model | SearchSpace,
    data: FitInput,
    group_indices: Integers,
    settings: Settings,
    executor: Any = None,
    progress: Callable[[int, int], None] | None = None,
    shared_params: tuple[str, ...] = (),
) -> Fits:
    """``group_indices`` has each row's group, numbered from 0 without gaps."""
    if isinstance(request, Model):
        compile_model(request, data)  # raises for an invalid model before any work
    order = None
    if (group_indices[1:] < group_indices[:-1]).any():
        order = np.argsort(group_indices, kind="stable")
        data, group_indices = data.take(order), group_indices[order]
    group_count = int(group_indices[-1]) + 1
    starts = np.searchsorted(group_indices, np.arange(group_count + 1))
    if shared_params and isinstance(request, Model):
        if executor is not None:
            raise InputError(
                "shared_params cannot be combined with executor: a global fit runs "
                "on one machine's cores. Drop one of the two."
            )
        fits = fit_globally(request, shared_params, data, starts, settings)
        if progress:
            progress(group_count, group_count)
        rows = slice(None) if order is None else order
        return merge_fits([(rows, fits)], len(group_indices), fits.groups, fits.refit)
    bounds = _plan_chunks(starts, request, settings.workers, executor is not None)
    chunks = (
        (data.take(slice(starts[first], starts[end])), starts[first : end + 1] - starts[first])
        for first, end in pairwise(bounds)
    )
    thread_count = min(settings.workers, len(bounds) - 1)
    chunk_settings = settings._replace(workers=1 if executor else settings.workers // thread_count)
    results = map_chunks(
        partial(fit_chunk, request, chunk_settings), chunks, thread_count, executor
    )

    def iterate_parts() -> Iterator[tuple[Integers | slice, Fits]]:
        for fits, (first, end) in zip(results, pairwise(bounds), strict=True):
            rows = slice(starts[first], starts[end])
            yield rows if order is None else order[rows], fits
            if progress:
                progress(end, group_count)

    refit = partial(_refit_group, request, data, starts, settings)
    return merge_fits(iterate_parts(), len(group_indices), list(range(group_count)), refit)


def fit_chunk(request: Model | SearchSpace, settings: Settings, chunk: Chunk) -> Fits:
    data, starts = chunk
    sizes = np.diff(starts)
    if isinstance(request, Model) and sizes.max() <= MAX_DIRECT_ROWS:
        compiled = compile_model(request, data)
        output = run_engine(compiled, data, settings, starts=starts, include_row_outputs=True)
        return build_fits(compiled, output, sizes, data)
    parts = []
    for first, end in pairwise(starts):
        group = data.take(slice(first, end))
        solved = solve_request(request, group, settings, include_row_outputs=True)
        fits = build_fits(solved.compiled, solved.output, np.array([end - first]), group)
        parts.append(replace(fits, warnings=[fits.warnings[0] + solved.warnings]))
    return concatenate_fits(parts)


def _plan_chunks(
    starts: Integers, request: Model | SearchSpace, worker_count: int, is_remote: bool
) -> list[int]:
    factor = _REMOTE_FACTOR if is_remote else _THREADED_FACTOR if worker_count > 1 else 1
    if isinstance(request, SearchSpace):
        max_rows, max_groups = int(starts[-1]), factor if is_remote else 1
    else:
        max_rows, max_groups = factor * _CHUNK_COST // len(request.curves) ** 2, len(starts)
    return compute_chunk_bounds(starts, max_rows, max_groups, worker_count)


def _refit_group(
    request: Model | SearchSpace, data: FitInput, starts: Integers, settings: Settings, index: int
) -> Fit:
    return fit_data_set(request, data.take(np.arange(starts[index], starts[index + 1])), settings)
