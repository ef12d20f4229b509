"""The input and output of the task `RESUME`, with S shared entries of theta and G groups."""

from dataclasses import dataclass

from unbraid._jit.records import Array3D, IntVector, Matrix, Record


@dataclass(eq=False)
class SharedSystems(Record):
    """Each group's system in the shared entries, with its local entries eliminated."""

    indices: IntVector  # (S), into theta
    is_fixed: IntVector  # over theta: the shared entries, and any that is being profiled
    is_included: IntVector  # (G)
    initial_states: Array3D  # (G, any): the optimization starts from the best
    y_size: float  # replaces that of each group, unless it is 0
    # Whether to write the covariance at fixed shared entries and unit dispersion. Parameters at a
    # bound then count as free.
    finds_covariance: bool
    gradient: Matrix  # (G, S)
    information: Array3D  # (G, S, S): the Schur complement
    diagonal: Matrix  # (G, S): of the information before the elimination
    sensitivity: Array3D  # (G, S, theta): the derivative of the local optimum
