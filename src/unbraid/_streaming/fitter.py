"""Scheduling of chunks, with checkpoints and progress reports."""

import math
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial

import numpy as np

from unbraid._core.threads import map_ordered
from unbraid._public import Fits
from unbraid._streaming.checkpoints import Checkpoints
from unbraid._streaming.cluster import Cluster
from unbraid._streaming.job import ChunkJob
from unbraid._streaming.partition import Chunk, Partition


@dataclass(frozen=True)
class Progress:
    stage: str  # "reading" and "writing" count rows; "fitting" counts groups
    done: int
    total: int
    resumed: int = 0  # the part of ``done`` that was loaded from checkpoints
    is_waiting: bool = False  # the cluster has no workers


ProgressCallback = Callable[[Progress], None]
_ChunkResult = tuple[Chunk, np.ndarray, Fits]


class ChunkFitter:
    """Gets each chunk's result from a checkpoint, from the cluster, or from local threads."""

    def __init__(
        self,
        job: ChunkJob,
        partition: Partition,
        checkpoints: Checkpoints | None,
        cluster: Cluster | None,
        report_progress: ProgressCallback,
    ) -> None:
        self._job, self._partition, self._checkpoints = job, partition, checkpoints
        self._cluster, self._report_progress = cluster, report_progress
        self._lock, self._is_stopped = threading.Lock(), False
        self._done_by_chunk: dict[int, int] = {}  # keyed by the chunk's first group
        self._done_count = self._group_count = self.resumed_count = 0

    def fit_chunks(self, chunks: list[Chunk]) -> Generator[_ChunkResult]:
        """Yield each chunk with its records and its result, in order."""
        self._group_count = chunks[-1].end_group
        self._report_progress(Progress("fitting", 0, self._group_count))
        cluster, worker_count = self._cluster, self._job.settings.workers
        thread_count = min(cluster.max_pending_count if cluster else worker_count, len(chunks))
        workers_per_chunk = 1 if cluster else math.ceil(worker_count / thread_count)
        if cluster:
            cluster.on_worker_change = partial(self._update_progress, chunks[0])
        try:
            yield from map_ordered(partial(self._fit, workers_per_chunk), chunks, thread_count)
        finally:
            with self._lock:
                self._is_stopped = True

    def _fit(self, worker_count: int, chunk: Chunk) -> _ChunkResult:
        self._update_progress(chunk, 0)
        records = self._partition.load_chunk(chunk)
        fingerprint = self._job.compute_fingerprint(records) if self._checkpoints else ""
        if self._checkpoints and (fits := self._checkpoints.load(fingerprint)):
            self._update_progress(chunk, len(chunk), resumed_count=len(chunk))
            return chunk, records, fits

        def report_partial(done_count: int, _total: int) -> None:
            if done_count < len(chunk):  # a chunk counts as complete only once it is saved
                self._update_progress(chunk, done_count)

        fits = self._job.fit_chunk(records, worker_count, self._cluster, report_partial)
        if self._checkpoints:
            self._checkpoints.save(fingerprint, fits)
        self._update_progress(chunk, len(chunk))
        return chunk, records, fits

    def _update_progress(self, chunk: Chunk, done_count: int = 0, resumed_count: int = 0) -> None:
        """This is also the cancellation point of the worker threads."""
        with self._lock:
            if self._is_stopped:
                raise CancelledError
            previous_count = self._done_by_chunk.get(chunk.first_group, 0)
            self._done_by_chunk[chunk.first_group] = max(done_count, previous_count)
            self._done_count += max(done_count - previous_count, 0)
            self.resumed_count += resumed_count
            is_waiting = self._cluster is not None and not self._cluster.has_workers
            counts = self._done_count, self._group_count, self.resumed_count
            self._report_progress(Progress("fitting", *counts, is_waiting))
