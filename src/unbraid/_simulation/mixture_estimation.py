"""The x-ranges, noise, shares and outliers of training rows whose curves are known."""

import math
from dataclasses import replace

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.errors import InputError
from unbraid._families.definitions import get_family
from unbraid._fitting.fit_input import FitInput
from unbraid._model import Model
from unbraid._simulation.family_choice import FittedNoise, fit_noise
from unbraid._simulation.homogeneity_tests import (
    choose_shares,
    choose_variance_model,
    do_weights_vary,
    find_serial_correlation,
)
from unbraid._simulation.parameters import format_items
from unbraid._simulation.responsibilities import (
    MIN_LOG_DENSITY,
    FirstPass,
    TrainingRows,
    fit_binned_weights,
    fit_interval_weights,
    fit_shared_variance,
    run_e_step,
    run_first_pass,
)

REMEDY = "Check the formulas, and that the parameters are those of these groups."
_ROUNDING_LEVEL = 1e-10  # residuals below this fraction of y's range are rounding errors


def estimate_mixture(
    model: Model, data: FitInput, group: Integers, values: Floats
) -> tuple[Model, list[str]]:
    """The completed model, and the names of the curves whose residuals are serially correlated.

    ``data`` is in order of its first variable, and ``values`` is (curves, rows).
    """
    x, trials = data.x[0], data.trials if data.trials.size else None
    y = data.y if trials is None else data.y / trials
    unit = float(np.ptp(np.quantile(y, [0.05, 0.95])) or np.abs(y).max() or 1)
    rows = _build_rows(x, y / unit, group, (y - values) / unit)
    first = run_first_pass(rows)
    is_automatic = model.family == "auto" and trials is None
    if is_automatic:
        _check_explained(model, first.responsibilities)
    signs = np.sign(np.nan_to_num(y - values)) * (rows.squares > 4 * _ROUNDING_LEVEL**2)
    noise = fit_noise(x, data.y, values, model.family, trials)
    if noise:
        other = run_first_pass(_apply_noise(rows, noise, unit, trials))
        if not is_automatic or _is_preferable(noise, other, first):
            first, signs = other, np.sign(np.nan_to_num(noise.quantile_residuals)) * abs(signs)
        else:
            noise = None
    _check_explained(model, first.responsibilities)
    is_correlated = find_serial_correlation(first.rows, first.responsibilities, signs)
    names = [model.curves[index].name for index in np.flatnonzero(is_correlated)]
    return _complete_model(model, first, noise, unit), names


def _build_rows(x: Floats, y: Floats, group: Integers, residuals: Floats) -> TrainingRows:
    """Outliers are uniform over their group's range of y."""
    present, group = np.unique(group, return_inverse=True)
    low, high = np.full(len(present), np.inf), np.full(len(present), -np.inf)
    np.minimum.at(low, group, y)
    np.maximum.at(high, group, y)
    return TrainingRows(
        x, group, _square_residuals(residuals), 1 / np.maximum(high - low, 1)[group]
    )


def _square_residuals(residuals: Floats) -> Floats:
    return np.fmin(np.abs(residuals), 1e50) ** 2 + _ROUNDING_LEVEL**2


def _apply_noise(
    rows: TrainingRows, noise: FittedNoise, unit: float, trials: Floats | None
) -> TrainingRows:
    """The rows with the noise model's densities, per ``unit`` of y, and its quantile residuals."""
    log_densities = noise.log_densities + np.log(unit * (1 if trials is None else trials))
    densities = np.exp(np.maximum(log_densities, MIN_LOG_DENSITY))
    return replace(rows, squares=_square_residuals(noise.quantile_residuals), densities=densities)


def _is_preferable(noise: FittedNoise, candidate: FirstPass, gaussian: FirstPass) -> bool:
    """Variances that differ between groups resemble heavy tails when the groups are pooled.

    The Gaussian first pass allows for that, at the price of one parameter per variance. A
    discrete family has probabilities, which cannot be compared with its densities.
    """
    rows = gaussian.rows
    variance_count = rows.group.max() + len(rows.squares) * len(rows.bin_starts)
    gain = (candidate.mean_log_likelihood - gaussian.mean_log_likelihood) * len(rows.x)
    return get_family(noise.family).is_discrete or gain > -variance_count / 2


def _check_explained(model: Model, responsibilities: Floats) -> None:
    *counts, outlier_count = responsibilities.sum(axis=1)
    if outlier_count > sum(counts):
        raise InputError(
            "With their true parameters the curves miss "
            f"{outlier_count / responsibilities.shape[1]:.0%} of the points. {REMEDY}"
        )
    if empty := [curve.name for curve, n in zip(model.curves, counts, strict=True) if n < 1.5]:
        raise InputError(
            f"Fewer than 2 training points lie on curve {format_items(empty)}. {REMEDY}"
        )


def _complete_model(
    model: Model, first: FirstPass, noise: FittedNoise | None, unit: float
) -> Model:
    rows, binned, variance, _ = first
    weights = fit_interval_weights(rows, binned, variance)
    responsibilities = run_e_step(rows, weights, variance)
    is_varying, outlier_count = do_weights_vary(rows, responsibilities, weights), binned[-1].sum()
    # An interval of constant weight would exclude rows where a curve's weight tapers off.
    is_certain = (binned > 0.99) & (is_varying or (outlier_count < 1) & (weights[-1] == 1))
    curves = [
        replace(curve, x_range=estimate_range(rows.x[inside][0], rows.x[inside][-1], count))
        for curve, inside, count in zip(
            model.curves, is_certain | (weights > 0), binned.sum(axis=1), strict=False
        )
    ]
    if is_varying:
        responsibilities, weights = binned, fit_binned_weights(rows, binned)
    has_outliers = outlier_count > max(rows.group.max(), 0.002 * len(rows.x), 5)
    return replace(
        model,
        curves=tuple(curves),
        family=noise.family if noise else model.family,
        noise=_choose_noise(rows, responsibilities, weights, noise, unit),
        shares="varying" if is_varying else choose_shares(rows, responsibilities),
        outliers=True if has_outliers else "auto",
    )


def _choose_noise(
    rows: TrainingRows,
    responsibilities: Floats,
    weights: Floats,
    noise: FittedNoise | None,
    unit: float,
) -> str | float:
    """A number if the scale is the same everywhere and is in the units of y."""
    variance_model = choose_variance_model(rows, responsibilities)
    if noise:
        family = get_family(noise.family)
        is_known = (noise.noise_model, variance_model) == ("shared", "known")
        if is_known and family.is_location_scale:
            return float(f"{noise.scale:.4g}")
        return noise.noise_model if family.has_scale else "auto"
    if variance_model != "known":
        return variance_model
    scale = math.sqrt(fit_shared_variance(rows, weights, responsibilities))
    return float(f"{scale * unit:.4g}") if scale > 2 * _ROUNDING_LEVEL else "shared"


def estimate_range(low: float, high: float, count: float) -> tuple[float, float] | None:
    """Unbiased limits of a uniform distribution: one mean gap beyond the extremes, rounded.

    A limit does not cross zero, where many formulas stop being defined.
    """
    gap = float(high - low) / max(count - 1, 1)
    if gap == 0:
        return None
    decimals = -math.floor(math.log10(gap / 2))
    start, end = round(float(low - gap), decimals), round(float(high + gap), decimals)
    return max(0.0, start) if low >= 0 else start, min(0.0, end) if high <= 0 else end
