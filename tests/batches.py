"""A small batch with irregular groups, shared by the tests of streaming and of the cluster."""

import numpy as np
import polars as pl

from unbraid._streaming import OutputPaths, fit_streaming, open_source, partition

OPTIONS = {"k": 2, "noise": "shared", "shares": "constant", "outliers": False}
GROUP_COUNT = 40
FAILING_GROUP = "g07"


def generate_batch(groups=GROUP_COUNT):
    """Two lines per group, in shuffled rows, with missing values and one group of two points."""
    rng = np.random.default_rng(1)
    row_counts = rng.integers(30, 60, groups)
    row_counts[7] = 2
    group = rng.permutation(np.repeat(np.arange(groups), row_counts))
    x = rng.uniform(0, 10, len(group))
    y = np.where(rng.random(len(x)) < 0.5, group + 2 * x, -5 - x) + rng.normal(0, 0.2, len(x))
    y[::97] = np.nan
    names = [f"g{index:02}" for index in group]
    frame = pl.DataFrame({"group_id": names, "x": x, "y": y}, nan_to_null=True)
    return frame.with_columns(note=pl.format("0{}", pl.int_range(len(x))))


def use_small_chunks(monkeypatch):
    monkeypatch.setattr(partition, "CHUNK_GROUPS", (4, 4))


def run_batch(data, directory, curves="line", options=OPTIONS, **settings):
    """Fit with all three outputs. Return the summary and the outputs' text."""
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{name}.csv" for name in ("params", "points", "details")]
    summary = fit_streaming(open_source(data), curves, options, OutputPaths(*paths), **settings)
    return summary, [path.read_text() for path in paths]
