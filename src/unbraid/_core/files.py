"""Atomic writes, the files of an input directory, and the validation of output paths."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unbraid._core.errors import InputError

PathLike = str | os.PathLike[str]

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".ods")
_TEXT_SUFFIXES = (".txt", ".dat")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` and takes its mode if the block succeeds."""
    target = Path(path).resolve()
    temporary_path = target.with_name(f".unbraid-{uuid.uuid4().hex}.partial")
    try:
        if target.is_file():
            temporary_path.touch(0o600)  # the target's content may be private
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):  # no target, or no modes, as on FAT
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the directory, its permissions and the free space."
        ) from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def list_table_files(path: PathLike) -> list[Path]:
    """Return the file itself, or the tables in a directory tree, sorted by path."""
    directory = Path(path)
    if str(path) == "-" or not directory.is_dir():
        return [directory]
    files = [file for file in sorted(directory.rglob("*")) if file.is_file()]
    # Next to other tables, a text file is documentation.
    for suffixes in _TABLE_SUFFIXES, _TEXT_SUFFIXES:
        if tables := [file for file in files if _is_table_in(directory, file, suffixes)]:
            return tables
    raise InputError(f"The directory {path} contains no CSV, Parquet or Excel file.")


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Raise InputError for an output that is not writable, or would replace or extend an input."""
    sources = [Path(path) for path in inputs if path is not None]
    directories = [source for source in sources if str(source) != "-" and source.is_dir()]
    source_stats = list(_stat_inputs(sources))
    targets: set[Path] = set()
    for path in (Path(path) for path in outputs if path is not None):
        target = path.resolve()
        if target in targets:
            raise InputError(f"Two outputs are both named {path}. Give each its own name.")
        targets.add(target)
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        if target.exists() and any(os.path.samestat(target.stat(), s) for s in source_stats):
            raise InputError(f"Writing {path} would replace an input. Choose another name.")
        for directory in directories:
            if _is_table_in(directory.resolve(), target, _TABLE_SUFFIXES + _TEXT_SUFFIXES):
                raise InputError(
                    f"{path} is inside the input directory {directory}, so the next run would "
                    "read it as data. Write it elsewhere, or start its name with an underscore."
                )
        if not target.parent.is_dir():
            raise InputError(
                f"Cannot write {path}: there is no directory {path.parent}. Create it."
            )
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: its directory is read-only. Choose another.")


def _stat_inputs(sources: list[Path]) -> Iterator[os.stat_result]:
    """Standard input may be redirected from a file. A missing input is reported by its reader."""
    for file in (file for source in sources for file in list_table_files(source)):
        with suppress(OSError):
            yield os.fstat(0) if str(file) == "-" else file.stat()


def _is_table_in(directory: Path, file: Path, suffixes: tuple[str, ...]) -> bool:
    return (
        file.is_relative_to(directory)
        and file.name.lower().removesuffix(".gz").endswith(suffixes)
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(directory).parts)
    )
