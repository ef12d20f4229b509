"""A whole model: its curves, its noise and shares, and the names of its parameters."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from unbraid._core.errors import InputError
from unbraid._core.files import PathLike
from unbraid._core.limits import MAX_CURVE_PARAMETERS, MAX_PARAMETERS, MAX_VARIABLES
from unbraid._core.stored import write_text
from unbraid._formula.builtin_curves import BUILTIN_CURVES
from unbraid._formula.expression import is_affine
from unbraid._model.curve import SETTINGS, Curve, check_finite, check_mapping
from unbraid._model.file import format_model, parse_model_table, read_model_table
from unbraid._model.options import (
    FAMILY_CHOICES,
    FORMAT_2_DEFAULTS,
    RANDOM_EFFECTS_CHOICES,
    check_choice,
    check_curve_count,
    check_names,
    check_noise,
    check_outliers,
    check_shares,
)

CurveLike = str | Curve | Callable[..., Any]
CurvesLike = CurveLike | Sequence[CurveLike]


@dataclass(frozen=True, init=False)
class Model:
    """What to fit. Curves without a name are given one.

    ``margin`` softens the bounds and x-ranges: where the data insist, each may be passed by that
    fraction of its width. ``variables`` are the names that are data: those in the formulas,
    followed by any other ``share_variables``.
    """

    curves: tuple[Curve, ...]
    noise: str | float
    shares: str | tuple[float, ...]
    outliers: str | bool
    estimate: str
    tie: tuple[str, ...]
    margin: float
    variables: tuple[str, ...]
    family: str
    random_effects: str
    share_variables: tuple[str, ...]

    def __init__(
        self,
        curves: CurvesLike,
        noise: str | float = "auto",
        shares: str | Sequence[float] = "auto",
        outliers: str | bool = "auto",
        estimate: str = "best",
        tie: str | Sequence[str] = (),
        margin: float = 0.0,
        variables: Sequence[str] = ("x",),
        family: str = "auto",
        random_effects: str = "auto",
        share_variables: str | Sequence[str] = (),
    ) -> None:
        share_variables = check_names(share_variables, "share_variables")
        named = _assign_names(as_curves(curves))
        vars(self).update(
            curves=named,
            noise=check_noise(noise),
            shares=check_shares(shares, len(named)),
            outliers=check_outliers(outliers),
            estimate=check_choice(estimate, "estimate", ("best", "mean")),
            tie=check_names(tie, "tie"),
            margin=check_finite(margin, "margin"),
            variables=tuple(dict.fromkeys(check_names(variables, "variables") + share_variables)),
            family=check_choice(family, "family", FAMILY_CHOICES),
            random_effects=check_choice(random_effects, "random_effects", RANDOM_EFFECTS_CHOICES),
            share_variables=share_variables,
        )
        if not 0 <= self.margin <= 1:
            raise InputError(f"margin is a fraction from 0 to 1, not {self.margin:g}.")
        self._check_size()
        self._check_ties()
        self._check_share_variables()

    def __repr__(self) -> str:
        """Ledgers identify an analysis by this text, so newer options appear only when set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        shown = [key for key in values if values[key] != FORMAT_2_DEFAULTS.get(key)]
        return f"Model({', '.join(f'{key}={values[key]!r}' for key in shown)})"

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The same in every process, as it is pickled along with the model."""
        return zlib.crc32(repr(self).encode(errors="replace"))

    @cached_property
    def qualified_names(self) -> tuple[dict[str, str], ...]:
        """For each curve, its parameters' qualified names, keyed by local name."""
        local_names = [[n for n in c.parsed.names if n not in self.variables] for c in self.curves]
        uses = Counter(local for names in local_names for local in names)
        return tuple(
            {n: n if uses[n] == 1 or n in self.tie else f"{curve.name}.{n}" for n in names}
            for curve, names in zip(self.curves, local_names, strict=True)
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The qualified names of the parameters, in order of first appearance."""
        return tuple(
            dict.fromkeys(
                qualified
                for local_names in self.qualified_names
                for qualified in local_names.values()
            )
        )

    @property
    def format_version(self) -> int:
        """The oldest file format that can hold this model."""
        has_new_option = any(getattr(self, k) != v for k, v in FORMAT_2_DEFAULTS.items())
        if has_new_option or self.noise == "proportional":
            return 2
        return max(curve.format_version for curve in self.curves)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Messages about formulas that use a built-in curve's name as a term or a factor."""
        return tuple(
            f"In {curve.formula!r:.80}, {name} is a single parameter, not the built-in curve. To "
            f"use the curve, write out {BUILTIN_CURVES[name]} or add curves with sum_curves "
            "(--sum). Otherwise rename the parameter."
            for curve, names in zip(self.curves, self.qualified_names, strict=True)
            for name in names
            if name in BUILTIN_CURVES.keys() - {"constant"}
            and not curve.parsed.title
            and not any(name in getattr(curve, option) for option in SETTINGS)
            and is_affine(curve.parsed.literal, frozenset([name]))
        )

    def get_parameter_settings(self, option: str) -> dict[str, Any]:
        """The curves' ``bounds``, ``fix`` or ``start``, keyed by qualified name."""
        return {
            local_names[local]: value
            for curve, local_names in zip(self.curves, self.qualified_names, strict=True)
            for local, value in getattr(curve, option).items()
            if local in local_names
        }

    def with_parameter_settings(self, option: str, given: Mapping[str, Any]) -> Model:
        """A copy with more ``bounds``, ``fix`` or ``start``. A local name sets every curve's."""
        curves, unused = [], set(check_mapping(given, option))
        for curve, local_names in zip(self.curves, self.qualified_names, strict=True):
            values = dict(getattr(curve, option))
            for local in local_names:
                for key in local, f"{curve.name}.{local}":  # the more specific name wins
                    if key in given:
                        values[local] = given[key]
                        unused.discard(key)
            curves.append(replace(curve, **{option: values}))  # type: ignore[arg-type]
        if unused:
            raise InputError(
                f"{option} names {min(map(str, unused))!r}, which is not a parameter. "
                f"The parameters are {', '.join(self.names)}."
            )
        return replace(self, curves=tuple(curves))

    def save(self, path: PathLike) -> None:
        """Write the model file."""
        for curve in self.curves:
            if curve.parsed.is_callback:
                raise InputError(
                    f"The curve {curve.name} is a Python function that cannot be written as a "
                    "formula, and a model file holds no code. Keep the model in Python."
                )
        write_text(path, format_model(self))

    @staticmethod
    def load(path: PathLike) -> Model:
        """Read a model file."""
        table = read_model_table(path)
        try:
            return Model.from_table(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @staticmethod
    def from_table(table: Mapping[str, Any]) -> Model:
        return Model(**parse_model_table(table))

    def _check_size(self) -> None:
        for count, limit, noun in (
            (len(self.variables), MAX_VARIABLES, "variables"),
            (max(map(len, self.qualified_names)), MAX_CURVE_PARAMETERS, "parameters in one curve"),
            (len(self.names), MAX_PARAMETERS, "parameters"),
        ):
            if count > limit:
                raise InputError(f"The model has {count} {noun}; the limit is {limit}. Use fewer.")
        if not self.variables:
            raise InputError("variables is empty. Name at least one, such as 'x'.")

    def _check_ties(self) -> None:
        parameters = dict.fromkeys(name for names in self.qualified_names for name in names)
        for local in self.tie:
            if local not in parameters:
                raise InputError(
                    f"tie names {local!r}, which is not a parameter. Choose from "
                    f"{', '.join(parameters)}."
                )
            for option in "bounds", "fix":
                if len({getattr(c, option).get(local) for c in self.curves} - {None}) > 1:
                    raise InputError(f"{local} is tied, so its {option} must agree in every curve.")

    def _check_share_variables(self) -> None:
        if self.share_variables and self.shares not in ("auto", "varying"):
            raise InputError(
                f"share_variables makes the shares vary, but shares={self.shares!r} does not. "
                "Drop one of the two."
            )
        for curve in self.curves:
            clashes = set(self.share_variables) & set(curve.parsed.names) - {"x"}
            if clashes and curve.definition.builtin_name:
                raise InputError(
                    f"share_variables names {min(clashes)!r}, which is a parameter of the "
                    f"built-in curve {curve.formula!r}. Rename the column."
                )


def as_curves(given: Any) -> tuple[Curve, ...]:
    is_sequence = isinstance(given, Iterable) and not isinstance(given, str)
    listed = list(given) if is_sequence else [given]
    check_curve_count(len(listed))
    return tuple(curve if isinstance(curve, Curve) else Curve(curve) for curve in listed)


def _assign_names(curves: tuple[Curve, ...]) -> tuple[Curve, ...]:
    """Name a built-in or a function after itself, numbering copies, and a formula by position."""
    stems = [
        curve.name or curve.definition.builtin_name or curve.parsed.title or None
        for curve in curves
    ]
    named = []
    for index, (curve, stem) in enumerate(zip(curves, stems, strict=True)):
        if stem is None:
            stem = "curve" if len(curves) == 1 else f"curve{index + 1}"
        elif stems.count(stem) > 1:
            stem += str(stems[: index + 1].count(stem))
        named.append(curve if stem == curve.name else replace(curve, name=stem))
    [(duplicate, count)] = Counter(curve.name for curve in named).most_common(1)
    if count > 1:
        raise InputError(f"Two curves are named {duplicate!r}. Rename one.")
    return tuple(named)
