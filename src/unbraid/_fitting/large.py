"""One large data set: search on a sample, then take Newton steps on sums over all the rows."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._engine.records.constants import (
    BEST,
    COUNT,
    FIT_WITHOUT_INTERVALS,
    FITTED,
    NOISE_SELECTION,
    SEARCH,
    STEP,
    UNDETERMINED,
)
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.model import ModelArrays
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import SEPARATE
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.diagnostics import find_unsupported_curves
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings, run_engine
from unbraid._fitting.shards import Shards
from unbraid._fitting.state import split_state
from unbraid._fitting.unexplained import find_unexplained, list_scanned_curves
from unbraid._formula.roles import FREQUENCY, LOCATION

MAX_DIRECT_ROWS = 12_000  # a larger data set takes this path
_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 8192, 100_000
_MIN_COMPONENT_ROWS = 64  # keep a rare curve, or rare outliers, in the final sample's fit
_TOLERANCE = 1e-4
_UNCERTAINTY_FIELDS = (
    "estimate",
    "sd",
    "limits",
    "covariance_factor",
    "parameter_flags",
    "degrees_of_freedom",
    "information",
)

# A model and a state of it, which is all 0 if there is no fit.
type Found = tuple[CompiledModel, Floats]
# A search of a sample, which may start from an earlier result.
type Search = Callable[[FitInput, Found | None], Found]


def fit_large(
    data: FitInput,
    settings: Settings,
    search: Search,
    include_row_outputs: bool,
    sample_size: int = _SAMPLE_SIZE,
) -> tuple[CompiledModel, EngineOutput]:
    shards = Shards(data, settings)
    found, sample = _search_samples(shards, search, sample_size)
    compiled, state = found
    if len(data.y) <= MAX_DIRECT_ROWS:
        warm_start = state if state.any() else None
        return compiled, run_engine(
            compiled,
            data,
            settings,
            warm_start=warm_start,
            search_budget_factor=0.0,
            include_row_outputs=include_row_outputs,
        )
    output, work = _fit_sample(shards, found, sample, FIT_WITHOUT_INTERVALS)
    if output.outcome[0] == FITTED and find_unsupported_curves(compiled, output).any():
        sample = shards.merge_rows(sample, shards.draw_sample(_MAX_SAMPLE_SIZE))
        output, work = _fit_sample(
            shards, (compiled, output.state[0]), sample, FIT_WITHOUT_INTERVALS
        )
    if output.outcome[0] != FITTED:
        return compiled, replace(
            output, **shards.allocate_row_outputs(compiled, include_row_outputs)
        )
    return compiled, _fit_all_rows(shards, compiled, output, work, include_row_outputs)


def make_fixed_model_search(compiled: CompiledModel, settings: Settings) -> Search:
    def search(sample: FitInput, earlier: Found | None) -> Found:
        warm_start = earlier[1] if earlier and earlier[1].any() else None
        return compiled, run_engine(
            compiled, sample, settings, task=SEARCH, warm_start=warm_start
        ).state[0]

    return search


def _search_samples(shards: Shards, search: Search, sample_size: int) -> tuple[Found, Integers]:
    """Search a sample, check the result on all the rows, and search again for what is left.

    Also returns the rows on which to select the nuisance model.
    """
    data, sample = shards.data, shards.draw_sample(sample_size)
    found = search(data.take(sample), None)
    output, work = _fit_sample(shards, found, sample, SEARCH)
    if output.outcome[0] != FITTED:
        return found, sample
    if list_scanned_curves(found[0], output):
        # A term that fits the sample by chance would itself dominate the residuals of all rows.
        output.state[0] = _run_newton(shards, found[0], output.state[0].copy(), work, 3)[0]
    unexplained = find_unexplained(shards, found[0], output, work, sample)
    extra_rows = unexplained.feature_rows, unexplained.rare_rows
    if any(map(len, extra_rows)):
        enriched = shards.merge_rows(sample, *extra_rows)
        found = search(data.take(enriched), found)
        output = _fit_sample(shards, found, enriched, SEARCH)[0]
        sample = shards.merge_rows(sample, unexplained.feature_rows)
        sample = _add_rare_components(shards, sample, enriched, output.labels)
    if unexplained.frequency and list_scanned_curves(found[0], output):
        if unexplained.sample_size > sample_size:
            size = min(unexplained.sample_size, _MAX_SAMPLE_SIZE)
            sample = shards.merge_rows(sample, shards.draw_sample(size))
        settings = shards.settings._replace(frequency_hint=unexplained.frequency)
        found = make_fixed_model_search(found[0], settings)(data.take(sample), found)
    return found, sample


def _add_rare_components(
    shards: Shards, sample: Integers, enriched: Integers, labels: Integers
) -> Integers:
    """Rows selected by y distort the noise, so add only those that a rare component needs."""
    is_extra, parts = ~np.isin(enriched, sample), [sample]
    for label in np.unique(labels):
        rows = enriched[is_extra & (labels == label)]
        deficit = _MIN_COMPONENT_ROWS - np.sum(~is_extra & (labels == label))
        if deficit > 0 and len(rows):
            parts.append(rows[:: math.ceil(len(rows) / deficit)])
    return shards.merge_rows(*parts)


def _fit_sample(
    shards: Shards, found: Found, rows: Integers, task: int
) -> tuple[EngineOutput, Workspace]:
    """Refit without a search. With the task `SEARCH`, the noise model stays as it is."""
    (compiled, state), settings = found, shards.settings
    if task == SEARCH:
        settings = settings._replace(disabled_features=settings.disabled_features | NOISE_SELECTION)
    work, sample = compiled.allocate_workspace(len(rows)), shards.data.take(rows)
    warm_start, search_budget_factor = (state, 0.0) if state.any() else (None, 1.0)
    return run_engine(
        compiled,
        sample,
        settings,
        task=task,
        warm_start=warm_start,
        search_budget_factor=search_budget_factor,
        work=work,
    ), work


def _fit_all_rows(
    shards: Shards,
    compiled: CompiledModel,
    sampled: EngineOutput,
    work: Workspace,
    include_row_outputs: bool,
) -> EngineOutput:
    """The fields that only a search can fill are kept from the sample's output."""
    arrays = compiled.arrays
    state, stepped = _run_newton(shards, compiled, sampled.state[0].copy(), work)
    if shards.settings.order == "share" and not (shards.data.labels >= 0).any():
        order = _sort_by_count(arrays, work.evaluation.residual_statistics[:-1, COUNT])
        if (np.diff(order) < 0).any():
            _permute_curves(arrays, state, order)
            sampled.deletion_loss[0] = sampled.deletion_loss[0, order]
            state, stepped = _run_newton(shards, compiled, state, work)
    totals = shards.classify_rows(compiled, state, work, include_row_outputs)
    split_state(arrays, state).fields[:] = split_state(arrays, sampled.state[0]).fields
    # Only the sample's fit has tested whether a wave or a peak fits by chance.
    is_scanned = np.isin(arrays.role, (FREQUENCY, LOCATION))
    uncertainty = {name: getattr(stepped, name) for name in _UNCERTAINTY_FIELDS}
    uncertainty["parameter_flags"] |= sampled.parameter_flags * is_scanned & UNDETERMINED
    return replace(sampled, state=state[None], **totals, **uncertainty)


def _sort_by_count(arrays: ModelArrays, counts: Floats) -> Integers:
    """The permutation that sorts each class of exchangeable curves by decreasing count."""
    classes, order = arrays.exchangeable_class, np.empty(len(counts), int)
    order[np.argsort(classes, kind="stable")] = np.lexsort((-counts, classes))
    return order


def _permute_curves(arrays: ModelArrays, state: Floats, order: Integers) -> None:
    parts, indices = split_state(arrays, state), arrays.parameter_indices[:-1]
    is_used = np.arange(indices.shape[1]) < arrays.block_sizes[:-1, None]
    parts.parameters[indices[is_used]] = parts.parameters[indices[order][is_used]]
    # With a shared scale, only the last column, a spline's smoothing parameter, is a curve's own.
    first = 0 if parts.variance_model >= SEPARATE else -1
    parts.scale_blocks[:, first:] = parts.scale_blocks[order, first:]
    parts.log_weights[:-1] = parts.log_weights[order]


def _run_newton(
    shards: Shards, compiled: CompiledModel, state: Floats, work: Workspace, max_steps: int = 30
) -> tuple[Floats, EngineOutput]:
    """Newton's method with step halving. Returns the maximum, and its uncertainty."""
    end, best_objective, best_state = compiled.arrays.unknown_count, -math.inf, state
    no_rows, settings = shards.data.take(slice(0)), shards.settings
    for step in range(max_steps):
        objective = shards.sum_equations(compiled, state, work)
        if step and not objective > best_objective - _TOLERANCE:
            state[:end] = (state[:end] + best_state[:end]) / 2
            continue
        # The tolerance grows, since many small gains mean a ridge with nothing more to gain.
        is_stalled = objective < best_objective + _TOLERANCE * 2**step
        best_objective, best_state = objective, state
        stepped = run_engine(
            compiled,
            no_rows,
            settings,
            task=STEP,
            warm_start=state,
            include_row_outputs=True,
            work=work,
        )
        state = work.solution.states[BEST].copy()
        if is_stalled or split_state(compiled.arrays, state).objective < _TOLERANCE:
            break
    return best_state, stepped
