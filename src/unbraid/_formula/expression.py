"""Expressions as shared, immutable nodes, with their values and derivatives."""

import threading
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from unbraid._formula.operations import OPERATIONS


class Node:
    """A number, a name, a Python function or an operation. Equal expressions are interned."""

    def __init__(self, op: str, args: tuple[Node, ...], value: Any) -> None:
        self.op, self.args, self.value = op, args, value
        name = [value] if op == "name" else []
        self.names: frozenset[str] = frozenset(name).union(*(arg.names for arg in args))

    def apply(self, op: str, *others: Node | float) -> Node:
        """The operation with this node as its first argument."""
        return apply_operation(op, self, *map(as_node, others))

    def with_value(self, value: Any) -> Node:
        """A leaf of the same kind."""
        return _intern(self.op, value=value)

    def __add__(self, other: Node | float) -> Node:
        return self.apply("add", other)

    def __radd__(self, other: float) -> Node:
        return as_node(other) + self

    def __sub__(self, other: Node | float) -> Node:
        return self + -other

    def __rsub__(self, other: float) -> Node:
        return as_node(other) - self

    def __neg__(self) -> Node:
        return -1 * self

    def __mul__(self, other: Node | float) -> Node:
        return self.apply("mul", other)

    def __rmul__(self, other: float) -> Node:
        return as_node(other) * self

    def __truediv__(self, other: Node | float) -> Node:
        return self.apply("div", other)

    def __rtruediv__(self, other: float) -> Node:
        return as_node(other) / self

    def __pow__(self, other: Node | float) -> Node:
        return self.apply("pow", other)

    @cached_property
    def parts(self) -> tuple[Node, ...]:
        """Every distinct subexpression, each after its arguments, this one last."""
        ordered: dict[Node, None] = {}
        pending = [self]
        while pending:
            missing = [arg for arg in pending[-1].args if arg not in ordered]
            if missing:
                pending.extend(reversed(missing))
            else:
                ordered[pending.pop()] = None
        return tuple(ordered)


_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_NODES_LOCK = threading.Lock()


def _intern(op: str, args: tuple[Node, ...] = (), value: Any = None) -> Node:
    with _NODES_LOCK:
        return _NODES.setdefault((op, args, value), Node(op, args, value))


def make_number(value: float) -> Node:
    return _intern("number", value=float(value))


def make_name(text: str) -> Node:
    return _intern("name", value=text)


def make_call(function: Any, *inputs: Node) -> Node:
    """A call of a `PythonFunction`."""
    return _intern("function", value=function).apply("call", ZERO, *inputs)


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else make_number(value)


ZERO, ONE = make_number(0), make_number(1)


def apply_operation(op: str, *args: Node) -> Node:
    """The operation on its arguments, with constants folded and zeros and ones dropped."""
    if all(arg.op == "number" for arg in args):
        with np.errstate(all="ignore"):
            return make_number(OPERATIONS[op].evaluate(*(arg.value for arg in args)))
    first, last = args[0], args[-1]
    if op == "add" and ZERO in args:
        return last if first is ZERO else first
    if (op == "mul" and ZERO in args) or (op == "div" and first is ZERO):
        return ZERO
    if op == "mul" and first is ONE:
        return last
    if op == "mul" and last.op == "number":
        return apply_operation(op, last, first)
    if op == "mul" and first.op == "number" and last.op == "mul" and last.args[0].op == "number":
        return apply_operation(op, first * last.args[0], last.args[1])
    if op in ("div", "pow") and last is ONE:
        return first
    if op == "pow" and last is ZERO:
        return ONE
    if op == "select" and (first.op == "number" or args[1] is last):
        return args[1] if args[1] is last or first.value > 0 else last
    return _intern(op, args)


def evaluate_expression(root: Node, values: Mapping[str, Any]) -> Any:
    """The expression's value, broadcast over arrays. It is NaN where it is undefined."""
    return evaluate_parts(root, values)[root]


def evaluate_parts(
    root: Node, values: Mapping[str, Any], overrides: Mapping[Node, Any] | None = None
) -> dict[Node, Any]:
    """The value of every subexpression. Those in ``overrides`` are given instead of computed."""
    results = dict(overrides or {})
    with np.errstate(all="ignore"):
        for node in root.parts:
            if node in results:
                continue
            if node.args:
                results[node] = OPERATIONS[node.op].evaluate(*(results[arg] for arg in node.args))
            else:
                results[node] = values[node.value] if node.op == "name" else node.value
    return results


def substitute_nodes(root: Node, replacements: Mapping[Node, Node]) -> Node:
    rebuilt = dict(replacements)
    for node in root.parts:
        if node not in rebuilt:
            args = (rebuilt[arg] for arg in node.args)
            rebuilt[node] = apply_operation(node.op, *args) if node.args else node
    return rebuilt[root]


def differentiate(root: Node, by: str) -> Node:
    derivatives: dict[Node, Node] = {}
    for node in root.parts:
        if by not in node.names:
            derivatives[node] = ZERO
        elif node.op == "name":
            derivatives[node] = ONE
        else:
            derivatives[node] = OPERATIONS[node.op].differentiate(
                node, *node.args, *(derivatives[a] for a in node.args)
            )
    return derivatives[root]


def is_affine(root: Node, names: frozenset[str]) -> bool:
    """Whether the expression is a constant plus a multiple of each of the names."""
    for node in root.parts:
        if node.args and not node.names.isdisjoint(names):
            involved = [not arg.names.isdisjoint(names) for arg in node.args]
            allowed = {
                "add": True,
                "mul": not all(involved),
                "div": not involved[-1],
                "select": not involved[0],
            }
            if not allowed.get(node.op, False):
                return False
    return True


def get_terms(root: Node) -> list[Node]:
    """The additive terms, in order."""
    terms, pending = [], [root]
    while pending:
        if (node := pending.pop()).op == "add":
            pending += reversed(node.args)
        else:
            terms.append(node)
    return terms
