"""A disk cache for what is slow to build from the package's own source."""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from unbraid._core.errors import InputError
from unbraid._core.files import atomic_path

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_LENGTH = hashlib.sha256().digest_size


def hash_sources(packages: Iterable[str], *extra: str) -> str:
    """A digest of every module in those subpackages, and of ``extra``."""
    digest = hashlib.sha256(repr(extra).encode())
    for package in packages:
        for path in sorted((_PACKAGE / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def load_or_build[Value](name: str, build: Callable[[], Value]) -> Value:
    """Load the entry ``name``. If it is missing or corrupt, build it and try to store it."""
    directory = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("unbraid"))
    path = directory / f"{name}.nbc"
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, payload = stored[:_CHECKSUM_LENGTH], stored[_CHECKSUM_LENGTH:]
        if checksum == hashlib.sha256(payload).digest():
            return pickle.loads(payload)
    value = build()
    payload = pickle.dumps(value)
    with suppress(OSError, InputError):  # Without a writable directory, every process builds.
        directory.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
    return value
