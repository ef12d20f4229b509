"""Greedy initialization of a sum of terms: add one term at a time, and refit all after each.

Sets of terms are bit masks; see `Search.term_masks`. An inactive term has an amplitude of 0.
"""

import math

from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.records.constants import BEFORE_SCAN
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.state import load_block, save_block, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import get_sample_size, refine_curve
from unbraid._engine.search.proposals import (
    find_new_parameter,
    propose_feature,
    propose_trend,
    propose_wave,
    set_default_values,
)
from unbraid._engine.search.sampling import set_active_range
from unbraid._engine.search.scans import (
    align_spacing,
    evaluate_trial,
    refine_discontinuities,
    reset_solvable_parameter,
    solve_from_zero,
)
from unbraid._engine.search.trial_values import convert_position, get_span, get_variable_values
from unbraid._engine.search.windows import (
    accumulate_residuals,
    activate_binned_sample,
    find_extreme_windows,
    find_peaks,
    find_skew_sign,
    measure_window,
)
from unbraid._formula.roles import FREQUENCY, LOCATION, SPACING
from unbraid._formula.tape import VALUES
from unbraid._jit.compilation import kernel
from unbraid._jit.records import LANES

_FIXED_HERE = 2  # a bit of `is_fixed`, beside the 1 of ties and start values


@kernel
def find_terms(work: Workspace, k: int, role: int) -> int:
    """The terms that have a nonlinear parameter of that role, or of any role if it is -1."""
    model, terms = work.model, 0
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        if role in (-1, model.role[model.parameter_indices[k, a]]):
            terms |= work.search.term_masks[k, a]
    return terms


@kernel
def count_terms(terms: int) -> int:
    count = 0
    while terms:
        count, terms = count + 1, terms & (terms - 1)
    return count


@kernel
def choose_term(work: Workspace, terms: int, is_random: bool) -> int:
    """The first of those terms, or a random one."""
    chosen, count = terms & -terms, 0
    while terms and is_random:
        count += 1
        chosen = terms & -terms if draw_integer(work.random, count) == 0 else chosen
        terms &= terms - 1
    return chosen


@kernel
def refit_terms(
    work: Workspace, k: int, pending: int, grid_level: int, is_random: bool, is_joint: bool
) -> None:
    """Remove the ``pending`` terms, refit the rest to the active rows, and add them again.

    With ``is_joint``, the terms that have a location are all added at once.
    """
    model, all_terms = work.model, find_terms(work, k, -1)
    waves, features = find_terms(work, k, FREQUENCY), find_terms(work, k, LOCATION)
    active = all_terms & ~pending
    set_default_values(work, k, active, 1.0, 1.0)
    for a in range(model.solvable_counts[k]):
        index = model.parameter_indices[k, a]
        if work.search.term_masks[k, a] & pending and not work.solution.is_fixed[index]:
            reset_solvable_parameter(work, k, index, 1e-9)
    _fix_other_terms(work, k, active, active)
    solve_from_zero(work, k)
    if not active:
        evaluate_curves(work, k, VALUES)
    while active != all_terms:
        if active:
            refine_curve(work, k, 4, 0.05)
        # Trends come first and waves next, since either one disturbs the search for a feature.
        pending = all_terms & ~active
        preferred = pending & ~(waves | features) or pending & waves or pending
        is_reordered = is_random and draw_integer(work.random, 2) > 0
        term = choose_term(work, pending if is_reordered else preferred, is_reordered)
        located = _find_independent_features(work, k, active, pending & features & ~waves)
        if is_joint and term & located and located != term:
            _add_peaks(work, k, active, located, is_random)
            term = located
        else:
            # A binned sample does not resolve the features and waves that are already fitted.
            _fix_other_terms(work, k, active | term, active & ~(waves | features) | term)
            _add_term(work, k, active, grid_level, is_random)
        active |= term
        _fix_other_terms(work, k, active, active)
        if active != term:
            solve_from_zero(work, k)
    location = find_new_parameter(work, k, 0, LOCATION)
    spacing = find_new_parameter(work, k, 0, SPACING)
    if min(location, spacing) >= 0:
        for _ in range(2):
            refine_curve(work, k, 8, 0.01)
            align_spacing(work, k, location, spacing)
    refine_curve(work, k, 0, 0.0)
    refine_discontinuities(work, k)


@kernel
def _find_independent_features(work: Workspace, k: int, others: int, terms: int) -> int:
    """Those of the terms that have a location of their own."""
    model, found = work.model, 0
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        index, mask = model.parameter_indices[k, a], work.search.term_masks[k, a]
        is_own = model.role[index] == LOCATION and not mask & (mask - 1)
        found |= mask * (is_own and not work.solution.is_fixed[index] & ~_FIXED_HERE)
    return found & terms & ~others


@kernel
def _add_peaks(work: Workspace, k: int, others: int, terms: int, is_random: bool) -> None:
    """Put each term on a peak of the residuals.

    Added one at a time, the first would instead cover a whole cluster of overlapping peaks.
    """
    count, min_rss = count_terms(terms), math.inf
    sign = find_skew_sign(work, k) * (not is_random or draw_integer(work.random, 2))
    accumulate_residuals(work, k)
    find_peaks(work, k, count, sign, 1 + 6 * draw_uniform(work.random) if is_random else 3.5)
    rotation = draw_integer(work.random, count) * is_random
    save_block(work, k, BEFORE_SCAN)
    for factor in 1.4, 0.7, 0.35:  # The typical size of a width depends on the shape of the peak.
        remaining = terms
        for rank in range(count):
            term, remaining = remaining & -remaining, remaining & (remaining - 1)
            _fix_other_terms(work, k, term, term)
            location = find_new_parameter(work, k, others, LOCATION)
            window = work.search.peak_windows[(rank + rotation) % count]
            middle, width = measure_window(work, k, work.model.variable[location], window)
            set_default_values(work, k, others, factor * width, 1.0)
            set_parameter(work, location, convert_position(work, location, middle))
        _fix_other_terms(work, k, others | terms, terms)
        min_rss = evaluate_trial(work, k, min_rss)
    load_block(work, k, BEFORE_SCAN)


@kernel
def _fix_other_terms(work: Workspace, k: int, solved_terms: int, free_terms: int) -> None:
    """Leave free the baseline, the amplitudes of ``solved_terms``, and all of ``free_terms``."""
    model, is_fixed = work.model, work.solution.is_fixed
    for a in range(model.block_sizes[k]):
        index, mask = model.parameter_indices[k, a], work.search.term_masks[k, a]
        is_free = not mask or mask & (solved_terms if a < model.solvable_counts[k] else free_terms)
        is_fixed[index] = is_fixed[index] & ~_FIXED_HERE | (0 if is_free else _FIXED_HERE)


@kernel
def _add_term(work: Workspace, k: int, others: int, grid_level: int, is_random: bool) -> None:
    low, high = work.solution.active_range[k, 0], work.solution.active_range[k, 1]
    location = find_new_parameter(work, k, others, LOCATION)
    if find_new_parameter(work, k, others, -1) < 0:
        solve_from_zero(work, k)
        return
    if is_random and draw_integer(work.random, 2):
        set_default_values(work, k, others, 1.0, 0.0)
    if find_new_parameter(work, k, others, FREQUENCY) >= 0:
        propose_wave(work, k, others, grid_level, is_random)
        return
    accumulate_residuals(work, k)
    if location >= 0:
        find_extreme_windows(work, k, 2 << (draw_integer(work.random, 4) if is_random else 0))
    x = get_variable_values(work, k, 0)
    min_width = max(x[low + 2] - x[low], work.scales.x_step) / get_span(work, 0)
    is_spaced = find_new_parameter(work, k, others, SPACING) >= 0
    activate_binned_sample(
        work, k, get_sample_size(work, k, 3 if is_spaced else min(grid_level, 1))
    )
    if location >= 0:
        propose_feature(work, k, others, location, is_random)
    else:
        propose_trend(work, k, others, min_width if 1e-30 < min_width < 1 else 0.25, is_random)
    refine_curve(work, k, 3 if others else 6, 0.05)
    set_active_range(work, k, low, high)


@kernel
def refit_on_growing_range(work: Workspace, k: int, grid_level: int) -> None:
    """Fit the curve to a short range of rows, and extend that range step by step.

    Over a short range, a wave whose frequency changes with x is close to a plain one.
    """
    low, high = work.solution.active_range[k, 0], work.solution.active_range[k, 1]
    block_count = (high - low) // LANES
    size = max(
        2 + work.model.block_sizes[k] // 4, block_count >> (2 + draw_integer(work.random, 4))
    )
    size, anchor, is_started = min(size, block_count), draw_uniform(work.random), False
    while True:
        first = low + LANES * int(anchor * (block_count - size + 1))
        set_active_range(work, k, first, first + LANES * size)
        if not is_started:
            refit_terms(work, k, find_terms(work, k, -1), grid_level, False, False)
        refine_curve(work, k, 3 if is_started else 8, 0.05)
        if size == block_count:
            return
        size, is_started = min(size + 1 + size // 3, block_count), True
