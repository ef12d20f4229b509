"""An expression and its derivatives as a short list of array operations.

Every operand is ``scale*row + shift``, so sums and products with a number cost no pass over the
rows. What depends on x alone is computed once per data set, and what depends on the parameters
alone once per evaluation.
"""

import ctypes
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.errors import InputError
from unbraid._formula.callbacks import create_callback, create_reset_callback
from unbraid._formula.domain import build_domain
from unbraid._formula.expression import ONE, ZERO, Node, differentiate, make_name
from unbraid._formula.operations import OPCODES, OPERATIONS
from unbraid._formula.scipy_functions import get_scipy_address

# Opcodes beside those of `OPCODES`. Both replace values that are not finite.
STORE_DERIVATIVE, STORE_RESIDUAL = -1, -2
# An instruction is an opcode, a target row, (row, scale, shift) for each of three operands, and
# the address of a function to call, or 0.
OPCODE, TARGET, FIRST, SECOND, THIRD, ADDRESS = 0, 1, 2, 5, 8, 11

# A curve's first rows. Its Jacobian is followed by its variables, and then by working rows.
DOMAIN, Y, FITTED_VALUE, RESIDUAL, JACOBIAN = range(5)
# The sections of a tape, in order.
(
    PER_DATA_SET,
    PER_PARAMETERS,
    PER_PARAMETERS_FOR_DERIVATIVES,
    VALUES,
    SOLVABLE_DERIVATIVES,
    DERIVATIVES,
) = range(6)

_OPERANDS = FIRST, SECOND, THIRD
_MAX_UNROLLED_POWER = 1024


class Tape(NamedTuple):
    instructions: Integers  # one instruction in each row
    section_starts: tuple[int, ...]  # where each starts, and where the last ends
    scalars: Floats  # the parameters, then constants and working values
    register_count: int
    callbacks: tuple[Any, ...] = ()  # owners of the addresses in `call` instructions


class _Operand(NamedTuple):
    row: int
    scale: Node = ONE
    shift: Node = ZERO


@lru_cache(maxsize=512)
def compile_tape(
    root: Node, parameters: tuple[str, ...], variables: tuple[str, ...], solvable: int
) -> Tape:
    """The derivatives by the first ``solvable`` parameters have a section of their own."""
    first = JACOBIAN + len(parameters)
    rows = {variable: first + index for index, variable in enumerate(variables)}
    writer = TapeWriter(parameters, rows, frozenset(variables), first + len(variables))
    writer.store(STORE_RESIDUAL, RESIDUAL, root, VALUES)
    derivatives = [differentiate(root, parameter) for parameter in parameters]
    for index, derivative in enumerate(derivatives):
        section = SOLVABLE_DERIVATIVES if index < solvable else DERIVATIVES
        section = section if derivative.names & set(parameters) else PER_DATA_SET
        writer.store(STORE_DERIVATIVE, JACOBIAN + index, derivative, section)
    writer.store(
        OPCODES["add"], DOMAIN, build_domain(root, derivatives, frozenset(variables)), PER_DATA_SET
    )
    return writer.finish()


class TapeWriter:
    """``inputs`` maps names to rows, of which ``static`` ones change only with the data set.

    The rows below ``named_rows`` are the caller's. Row `Y` must hold finite values.
    """

    def __init__(
        self,
        parameters: tuple[str, ...],
        inputs: Mapping[str, int],
        static: frozenset[str],
        named_rows: int,
    ) -> None:
        self.variables, self.static = frozenset(inputs), static
        self.sections: list[list[list[int]]] = [[] for _ in range(DERIVATIVES + 1)]
        # Whether only the last section needs the scalars that are compiled from now on.
        self.is_for_derivatives = False
        self.scalars = [0.0] * len(parameters)
        self.scalar_indices = {make_name(name): index for index, name in enumerate(parameters)}
        self.operands = {make_name(key): _Operand(row) for key, row in inputs.items()}
        self.callbacks: list[Any] = []
        self.named_rows = self.rows = named_rows

    def store(self, op: int, row: int, root: Node, section: int) -> None:
        self.is_for_derivatives |= section == DERIVATIVES
        for node in root.parts:
            if node.names & self.variables and node not in self.operands:
                node_section = PER_DATA_SET if node.names <= self.static else section
                self.operands[node] = self._compile_node(node, node_section)
        self._emit(section, op, row, self._get_operand(root))

    def finish(self) -> Tape:
        rows = self._allocate_registers()
        code = np.array([line for section in self.sections for line in section], dtype=np.int64)
        ends = np.cumsum([0, *map(len, self.sections)]).tolist()
        return Tape(code, tuple(ends), np.array(self.scalars), rows, tuple(self.callbacks))

    def _get_operand(self, node: Node) -> _Operand:
        """A plain number reads the row of y, which is always finite, and scales it by 0."""
        return self.operands.get(node) or _Operand(Y, ZERO, node)

    def _compile_node(self, node: Node, section: int) -> _Operand:
        if node.op == "call":
            return self._compile_call(node, section)
        if node.op not in ("add", "mul", "div"):
            return self._compile_operation(node, section, *map(self._get_operand, node.args))
        a, b = map(self._get_operand, node.args)
        if node.op in ("add", "mul") and a.scale is ZERO:
            a, b = b, a
        if node.op == "add" and (b.scale is ZERO or a.row == b.row):
            return _Operand(a.row, a.scale + b.scale, a.shift + b.shift)
        if node.op == "mul" and b.scale is ZERO:
            return _Operand(a.row, a.scale * b.shift, a.shift * b.shift)
        if node.op == "div" and b.scale is ZERO:
            return _Operand(a.row, a.scale / b.shift, a.shift / b.shift)
        return self._compile_operation(node, section, a, b)

    def _compile_call(self, node: Node, section: int) -> _Operand:
        """The callback reads x and the base value from rows, and the parameters from scalars."""
        function, base, x, *parameters = node.args
        if self.variables & frozenset[str]().union(*(p.names for p in parameters)):
            raise InputError(
                f"The Python function {function.value.name} cannot be traced to a formula, so only "
                "its first argument can be a variable. Remove the other columns from x."
            )
        x_row = self._get_operand(x)
        if x_row != _Operand(x_row.row):
            x_row = self._emit_operation(section, "mul", x_row, self._get_operand(ONE))
        indices = [self._get_scalar_index(parameter) for parameter in parameters]
        state_index = len(self.scalars)
        self.scalars += [0.0, 0.0]
        self._emit_callback(PER_DATA_SET, create_reset_callback(state_index), _Operand(Y))
        callback = create_callback(function.value, indices, state_index)
        return self._emit_callback(section, callback, x_row, self._get_operand(base))

    def _emit_callback(self, section: int, callback: Any, *operands: _Operand) -> _Operand:
        self.callbacks.append(callback)
        address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        self._emit(section, OPCODES["call"], self.rows, *operands, address=address)
        self.rows += 1
        return _Operand(self.rows - 1)

    def _compile_operation(self, node: Node, section: int, *operands: _Operand) -> _Operand:
        if node.op != "pow":
            return self._emit_operation(section, node.op, *operands)
        a, b = operands
        exponent = node.args[1].value if node.args[1].op == "number" else np.nan
        if abs(exponent) <= _MAX_UNROLLED_POWER and (2 * exponent).is_integer():
            base = a if exponent.is_integer() else self._emit_operation(section, "sqrt", a)
            count = int(abs(exponent if exponent.is_integer() else 2 * exponent))
            power = self._emit_integer_power(section, base, count)
            one = (
                _Operand(self._get_scalar_index(ONE))
                if section == PER_PARAMETERS
                else self._get_operand(ONE)
            )
            return power if exponent > 0 else self._emit_operation(section, "div", one, power)
        constant_base = section != PER_PARAMETERS and node.args[0].names <= self.static
        logarithm = self._emit_operation(PER_DATA_SET if constant_base else section, "log", a)
        if b.scale is ZERO:
            product = _Operand(logarithm.row, b.shift)
        else:
            product = self._emit_operation(section, "mul", logarithm, b)
        return self._emit_operation(section, "exp", product)

    def _emit_integer_power(self, section: int, base: _Operand, count: int) -> _Operand:
        if count == 1:
            return base
        half = self._emit_integer_power(section, base, count // 2)
        square = self._emit_operation(section, "mul", half, half)
        return self._emit_operation(section, "mul", square, base) if count % 2 else square

    def _emit_operation(self, section: int, op: str, *operands: _Operand) -> _Operand:
        if section == PER_PARAMETERS:
            target = len(self.scalars)
            self.scalars.append(0.0)
        else:
            target, self.rows = self.rows, self.rows + 1
        scipy_name = OPERATIONS[op].scipy_name
        address = get_scipy_address(scipy_name) if scipy_name else 0
        self._emit(section, OPCODES[op], target, *operands, address=address)
        return _Operand(target)

    def _emit(
        self, section: int, op: int, target: int, *operands: _Operand, address: int = 0
    ) -> None:
        line = [op, target]
        for row, scale, shift in (*operands, operands[0], operands[0])[:3]:
            line += [row, self._get_scalar_index(scale), self._get_scalar_index(shift)]
        is_deferred = section == PER_PARAMETERS and self.is_for_derivatives
        section = PER_PARAMETERS_FOR_DERIVATIVES if is_deferred else section
        self.sections[section].append([*line, address])

    def _get_scalar_index(self, root: Node) -> int:
        """The scalar that holds an expression without variables. It is compiled if it is new."""
        for node in () if root in self.scalar_indices else root.parts:
            if node.op == "number" and node not in self.scalar_indices:
                self.scalar_indices[node] = len(self.scalars)
                self.scalars.append(node.value)
            elif node not in self.scalar_indices:
                operands = (_Operand(self.scalar_indices[arg]) for arg in node.args)
                result = self._compile_operation(node, PER_PARAMETERS, *operands)
                self.scalar_indices[node] = result.row
        return self.scalar_indices[root]

    def _allocate_registers(self) -> int:
        """Renumber working rows to reuse each after its last read. Returns the row count."""
        static = self.sections[PER_DATA_SET]
        lines = static + [line for section in self.sections[VALUES:] for line in section]
        last_read = {
            line[column]: index for index, line in enumerate(lines) for column in _OPERANDS
        }
        persistent = {
            line[TARGET] for line in static if last_read.get(line[TARGET], 0) >= len(static)
        }
        renamed = {row: row for row in range(self.named_rows)}
        free_rows: list[int] = []
        count = self.named_rows
        for index, line in enumerate(lines):
            released = {
                row for row in (line[column] for column in _OPERANDS) if last_read[row] == index
            } - persistent
            for column in _OPERANDS:
                line[column] = renamed[line[column]]
            free_rows += sorted(renamed[row] for row in released if row >= self.named_rows)
            if line[TARGET] not in renamed:
                if not free_rows:
                    free_rows, count = [count], count + 1
                renamed[line[TARGET]] = free_rows.pop()
            line[TARGET] = renamed[line[TARGET]]
        return count
