"""`bootstrap_curve_count`."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from unbraid._api.arguments import prepare_fit
from unbraid._api.options import DEFAULTS, FitOptions, check_option_names, expand_signature
from unbraid._bootstrap.curve_count import CurveCountTest, run_curve_count_test
from unbraid._core.errors import FitWarning, InputError
from unbraid._discovery.solve import fit_data_set, solve_request
from unbraid._engine.records.constants import FIT_WITHOUT_INTERVALS, FITTED
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.large import MAX_DIRECT_ROWS
from unbraid._fitting.running import Settings, run_engine
from unbraid._model import Model
from unbraid._model.description import CurveLike, as_curves

_MAX_REPLICATES = 1_000_000


@expand_signature
def bootstrap_curve_count(
    x: Any,
    y: Any,
    curve: CurveLike | Model,
    k: int,
    replicates: int = 199,
    *,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[FitOptions],
) -> CurveCountTest:
    """Test ``k`` copies of a curve against ``k + 1``, by parametric bootstrap.

    Each replicate is drawn from the fit of ``k`` curves, and is then fitted exactly as the data
    were. The options are those of `fit`.

    Args:
        replicates: the lowest possible p-value is 1 / (replicates + 1).
        progress: called with the number of completed replicates, and the total.
        workers: threads. By default, one per core. The result does not depend on it.
    """
    check_option_names("bootstrap_curve_count", options, DEFAULTS)
    check_bootstrap_arguments(curve, k, replicates, options)
    null_options = {**options, "tie": ()} if k == 1 else options
    null_model, data, settings = prepare_fit(x, y, curve, k, null_options)
    alternative_model = prepare_fit(x, y, curve, k + 1, options)[0]
    assert isinstance(null_model, Model) and isinstance(alternative_model, Model)
    result = run_curve_count_test(
        fit_data_set(null_model, data, settings),
        fit_data_set(alternative_model, data, settings),
        data,
        partial(_compute_gain, null_model, alternative_model, settings._replace(workers=1)),
        np.random.SeedSequence(settings.seed).spawn(replicates),
        settings.workers,
        progress,
    )
    if failed_count := replicates - result.replicates:
        message = (
            f"{failed_count:,} of {replicates:,} replicates could not be fitted, and are left out."
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    return result


def check_bootstrap_arguments(
    curve: Any, k: Any, replicates: Any, options: Mapping[str, Any]
) -> None:
    for name, value in ("k", k), ("replicates", replicates):
        if (
            isinstance(value, bool)
            or not isinstance(value, Integral)
            or not 1 <= int(value) <= _MAX_REPLICATES
        ):
            raise InputError(
                f"{name} is {value!r:.60}, but the bootstrap test needs an integer "
                f"from 1 to {_MAX_REPLICATES:,}."
            )
    if curve is None or len(curve.curves if isinstance(curve, Model) else as_curves(curve)) > 1:
        raise InputError("The bootstrap test counts copies of one curve. Name exactly one, with k.")
    if options.get("labels") is not None:
        raise InputError("The bootstrap test cannot be combined with labels, which fix the curves.")
    if not isinstance(options.get("shares"), str | None):
        raise InputError(
            "The bootstrap test cannot be combined with a list of shares, because it fits two "
            "numbers of curves. Use shares='constant' or 'equal'."
        )


def _compute_gain(simpler: Model, fuller: Model, settings: Settings, data: FitInput) -> float:
    null, alternative = (_maximize_likelihood(model, data, settings) for model in (simpler, fuller))
    return alternative - null


def _maximize_likelihood(model: Model, data: FitInput, settings: Settings) -> float:
    if len(data.y) > MAX_DIRECT_ROWS:
        output = solve_request(model, data, settings, include_row_outputs=False).output
    else:
        output = run_engine(compile_model(model, data), data, settings, task=FIT_WITHOUT_INTERVALS)
    return float(output.log_likelihood[0]) if output.outcome[0] == FITTED else math.nan
