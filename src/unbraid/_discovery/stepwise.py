"""Stepwise selection: add a curve, change the curves' types, remove a curve, regroup rows."""

import numpy as np

from unbraid._core.limits import MAX_CURVES
from unbraid._discovery.candidates import CandidateFit, Component
from unbraid._discovery.pool import CandidatePool
from unbraid._discovery.proposals import propose_regroupings, propose_types
from unbraid._engine.records.constants import COUNT, SQUARED_RESPONSIBILITY_SUM
from unbraid._families.noise_model import SHARED
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings
from unbraid._fitting.state import split_state

# In a large search space, only these types are added. One of them follows most shapes closely
# enough to collect a curve's rows, to which every type is then fitted.
_FORWARD_TYPES = ("line", "quadratic", "exp", "log", "sine", "peak")

# The effort of the engine's search. Several types, or an earlier result, already give good starts.
_START_EFFORT, _ONE_TYPE_EFFORT, _TYPE_CHOICE_EFFORT, _RESUMED_EFFORT = 0.1, 1.0, 0.3, 0.1
_NOISE_PROGRAM_FACTOR = 0.3  # a move under other than plain noise is several times slower

# Differences in score.
_MIN_IMPROVEMENT = 1.0  # less can be the same optimum, converged further
_REASSIGNMENT_GAIN = 0.05  # for each row; a larger gain has moved rows, so types are proposed again
_CHANCE_CURVE_GAP = 15.0  # a curve through rows that line up by chance costs more than this
_MIN_PATCHWORK_SCORE = 8.0  # of the prior against segments; above it, a spline may do better
_MAX_TYPE_GAIN = 50.0  # other types seldom close a larger gap
_MAX_NOISE_GAIN = 0.4  # for each row; another noise model seldom closes a larger gap

_MAX_EXTRA_CURVES = 3  # added beyond the best count
_MAX_REMOVALS = 2  # curves whose removal is tried in one candidate
_RESUMED_COUNT = 2  # the best candidates of an earlier search, which are fitted again
_LARGE_PARAMETER_COUNT = 9  # the engine's search grows quickly with more
_MAX_OUTLIER_COUNT = 5  # with more outliers, a curve may be missing
# Under plain noise, a curve with this mean responsibility for this many rows is not redundant.
_DISTINCT_RESPONSIBILITY, _DISTINCT_COUNT = 0.9, 20


class StepwiseSearch:
    def __init__(self, space: SearchSpace, data: FitInput, settings: Settings) -> None:
        self._space, self._data, self._settings = space, data, settings
        self._pool = CandidatePool(space, data, settings)
        self._noise_selections: dict[CandidateFit, CandidateFit] = {}
        curves = space.curve_types.curves
        forward = [index for index, curve in enumerate(curves) if curve.formula in _FORWARD_TYPES]
        is_large = len(curves) > len(_FORWARD_TYPES) and 2 * len(forward) > len(_FORWARD_TYPES)
        self._forward_types = forward if is_large else list(range(len(curves)))
        self._splines = [index for index, curve in enumerate(curves) if curve.definition.is_smooth]
        # A spline can follow parts of several curves, so formulas have the first turn.
        self._deferred_types = self._splines if is_large else []
        self._active_types = [i for i in range(len(curves)) if i not in self._deferred_types]
        self._max_count = space.count or MAX_CURVES
        self._has_type_choice = len(curves) > 1
        self._effort = _TYPE_CHOICE_EFFORT if self._has_type_choice else _ONE_TYPE_EFFORT

    def run(self, previous: list[CandidateFit]) -> list[CandidateFit]:
        """Return the comparable candidates, the best first.

        ``previous`` is the result of a search on other rows of the same data set, or empty.
        """
        previous = [fit for fit in previous if fit.curve_count >= self._pool.labelled_count]
        if previous and previous[0].is_fitted:
            self._resume(previous)
        else:
            self._select_noise(self._search(self._start(self._active_types)))
            self._revise_until_stable()
            if self._deferred_types:
                self._try_deferred_types()
        return self._pool.rank_fits()

    def _start(self, curve_types: list[int]) -> CandidateFit:
        count = max(self._pool.labelled_count, 1)
        return self._pool.find_best(
            self._pool.fit_curves([Component(curve_type)] * count, None, _START_EFFORT)
            for curve_type in curve_types
        )

    def _revise_until_stable(self) -> None:
        while True:
            self._add_plain_curves(
                _find_plain_equivalent(self._pool.rank_fits()), self._forward_types
            )
            self._remove_curves(self._select_noise(self._pool.find_best()))
            self._add_curves()
            if not self._regroup_rows():
                break

    def _try_deferred_types(self) -> None:
        """Let splines replace curves or merge them; and unless the formulas stand, start again."""
        pool, formulas = self._pool, self._pool.find_best()
        self._active_types += self._deferred_types
        single = self._start(self._deferred_types)
        self._change_types(formulas)
        is_patchwork = formulas.segment_score > _MIN_PATCHWORK_SCORE
        if pool.find_best() is formulas and _is_explained(formulas) and not is_patchwork:
            return
        self._select_noise(single)
        self._add_plain_curves(single, self._deferred_types)
        if pool.is_better(pool.find_best(), formulas, _MIN_IMPROVEMENT):
            self._revise_until_stable()

    def _resume(self, previous: list[CandidateFit]) -> None:
        """More rows can change the types, and resolve a curve that is rare or close to another."""
        pool, largest = self._pool, previous[0].output.residual_statistics[0, :-1, COUNT].argmax()
        self._active_types += self._deferred_types
        self._effort = _RESUMED_EFFORT
        self._forward_types = sorted({self._forward_types[0], previous[0].curve_types[largest]})
        for fit in previous[:_RESUMED_COUNT]:
            pool.fit_curves(fit.components, fit)
        self._change_types(pool.find_best())
        plain = _find_plain_equivalent(previous)
        self._add_plain_curves(pool.fit_curves(plain.components, plain), self._forward_types)
        self._remove_curves(self._select_noise(pool.find_best()))
        if not self._has_type_choice:
            self._add_curves()

    def _add_plain_curves(self, parent: CandidateFit, curve_types: list[int]) -> None:
        """Add curves under plain noise, because a flexible noise model can hide them.

        It may take several to improve on the best score, as with evenly spaced parallel lines.
        """
        pool = self._pool
        if self._data.subjects.size:  # Without random effects, every subject would be a curve.
            return
        while parent.is_fitted and parent.curve_count < min(
            self._max_count, max(pool.find_best().curve_count, pool.min_count) + _MAX_EXTRA_CURVES
        ):
            best, fit = pool.find_best(), self._add_curve(parent, curve_types)
            if fit.curve_count == parent.curve_count:
                break
            if not pool.is_better(fit, best, _MAX_NOISE_GAIN * fit.output.total_weight[0]):
                if best.has_plain_noise or best.curve_count != parent.curve_count:
                    self._select_noise(parent)
                margin = 0.0 if _is_explained(parent) else -_CHANCE_CURVE_GAP
                if not pool.is_better(fit, parent, margin):
                    break
                self._remove_curves(self._select_noise(fit))
            parent = fit

    def _add_curves(self) -> None:
        """Add curves under the selected noise model, while the score improves.

        A random effect can imitate three evenly spaced classes better than two classes can, so
        with subjects the search looks one curve further.
        """
        pool, has_subjects = self._pool, bool(self._data.subjects.size)
        parent, best = self._select_noise(pool.find_best()), pool.find_best()
        while parent.is_fitted and parent.curve_count < self._max_count:
            if parent.has_plain_noise and not has_subjects:
                break
            fit = self._add_curve(parent, self._list_likely_types(parent))
            if pool.is_better(fit, best, -_MAX_TYPE_GAIN):
                self._remove_curves(self._select_noise(fit))
            if pool.is_better(pool.find_best(), best, _MIN_IMPROVEMENT):
                parent, best = self._select_noise(pool.find_best()), pool.find_best()
            elif has_subjects and parent.curve_count == best.curve_count < fit.curve_count:
                parent = fit
            else:
                break

    def _list_likely_types(self, fit: CandidateFit) -> list[int]:
        return sorted({self._forward_types[0], *fit.curve_types})

    def _add_curve(self, parent: CandidateFit, curve_types: list[int]) -> CandidateFit:
        is_unlikely = _is_complete(parent)
        fit = self._pool.find_best(
            self._pool.fit_curves([*parent.components, Component(curve_type)], parent)
            for curve_type in (curve_types[:1] if is_unlikely else curve_types)
        )
        if is_unlikely and not self._pool.is_better(fit, parent, -_CHANCE_CURVE_GAP):
            return fit
        best, margin = self._pool.find_best(), _MAX_NOISE_GAIN * fit.output.total_weight[0]
        is_beyond_best = fit.curve_count > best.curve_count and not best.has_plain_noise
        if self._has_type_choice and is_beyond_best and self._pool.is_better(best, fit, margin):
            return fit
        return self._search(self._change_types(fit))

    def _remove_curves(self, fit: CandidateFit) -> None:
        """Two curves may share the rows of one, or describe the shape of its noise."""
        pool = self._pool
        while fit.curve_count > pool.min_count and fit.is_fitted:
            components, best = fit.components, pool.find_best()
            indices = [k for k in _list_removable_curves(fit) if k >= pool.labelled_count]
            fits = [pool.fit_curves(components[:k] + components[k + 1 :], fit) for k in indices]
            smaller, margin = pool.find_best(fits or [best]), _MAX_NOISE_GAIN * len(fit.data.y)
            if smaller is best or pool.is_better(best, smaller, margin):
                break
            if smaller not in self._noise_selections:
                smaller = self._change_types(smaller)
            smaller = self._select_noise(smaller)
            if not pool.is_better(smaller, fit):
                break
            fit = smaller

    def _regroup_rows(self) -> bool:
        """Return whether a proposal improves on the best fit."""
        pool, best = self._pool, self._pool.find_best()
        is_flexible = self._has_type_choice or self._splines
        if not (is_flexible and best.is_fitted) or self._data.labels.size:
            return False
        curve_types = {*self._forward_types, *best.curve_types, *self._splines}
        for components in propose_regroupings(self._space, best, curve_types, self._settings):
            if len(components) <= self._max_count:
                fit = pool.fit_curves(components, best)
                if pool.is_better(fit, best, -_MAX_TYPE_GAIN):
                    self._change_types(fit)
        return pool.is_better(pool.find_best(), best, _MIN_IMPROVEMENT)

    def _search(self, fit: CandidateFit) -> CandidateFit:
        """Search for a better optimum, and change the types again if there is one."""
        search_budget_factor = self._effort * (1 if fit.has_plain_noise else _NOISE_PROGRAM_FACTOR)
        searched = self._pool.fit_curves(fit.components, fit, search_budget_factor)
        is_moved = self._pool.is_better(searched, fit, _MIN_IMPROVEMENT)
        return self._change_types(searched) if is_moved else searched

    def _select_noise(self, fit: CandidateFit) -> CandidateFit:
        """Select the noise model, and revise the curves if it changes and the fit may win."""
        pool, selections = self._pool, self._noise_selections
        if fit not in selections:
            selected = pool.fit_curves(fit.components, fit, selects_noise=True)
            may_win = pool.is_better(selected, pool.find_best(), -_MAX_TYPE_GAIN)
            if may_win and pool.is_better(selected, fit, _MIN_IMPROVEMENT):
                selected = self._search(self._change_types(selected))
            selections[fit] = selections[selected] = selected
        return selections[fit]

    def _change_types(self, fit: CandidateFit) -> CandidateFit:
        pool = self._pool
        while self._has_type_choice and fit.is_fitted:
            replacements, common_sets = propose_types(
                self._space, fit, self._active_types, self._settings
            )
            parent, components = fit, list(fit.components)
            for k, component in replacements:
                changed = pool.fit_curves(
                    [*components[:k], component, *components[k + 1 :]], parent
                )
                if pool.is_better(changed, fit):
                    fit, components[k] = changed, component
            fit = pool.find_best([fit, *(pool.fit_curves(each, parent) for each in common_sets)])
            if not pool.is_better(
                fit, parent, _MIN_IMPROVEMENT + _REASSIGNMENT_GAIN * len(fit.data.y)
            ):
                break
        return fit


def _find_plain_equivalent(ranked: list[CandidateFit]) -> CandidateFit:
    """Return the best fit with plain noise and the curve count of the first, or else the first."""
    count = ranked[0].curve_count
    return next((f for f in ranked if f.has_plain_noise and f.curve_count == count), ranked[0])


def _is_explained(fit: CandidateFit) -> bool:
    """Whether the residuals are plain noise, with no pattern and few outliers."""
    has_outliers = fit.output.residual_statistics[0, -1, COUNT] > _MAX_OUTLIER_COUNT
    return bool(fit.has_plain_noise and fit.output.lack_of_fit[0] < 1 and not has_outliers)


def _is_complete(fit: CandidateFit) -> bool:
    """Whether several flexible curves leave the same noise. None of them can then be hiding two,
    and a search for another would be costly.
    """
    arrays = fit.compiled.arrays
    is_large = fit.curve_count > 1 and arrays.parameter_count >= _LARGE_PARAMETER_COUNT
    has_one_scale = split_state(arrays, fit.state).variance_model <= SHARED
    return bool(is_large and has_one_scale and _is_explained(fit))


def _list_removable_curves(fit: CandidateFit) -> list[int]:
    """Return the curves with the least support, unless their rows are clearly their own."""
    statistics = fit.output.residual_statistics[0, :-1]
    support, counts = statistics[:, SQUARED_RESPONSIBILITY_SUM], statistics[:, COUNT]
    is_distinct = (support > _DISTINCT_RESPONSIBILITY * counts) & (counts > _DISTINCT_COUNT)
    indices = [int(k) for k in np.argsort(support) if not (is_distinct[k] and fit.has_plain_noise)]
    return indices[:_MAX_REMOVALS]
