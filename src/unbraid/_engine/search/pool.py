"""The local maxima that the search has found: the criteria of many, and the states of the best."""

from unbraid._engine.records.constants import POOL, POOL_SIZE
from unbraid._engine.records.state import get_saved_criterion, save_state
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.thresholds import SAME_CRITERION
from unbraid._jit.compilation import kernel
from unbraid._jit.intrinsics import length


@kernel
def find_visit(work: Workspace, criterion: float) -> int:
    """The row of `visits` for the local maximum with that criterion, or -1."""
    for visit in range(min(work.search.visit_count, length(work.search.visits))):
        if abs(work.search.visits[visit, 0] - criterion) < SAME_CRITERION:
            return visit
    return -1


@kernel
def record_visit(work: Workspace, criterion: float, final_criterion: float) -> None:
    visit = work.search.visits[work.search.visit_count % length(work.search.visits)]
    visit[0], visit[1] = criterion, final_criterion
    work.search.visit_count += 1


@kernel
def add_to_pool(work: Workspace) -> None:
    """Keep the current solution if it is new and among the best few."""
    worst = POOL
    for row in range(POOL, POOL + work.search.pool_count):
        if abs(get_saved_criterion(work, row) - work.solution.criterion) <= SAME_CRITERION:
            return
        if get_saved_criterion(work, row) < get_saved_criterion(work, worst):
            worst = row
    if work.search.pool_count < POOL_SIZE:
        save_state(work, POOL + work.search.pool_count)
        work.search.pool_count += 1
    elif work.solution.criterion > get_saved_criterion(work, worst):
        save_state(work, worst)
