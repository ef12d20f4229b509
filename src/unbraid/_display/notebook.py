"""Results as a notebook shows them."""

from unbraid._display.batch import build_batch_blocks, build_overview
from unbraid._display.blocks import Warnings
from unbraid._display.html import render_html
from unbraid._display.summary import build_fit_blocks, format_headline
from unbraid._results import BatchResult, FitResult


def render_fit_html(fit: FitResult) -> str:
    return render_html([format_headline(fit), Warnings(fit.warnings), *build_fit_blocks(fit)])


def render_batch_html(fits: BatchResult) -> str:
    return render_html(build_batch_blocks(build_overview(fits)))
