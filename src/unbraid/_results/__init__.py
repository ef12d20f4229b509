"""Immutable results: data and numerical methods, without display or storage."""

from unbraid._results.curve import FittedCurve
from unbraid._results.fit import Candidate, FitResult, Prediction
from unbraid._results.fits import BatchResult

__all__ = ["BatchResult", "Candidate", "FitResult", "FittedCurve", "Prediction"]
