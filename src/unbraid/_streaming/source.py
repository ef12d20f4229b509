"""The input of ``fit``: kept in memory if it is small, else read again in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, list_table_files
from unbraid._tables import ReadOptions, TableColumns, convert_columns
from unbraid._tables.points import Block, assign_blocks, choose_time_axes, concatenate_blocks
from unbraid._tables.read import estimate_row_count

HELD_ROWS = 2_000_000  # the maximum row count of a batch that is kept in memory


class Source:
    def __init__(self, path: PathLike, options: ReadOptions, variables: Sequence[str]) -> None:
        self._read_blocks = partial(assign_blocks, path, options, variables)
        self.files = () if str(path) == "-" else tuple(list_table_files(path))
        self._versions = {file: _get_version(file) for file in self.files if file.is_file()}
        self._cached_blocks = self._read_if_small()
        self.is_streamed = not self._cached_blocks
        self.times = choose_time_axes(self._iterate_tables())
        table, roles = next(self._iterate_tables())
        head = replace(table, frame=table.frame.head(1))
        self.notes = convert_columns(head, roles, self.times).notes
        self.notes += tuple(note for later, _ in self._cached_blocks[1:] for note in later.notes)
        self.roles = roles
        self.variables, self.x_names = tuple(roles.x), tuple(roles.x.values())
        self.y_name, self.group_name = roles.y, roles.group
        self.is_grouped = roles.group is not None

    @cached_property
    def estimated_row_count(self) -> int:
        if self.is_streamed:
            return sum(map(estimate_row_count, self.files))
        return sum(table.frame.height for table, _ in self._cached_blocks)

    def read_points(self) -> TableColumns:
        return concatenate_blocks(self._iterate_tables(), self.times)

    def iterate_blocks(self) -> Iterator[TableColumns]:
        """Yield the rows in input order, in the same blocks on every call."""
        for table, roles in self._iterate_tables():
            file = Path(table.name)
            if self.is_streamed and self._versions.get(file) != _get_version(file):
                raise InputError(f"{file} changed during the run. Run the command again.")
            yield convert_columns(table, roles, self.times)

    def _iterate_tables(self) -> Iterator[Block]:
        return self._read_blocks() if self.is_streamed else iter(self._cached_blocks)

    def _read_if_small(self) -> list[Block]:
        """A pipe cannot be read twice, and ungrouped data are fitted at once, at any size."""
        blocks, row_count = [], 0
        for table, roles in self._read_blocks():
            blocks.append((table, roles))
            row_count += table.frame.height
            if row_count > HELD_ROWS and roles.group is not None and self._versions:
                return []
        return blocks


def _get_version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def open_source(
    path: PathLike,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    variables: Sequence[str] = ("x",),
) -> Source:
    """Open a file, a directory or ``-``. Only the first blocks of a large batch are read now."""
    return Source(path, options, variables)
