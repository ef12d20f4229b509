"""Results of completed chunks, kept on disk until the outputs are complete."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import numpy as np
lazy from filelock import FileLock, Timeout

from unbraid._api.chunks import drop_row_results
from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, atomic_path
from unbraid._public import Fits
from unbraid._results.fits import ROW_FIELDS, raise_rows_unavailable


class Checkpoints:
    """Results by fingerprint. They are stored as arrays and JSON, so loading runs no code."""

    def __init__(self, directory: Path, row_fields: tuple[str, ...]) -> None:
        self._directory = directory
        self._omitted_fields = [name for name in ROW_FIELDS if name not in row_fields]

    def load(self, fingerprint: str) -> Fits | None:
        """Return None if the checkpoint is missing or corrupt."""
        try:
            with np.load(self._get_path(fingerprint)) as stored:
                values = dict(stored)
            encoded = json.loads(values.pop("json").tobytes(), array_hook=tuple)
            values |= encoded["scalars"] | {name: list(v) for name, v in encoded["lists"].items()}
            return Fits(**values, refit=raise_rows_unavailable)
        except OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile:
            return None

    def save(self, fingerprint: str, fits: Fits) -> None:
        fits = drop_row_results(fits, self._omitted_fields)
        values = {field.name: getattr(fits, field.name) for field in fields(fits)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        lists = {name: value for name, value in values.items() if isinstance(value, list)}
        scalars = {name: values[name] for name in values.keys() - {*arrays, *lists, "refit"}}
        text = json.dumps({"lists": lists, "scalars": scalars}, default=int)
        encoded = np.frombuffer(text.encode(), np.uint8)
        with atomic_path(self._get_path(fingerprint)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, json=encoded, **arrays)

    def _get_path(self, fingerprint: str) -> Path:
        return self._directory / f"{'-without-'.join([fingerprint, *self._omitted_fields])}.npz"


@contextmanager
def open_checkpoint_directory(output_path: PathLike | None) -> Iterator[Path]:
    """Lock a directory beside ``output_path`` that outlives an interrupted run.

    Without an output file the directory is temporary.
    """
    if output_path is None:
        with tempfile.TemporaryDirectory(prefix="unbraid-") as temporary:
            yield Path(temporary)
        return
    directory = Path(output_path).with_name(f".{Path(output_path).name[:200]}.unbraid-resume")
    directory.mkdir(exist_ok=True)
    is_complete = False
    try:
        lock = FileLock(directory / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run is writing {output_path}. Wait for it, or choose another name."
        ) from None
    try:
        with lock:
            yield directory
        is_complete = True
    finally:
        if is_complete or not any(directory.glob("*.npz")):
            shutil.rmtree(directory, ignore_errors=True)
