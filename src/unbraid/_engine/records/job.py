"""The input and output of one call to the engine."""

import math
from dataclasses import dataclass

from unbraid._core.levels import INTERVAL_Z_VALUES
from unbraid._engine.records.constants import STATE_FIELD_COUNT, STATISTIC_COUNT
from unbraid._engine.records.model import ModelArrays
from unbraid._engine.records.workspace import Workspace
from unbraid._jit.records import (
    Array3D,
    IntMatrix,
    IntVector,
    Matrix,
    Record,
    Vector,
    allocate_record,
)

FIRST_POLL_COST = 2**22  # a few milliseconds
_DRAW_COUNT = 256
_GROUP_FIELDS = (
    *("outcome", "row_count", "total_weight", "log_likelihood", "nuisance_count", "origin"),
    *("parameter_penalty", "lack_of_fit", "second_mode_gap", "misfit_gain"),
    *("outlier_density", "typical_error"),
    *("min_scale", "y_size"),
)


@dataclass(eq=False)
class Batch(Record):
    """Groups of rows, one after another. An option that was not given is empty."""

    starts: IntVector
    x: Matrix  # (V, rows)
    y: Vector
    y_error: Vector
    weights: Vector
    labels: Vector
    trials: Vector
    censored: Vector
    x_error: Vector
    subjects: Vector


@dataclass(eq=False)
class EngineOutput(Record):
    """One entry for each group, up to `labels`."""

    outcome: IntVector
    row_count: IntVector  # of usable rows
    total_weight: Vector
    state: Matrix
    log_likelihood: Vector
    nuisance_count: IntVector
    parameter_penalty: Vector  # what the criterion subtracts for one parameter
    estimate: Matrix
    sd: Matrix
    limits: Array3D  # (groups, P, low and high by INTERVAL_Z_VALUES)
    covariance_factor: Array3D
    parameter_flags: IntMatrix
    residual_statistics: Array3D
    effective_parameter_counts: Matrix  # (groups, K + 1): of each curve, and of all
    degrees_of_freedom: Matrix
    deletion_loss: Matrix  # (groups, K): log-likelihood lost without the curve; inf if not computed
    lack_of_fit: Vector  # above 1 if the residuals suggest that some curve is wrong or missing
    misfit_gain: Vector  # in the criterion, of a noise model that would absorb a lack of fit
    second_mode_gap: Vector  # in the criterion, to the best clearly different solution
    origin: Vector
    x_limits: Array3D
    outlier_density: Vector
    typical_error: Vector
    min_scale: Vector
    y_size: Vector
    labels: IntVector
    probability: Vector
    probabilities: Matrix  # (rows, K), or empty
    # The observed information of theta, 0 for entries that are not fitted; or empty.
    information: Matrix
    draws: Matrix  # (P, any) of equal weight for the last group, NaN if there are none


@dataclass(eq=False)
class EngineJob(Record):
    work: Workspace
    batch: Batch
    output: EngineOutput
    task: int
    seed: int
    search_budget_factor: float  # multiplies the maximum stall count
    is_warm_start: bool  # start from the state in the row WARM_START
    disabled_features: int
    orders_by_share: bool  # order exchangeable curves by decreasing count, and not by position
    frequency_hint: float  # an angular frequency to try beside those of the periodogram, or 0
    # A C function that returns the cost after which to call it again, or 0 to abort the job.
    poll_address: int


def allocate_output(
    model: ModelArrays, group_count: int, row_count: int, include_row_outputs: bool
) -> EngineOutput:
    """``include_row_outputs`` adds each row's probabilities, and posterior draws."""
    curve_count, size = model.curve_count, model.parameter_count
    is_whole_fit = include_row_outputs and group_count == 1
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_GROUP_FIELDS, (group_count,))
    shapes |= {
        "state": (group_count, model.unknown_count + STATE_FIELD_COUNT),
        "estimate": (group_count, size),
        "sd": (group_count, size),
        "limits": (group_count, size, 2 * len(INTERVAL_Z_VALUES)),
        "covariance_factor": (group_count, size, size),
        "parameter_flags": (group_count, size),
        "residual_statistics": (group_count, curve_count + 1, STATISTIC_COUNT),
        "degrees_of_freedom": (group_count, curve_count),
        "effective_parameter_counts": (group_count, curve_count + 1),
        "deletion_loss": (group_count, curve_count),
        "x_limits": (group_count, model.variable_count, 2),
        "labels": (row_count,),
        "probability": (row_count,),
        "probabilities": (row_count * include_row_outputs, curve_count),
        "information": (model.unknown_count * is_whole_fit,) * 2,
        "draws": (size * (is_whole_fit and model.uses_posterior_mean), _DRAW_COUNT),
    }
    output = allocate_record(EngineOutput, shapes)
    output.draws.fill(math.nan)
    return output
