"""Scatter plots with known truth, and checks that a fit has found it."""

import json
import math
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import unbraid
from unbraid._formula.expression import evaluate_expression

# Set UNBRAID_SEED_COUNT to search for rare failures.
SEEDS = range(int(os.environ.get("UNBRAID_SEED_COUNT", "5")))
SHARED = Path(__file__).parents[2] / "shared"
# Some tests use the benchmarks' generators and readers.
sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
for_each_seed = pytest.mark.parametrize("seed", SEEDS)
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the reference data are absent")


class TrueCurve(NamedTuple):
    curve: str
    values: tuple
    span: tuple
    points: int
    noise: object  # a standard deviation, or a function of x

    def __call__(self, x):
        parsed = unbraid.Curve(self.curve).parsed
        names = [name for name in parsed.names if name != "x"]
        return (
            evaluate_expression(parsed.expression, dict(zip(names, self.values, strict=True), x=x))
            + 0 * x
        )

    def get_noise(self, x):
        return self.noise(x) if callable(self.noise) else self.noise + 0 * x


def make_line(slope, intercept, span, points, noise):
    return TrueCurve("line", (slope, intercept), span, points, noise)


class SyntheticDataset:
    def __init__(self, seed, *true_curves, outlier_count=0, outlier_range=None):
        rng = np.random.default_rng(seed)
        xs = [rng.uniform(*true_curve.span, true_curve.points) for true_curve in true_curves]
        ys = [
            s(x) + s.get_noise(x) * rng.normal(size=len(x))
            for s, x in zip(true_curves, xs, strict=True)
        ]
        x, y = np.concatenate(xs), np.concatenate(ys)
        x = np.append(x, rng.uniform(x.min(), x.max(), outlier_count))
        y = np.append(y, rng.uniform(*(outlier_range or (y.min(), y.max())), outlier_count))
        labels = np.repeat([*range(len(true_curves)), -1], [*map(len, xs), outlier_count])
        order = rng.permutation(len(x))
        self.true_curves = true_curves
        self.x = x[order]
        self.y = y[order]
        self.labels = labels[order]

    def fit(self, *curves, **options):
        given = curves[0] if curves else [true_curve.curve for true_curve in self.true_curves]
        return fit_without_warnings(self.x, self.y, given, **options)

    def match_curves(self, fit, errors=5):
        """The fitted curve of each true curve, which must lie within that many standard errors."""
        matches = []
        for index, true_curve in enumerate(self.true_curves):
            x = self.x[self.labels == index]
            noise = np.maximum(true_curve.get_noise(x), 1e-9 * np.abs(self.y).max())
            distances = [
                np.nan_to_num(np.linalg.norm((c(x) - true_curve(x)) / noise), nan=np.inf)
                for c in fit.curves
            ]
            limit = errors + math.sqrt(len(true_curve.values))
            assert min(distances) < limit, (
                f"{true_curve.curve} is off by {min(distances):.3g}\n{fit}"
            )
            matches.append(int(np.argmin(distances)))
        assert len(set(matches)) == len(matches), fit
        return matches

    def compute_accuracy(self, fit):
        return np.mean(np.array([*self.match_curves(fit), -1])[self.labels] == fit.labels)


def fit_without_warnings(*args, **options):
    with warnings.catch_warnings(action="ignore", category=unbraid.FitWarning):
        return unbraid.fit(*args, **options)


def fit_groups_without_warnings(*args, **options):
    with warnings.catch_warnings(action="ignore", category=unbraid.FitWarning):
        return unbraid.fit_groups(*args, **options)


def has_warning(fit, text):
    return any(text in message for message in fit.warnings)


def read_shared_table(name):
    import polars as pl

    return pl.read_csv(SHARED / "data" / name, infer_schema_length=None)


def read_shared_json(name):
    return json.loads((SHARED / "data" / name).read_text()) if SHARED.exists() else {}
