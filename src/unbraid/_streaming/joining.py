"""The chunks of a batch that is held in memory, joined into one `Fits`."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

import numpy as np

from unbraid._api.chunks import merge_fits
from unbraid._core.columns import Integers
from unbraid._public import Fit, Fits
from unbraid._streaming.job import ChunkJob
from unbraid._streaming.partition import Chunk, Partition
from unbraid._tables import TableColumns


def join_fits(
    results: Sequence[tuple[Chunk, Fits]],
    partition: Partition,
    blocks: Iterable[TableColumns],
    job: ChunkJob,
) -> Fits:
    input_rows = _find_input_rows(partition, blocks)
    parts = (
        (np.concatenate([input_rows[start:stop] for start, stop in chunk.slices]), fits)
        for chunk, fits in results
    )
    first_groups = [chunk.first_group for chunk, _ in results]

    def refit_group(group: int) -> Fit:
        chunk, fits = results[bisect_right(first_groups, group) - 1]
        return job.prepare_refit(fits, partition.load_chunk(chunk), group - chunk.first_group)()

    groups = partition.get_group_names().cast(str).to_list()
    return merge_fits(parts, partition.row_count, groups, refit_group)


def _find_input_rows(partition: Partition, blocks: Iterable[TableColumns]) -> Integers:
    """Return the input row of each record."""
    rows_by_block, start = [], 0
    for block in blocks:
        rows = np.arange(start, start := start + block.table.frame.height)
        rows_by_block.append(rows[partition.sort_rows(block)[1]])
    return np.concatenate(rows_by_block)
