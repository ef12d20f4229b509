"""The format number of a file: 1 unless a reader of format 1 would reject or misread it."""

from collections.abc import Mapping
from typing import Any

from unbraid._results import FitResult


def get_fit_version(fit: FitResult) -> int:
    return max(fit.model.format_version, fit.mixing.format_version, 2 if fit.subjects else 1)


def get_times_version(times: Mapping[str, Mapping[str, Any]]) -> int:
    """A reader of format 1 ignores the format of a clock time, and takes mm:ss for hh:mm."""
    return 2 if any(a.get("kind") == "clock" and a.get("format") for a in times.values()) else 1
