"""Evaluation of the curves: fitted values, residuals and Jacobians."""

from unbraid._engine.cost import add_cost
from unbraid._engine.interpreter import run_instructions, run_scalar_sections
from unbraid._engine.records.workspace import Workspace
from unbraid._formula import tape
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES


@kernel
def prepare_curve(work: Workspace, k: int) -> None:
    """Compute what depends on x alone."""
    _run_sections(work, k, tape.PER_DATA_SET, tape.PER_DATA_SET)


@kernel
def evaluate_curves(work: Workspace, block: int, last_section: int) -> None:
    """Evaluate the block's curves on their active ranges, up to that section of their tapes."""
    model = work.model
    for k in get_block_curves(work, block):
        scalars = work.evaluation.scalars[k]
        for j in range(model.block_sizes[k]):
            get_scalar_view(scalars)[j, 0] = work.solution.theta[model.parameter_indices[k, j]]
        run_scalar_sections(model.instructions, model.section_starts[k], scalars, last_section)
        _run_sections(work, k, tape.VALUES, last_section)


@inline_kernel
def get_block_curves(work: Workspace, block: int) -> range:
    """Block k < K is curve k, and block K is all the curves."""
    is_joint = block == work.model.curve_count
    return range(0 if is_joint else block, block if is_joint else block + 1)


@inline_kernel
def get_row_range(work: Workspace, k: int) -> range:
    """The first row of each SIMD block in the component's active range."""
    return range(work.solution.active_range[k, 0], work.solution.active_range[k, 1], LANES)


@kernel
def _run_sections(work: Workspace, k: int, first: int, last: int) -> None:
    starts, rows = work.model.section_starts[k], work.solution.active_range[k]
    registers, scalars = work.evaluation.registers[k], get_scalar_view(work.evaluation.scalars)[k]
    add_cost(work, (rows[1] - rows[0] + 4 * LANES) * (starts[last + 1] - starts[first] + 4))
    run_instructions(
        work.model.instructions,
        starts[first],
        starts[last + 1],
        registers,
        scalars,
        rows[0],
        rows[1],
    )
