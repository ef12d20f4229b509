"""Numerical tests of identities between expressions."""

from typing import Any

import numpy as np

from unbraid._core.columns import Floats
from unbraid._formula.expression import Node


def draw_probe(root: Node) -> dict[str, Floats]:
    """Generic positive values of every name, the same on every call."""
    draws = np.random.default_rng(0).uniform(0.3, 1.7, (len(root.names), 24))
    return dict(zip(sorted(root.names), draws, strict=True))


def are_close(first: Any, second: Any) -> bool:
    """Whether they agree wherever both are finite, and there is such a position."""
    first, second = np.broadcast_arrays(first, second)
    defined = np.isfinite(first) & np.isfinite(second)
    return bool(defined.any()) and np.allclose(first[defined], second[defined], 1e-7, 1e-10)
