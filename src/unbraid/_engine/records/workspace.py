"""The per-thread workspace, as one record for each job.

K is the number of curves, P of free parameters and V of variables. Component K is the outlier
distribution. A `SimdArray` has an entry for each data row, followed by space for a subsample.
"""

from dataclasses import dataclass

from unbraid._engine.records.model import ModelArrays
from unbraid._engine.records.search import Search
from unbraid._engine.records.uncertainty import Posterior, Uncertainty
from unbraid._jit.records import (
    IntMatrix,
    IntVector,
    Matrix,
    Record,
    SimdArray,
    SimdArray3D,
    SimdMatrix,
    Vector,
)


@dataclass(eq=False)
class DataScales(Record):
    """The scales of a data set. Its shards share one instance."""

    x_limits: Matrix  # (V, 2)
    origin: float = 0.0
    x_step: float = 0.0  # the minimum positive difference between values of x
    y_span: float = 0.0
    y_size: float = 0.0
    y_gap: float = 0.0  # the typical difference in y between neighbours in x
    y_step: float = 0.0  # the step to which y was rounded, or 0
    typical_error: float = 1.0  # the geometric mean of y_error
    y_typical: float = 0.0  # the geometric mean of the nonzero |y|
    has_point_mass: bool = False  # one value of y repeats, although y is not rounded
    point_mass: float = 0.0  # that value
    support: int = 0  # bits of `Support`


@dataclass(eq=False)
class Data(Record):
    """One group's usable rows, sorted by x and padded with rows of weight 0."""

    order: IntVector  # each row's index in the batch
    buckets: IntMatrix  # for the sort
    x: SimdArray
    y: SimdArray
    weight: SimdArray
    # typical_error / y_error. During initialization it includes a variance-stabilizing factor.
    relative_inverse_error: SimdArray
    log_inverse_error: SimdArray  # without that factor
    trials: SimdArray
    censored: SimdArray
    x_error: SimdArray
    # A unit is what is assigned to a component: a subject if there are subjects, else a row.
    unit_index: IntVector
    unit_fraction: SimdArray  # 1 over the total weight of the row's subject
    assignment_fraction: SimdArray  # the same, or 1 without subjects; 0 in a labelled unit
    weight_design: SimdMatrix  # the unit means of `design_matrix`
    variables: SimdMatrix  # (V)
    design_matrix: SimdMatrix  # 1, the variables scaled to [-1, 1], and their squares
    covariate_density: SimdMatrix  # (K + 1): p(x | component)
    log_density_offset: SimdMatrix  # (K + 1): the constant part of the log density
    support_range: IntMatrix  # (K + 1, 2): the rows that the component can be assigned
    row_count: int = 0
    padded_count: int = 0
    total_weight: float = 0.0
    unit_count: int = 0  # of subjects
    total_assignment: float = 0.0  # the weighted number of units without a label
    duplication: float = 1.0  # `total_weight` over the effective number of distinct rows
    stabilizing_power: float = 0.0
    has_labels: bool = False
    penalty_fraction: float = 1.0  # a shard's fraction of the penalties
    log_outlier_density: float = 0.0


@dataclass(eq=False)
class Solution(Record):
    """The current parameters and nuisance model."""

    theta: Vector
    is_fixed: IntVector  # entries of theta that no step may change
    active_range: IntMatrix  # (K + 1, 2): the support, a subsample, or empty if inactive
    states: Matrix  # saved solutions
    log_sinkhorn_scale: Vector  # (K + 1)
    family: int = 0
    variance_model: int = 0
    program: int = 0  # follows from those two, except during initialization
    weight_degree: int = 0
    has_outliers: bool = False
    is_robust_phase: bool = False  # the outlier component acts as a heavy tail and cannot empty
    min_log_scale: float = 0.0  # the temperature during annealing
    objective: float = 0.0  # the log-likelihood minus `penalty`
    penalty: float = 0.0
    criterion: float = 0.0  # the objective minus the complexity penalty
    degenerate_count: int = 0


@dataclass(eq=False)
class Evaluation(Record):
    """Values for each row under the current solution."""

    registers: SimdArray3D  # (K): the rows of each curve's tape
    scalars: SimdArray3D  # (K): the scalars of each curve's tape
    noise_registers: SimdArray3D  # (K): the rows of each curve's noise program
    noise_scalars: SimdArray3D
    prepared_program: IntVector  # (K): the program whose static rows are in those registers
    has_scores: IntVector  # (K): whether the program's M-step rows follow its last E-step rows
    is_linearized: IntVector  # (K): whether the curve's registers hold a working response
    x_offset: (
        SimdMatrix  # (K): with x_error, the change of the curve from the true x to the given x
    )
    effective_counts: Vector  # (K + 1): each block's effective number of parameters
    unit_sums: SimdMatrix
    inverse_scale: SimdMatrix  # (K + 1): 1 over the standard deviation
    mixing_weights: SimdMatrix  # (K + 1)
    weighted_responsibility: SimdMatrix  # (K + 1): row weight times responsibility
    working_weight: SimdMatrix  # (K + 1): the least-squares weight
    log_mixture_density: SimdArray  # each row's part of its unit's
    row_normalizer: SimdArray
    residual_statistics: Matrix  # (K + 1, STATISTIC_COUNT)
    responsibility: SimdArray  # of the curve last passed to `compute_moments`
    weighted_residual: SimdArray  # its responsibility times the standardized residual
    scratch: SimdMatrix  # never holds a value between kernels


@dataclass(eq=False)
class LinearSystem(Record):
    """A symmetric system with bounds, over the entries of theta listed in `indices`."""

    indices: IntVector
    gradient: Vector
    information: Matrix
    ldl_factor: Matrix
    inverse_pivots: Vector  # 0 for a direction without information
    step: Vector
    direction: Vector
    step_bounds: Matrix  # the lowest and highest step of each unknown
    active_set: IntVector  # -1 or 1 for an unknown at a bound, 2 for a fixed one
    products: Vector
    gram_matrix: Matrix
    min_relative_pivot: float = 0.0  # of the last factorization


@dataclass(eq=False)
class Optimizer(Record):
    """The state of Levenberg-Marquardt and Newton iterations."""

    damping: Vector  # (K + 1)
    identity: Matrix
    basis: Matrix  # (P, P): the directions in which the curves' information is expressed
    column_norms: Vector
    missing_information: Matrix
    row_scores: SimdMatrix
    score_ranges: IntMatrix  # (K + 1, 2): each component's rows of `row_scores`
    score_indices: IntVector  # each score's index in theta
    row_curvature: SimdArray  # per-row terms of a regression on the design matrix
    row_gradient: SimdArray
    is_orthogonalized: bool = False


@dataclass(eq=False)
class RandomStream(Record):
    state: int = 1


@dataclass(eq=False)
class Workspace(Record):
    model: ModelArrays
    scales: DataScales
    data: Data
    solution: Solution
    evaluation: Evaluation
    system: LinearSystem
    optimizer: Optimizer
    search: Search
    uncertainty: Uncertainty
    posterior: Posterior
    random: RandomStream
    shared_systems_address: int = 0  # for the task `RESUME`
