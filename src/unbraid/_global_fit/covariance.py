"""The covariance of a global fit, with small-sample corrections.

A group's covariance is that at fixed shared entries, plus B' C B, where B is its sensitivity and C
the inverse of the summed Schur complements.
"""

from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats
from unbraid._engine.records.constants import AT_BOUND, COUNT, UNDETERMINED
from unbraid._families.noise_model import KNOWN
from unbraid._fitting.state import split_state
from unbraid._global_fit.newton import NEGLIGIBLE_EIGENVALUE, decompose_information
from unbraid._global_fit.problem import Problem, Profile, Sharing

_NEGLIGIBLE_DRIFT = 1e-6  # in conditional standard errors


class Covariance(NamedTuple):
    """Arrays are (groups, parameters), unless noted."""

    factor: Floats  # (groups, parameters, parameters)
    sd: Floats
    flags: np.ndarray
    degrees_of_freedom: Floats
    dispersion: Floats  # the corrected variance over the maximum-likelihood one
    variance_factors: Floats  # (groups,): that ratio for the noise
    curve_degrees_of_freedom: Floats  # (groups, curves)
    # (groups, parameters, S + parameters): the covariance with the shared entries and with the
    # parameters, over the parameter's variance. Neither is corrected.
    regression: Floats


@np.errstate(all="ignore")
def compute_covariance(problem: Problem, sharing: Sharing, profile: Profile) -> Covariance:
    arrays, output, shared = problem.compiled.arrays, profile.output, problem.parameter_indices
    sensitivity = profile.sensitivity[..., : arrays.parameter_count].swapaxes(1, 2)
    diagonal, conditional = profile.diagonal.sum(axis=0), output.covariance_factor
    root, null_space = _invert_information(profile.information.sum(axis=0), diagonal)
    projected = root.T @ profile.information @ root
    df, dispersion = _find_degrees_of_freedom(problem, sharing, profile, projected)
    corrected_root, shared_df = _correct_shared_root(
        problem, sharing, profile, root, df, dispersion
    )

    parts = conditional * np.sqrt(dispersion)[:, None, None], sensitivity @ corrected_root
    factor = np.nan_to_num(np.concatenate(parts, axis=2), posinf=0, neginf=0)
    sd = np.hypot.reduce(factor, axis=2)
    flags = output.parameter_flags.copy()
    flags[:, shared] &= AT_BOUND
    flags[_find_undetermined(problem, profile, null_space, dispersion)] |= UNDETERMINED

    # Satterthwaite's degrees of freedom, for the sum of the local and the shared variance.
    fraction = np.nan_to_num((parts[1] ** 2).sum(axis=2) / sd**2)
    curve_df = 1 / (1 / output.degrees_of_freedom + 1 / df[:, None])
    local_df = np.full(sd.shape, np.inf)
    for k, curve in enumerate(problem.compiled.curves):
        local_df[:, list(curve.parameter_indices.values())] = curve_df[:, k, None]
    inverse_df = (1 - fraction) ** 2 / local_df + fraction**2 / shared_df
    if sharing.noise is not None:  # Both variances rest on the same estimate of the scale.
        inverse_df = (1 - fraction) / local_df + fraction / shared_df

    uncorrected = np.concatenate([conditional, sensitivity @ root], axis=2)
    variance = (uncorrected**2).sum(axis=2)
    products = sensitivity @ root @ root.T, uncorrected @ uncorrected.swapaxes(1, 2)
    return Covariance(
        factor=np.linalg.qr(factor.swapaxes(1, 2), mode="r").swapaxes(1, 2).copy(),
        sd=np.where(flags & UNDETERMINED, np.inf, sd),
        flags=flags,
        degrees_of_freedom=1 / inverse_df,
        dispersion=sd**2 / variance,
        variance_factors=dispersion,
        curve_degrees_of_freedom=curve_df,
        regression=np.nan_to_num(np.concatenate(products, axis=2) / variance[..., None]),
    )


def _invert_information(information: Floats, diagonal: Floats) -> tuple[Floats, Floats]:
    """Return a factor of the inverse, and the directions that have no information."""
    eigenvalues, vectors = decompose_information(information, diagonal)
    is_determined = eigenvalues > NEGLIGIBLE_EIGENVALUE
    root = vectors * np.where(is_determined, eigenvalues, np.inf) ** -0.5
    return root, vectors[:, ~is_determined]


def _find_undetermined(
    problem: Problem, profile: Profile, null_space: Floats, dispersion: Floats
) -> np.ndarray:
    """(groups, parameters): those that move along ``null_space``, or whose noise is unknown."""
    diagonal, size = profile.diagonal.sum(axis=0), problem.compiled.arrays.parameter_count
    drift = abs(null_space.T @ profile.sensitivity[..., :size]).sum(axis=1)
    conditional_sd = np.hypot.reduce(profile.output.covariance_factor, axis=2)
    mask = (drift > _NEGLIGIBLE_DRIFT * conditional_sd) | np.isinf(dispersion)[:, None]
    is_null = (np.sqrt(diagonal) * abs(null_space).sum(axis=1) > _NEGLIGIBLE_DRIFT) | (
        diagonal == 0
    )
    is_null |= np.isinf(dispersion[profile.is_fitted]).all()
    mask[:, problem.parameter_indices] = is_null[: len(problem.names)]
    return mask


def _find_degrees_of_freedom(
    problem: Problem, sharing: Sharing, profile: Profile, projected: Floats
) -> tuple[Floats, Floats]:
    """Return those of each group's scale, and its unbiased variance over the fitted one."""
    arrays, output, is_fitted = problem.compiled.arrays, profile.output, profile.is_fitted
    state = split_state(arrays, output.state)
    count = output.residual_statistics[:, :-1, COUNT].sum(axis=1) * is_fitted
    lost = len(problem.local_indices) * is_fitted.astype(float)
    if sharing.noise is None:
        lost += np.trace(projected, axis1=1, axis2=2).clip(0)  # the group's leverage
    else:
        count[:], lost[:] = count.sum(), lost.sum() + len(problem.names)
    df = np.where(state.variance_model == KNOWN, np.inf, np.maximum(count - lost, 1e-3))
    df[~is_fitted] = df[is_fitted].max(initial=1)
    dispersion = np.where(np.isinf(df) | ~is_fitted, 1, np.where(df > 0.5, count / df, np.inf))
    has_effects = arrays.noise.random_effect_counts[state.family] > 0
    for group in np.flatnonzero(has_effects & is_fitted):
        # The variance of the offsets rests on the group's subjects, less one for each curve.
        subjects = problem.data.subjects[problem.starts[group] : problem.starts[group + 1]]
        subject_count = len(np.unique(subjects))
        df[group] = max(subject_count - arrays.curve_count, 1)
        dispersion[group] = subject_count / df[group]
    return df, dispersion


def _correct_shared_root(
    problem: Problem,
    sharing: Sharing,
    profile: Profile,
    root: Floats,
    df: Floats,
    dispersion: Floats,
) -> tuple[Floats, float]:
    """Return the corrected factor of the shared entries' covariance, and its degrees of freedom."""
    information = profile.information / dispersion[:, None, None]
    corrected = _invert_information(information.sum(axis=0), profile.diagonal.sum(axis=0))[0]
    if sharing.noise is not None and np.ptp(dispersion[profile.is_fitted]) == 0:
        return corrected, float(df[profile.is_fitted].min())
    weights = np.trace(root.T @ profile.information @ root, axis1=1, axis2=2).clip(0)
    weights /= weights.sum() or 1
    # Meier's correction: the estimate is a mean whose weights are themselves estimated.
    inflation = 1 + 4 * (weights * (1 - weights) / np.maximum(df - 2, 1)).sum()
    return corrected * np.sqrt(inflation), float(1 / (weights**2 / df).sum())
