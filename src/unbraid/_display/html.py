"""Blocks as HTML: a fragment for a notebook, or a whole page that needs no other file."""

import base64
import io
from collections.abc import Iterable
from functools import cache

lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from matplotlib.figure import Figure

from unbraid._core.files import PathLike, atomic_path
from unbraid._core.version import __version__
from unbraid._display.blocks import Block
from unbraid._display.figures import render_figure

_SCREEN_DPI = 100


def render_html(blocks: Iterable[Block]) -> str:
    return _get_environment().get_template("blocks.html").render(blocks=blocks)


def write_report(path: PathLike, title: str, blocks: Iterable[Block], command: str) -> None:
    template = _get_environment().get_template("report.html")
    page = template.render(title=title, blocks=blocks, command=command, version=__version__)
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("unbraid._display"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        kind=lambda block: type(block).__name__,
        png=_encode_png,
        pixels=lambda figure: round(figure.get_figwidth() * _SCREEN_DPI),
    )
    return environment


def _encode_png(figure: Figure) -> str:
    image = io.BytesIO()
    render_figure(figure, image, "png", dpi=2 * _SCREEN_DPI)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
