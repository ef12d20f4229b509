"""Disabling features of the search, to measure the effect of each."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from unbraid._engine.records import constants

disabled_features: ContextVar[int] = ContextVar("disabled_features", default=0)


@contextmanager
def disable_search_feature(feature: str) -> Iterator[None]:
    """Fits in this context run without "annealing", "balancing", "swaps" or "reseeding"."""
    token = disabled_features.set(disabled_features.get() | getattr(constants, feature.upper()))
    try:
        yield
    finally:
        disabled_features.reset(token)
