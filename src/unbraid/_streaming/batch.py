"""The driver: read and partition the input, fit the chunks, and write the tables."""

import io
import shutil
import tempfile
import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from unbraid._api.arguments import resolve_options
from unbraid._core.errors import InputError
from unbraid._core.threads import map_ordered
from unbraid._global_fit.request import check_group_count, resolve_shared_params
from unbraid._model import Model
from unbraid._public import Quantity
from unbraid._results import BatchResult
from unbraid._results.batch_summary import BatchSummary
from unbraid._results.fits import ROW_FIELDS
from unbraid._results.row_options import check_row_values
from unbraid._streaming.checkpoints import Checkpoints, open_checkpoint_directory
from unbraid._streaming.cluster import Cluster, connect_cluster
from unbraid._streaming.estimates import (
    Estimates,
    check_derived_expressions,
    finalize_parameter_table,
)
from unbraid._streaming.fitter import ChunkFitter, Progress, ProgressCallback
from unbraid._streaming.job import ChunkJob
from unbraid._streaming.joining import join_fits
from unbraid._streaming.outputs import OutputPaths, RowAssignments, TableBuffer
from unbraid._streaming.partition import Chunk, Partition
from unbraid._streaming.source import Source
from unbraid._streaming.summary import SummaryBuilder
from unbraid._tables import TableColumns, write_table


def fit_streaming(
    source: Source,
    curves: Any,
    options: Mapping[str, Any] | None = None,
    outputs: OutputPaths = OutputPaths(),  # noqa: B008
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    derive: Mapping[str, str] | None = None,
) -> BatchSummary:
    """Fit every group of ``source``.

    ``curves`` and ``options`` are those of `fit_groups`. ``derive`` maps the name of each derived
    quantity to its expression.
    """
    outputs.check_formats()
    try:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Sending large graph")
            cluster = stack.enter_context(connect_cluster(scheduler)) if scheduler else None
            batch = _Batch(source, outputs, progress or (lambda _: None), stack)
            return batch.run(curves, {**(options or {}), "workers": workers}, derive or {}, cluster)
    except OSError as error:
        directory = Path(outputs.first_file).resolve().parent if outputs.first_file else None
        raise InputError(
            f"Cannot write working files in {directory or tempfile.gettempdir()}: "
            f"{error.strerror or error}. Free some space, then run the same command to resume."
        ) from error


def derive_quantities(fits: BatchResult, expressions: Mapping[str, str]) -> dict[str, Quantity]:
    """A quantity is NaN in a group whose discovered curves lack one of its parameters."""
    return {n: fits.derive_quantity(text, allow_missing=True) for n, text in expressions.items()}


def _check_subjects(cells: pl.Series, first_index: int) -> None:
    if len(empty := (cells.fill_null("") == "").arg_true()):
        raise InputError(
            f"--subject has an empty cell at index {first_index + empty[0]}. "
            "Fill it in, or drop the row."
        )


class _Batch:
    def __init__(
        self, source: Source, outputs: OutputPaths, progress: ProgressCallback, stack: ExitStack
    ) -> None:
        self._source, self._outputs, self._stack = source, outputs, stack
        self._report_progress, self._start_time = progress, time.perf_counter()
        self._directory = stack.enter_context(open_checkpoint_directory(outputs.first_file))
        self._spill_directory = None
        if source.is_streamed:
            self._spill_directory = self._directory / "spill"
            self._spill_directory.mkdir(exist_ok=True)
            stack.callback(shutil.rmtree, self._spill_directory, ignore_errors=True)
        self._tables = {
            name: TableBuffer(self._spill_directory, name)
            for name in ("points", "details", "params")  # the order of writing
            if getattr(outputs, name)
        }

    def run(
        self,
        curves: Any,
        options: Mapping[str, Any],
        expressions: Mapping[str, str],
        cluster: Cluster | None,
    ) -> BatchSummary:
        source, partition = self._source, self._partition_input()
        options = {**options, "labels": partition.distinct_values.get("labels")}
        request, settings = resolve_options(
            source.roles.variables, curves, options.get("k"), options
        )
        job = ChunkJob(
            request, settings, resolve_shared_params(request, options.get("shared_params"))
        )
        chunks, names = partition.build_chunks(bool(job.shared_params)), partition.get_group_names()
        self._outputs.check_formats(len(names), partition.row_count)
        if job.shared_params:
            check_group_count(len(names))
        if isinstance(job.request, Model):
            check_derived_expressions(expressions, job.request.names)
        checkpoints = self._create_checkpoints(chunks)
        fitter = ChunkFitter(job, partition, checkpoints, cluster, self._report_progress)
        summary, results = SummaryBuilder(job, len(names)), []
        assignments = None
        if "points" in self._tables:
            assignments = RowAssignments(self._open_spill_file(), partition)
        for chunk, records, fits in self._stack.enter_context(closing(fitter.fit_chunks(chunks))):
            groups = names[chunk.first_group : chunk.end_group].alias(source.group_name or "")
            estimates = Estimates.from_fits(fits, derive_quantities(fits, expressions))
            summary.add_chunk(chunk, records, fits, estimates.build_values_table(groups))
            if "params" in self._tables:
                self._tables["params"].append(estimates.build_parameter_table(groups))
            if "details" in self._tables:
                self._tables["details"].append(estimates.build_details_table(groups))
            if assignments:
                assignments.add_chunk(chunk, records["group"], fits)
            if not source.is_streamed:
                results.append((chunk, fits))
        self._write_tables(assignments, partition.row_count)
        join = partial(join_fits, results, partition, source.iterate_blocks(), job)
        seconds = time.perf_counter() - self._start_time
        return summary.build(
            partition.row_count, fitter.resumed_count, seconds, join if results else None
        )

    def _create_checkpoints(self, chunks: list[Chunk]) -> Checkpoints | None:
        if self._outputs.first_file is None or len(chunks) == 1:
            return None
        if not self._source.is_streamed:
            return Checkpoints(self._directory, ROW_FIELDS)
        row_fields = ("labels", "probability") if "points" in self._tables else ()
        return Checkpoints(self._directory, row_fields)

    def _open_spill_file(self) -> IO[bytes]:
        """The file has no name on disk, so it is removed however the process ends."""
        if self._spill_directory is None:
            return io.BytesIO()
        return self._stack.enter_context(tempfile.TemporaryFile(dir=self._spill_directory))

    def _partition_input(self) -> Partition:
        partition = Partition(self._open_spill_file())

        def store_block(block: TableColumns) -> None:
            # Chunks are validated too, but their errors cannot name the input row.
            for name, column in block.numeric_options.items():
                check_row_values(column, name, partition.row_count)
            if (subjects := block.text_options.get("subjects")) is not None:
                _check_subjects(subjects, partition.row_count)
            partition.add_block(block)

        # Another thread stores each block while this one reads the next.
        for _ in map_ordered(store_block, self._source.iterate_blocks(), 1):
            total = max(self._source.estimated_row_count, partition.row_count)
            self._report_progress(Progress("reading", partition.row_count, total))
        return partition

    def _write_tables(self, assignments: RowAssignments | None, row_count: int) -> None:
        """The parameter table is written last, so its existence marks a complete run."""
        done_count = 0
        for frame in (
            assignments.iterate_frames(self._source.iterate_blocks()) if assignments else ()
        ):
            self._tables["points"].append(frame)
            self._report_progress(Progress("writing", done_count, row_count))
            done_count += frame.height
        for name, buffer in self._tables.items():
            table = finalize_parameter_table(buffer.scan()) if name == "params" else buffer.scan()
            write_table(table, getattr(self._outputs, name))
        self._report_progress(Progress("writing", row_count, row_count))
