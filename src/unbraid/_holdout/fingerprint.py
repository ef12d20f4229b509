"""Recognising a set of points by its values, whatever file, format or order it came in.

Ledgers on disk hold these hashes, so they must never change (test_fingerprints_never_change).
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from unbraid._core.columns import Array, Sample
from unbraid._holdout.samples import as_matrix

# About ten digits: a spreadsheet, which keeps fifteen, does not disturb them.
_FINE_BITS = 34
# Single precision, which is also preserved by saving as text with nine digits.
_COARSE_BITS = 24
_SKETCH_ROWS = 1024


@dataclass(frozen=True)
class Fingerprint:
    """A digest of all the rows, and the smallest row hashes, to estimate overlap with others."""

    digest: str
    sketch: Array
    mostly_distinct: bool

    @classmethod
    def from_sample(cls, sample: Sample) -> Fingerprint:
        # Summing makes a row's hash the same in any order of the columns.
        rows = _mix_bits(_round_to_bits(as_matrix(sample[:2]), _COARSE_BITS)).sum(axis=1)
        rows.sort()
        distinct = rows[np.concatenate(([True], rows[1:] != rows[:-1]))]
        return cls(
            compute_digest(sample[:2]), distinct[:_SKETCH_ROWS], len(distinct) >= 0.8 * len(rows)
        )

    def estimate_overlap(self, other_sketch: Array) -> float:
        """The fraction of these rows that the other set has too."""
        # A full sketch says nothing about hashes above its largest.
        full = len(other_sketch) >= _SKETCH_ROWS
        known = self.sketch[self.sketch <= other_sketch[-1]] if full else self.sketch
        return float(np.isin(known, other_sketch).mean()) if len(known) else 0.0


def compute_digest(sample: Sample) -> str:
    """A hash of the values that does not depend on the order of the rows."""
    return hashlib.sha256(np.sort(_hash_rows(sample)).astype("<u8").tobytes()).hexdigest()


def find_duplicate_rows(sample: Sample, other: Sample) -> Array:
    """Indices of the rows of ``sample`` whose x and y are also a row of ``other``."""
    return np.flatnonzero(np.isin(_hash_rows(sample[:2]), _hash_rows(other[:2])))


def _hash_rows(sample: Sample) -> Array:
    hashes = np.zeros(len(sample[1]), dtype=np.uint64)
    for column in _round_to_bits(as_matrix(sample), _FINE_BITS).T:
        hashes = _mix_bits(hashes ^ column)
    return hashes


def _round_to_bits(values: Array, bits: int) -> Array:
    """Bit patterns of the values at this many significant bits. Adding zero turns -0.0 to 0.0."""
    dropped = np.uint64(53 - bits)
    return ((values + 0.0).view(np.uint64) + np.uint64(1 << (52 - bits))) >> dropped


def _mix_bits(words: Array) -> Array:
    """One step of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
