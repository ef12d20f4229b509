"""The pieces of a summary. The terminal, the notebook and the report all show the same list."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_WIDTH = 100


class Heading(NamedTuple):
    text: str


class Code(NamedTuple):
    """Text to be copied, so never wrapped."""

    text: str


class Warnings(NamedTuple):
    sentences: Sequence[str]


class Table(NamedTuple):
    header: Sequence[str]  # may be empty
    rows: Sequence[Sequence[str]]
    marked: int | None = None  # the chosen row
    text_columns: Sequence[int] = (0,)  # the others hold numbers, and align right


class Picture(NamedTuple):
    figure: Any  # a matplotlib Figure; NamedTuple would evaluate that annotation, and import it
    caption: str


Block = str | Heading | Code | Warnings | Table | Picture  # a str is a paragraph


def render_text(blocks: Iterable[Block]) -> str:
    """The blocks as plain text, without the pictures."""
    text = ""
    for block in blocks:
        if lines := _format_block(block):
            text += "\n".join(lines) + ("\n" if isinstance(block, Heading) else "\n\n")
    return text.rstrip()


def _format_block(block: Block) -> list[str]:
    match block:
        case str():
            return _wrap_paragraph(block)
        case Heading(text):
            return [text]
        case Code(text):
            return [textwrap.indent(text, "  ")]
        case Warnings(sentences):
            return [
                line for sentence in sentences for line in _wrap_paragraph(f"Warning: {sentence}")
            ]
        case Table():
            return _format_table(block)
    return []


def _wrap_paragraph(paragraph: str) -> list[str]:
    return textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _format_table(table: Table) -> list[str]:
    rows = [table.header, *table.rows] if table.header else table.rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for index, row in enumerate(rows, start=len(table.rows) - len(rows)):
        cells = (
            cell.ljust(width) if column in table.text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        lines.append((("* " if index == table.marked else "  ") + "  ".join(cells)).rstrip())
    return lines
