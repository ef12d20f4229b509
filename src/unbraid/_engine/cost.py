"""A machine-independent measure of work, which bounds the search and schedules interrupt checks."""

from unbraid._engine.records.workspace import Workspace
from unbraid._jit.compilation import inline_kernel
from unbraid._jit.intrinsics import abort_kernel, call_address


@inline_kernel
def add_cost(work: Workspace, cost: int) -> None:
    """``cost`` is in rows times tape instructions. All kernels return if the job is interrupted."""
    search = work.search
    search.cost += cost
    search.cost_until_poll -= cost
    if search.cost_until_poll < 0:
        search.cost_until_poll = int(call_address(search.poll_address, 0.0, 0.0, 0.0))
        if not search.cost_until_poll:
            abort_kernel()
