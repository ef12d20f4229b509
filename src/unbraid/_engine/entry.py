"""The engine's entry point, and the stages of a fit."""

import math

from unbraid._engine.inference.competing_modes import (
    compute_deletion_losses,
    compute_second_mode_gap,
)
from unbraid._engine.inference.covariance import find_covariance
from unbraid._engine.inference.intervals import compute_profile_limits
from unbraid._engine.inference.posterior import (
    compute_posterior_means,
    compute_truncated_gaussian_means,
)
from unbraid._engine.likelihood.loading import check_size, load_group
from unbraid._engine.likelihood.residuals import MAX_SQUARE, compute_weighted_rss
from unbraid._engine.optimize.convergence import converge_solution
from unbraid._engine.optimize.em import restore_and_evaluate
from unbraid._engine.optimize.newton import (
    add_all_unknowns,
    compute_score_and_information,
    take_newton_step,
)
from unbraid._engine.output import write_covariance, write_solution
from unbraid._engine.records.constants import (
    BEST,
    COUNT,
    EVALUATE,
    FIT,
    FIT_WITHOUT_INTERVALS,
    FITTED,
    MIN_COMPONENT_COUNT,
    NO_FIT,
    OUTSIDE_SUPPORT,
    RESUME,
    STEP,
    WARM_START,
)
from unbraid._engine.records.job import FIRST_POLL_COST, EngineJob, EngineOutput
from unbraid._engine.records.random import seed_stream
from unbraid._engine.records.state import load_state, save_state, set_component_active
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.resume import resume_group
from unbraid._engine.search.canonical import make_canonical, order_curves, wrap_phases
from unbraid._engine.search.loop import run_search
from unbraid._engine.search.weak_signal import flag_chance_terms
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length, make_record_opener

_open_job = make_record_opener(EngineJob)


def enter_engine(job_address: int) -> None:
    _run_task(_open_job(job_address))


@kernel
def _run_task(job: EngineJob) -> None:
    work, output = job.work, job.output
    work.search.poll_address, work.search.cost_until_poll = job.poll_address, FIRST_POLL_COST
    if job.task == STEP:
        _step_from_shard_sums(work, output)
        return
    for group in range(length(job.batch.starts) - 1):
        _reset_workspace(work, job)
        load_group(work, job.batch, output, group, job.task != EVALUATE)
        output.row_count[group] = work.data.row_count
        output.total_weight[group] = work.data.total_weight
        if job.task == EVALUATE:
            _evaluate_shard(work, output, group)
        elif job.task == RESUME:
            resume_group(work, output, group)
        else:
            output.outcome[group] = check_size(work)
            noise = work.model.noise
            is_supported = (
                not noise.requirements[noise.base_family, noise.base_variance_model]
                & ~work.scales.support
            )
            if output.outcome[group] == FITTED and not is_supported:
                output.outcome[group] = OUTSIDE_SUPPORT
            if output.outcome[group] == FITTED:
                _fit_group(job, group)


@kernel
def _reset_workspace(work: Workspace, job: EngineJob) -> None:
    """No state of the previous group may affect this one."""
    seed_stream(work.random, job.seed)
    work.search.disabled_features, work.search.cost = job.disabled_features, 0
    work.search.orders_by_share = job.orders_by_share
    work.search.frequency_hint = job.frequency_hint
    work.solution.degenerate_count = 0
    work.solution.is_robust_phase, work.solution.min_log_scale = False, -math.inf
    for index in range(work.model.unknown_count):
        work.solution.theta[index], work.solution.is_fixed[index] = 0.0, 0
    for block in range(work.model.curve_count + 1):
        work.optimizer.damping[block] = 0.0


@kernel
def _fit_group(job: EngineJob, group: int) -> None:
    work, output = job.work, job.output
    work.search.misfit_criterion = -math.inf
    run_search(work, job.search_budget_factor, job.is_warm_start)
    if not work.solution.objective > -1e150 or _is_invalid_fit(work):
        output.outcome[group] = NO_FIT
        return
    make_canonical(work)
    if job.task >= FIT_WITHOUT_INTERVALS:
        converge_solution(work)
        if job.orders_by_share:
            order_curves(work)
    wrap_phases(work)
    write_solution(work, output, group)
    output.lack_of_fit[group] = max(output.lack_of_fit[group], 2.0 * work.search.has_suspect_term)
    compute_score_and_information(work)
    unknown_count = add_all_unknowns(work)
    find_covariance(work, unknown_count)
    write_covariance(work, output, group, unknown_count)
    if job.task == FIT:
        _find_intervals(work, output, group)
    if job.task >= FIT_WITHOUT_INTERVALS:
        if not work.model.uses_posterior_mean:
            flag_chance_terms(work, output.parameter_flags[group])
        output.misfit_gain[group] = work.search.misfit_criterion - work.search.best_criterion
        output.second_mode_gap[group] = compute_second_mode_gap(work)
        load_state(work, BEST)
        compute_deletion_losses(
            work, output.residual_statistics[group], output.deletion_loss[group]
        )


@kernel
def _is_invalid_fit(work: Workspace) -> bool:
    """Whether no row is assigned to a curve, or some row to a curve that is undefined there."""
    undefined = False
    for k in range(work.model.curve_count):
        undefined |= (
            compute_weighted_rss(work, k, work.data.design_matrix[0])
            >= MAX_SQUARE * MIN_COMPONENT_COUNT
        )
    return (
        undefined
        or work.evaluation.residual_statistics[work.model.curve_count, COUNT]
        > (1 - 1e-9) * work.data.total_weight
    )


@kernel
def _find_intervals(work: Workspace, output: EngineOutput, group: int) -> None:
    if work.model.uses_posterior_mean:
        compute_posterior_means(work, output, group)
    else:
        compute_profile_limits(work, output.limits[group])
        for index in range(work.model.parameter_count):
            output.sd[group, index] = work.uncertainty.sd[index]
            output.parameter_flags[group, index] = work.uncertainty.parameter_flags[index]


@kernel
def _evaluate_shard(work: Workspace, output: EngineOutput, group: int) -> None:
    """Compute the sums over one shard of a large data set, at the state `WARM_START`."""
    if work.data.row_count:
        restore_and_evaluate(work, WARM_START)
        write_solution(work, output, group)
        compute_score_and_information(work)


@kernel
def _step_from_shard_sums(work: Workspace, output: EngineOutput) -> None:
    """From the sums over all shards, compute the covariance at `WARM_START` and a Newton step.

    The state `BEST` receives the new solution, with the predicted gain as its objective.
    """
    load_state(work, WARM_START)
    for k in range(work.model.curve_count):
        set_component_active(work, k, True)
    count = add_all_unknowns(work)
    find_covariance(work, count)
    write_covariance(work, output, 0, count)
    work.solution.objective = take_newton_step(work, count)
    save_state(work, BEST)
    if work.model.uses_posterior_mean:
        load_state(work, WARM_START)
        compute_truncated_gaussian_means(work, output)
