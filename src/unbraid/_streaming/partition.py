"""Partition rows in any order into chunks of complete groups, in one pass and bounded memory.

Groups are indexed by first appearance. Each block of input is sorted by group index and stored
as a run. A chunk is a range of group indices, so its rows are one slice of each run.
"""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import polars as pl

from unbraid._api.chunks import compute_chunk_bounds
from unbraid._core.errors import InputError
from unbraid._tables import TableColumns
from unbraid._tables.points import parse_text_option

CHUNK_ROWS = 250_000
CHUNK_GROUPS = (50, 1000)
_MIN_CHUNK_COUNT = 16  # so that a small batch also uses several workers


class Records:
    """An array of records in a file, which threads may share."""

    def __init__(self, file: IO[bytes], dtype: np.dtype) -> None:
        self._file, self.dtype, self._lock = file, dtype, threading.Lock()

    def write(self, start: int, records: np.ndarray) -> None:
        with self._lock:
            self._file.seek(start * self.dtype.itemsize)
            self._file.write(records.view(np.uint8).data)

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._lock:
            self._file.seek(start * self.dtype.itemsize)
            data = self._file.read((stop - start) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype)


@dataclass(frozen=True)
class Run:
    start: int  # in the records
    stop: int


@dataclass(frozen=True)
class Chunk:
    first_group: int
    end_group: int
    slices: list[tuple[int, int]]  # of the records

    def __len__(self) -> int:
        return self.end_group - self.first_group


class _NameIndex:
    """A dictionary encoding of names, in order of first appearance."""

    def __init__(self) -> None:
        self._known = pl.DataFrame(schema={"name": pl.String, "code": pl.UInt32})

    @property
    def names(self) -> pl.Series:
        return self._known["name"]

    def encode(self, names: pl.Series) -> pl.Series:
        """Return the code of each name, and null for null. New names get the next codes."""
        distinct = names.drop_nulls().unique(maintain_order=True).to_frame("name")
        seen = self._known.join(distinct, on="name", how="semi")
        new = distinct.join(seen, on="name", how="anti", maintain_order="left")
        new = new.with_row_index("code", self._known.height).select("name", "code")
        self._known = pl.concat([self._known, new], rechunk=True)
        codes = pl.concat([seen, new])
        return names.to_frame("name").join(codes, "name", "left", maintain_order="left")["code"]


class Partition:
    """Add every block, then build the chunks. Rows with an empty group cell are excluded."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._groups = _NameIndex()
        self._text_options: dict[str, _NameIndex] = {}
        self._group_sizes = np.zeros(0, np.int64)
        self._group_dtypes: set[pl.DataType] = set()
        self.runs: list[Run] = []
        self.row_count = 0

    def add_block(self, block: TableColumns) -> None:
        assert block.y is not None
        groups, order = self.sort_rows(block)
        columns = {f"x:{v}": x for v, x in block.variables.items()} | block.numeric_options
        columns = {name: column[order] for name, column in (columns | {"y": block.y}).items()}
        for role, cells in block.text_options.items():
            index = self._text_options.setdefault(role, _NameIndex())
            columns[role] = index.encode(cells[order]).to_numpy()
        run = _build_records({"group": groups} | columns)
        if not self.runs:
            self.records = Records(self._file, run.dtype)
        start = self.runs[-1].stop if self.runs else 0
        self.records.write(start, run)
        self.runs.append(Run(start, start + len(run)))
        self.row_count += block.table.frame.height
        self._group_sizes.resize(len(self._groups.names), refcheck=False)
        if len(groups):
            self._group_sizes[groups[0] : groups[-1] + 1] += np.bincount(groups - groups[0])

    def sort_rows(self, block: TableColumns) -> tuple[np.ndarray, np.ndarray | slice]:
        """Return the block's group indices in ascending order, and the corresponding rows."""
        column = block.roles.group or ""
        self._group_dtypes.add(block.table.frame.schema[column])
        lengths, values = block.table.frame[column].rle().struct.unnest()
        names = replace(block.table, frame=values.to_frame(column)).get_text(column)
        codes = self._groups.encode(names.replace("", None))
        if not codes.has_nulls() and codes.is_sorted():
            return np.repeat(codes.to_numpy(), lengths.to_numpy()), slice(None)
        by_row = codes.gather(np.repeat(np.arange(len(lengths)), lengths.to_numpy()))
        ordered = by_row.to_frame().with_row_index().drop_nulls().sort("code", "index")
        return ordered["code"].to_numpy(), ordered["index"].to_numpy()

    def get_group_names(self) -> pl.Series:
        """Return the name of each group. Integers in a typed file stay integers."""
        dtype, *others = self._group_dtypes
        names = self._groups.names
        return names.cast(dtype) if dtype.is_integer() and not others else names

    def build_chunks(self, is_single: bool = False) -> list[Chunk]:
        bounds = self._compute_chunk_bounds()
        bounds = [0, bounds[-1]] if is_single else bounds
        slices: list[list[tuple[int, int]]] = [[] for _ in bounds[1:]]
        for run in self.runs:
            groups = np.ascontiguousarray(self.records.read(run.start, run.stop)["group"])
            edges = run.start + np.searchsorted(groups, np.array(bounds, groups.dtype))
            for index in np.flatnonzero(np.diff(edges)):
                slices[index].append((int(edges[index]), int(edges[index + 1])))
        return list(map(Chunk, bounds[:-1], bounds[1:], slices, strict=True))

    def load_chunk(self, chunk: Chunk) -> np.ndarray:
        """Return the chunk's records, each group's in input order, with groups indexed from 0.

        Text is decoded into fixed-width fields, so that the records are self-contained.
        """
        raw = np.concatenate([self.records.read(*part).view(np.uint8) for part in chunk.slices])
        rows = raw.view(self.records.dtype)
        rows["group"] -= chunk.first_group
        if not self._text_options:
            return rows
        columns = {name: rows[name] for name in rows.dtype.names or ()}
        for role, values in self.distinct_values.items():
            column = values[rows[role]]
            if column.dtype == object:
                column = np.where(column.astype(bool), column, "").astype(str)
            columns[role] = column
        return _build_records(columns)

    @cached_property
    def distinct_values(self) -> dict[str, np.ndarray]:
        """The labels and subjects by code. Whether labels are indices depends on all blocks."""
        return {
            role: parse_text_option(role, index.names) for role, index in self._text_options.items()
        }

    def _compute_chunk_bounds(self) -> list[int]:
        group_count = len(self._group_sizes)
        if not group_count:
            raise InputError("The group column is empty. Fill it in, or remove it.")
        max_groups = int(np.clip(group_count // _MIN_CHUNK_COUNT, *CHUNK_GROUPS))
        starts = np.cumulative_sum(self._group_sizes, include_initial=True)
        return compute_chunk_bounds(starts, CHUNK_ROWS, max_groups)


def unpack_records(rows: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return x and the per-row arguments of ``fit_groups`` from the records of a chunk."""
    columns = {name: rows[name] for name in rows.dtype.names or () if name not in ("group", "y")}
    x = {name[2:]: columns.pop(name) for name in list(columns) if name.startswith("x:")}
    return x, {
        role: np.where(values == "", np.array(None), values) if values.dtype.kind == "U" else values
        for role, values in columns.items()
    }


def _build_records(columns: dict[str, np.ndarray]) -> np.ndarray:
    records = np.empty(len(columns["y"]), [(name, c.dtype) for name, c in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records
