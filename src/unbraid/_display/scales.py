"""Linear and logarithmic axes."""

import math

import numpy as np
lazy from matplotlib.axes import Axes

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError

SCALE_CHOICES = ("auto", "linear", "log")
_MIN_DECADES = 2


def set_axis_scale(ax: Axes, axis: str, values: Floats, scale: str) -> None:
    """Set the scale of ``axis``, "x" or "y". "auto" keeps a scale that the caller has set.

    If ``values`` include 0 or less, a logarithmic axis is linear below the smallest magnitude.
    """
    if not isinstance(scale, str) or scale not in SCALE_CHOICES:
        raise InputError(f"{axis}_scale must be 'auto', 'linear' or 'log', not {scale!r:.60}.")
    values, set_scale = values[np.isfinite(values)], getattr(ax, f"set_{axis}scale")
    if scale == "auto" and getattr(ax, f"get_{axis}scale")() == "linear":
        scale = "log" if _is_log_spaced(values) else "linear"
    if scale == "log" and values.any() and (values <= 0).any():
        threshold = 10.0 ** math.floor(math.log10(abs(values[values != 0]).min()))
        set_scale("symlog", linthresh=threshold, linscale=0.8)
    elif scale != "auto":
        set_scale(scale if values.any() else "linear")
    if axis == "x" and ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=6)  # By default, labels such as 0.011 and 0.012 touch.


def _is_log_spaced(values: Floats) -> bool:
    """Whether the values span decades, and are closer to uniform on a logarithmic axis."""
    positive = np.unique(values[values > 0])
    if (values < 0).any() or len(positive) < 3 or positive[-1] < 10**_MIN_DECADES * positive[0]:
        return False
    ranks = np.linspace(0, 1, len(positive))
    linear, logarithmic = (
        abs((positions - positions[0]) / np.ptp(positions) - ranks).mean()
        for positions in (positive, np.log(positive))
    )
    return bool(logarithmic < linear)
