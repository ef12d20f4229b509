"""The results for a batch of groups."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple, NoReturn

import numpy as np
lazy import polars as pl

from unbraid._core.columns import Floats, Integers
from unbraid._core.errors import InputError
from unbraid._core.levels import INDEX_OF_95, INTERVAL_Z_VALUES
from unbraid._results.derived import parse_quantity
from unbraid._results.fit import FitResult
from unbraid._results.uncertainty import (
    ParameterUncertainty,
    Quantity,
    approximate_t_quantiles,
    compute_covariance,
    compute_z_value,
    propagate_expression,
)

ROW_FIELDS = ("labels", "probability", "probabilities")
_UNCERTAINTY_FIELDS = ("estimates", "sd", "low", "high", "degrees_of_freedom", "covariance_factor")
_PARAMETER_FIELDS = (*_UNCERTAINTY_FIELDS, "parameter_origins")
_WHOLE_BATCH_FIELDS = ("names", "refit", "shared_params", "shared_parameter_count", "is_penalized")


class SharedEstimates(NamedTuple):
    """What the groups of a global fit have in common."""

    params: dict[str, Quantity[float]]  # with 95% intervals
    noise_model: str | None  # None unless the groups share the parameters of the noise
    noise: float  # the pooled root-mean-square residual


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult[F: FitResult]:
    """One row per group, in order of first appearance. A failed group's numbers are NaN."""

    groups: list[Any]
    names: list[str]
    estimates: Floats  # (groups, parameters), as are the next four
    sd: Floats
    low: Floats  # of the 95% interval
    high: Floats
    degrees_of_freedom: Floats
    covariance_factor: Floats  # (groups, parameters, any)
    status: list[str]  # "ok", or the reason
    warnings: list[tuple[str, ...]]
    log_likelihood: Floats
    free_parameters: Integers  # of each group, the shared ones included
    points: Floats  # usable rows, each counted by its weight
    sample_size: Floats  # the number of subjects, or else ``points``
    outlier_count: Integers
    dropped_count: Integers
    family: list[str]
    noise_model: list[str]
    shares_model: list[str]
    random_effect_count: Integers
    has_outliers: np.ndarray  # whether the group's model has an outlier component
    is_latent: np.ndarray  # whether the curve of some row had to be inferred
    rss: Floats  # the minimised sum of squares; NaN unless the fit is least squares
    noise: Floats  # typical of the group's rows
    shares: Floats  # (groups, curves)
    origin: Floats  # 0, or the x at which the group's parameters are stated
    parameter_origins: Floats  # (groups, parameters): the origin of each parameter's curve
    curve_names: list[tuple[str, ...]]  # for each group, the curves that its labels index
    labels: Integers  # for each input row
    probability: Floats  # of that label; NaN for a dropped row
    probabilities: Floats  # (rows, curves)
    # A complete fit is many times the size of its row here, so it is recomputed on demand.
    refit: Callable[[int], F]
    is_penalized: bool = False
    # In a global fit, the curve parameters that all groups share, and the number of all free
    # parameters that they share, those of the noise included.
    shared_params: tuple[str, ...] = ()
    shared_parameter_count: int = 0

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.groups)

    def __getitem__(self, group: Any) -> F:
        index = self._group_indices[group]
        if self.status[index] != "ok":
            raise InputError(f"Group {group!r} has no fit: {self.status[index]}")
        return self.refit(index)

    @property
    def is_fitted(self) -> np.ndarray:
        return np.array([status == "ok" for status in self.status], dtype=bool)

    @property
    def total_free_parameters(self) -> int:
        """Over the fitted groups, with each shared parameter counted once."""
        counts = self.free_parameters[self.is_fitted]
        return int(counts.sum()) - self.shared_parameter_count * max(len(counts) - 1, 0)

    @property
    def shared(self) -> SharedEstimates | None:
        """None, unless this is a global fit in which some group was fitted."""
        if not self.shared_params or not (is_fitted := self.is_fitted).any():
            return None
        first, arrays = is_fitted.argmax(), (self.estimates, self.sd, self.low, self.high)
        params = {
            name: Quantity(*(float(array[first, self.names.index(name)]) for array in arrays))
            for name in self.shared_params
        }
        has_common_noise = self.shared_parameter_count > len(params)
        weights = (self.points * self.shares.sum(axis=1))[is_fitted]
        noise = float(np.sqrt(np.average(self.noise[is_fitted] ** 2, weights=weights)))
        return SharedEstimates(params, self.noise_model[first] if has_common_noise else None, noise)

    def count_families(self) -> Counter[str]:
        """Return the number of fitted groups that have each noise family."""
        return Counter(compress(self.family, self.is_fitted))

    @property
    def covariance(self) -> Floats:
        """Each group's covariance matrix: (groups, parameters, parameters)."""
        return compute_covariance(self.covariance_factor, self.sd)

    def derive_quantity(
        self, expression: str, level: float = 0.95, *, allow_missing: bool = False
    ) -> Quantity[Floats]:
        """Return a formula in ``names`` for each group, with NaN where a group lacks one of them.

        With ``allow_missing``, a name that no group has gives NaN too, and no error.
        """
        node = parse_quantity(expression, self.names, allow_missing=allow_missing)
        if not node.names <= set(self.names):
            return Quantity(*np.full((4, len(self)), np.nan))
        names = [name for name in self.names if name in node.names]
        columns = [self.names.index(name) for name in names]
        values, sd, low, high, df, factor = (
            getattr(self, f)[:, columns] for f in _UNCERTAINTY_FIELDS
        )
        z_values = INTERVAL_Z_VALUES[INDEX_OF_95], compute_z_value(level)
        quantiles = (approximate_t_quantiles(z, df) for z in z_values)
        uncertainty = ParameterUncertainty(values, sd, factor, np.stack([low, high]), *quantiles)
        return propagate_expression(node, names, uncertainty)

    def table(self, group_column: str = "group_id") -> pl.DataFrame:
        """Return one row per group: the group column, then the estimates."""
        if group_column in self.names:
            raise InputError(f"{group_column!r} names both the groups and a parameter. Rename one.")
        columns = dict(zip(self.names, np.transpose(self.estimates), strict=True))
        return pl.DataFrame({group_column: self.groups} | columns, strict=False, nan_to_null=True)

    @cached_property
    def _group_indices(self) -> dict[Any, int]:
        return {group: index for index, group in enumerate(self.groups)}


def raise_rows_unavailable(index: int) -> NoReturn:
    """The ``refit`` of a result that does not hold its input rows."""
    raise LookupError(f"The rows of group {index} of this chunk are not available.")


def concatenate_fits[B: BatchResult](parts: Sequence[B]) -> B:
    """Join the groups of ``parts``. After discovery, their curves and parameters may differ."""
    names = list(dict.fromkeys(chain.from_iterable(part.names for part in parts)))
    parts = [part if part.names == names else _reindex_parameters(part, names) for part in parts]
    joined = {
        field.name: _concatenate_field(field.name, [getattr(part, field.name) for part in parts])
        for field in fields(BatchResult)
        if field.name not in _WHOLE_BATCH_FIELDS
    }
    return replace(parts[0], **joined, names=names, refit=raise_rows_unavailable)


def _concatenate_field(name: str, parts: list[Any]) -> Any:
    if isinstance(parts[0], list):
        return list(chain(*parts))
    if parts[0].ndim > 1 and len(widths := {part.shape[-1] for part in parts}) > 1:
        fill = np.nan if name == "shares" else 0.0
        parts = [
            np.pad(part, {-1: (0, max(widths) - part.shape[-1])}, constant_values=fill)
            for part in parts
        ]
    return np.concatenate(parts)


def _reindex_parameters[B: BatchResult](fits: B, names: list[str]) -> B:
    columns, reindexed = [names.index(name) for name in fits.names], dict[str, Any]()
    for field in _PARAMETER_FIELDS:
        values = getattr(fits, field)
        reindexed[field] = np.full((len(fits), len(names), *values.shape[2:]), np.nan)
        reindexed[field][:, columns] = values
    return replace(fits, **reindexed)
