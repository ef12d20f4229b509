"""The result of evaluating a model on a test set."""

import math
from dataclasses import dataclass

lazy from scipy.special import chdtri, stdtrit

from unbraid._results.uncertainty import compute_z_value


@dataclass(frozen=True)
class FinalScore:
    """The chosen model's mean loss on the test set, and the history of that set.

    ``sd`` is that of one point's loss (NaN if unknown), and ``squared`` says that the loss is the
    squared error. ``repeated`` is true when the result comes from an earlier opening, at ``time``.
    ``leaked`` holds the indices of test rows that are also training or validation rows.
    """

    error: float
    sd: float
    points: int
    squared: bool
    time: str
    openings: int = 1
    repeated: bool = False
    leaked: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the chosen model's mean loss on new points."""
        compute_z_value(level)
        tail = (1 - level) / 2
        if not self.squared:
            half_width = (
                float(stdtrit(self.points - 1, 1 - tail)) * self.sd / math.sqrt(self.points)
            )
            return self.error - half_width, self.error + half_width
        # Squared errors are skewed: a chi-square, with Satterthwaite's degrees of freedom when
        # the tails are heavier than a Gaussian's.
        df = float(self.points)
        if self.sd > 0:
            df *= min(1.0, 2 * (self.error / self.sd) ** 2)
        total = df * self.error
        return total / float(chdtri(df, tail)), total / float(chdtri(df, 1 - tail))


def format_frequency(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
