"""Counts and the worst groups of a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

lazy import polars as pl

from unbraid._results import BatchResult, FitResult
from unbraid._results.fits import SharedEstimates


@dataclass(frozen=True, eq=False)
class GroupNote:
    group: str
    points: int
    log_likelihood: float  # the mean per row
    warnings: tuple[str, ...]
    refit: Callable[[], FitResult] = field(repr=False)
    outlier_count: int = 0
    dropped_count: int = 0

    @cached_property
    def fit(self) -> FitResult:
        return self.refit()


@dataclass(frozen=True, eq=False)
class BatchSummary:
    groups: int
    rows: int
    dropped: int  # rows with no group, or with a value that is missing
    failed: int
    warned: int
    resumed: int  # groups taken from an earlier run
    seconds: float
    names: tuple[str, ...]
    failures: tuple[tuple[str, str], ...]  # the first few groups, with their reasons
    worst: tuple[GroupNote, ...]  # those with warnings first, then the least likely
    sample: pl.DataFrame  # the parameter table, thinned evenly if it is long
    join: Callable[[], BatchResult] | None = field(repr=False)
    outliers: int = 0  # rows assigned to no curve
    family_counts: Mapping[str, int] = field(default_factory=dict)  # of the fitted groups
    shared: SharedEstimates | None = None

    @cached_property
    def fits(self) -> BatchResult | None:
        """The whole batch, unless it was streamed."""
        return self.join() if self.join else None
