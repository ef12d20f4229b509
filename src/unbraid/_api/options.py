"""The keyword options of `fit`, `fit_groups`, `select_curves` and the estimator."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypedDict, get_args

from unbraid._core.errors import InputError


class ModelOptions(TypedDict, total=False):
    """Options that override the `Model`'s own values, unless they are None."""

    family: str | None
    noise: str | float | None
    shares: str | Sequence[float] | None
    share_variables: str | Sequence[str] | None
    random_effects: str | None
    outliers: str | bool | None
    estimate: str | None
    bounds: Mapping[str, Any] | None
    fix: Mapping[str, float] | None
    start: Mapping[str, float] | None
    tie: str | Sequence[str] | None


class ObservationOptions(TypedDict, total=False):
    """Per-row options that also describe new observations."""

    trials: Any
    censored: Any
    x_error: Any
    subjects: Any


class RowOptions(ObservationOptions, total=False):
    """Options with one value per row."""

    y_error: Any
    weights: Any
    labels: Any


class SearchOptions(ModelOptions, total=False):
    """The options that do not depend on the rows."""

    order: str
    seed: int
    workers: int | None


class FitOptions(SearchOptions, RowOptions, total=False):
    pass


MODEL_OPTIONS = tuple(ModelOptions.__annotations__)
ROW_OPTIONS = tuple(RowOptions.__annotations__)
DEFAULTS: dict[str, Any] = dict.fromkeys(FitOptions.__annotations__) | {
    "order": "position",
    "seed": 0,
}


def expand_signature[Function: Callable[..., Any]](function: Function) -> Function:
    """List the keys of ``**options: Unpack[...]`` in the signature, for `help` and scikit-learn."""
    signature = inspect.signature(function)
    *parameters, options = signature.parameters.values()
    (option_class,) = get_args(options.annotation)
    parameters += [
        inspect.Parameter(name, options.KEYWORD_ONLY, default=DEFAULTS[name], annotation=annotation)
        for name, annotation in option_class.__annotations__.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function


def check_option_names(caller: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            matches = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {matches[0]!r}?" if matches else f"Use {', '.join(known)}."
            if name == "shared_params":
                hint = "It belongs to fit_groups. To share parameters between curves, use tie."
            raise InputError(f"{caller} has no option {name!r}. {hint}")
