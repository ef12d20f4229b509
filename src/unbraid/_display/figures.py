"""The style that all figures share, and their files. No global matplotlib setting is changed."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

lazy import matplotlib
lazy from matplotlib import pyplot
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgb
lazy from matplotlib.figure import Figure

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike, atomic_path

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288")
GREY = "#8C8C8C"
_MARKERS = "os^DvP<>ph"

_PANEL_INCHES = (6.4, 4.2)
# The same figure gives the same bytes only without a date in it.
_METADATA: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
_LEGEND_ROWS = 16


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def darken_color(color: Any) -> tuple[float, float, float]:
    red, green, blue = to_rgb(color)
    return 0.7 * red, 0.7 * green, 0.7 * blue


def get_marker(index: int) -> str:
    """Each colour has its own marker, so that a figure is legible in greyscale."""
    return _MARKERS[index % len(_MARKERS)]


def create_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure that pyplot does not manage, and its axes row by row."""
    width, height = _PANEL_INCHES
    figure = Figure(size or (width * columns, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def get_axes(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new pyplot figure, which a notebook then shows."""
    if ax is not None:
        return ax
    return pyplot.subplots(figsize=_PANEL_INCHES, layout="constrained")[1]


def finish_axes(
    ax: Axes,
    x_label: str,
    y_label: str,
    title: str = "",
    legend: Sequence[tuple[Artist, str]] | None = None,
) -> None:
    """Label the axes, and put the legend (by default, of all labelled artists) beside the data."""
    ax.set_xlabel(escape_label(x_label, 70))
    ax.set_ylabel(escape_label(y_label, 45))
    if title:
        ax.set_title(escape_label(title, 70), loc="left", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    entries = list(zip(*ax.get_legend_handles_labels(), strict=True)) if legend is None else legend
    if entries:
        ax.legend(
            [handle for handle, _ in entries],
            [escape_label(label, 28) for _, label in entries],
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            borderaxespad=0,
            frameon=False,
            fontsize="small",
            ncols=1 + (len(entries) - 1) // _LEGEND_ROWS,
        )


def escape_label(text: str, width: int) -> str:
    """Wrap text to at most three lines, and escape the dollar signs that start mathtext."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, width, max_lines=3, placeholder="…").replace("$", r"\$")


def check_figure_path(path: PathLike | None) -> None:
    if path is not None and _get_file_format(path) not in _METADATA:
        raise InputError(f"Cannot draw to {path}. End its name in .png, .svg or .pdf.")


def save_figure(figure: Figure, path: PathLike) -> None:
    check_figure_path(path)
    with atomic_path(path) as temporary_path:
        render_figure(figure, temporary_path, _get_file_format(path), dpi=300)


def render_figure(figure: Figure, target: Path | IO[bytes], file_format: str, dpi: int) -> None:
    # Journals ask for TrueType fonts in a PDF, and the salt fixes the identifiers in an SVG.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "unbraid"}):
        figure.savefig(target, format=file_format, dpi=dpi, metadata=_METADATA[file_format])


def _get_file_format(path: PathLike) -> str:
    return Path(path).suffix.lower().removeprefix(".")
