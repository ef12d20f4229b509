"""Tests and information criteria for two fits of the same rows."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._results.fit import FitResult
from unbraid._results.fits import BatchResult

# For each noise or shares model, the others of which it is a special case.
_MORE_GENERAL = {
    "known": {"shared", "separate", "varying", "constant"},
    "shared": {"separate", "varying"},
    "separate": {"varying"},
    "constant": {"varying"},
}
_EXCESS_NUISANCE = (
    "simpler has more noise or share parameters. Give both fits the same noise and shares."
)
# Two converged fits of one optimum differ by less than this in log-likelihood, per group.
_CONVERGENCE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    """The differences are the fuller fit's less the simpler's, so a negative one favours it.

    ``test`` is "F" or "likelihood ratio". If neither is valid it is None, as are ``p_value``,
    ``statistic`` and ``degrees_of_freedom``, and ``reason`` says why.
    """

    delta_bic: float
    delta_aic: float
    p_value: float | None = None
    test: str | None = None
    statistic: float | None = None
    degrees_of_freedom: tuple[float, ...] | None = None
    reason: str = ""


class _GroupModel(NamedTuple):
    family: str
    noise_model: str
    shares_model: str
    curve_count: int
    is_latent: bool
    has_outliers: bool
    random_effect_count: int


class _Summary(NamedTuple):
    """What a comparison needs of a fit or a batch. Arrays and lists have one entry per group."""

    models: list[_GroupModel]
    points: Floats
    rss: Floats
    curve_parameter_counts: Floats
    log_likelihood: float
    free_parameters: int
    bic: float
    shared_curve_parameter_count: int = 0
    has_one_scale: bool = True
    is_penalized: bool = False

    @property
    def residual_degrees_of_freedom(self) -> float:
        repeated = self.shared_curve_parameter_count * (len(self.points) - 1)
        return float((self.points - self.curve_parameter_counts).sum() + repeated)

    @property
    def nuisance_count(self) -> int:
        return round(self.free_parameters - self.points.sum() + self.residual_degrees_of_freedom)


def compare_fits(simpler: FitResult | BatchResult, fuller: FitResult | BatchResult) -> Comparison:
    """Compare two fits, or batches, of the same rows.

    The p-value is for the hypothesis that ``simpler`` is true. It assumes that the curves of
    ``simpler`` are a special case of those of ``fuller``.
    """
    null, alternative = _summarize_result(simpler, "simpler"), _summarize_result(fuller, "fuller")
    _check_same_rows(simpler, fuller, null.points.sum(), alternative.points.sum())
    gain = alternative.log_likelihood - null.log_likelihood
    extra_count = alternative.free_parameters - null.free_parameters
    criteria = alternative.bic - null.bic, 2 * extra_count - 2 * gain
    if reason := _find_obstacle(null, alternative):
        return Comparison(*criteria, reason=reason)
    if f_test := _compute_f_statistic(null, alternative):
        statistic, df = f_test
        return Comparison(*criteria, float(fdtrc(*df, statistic)), "F", statistic, df)
    statistic = max(2 * gain, 0.0)
    p_value = float(chdtrc(extra_count, statistic))
    return Comparison(*criteria, p_value, "likelihood ratio", statistic, (extra_count,))


def _summarize_result(result: Any, parameter_name: str) -> _Summary:
    if isinstance(result, FitResult):
        return _summarize_fit(result)
    if not isinstance(result, BatchResult):
        raise InputError(f"{parameter_name} must be a Fit or Fits, not {type(result).__name__}.")
    if not result.is_fitted.any():
        raise InputError(f"{parameter_name} has no fitted group. See its status.")
    return _summarize_batch(result)


def _summarize_fit(fit: FitResult) -> _Summary:
    is_latent = len(fit.curves) > 1 and not fit.is_fully_labelled
    names = fit.family, fit.noise_model, fit.shares_model
    extras = fit.outlier_share is not None, fit.mixing.random_effect_count
    return _Summary(
        models=[_GroupModel(*names, len(fit.curves), is_latent, *extras)],
        points=np.array([fit.points]),
        rss=np.array([fit.rss]),
        curve_parameter_counts=np.array([sum(sd != 0 for sd in fit.sd.values())], dtype=float),
        log_likelihood=fit.log_likelihood,
        free_parameters=fit.free_parameters,
        bic=fit.bic,
        is_penalized=any(curve.definition.ridge for curve in fit.model.curves),
    )


def _summarize_batch(fits: BatchResult) -> _Summary:
    fitted, count = fits.is_fitted, fits.total_free_parameters
    log_likelihood = float(fits.log_likelihood[fitted].sum())
    columns = fits.family, fits.noise_model, fits.shares_model, map(len, fits.curve_names)
    arrays = fits.is_latent, fits.has_outliers, fits.random_effect_count
    models = zip(*columns, *(array.tolist() for array in arrays), strict=True)
    is_free = (fits.sd > 0)[fitted]
    shared_count = int(is_free[0, np.isin(fits.names, fits.shared_params)].sum())
    return _Summary(
        models=[_GroupModel(*model) for model, used in zip(models, fitted, strict=True) if used],
        points=fits.points[fitted],
        rss=fits.rss[fitted],
        curve_parameter_counts=is_free.sum(axis=1),
        log_likelihood=log_likelihood,
        free_parameters=count,
        bic=count * math.log(fits.sample_size[fitted].sum()) - 2 * log_likelihood,
        shared_curve_parameter_count=shared_count,
        has_one_scale=fitted.sum() == 1 or fits.shared_parameter_count > shared_count,
        is_penalized=fits.is_penalized,
    )


def _check_same_rows(
    simpler: Any, fuller: Any, null_count: float, alternative_count: float
) -> None:
    if not math.isclose(null_count, alternative_count):
        raise InputError(
            f"simpler was fitted to {null_count:,.15g} rows and fuller to "
            f"{alternative_count:,.15g}. Remove the rows or groups that either dropped, and refit."
        )
    if isinstance(simpler, FitResult) and isinstance(fuller, FitResult):
        first, second = (np.sort(np.delete(fit.y, fit.dropped)) for fit in (simpler, fuller))
        if not np.array_equal(first, second):
            raise InputError("simpler and fuller have different y. Fit both to the same rows.")
    are_batches = isinstance(simpler, BatchResult) and isinstance(fuller, BatchResult)
    if are_batches and (
        simpler.groups != fuller.groups or (simpler.is_fitted != fuller.is_fitted).any()
    ):
        raise InputError("simpler and fuller have different fitted groups. Use the same rows.")


@np.errstate(all="ignore")
def _find_obstacle(null: _Summary, alternative: _Summary) -> str:
    """Return why the models are not nested in the regular way that both tests need, or ""."""
    if null.is_penalized or alternative.is_penalized:
        return "A curve is penalised, so its fit does not maximise the likelihood."
    if alternative.free_parameters <= null.free_parameters:
        if alternative.residual_degrees_of_freedom < null.residual_degrees_of_freedom:
            return _EXCESS_NUISANCE
        return "fuller has no more free parameters than simpler, so it cannot contain it."
    group_count = max(len(null.models), len(alternative.models))
    pairs = (
        summary.models * (group_count // len(summary.models)) for summary in (null, alternative)
    )
    for first, second in dict.fromkeys(zip(*pairs, strict=True)):
        if reason := _find_model_obstacle(first, second):
            return reason
    if alternative.nuisance_count < null.nuisance_count:
        return _EXCESS_NUISANCE
    loss = null.points.sum() / 2 * np.log(alternative.rss.sum() / null.rss.sum())
    loss = loss if np.isfinite(loss) else null.log_likelihood - alternative.log_likelihood
    if loss > _CONVERGENCE_TOLERANCE * group_count:
        return "fuller has the lower likelihood, so it does not contain simpler."
    return ""


def _find_model_obstacle(null: _GroupModel, alternative: _GroupModel) -> str:
    if null.family != alternative.family:
        return (
            f"The noise families differ ({null.family} and {alternative.family}). "
            "Give both fits the same family."
        )
    if null.has_outliers != alternative.has_outliers:
        return "Only one fit has an outlier component. Give both fits the same outliers option."
    if null.random_effect_count != alternative.random_effect_count:
        return "The random effects differ. Give both fits the same random_effects."
    if null.is_latent or alternative.is_latent:
        if null.is_latent != alternative.is_latent or null.curve_count != alternative.curve_count:
            return (
                "The number of unlabelled curves differs, so the statistic has no standard "
                "distribution. Use bootstrap_curve_count."
            )
        if not _is_special_case(null.shares_model, alternative.shares_model):
            return "The shares of simpler are the more general. Give both fits the same shares."
    if not _is_special_case(null.noise_model, alternative.noise_model):
        return (
            f"The noise of simpler ({null.noise_model}) is not a special case of that of fuller "
            f"({alternative.noise_model}). Give both fits the same noise."
        )
    return ""


def _is_special_case(name: str, other: str) -> bool:
    return name == other or other in _MORE_GENERAL.get(name, ())


@np.errstate(all="ignore")
def _compute_f_statistic(
    null: _Summary, alternative: _Summary
) -> tuple[float, tuple[float, float]] | None:
    """Return the extra-sum-of-squares statistic and its degrees of freedom, if it applies."""
    reduction = max(null.rss.sum() - alternative.rss.sum(), 0.0)
    residual_df = alternative.residual_degrees_of_freedom
    extra_df = null.residual_degrees_of_freedom - residual_df
    if not (np.isfinite(reduction) and extra_df > 0 and residual_df > 0):
        return None
    if null.has_one_scale:
        statistic = reduction / extra_df / (alternative.rss.sum() / residual_df)
        return float(statistic), (extra_df, residual_df)
    group_df = alternative.points - alternative.curve_parameter_counts
    has_shared = null.shared_curve_parameter_count or alternative.shared_curve_parameter_count
    if has_shared or len(null.points) != len(alternative.points) or group_df.min() <= 0:
        return None
    # The groups' variances differ, so both sums of squares are weighted sums of chi-squares.
    # Satterthwaite's degrees of freedom match their first two moments.
    extra_counts = alternative.curve_parameter_counts - null.curve_parameter_counts
    variances = alternative.rss / group_df
    expected = extra_counts @ variances
    squares = variances**2 * group_df / (group_df + 2)  # unbiased for the squared true variances
    half_variance = extra_counts**2 / group_df @ squares  # of `expected`
    squared_mean = expected**2 - 2 * half_variance
    numerator_df = np.fmin(squared_mean / (extra_counts @ squares), extra_df)
    denominator_df = np.fmin(squared_mean / half_variance, residual_df)
    return float(reduction / expected), (float(numerator_df), float(denominator_df))
