"""The parameter table and the details table, of one fit or of a chunk of groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._public import Fit, Fits, Quantity
from unbraid._results.derived import parse_quantity
from unbraid._tables import append_columns

# Temporary column names, which no parameter can have.
_ORIGIN, _ORIGIN_PARAMETERS = "#origin", "#origin_parameters"
_DERIVED_SUFFIXES = {"estimate": "", "sd": "_sd", "low": "_low", "high": "_high"}


@dataclass(frozen=True)
class Estimates:
    names: list[str]  # the parameters, then the derived quantities
    parameter_count: int
    statistics: dict[str, Floats]  # estimate, sd, low, high and origin, each (groups, names)
    group_columns: dict[str, pl.Series]

    @classmethod
    def from_fits(cls, fits: Fits, derived: Mapping[str, Quantity]) -> Estimates:
        statistics = fits.estimates, fits.sd, fits.low, fits.high, fits.parameter_origins
        columns = fits.status, fits.warnings, fits.family, fits.outlier_count, fits.dropped_count
        return cls._build(fits.names, statistics, derived, *columns)

    @classmethod
    def from_fit(cls, fit: Fit, derived: Mapping[str, Quantity]) -> Estimates:
        curves = zip(fit.curves, fit.model.qualified_names, strict=True)
        origins = {name: curve.origin for curve, names in curves for name in names.values()}
        intervals = fit.interval()
        rows = [(value, fit.sd[n], *intervals[n], origins[n]) for n, value in fit.params.items()]
        statistics = np.reshape(rows, (-1, 1, 5)).T
        outlier_count = int(fit.is_outlier.sum())
        columns = ["ok"], [fit.warnings], [fit.family], [outlier_count], [len(fit.dropped)]
        return cls._build(list(fit.params), statistics, derived, *columns)

    @classmethod
    def _build(
        cls,
        names: list[str],
        statistics: Iterable[Floats],
        derived: Mapping[str, Quantity],
        status: Sequence[str],
        warnings: Sequence[Sequence[str]],
        family: Sequence[str],
        outlier_count: Any,
        dropped_count: Any,
    ) -> Estimates:
        check_derived_names(derived, names)
        extra = [(q.value, q.sd, q.low, q.high, np.nan * q.value) for q in derived.values()]
        stacked = map(np.column_stack, zip(statistics, *extra, strict=True))
        group_columns = {
            "status": pl.Series(status),
            "warnings": pl.Series([" ".join(w) or None for w in warnings], dtype=pl.String),
            "family": pl.Series(family, dtype=pl.String).replace("", None),
            "outlier_count": pl.Series(outlier_count, dtype=pl.Int64),
            "dropped_count": pl.Series(dropped_count, dtype=pl.Int64),
        }
        keys = (*_DERIVED_SUFFIXES, "origin")
        return cls(
            [*names, *derived], len(names), dict(zip(keys, stacked, strict=True)), group_columns
        )

    def build_values_table(self, groups: pl.Series | None) -> pl.DataFrame:
        """One row per group: the group, then the estimate of each name."""
        columns: dict[str, Any] = dict(zip(self.names, self.statistics["estimate"].T, strict=True))
        if groups is not None:
            if groups.name in columns:
                raise InputError(
                    f"{groups.name!r} names both the groups and a parameter. Rename one."
                )
            columns = {groups.name: groups} | columns
        return pl.DataFrame(columns, nan_to_null=True)

    def build_parameter_table(self, groups: pl.Series | None) -> pl.DataFrame:
        """The values, with the uncertainty of derived quantities and any nonzero origins.

        Pass the concatenation of these tables to `finalize_parameter_table`.
        """
        table = self.build_values_table(groups).drop(self.names[self.parameter_count :])
        for index in range(self.parameter_count, len(self.names)):
            for statistic, suffix in _DERIVED_SUFFIXES.items():
                column = pl.Series(self.statistics[statistic][:, index], nan_to_null=True)
                table = append_columns(table, {self.names[index] + suffix: column})
        origins = np.nan_to_num(self.statistics["origin"])
        if not origins.any():
            return table
        names = np.array(self.names)
        parameters = [" ".join(names[row != 0]) or None for row in origins]
        origin = origins[np.arange(len(origins)), abs(origins).argmax(axis=1)]
        return table.with_columns(
            pl.Series(_ORIGIN, origin), pl.Series(_ORIGIN_PARAMETERS, parameters)
        )

    def build_details_table(self, groups: pl.Series | None) -> pl.DataFrame:
        """One row per group and estimated name, or a single row for a group without estimates."""
        is_estimated = ~np.isnan(self.statistics["estimate"])
        is_listed = np.column_stack([is_estimated, ~is_estimated.any(axis=1)])
        group_indices, name_indices = np.nonzero(is_listed)
        blank = np.full(len(is_listed), np.nan)
        columns = {
            "parameter": pl.Series([*self.names, None], dtype=pl.String).gather(name_indices)
        }
        for name, values in self.statistics.items():
            columns[name] = pl.Series(np.column_stack([values, blank])[is_listed], nan_to_null=True)
        columns |= {
            name: column.gather(group_indices) for name, column in self.group_columns.items()
        }
        if groups is None:
            return pl.DataFrame(columns)
        return append_columns(groups.gather(group_indices).to_frame(), columns)


def finalize_parameter_table(table: pl.LazyFrame) -> pl.LazyFrame:
    """If any group has a nonzero origin, end with ``origin`` and ``origin_parameters``."""
    names = table.collect_schema().names()
    if _ORIGIN not in names:
        return table
    added = dict.fromkeys(["origin", "origin_parameters"], pl.Series([]))
    origin, parameters = append_columns(pl.DataFrame(schema=names), added).columns[-2:]
    return table.select(
        *(pl.nth(i) for i, name in enumerate(names) if name not in (_ORIGIN, _ORIGIN_PARAMETERS)),
        pl.col(_ORIGIN).fill_null(0.0).alias(origin),
        pl.col(_ORIGIN_PARAMETERS).alias(parameters),
    )


def check_derived_names(derived: Iterable[str], parameter_names: Sequence[str]) -> None:
    for name in derived:
        if name in parameter_names:
            raise InputError(f"--derive defines {name}, which is a parameter. Choose another name.")


def check_derived_expressions(expressions: Mapping[str, str], names: Sequence[str]) -> None:
    """Raise before a long fit if an expression is invalid for a model with those parameters."""
    check_derived_names(expressions, names)
    for expression in expressions.values():
        parse_quantity(expression, names)
