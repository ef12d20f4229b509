"""Data for the tests of the command line."""

import numpy as np
import polars as pl


def generate_two_lines(seed=0, count=200):
    rng = np.random.default_rng(seed)
    x, is_upper = rng.uniform(0, 10, count), np.arange(count) % 2
    y = np.where(is_upper, 30 - 0.5 * x, 1 + 2 * x) + rng.normal(0, 0.3, count)
    return pl.DataFrame({"x": x, "y": y, "kind": np.where(is_upper, "upper", "lower")})
