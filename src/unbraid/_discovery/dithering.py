"""Dithering: added noise that hides structure which no candidate can describe.

In precise data, each departure from a formula is significant, so the criterion buys more curves
and more complex types without end. Noise at the resolution of a plot leaves the visible curves.
"""

from dataclasses import replace

import numpy as np

from unbraid._discovery.candidates import CandidateFit
from unbraid._discovery.criterion import MIN_LACK_OF_FIT, compute_max_resolution
from unbraid._fitting.fit_input import FitInput

_MIN_PRECISE_FRACTION = 0.15  # of the rows, with noise below half the resolution


def select_dither(best: CandidateFit) -> float:
    """Return the standard deviation to add to y, which is 0 unless even ``best`` fits poorly.

    A noise model that the user named would not describe the dithered values.
    """
    model, labels = best.compiled.model, best.output.labels
    is_automatic = (model.family, model.noise) == ("auto", "auto")
    if not (best.is_fitted and is_automatic) or best.compiled.row_options - {"labels"}:
        return 0.0
    if not best.output.lack_of_fit[0] > MIN_LACK_OF_FIT:
        return 0.0
    rows = np.flatnonzero(labels >= 0)
    resolution = compute_max_resolution(best.data.y[rows])
    is_precise = best.row_moments[1][rows, labels[rows]] < resolution / 2
    return resolution if is_precise.sum() > _MIN_PRECISE_FRACTION * len(rows) else 0.0


def add_dither(data: FitInput, sd: float) -> FitInput:
    """The noise is assigned in order of x and y, so the order of the rows has no effect."""
    if not sd:
        return data
    y = data.y.copy()
    y[np.lexsort((y, data.x[0]))] += np.random.default_rng(0).normal(0, sd, len(y))
    return replace(data, y=y)
