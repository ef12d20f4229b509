"""One curve that is the sum of several."""

import re
from collections.abc import Sequence
from typing import Any

from unbraid._core.errors import InputError
from unbraid._formula.expression import get_terms, make_name
from unbraid._formula.parse import replace_names, strip_header
from unbraid._formula.terms import PEAK_CURVES
from unbraid._model.curve import SETTINGS, Curve
from unbraid._model.description import CurvesLike, as_curves

_OFFSET = "offset"


def sum_curves(curves: CurvesLike, *, variables: Sequence[str] = ("x",)) -> Curve:
    """One curve that is the sum of ``curves``, such as ``["peak", "peak", "line"]``.

    The terms are numbered from 1, peaks first, and so are their parameters: ``center1``,
    ``center2``, ``slope3``. Their constant terms become one parameter, ``offset``. A fit returns
    peaks of one kind in rising order of centre. The names in ``variables`` are data.
    """
    terms = sorted(
        as_curves(curves), key=lambda curve: curve.definition.builtin_name not in PEAK_CURVES
    )
    for curve in terms:
        _check_term(curve)
    terms.sort(key=lambda curve: curve.parsed.literal.op == "name")  # Constants need no number.
    texts, has_offset = [], False
    settings: dict[str, dict[str, Any]] = {option: {} for option in SETTINGS}
    for number, curve in enumerate(terms, 1):
        offset = _find_offset(curve, variables)
        has_offset |= offset is not None
        names = {n: _append_number(n, number) for n in curve.parsed.names if n not in variables}
        texts.append(_remove_zero(curve, names | ({offset: "0"} if offset else {})))
        _merge_settings(settings, curve, names | ({offset: _OFFSET} if offset else {}))
    formula = " + ".join([text for text in texts if text != "0"] + [_OFFSET] * has_offset)
    return Curve(formula, "sum", None, **settings)


def _check_term(curve: Curve) -> None:
    for is_present, feature, remedy in (
        (curve.x_range, "an x_range", "Give the x_range to the sum."),
        (curve.definition.is_smooth, "a smoothness penalty", "Use poly(N) for a baseline."),
        (curve.definition.ridge, "a ridge penalty", "Drop the penalty."),
        (curve.parsed.is_callback, "a function that cannot be traced", "Add the terms in it."),
    ):
        if is_present:
            raise InputError(
                f"sum_curves cannot add {curve.formula!r:.60}, which has {feature}. {remedy}"
            )


def _find_offset(curve: Curve, variables: Sequence[str]) -> str | None:
    """The parameter that is a term by itself and occurs in no other, or the Hill curve's bottom."""
    if curve.definition.builtin_name == "hill":
        return "bottom"
    terms = get_terms(curve.parsed.literal)
    for name in curve.parsed.names:
        if name not in variables and [t for t in terms if name in t.names] == [make_name(name)]:
            return name
    return None


def _append_number(name: str, number: int) -> str:
    return f"{name}_{number}" if name[-1].isdigit() else f"{name}{number}"


def _remove_zero(curve: Curve, replacements: dict[str, str]) -> str:
    """The formula with its names replaced, and without the zero that replaces its offset."""
    text = replace_names(strip_header(curve.definition.formula), replacements)
    return re.sub(r"^0\s*\+\s*|\s*\+\s*0$", "", re.sub(r"(?<= )\((\w+) - 0\)(?=/)", r"\1", text))


def _merge_settings(
    settings: dict[str, dict[str, Any]], curve: Curve, names: dict[str, str]
) -> None:
    for option, merged in settings.items():
        for name, value in getattr(curve, option).items():
            if merged.setdefault(names.get(name, name), value) != value:
                raise InputError(
                    f"The sum has one offset, but its terms give it different values of {option}. "
                    "Give it in one term only."
                )
