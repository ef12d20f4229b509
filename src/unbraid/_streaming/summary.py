"""The summary of a batch, accumulated chunk by chunk in bounded memory."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from unbraid._public import Fits
from unbraid._results.batch_summary import BatchSummary, GroupNote
from unbraid._results.fits import SharedEstimates
from unbraid._streaming.job import ChunkJob
from unbraid._streaming.partition import Chunk

_MAX_FAILURE_COUNT = 100
_MAX_WORST_COUNT = 10
_MAX_SAMPLE_SIZE = 10_000


class SummaryBuilder:
    def __init__(self, job: ChunkJob, group_count: int) -> None:
        self._job, self._group_count = job, group_count
        self._sample_step = math.ceil(group_count / _MAX_SAMPLE_SIZE)
        self._used_row_count = self._outlier_count = self._failed_count = self._warned_count = 0
        self._failures: list[tuple[str, str]] = []
        self._worst: list[GroupNote] = []
        self._family_counts = Counter[str]()
        self._shared: SharedEstimates | None = None
        self._sample: list[pl.DataFrame] = []

    def add_chunk(self, chunk: Chunk, records: np.ndarray, fits: Fits, table: pl.DataFrame) -> None:
        """``table`` has the chunk's group names, then its estimates."""
        groups = table.to_series(0)
        is_fitted = fits.is_fitted
        is_warned = np.array(list(map(bool, fits.warnings))) & is_fitted
        self._failed_count += int((~is_fitted).sum())
        self._warned_count += int(is_warned.sum())
        self._used_row_count += len(records) - int(fits.dropped_count.sum())
        self._outlier_count += int(fits.outlier_count.sum())
        self._family_counts.update(fits.count_families())
        self._shared = fits.shared
        failed = np.flatnonzero(~is_fitted)[: _MAX_FAILURE_COUNT - len(self._failures)].tolist()
        self._failures += [(str(groups[index]), fits.status[index]) for index in failed]
        step = self._sample_step
        self._sample.append(table[np.arange(-chunk.first_group % step, len(chunk), step)])
        mean_log_likelihood = fits.log_likelihood / np.maximum(fits.points, 1)
        order = np.lexsort((mean_log_likelihood, ~is_warned, ~is_fitted))
        for index in order[: min(_MAX_WORST_COUNT, is_fitted.sum())].tolist():
            key = (not is_warned[index], float(mean_log_likelihood[index]))
            if len(self._worst) == _MAX_WORST_COUNT and key >= _get_sort_key(self._worst[-1]):
                break
            note = GroupNote(
                str(groups[index]),
                int((records["group"] == index).sum()),
                key[1],
                fits.warnings[index],
                self._job.prepare_refit(fits, records, index),
                outlier_count=int(fits.outlier_count[index]),
                dropped_count=int(fits.dropped_count[index]),
            )
            self._worst = sorted([*self._worst, note], key=_get_sort_key)[:_MAX_WORST_COUNT]

    def build(
        self, row_count: int, resumed_count: int, seconds: float, join: Callable[[], Fits] | None
    ) -> BatchSummary:
        sample = pl.concat(self._sample, how="diagonal")
        return BatchSummary(
            groups=self._group_count,
            rows=row_count,
            dropped=row_count - self._used_row_count,
            outliers=self._outlier_count,
            failed=self._failed_count,
            warned=self._warned_count,
            resumed=resumed_count,
            seconds=seconds,
            names=tuple(sample.columns[1:]),
            failures=tuple(self._failures),
            worst=tuple(self._worst),
            sample=sample,
            join=join,
            family_counts=self._family_counts,
            shared=self._shared,
        )


def _get_sort_key(note: GroupNote) -> tuple[bool, float]:
    return not note.warnings, note.log_likelihood
