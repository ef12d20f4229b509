"""The error of predicted parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """Root mean squared errors. ``normalised`` is 0 at the baseline and 100 at the best."""

    rmse: float
    per_parameter: dict[str, float]
    groups: int
    normalised: float | None

    def __float__(self) -> float:
        return self.rmse
