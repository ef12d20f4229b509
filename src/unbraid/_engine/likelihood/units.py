"""Sums over the rows of each subject."""

from unbraid._engine.records.workspace import Data, Workspace
from unbraid._jit.compilation import inline_kernel, kernel
from unbraid._jit.intrinsics import get_scalar_view
from unbraid._jit.records import LANES, SimdArray, Vector


@kernel
def index_units(data: Data, subjects: Vector) -> None:
    """Number the subjects densely, in order of x, with an open-addressing hash table."""
    codes, units, size = data.buckets[0], data.buckets[1], data.row_count + 1
    for bucket in range(size):
        codes[bucket] = -1
    data.unit_count = 0
    for i in range(data.padded_count):
        code = int(subjects[data.order[min(i, data.row_count - 1)]])
        bucket = code * 2654435761 % size
        while codes[bucket] >= 0 and codes[bucket] != code:
            bucket = (bucket + 1) % size
        if codes[bucket] < 0:
            codes[bucket], units[bucket] = code, data.unit_count
            data.unit_count += 1
        data.unit_index[i] = units[bucket]


@kernel
def sum_by_unit(data: Data, weights: SimdArray, values: SimdArray, sums: SimdArray) -> None:
    """Entry u of ``sums`` becomes the sum of ``weights`` times ``values`` over unit u."""
    for unit in range(0, data.unit_count, LANES):
        sums[unit] = 0.0
    weight, value, total = get_scalar_view(weights), get_scalar_view(values), get_scalar_view(sums)
    for i in range(data.row_count):
        total[data.unit_index[i]] += weight[i] * value[i]


@kernel
def replace_by_unit_sums(work: Workspace, weights: SimdArray, values: SimdArray) -> None:
    """Give each row the weighted sum of ``values`` over its unit."""
    sum_by_unit(work.data, weights, values, work.evaluation.unit_sums[0])
    value, total = get_scalar_view(values), get_scalar_view(work.evaluation.unit_sums)[0]
    for i in range(work.data.padded_count):
        value[i] = total[work.data.unit_index[i]]


@kernel
def replace_by_unit_means(work: Workspace, values: SimdArray) -> None:
    """Without subjects, ``values`` stay as they are."""
    if work.model.has_subjects:
        replace_by_unit_sums(work, work.data.weight, values)
        for i in range(0, work.data.padded_count, LANES):
            values[i] *= work.data.unit_fraction[i]


@inline_kernel
def count_units(work: Workspace) -> float:
    """The sample size in information criteria."""
    return work.data.unit_count if work.model.has_subjects else work.data.total_weight
