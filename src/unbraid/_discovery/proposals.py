"""Proposals of other curves for a candidate, from least squares on subsets of its rows.

One curve is fitted tens of times faster than a mixture, so every type can be tried.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, cycle, pairwise
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._discovery.candidates import CandidateFit, Component
from unbraid._discovery.criterion import compute_scores
from unbraid._engine.records.constants import FITTED, SEARCH, UNDETERMINED
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings, run_engine
from unbraid._fitting.state import State, split_state

_EFFORT = 0.1
_MIN_ROW_COUNT = 5
_MIN_DEFINED_FRACTION = 0.97  # of a subset's rows, for a type to be proposed
_NEGLIGIBLE_WEIGHT = 1e-60
_MAX_RESIDUAL = 2.5  # in standard deviations; beyond it, a row's influence is bounded
_MIN_SPLIT_PARAMETERS = 4  # a curve with this many can follow two others, one after the other
_MEETING_DISTANCE = 3.0  # in standard deviations; closer curves may have exchanged rows
_MIN_MEETING_ROWS = 12  # curves that cross within fewer rows are too steep to be confused
_MAX_MEETINGS = 6  # of one pair
# A proposal is made if its least-squares score is within a margin of the best. Proposals that
# change several curves have the wider one, since the mixture's score differs more from theirs.
_SINGLE_MARGIN, _COMMON_TYPE_MARGIN, _REGROUPING_MARGIN = 4.0, 20.0, 20.0
_MAX_TYPE_PROPOSALS, _MAX_REGROUPINGS = 2, 4


class SubsetFits:
    """The least-squares fit of each of ``curve_types`` to each subset of a candidate's rows."""

    def __init__(
        self,
        space: SearchSpace,
        candidate: CandidateFit,
        subsets: list[Integers],
        curve_types: Iterable[int],
        settings: Settings,
    ) -> None:
        single_curves = _build_least_squares_space(space)
        data, starts = _stack_subsets(candidate, subsets)
        row_counts = np.array([len(rows) for rows in subsets])
        self.scores = np.full((len(space.curve_types.curves), len(subsets)), np.inf)
        self._fits: dict[int, tuple[dict[str, int], State]] = {}
        for curve_type in curve_types:
            compiled = compile_model(single_curves.build_model((curve_type,)), data)
            output = run_engine(
                compiled, data, settings, starts=starts, task=SEARCH, search_budget_factor=_EFFORT
            )
            is_valid = (
                (output.outcome == FITTED)
                & (output.row_count >= _MIN_DEFINED_FRACTION * row_counts)
                & (row_counts >= _MIN_ROW_COUNT)
                & ~(output.parameter_flags & UNDETERMINED).any(axis=1)
            )
            self.scores[curve_type, is_valid] = compute_scores(compiled, output)[is_valid]
            state = split_state(compiled.arrays, output.state)
            self._fits[curve_type] = compiled.curves[0].parameter_indices, state

    def convert(self, component: Component, subset: int, curve_type: int) -> Component:
        """Return ``component`` with the curve of that type that was fitted to that subset."""
        parameter_indices, state = self._fits[curve_type]
        parameters = {
            name: state.parameters[subset, index] for name, index in parameter_indices.items()
        }
        smoothness = state.scale_blocks[subset, 0, -1]
        return component._replace(
            curve_type=curve_type, parameters=parameters, smoothness=smoothness
        )


def propose_types(
    space: SearchSpace, candidate: CandidateFit, curve_types: Iterable[int], settings: Settings
) -> tuple[list[tuple[int, Component]], list[list[Component]]]:
    """Return replacements for single curves, by index, and sets of curves that have one type."""
    current = list(enumerate(candidate.components))
    fits = SubsetFits(space, candidate, _list_own_rows(candidate), curve_types, settings)
    best = fits.scores.min(axis=0)
    replacements = [
        (k, fits.convert(component, k, curve_type))
        for k, component in current
        for curve_type in _select_lowest(fits.scores[:, k], best[k] + _SINGLE_MARGIN)
        if curve_type != component.curve_type
    ]
    common_sets = [
        [fits.convert(component, k, curve_type) for k, component in current]
        for curve_type in _select_lowest(fits.scores.sum(axis=1), best.sum() + _COMMON_TYPE_MARGIN)
        if len(current) > 1 and set(candidate.curve_types) != {curve_type}
    ]
    return replacements, common_sets


def propose_regroupings(
    space: SearchSpace, candidate: CandidateFit, curve_types: Iterable[int], settings: Settings
) -> list[list[Component]]:
    """Return sets in which a flexible curve is split, or two curves that meet are merged or
    exchange their rows on one side.

    The engine's search exchanges rows too, but keeps the types, which may suit only the old rows.
    """
    subsets = _list_own_rows(candidate)
    regroupings: list[tuple[list[int], range]] = []  # indices of the old and the new subsets
    for curves, parts in _list_regroupings(candidate):
        regroupings.append((list(curves), range(len(subsets), len(subsets) + len(parts))))
        subsets += parts
    if not regroupings:
        return []
    fits = SubsetFits(space, candidate, subsets, curve_types, settings)
    best_types, best = fits.scores.argmin(axis=0).tolist(), fits.scores.min(axis=0)
    with np.errstate(invalid="ignore"):
        changes = np.array([best[new].sum() - best[old].sum() for old, new in regroupings])
    components, proposals = candidate.components, []
    for index in _select_lowest(changes, _REGROUPING_MARGIN, _MAX_REGROUPINGS):
        old, new = regroupings[index]
        kept = [component for k, component in enumerate(components) if k not in old]
        added = zip(cycle(old), new)
        proposals.append(kept + [fits.convert(components[k], s, best_types[s]) for k, s in added])
    return proposals


def _list_regroupings(candidate: CandidateFit) -> Iterator[tuple[tuple[int, ...], list[Integers]]]:
    """Yield the indices of curves, and new subsets of their rows."""
    for k, rows in enumerate(_list_own_rows(candidate)):
        if candidate.output.effective_parameter_counts[0, k] >= _MIN_SPLIT_PARAMETERS:
            yield (k,), np.array_split(rows[np.argsort(candidate.data.x[0, rows])], 2)
    for pair in combinations(range(candidate.curve_count), 2):
        yield from ((pair, parts) for parts in _regroup_pair(candidate, pair))


@np.errstate(all="ignore")
def _regroup_pair(candidate: CandidateFit, pair: tuple[int, int]) -> Iterator[list[Integers]]:
    """Yield the two curves' rows as one subset; then as two, exchanged beyond an x at which the
    curves meet, or between two such x.
    """
    labels, (values, sd) = candidate.output.labels, candidate.row_moments
    rows = np.flatnonzero(np.isin(labels, pair))
    rows = rows[np.argsort(candidate.data.x[0, rows])]
    gaps = abs(values[rows, pair[0]] - values[rows, pair[1]])
    is_close = gaps < _MEETING_DISTANCE * sd[rows][:, pair].max(axis=1)
    if is_close.sum() < _MIN_MEETING_ROWS:
        return
    yield [rows]
    is_minimum = (gaps[1:-1] < gaps[:-2]) & (gaps[1:-1] <= gaps[2:]) & is_close[1:-1]
    cuts = [
        cut
        for cut in (1 + np.flatnonzero(is_minimum)).tolist()
        if is_close[max(cut - _MIN_MEETING_ROWS, 0) : cut + _MIN_MEETING_ROWS].mean() > 0.5
    ][:_MAX_MEETINGS]
    for start, end in [*((0, cut) for cut in cuts), *pairwise(cuts)]:
        is_first = labels[rows] == pair[0]
        is_first[start:end] ^= True
        if _MIN_ROW_COUNT <= end - start <= len(rows) - _MIN_ROW_COUNT:
            yield [rows[is_first], rows[~is_first]]


def _list_own_rows(candidate: CandidateFit) -> list[Integers]:
    return [np.flatnonzero(candidate.output.labels == k) for k in range(candidate.curve_count)]


def _select_lowest(scores: Floats, limit: float, count: int = _MAX_TYPE_PROPOSALS) -> list[int]:
    return [int(index) for index in np.argsort(scores)[:count] if scores[index] < limit]


@lru_cache(maxsize=16)
def _build_least_squares_space(space: SearchSpace) -> SearchSpace:
    noise: dict[str, Any] = {"family": "gaussian", "noise": "shared", "random_effects": "auto"}
    return SearchSpace(replace(space.curve_types, outliers=False, shares="auto", **noise))


@np.errstate(all="ignore")
def _stack_subsets(candidate: CandidateFit, subsets: list[Integers]) -> tuple[FitInput, Integers]:
    """Return the subsets as groups, and their starts.

    Least squares with the returned y_error approximates the candidate's noise model. Every group
    includes both ends of x with negligible weight, so that its parameters have the same origin.
    """
    data, labels = candidate.data, candidate.output.labels
    usable = np.flatnonzero(labels >= -1)
    ends = usable[[data.x[0, usable].argmin(), data.x[0, usable].argmax()]]
    rows = np.concatenate([np.append(subset, ends) for subset in subsets])
    starts = np.cumsum([0, *(len(subset) + len(ends) for subset in subsets)])
    values, sd = (moment[rows, np.maximum(labels[rows], 0)] for moment in candidate.row_moments)
    y = data.y[rows] / data.trials[rows] if data.trials.size else data.y[rows]
    errors = np.fmax(sd, abs(y - values) / _MAX_RESIDUAL)
    errors[~((errors > 0) & (errors < np.inf))] = candidate.output.y_size[0]
    weights = data.weights[rows] if data.weights.size else np.ones(len(rows))
    weights[starts[1:] - 1] = weights[starts[1:] - 2] = _NEGLIGIBLE_WEIGHT
    return FitInput(np.ascontiguousarray(data.x[:, rows]), y, errors, weights), starts
