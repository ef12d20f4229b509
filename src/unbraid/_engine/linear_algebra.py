"""Sums of products over rows, and small symmetric systems with bounds."""

from unbraid._engine.records.workspace import LinearSystem
from unbraid._jit.compilation import kernel
from unbraid._jit.records import LANES, Matrix, SimdArray, SimdMatrix, Vector
from unbraid._jit.simd import broadcast, sum_lanes

# A pivot below this fraction of its diagonal entry is rounding error.
_NEGLIGIBLE_PIVOT = 1e-13


@kernel
def compute_dot(weight: SimdArray, a: SimdArray, b: SimdArray, low: int, high: int) -> float:
    total = broadcast(0.0)
    for i in range(low, high, LANES):
        total += weight[i] * a[i] * b[i]
    return sum_lanes(total)


@kernel
def compute_dots(
    weight: SimdArray,
    a: SimdArray,
    rows: SimdMatrix,
    first: int,
    count: int,
    low: int,
    high: int,
    out: Vector,
) -> None:
    """`compute_dot` with each of several rows. It touches up to three more rows and entries."""
    for j in range(0, count, 4):
        b0 = rows[first + j]
        b1 = rows[first + j + 1]
        b2 = rows[first + j + 2]
        b3 = rows[first + j + 3]
        sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
        for i in range(low, high, LANES):
            weighted = weight[i] * a[i]
            sum0 += weighted * b0[i]
            sum1 += weighted * b1[i]
            sum2 += weighted * b2[i]
            sum3 += weighted * b3[i]
        out[j], out[j + 1] = sum_lanes(sum0), sum_lanes(sum1)
        out[j + 2], out[j + 3] = sum_lanes(sum2), sum_lanes(sum3)


@kernel
def compute_gram(
    weight: SimdArray, rows: SimdMatrix, first: int, count: int, low: int, high: int, out: Matrix
) -> None:
    """`compute_dot` of each pair of several rows, in the lower triangle."""
    if count < 5:
        _compute_gram_of_three(weight, rows, first, count, low, high, out)
    else:
        _compute_gram_of_five(weight, rows, first, low, high, out)
    for a in range(3 if count < 5 else 5, count):
        compute_dots(weight, rows[first + a], rows, first, a + 1, low, high, out[a])


@kernel
def _compute_gram_of_three(
    weight: SimdArray, rows: SimdMatrix, first: int, count: int, low: int, high: int, out: Matrix
) -> None:
    r0, r1, r2 = rows[first], rows[first + min(1, count - 1)], rows[first + min(2, count - 1)]
    s00 = s10 = s11 = s20 = s21 = s22 = broadcast(0.0)
    for i in range(low, high, LANES):
        w0, w1 = weight[i] * r0[i], weight[i] * r1[i]
        s00, s10, s20 = s00 + w0 * r0[i], s10 + w0 * r1[i], s20 + w0 * r2[i]
        s11, s21, s22 = s11 + w1 * r1[i], s21 + w1 * r2[i], s22 + weight[i] * r2[i] * r2[i]
    out[0, 0], out[1, 0], out[1, 1] = sum_lanes(s00), sum_lanes(s10), sum_lanes(s11)
    out[2, 0], out[2, 1], out[2, 2] = sum_lanes(s20), sum_lanes(s21), sum_lanes(s22)


@kernel
def _compute_gram_of_five(
    weight: SimdArray, rows: SimdMatrix, first: int, low: int, high: int, out: Matrix
) -> None:
    r0 = rows[first]
    r1 = rows[first + 1]
    r2 = rows[first + 2]
    r3 = rows[first + 3]
    r4 = rows[first + 4]
    s00 = s10 = s11 = s20 = s21 = s22 = s30 = s31 = s32 = s33 = broadcast(0.0)
    s40 = s41 = s42 = s43 = s44 = broadcast(0.0)
    for i in range(low, high, LANES):
        a0, a1, a2, a3, a4, w = r0[i], r1[i], r2[i], r3[i], r4[i], weight[i]
        w0, w1, w2, w3 = w * a0, w * a1, w * a2, w * a3
        s00 = s00 + w0 * a0
        s10 = s10 + w0 * a1
        s20 = s20 + w0 * a2
        s30 = s30 + w0 * a3
        s40 = s40 + w0 * a4
        s11, s21, s31, s41 = s11 + w1 * a1, s21 + w1 * a2, s31 + w1 * a3, s41 + w1 * a4
        s22, s32, s42 = s22 + w2 * a2, s32 + w2 * a3, s42 + w2 * a4
        s33, s43, s44 = s33 + w3 * a3, s43 + w3 * a4, s44 + w * a4 * a4
    out[0, 0], out[1, 0], out[1, 1] = sum_lanes(s00), sum_lanes(s10), sum_lanes(s11)
    out[2, 0], out[2, 1], out[2, 2] = sum_lanes(s20), sum_lanes(s21), sum_lanes(s22)
    out[3, 0], out[3, 1] = sum_lanes(s30), sum_lanes(s31)
    out[3, 2], out[3, 3] = sum_lanes(s32), sum_lanes(s33)
    out[4, 0], out[4, 1], out[4, 2] = sum_lanes(s40), sum_lanes(s41), sum_lanes(s42)
    out[4, 3], out[4, 4] = sum_lanes(s43), sum_lanes(s44)


@kernel
def clear_equations(system: LinearSystem, count: int) -> None:
    unknowns, information = system.indices, system.information
    for a in range(count):
        system.gradient[unknowns[a]] = 0.0
        for b in range(count):
            information[unknowns[a], unknowns[b]] = 0.0


@kernel
def factorize_ldl(system: LinearSystem, count: int, eliminate: int) -> None:
    """L D L' of the free unknowns' information, for the first ``eliminate`` columns.

    `ldl_factor` holds L below its diagonal, and the Schur complement in the remaining columns.
    """
    unknowns = system.indices
    information = system.information
    factor = system.ldl_factor
    pivots = system.inverse_pivots
    for a in range(count):
        for b in range(a + 1):
            factor[a, b] = information[unknowns[a], unknowns[b]]
    min_relative_pivot = 1.0
    for j in range(eliminate):
        pivot, diagonal = factor[j, j], abs(information[unknowns[j], unknowns[j]])
        usable = not system.active_set[j] and pivot > _NEGLIGIBLE_PIVOT * diagonal
        if not system.active_set[j] and pivot <= min_relative_pivot * diagonal:
            min_relative_pivot = min(min_relative_pivot, pivot / diagonal if diagonal > 0 else 0.0)
        pivots[j] = reciprocal = 1 / pivot if usable else 0.0
        for a in range(count - 1, j, -1):
            multiple = factor[a, j] * reciprocal
            for b in range(j + 1, a + 1):
                factor[a, b] -= multiple * factor[b, j]
            factor[a, j] = multiple
    system.min_relative_pivot = min_relative_pivot


@kernel
def substitute_forward(system: LinearSystem, count: int) -> float:
    """Turn ``direction`` from g into the inverse of L D times g. Returns g' H^-1 g."""
    direction, factor, size = system.direction, system.ldl_factor, 0.0
    for a in range(count):
        for b in range(a):
            direction[a] -= factor[a, b] * direction[b]
    for a in range(count):
        size += direction[a] * system.inverse_pivots[a] * direction[a]
        direction[a] *= system.inverse_pivots[a]
    return size


@kernel
def substitute_back(system: LinearSystem, count: int) -> None:
    direction, factor = system.direction, system.ldl_factor
    for a in range(count - 1, 0, -1):
        for b in range(a):
            direction[b] -= factor[a, b] * direction[a]


@kernel
def solve_bounded(system: LinearSystem, count: int) -> float:
    """The step within `step_bounds` that maximizes g's - s'Hs/2. Returns twice that maximum.

    This is an active-set method.
    """
    step, direction, active_set, gain = system.step, system.direction, system.active_set, 0.0
    for a in range(count):
        step[a], direction[a] = 0.0, system.gradient[system.indices[a]]
    for _ in range(3 * count):
        factorize_ldl(system, count, count)
        size = substitute_forward(system, count)
        substitute_back(system, count)
        fraction, blocking_index = 1.0, -1
        for a in range(count):
            allowed = system.step_bounds[a, int(direction[a] > 0)] - step[a]
            if abs(fraction * direction[a]) > abs(allowed):
                fraction, blocking_index = abs(allowed / direction[a]), a
        for a in range(count):
            step[a] += fraction * direction[a]
        gain += size * fraction * (2 - fraction)
        if blocking_index >= 0:
            active_set[blocking_index] = 1 if direction[blocking_index] > 0 else -1
        elif not _has_active_bound(system, count):
            break
        _compute_gradient_after_step(system, count)
        if blocking_index < 0 and not _release_one_bound(system, count):
            break
    return gain


@kernel
def _has_active_bound(system: LinearSystem, count: int) -> bool:
    found = False
    for a in range(count):
        found |= abs(system.active_set[a]) == 1
    return found


@kernel
def _compute_gradient_after_step(system: LinearSystem, count: int) -> None:
    unknowns = system.indices
    for a in range(count):
        system.direction[a] = system.gradient[unknowns[a]]
        for b in range(count):
            system.direction[a] -= system.information[unknowns[a], unknowns[b]] * system.step[b]


@kernel
def _release_one_bound(system: LinearSystem, count: int) -> bool:
    for a in range(count):
        if abs(system.active_set[a]) == 1 and system.active_set[a] * system.direction[a] < 0:
            system.active_set[a] = 0
            return True
    return False
