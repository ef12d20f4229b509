"""The noise models that a fit may use, and their programs."""

from dataclasses import dataclass

from unbraid._jit.records import Array3D, IntMatrix, IntVector, Matrix, Record


@dataclass(eq=False)
class NoiseTables(Record):
    # By family and variance model.
    is_allowed: IntMatrix
    program_indices: IntMatrix  # FUSED where there is no program
    requirements: IntMatrix  # bits of `Support`
    extra_penalties: Matrix
    # By family.
    shape_counts: IntVector
    random_effect_counts: IntVector
    is_location_scale: IntVector
    # By program.
    instructions: IntMatrix
    section_starts: IntMatrix
    scalars: Matrix
    scalar_counts: IntVector
    predictors: IntMatrix
    predictor_counts: IntVector
    priors: Array3D  # (programs, predictors, mean and precision)
    register_count: int
    # The simplest allowed noise model.
    base_family: int
    base_variance_model: int
    has_family_choice: bool
    min_scale_in_steps: float  # the minimum scale over the rounding step of y
