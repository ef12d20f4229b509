"""Printing: results go to standard output, and everything else to standard error."""

import json
import math
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from unbraid._core.errors import FitWarning
lazy from unbraid._display.blocks import Block, render_text

EXIT_SOME_GROUPS_FAILED, EXIT_ERROR = 1, 2
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # as after SIGINT and SIGPIPE

ARGUMENTS: ContextVar[Sequence[str]] = ContextVar("arguments", default=())

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_MAX_FORWARDED_WARNINGS = 10


def print_blocks(blocks: Iterable[Block]) -> None:
    print(_escape_control_characters(render_text(blocks)))


def print_notes(*messages: str) -> None:
    for message in messages:
        print(_escape_control_characters(message), file=sys.stderr)


def print_warnings(messages: Iterable[str]) -> None:
    print_notes(*(f"Warning: {message}" for message in messages))


def print_json(record: Mapping[str, Any]) -> None:
    print(json.dumps(_convert_to_json(record), indent=2))


@contextmanager
def forward_warnings() -> Iterator[None]:
    """Print the distinct warnings of calls whose results do not hold them, when the block ends."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as recorded:
        yield
    messages = list(dict.fromkeys(str(warning.message) for warning in recorded))
    print_warnings(messages[:_MAX_FORWARDED_WARNINGS])
    if len(messages) > _MAX_FORWARDED_WARNINGS:
        print_warnings([f"{len(messages) - _MAX_FORWARDED_WARNINGS:,} more are not shown."])


def format_command_line() -> str:
    """Return the running command, quoted for a shell."""
    return shlex.join(["unbraid", *ARGUMENTS.get()])


def _escape_control_characters(text: str) -> str:
    """Text from an input file could otherwise inject terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def _convert_to_json(value: Any) -> Any:
    """Return built-in types, with None for NaN and infinity, which JSON lacks."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
