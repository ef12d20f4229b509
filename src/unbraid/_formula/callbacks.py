"""C functions through which the engine calls Python functions, and the limits on their cost.

Cost is the number of Python calls in an evaluation. Unlike time, it keeps results reproducible.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unbraid._core.columns import Floats
from unbraid._formula.python_function import PythonFunction

# The arguments are the addresses of the target, x, base and scalar arrays, and the range of rows.
_Callback = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
_SCALAR_STRIDE = 8  # each scalar of a tape occupies one SIMD vector

# A trial value can make an ODE so stiff that one evaluation takes hours. An evaluation is
# abandoned, as undefined, at this multiple of the cost of the data set's first.
_COST_RATIO_LIMIT = 20
_MIN_COST_LIMIT = 20_000
_CACHE_SIZE = 64  # evaluations


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.cache: dict[tuple[Any, ...], Any] = {}


_state = _ThreadState()


class _CostLimitError(BaseException):
    """It is not an Exception, so that the function's own handlers let it pass."""


def run_with_cost_limit(compute: Callable[[], Any], limit: float) -> tuple[Any, int]:
    """The result, or NaN beyond the limit, and the cost. Under a debugger, the cost is 0."""
    cost, previous = 0, sys.gettrace()

    def count_call(*_: Any) -> None:
        nonlocal cost
        cost += 1
        if cost > limit:
            raise _CostLimitError

    sys.settrace(previous or count_call)
    try:
        return compute(), cost
    except _CostLimitError:
        return np.nan, cost
    finally:
        sys.settrace(previous)


def create_callback(function: PythonFunction, indices: Sequence[int], state_index: int) -> Any:
    """A C function that fills rows ``low`` to ``high`` - 1, from the scalars at ``indices``.

    The two scalars from ``state_index`` are the data set's row count and the cost limit. The
    function receives all of the data set's x even when the rows are a sample, because its values
    may depend on the whole of x, as when it integrates from ``x[0]``.
    """

    def compute_rows(x: int, base: int, scalars: Floats, low: int, high: int) -> Floats:
        active_x = _view_array(x, high)[low:]
        grid = np.union1d(_view_array(x, int(scalars[state_index])), active_x)
        limited = function.function and partial(_call_cached, function.function, scalars[-1:])
        return replace(function, function=limited).compute(
            [grid, *scalars[indices]], grid.searchsorted(active_x), _view_array(base, high)[low:]
        )

    def fill_rows(target: int, x: int, base: int, scalars: int, low: int, high: int) -> None:
        result: Floats | float = np.nan
        try:
            values = _view_scalars(scalars, state_index + 2)
            if _state.error is None and np.isfinite(values[indices]).all():
                with np.errstate(all="ignore"):
                    result = compute_rows(x, base, values, low, high)
        except BaseException as error:  # It cannot pass through compiled code.
            _state.error = error
        _view_array(target, high)[low:] = result

    return _Callback(fill_rows)


def create_reset_callback(state_index: int) -> Any:
    """A C function that resets the state for each data set. Samples lie after its rows."""

    def reset_state(target: int, x: int, base: int, scalars: int, low: int, high: int) -> None:
        if low == 0:
            _view_scalars(scalars, state_index + 2)[state_index:] = high, np.inf
            _state.cache.clear()

    return _Callback(reset_state)


def raise_callback_error() -> None:
    """Raise the exception, if any, that a callback has caught on this thread."""
    error, _state.error = _state.error, None
    _state.cache.clear()
    if error is not None:
        raise error


def _call_cached(function: Callable[..., Any], cost_limit: Floats, x: Floats, *values: Any) -> Any:
    """The engine often returns to a point, for its derivatives or with other rows."""
    cache, key = _state.cache, (id(function), hash(x.tobytes()), *values)
    result = cache.pop(key, None)
    if result is None:
        result, cost = run_with_cost_limit(partial(function, x, *values), float(cost_limit[0]))
        result = np.array(result)  # The function may reuse its output array.
        if cost_limit[0] == np.inf and np.all(result == result):
            cost_limit[0] = max(_COST_RATIO_LIMIT * cost, _MIN_COST_LIMIT)
    cache[key] = result
    if len(cache) > _CACHE_SIZE:
        del cache[next(iter(cache))]
    return result


def _view_array(address: int, length: int) -> Floats:
    return np.frombuffer((ctypes.c_double * length).from_address(address))


def _view_scalars(address: int, count: int) -> Floats:
    return _view_array(address, _SCALAR_STRIDE * count)[::_SCALAR_STRIDE]
