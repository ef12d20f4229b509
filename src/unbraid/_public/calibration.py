"""`Calibration`."""

lazy from matplotlib.axes import Axes

from unbraid._core.files import PathLike
from unbraid._core.stored import read_json, write_json
from unbraid._results.calibration import CalibrationCurve, CalibrationResult
from unbraid._storage.versions import get_times_version
lazy from unbraid._display.calibration import (
    format_calibration_summary,
    plot_calibration,
    plot_validation,
    render_calibration_html,
)


class Calibration(CalibrationResult):
    """The result of `calibrate`."""

    def save(self, path: PathLike) -> None:
        write_json(path, "calibration", self.to_dict(), get_times_version(self.curve.times))

    @staticmethod
    def load(path: PathLike) -> CalibrationCurve:
        """Return the curve of a saved calibration, with ``predict`` and ``extrapolated``."""
        return CalibrationCurve.from_document(read_json(path, "calibration"), path)

    def summary(self) -> str:
        return format_calibration_summary(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve and the points that it was fitted to."""
        return plot_calibration(self, ax)

    def plot_validation(self, ax: Axes | None = None) -> Axes:
        """Draw the validation error against λ."""
        return plot_validation(self, ax)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return render_calibration_html(self)
