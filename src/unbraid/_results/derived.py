"""Formulas in the flat parameter names of a fit."""

import re
from collections.abc import Collection, Mapping

from unbraid._core.errors import InputError
from unbraid._formula.expression import Node, make_name, substitute_nodes
from unbraid._formula.parse import parse_formula

_QUALIFIED_NAME = r"[^\W\d]\w*\.[^\W\d]\w*"


def parse_quantity(
    text: str,
    names: Collection[str],
    *,
    aliases: Mapping[str, str] = frozendict(),
    allow_missing: bool = False,
) -> Node:
    """Parse ``text``, whose names must be in ``names`` or ``aliases`` unless ``allow_missing``."""
    if not isinstance(text, str):
        raise InputError(f"expression must be text, such as 'log(2)*tau', not {text!r:.60}.")
    # The grammar has no dots in names, and a curve's name may be any text.
    qualified = sorted((name for name in (*names, *aliases) if "." in name), key=len, reverse=True)
    pattern = rf"(?<![\w.])(?:{'|'.join([*map(re.escape, qualified), _QUALIFIED_NAME])})(?!\w)"
    placeholders = {name: f"_{index}_" for index, name in enumerate(re.findall(pattern, text))}
    try:
        expression = parse_formula(
            re.sub(pattern, lambda name: placeholders[name[0]], text)
        ).expression
    except InputError as error:
        message = str(error)
        for name, placeholder in placeholders.items():
            message = message.replace(placeholder, name)
        raise InputError(message) from None
    replacements = {
        make_name(placeholder): make_name(aliases.get(name, name))
        for name, placeholder in placeholders.items()
    }
    expression = substitute_nodes(expression, replacements)
    if (unknown := expression.names.difference(names)) and not allow_missing:
        raise InputError(
            f"The expression {text!r:.100} uses {min(unknown)!r}, which is not a parameter. "
            f"The parameters are {', '.join(names)}."
        )
    return expression
