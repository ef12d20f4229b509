"""The periodogram of a curve's weighted residuals, for even or uneven x.

The residuals are spread onto an even grid and transformed by an FFT, as in Press and Rybicki
(1989). Each SIMD lane first shifts another band of frequencies to 0, so one short FFT covers eight.
"""

import math

from unbraid._engine.cost import add_cost
from unbraid._engine.likelihood.curves import get_row_range
from unbraid._engine.records.search import MAX_FFT_LENGTH, PEAK_COUNT
from unbraid._engine.records.workspace import Workspace
from unbraid._engine.search.trial_values import find_active_limits, get_variable_values
from unbraid._engine.search.windows import get_defined_residual
from unbraid._jit.compilation import kernel
from unbraid._jit.elementary import sin
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, SimdArray


@kernel
def find_spectral_peaks(
    work: Workspace, k: int, variable: int, lowest: float, highest: float
) -> None:
    """Fill `peak_frequencies` and `peak_powers` with the highest peaks in the band, in order."""
    start, end = find_active_limits(work, k, variable)
    for rank in range(PEAK_COUNT):
        work.search.peak_frequencies[rank], work.search.peak_powers[rank] = highest, 0.0
    step = math.pi / (end - start)  # two frequencies for each independent one
    count, fft_length = (highest - lowest) / step + 3, 8
    while LANES // 2 * fft_length < count and fft_length < MAX_FFT_LENGTH:
        fft_length *= 2
    pass_size, power = LANES // 2 * fft_length, get_scalar_view(work.search.spectrum)[2]
    for first in range(-1, int(count) - 2 if 0 < step < math.inf else -1, pass_size - 2):
        _compute_power(work, k, variable, start, lowest + first * step, step, fft_length)
        for j in range(1, min(pass_size, int(count) - first) - 1):
            before, peak, after = power[j - 1], power[j], power[j + 1]
            if peak > work.search.peak_powers[PEAK_COUNT - 1] and before < peak >= after:
                before, peak, after = math.sqrt(before), math.sqrt(peak), math.sqrt(after)
                offset = (after - before) / (2 * peak - before - after) / 2
                frequency = min(max(lowest + (first + j + offset) * step, step / 2), highest)
                _insert_peak(work, frequency, (peak + (after - before) * offset / 4) ** 2)


@kernel
def _compute_power(
    work: Workspace, k: int, variable: int, start: float, lowest: float, step: float, length: int
) -> None:
    """Write the power at ``lowest`` + j*``step`` into the last row of `spectrum`."""
    spectrum, x = work.search.spectrum, get_variable_values(work, k, variable)
    real, imaginary, power = spectrum[0], spectrum[1], get_scalar_view(spectrum)[2]
    for lane in range(LANES):
        power[lane] = lowest + (lane * (length // 2) + length // 4) * step
    centers, weight = spectrum[2, 0], get_scalar_view(work.evaluation.working_weight)[k]
    for j in range(0, LANES * length, LANES):
        real[j] = imaginary[j] = 0.0
    for block in get_row_range(work, k):
        add_cost(work, 16 * LANES * LANES)
        for i in range(block, block + LANES):
            value, distance = weight[i] * get_defined_residual(work, k, i), x[i] - start
            position = distance * step * length / (2 * math.pi)
            j, fraction = LANES * int(position), position - int(position)
            cosine = value * sin(centers * distance, 0.5)
            sine = value * sin(centers * distance, 1.0)
            real[j] += cosine * (1 - fraction)
            real[j + LANES] += cosine * fraction
            imaginary[j] += sine * (1 - fraction)
            imaginary[j + LANES] += sine * fraction
    _compute_transform(real, imaginary, length)
    reversed_index = 0
    for j in range(0, LANES * length, LANES):
        # Only the half nearest to 0 is accurate. Linear spreading attenuates it by a sinc squared.
        offset = (reversed_index + length // 4) & (length - 1)
        if offset < length // 2:
            gain = (1 + (math.pi * (offset / length - 0.25)) ** 2 / 2.8) ** 2
            real[j] = (real[j] * real[j] + imaginary[j] * imaginary[j]) * gain
            for lane in range(LANES):
                power[lane * (length // 2) + offset] = get_scalar_view(real)[j + lane]
        bit = length // 2
        while reversed_index & bit:
            reversed_index, bit = reversed_index ^ bit, bit // 2
        reversed_index |= bit


@kernel
def _compute_transform(real: SimdArray, imaginary: SimdArray, length: int) -> None:
    """A radix-2 FFT in each lane, by decimation in frequency. The output is bit-reversed."""
    half = LANES * length // 2
    while half >= LANES:
        step_cosine, step_sine = math.cos(math.pi * LANES / half), -math.sin(math.pi * LANES / half)
        for first in range(0, LANES * length, 2 * half):
            cosine, sine = 1.0, 0.0
            for i in range(first, first + half, LANES):
                a, b = real[i] - real[i + half], imaginary[i] - imaginary[i + half]
                real[i] += real[i + half]
                imaginary[i] += imaginary[i + half]
                real[i + half], imaginary[i + half] = a * cosine - b * sine, a * sine + b * cosine
                cosine, sine = (
                    cosine * step_cosine - sine * step_sine,
                    cosine * step_sine + sine * step_cosine,
                )
        half //= 2


@kernel
def _insert_peak(work: Workspace, frequency: float, power: float) -> None:
    frequencies, powers = work.search.peak_frequencies, work.search.peak_powers
    rank = PEAK_COUNT - 1
    while rank and powers[rank - 1] < power:
        frequencies[rank], powers[rank] = frequencies[rank - 1], powers[rank - 1]
        rank -= 1
    frequencies[rank], powers[rank] = frequency, power
