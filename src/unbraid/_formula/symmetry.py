"""Different values of the parameters that give the same curve."""

from functools import lru_cache
from itertools import combinations

import numpy as np

from unbraid._formula.expression import Node, differentiate, evaluate_expression, get_terms
from unbraid._formula.probes import are_close, draw_probe

Pairs = tuple[tuple[str, str], ...]


@lru_cache(maxsize=512)
def find_term_permutations(
    root: Node, keys: tuple[str, ...], parameters: tuple[str, ...]
) -> tuple[Pairs, ...]:
    """Each is a set of pairs of parameters that can swap values together and leave the same curve.

    The first pair of each is among the ``keys``, the earliest of them that there is.
    """
    if len(keys) < 2 or root.op == "call":
        return ()
    terms, probe = get_terms(root), draw_probe(root)
    groups: list[list[str]] = []
    for key in keys:
        if not any(key in group for group in groups):
            names = frozenset[str]().union(*(term.names for term in terms if key in term.names))
            groups.append([key, *(p for p in parameters if p in names and p != key)])
    found, value = [], evaluate_expression(root, probe)
    for first, second in combinations(groups, 2):
        pairs = tuple((a, b) for a, b in zip(first, second, strict=False) if a != b)
        swapped = {a: probe[b] for a, b in pairs} | {b: probe[a] for a, b in pairs}
        if len(first) == len(second) and are_close(
            value, evaluate_expression(root, probe | swapped)
        ):
            found.append(pairs)
    return tuple(found)


@lru_cache(maxsize=512)
@np.errstate(all="ignore")
def has_sign_symmetry(
    root: Node, parameter: str, solvable: tuple[str, ...], variables: tuple[str, ...]
) -> bool:
    """Whether the solvable parameters can compensate for negating it, alone or with another."""
    if root.op == "call":
        return False
    probe = draw_probe(root)
    fixed = {key: values if key in variables else values[0] for key, values in probe.items()}
    others = sorted(root.names - {parameter, *solvable, *variables})
    value, zeros = evaluate_expression(root, fixed), np.zeros(len(probe[parameter]))
    for negated in [parameter], *([parameter, other] for other in others):
        mirrored = fixed | {key: -fixed[key] for key in negated}
        columns = [
            evaluate_expression(differentiate(root, key), mirrored) + zeros for key in solvable
        ]
        system = np.column_stack([*columns, value - evaluate_expression(root, mirrored) + zeros])
        if np.isfinite(system).all():
            solved = system[:, :-1] @ np.linalg.lstsq(system[:, :-1], system[:, -1])[0]
            if are_close(solved, system[:, -1]):
                return True
    return False
