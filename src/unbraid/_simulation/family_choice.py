"""The noise model that `fit` chooses for training rows whose curves are known."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_VARIABLES
from unbraid._fitting.assembly import build_fit
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import build_fit_input
from unbraid._fitting.running import Settings, run_engine
from unbraid._model import Model
from unbraid._results.mixing import Mixing

_SAMPLE_SIZE = 2000
_MAX_CURVES = MAX_VARIABLES - 2


@dataclass(frozen=True, eq=False)
class FittedNoise:
    """Arrays are (curves, rows)."""

    family: str
    noise_model: str
    scale: float  # of the first curve
    log_densities: Floats
    quantile_residuals: Floats


def fit_noise(
    x: Floats, y: Floats, values: Floats, family: str, trials: Floats | None
) -> FittedNoise | None:
    """Fit a mixture without curve parameters, in which each curve's ``values`` are a variable.

    The result is None for Gaussian noise that does not depend on the curves' values.
    """
    if family == "gaussian" and trials is None:
        return None
    if len(values) > _MAX_CURVES:
        if family == "auto" and trials is None:
            return None
        raise InputError(f"learn supports family and trials for up to {_MAX_CURVES} curves.")
    formulas, columns = _encode_curves(x, values)
    model = Model(formulas, variables=list(columns), family=family, shares="constant")
    if len(values) > 1:
        model = replace(model, shares="auto", share_variables=("x", "x_squared"))
    data = build_fit_input(columns, y, {"trials": trials})
    sample = data.take(np.linspace(0, len(y) - 1, min(len(y), _SAMPLE_SIZE)).astype(int))
    compiled = compile_model(model, sample)
    # Without curve parameters, the first start suffices.
    output = run_engine(
        compiled, sample, Settings(), search_budget_factor=0.0, include_row_outputs=True
    )
    fit = build_fit(compiled, output, sample)
    if fit.family == "gaussian" and fit.noise_model != "proportional":
        return None
    return FittedNoise(
        fit.family,
        fit.noise_model,
        float(np.exp(fit.mixing.log_noise[0, 0])),
        *_evaluate_rows(fit.mixing, data.x.T, values.T, y, trials),
    )


def _encode_curves(x: Floats, values: Floats) -> tuple[list[str], dict[str, Floats]]:
    """A missing value would drop its row, so it is stored as one outside the formula's domain."""
    formulas, columns = [], {"x": x}
    if len(values) > 1:  # With log weights that are quadratic in x, a curve can occupy an interval.
        columns["x_squared"] = (x - np.median(x)) ** 2
    for index, row in enumerate(values):
        name, is_defined = f"mean{index}", abs(row) < 1e50
        limit = 2 * float(np.max(abs(row), where=is_defined, initial=0)) or 1.0
        columns[name] = np.where(is_defined, row, 2 * limit)
        guarded = f"where({name} < {limit!r}, {name}, log(-{name}))"
        formulas.append(name + " + 0" if is_defined.all() else guarded)
    return formulas, columns


@np.errstate(all="ignore")
def _evaluate_rows(
    mixing: Mixing, x: Floats, values: Floats, y: Floats, trials: Floats | None
) -> tuple[Floats, Floats]:
    log_weights = np.log(mixing.compute_shares(x, np.isfinite(values)))
    log_densities = (mixing.compute_log_joint(x, values, y, trials=trials) - log_weights)[:, :-1]
    fractions = np.random.default_rng(0).random(len(y))
    residuals = mixing.compute_quantile_residuals(x, values, y, fractions, trials=trials)
    return np.fmax(log_densities.T, -np.inf), residuals.T
