"""Subjects, random effects and share variables."""

import numpy as np
import pytest
from datasets import fit_groups_without_warnings, fit_without_warnings, for_each_seed
from scipy import special, stats


def draw_subjects(seed, subject_count=120, level_sd=0.0, slope_sd=0.0, slopes=(0.5, 0.8)):
    """Return x, y, the subjects and each row's class. Subjects have 2 to 8 shuffled rows."""
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(
        np.repeat(np.arange(subject_count), rng.integers(2, 9, subject_count))
    )
    x, classes = rng.uniform(0, 10, len(subjects)), subjects % len(slopes)
    levels, offsets = rng.normal(0, [[level_sd], [slope_sd]], (2, subject_count))[:, subjects]
    return (
        x,
        rng.normal(1 + levels + (np.array(slopes)[classes] + offsets) * x, 0.7),
        subjects,
        classes,
    )


@for_each_seed
def test_each_subject_has_one_curve(seed):
    x, y, subjects, classes = draw_subjects(seed)
    fit = fit_without_warnings(x, y, "line", k=2, subjects=subjects)
    assert len(set(zip(subjects, fit.labels, strict=True))) == 120
    assert np.mean(fit.labels == classes) > 0.95
    assert fit.mixing.random_effect_count == 0


@for_each_seed
@pytest.mark.parametrize(("level_sd", "slope_sd", "effect_count"), [(1.5, 0, 1), (1.5, 0.2, 2)])
def test_random_effects_are_chosen_and_estimated(seed, level_sd, slope_sd, effect_count):
    x, y, subjects, _ = draw_subjects(seed, 300, level_sd, slope_sd, (0.5, 2))
    fit = fit_without_warnings(x, y, "line", k=2, subjects=subjects)
    assert fit.mixing.random_effect_count == effect_count
    assert fit.shape_parameters["intercept_sd"] == pytest.approx(level_sd, rel=0.2)
    assert fit.shape_parameters.get("slope_sd", 0) == pytest.approx(slope_sd, rel=0.25)


def test_log_likelihood_is_that_of_multivariate_normal_subjects():
    x, y, subjects, _ = draw_subjects(0, 60, 1.5, 0.2, (0.5, 2))
    fit = fit_without_warnings(
        x,
        y,
        "line",
        k=2,
        subjects=subjects,
        random_effects="slope",
        noise="separate",
        outliers=False,
    )
    level, slope, correlation = (
        fit.shape_parameters[name] for name in ("intercept_sd", "slope_sd", "correlation")
    )
    covariance = np.outer([level, slope], [level, slope]) * [[1, correlation], [correlation, 1]]
    shares, total = fit.predict([5.0]).probabilities[0], 0.0
    for rows in (subjects == subject for subject in range(60)):
        design = np.column_stack([np.ones(rows.sum()), x[rows]])
        marginals = [
            design @ covariance @ design.T + curve.noise**2 * np.eye(len(design))
            for curve in fit.curves
        ]
        densities = [
            stats.multivariate_normal(c(x[rows]), m).logpdf(y[rows])
            for c, m in zip(fit.curves, marginals, strict=True)
        ]
        total += special.logsumexp(densities, b=shares)
    assert fit.log_likelihood == pytest.approx(total)


def test_single_curve_matches_a_linear_mixed_model():
    mixed = pytest.importorskip("statsmodels.regression.mixed_linear_model")
    x, y, subjects, _ = draw_subjects(0, 80, 1.5, 0.2, (0.5,))
    design = np.column_stack([np.ones(len(x)), x])
    expected = mixed.MixedLM(y, design, subjects, design).fit(reml=False)
    fit = fit_without_warnings(x, y, "a + b*x", subjects=subjects, outliers=False)
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-3)
    assert list(fit.sd.values()) == pytest.approx(expected.bse_fe, rel=0.02)


def test_large_data_keep_subjects_whole():
    x, y, subjects, classes = draw_subjects(0, 8000, 1.5, 0, (0.5, 1.5))
    fit = fit_without_warnings(x, y, "line", k=2, subjects=subjects)
    assert len(set(zip(subjects, fit.labels, strict=True))) == 8000
    assert np.mean(fit.labels == classes) > 0.97
    assert fit.log_density(x, y, subjects=subjects).sum() == pytest.approx(fit.log_likelihood)


def test_batch_matches_single_fits():
    x, y, subjects, _ = draw_subjects(0, 160, 1.0)
    groups = subjects // 80
    fits = fit_groups_without_warnings(x, y, groups, "line", k=2, subjects=subjects % 80)
    for group, log_likelihood in zip(fits.groups, fits.log_likelihood, strict=True):
        rows = groups == group
        assert fit_without_warnings(
            x[rows], y[rows], "line", k=2, subjects=subjects[rows]
        ).log_likelihood == pytest.approx(log_likelihood)


def test_share_coefficients_match_logistic_regression_when_curves_are_far_apart():
    discrete = pytest.importorskip("statsmodels.discrete.discrete_model")
    rng = np.random.default_rng(0)
    x, age = rng.uniform(0, 10, 500), rng.normal(50, 10, 500)
    is_upper = rng.random(500) < special.expit(0.1 * age - 5.5)
    fit = fit_without_warnings(
        {"x": x, "age": age}, rng.normal(x + 20 * is_upper), "line", k=2, share_variables=["age"]
    )
    expected = discrete.Logit(is_upper, np.column_stack([np.ones(500), age])).fit(disp=False)
    assert fit.mixing.share_coefficients[1] == pytest.approx(
        [expected.params[0], 0, expected.params[1]], rel=1e-3
    )
    assert fit.mixing.share_sd[1, [0, 2]] == pytest.approx(expected.bse, rel=1e-3)
