"""Initial values for one term's nonlinear parameters, proposed from the residuals without it.

A parameter is new if it is free, and in none of the terms in the bit mask ``others``.
"""

import math

from unbraid._engine.likelihood.curves import evaluate_curves
from unbraid._engine.records.constants import BEFORE_SCAN
from unbraid._engine.records.random import draw_integer, draw_uniform
from unbraid._engine.records.search import PEAK_COUNT
from unbraid._engine.records.state import load_block, save_block, set_parameter
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.initialization import refine_curve
from unbraid._engine.search.periodogram import find_spectral_peaks
from unbraid._engine.search.scans import (
    evaluate_trial,
    scan_parameter,
    set_nonlinear_parameter,
    solve_from_zero,
)
from unbraid._engine.search.thresholds import (
    DEFAULT_LOG_RANGE,
    LOWEST_BAND_STEPS,
    MIN_RELATIVE_POWER,
    PHASE_STEP,
)
from unbraid._engine.search.trial_values import (
    compute_trial_value,
    compute_typical_size,
    convert_frequency,
    convert_position,
    find_frequency_band,
    get_default_quantile,
    get_variable_values,
)
from unbraid._engine.search.windows import measure_window
from unbraid._formula.roles import ANGLE, FREQUENCY, SCALE
from unbraid._formula.tape import VALUES
from unbraid._jit.compilation import inline_kernel, kernel

_ANGLE_TRIAL_COUNT = 3
_WIDTH_RATIO = 4.0  # between successive trial widths of a term without a location


@inline_kernel
def _is_new(work: Workspace, k: int, a: int, others: int) -> bool:
    index = work.model.parameter_indices[k, a]
    return not (work.solution.is_fixed[index] or work.search.term_masks[k, a] & others)


@kernel
def find_new_parameter(work: Workspace, k: int, others: int, role: int) -> int:
    """The index in theta of the first new parameter with that role (or any, for -1), or -1."""
    for a in range(work.model.solvable_counts[k], work.model.block_sizes[k]):
        index = work.model.parameter_indices[k, a]
        if role in (-1, work.model.role[index]) and _is_new(work, k, a, others):
            return index
    return -1


@kernel
def set_default_values(work: Workspace, k: int, others: int, width: float, sign: float) -> None:
    """Shape a feature of that relative width. A ``sign`` of 0 draws random signs and sizes."""
    model = work.model
    for a in range(model.block_sizes[k] - 1, model.solvable_counts[k] - 1, -1):
        index = model.parameter_indices[k, a]
        if _is_new(work, k, a, others):
            quantile = 0.5 + sign * (get_default_quantile(work, index) - 0.5)
            quantile = quantile if sign else draw_uniform(work.random)
            size = compute_typical_size(work, index, False, width)
            value = compute_trial_value(work, k, index, quantile, size, DEFAULT_LOG_RANGE)
            set_parameter(work, index, value)


@kernel
def propose_wave(work: Workspace, k: int, others: int, grid_level: int, is_random: bool) -> None:
    """Try the peaks of the periodogram. The curve's residuals must be up to date."""
    model, frequencies, frequency_count = work.model, work.search.peak_frequencies, 0
    first = find_new_parameter(work, k, others, FREQUENCY)
    max_phase = max(math.pi * work.data.row_count, LOWEST_BAND_STEPS * PHASE_STEP) * 2**grid_level
    lowest, highest = find_frequency_band(work, first, max_phase)
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        is_frequency = model.role[model.parameter_indices[k, a]] == FREQUENCY
        frequency_count += is_frequency and _is_new(work, k, a, others)
    min_rss, strongest = math.inf, 0.0
    for attempt in range(min(frequency_count, 2)):
        # With uneven x, leakage from the strongest wave hides the next until that one is fitted.
        if attempt:
            refine_curve(work, k, 4, 0.02)
            min_rss = solve_from_zero(work, k)
            evaluate_curves(work, k, VALUES)
        find_spectral_peaks(work, k, model.variable[first], lowest, highest)
        if frequency_count == 1:
            count = _list_single_frequencies(work, is_random)
        else:
            second = frequencies[1 - attempt + is_random * draw_integer(work.random, 2)]
            strongest = strongest if attempt else frequencies[0]
            count = _list_frequency_pairs(work, strongest, second)
        min_rss = _try_frequencies(
            work, k, others, count, count ** min(frequency_count, 2), min_rss
        )
    _scan_other_parameters(work, k, others, -1, 1.0, is_random, min_rss)


@kernel
def _try_frequencies(
    work: Workspace, k: int, others: int, count: int, trial_count: int, min_rss: float
) -> float:
    """Try combinations of the first ``count`` of `peak_frequencies`, with random angles."""
    model, has_angle = work.model, find_new_parameter(work, k, others, ANGLE) >= 0
    save_block(work, k, BEFORE_SCAN)
    for trial in range(trial_count * (_ANGLE_TRIAL_COUNT if has_angle else 1)):
        digits = trial
        for a in range(model.solvable_counts[k], model.block_sizes[k]):
            index = model.parameter_indices[k, a]
            if model.role[index] == FREQUENCY and _is_new(work, k, a, others):
                value = convert_frequency(work, index, work.search.peak_frequencies[digits % count])
                set_nonlinear_parameter(work, k, index, value)
                digits //= count
            elif model.role[index] == ANGLE and _is_new(work, k, a, others):
                value = compute_trial_value(work, k, index, draw_uniform(work.random), 1.0, 1.0)
                set_parameter(work, index, value)
            elif model.role[index] == SCALE and trial_count > count and _is_new(work, k, a, others):
                # The depth of a modulation must be large for its frequency to matter.
                size = compute_typical_size(work, index, False, 1.0)
                set_parameter(
                    work, index, compute_trial_value(work, k, index, 0.7, size, DEFAULT_LOG_RANGE)
                )
        min_rss = evaluate_trial(work, k, min_rss)
    load_block(work, k, BEFORE_SCAN)
    return min_rss


@kernel
def _list_single_frequencies(work: Workspace, is_random: bool) -> int:
    """Turn `peak_frequencies` into the list of trial frequencies. Returns its length."""
    frequencies, powers, count = work.search.peak_frequencies, work.search.peak_powers, 1
    if is_random and draw_integer(work.random, 3) == 0:
        frequencies[0] = frequencies[1 + draw_integer(work.random, PEAK_COUNT - 1)]
        return 1
    while count < PEAK_COUNT and powers[count] > MIN_RELATIVE_POWER * powers[0]:
        count += 1
    # The square or the absolute value of a wave has its peak at twice the frequency.
    for extra in frequencies[0] / 2 * is_random, work.search.frequency_hint:
        frequencies[count] = extra
        count += extra > 0
    return count


@kernel
def _list_frequency_pairs(work: Workspace, first: float, second: float) -> int:
    """A product of waves has its peaks at the sum and the difference of its frequencies."""
    frequencies, difference = work.search.peak_frequencies, abs(first - second)
    frequencies[0], frequencies[1], frequencies[2] = first, second, difference
    frequencies[3], frequencies[4] = difference / 2, (first + second) / 2
    return 5


@kernel
def propose_feature(work: Workspace, k: int, others: int, location: int, is_random: bool) -> None:
    """Try a coarse grid of the parameter ``location``, and the two extreme `windows`.

    A peak is in the middle of a window, and a step or a kink is at one of its ends.
    """
    random, windows, min_rss, best_width = work.random, work.search.windows, math.inf, 1.0
    skipped_side = draw_integer(random, 3) if is_random else 2
    save_block(work, k, BEFORE_SCAN)
    if skipped_side == 2:
        size = compute_typical_size(work, location, False, 1.0)
        min_rss = scan_parameter(work, k, location, 0, not is_random, size, 1.0, min_rss)
    variable = work.model.variable[location]
    x, last_row = get_variable_values(work, k, variable), work.data.row_count - 1
    for side in range(2):
        if side == skipped_side or windows[side, 0] == windows[side, 1]:
            continue
        middle, width = measure_window(work, k, variable, windows[side])
        previous_rss = min_rss
        set_default_values(work, k, others, width, 1.0)
        start, end = windows[side, 0], windows[side, 1]
        left, right = x[max(start - 1, 0)] + x[start], x[end - 1] + x[min(end, last_row)]
        for position in middle, left / 2, right / 2:
            set_parameter(work, location, convert_position(work, location, position))
            min_rss = evaluate_trial(work, k, min_rss)
        best_width = width if min_rss < previous_rss else best_width
    load_block(work, k, BEFORE_SCAN)
    _scan_other_parameters(work, k, others, location, best_width, is_random, min_rss)


@kernel
def propose_trend(work: Workspace, k: int, others: int, min_width: float, is_random: bool) -> None:
    """Try a term without a location or a frequency at relative widths from 1 to ``min_width``."""
    ratio = max(_WIDTH_RATIO, math.pow(min_width, -1 / 6))
    width = best_width = math.pow(ratio, -draw_uniform(work.random)) if is_random else 1.0
    min_rss = math.inf
    if is_random and draw_integer(work.random, 2):
        # The best width for this term alone need not be the best beside the other terms.
        set_default_values(work, k, others, math.pow(min_width, draw_uniform(work.random)), 0.0)
        evaluate_trial(work, k, min_rss)
        return
    save_block(work, k, BEFORE_SCAN)
    while width >= min_width or (min_rss == math.inf and width * ratio >= 1):
        previous_rss = min_rss
        for sign in 1.0, -1.0:
            set_default_values(work, k, others, width, sign)
            min_rss = evaluate_trial(work, k, min_rss)
        best_width = width if min_rss < previous_rss else best_width
        width /= ratio
    load_block(work, k, BEFORE_SCAN)
    _scan_other_parameters(work, k, others, -1, best_width, is_random, min_rss)


@kernel
def _scan_other_parameters(
    work: Workspace,
    k: int,
    others: int,
    excluded: int,
    width: float,
    is_random: bool,
    min_rss: float,
) -> None:
    model = work.model
    for a in range(model.solvable_counts[k], model.block_sizes[k]):
        index = model.parameter_indices[k, a]
        if index != excluded and model.role[index] != FREQUENCY and _is_new(work, k, a, others):
            size = compute_typical_size(work, index, False, width)
            min_rss = scan_parameter(
                work, k, index, 0, not is_random, size, DEFAULT_LOG_RANGE, min_rss
            )
