"""The engine's objective, gradient and information, against finite differences and numpy."""

from dataclasses import replace

import numpy as np
import pytest
from datasets import SyntheticDataset, fit_without_warnings, make_line
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from unbraid import Model
from unbraid._engine.optimize.em import run_em
from unbraid._engine.records.constants import EVALUATE
from unbraid._engine.records.workspace import Workspace
from unbraid._fitting.assembly import build_fit
from unbraid._fitting.compilation import compile_model
from unbraid._fitting.fit_input import FitInput
from unbraid._fitting.running import Settings, run_engine
from unbraid._fitting.state import split_state
from unbraid._jit.compilation import compile_to_object_code
from unbraid._jit.intrinsics import make_record_opener
from unbraid._jit.loading import load_object_code

NOISE_MODELS = [
    *({"noise": noise} for noise in (1.0, "shared", "separate", "proportional", "varying")),
    *(
        {"family": family, "noise": "separate"}
        for family in ("student_t", "skewed", "gamma", "lognormal")
    ),
    {"family": "poisson"},
    {"family": "negative_binomial", "noise": "shared"},
    *(
        {"random_effects": effects, "noise": "separate"}
        for effects in ("none", "intercept", "slope")
    ),
]
for_each_noise_model = pytest.mark.parametrize("options", NOISE_MODELS, ids=str)
for_each_share_model = pytest.mark.parametrize("shares", ["constant", "varying", "equal"])


class Problem:
    """Two overlapping lines, fitted under one nuisance model."""

    def __init__(self, options, shares):
        rng, subjects = np.random.default_rng(0), np.arange(600) // 3
        x = rng.uniform(0, 10, 600)
        mean = np.where(subjects % 2, 6 + x, 15 - 0.5 * x)
        y = rng.normal(mean + 0.7 * rng.normal(size=200)[subjects] * (0.6 + x / 10), 0.07 * mean)
        if options.get("family") in ("poisson", "negative_binomial"):
            y = rng.poisson(rng.gamma(30, mean / 3)).astype(float)
        self.data = FitInput(x[None], y)
        if "random_effects" in options:
            self.data = replace(self.data, subjects=subjects.astype(float), subject_values=subjects)
        has_outliers = options == {"noise": "shared"}
        self.data.y[::40] += 8 * has_outliers
        self.compiled = compile_model(
            Model(["line"] * 2, shares=shares, outliers=has_outliers, **options), self.data
        )
        self.work = self.compiled.allocate_workspace(600)
        self.output = run_engine(
            self.compiled, self.data, Settings(), include_row_outputs=True, work=self.work
        )
        self.optimum, self.free = (
            self.output.state[0],
            np.flatnonzero(np.diag(self.output.information)),
        )

    def evaluate(self, state):
        """Return the objective, its gradient, and the observed information."""
        output = run_engine(
            self.compiled, self.data, Settings(), task=EVALUATE, warm_start=state, work=self.work
        )
        information = self.work.system.information - self.work.optimizer.missing_information
        objective = split_state(self.compiled.arrays, output.state[0]).objective
        return (
            objective,
            self.work.system.gradient[self.free],
            information[np.ix_(self.free, self.free)],
        )

    def differentiate(self, state, item):
        steps = 1e-5 * np.eye(len(state))[self.free]
        return np.array(
            [
                (self.evaluate(state + s)[item] - self.evaluate(state - s)[item]) / 2e-5
                for s in steps
            ]
        )

    def perturb(self, seed, size):
        state = self.optimum.copy()
        state[self.free] += size * np.random.default_rng(seed).normal(size=len(self.free))
        return state


@for_each_noise_model
@for_each_share_model
def test_derivatives_match_finite_differences(options, shares):
    problem = Problem(options, shares)
    state, size = problem.perturb(0, 0.03), problem.compiled.arrays.parameter_count
    assert problem.evaluate(state)[1] == pytest.approx(
        problem.differentiate(state, 0), rel=1e-4, abs=1e-4
    )
    actual = problem.evaluate(problem.optimum)[2]
    expected = -problem.differentiate(problem.optimum, 1)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    error = abs(actual - expected) / scale
    assert error[size:, size:].max(initial=0) < 1e-3
    # Outside the fused loop, the curves' complete-data information is its expectation.
    is_fused = options.keys() <= {"noise"} and options["noise"] not in ("proportional", "varying")
    assert error[:size, :size].max() < (1e-3 if is_fused else 0.25)
    assert error.max() < (0.02 if is_fused else 0.25)


@for_each_noise_model
@for_each_share_model
def test_engine_matches_the_fitted_density(options, shares):
    problem = Problem(options, shares)
    data = problem.data
    fit = build_fit(problem.compiled, problem.output, data)
    row_options = {"subjects": data.subject_values} if data.subjects.size else {}
    assert fit.log_density(data.x[0], data.y, **row_options).sum() == pytest.approx(
        fit.log_likelihood
    )
    log_joint = fit.log_joint(data.x[0], data.y, **row_options)
    joint = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
    assert fit.probabilities == pytest.approx(
        joint[:, :2] / joint.sum(axis=1, keepdims=True), abs=1e-7
    )


def test_fused_loop_matches_the_general_program():
    """Censoring forces the general program, even if no row is censored."""
    dataset = SyntheticDataset(
        0, make_line(1, 0, (0, 8), 80, 0.6), make_line(-1, 7, (0, 8), 80, 0.3), outlier_count=10
    )
    options = {"noise": "separate", "outliers": True, "shares": "constant"}
    fused, general = dataset.fit(**options), dataset.fit(censored=np.zeros(170), **options)
    assert general.log_likelihood == pytest.approx(fused.log_likelihood, abs=1e-6)
    assert general.params == pytest.approx(fused.params, abs=1e-4)
    assert general.sd == pytest.approx(fused.sd, rel=0.01)


@pytest.fixture(scope="module")
def run_one_iteration():
    open_workspace = make_record_opener(Workspace)

    def iterate(address):
        run_em(open_workspace(address), 1, 0.0, -np.inf)

    return load_object_code(*compile_to_object_code(iterate))


@for_each_noise_model
@for_each_share_model
def test_em_never_lowers_the_objective(run_one_iteration, options, shares):
    problem = Problem(options, shares)
    state, objectives = problem.perturb(1, 0.2), []
    for _ in range(12):
        objectives.append(problem.evaluate(state)[0])
        run_one_iteration(problem.work.address)
        state[: problem.compiled.arrays.unknown_count] = problem.work.solution.theta
    assert np.diff(objectives).min() > -1e-8
    assert objectives[-1] > (objectives[0] + problem.evaluate(problem.optimum)[0]) / 2


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_bounded_least_squares_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 2, 30), rng.normal(size=30)
    low = rng.normal(size=4) - 0.5
    high = low + rng.uniform(0.1, 2, 4)
    bounds = {f"c{j}": (low[j], high[j]) for j in range(4)}
    fit = fit_without_warnings(x, y, "cubic", bounds=bounds, noise="shared", outliers=False)
    expected = lsq_linear(np.vander(x, 4, increasing=True), y, (low, high), "bvls", tol=1e-14).x
    assert list(fit.params.values()) == pytest.approx(expected, abs=1e-7)
