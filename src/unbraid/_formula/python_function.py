"""A Python function that is called as it is, with derivatives by finite differences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError

# A finite difference aims to change the function by this fraction of its size. It is far above
# rounding error, because numerical solvers add errors of their own.
_RELATIVE_STEP = 1e-6

_STEP_TOLERANCE = 1e3

_MAX_STEP_ATTEMPTS = 3


@dataclass(frozen=True, eq=False)
class PythonFunction:
    """``function(x, *parameters)``, or its derivative by the arguments at ``derivative_indices``.

    ``function`` is None in a model that was read from a file. Equality is by its identity.
    """

    name: str
    function: Callable[..., Any] | None
    derivative_indices: tuple[int, ...] = ()
    # The bounds of each argument, if any are known. Finite differences stay within them.
    bounds: tuple[tuple[float, float], ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonFunction) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[Any, ...]:
        return self.name, id(self.function), self.derivative_indices, self.bounds

    def differentiate(self, index: int) -> PythonFunction:
        return replace(self, derivative_indices=(*self.derivative_indices, index))

    def evaluate(self, base: Any, x: Any, *parameters: Any) -> Floats:
        """Broadcast over all arguments, with one call for each distinct vector of parameters."""
        shape = np.broadcast_shapes(*map(np.shape, (x, *parameters)))
        columns = np.array(
            [np.broadcast_to(a, shape).ravel() for a in (base, x, *parameters)], float
        )
        result = np.full(columns.shape[1], np.nan)
        usable = np.flatnonzero(np.isfinite(columns[1:]).all(axis=0))
        _, group = np.unique(columns[2:, usable], axis=1, return_inverse=True)
        order = np.argsort(group, kind="stable")
        for rows in np.split(usable[order], np.flatnonzero(np.diff(group[order])) + 1):
            if len(rows):
                grid, positions = np.unique(columns[1, rows], return_inverse=True)
                arguments = [grid, *columns[2:, rows[0]]]
                result[rows] = self.compute(arguments, positions, columns[0, rows])
        return result.reshape(shape)

    def compute(self, arguments: list[Any], positions: Any, base: Floats | None = None) -> Floats:
        """The values at ``positions`` in the strictly increasing x, ``arguments[0]``.

        For a derivative, ``base`` holds the values of the function that it differentiates.
        """
        if not self.derivative_indices:
            return self._call(arguments)[positions]
        *earlier, index = self.derivative_indices
        parent = replace(self, derivative_indices=tuple(earlier))
        base = parent.compute(arguments, positions) if base is None else base
        size = _compute_max_norm(base)
        scale = _compute_max_norm(arguments[index]) or 1.0
        step, max_step = _RELATIVE_STEP * scale, _STEP_TOLERANCE * _RELATIVE_STEP * max(scale, 1.0)
        for _ in range(_MAX_STEP_ATTEMPTS):
            step = self._limit_step(index, arguments[index], step)
            moved = [*arguments[:index], arguments[index] + step, *arguments[index + 1 :]]
            change = parent.compute(moved, positions) - base
            derivative, ratio = change / step, _compute_max_norm(change) / (_RELATIVE_STEP * size)
            if not np.isfinite(change[np.isfinite(base)]).all():
                step = -step
            elif ratio > _STEP_TOLERANCE or (ratio * _STEP_TOLERANCE < 1 and abs(step) < max_step):
                step = np.clip(step / max(ratio, _RELATIVE_STEP), -max_step, max_step)
            else:
                break
        return derivative

    def _limit_step(self, index: int, value: Any, step: Any) -> Any:
        if not (index and self.bounds):
            return step
        low, high = np.subtract(self.bounds[index], value)
        return max(np.clip([step, -step], min(low, 0), max(high, 0)), key=abs)

    def _call(self, arguments: list[Any]) -> Floats:
        if self.function is None:
            raise InputError(
                f"The curve {self.name} is a Python function, and saved files hold no code. "
                "Call the function with the fitted parameters, or fit with the function again."
            )
        x, *parameters = arguments
        try:
            result = self.function(x.copy(), *parameters)
        except OverflowError:  # where numpy would return infinity
            return np.full(len(x), np.nan)
        except Exception as error:
            values = ", ".join(f"{value:.6g}" for value in parameters)
            error.add_note(
                f"Raised by the curve {self.name}(x, {values}). If these parameters are invalid, "
                "exclude them with bounds, or return NaN."
            )
            raise
        return self._check_result(np.asarray(result), len(x))

    def _check_result(self, result: np.ndarray, length: int) -> Floats:
        if result.dtype.kind not in "biuf" or result.squeeze().ndim > 1 or result.size > length:
            raise InputError(
                f"The curve {self.name} returned {result.dtype} values of shape {result.shape} for "
                f"{length} distinct values of x. Return one real number for each."
            )
        # An ODE solver that fails returns fewer values.
        is_complete = result.ndim == 0 or result.size == length
        return np.zeros(length) + (result.ravel() if is_complete else np.nan)


def _compute_max_norm(values: Any) -> np.float64:
    sizes = np.abs(values)
    return np.max(sizes, where=np.isfinite(sizes), initial=0.0)
