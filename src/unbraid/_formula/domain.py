"""The rows at which a curve is undefined, whatever its parameters."""

from unbraid._formula.expression import ZERO, Node

# These have an infinite or undefined result wherever an argument is infinite.
_PRESERVES_INFINITY = frozenset(("add", "mul", "log", "log1p", "sqrt", "abs", "sin", "cos"))

type _Conditions = dict[Node, None]  # an ordered set of expressions that must be finite


def build_domain(root: Node, derivatives: list[Node], variables: frozenset[str]) -> Node:
    """An expression in the variables that is finite wherever the curve can be finite.

    An infinite part, such as log(x) at 0, excludes a row only if it makes the whole infinite.
    """
    finite: dict[Node, _Conditions] = {}
    defined: dict[Node, _Conditions] = {}
    for node in root.parts:
        if not node.names & variables or not node.args:
            finite[node] = defined[node] = {}
        elif node.names <= variables:
            finite[node], defined[node] = {node: None}, {node.apply("tanh"): None}
        elif node.op == "select":
            finite[node] = _select_conditions(node, finite, variables)
            defined[node] = _select_conditions(node, defined, variables)
        else:
            finite[node], defined[node] = {}, {}
            for index, arg in enumerate(node.args):
                finite[node] |= (finite if _preserves_infinity(node, index) else defined)[arg]
                defined[node] |= defined[arg]
            if _needs_positive_base(node, variables):
                condition = {node.args[0].apply("sqrt").apply("tanh"): None}
                finite[node] |= condition
                defined[node] |= condition
    static = [node for node in derivatives if node.names and node.names <= variables]
    return sum(finite[root] | dict.fromkeys(static), ZERO)


def _preserves_infinity(node: Node, index: int) -> bool:
    if node.op == "pow":
        return node.args[1].op == "number" and node.args[1].value > 0
    return node.op in _PRESERVES_INFINITY or (node.op == "div" and index == 0)


def _needs_positive_base(node: Node, variables: frozenset[str]) -> bool:
    base = node.args[0]
    return node.op == "pow" and bool(base.names) and base.names <= variables


def _select_conditions(
    node: Node, conditions: dict[Node, _Conditions], variables: frozenset[str]
) -> _Conditions:
    """Only the selected branch counts. If a parameter selects it, either may be."""
    selector, *branches = node.args
    if not selector.names <= variables:
        return {}
    return {selector.apply("select", *(sum(conditions[arg], ZERO) for arg in branches)): None}
