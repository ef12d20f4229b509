"""Samples: tuples ``(x, y, ...)`` with a row for each point. Checking, joining and splitting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unbraid._core.columns import Array, Sample
from unbraid._core.errors import InputError


def as_sample(data: Any, name: str, *, finite: bool = True) -> Sample:
    """``data`` as arrays of floats, or an InputError that calls it the ``name`` set."""
    try:
        sample = tuple(map(_as_member, data))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {name} set must be a pair (x, y) of numbers: {error}.") from error
    if len(sample) < 2 or isinstance(sample[1], dict) or sample[1].ndim != 1:
        raise InputError(f"The {name} set must be a pair (x, y), with one y for each point.")
    for array in _list_arrays(sample):
        if len(array) != len(sample[1]):
            raise InputError(
                f"The {name} set has unequal lengths: {len(array)} values against "
                f"{len(sample[1])} of y. Give one of each for every point."
            )
        if finite and not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(
                f"The {name} set has NaN or an infinite value at index {index}. Remove that point."
            )
    if not len(sample[1]):
        raise InputError(f"The {name} set is empty. It needs at least one point.")
    return sample


def _as_member(values: Any) -> Any:
    if hasattr(values, "columns") or isinstance(values, dict):
        names = values.columns if hasattr(values, "columns") else values
        return {name: _as_member(values[name]) for name in names}
    array = np.asarray(values, dtype=float)
    if not array.ndim:
        raise TypeError(f"found the single value {values!r} where a sequence belongs")
    return array


def _list_arrays(sample: Sample) -> list[Array]:
    arrays = []
    for member in sample:
        arrays += [member[k] for k in sorted(member)] if isinstance(member, dict) else [member]
    return arrays


def as_matrix(sample: Sample) -> Array:
    """All the values, shape (points, columns). Named columns come in order of name."""
    return np.column_stack(_list_arrays(sample))


def get_column_layout(sample: Sample) -> list[Any]:
    """What two samples must have in common to be joined or compared."""
    return [sorted(member) if isinstance(member, dict) else member.shape[1:] for member in sample]


def concatenate_samples(first: Sample, second: Sample) -> Sample:
    """The rows of ``first``, then those of ``second``."""
    return tuple(
        {k: np.concatenate((a[k], b[k])) for k in a}
        if isinstance(a, dict)
        else np.concatenate((a, b))
        for a, b in zip(first, second, strict=True)
    )


def take_rows(sample: Sample, rows: Array) -> Sample:
    return tuple(
        {k: column[rows] for k, column in member.items()}
        if isinstance(member, dict)
        else member[rows]
        for member in sample
    )


def make_folds(sample: Sample, folds: int, seed: int) -> list[Array]:
    """A mask of the held-out rows for each fold."""
    points = len(sample[1])
    if not 2 <= folds <= points:
        raise InputError(f"Cannot make {folds} folds of {points} points. Ask for 2 to {points}.")
    part = np.empty(points, dtype=int)
    part[_sort_rows(sample)] = _assign_stratified(points, folds, seed)
    return [part == fold for fold in range(folds)]


def split_holdout(sample: Sample, one_in: int, seed: int) -> Sequence[Sample]:
    """The rest, and one row in every ``one_in``. The ends of x stay, so nothing is extrapolated."""
    inner = _sort_rows(sample)[1:-1]
    is_held_out = np.zeros(len(sample[1]), dtype=bool)
    is_held_out[inner] = _assign_stratified(len(inner), min(one_in, len(inner)), seed) == 0
    return take_rows(sample, ~is_held_out), take_rows(sample, is_held_out)


def _sort_rows(sample: Sample) -> Array:
    """Rows in order of x, then y, so that a split does not depend on the order in the file."""
    return np.lexsort(as_matrix(sample).T[::-1])


def _assign_stratified(points: int, parts: int, seed: int) -> Array:
    """Part numbers in which each block of ``parts`` consecutive rows is a permutation."""
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give an integer, 0 or more.")
    runs = np.tile(np.arange(parts), (-(-points // parts), 1))
    return np.random.default_rng(seed).permuted(runs, axis=1).ravel()[:points]
