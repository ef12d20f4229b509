"""`Fit` and `Fits`."""

from typing import Any

lazy from matplotlib.axes import Axes

from unbraid._core.files import PathLike
from unbraid._results import BatchResult, FitResult
lazy from unbraid._display.groups import plot_groups
lazy from unbraid._display.notebook import render_batch_html, render_fit_html
lazy from unbraid._display.plots import plot_fit
lazy from unbraid._display.summary import format_batch_summary, format_fit_summary
lazy from unbraid._storage.saved_fit import read_fit, write_fit


class Fit(FitResult):
    """Curves, labels and uncertainty for one data set. Per-row arrays are in input order."""

    def summary(self) -> str:
        return format_fit_summary(self)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the points and the curves. The options are those of `unbraid.plots.plot_fit`."""
        return plot_fit(self, ax, **options)

    def save(self, path: PathLike) -> None:
        write_fit(self, path)

    @classmethod
    def load(cls, path: PathLike) -> Fit:
        return read_fit(path, cls)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return render_fit_html(self)


class Fits(BatchResult[Fit]):
    """One row per group, in order of first appearance. A failed group's numbers are NaN."""

    def summary(self) -> str:
        return format_batch_summary(self)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Overlay the groups. The options are those of `unbraid.plots.plot_groups`."""
        return plot_groups(self, ax, **options)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return render_batch_html(self)
