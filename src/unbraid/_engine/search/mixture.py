"""The schedule of moves for a mixture of curves."""

import math

from unbraid._engine.records.constants import BEST, HAS_OUTLIERS, RESEEDING, SWAPS
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import get_saved_field
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search import moves, partitions
from unbraid._engine.search.annealing import initialize_by_annealing
from unbraid._engine.search.initialization import RANDOM, count_nonlinear_parameters, has_role
from unbraid._engine.search.terms import choose_term, find_terms
from unbraid._engine.search.thresholds import MAX_GRID_LEVEL
from unbraid._formula.roles import FREQUENCY
from unbraid._jit.compilation import kernel

(
    REINITIALIZE_ONE,
    REINITIALIZE_TWO,
    TRANSFER,
    SEQUENTIAL,
    SWAP,
    CROSS,
    SPLIT,
    RESCAN,
    ANNEAL,
    RESAMPLE_ONE,
    RESAMPLE_ALL,
    TERMS,
    RANDOM_PARTITION,
) = range(13)
# The cycle restarts after each improvement, with the moves that most often repair a mixture.
_CYCLE = (
    *(REINITIALIZE_ONE, SWAP, TRANSFER, REINITIALIZE_TWO, SEQUENTIAL),
    *(CROSS, RESCAN, REINITIALIZE_TWO, SPLIT, ANNEAL, TERMS),
)
# RANSAC costs about five times as much as other moves, and where curves overlap it is no better.
_OVERLAP_CYCLE = (
    *(SPLIT, RESAMPLE_ALL, REINITIALIZE_ONE, CROSS, RANDOM_PARTITION, SPLIT, RESAMPLE_ALL),
    *(RESAMPLE_ONE, ANNEAL, SPLIT, CROSS, RESAMPLE_ALL, REINITIALIZE_TWO),
)
_OVERLAP_TRIAL_COUNT = 10


@kernel
def make_mixture_move(work: Workspace, trial_count: int) -> bool:
    """Returns whether the move is independent of the best solution."""
    model, stall_count, wave = work.model, work.search.stall_count, _find_suspect_wave(work)
    grid_level = 1 + int(-0.7 * math.log(draw_uniform(work.random)))
    grid_level = min(grid_level, MAX_GRID_LEVEL, 1 + work.search.move_count // 4)
    if wave >= 0 and stall_count % 6 == 2:
        terms = choose_term(work, find_terms(work, wave, FREQUENCY), True)
        moves.reinitialize_terms(
            work, wave, terms, min(stall_count // 4, MAX_GRID_LEVEL), False, False
        )
        return False
    if model.has_splines and stall_count % 2 == 0:
        return _make_move(work, CROSS, trial_count, grid_level)  # Splines can turn at any crossing.
    is_linear = model.linear_counts[model.curve_count] == model.parameter_count
    is_irregular = model.has_subjects or not model.noise.is_location_scale[model.noise.base_family]
    is_uniform = is_linear or model.exchangeable_class[model.curve_count - 1] == 0
    if is_irregular or (is_linear and work.search.has_weak_support):
        if is_uniform or stall_count % 2:
            move = _OVERLAP_CYCLE[(work.search.move_count - 1) % len(_OVERLAP_CYCLE)]
            return _make_move(work, move, min(trial_count, _OVERLAP_TRIAL_COUNT), grid_level)
        stall_count //= 2
    if model.curve_count > 2 and _passes_diagnostics(work):
        # A wrong maximum then usually has two curves exchanged at a crossing.
        move = CROSS if stall_count % 3 else _CYCLE[stall_count // 3 % len(_CYCLE)]
        return _make_move(work, move, 5, 1)
    return _make_move(work, _CYCLE[stall_count % len(_CYCLE)], trial_count, grid_level)


@kernel
def _make_move(work: Workspace, move: int, trial_count: int, grid_level: int) -> bool:
    model, k = work.model, _draw_suspect_curve(work, -1)
    other = _draw_suspect_curve(work, k)
    if move == CROSS:
        k, other = _draw_overlapping_pair(work)
    move = _find_applicable_move(work, move, k, other)
    if move in (REINITIALIZE_ONE, REINITIALIZE_TWO):
        other = other if move == REINITIALIZE_TWO else k
        moves.reinitialize_components(work, k, other, trial_count, grid_level)
    elif move == TRANSFER:
        moves.transfer_responsibilities(work, k, other, trial_count, grid_level)
    elif move == SEQUENTIAL:
        moves.initialize_sequentially(work, trial_count, grid_level)
    elif move in (SWAP, CROSS, SPLIT):
        partitions.repartition_pair(
            work, k, other, _draw_partition(work, move, k, other), grid_level
        )
    elif move == RESCAN:
        moves.reinitialize_nonlinear_parameters(work, k, grid_level)
    elif move == TERMS:
        terms = choose_term(work, find_terms(work, k, -1), True)
        moves.reinitialize_terms(
            work, k, terms, grid_level, draw_integer(work.random, 2) > 0, False
        )
    elif move == ANNEAL:
        initialize_by_annealing(work, grid_level, RANDOM)
    elif move == RANDOM_PARTITION:
        partitions.partition_randomly(work)
    else:
        is_single = move == RESAMPLE_ONE
        partitions.refit_to_random_units(
            work, k * is_single, k + 1 if is_single else model.curve_count
        )
    is_complete = move == REINITIALIZE_TWO and model.curve_count == 2
    return is_complete or move in (SEQUENTIAL, ANNEAL, RESAMPLE_ALL, RANDOM_PARTITION)


@kernel
def _find_applicable_move(work: Workspace, move: int, k: int, other: int) -> int:
    """The move, or a substitute where it would change nothing or is disabled."""
    is_exchangeable = work.model.exchangeable_class[k] == work.model.exchangeable_class[other]
    is_linear = not count_nonlinear_parameters(work, k)
    if move == SWAP and is_exchangeable:
        move = CROSS
    elif (move == TRANSFER and is_exchangeable) or (move in (RESCAN, TERMS) and is_linear):
        move = SPLIT
    elif move == SPLIT and not is_exchangeable and draw_integer(work.random, 3):
        move = SWAP if draw_integer(work.random, 2) else CROSS
    disabled = work.search.disabled_features
    if disabled & RESEEDING and move in (REINITIALIZE_ONE, REINITIALIZE_TWO, TRANSFER, SEQUENTIAL):
        return ANNEAL
    return ANNEAL if disabled & SWAPS and move in (SWAP, CROSS, TRANSFER, SPLIT) else move


@kernel
def _draw_partition(work: Workspace, move: int, k: int, other: int) -> int:
    if move == SWAP:
        return partitions.SWAP_ALL
    if move == SPLIT:
        return partitions.SPLIT_BY_SIGN + draw_integer(work.random, 3)
    can_cross_twice = work.model.block_sizes[k] + work.model.block_sizes[other] > 6
    is_interval = can_cross_twice and draw_integer(work.random, 3) > 0
    return partitions.SWAP_INTERVAL if is_interval else partitions.SWAP_TAILS


@kernel
def _passes_diagnostics(work: Workspace) -> bool:
    """A fitted scale can grow to hide a wrong curve, so this needs a known one."""
    is_passed = work.model.known_scale > 0 and not get_saved_field(work, BEST, HAS_OUTLIERS)
    for k in range(work.model.curve_count):
        is_passed &= work.search.lack_of_fit[k] < 1
    return is_passed


@kernel
def _draw_suspect_curve(work: Workspace, excluded: int) -> int:
    """A random curve, with a probability that rises with its lack of fit."""
    chosen, max_key = 0, -1.0
    for k in range(work.model.curve_count):
        key = (1 + min(work.search.lack_of_fit[k], 4.0)) / -math.log(draw_uniform(work.random))
        if k != excluded and key > max_key:
            chosen, max_key = k, key
    return chosen


@kernel
def _draw_overlapping_pair(work: Workspace) -> tuple[int, int]:
    """A random pair of curves, with a probability that rises with their overlap."""
    first, second, max_key = 0, 1, -1.0
    for k in range(work.model.curve_count):
        for other in range(k):
            key = (work.search.overlap[k, other] + 0.2) / -math.log(draw_uniform(work.random))
            if key > max_key:
                first, second, max_key = k, other, key
    return first, second


@kernel
def _find_suspect_wave(work: Workspace) -> int:
    """The curve with a frequency whose lack of fit is the largest above 1, or -1."""
    chosen, largest = -1, 1.0
    for k in range(work.model.curve_count):
        if work.search.lack_of_fit[k] > largest and has_role(work, k, FREQUENCY):
            chosen, largest = k, work.search.lack_of_fit[k]
    return chosen
