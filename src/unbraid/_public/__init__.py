"""The result classes that users receive: the data of `_results`, with display and storage."""

lazy from unbraid._public.calibration import Calibration
lazy from unbraid._public.fit import Fit, Fits
lazy from unbraid._results.comparison import Comparison, compare_fits
lazy from unbraid._results.uncertainty import Quantity

__all__ = ["Calibration", "Comparison", "Fit", "Fits", "Quantity", "compare_fits"]
