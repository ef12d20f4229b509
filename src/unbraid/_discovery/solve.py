"""The fit of one data set, whether its curves are given or are to be discovered."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from unbraid._discovery.ambiguity import describe_ambiguity
from unbraid._discovery.candidates import CandidateFit
from unbraid._discovery.dithering import add_dither, select_dither
from unbraid._discovery.progress import show_discovery_progress
from unbraid._discovery.stepwise import StepwiseSearch
from unbraid._engine.records.constants import FITTED, SEARCH
from unbraid._engine.records.job import EngineOutput
from unbraid._fitting.assembly import build_fit
from unbraid._fitting.compilation import CompiledModel, compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.large import MAX_DIRECT_ROWS, Found, fit_large, make_fixed_model_search
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings, run_engine
from unbraid._fitting.shards import Shards
from unbraid._formula.builtin_curves import DISCOVERY_CURVES
from unbraid._model import Curve, Model
from unbraid._public import Fit
from unbraid._results import Candidate

_MAX_RANKING_LENGTH = 30
# Rows on which the curves are counted. Lines 3 standard deviations apart need about 3,000.
_SAMPLE_SIZE = 4096
_MIN_SAMPLED_SUBJECTS = 500
# A sample with more outliers gains little from more of them, and their bands would pass for curves.
_MAX_ENRICHED_OUTLIER_SHARE = 0.025
_PILOT_SIZE = 800  # rows of a first search, which the search on the whole sample resumes


class Solved(NamedTuple):
    compiled: CompiledModel
    output: EngineOutput
    candidates: list[CandidateFit]  # of a discovery, the selected one first

    @property
    def warnings(self) -> tuple[str, ...]:
        is_discovered = self.candidates and self.output.outcome[0] == FITTED
        return describe_ambiguity(self.candidates) if is_discovered else ()

    @property
    def ranking(self) -> tuple[Candidate, ...]:
        return tuple(fit.build_record() for fit in self.candidates[:_MAX_RANKING_LENGTH])


def fit_data_set(request: Model | SearchSpace, data: FitInput, settings: Settings) -> Fit:
    solved = solve_request(request, data, settings, include_row_outputs=True)
    fit = build_fit(solved.compiled, solved.output, data)
    if not solved.candidates:
        return fit
    return replace(
        fit, ranking=solved.ranking, criterion="BIC", warnings=fit.warnings + solved.warnings
    )


def solve_request(
    request: Model | SearchSpace, data: FitInput, settings: Settings, include_row_outputs: bool
) -> Solved:
    if isinstance(request, SearchSpace):
        with show_discovery_progress():
            return _discover_curves(request, data, settings, include_row_outputs)
    compiled = compile_model(request, data)
    if len(data.y) > MAX_DIRECT_ROWS:
        search = make_fixed_model_search(compiled, settings)
        return Solved(*fit_large(data, settings, search, include_row_outputs), [])
    output = run_engine(compiled, data, settings, include_row_outputs=include_row_outputs)
    return Solved(compiled, output, [])


def _discover_curves(
    space: SearchSpace, data: FitInput, settings: Settings, include_row_outputs: bool
) -> Solved:
    compile_model(space.build_model((0,)), data)  # Rejects options that conflict in the final fit.
    space = _add_smooth_type(space)
    ranked: list[CandidateFit] = []
    dither = 0.0

    def search(sample: FitInput, previous: Found | None = None) -> Found:
        nonlocal ranked, dither
        if previous and np.mean(ranked[0].output.labels == -1) > _MAX_ENRICHED_OUTLIER_SHARE:
            return previous
        has_pilot = len(sample.y) > 2 * _PILOT_SIZE and not sample.subjects.size
        is_resumed = has_pilot or bool(ranked)
        if not ranked:
            rows = Shards(sample, settings).draw_sample(_PILOT_SIZE) if has_pilot else slice(None)
            ranked, dither = _search_first_sample(space, sample.take(rows), settings)
        if is_resumed:
            ranked = StepwiseSearch(space, add_dither(sample, dither), settings).run(ranked)
        return _apply_requested_family(ranked[0], settings)

    sample_size = _SAMPLE_SIZE
    if data.subjects.size:
        rows_per_subject = len(data.y) // len(np.unique(data.subjects))
        sample_size = max(sample_size, _MIN_SAMPLED_SUBJECTS * rows_per_subject)
    if len(data.y) > sample_size:
        compiled, output = fit_large(data, settings, search, include_row_outputs, sample_size)
        return Solved(compiled, output, _drop_repeated_types(ranked))
    compiled, state = search(data)
    output = run_engine(
        compiled,
        data,
        settings,
        warm_start=state if state.any() else None,
        search_budget_factor=0.0,
        include_row_outputs=include_row_outputs,
    )
    return Solved(compiled, output, _drop_repeated_types(ranked))


def _search_first_sample(
    space: SearchSpace, sample: FitInput, settings: Settings
) -> tuple[list[CandidateFit], float]:
    """Return the ranked candidates, and the dither with which they were found."""
    ranked = StepwiseSearch(space, sample, settings).run([])
    if dither := select_dither(ranked[0]):
        ranked = StepwiseSearch(space, add_dither(sample, dither), settings).run([])
    return ranked, dither


@lru_cache(maxsize=16)
def _add_smooth_type(space: SearchSpace) -> SearchSpace:
    """The default types include a spline. Ledgers identify them by the request, which does not."""
    curves = space.curve_types.curves
    if tuple(curve.formula for curve in curves) != DISCOVERY_CURVES or space.curve_types.tie:
        return space
    return replace(space, curve_types=replace(space.curve_types, curves=(*curves, Curve("smooth"))))


def _drop_repeated_types(ranked: list[CandidateFit]) -> list[CandidateFit]:
    best: dict[tuple[int, ...], CandidateFit] = {}
    for fit in ranked:
        best.setdefault(fit.curve_types, fit)
    return list(best.values())


def _apply_requested_family(selected: CandidateFit, settings: Settings) -> Found:
    """Candidates may have any family, although a named ``noise`` or y_error implies Gaussian."""
    compiled = compile_model(selected.compiled.model, selected.data)
    if compiled.arrays.noise is selected.compiled.arrays.noise or not selected.is_fitted:
        return compiled, selected.state
    output = run_engine(compiled, selected.data, settings, task=SEARCH, warm_start=selected.state)
    return compiled, output.state[0]
