"""What stored files have in common: a format number, and errors that name the file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, atomic_path
from unbraid._core.version import __version__

# A file has the lowest format number whose readers interpret it correctly.
FORMAT = 1
_NEWEST_FORMATS = {"model": 2, "fit": 2, "batch": 2, "calibration": 2, "ledger": 1}


def read_text(path: PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Check the path, or save it as UTF-8."
        ) from None


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def check_format(version: Any, path: PathLike, kind: str = "model") -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{path} gives its format as {version!r:.40}. Write format = {FORMAT}.")
    if version > _NEWEST_FORMATS[kind]:
        raise InputError(
            f"{path} has format {version}, which is newer than unbraid {__version__} reads "
            f"(format {_NEWEST_FORMATS[kind]}). Upgrade unbraid."
        )


def write_json(path: PathLike, kind: str, body: Mapping[str, Any], version: int = FORMAT) -> None:
    document = {"format": version, "kind": kind, **body}
    write_text(path, json.dumps(document, indent=1, allow_nan=False) + "\n")


def read_json(path: PathLike, *kinds: str) -> dict[str, Any]:
    """Return the object in a file that ``write_json`` wrote as one of ``kinds``."""
    text = read_text(path)
    prefix = f"{path} is not a saved {' or '.join(kinds)}"
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{prefix}: its JSON is broken ({error}). Check the path.") from None
    if not isinstance(document, dict) or "format" not in document:
        raise InputError(f"{prefix}: it has no format number. Give a file that unbraid saved.")
    kind = document.get("kind")
    check_format(document["format"], path, kind if kind in kinds else "fit")
    if kind not in kinds:
        raise InputError(f"{prefix}: its kind is {kind!r:.40}. Check the path.")
    return document
