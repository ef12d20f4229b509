"""Plots of results. Each takes matplotlib axes, or makes them, and returns them."""

from unbraid._display.calibration import plot_calibration, plot_validation
from unbraid._display.diagnostics import plot_posterior, plot_ranking, plot_scores
from unbraid._display.groups import plot_groups
from unbraid._display.plots import plot_fit, plot_residuals

__all__ = [
    "plot_calibration",
    "plot_fit",
    "plot_groups",
    "plot_posterior",
    "plot_ranking",
    "plot_residuals",
    "plot_scores",
    "plot_validation",
]
