"""One group of a global fit: its optimum at fixed shared entries, and its Schur complement."""

from unbraid._engine.inference.covariance import find_covariance
from unbraid._engine.linear_algebra import factorize_ldl, substitute_back
from unbraid._engine.optimize.convergence import converge_solution
from unbraid._engine.optimize.em import restore_and_evaluate
from unbraid._engine.optimize.newton import add_all_unknowns, compute_score_and_information
from unbraid._engine.output import write_covariance, write_solution
from unbraid._engine.records.constants import BEST, NO_FIT, STATE_FIELD_COUNT, WARM_START
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.shared import SharedSystems
from unbraid._engine.records.state import save_state
from unbraid._engine.records.workspace import Workspace
from unbraid._families.noise_model import KNOWN
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length, make_record_opener

_open_systems = make_record_opener(SharedSystems)


@kernel
def resume_group(work: Workspace, output: EngineOutput, group: int) -> None:
    systems = _open_systems(work.shared_systems_address)
    if not (systems.is_included[group] and _optimize_local_entries(work, systems, group)):
        output.outcome[group] = NO_FIT
        return
    write_solution(work, output, group)
    _eliminate_local_entries(work, systems, group)
    if systems.finds_covariance:
        write_covariance(work, output, group, _find_conditional_covariance(work))


@kernel
def _optimize_local_entries(work: Workspace, systems: SharedSystems, group: int) -> bool:
    """Returns whether the likelihood is positive at some initial state."""
    solution, best_objective = work.solution, -1e150
    if systems.y_size > 0:
        work.scales.y_size = systems.y_size
    for index in range(work.model.unknown_count):
        solution.is_fixed[index] = systems.is_fixed[index]
    for start in range(length(systems.initial_states[group])):
        for index in range(work.model.unknown_count + STATE_FIELD_COUNT):
            solution.states[WARM_START, index] = systems.initial_states[group, start, index]
        restore_and_evaluate(work, WARM_START)
        if solution.objective > best_objective:
            best_objective = solution.objective
            save_state(work, BEST)
    if best_objective == -1e150:
        return False
    if solution.objective != best_objective:
        restore_and_evaluate(work, BEST)
    converge_solution(work)
    return True


@kernel
def _eliminate_local_entries(work: Workspace, systems: SharedSystems, group: int) -> None:
    """Write the group's entries of ``systems``.

    The shared entries are fixed, so orthogonalization has left them their own coordinates.
    """
    system, shared_count = work.system, length(systems.indices)
    compute_score_and_information(work)
    first = _order_unknowns(work, systems)
    count = first + shared_count
    for a in range(count):
        system.direction[a] = system.gradient[system.indices[a]]
        for b in range(count):
            row, column = system.indices[a], system.indices[b]
            system.information[row, column] -= work.optimizer.missing_information[row, column]
    factorize_ldl(system, count, first)
    for b in range(first):
        for a in range(b + 1, count):
            system.direction[a] -= system.ldl_factor[a, b] * system.direction[b]
    for a in range(shared_count):
        systems.gradient[group, a] = system.direction[first + a]
        systems.diagonal[group, a] = abs(system.information[systems.indices[a], systems.indices[a]])
        for b in range(a + 1):
            systems.information[group, a, b] = system.ldl_factor[first + a, first + b]
            systems.information[group, b, a] = system.ldl_factor[first + a, first + b]
            system.ldl_factor[first + a, first + b] = 0.0
    for shared in range(shared_count):
        _write_sensitivity(work, systems, group, shared, first)


@kernel
def _find_conditional_covariance(work: Workspace) -> int:
    """Returns the size of the system. The dispersion depends on all groups, so it is left at 1."""
    compute_score_and_information(work)
    count, variance_model = add_all_unknowns(work), work.solution.variance_model
    work.solution.variance_model = KNOWN
    find_covariance(work, count)
    work.solution.variance_model = variance_model
    return count


@kernel
def _order_unknowns(work: Workspace, systems: SharedSystems) -> int:
    """List the free local entries, and then the shared ones. Returns the number of the former."""
    system, first = work.system, 0
    for a in range(add_all_unknowns(work)):
        index = system.indices[a]
        is_at_bound = system.step_bounds[a, 0] == 0 or system.step_bounds[a, 1] == 0
        if not system.active_set[a] and (systems.finds_covariance or not is_at_bound):
            system.indices[first], system.active_set[first] = index, 0
            first += 1
    for a in range(length(systems.indices)):
        system.indices[first + a], system.active_set[first + a] = systems.indices[a], 0
    return first


@kernel
def _write_sensitivity(
    work: Workspace, systems: SharedSystems, group: int, shared: int, first: int
) -> None:
    system, size, count = work.system, work.model.parameter_count, first + shared + 1
    for a in range(count):
        system.direction[a] = a == count - 1
    substitute_back(system, count)
    for a in range(count):
        index = system.indices[a]
        if index >= size:
            systems.sensitivity[group, shared, index] = system.direction[a]
        for other in range(size if index < size else 0):
            systems.sensitivity[group, shared, other] += (
                work.optimizer.basis[other, index] * system.direction[a]
            )
