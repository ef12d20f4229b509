"""The fitting functions."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from unbraid._api.arguments import build_input, prepare_fit
from unbraid._api.options import (
    DEFAULTS,
    ROW_OPTIONS,
    FitOptions,
    SearchOptions,
    check_option_names,
    expand_signature,
)
from unbraid._core.errors import FitWarning, InputError
from unbraid._core.groups import encode_groups
from unbraid._discovery.solve import fit_data_set
from unbraid._fitting.fit_input import FitInput, check_subject_labels
from unbraid._fitting.request import SearchSpace
from unbraid._model import Model
from unbraid._model.description import CurvesLike
from unbraid._public import Fit, Fits
lazy from unbraid._api.batches import fit_in_memory
lazy from unbraid._discovery.validation import select_mixture
lazy from unbraid._global_fit.request import resolve_shared_params
lazy from unbraid._holdout.selection import Selection


@expand_signature
def fit(
    x: Any,
    y: Any,
    curves: CurvesLike | Model | None = None,
    *,
    k: int | str | None = None,
    validation: Any = None,
    **options: Unpack[FitOptions],
) -> Fit:
    """Separate the curves in one scatter plot.

    An option left as None takes the model's value, which by default is "auto" or "best".

    Args:
        x: one column, or a mapping or data frame of the model's variables.
        curves: built-in names, formulas, Python functions, or a `Model`. Omit it to discover them.
        k: the number of copies of the curve, or "auto" to select the number and the curve types.
        validation: ``(x, y)`` on which to choose among discovered curves, instead of by BIC. The
            choice is then fitted to both sets, and the result has the rows of both in turn.
        family: the distribution of y around its curve: "auto", "gaussian", "student_t", "skewed",
            "lognormal", "gamma", "beta", "poisson", "negative_binomial" or "binomial".
        noise: "auto", "shared", "separate", "varying", "proportional", or a known standard
            deviation.
        shares: "auto", "constant", "varying", "equal", or a list of known mixing weights.
        share_variables: columns of x on which the shares depend, by a multinomial logit.
        random_effects: with ``subjects``: "auto", "none", "intercept" or "slope".
        outliers: "auto", True or False: whether there is a component for rows on no curve.
        estimate: "best" for maximum likelihood, or "mean" for the posterior mean over the bounds.
        bounds, fix, start: by parameter name. A bare name applies to every curve.
        tie: names of parameters that all curves have in common.
        y_error, x_error: per row or scalar: the known standard deviation of y, or of x.
        weights: per row: a repeat count.
        labels: per row: the known curve, as an index (-1 if unknown) or a string (None if
            unknown). Strings name the curves, in order of first appearance. If none is unknown,
            ``k`` defaults to their number.
        trials: per row or scalar: for the binomial family, the number of trials.
        censored: per row: -1 if the true value is at most y, 1 if it is at least y, else 0.
        subjects: per row, of any hashable type. All rows of a subject belong to one curve.
        order: of the copies of a curve: "position" (the lowest first), or "share" (the largest
            first), which gives the majority the same label in every group of a batch.
        seed: of the search. The same input and seed give the same result.
        workers: threads for a large data set. By default, one per core.
    """
    check_option_names("fit", options, DEFAULTS)
    request, data, settings = prepare_fit(x, y, curves, k, options)
    check_subject_labels(data)
    if validation is None:
        result = fit_data_set(request, data, settings)
    else:
        validation = _build_held_out(validation, request)
        result = select_mixture(request, data, validation, None, settings).model
    _emit_warnings(result.warnings)
    return result


@expand_signature
def fit_groups(
    x: Any,
    y: Any,
    groups: Any,
    curves: CurvesLike | Model | None = None,
    *,
    k: int | str | None = None,
    shared_params: str | Sequence[str] | None = None,
    executor: Any = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[FitOptions],
) -> Fits:
    """Run `fit` on each group. A group that cannot be fitted gets a status, and raises no error.

    Args:
        groups: each row's group. The rows may be in any order.
        shared_params: parameters that have one value in all groups, which makes this a global fit.
            ``noise="shared"`` then means one scale in all groups.
        executor: any object with ``submit``, such as a Dask client. It gets one task per chunk.
        progress: called with the number of completed groups, and the total.
        workers: threads. By default, one per core. The result does not depend on it.
    """
    check_option_names("fit_groups", options, DEFAULTS)
    request, data, settings = prepare_fit(x, y, curves, k, options)
    names, group_indices = encode_groups(groups, len(data.y))
    shared = resolve_shared_params(request, shared_params)
    fits = fit_in_memory(request, data, group_indices, settings, executor, progress, shared)
    failed, warned = len(fits) - fits.status.count("ok"), len(fits) - fits.warnings.count(())
    if failed or warned:
        _emit_warnings([f"Of {len(fits):,} groups, {failed:,} failed and {warned:,} have warnings. "
                        "See the result's status and warnings."])  # fmt: skip
    return replace(fits, groups=names)


@expand_signature
def select_curves(
    train: Any,
    validation: Any = None,
    test: Any = None,
    curves: CurvesLike | Model | None = None,
    *,
    k: int | str | None = None,
    **options: Unpack[SearchOptions],
) -> Selection:
    """Run `fit`, and hold out a test set until the selection's ``open_test``.

    Each set is ``(x, y)``, or ``(x, y, mapping)`` with per-row options such as ``weights`` or
    ``subjects``. The other options are those of `fit`. The selection's ``model`` is the `Fit`, and
    the test error is the mean negative log density of a row, or of a subject if there are any.
    """
    if misplaced := options.keys() & set(ROW_OPTIONS):
        raise InputError(
            f"select_curves has no option {min(misplaced)!r}. "
            f"Pass it with each set, as (x, y, {{{min(misplaced)!r}: ...}})."
        )
    check_option_names("select_curves", options, SearchOptions.__annotations__)
    x, y, row_options = _unpack_set(train)
    request, data, settings = prepare_fit(x, y, curves, k, {**options, **row_options})
    check_subject_labels(data)
    validation, test = (_build_held_out(held_out, request) for held_out in (validation, test))
    selection = select_mixture(request, data, validation, test, settings)
    _emit_warnings(selection.model.warnings)
    return selection


def _build_held_out(data_set: Any, request: Model | SearchSpace) -> FitInput | None:
    return None if data_set is None else build_input(*_unpack_set(data_set), request)


def _unpack_set(data_set: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    if isinstance(data_set, tuple | list) and len(data_set) in (2, 3):
        row_options = data_set[2] if len(data_set) == 3 else {}
        if isinstance(row_options, Mapping):
            check_option_names("A set", row_options, ROW_OPTIONS)
            return data_set[0], data_set[1], row_options
    raise InputError(f"A set is (x, y), or (x, y, mapping of {', '.join(ROW_OPTIONS)}).")


def _emit_warnings(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, FitWarning, stacklevel=3)
