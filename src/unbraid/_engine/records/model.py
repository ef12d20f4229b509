"""The model as arrays."""

from dataclasses import dataclass

from unbraid._engine.records.noise import NoiseTables
from unbraid._jit.records import IntMatrix, IntVector, Matrix, Record, Vector


@dataclass(eq=False)
class ModelArrays(Record):
    """Parameter block k < K is curve k, and block K is all the curves together."""

    curve_count: int
    parameter_count: int
    variable_count: int
    term_count: int
    unknown_count: int  # the length of theta
    instructions: IntMatrix
    section_starts: IntMatrix  # (K, 7) indices into `instructions`
    parameter_indices: IntMatrix  # (K + 1, any): into theta, in the order of the block's Jacobian
    block_sizes: IntVector  # (K + 1)
    solvable_counts: IntVector  # (K + 1): the leading parameters that are solved for exactly
    linear_counts: IntVector  # (K + 1): the leading ones of those that are linear
    has_ties: bool
    is_shift_invariant: IntVector  # (K): whether the curve is fitted in x - origin
    is_smooth: IntVector  # (K): whether it is a spline, in x scaled to [0, 1]
    exchangeable_class: IntVector  # (K): the first curve that is exchangeable with this one
    # Rows of index pairs, ended by -1, that can swap values. Each row's first pair is ordered.
    term_permutations: IntMatrix
    x_ranges: Matrix  # (K, 2)
    known_weights: Vector  # (K), or empty
    known_scale: float  # 1 where y_error gives it, and 0 if the scale is not known
    noise: NoiseTables
    has_subjects: bool
    has_x_error: bool
    is_weight_term: IntVector  # (T): whether the mixing weights may depend on the term
    weight_slope_precision: float  # of the Gaussian prior on those coefficients
    min_weight_degree: int
    max_weight_degree: int
    requires_outliers: bool
    allows_outliers: bool
    uses_posterior_mean: bool
    margin: float
    has_ridge: bool
    has_splines: bool
    # One entry for each parameter, from here on. `Role` describes the first eight.
    role: IntVector
    variable: IntVector
    slope_parameter: IntVector
    amplitude_parameter: IntVector
    factor: Vector
    power: Vector
    argument_coefficient: Vector
    magnitude: Matrix
    is_tied: IntVector
    affects_derivative: IntMatrix  # (P, P): whether the derivative in the second has the first
    has_sign_symmetry: IntVector  # whether the same curve might be written with the other sign
    depends_on_origin: IntVector
    nominal_bounds: Matrix  # (P, 2): as given
    extended_bounds: Matrix  # (P, 2): with the margin
    start_values: Vector  # NaN where there is none
    # The penalty is the sum of ridge times (the parameter minus its partner, if it has one)².
    ridge: Vector
    penalty_partner: IntVector
