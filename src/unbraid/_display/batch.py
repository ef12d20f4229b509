"""The summary of a batch: its counts, its parameters and its worst groups."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._display.blocks import Block, Heading, Table
from unbraid._display.numbers import format_count, format_number, format_rounded
from unbraid._display.quantities import build_quantity_blocks
from unbraid._results import BatchResult
from unbraid._results.fits import SharedEstimates
from unbraid._results.uncertainty import Quantity
lazy from unbraid._results.batch_summary import BatchSummary

_WORST_COUNT = 5
_MAX_LISTED_GROUPS = 100
_MAX_ESTIMATE_COLUMNS = 16


class WorstGroup(NamedTuple):
    group: Any
    mean_log_likelihood: float
    outlier_count: int
    dropped_count: int
    warnings: Sequence[str]


class Overview(NamedTuple):
    """What is displayed of a batch, whether it was held in memory or streamed."""

    groups: int
    failed: int
    warned: int
    outlier_count: int
    dropped_count: int
    names: Sequence[str]
    sample: Sequence[Any]  # all the groups, or an even sample of very many
    estimates: Floats  # (sample, names)
    failures: Sequence[tuple[Any, str]]  # the first few, with their reasons
    worst: Sequence[WorstGroup]
    fits: BatchResult | None
    family_counts: Mapping[str, int]
    shared: SharedEstimates | None


def build_overview(fits: BatchResult) -> Overview:
    failures = [pair for pair in zip(fits.groups, fits.status, strict=True) if pair[1] != "ok"]
    fitted = np.flatnonzero(fits.is_fitted).tolist()
    mean_log_likelihood = fits.log_likelihood / np.maximum(fits.points, 1)
    fitted.sort(key=lambda index: (not fits.warnings[index], mean_log_likelihood[index]))
    columns: tuple[Any, ...] = (
        fits.groups,
        mean_log_likelihood,
        fits.outlier_count,
        fits.dropped_count,
        fits.warnings,
    )
    return Overview(
        groups=len(fits),
        failed=len(failures),
        warned=sum(bool(fits.warnings[index]) for index in fitted),
        outlier_count=int(fits.outlier_count.sum()),
        dropped_count=int(fits.dropped_count.sum()),
        names=fits.names,
        sample=fits.groups,
        estimates=fits.estimates,
        failures=failures,
        worst=[WorstGroup(*(column[i] for column in columns)) for i in fitted[:_WORST_COUNT]],
        fits=fits,
        family_counts=fits.count_families(),
        shared=fits.shared,
    )


def build_run_overview(run: BatchSummary) -> Overview:
    sample = run.sample.to_series(0).to_list()
    return Overview(
        groups=run.groups,
        failed=run.failed,
        warned=run.warned,
        outlier_count=run.outliers,
        dropped_count=run.dropped,
        names=run.names,
        sample=sample,
        estimates=run.sample[:, 1:].to_numpy().reshape(len(sample), len(run.names)),
        failures=run.failures,
        worst=[
            WorstGroup(n.group, n.log_likelihood, n.outlier_count, n.dropped_count, n.warnings)
            for n in run.worst[:_WORST_COUNT]
        ],
        fits=run.fits if run.groups <= _MAX_LISTED_GROUPS else None,
        family_counts=run.family_counts,
        shared=run.shared,
    )


def build_batch_blocks(
    batch: Overview, rows: int = 10, *, lists_groups: bool = True
) -> list[Block]:
    """The counts, the estimates (by group, up to ``rows`` groups), and the worst groups."""
    fitted_count = batch.groups - batch.failed
    blocks: list[Block] = [_describe_counts(batch)]
    is_narrow = len(batch.names) <= _MAX_ESTIMATE_COLUMNS or fitted_count == 1
    blocks += _build_shared_blocks(batch.shared) if batch.shared else []
    if fitted_count and batch.groups <= rows and lists_groups and is_narrow:
        blocks += [Heading("Estimates"), _build_estimates_table(batch)]
    elif fitted_count > 1:
        sampled = f" a sample of {len(batch.sample):,}" if len(batch.sample) < batch.groups else ""
        blocks += [
            Heading(f"Estimates across{sampled or ' the'} groups"),
            _build_quartile_table(batch),
        ]
    if fitted_count > 1 or batch.warned:
        blocks += [Heading("Worst groups"), _build_worst_table(batch)]
    if batch.failed:
        failures = [[str(group), reason] for group, reason in batch.failures[:rows]]
        shown = f", the first {len(failures)}" if len(failures) < batch.failed else ""
        blocks += [Heading(f"Failed groups{shown}"), Table([], failures, text_columns=(0, 1))]
    return blocks


def get_parameter_quantities(fits: BatchResult) -> dict[str, Quantity[Floats]]:
    columns = zip(fits.names, fits.estimates.T, fits.sd.T, fits.low.T, fits.high.T, strict=True)
    return {name: Quantity(*arrays) for name, *arrays in columns}


def build_group_table(fits: BatchResult, quantities: Mapping[str, Quantity[Floats]]) -> Table:
    """A row for every group, with each quantity's 95% interval."""
    columns = {
        name: list(map(_format_with_interval, q.value, q.sd, q.low, q.high, strict=True))
        for name, q in quantities.items()
    }
    counts = {"points": fits.points, "outliers": fits.outlier_count, "dropped": fits.dropped_count}
    cells = [[f"{count:,.15g}" for count in column.tolist()] for column in counts.values()]
    origins = {"origin of x": [f"{x:.15g}" for x in fits.origin]} if np.any(fits.origin) else {}
    notes = [
        " ".join(warnings) if status == "ok" else status
        for status, warnings in zip(fits.status, fits.warnings, strict=True)
    ]
    header = ["group", *columns, *origins, *counts, "family", "notes"]
    body = [list(map(str, fits)), *columns.values(), *origins.values(), *cells, fits.family, notes]
    return Table(header, list(zip(*body, strict=True)), text_columns=(0, len(header) - 1))


def _format_with_interval(value: float, sd: float, low: float, high: float) -> str:
    if np.isnan(value):
        return ""
    interval = f" ({format_rounded(low, sd)} to {format_rounded(high, sd)})" if sd else ""
    return format_rounded(value, sd) + interval


def _describe_counts(batch: Overview) -> str:
    text = (
        f"{format_count(batch.groups, 'group')}: {batch.groups - batch.failed:,} fitted "
        f"({batch.warned:,} with warnings), {batch.failed:,} failed."
    )
    if batch.outlier_count or batch.dropped_count:
        outliers, dropped = format_count(batch.outlier_count, "outlier"), batch.dropped_count
        text += f" Excluded: {outliers} and {format_count(dropped, 'dropped row')}."
    if batch.family_counts.keys() - {"gaussian"}:
        families = sorted(batch.family_counts.items(), key=lambda item: -item[1])
        text += f" Noise families: {', '.join(f'{name} in {n:,}' for name, n in families)}."
    return text


def _build_shared_blocks(shared: SharedEstimates) -> list[Block]:
    blocks = build_quantity_blocks("Shared by all groups", shared.params)
    if shared.noise_model is None:
        return blocks
    form = "" if shared.noise_model == "shared" else f" ({shared.noise_model})"
    return [
        *blocks,
        f"All groups have one noise model{form}, "
        f"with RMS residual {format_number(shared.noise, 3)}.",
    ]


def _build_estimates_table(batch: Overview) -> Table:
    header = ["group", *batch.names]
    rows = [
        [str(group), *("" if np.isnan(value) else format_number(value) for value in values)]
        for group, values in zip(batch.sample, batch.estimates, strict=True)
    ]
    if batch.fits is not None and (batch.outlier_count or batch.dropped_count):
        header += ["outliers", "dropped"]
        for row, *counts in zip(
            rows, batch.fits.outlier_count, batch.fits.dropped_count, strict=True
        ):
            row += map("{:,}".format, counts)
    return Table(header, rows)


def _build_quartile_table(batch: Overview) -> Table:
    rows = []
    for name, values in zip(batch.names, batch.estimates.T, strict=True):
        if batch.shared and name in batch.shared.params:
            continue
        if len(finite := values[np.isfinite(values)]):
            rows.append([name, *map(format_number, np.quantile(finite, [0, 0.25, 0.5, 0.75, 1]))])
    return Table(["name", "lowest", "25%", "median", "75%", "highest"], rows)


def _build_worst_table(batch: Overview) -> Table:
    rows = [
        [str(group), f"{log_likelihood:.3f}", f"{outliers:,}", f"{dropped:,}", " ".join(warnings)]
        for group, log_likelihood, outliers, dropped, warnings in batch.worst
    ]
    header = ["group", "log-likelihood per point", "outliers", "dropped"]
    return Table([*header, "warnings" if batch.warned else ""], rows, text_columns=(0, 4))
