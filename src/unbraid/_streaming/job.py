"""The fit of one chunk of records."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from unbraid._api.arguments import build_input
from unbraid._api.batches import fit_in_memory
from unbraid._core.version import __version__
from unbraid._discovery.solve import fit_data_set
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.request import SearchSpace
from unbraid._fitting.running import Settings
from unbraid._model import Model
from unbraid._public import Fit, Fits
from unbraid._results.fits import raise_rows_unavailable
from unbraid._streaming.partition import unpack_records


@dataclass(frozen=True)
class ChunkJob:
    request: Model | SearchSpace
    settings: Settings
    shared_params: tuple[str, ...] = ()  # if any, one chunk holds all the groups

    def fit_chunk(
        self,
        records: np.ndarray,
        worker_count: int,
        executor: Any,
        progress: Callable[[int, int], None],
    ) -> Fits:
        """Unless it is a global fit, the result holds no reference to the rows."""
        settings = self.settings._replace(workers=worker_count)
        data, groups = self._build_input(records), records["group"]
        fits = fit_in_memory(
            self.request, data, groups, settings, executor, progress, self.shared_params
        )
        return fits if self.shared_params else replace(fits, refit=raise_rows_unavailable)

    def prepare_refit(self, fits: Fits, records: np.ndarray, index: int) -> Callable[[], Fit]:
        """Return a function that gives the `Fit` of group ``index`` of a chunk."""
        if self.shared_params:
            return partial(fits.refit, index)
        return partial(self._fit_group, records[records["group"] == index])

    def compute_fingerprint(self, records: np.ndarray) -> str:
        """Hash everything that the result depends on, so that no checkpoint can be stale."""
        request = [getattr(self.request, field.name) for field in fields(self.request)]
        inputs = (__version__, request, self.settings._replace(workers=1), records.dtype)
        digest = hashlib.sha256(repr(inputs).encode())
        digest.update(records.view(np.uint8).data)
        return digest.hexdigest()

    def _fit_group(self, records: np.ndarray) -> Fit:
        return fit_data_set(self.request, self._build_input(records), self.settings)

    def _build_input(self, records: np.ndarray) -> FitInput:
        x, row_options = unpack_records(records)
        return build_input(x, records["y"], row_options, self.request)
