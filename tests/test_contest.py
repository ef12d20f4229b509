"""The contest, from training groups to a score."""

from dataclasses import replace

import numpy as np
import pytest
from datasets import fit_groups_without_warnings, fit_without_warnings

import unbraid
from unbraid import Curve, Model
from unbraid._fitting.ablation import disable_search_feature
from unbraid._simulation.contest import CONTEST
from unbraid._simulation.parameters import evaluate_model_curve


def compute_rmse(fits, simulation):
    return np.sqrt(np.mean((fits.estimates - simulation.truth.values) ** 2))


def recovers_all_curves(fit, simulation, group):
    true_params = dict(zip(CONTEST.names, simulation.truth.values[group], strict=True))
    for k in range(4):
        x = simulation.x[(simulation.groups == group) & (simulation.labels == k)]
        values = evaluate_model_curve(CONTEST, k, {"x": x}, true_params)
        if not any(np.mean((curve(x) - values) ** 2) < 0.12**2 for curve in fit.curves):
            return False
    return len(fit.curves) == 4


@pytest.mark.parametrize(
    ("row_count", "noise", "max_ratio"), [(400, 0.12, 1.12), (60, 0.12, 1.25), (400, 0.5, 1.3)]
)
def test_learned_model_rmse_is_close_to_rmse_with_known_labels(row_count, noise, max_ratio):
    true_model = replace(CONTEST, noise=noise)
    training = unbraid.simulate(true_model, 400, row_count, seed=1)
    simulation = unbraid.simulate(true_model, 200, row_count, seed=2)
    learned = unbraid.learn(training.x, training.y, training.groups, training.truth, true_model)
    rows = simulation.x, simulation.y, simulation.groups
    fits = fit_groups_without_warnings(*rows, learned)
    assert compute_rmse(fits, simulation) < max_ratio * compute_rmse(
        fit_groups_without_warnings(*rows, true_model, labels=simulation.labels), simulation
    )
    assert compute_rmse(fits, simulation) < compute_rmse(
        fit_groups_without_warnings(*rows, learned, estimate="best"), simulation
    )
    covered = (fits.low <= simulation.truth.values) & (simulation.truth.values <= fits.high)
    assert covered.mean() == pytest.approx(0.95, abs=0.02)


def test_every_group_is_recovered_and_annealing_can_be_disabled():
    simulation = unbraid.simulate(CONTEST, 500, seed=3)
    fits = fit_groups_without_warnings(simulation.x, simulation.y, simulation.groups, CONTEST)
    assert (abs(fits.estimates - simulation.truth.values) < 7 * fits.sd).all()
    assert sum(map(bool, fits.warnings)) <= 2
    with disable_search_feature("annealing"):
        ablated = fit_groups_without_warnings(
            simulation.x, simulation.y, simulation.groups, CONTEST
        )
    assert 0 < np.median(abs(ablated.estimates - fits.estimates)) < 1e-3


@pytest.mark.parametrize(
    ("curves", "group_count", "min_count"),
    [(["exp", "log", "sine", "line"], 100, 98), (None, 10, 9)],
)
def test_curves_are_recovered_without_training_set(curves, group_count, min_count):
    simulation = unbraid.simulate(CONTEST, group_count, seed=4)
    fits = [
        fit_without_warnings(
            simulation.x[simulation.groups == g], simulation.y[simulation.groups == g], curves
        )
        for g in range(group_count)
    ]
    assert (
        sum(recovers_all_curves(fit, simulation, group) for group, fit in enumerate(fits))
        >= min_count
    )


def test_flexible_curves_are_not_exchanged_at_crossings():
    curves = [
        Curve(
            "logistic",
            "",
            (0, 10),
            {"height": (2, 5), "rate": (1, 3), "midpoint": (2, 6), "offset": (-2, 0)},
        ),
        Curve(
            "peak",
            "",
            (0, 10),
            {"height": (2, 5), "center": (3, 7), "width": (0.5, 2), "offset": (-1, 1)},
        ),
        Curve("m*x**n/(o**n + x**n)", "", (0.2, 10), {"m": (2, 6), "n": (1, 3), "o": (1, 5)}),
    ]
    model = Model(curves, noise=0.12, shares=[0.5, 0.3, 0.2], estimate="mean")
    simulation = unbraid.simulate(model, 300, seed=5)
    fits = fit_groups_without_warnings(simulation.x, simulation.y, simulation.groups, model)
    assert (abs(fits.estimates - simulation.truth.values) < 7 * fits.sd).all()
