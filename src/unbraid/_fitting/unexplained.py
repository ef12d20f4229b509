"""What a sample's fit leaves unexplained in all the rows of a large data set."""

import math
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._engine.records.constants import COUNT, DROPPED, SQUARED_RESPONSIBILITY_SUM
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.workspace import Workspace
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.residual_scan import Residuals, find_extreme_window, find_strongest_frequency
from unbraid._fitting.shards import Shards
from unbraid._fitting.state import split_state
from unbraid._formula.roles import FREQUENCY, LOCATION
from unbraid._formula.tape import RESIDUAL

_CLEAR_SQUARED_Z = 100.0  # a search reliably finds a term that has this in its sample
_MIN_FEATURE_ROWS = 200  # around a feature, to determine its shape
_MIN_MEAN_RESPONSIBILITY = 0.4  # below it, a curve lies on another and has no rows of its own


class Unexplained(NamedTuple):
    rare_rows: Integers  # outliers, which may belong to a rare curve, and rows of rare curves
    feature_rows: Integers  # around windows of x with large residuals
    frequency: float  # of a wave in the residuals, or 0
    sample_size: int  # that shows this wave clearly


def find_unexplained(
    shards: Shards, compiled: CompiledModel, output: EngineOutput, work: Workspace, sample: Integers
) -> Unexplained:
    """``output`` and ``work`` are those of the fit to the rows ``sample``."""
    scanned, row_count = list_scanned_curves(compiled, output), len(shards.sorted_rows)
    labels, residuals = _evaluate_rows(shards, compiled, output, work, scanned)
    features, frequency, sample_size = [sample[:0]], 0.0, 0
    for k, curve_residuals in zip(scanned, residuals, strict=True):
        roles = {role.kind for role in compiled.curves[k].roles.values()}
        if LOCATION in roles:
            features.append(_sample_feature(shards.sorted_rows, curve_residuals, len(sample)))
        if FREQUENCY in roles and not frequency:
            peak, squared_z = find_strongest_frequency(curve_residuals)
            if squared_z:
                frequency, sample_size = peak, int(row_count * _CLEAR_SQUARED_Z / squared_z)
    rare_rows = _oversample_outliers(labels, sample)
    return Unexplained(rare_rows, np.concatenate(features), frequency, sample_size)


def list_scanned_curves(compiled: CompiledModel, output: EngineOutput) -> list[int]:
    """The curves with a frequency or a location, if the sample's fit fails a diagnostic."""
    return [
        k
        for k, curve in enumerate(compiled.curves)
        if output.lack_of_fit[0] > 1
        and any(r.kind in (FREQUENCY, LOCATION) for r in curve.roles.values())
    ]


def _evaluate_rows(
    shards: Shards,
    compiled: CompiledModel,
    output: EngineOutput,
    work: Workspace,
    curves: list[int],
) -> tuple[Integers, list[Residuals]]:
    """Each row's label, even if the fit has no outlier component, and those curves' residuals."""
    state, row_count = output.state[0].copy(), len(shards.data.y)
    parts = split_state(compiled.arrays, state)
    if not parts.has_outliers:
        parts.has_outliers[()], parts.log_weights[-1, 0] = 1, -math.log(len(shards.sorted_rows))

    def extract(shard: EngineOutput, work: Workspace) -> tuple[Integers, Floats]:
        values = np.zeros((2, len(curves), len(shard.labels)))
        for index, k in enumerate(curves):
            low, high = np.minimum(work.solution.active_range[k], shard.row_count[0])
            weights = work.evaluation.working_weight[k, low:high]
            scores = weights * work.evaluation.registers[k, RESIDUAL, low:high]
            values[:, index, work.data.order[low:high]] = weights, scores
        return shard.labels, values

    labels, values = np.full(row_count, DROPPED, np.int8), np.zeros((2, len(curves), row_count))
    for rows, result in zip(
        shards.rows, shards.evaluate(compiled, state, work, extract), strict=True
    ):
        labels[rows], values[..., rows] = result
    statistics = output.residual_statistics[0, :-1].T
    is_duplicate = (
        statistics[SQUARED_RESPONSIBILITY_SUM] < _MIN_MEAN_RESPONSIBILITY * statistics[COUNT]
    )
    for k in np.flatnonzero(is_duplicate):
        labels[labels == k] = DROPPED
    order = shards.sorted_rows
    return labels, [
        Residuals(shards.data.x[0, order], *pair) for pair in values[..., order].swapaxes(0, 1)
    ]


def _sample_feature(sorted_rows: Integers, residuals: Residuals, sample_size: int) -> Integers:
    """Rows around the most extreme window, unless the sample has enough of them."""
    window, squared_z = find_extreme_window(residuals)
    if not squared_z:
        return sorted_rows[:0]
    margin = 2 * (window.stop - window.start)
    rows = sorted_rows[max(window.start - margin, 0) : window.stop + margin]
    count = min(max(len(rows) * _CLEAR_SQUARED_Z / squared_z, _MIN_FEATURE_ROWS), sample_size)
    is_visible = len(rows) * sample_size / len(sorted_rows) >= count
    return rows[:0] if is_visible else rows[:: max(1, int(len(rows) / count))]


def _oversample_outliers(labels: Integers, sample: Integers) -> Integers:
    """A rare curve that the search has missed has too few rows in the sample, but all are outliers.

    A rare curve that it has found is oversampled at the same rate, or they would outweigh it.
    """
    sampled, others, max_count = labels[sample], labels.copy(), max(1, len(sample) // 8)
    others[sample] = DROPPED
    outliers = np.flatnonzero(others == -1)
    if not len(outliers):
        return outliers
    stride = math.ceil(len(outliers) / max_count)
    parts = [outliers[::stride]]
    for k, count in enumerate(np.bincount(sampled[sampled >= 0])):
        if count < max_count / 4:
            rows = np.flatnonzero(others == k)
            parts.append(rows[:: max(stride, math.ceil(len(rows) / max_count))])
    return np.concatenate(parts)
