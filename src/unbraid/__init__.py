"""Separate the curves tangled in one scatter plot."""

from importlib import import_module

from unbraid._core.errors import FitWarning, InputError
from unbraid._core.version import __version__

# Lazy imports keep numpy and numba out of `unbraid --help`.
lazy from unbraid._api.bootstrap import bootstrap_curve_count
lazy from unbraid._api.functions import fit, fit_groups, select_curves
lazy from unbraid._calibration.calibrate import calibrate
lazy from unbraid._calibration.ridge import choose_lambda, fit_poly, make_wave, poly_mse
lazy from unbraid._holdout.selection import select
lazy from unbraid._model import Curve, Model
lazy from unbraid._model.sums import sum_curves
lazy from unbraid._public import Calibration, Fit, Fits, compare_fits
lazy from unbraid._simulation.learn import learn
lazy from unbraid._simulation.score import score
lazy from unbraid._simulation.simulate import simulate

__all__ = [
    "Calibration",
    "Curve",
    "Fit",
    "FitWarning",
    "Fits",
    "InputError",
    "Model",
    "__version__",
    "bootstrap_curve_count",
    "calibrate",
    "choose_lambda",
    "compare_fits",
    "fit",
    "fit_groups",
    "fit_poly",
    "learn",
    "make_wave",
    "poly_mse",
    "score",
    "select",
    "select_curves",
    "simulate",
    "sum_curves",
]


def __getattr__(name: str) -> object:
    """Import the optional ``unbraid.sklearn`` on attribute access."""
    if name == "sklearn":
        return import_module("unbraid.sklearn")
    raise AttributeError(f"module 'unbraid' has no attribute {name!r}")
