"""The SIMD elementary functions, against numpy."""

from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
import pytest

from unbraid._jit import elementary
from unbraid._jit.intrinsics import length, make_record_opener
from unbraid._jit.records import LANES, Record, SimdArray, SimdMatrix

REFERENCES = [np.exp, np.log, np.sin, np.cos, np.arctan, np.tanh]


@dataclass(eq=False)
class Table(Record):
    x: SimdArray
    values: SimdMatrix


open_table = make_record_opener(Table)


@cache
def compile_kernel():
    @numba.njit(error_model="numpy")
    def evaluate_functions(address):
        table = open_table(address)
        for i in range(0, length(table.x), LANES):
            x = table.x[i]
            table.values[0, i] = elementary.exp(x)
            table.values[1, i] = elementary.log(x)
            table.values[2, i] = elementary.sin(x, 0.0)
            table.values[3, i] = elementary.sin(x, 0.5)
            table.values[4, i] = elementary.arctan(x)
            table.values[5, i] = elementary.tanh(x)

    return evaluate_functions


def evaluate_kernel(function, x):
    padded = np.resize(np.asarray(x, float), -(-len(x) // LANES) * LANES)
    table = Table(padded, np.empty((len(REFERENCES), len(padded))))
    compile_kernel()(table.address)
    return table.values[REFERENCES.index(function), : len(x)]


@pytest.mark.parametrize("function", REFERENCES)
def test_agrees_with_numpy_over_the_whole_range(function):
    rng = np.random.default_rng(0)
    is_periodic = function in (np.sin, np.cos)
    magnitudes = 10.0 ** rng.uniform(-320, 14 if is_periodic else 308, 40_000)
    x = np.r_[magnitudes, -magnitudes, rng.uniform(-720, 720, 40_000), rng.uniform(-4, 4, 40_000)]
    with np.errstate(all="ignore"):
        expected = function(x)
    tolerance = 1e-15 if is_periodic else 1e-307
    np.testing.assert_allclose(evaluate_kernel(function, x), expected, rtol=2e-14, atol=tolerance)


@pytest.mark.parametrize("function", REFERENCES)
def test_special_values(function):
    x = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 709.7, 709.9, -746.0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate_kernel(function, x), function(x), rtol=1e-14)


def test_sine_of_angle_beyond_float_resolution_is_nan():
    assert np.isnan(evaluate_kernel(np.sin, [1e16, -1e300])).all()


def test_record_rejects_non_contiguous_array():
    with pytest.raises(TypeError, match="contiguous"):
        Table(np.zeros(16)[::2], np.zeros((6, 8)))
