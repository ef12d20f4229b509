"""The three output tables of a batch, collected chunk by chunk and written only when complete."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from unbraid._core.columns import Floats, Integers
from unbraid._core.files import PathLike
from unbraid._public import Fits
from unbraid._streaming.partition import Chunk, Partition, Records
from unbraid._tables import TableColumns, check_table_path

OUTLIER = "outlier"
_MAX_BUFFERED_ROWS = 250_000
_ASSIGNMENT = np.dtype([("curve", np.uint16), ("probability", np.float64)])


@dataclass(frozen=True)
class OutputPaths:
    params: PathLike | None = None
    points: PathLike | None = None
    details: PathLike | None = None

    @property
    def first_file(self) -> PathLike | None:
        paths = (self.params, self.points, self.details)
        return next((path for path in paths if path is not None and str(path) != "-"), None)

    def check_formats(self, group_count: int = 0, row_count: int = 0) -> None:
        check_table_path(self.params, group_count)
        check_table_path(self.details, group_count)
        check_table_path(self.points, row_count)


def build_assignment_columns(
    names: list[str], indices: Integers, probability: Floats
) -> dict[str, pl.Series]:
    """Return each row's component and its probability. Both are null where that is NaN."""
    column = pl.Series(probability, nan_to_null=True)
    curve = pl.Series(names).gather(indices).set(column.is_null(), None)
    return {"curve": curve, "probability": column}


class TableBuffer:
    """An append-only table. Given a directory, it spills to files and holds only the last rows."""

    def __init__(self, directory: Path | None, stem: str) -> None:
        self._directory, self._stem = directory, stem
        self._spilled: list[pl.LazyFrame] = []
        self._buffered: list[pl.DataFrame] = []

    def append(self, frame: pl.DataFrame) -> None:
        self._buffered.append(frame)
        if self._directory and sum(part.height for part in self._buffered) >= _MAX_BUFFERED_ROWS:
            path = self._directory / f"{self._stem}-{len(self._spilled)}.parquet"
            with path.open("wb") as file:
                buffered = pl.concat(self._buffered, how="diagonal_relaxed")
                buffered.write_parquet(file, compression="lz4", statistics=False)
            self._spilled.append(pl.scan_parquet(path, glob=False, hive_partitioning=False))
            self._buffered = []

    def scan(self) -> pl.LazyFrame:
        """A column that only some frames have, as with discovered curves, is null elsewhere."""
        parts = [*self._spilled, *(frame.lazy() for frame in self._buffered)]
        return pl.concat(parts, how="diagonal_relaxed", parallel=False)


class RowAssignments:
    """Stores each row's curve and probability by chunk, and reads them back in input order."""

    def __init__(self, file: IO[bytes], partition: Partition) -> None:
        self._records, self._partition = Records(file, _ASSIGNMENT), partition
        self._codes = {OUTLIER: 0}

    def add_chunk(self, chunk: Chunk, group_indices: Integers, fits: Fits) -> None:
        models = {names: index for index, names in enumerate(dict.fromkeys(fits.curve_names))}
        # The last column stays 0, so the label -1 selects the outliers' code.
        codes = np.zeros((len(models), max(map(len, models)) + 1), np.uint16)
        for row, names in zip(codes, models, strict=True):
            row[: len(names)] = [self._codes.setdefault(n, len(self._codes)) for n in names]
        model_indices = np.array([models[names] for names in fits.curve_names])
        assignments = np.empty(len(group_indices), _ASSIGNMENT)
        assignments["curve"] = codes[model_indices[group_indices], fits.labels]
        assignments["probability"] = fits.probability
        ends = list(accumulate(stop - start for start, stop in chunk.slices))
        for (start, _), part in zip(chunk.slices, np.split(assignments, ends[:-1]), strict=True):
            self._records.write(start, part)

    def iterate_frames(self, blocks: Iterable[TableColumns]) -> Iterator[pl.DataFrame]:
        for block, run in zip(blocks, self._partition.runs, strict=True):
            _, order = self._partition.sort_rows(block)
            assignments = np.full(block.table.frame.height, np.array((0, np.nan), _ASSIGNMENT))
            assignments[order] = self._records.read(run.start, run.stop)
            columns = (assignments[name].copy() for name in ("curve", "probability"))
            yield block.with_columns(build_assignment_columns(list(self._codes), *columns))
