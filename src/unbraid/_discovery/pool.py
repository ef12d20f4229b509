"""The candidates that a search has fitted, and their order."""

from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from unbraid._core.limits import MAX_PARAMETERS
from unbraid._discovery.candidates import CandidateFit, Component, build_warm_start
from unbraid._discovery.criterion import compute_resolution
from unbraid._discovery.progress import report_progress
from unbraid._engine.records.constants import NOISE_SELECTION, SEARCH
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings, run_engine

_SCORE_TOLERANCE = 0.01  # a smaller gain is the same optimum


class CandidatePool:
    """The best fit of every set of curve types, with plain noise and with any other.

    Most fits keep the noise model of their start, which is about ten times cheaper than
    selecting one. Their scores are upper bounds, so all fits can be compared.
    """

    def __init__(self, space: SearchSpace, data: FitInput, settings: Settings) -> None:
        self._space, self._data, self._settings = space, data, settings
        self._fits: dict[tuple[tuple[int, ...], bool], CandidateFit] = {}
        # By curve count, from the parent of the first such fit, so that it favours no type.
        self._resolutions: dict[int, float] = {}
        self.labelled_count = int(np.nanmax(data.labels, initial=-1)) + 1
        self.min_count = space.count or max(self.labelled_count, 1)

    def fit_curves(
        self,
        components: list[Component],
        parent: CandidateFit | None,
        search_budget_factor: float = 0.0,
        selects_noise: bool = False,
    ) -> CandidateFit:
        """Fit from the nuisance model of ``parent``, and return the pool's entry for the result.

        If the curves have more parameters than a model may, return ``parent``.
        """
        if not self._data.labels.size:
            components = sorted(components, key=attrgetter("curve_type"))
        types = tuple(component.curve_type for component in components)
        sizes = [len(self._space.curve_types.qualified_names[curve_type]) for curve_type in types]
        if parent and sum(sizes) > MAX_PARAMETERS:
            return parent
        report_progress(len(types))
        compiled = compile_model(self._space.build_model(types), self._data, allows_any_family=True)
        is_warm = parent is not None and parent.is_fitted
        start = build_warm_start(compiled, components, parent) if parent and is_warm else None
        disabled = self._settings.disabled_features | (0 if selects_noise else NOISE_SELECTION)
        settings = self._settings._replace(disabled_features=disabled)
        output = run_engine(
            compiled,
            self._data,
            settings,
            task=SEARCH,
            warm_start=start,
            search_budget_factor=search_budget_factor,
            include_row_outputs=bool(compiled.model.share_variables),  # for their standard errors
        )
        if parent and len(types) not in self._resolutions:
            self._resolutions[len(types)] = compute_resolution(parent.output, parent.data.y)
        resolution = self._resolutions.get(len(types), 0.0)
        fit = CandidateFit(types, compiled, output, self._data, resolution)
        key = types, fit.has_plain_noise
        if key not in self._fits or self.is_better(fit, self._fits[key], _SCORE_TOLERANCE):
            self._fits[key] = fit
        return self._fits[key]

    def is_better(self, fit: CandidateFit, other: CandidateFit, margin: float = 0.0) -> bool:
        """A negative ``margin`` accepts a score that is higher by that much."""
        return (self._get_defects(fit), fit.score + margin) < self._get_sort_key(other)

    def find_best(self, fits: Iterable[CandidateFit] | None = None) -> CandidateFit:
        return min(self._fits.values() if fits is None else fits, key=self._get_sort_key)

    def rank_fits(self) -> list[CandidateFit]:
        """Return the fits whose scores are comparable with the best one's, the best first."""
        ranked = sorted(self._fits.values(), key=self._get_sort_key)
        return [fit for fit in ranked if self._get_defects(fit) == self._get_defects(ranked[0])]

    def _get_sort_key(self, fit: CandidateFit) -> tuple[tuple[int, ...], float]:
        return self._get_defects(fit), fit.score

    def _get_defects(self, fit: CandidateFit) -> tuple[int, ...]:
        """In falling order of severity. A likelihood of fewer rows cannot be compared."""
        missing_count = max(self.min_count - fit.curve_count, 0)
        return not fit.is_fitted, missing_count, -int(fit.output.row_count[0]), fit.is_undetermined
