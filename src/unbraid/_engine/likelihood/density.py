"""Running a noise program: the log density at each row, and the working linear model.

Outside the fused loop, curves are fitted by iteratively reweighted least squares. The E step puts
the working response in each curve's register `Y`, so the least-squares kernels know no family.
"""

from unbraid._engine.cost import add_cost
from unbraid._engine.interpreter import UNDEFINED, run_instructions, run_scalar_sections
from unbraid._engine.likelihood.curves import get_row_range, prepare_curve
from unbraid._engine.likelihood.units import replace_by_unit_sums
from unbraid._engine.likelihood.weights import evaluate_predictor
from unbraid._engine.records.state import (
    count_scale_terms,
    get_predictor_index,
    get_rounding_floor,
    get_scale_index,
    get_x_transform,
    is_active,
    set_component_active,
)
from unbraid._engine.records.workspace import Workspace
from unbraid._families import program
from unbraid._families.noise_model import TREND
from unbraid._formula.tape import FITTED_VALUE, JACOBIAN, PER_DATA_SET, RESIDUAL, Y
from unbraid._jit.compilation import kernel
from unbraid._jit.elementary import exp
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES
from unbraid._jit.simd import where

_MIN_LOG_DENSITY = -1e200
# Where the scale is dimensionless, its square stays above this. Smaller values lose the
# differences of log-gamma functions to cancellation.
_MIN_RELATIVE_VARIANCE = 1e-8
_BLOCK_ROW_COUNT = 192  # so that a program's temporaries stay in the L1 cache
_POINT_MASS_FLOOR = 0.2  # times the typical difference between neighbours


@kernel
def evaluate_density(work: Workspace, k: int) -> None:
    """Fill the E step's output rows for curve k."""
    evaluation, noise, index = work.evaluation, work.model.noise, work.solution.program
    if evaluation.prepared_program[k] != index:
        _prepare_program(work, k)
    rows = evaluation.noise_registers[k]
    scalars = get_scalar_view(evaluation.noise_scalars)[k]
    theta = work.solution.theta
    for predictor in range(TREND):
        scalars[predictor, 0] = theta[get_predictor_index(work, k, predictor)]
    fitted = evaluation.registers[k, FITTED_VALUE]
    term_count = count_scale_terms(work)
    at = get_scale_index(work, k)
    for i in get_row_range(work, k):
        rows[program.CURVE_ROW, i] = (
            fitted[i] + evaluation.x_offset[k, i] if work.model.has_x_error else fitted[i]
        )
    if term_count > 1:
        for i in get_row_range(work, k):
            rows[program.TREND_ROW, i] = (
                evaluate_predictor(theta, at, work.data.design_matrix, term_count, i) - theta[at]
            )
    if noise.random_effect_counts[work.solution.family]:
        _fill_residual_sums(work, k)
    _run_section(work, k, program.E_STEP_SECTION)
    evaluation.has_scores[k] = False
    log_density = rows[program.LOG_DENSITY]
    for i in get_row_range(work, k):
        log_density[i] = where(
            abs(log_density[i]) < -_MIN_LOG_DENSITY, log_density[i], _MIN_LOG_DENSITY
        )


@kernel
def evaluate_scores(work: Workspace, k: int) -> None:
    """Fill the M step's output rows. The last E step must be that of the current solution."""
    if not work.evaluation.has_scores[k]:  # The section overwrites temporaries that it reads.
        _run_section(work, k, program.M_STEP_SECTION)
        work.evaluation.has_scores[k] = True


@kernel
def linearize_curve(work: Workspace, k: int) -> None:
    """Set the working response, residual and weight, given the responsibilities."""
    evaluation = work.evaluation
    rows, registers = evaluation.noise_registers[k], evaluation.registers[k]
    for i in get_row_range(work, k):
        is_defined = abs(registers[FITTED_VALUE, i]) < UNDEFINED
        residual = rows[program.WORKING_RESIDUAL, i]
        registers[Y, i] = where(is_defined, registers[FITTED_VALUE, i] + residual, work.data.y[i])
        registers[RESIDUAL, i] = where(is_defined, residual, UNDEFINED)
        evaluation.working_weight[k, i] = (
            evaluation.weighted_responsibility[k, i] * rows[program.MEAN_INFORMATION, i]
        )
        evaluation.inverse_scale[k, i] = rows[program.INVERSE_SD, i]
    evaluation.is_linearized[k] = True


@kernel
def restore_observed_data(work: Workspace, k: int) -> None:
    """Undo `linearize_curve` and the estimation of true x. Residuals need a new evaluation."""
    evaluation, data = work.evaluation, work.data
    if not evaluation.is_linearized[k]:
        return
    evaluation.is_linearized[k] = False
    for i in range(0, data.padded_count, LANES):
        evaluation.registers[k, Y, i] = data.y[i]
    if work.model.has_x_error:
        was_active, (origin, factor) = is_active(work, k), get_x_transform(work, k)
        for i in range(0, data.padded_count, LANES):
            evaluation.registers[k, JACOBIAN + work.model.block_sizes[k], i] = (
                data.x[i] - origin
            ) * factor
            evaluation.x_offset[k, i] = 0.0
        set_component_active(work, k, True)
        prepare_curve(work, k)
        set_component_active(work, k, was_active)


@kernel
def get_min_variance(work: Workspace) -> float:
    """What a program adds to its squared scale."""
    if not work.model.noise.is_location_scale[work.solution.family]:
        return _MIN_RELATIVE_VARIANCE
    # A single curve must not gain from shrinking its scale onto a point mass, such as zeros.
    is_at_risk = work.scales.has_point_mass and work.model.curve_count == 1
    floor = max(get_rounding_floor(work), is_at_risk * _POINT_MASS_FLOOR * work.scales.y_gap)
    return 0.0 if work.model.known_scale > 0 else floor**2


@kernel
def _run_section(work: Workspace, k: int, section: int) -> None:
    noise, evaluation, active = work.model.noise, work.evaluation, work.solution.active_range[k]
    starts, scalars = noise.section_starts[work.solution.program], evaluation.noise_scalars[k]
    if section != PER_DATA_SET:
        run_scalar_sections(noise.instructions, starts, scalars, section)
    first, end, rows = starts[section], starts[section + 1], evaluation.noise_registers[k]
    add_cost(work, (active[1] - active[0]) * (end - first))
    for low in range(active[0], active[1], _BLOCK_ROW_COUNT):
        high = min(low + _BLOCK_ROW_COUNT, active[1])
        run_instructions(noise.instructions, first, end, rows, get_scalar_view(scalars), low, high)


@kernel
def _prepare_program(work: Workspace, k: int) -> None:
    """Load the program's constants, and compute what depends on the data alone."""
    noise = work.model.noise
    data = work.data
    evaluation = work.evaluation
    index = work.solution.program
    rows, scalars = evaluation.noise_registers[k], get_scalar_view(evaluation.noise_scalars)[k]
    evaluation.prepared_program[k] = index
    for j in range(noise.scalar_counts[index]):
        scalars[j, 0] = noise.scalars[index, j]
    scalars[program.Y_SIZE, 0], scalars[program.MIN_VARIANCE, 0] = (
        work.scales.y_size,
        get_min_variance(work),
    )
    for i in get_row_range(work, k):
        rows[program.Y_ROW, i], rows[program.ERROR_ROW, i] = (
            data.y[i],
            exp(-data.log_inverse_error[i]),
        )
        rows[program.TRIALS_ROW, i] = data.trials[i]
        rows[program.CENSORED_ROW, i] = data.censored[i]
    if noise.random_effect_counts[work.solution.family]:
        for i in get_row_range(work, k):
            rows[program.SCALED_X_ROW, i] = data.design_matrix[1, i]
            rows[program.UNIT_FRACTION_ROW, i] = data.unit_fraction[i]
            rows[program.DESIGN_SUMS, i] = 1.0
        _fill_unit_sums(work, k, program.DESIGN_SUMS, 3)
    _run_section(work, k, PER_DATA_SET)


@kernel
def _fill_residual_sums(work: Workspace, k: int) -> None:
    rows = work.evaluation.noise_registers[k]
    for i in get_row_range(work, k):
        rows[program.RESIDUAL_SUMS, i] = work.data.y[i] - rows[program.CURVE_ROW, i]
    _fill_unit_sums(
        work, k, program.RESIDUAL_SUMS, work.model.noise.random_effect_counts[work.solution.family]
    )


@kernel
def _fill_unit_sums(work: Workspace, k: int, first: int, count: int) -> None:
    """Row ``first`` + j becomes the unit sums of row ``first`` times scaled x to the power j."""
    rows = work.evaluation.noise_registers[k]
    for i in get_row_range(work, k):
        term = rows[first, i] / (rows[program.ERROR_ROW, i] * rows[program.ERROR_ROW, i])
        for j in range(count):
            rows[first + j, i] = term
            term *= rows[program.SCALED_X_ROW, i]
    for j in range(count):
        replace_by_unit_sums(work, work.data.weight, rows[first + j])
