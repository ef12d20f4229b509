"""The reason why a group has no fit, and the warnings of one that has."""

from collections.abc import Callable, Iterator
from itertools import compress

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.levels import (
    EXTRA_COMPLEXITY_PENALTY,
    NEGLIGIBLE_VARIANCE_RATIO,
    SECOND_MODE_GAP,
)
from unbraid._engine.records import constants
from unbraid._engine.records.constants import (
    COUNT,
    FOURTH_POWER_SUM,
    LAG_SUM,
    LAG_VARIANCE,
    SERIAL_SUM,
    SERIAL_VARIANCE,
    STANDARDIZED_RSS,
)
from unbraid._engine.records.job import EngineOutput
from unbraid._families.definitions import get_family
from unbraid._families.noise_model import FAMILY_VARIANTS
from unbraid._fitting.compilation import CompiledModel
from unbraid._fitting.state import split_state
from unbraid._results.fit import FitResult

# Chance exceeds this z value about once in 100,000 tests, so a good fit gives no warning.
_MIN_Z = 4.3
_MAX_LOG_ODDS_SD = 10.0  # for one standard deviation of a share variable

# A mask of the groups, or of each group's curves or parameters; and the message for a group.
Finding = tuple[np.ndarray, Callable[[int], str]]


def describe_failure(compiled: CompiledModel, output: EngineOutput, group: int) -> str:
    row_count = output.row_count[group]
    if output.outcome[group] == constants.NO_FIT:
        return (
            "No parameters were found at which the curves are defined and near the points. "
            "Check the formulas and bounds."
        )
    if output.outcome[group] == constants.OUTSIDE_SUPPORT:
        name = FAMILY_VARIANTS[compiled.arrays.noise.base_family][0]
        return (
            f"family={name!r} needs every y to be {get_family(name).support_text}. "
            "Correct y, or choose another family."
        )
    if output.outcome[group] == constants.TOO_FEW_X:
        return (
            "There are too few distinct values of x to determine the curves. Add points at other x."
        )
    if output.outcome[group] == constants.ALL_CENSORED:
        return (
            "Every row is censored on the same side, so nothing bounds the curves. "
            "Check censored, which is 0 for a measured value."
        )
    if not row_count:
        return (
            "No point is usable: each lacks a value, or lies where no curve can. Check the columns."
        )
    arrays = compiled.arrays
    required = "these curves" if arrays.has_splines else f"{arrays.parameter_count} parameters"
    return (
        f"Too few points are usable: {row_count}, for {required}. "
        "Add points, or fit fewer or simpler curves."
    )


@np.errstate(all="ignore")
def build_warnings(
    compiled: CompiledModel, output: EngineOutput, row_counts: Integers, origins: Floats
) -> list[tuple[str, ...]]:
    """The warnings of each group, given how many rows it has."""
    messages: list[tuple[str, ...]] = [compiled.model.warnings] * len(row_counts)
    for flags, message in (
        *_check_input(compiled, output, row_counts, origins),
        *_check_curves(compiled, output),
        *_check_parameters(compiled, output),
        *_check_residuals(compiled, output),
    ):
        for group in dict.fromkeys(flags.nonzero()[0].tolist()):
            if output.outcome[group] == constants.FITTED:
                messages[group] += (message(group),)
    return messages


def check_share_variables(fit: FitResult) -> tuple[str, ...]:
    """The warning for share coefficients that the data do not determine, if there are any."""
    coefficients, undetermined = fit.compute_share_coefficients(), []
    for name in fit.model.share_variables if coefficients else ():
        spread = np.nanstd(fit.x[name])
        sd = np.array([coefficients[f"{curve.name}.{name}"].sd for curve in fit.curves[1:]])
        if not ((sd * spread > 0) & (sd * spread < _MAX_LOG_ODDS_SD)).all():
            undetermined.append(name)
    if not undetermined:
        return ()
    return (
        f"The data leave the effect of {', '.join(undetermined)} on the shares undetermined: a "
        "share variable is constant, is redundant, or separates the curves. "
        "Drop it, or use labels.",
    )


def find_unsupported_curves(compiled: CompiledModel, output: EngineOutput) -> np.ndarray:
    """(groups, curves): whether the criterion would be higher without that curve."""
    curve_count, nuisance_count = compiled.arrays.curve_count, output.nuisance_count[:, None]
    count = output.effective_parameter_counts[:, :-1] + np.maximum(nuisance_count // curve_count, 1)
    penalty = (
        count * np.minimum(output.parameter_penalty, np.log(output.total_weight + 1) / 2)[:, None]
    )
    return output.deletion_loss < penalty + EXTRA_COMPLEXITY_PENALTY * (
        nuisance_count > curve_count
    )


def is_degenerate(compiled: CompiledModel, output: EngineOutput) -> np.ndarray:
    return split_state(compiled.arrays, output.state).degenerate_count > 0


def _join_names(names: tuple[str, ...] | list[str], flags: np.ndarray) -> str:
    return ", ".join(name for name, flag in zip(names, flags, strict=True) if flag)


def _join_curve_names(compiled: CompiledModel, flags: np.ndarray) -> str:
    return _join_names([curve.name for curve in compiled.model.curves], flags)


def _check_input(
    compiled: CompiledModel, output: EngineOutput, row_counts: Integers, origins: Floats
) -> Iterator[Finding]:
    dropped, x = row_counts - output.row_count, compiled.model.variables[0]
    yield (
        dropped,
        lambda g: (
            f"Dropped {dropped[g]:,} of {row_counts[g]:,} rows: each has a missing or infinite "
            "value, has no weight, or lies outside the domain or x-range of every curve."
        ),
    )
    yield (
        origins,
        lambda g: (
            f"The parameters of {_join_curve_names(compiled, origins[g])} cannot be written at "
            f"{x} = 0, so they are given at the origin {output.origin[g]:.15g}: "
            f"subtract that from {x} in the formula."
        ),
    )


def _check_curves(compiled: CompiledModel, output: EngineOutput) -> Iterator[Finding]:
    arrays, counts = compiled.arrays, output.residual_statistics[:, :, COUNT]
    if arrays.curve_count > 1:
        is_unsupported = find_unsupported_curves(compiled, output)
        yield (
            is_unsupported,
            lambda g: (
                f"The data do not support {arrays.curve_count} separate curves: "
                f"they are explained about as well "
                f"without {_join_curve_names(compiled, is_unsupported[g]).replace(', ', ' or ')}. "
                "Fit fewer curves, or use k='auto'."
            ),
        )
        is_sparse = (
            counts[:, :-1] < output.effective_parameter_counts[:, :-1] + 1.5
        ) & ~is_unsupported
        yield (
            is_sparse,
            lambda g: (
                f"Too few points lie on {_join_curve_names(compiled, is_sparse[g])} to distinguish "
                "it from outliers. Fit fewer curves, or add points."
            ),
        )
    yield (
        is_degenerate(compiled, output),
        lambda g: (
            "A curve rests on so few points that they may line up by chance. "
            "Fit fewer curves, or use noise='shared' and outliers=False."
        ),
    )
    yield (
        output.second_mode_gap < SECOND_MODE_GAP,
        lambda g: (
            f"A rival solution with different curves fits almost as well "
            f"({output.second_mode_gap[g]:.2f} "
            "lower in log-likelihood). Bounds, labels or more points could decide between them."
        ),
    )
    yield (
        counts[:, -1] > 0.5 * output.total_weight,
        lambda g: (
            f"{counts[g, -1] / output.total_weight[g]:.0%} of the points are outliers, on no "
            "curve. A curve may be missing, or a formula wrong."
        ),
    )


def _check_parameters(compiled: CompiledModel, output: EngineOutput) -> Iterator[Finding]:
    for bit, message in (
        (
            constants.UNDETERMINED,
            "The data leave {} undetermined: very different values fit about as well. "
            "Fix or bound it, simplify the formula, or add points.",
        ),
        (
            constants.AT_BOUND,
            "The fit stopped at a bound of {}. The data may call for a wider one.",
        ),
        (
            constants.POORLY_SAMPLED,
            "The posterior of {} is too irregular to average accurately. "
            "Narrow the bounds, or use estimate='best'.",
        ),
    ):
        yield _name_parameters(compiled, output.parameter_flags & bit, message)


def _name_parameters(compiled: CompiledModel, flags: np.ndarray, message: str) -> Finding:
    def build_message(group: int) -> str:
        """A spline's coefficients go by the name of their curve."""
        model = compiled.model
        owners = {
            name: curve.name
            for curve, names in zip(model.curves, model.qualified_names, strict=True)
            for name in names.values()
            if curve.definition.is_smooth
        }
        flagged = (owners.get(name, name) for name in compress(compiled.free, flags[group]))
        return message.format(", ".join(dict.fromkeys(flagged)))

    return flags, build_message


def _check_residuals(compiled: CompiledModel, output: EngineOutput) -> Iterator[Finding]:
    arrays, statistics = compiled.arrays, output.residual_statistics[:, :-1].transpose(2, 0, 1)
    is_testable = statistics[STANDARDIZED_RSS] > NEGLIGIBLE_VARIANCE_RATIO * statistics[COUNT]
    sums, variances = statistics[[SERIAL_SUM, LAG_SUM]], statistics[[SERIAL_VARIANCE, LAG_VARIANCE]]
    has_pattern = is_testable & (sums > _MIN_Z * np.sqrt(variances)).any(axis=0)
    if arrays.curve_count == 1:  # Serial correlation cannot reach `_MIN_Z` in a few rows.
        has_pattern |= output.misfit_gain[:, None] > _MIN_Z**2 / 2
    yield (
        has_pattern,
        lambda g: (
            f"The residuals of {_join_curve_names(compiled, has_pattern[g])} run in a pattern, so "
            "the formula does not describe the points and the uncertainties are too small. "
            "Try another " + ("formula." if arrays.has_splines else "formula, or 'smooth'.")
        ),
    )
    if arrays.known_scale:
        yield _check_known_noise(statistics, output)
    family = split_state(arrays, output.state).family
    if not {constants.POISSON, constants.BINOMIAL}.isdisjoint(family.tolist()):
        yield _check_overdispersion(statistics, output, family)
    if len(arrays.known_weights):
        yield _check_known_shares(compiled, statistics[COUNT])
    if not arrays.allows_outliers:
        excess = (
            statistics[FOURTH_POWER_SUM] * statistics[COUNT] / statistics[STANDARDIZED_RSS] ** 2 - 3
        )
        is_gaussian = family[:, None] == constants.GAUSSIAN
        has_heavy_tails = is_gaussian & is_testable & (excess > 2 + 40 / np.sqrt(statistics[COUNT]))
        yield (
            has_heavy_tails,
            lambda g: (
                f"Some points lie far from {_join_curve_names(compiled, has_heavy_tails[g])}, and "
                "bias the fit. Drop outliers=False, or use family='student_t'."
            ),
        )


def _check_known_noise(statistics: Floats, output: EngineOutput) -> Finding:
    ratio, z = _compute_dispersion(statistics, output)
    return (
        (abs(z) > _MIN_Z) & (abs(ratio - 1) > 0.05),
        lambda g: (
            f"The residuals are {ratio[g]:.3g} times the known noise, so the noise or a formula is "
            "wrong, and with it the uncertainties. To estimate the noise, use noise='shared'."
        ),
    )


def _check_overdispersion(statistics: Floats, output: EngineOutput, family: Integers) -> Finding:
    """One count at a tiny mean inflates Pearson's statistic, so it must come from several rows."""
    ratio, z = _compute_dispersion(statistics, output)
    squares, fourth_powers = statistics[[STANDARDIZED_RSS, FOURTH_POWER_SUM]].sum(axis=2)
    is_spread = squares * (1 - ratio**-2) > 1.5 * np.sqrt(fourth_powers)
    remedies = {
        constants.POISSON: "Use family='negative_binomial', or add a curve.",
        constants.BINOMIAL: "Add a curve, or check the formula.",
    }
    has_fixed_variance = (family == constants.POISSON) | (family == constants.BINOMIAL)
    return (
        has_fixed_variance & is_spread & (z > 2 * _MIN_Z) & (ratio > 1.3),
        lambda g: (
            f"The counts are overdispersed: their residuals are {ratio[g]:.3g} times what the "
            f"family allows, so the uncertainties are too small. {remedies[family[g]]}"
        ),
    )


def _compute_dispersion(statistics: Floats, output: EngineOutput) -> tuple[Floats, Floats]:
    """The RMS standardized residual, and its z value by the cube root of chi-squared."""
    df = statistics[COUNT].sum(axis=1) - output.effective_parameter_counts[:, -1]
    ratio = np.sqrt(statistics[STANDARDIZED_RSS].sum(axis=1) / df)
    return ratio, (ratio ** (2 / 3) - 1 + 2 / (9 * df)) * np.sqrt(4.5 * df)


def _check_known_shares(compiled: CompiledModel, counts: Floats) -> Finding:
    observed = counts / counts.sum(axis=1, keepdims=True)
    loss = np.nansum(counts * np.log(observed / compiled.arrays.known_weights), axis=1)
    return (
        loss > _MIN_Z**2 / 2 + compiled.arrays.curve_count,
        lambda g: (
            f"The given shares fit far worse than the data's own, which are about "
            f"{', '.join(f'{share:.2f}' for share in observed[g])} "
            f"(by {loss[g]:.0f} in log-likelihood). "
            "Use shares='constant' to estimate them."
        ),
    )
