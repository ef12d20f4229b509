"""The state of the global search."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from unbraid._engine.records.constants import FAMILY_COUNT
from unbraid._engine.records.model import ModelArrays
from unbraid._families.noise_model import VARIANCE_MODEL_COUNT
from unbraid._formula.roles import FREQUENCY
from unbraid._jit.records import (
    LANES,
    IntMatrix,
    IntVector,
    Matrix,
    Record,
    SimdArray,
    SimdMatrix,
    Vector,
    allocate_aligned,
)

_MAX_VISITED = 64
MAX_FFT_LENGTH = 2048
PEAK_COUNT = 4  # of a periodogram
# Three weight degrees, each with and without outliers.
NUISANCE_MODEL_COUNT = FAMILY_COUNT * VARIANCE_MODEL_COUNT * 6


@dataclass(eq=False)
class Search(Record):
    lack_of_fit: Vector  # (K): each curve's largest scaled diagnostic in the best solution
    overlap: Matrix  # (K, K): sums of products of weighted responsibilities
    previous_counts: Vector
    visits: Matrix  # the criteria of local maxima, before and after selecting the nuisance model
    cumulative_weights: SimdArray  # for sampling rows
    inlier_threshold: SimdArray  # the log density that a RANSAC candidate must exceed
    nearest_curve: SimdArray
    outlier_distance: SimdArray  # the standardized residual from that curve
    is_model_tried: IntVector  # by family, variance model, weight degree and outlier flag
    scale_gains: Vector  # predicted for each variance model
    # (K, any), in Jacobian order: a bit for each term with the parameter, and 0 for a baseline.
    term_masks: IntMatrix
    term_gains: Vector  # by parameter of a single curve: the log-likelihood that its terms add
    weight_sums: Vector  # cumulative, of one curve's working weights
    residual_sums: Vector  # cumulative, of its weighted residuals
    windows: IntMatrix  # (2, 2): the row ranges with the highest and the lowest residuals
    peak_windows: IntMatrix  # row ranges
    spectrum: SimdMatrix  # the real part, the imaginary part and the power
    peak_frequencies: Vector
    peak_powers: Vector
    # Sums over the curves, valid with `scale_gains`: squared z values, and the Poisson dispersion.
    skewness_statistic: float = 0.0
    heavy_tail_statistic: float = 0.0
    light_tail_statistic: float = 0.0
    poisson_dispersion: float = 0.0
    has_score_tests: bool = False
    move_count: int = 0
    stall_count: int = 0  # of the moves since the last improvement
    return_count: int = 0  # of those that were independent of the best solution, and reached it
    max_stall_count: float = 0.0
    may_defer: bool = False  # the selection of the nuisance model; see `local_search`
    has_deferred: bool = False  # after the last move
    # Diagnostics of the best solution.
    has_weak_support: bool = False
    may_have_outliers: bool = False
    has_empty_curve: bool = False
    has_suspect_term: bool = False
    screening_criterion: float = 0.0  # of the best solution; -inf if moves are not screened
    frequency_hint: float = 0.0
    visit_count: int = 0
    pool_count: int = 0
    best_criterion: float = 0.0  # before the final change of the weight degree
    misfit_criterion: float = 0.0  # the best of the solutions excluded for lack of fit
    weight_degree_limit: int = 0
    disabled_features: int = 0
    stabilizing_power: float = 0.0  # for the current move
    orders_by_share: bool = False
    cost: int = 0  # of the current group
    cost_until_poll: int = 0
    poll_address: int = 0


def allocate_search(model: ModelArrays, width: int) -> Search:
    component_count = model.curve_count + 1
    return Search(
        np.zeros(component_count),
        np.zeros((component_count, component_count)),
        np.zeros(component_count),
        np.zeros((_MAX_VISITED, 2)),
        cumulative_weights=allocate_aligned(width),
        inlier_threshold=allocate_aligned(width),
        nearest_curve=allocate_aligned(width),
        outlier_distance=allocate_aligned(width),
        is_model_tried=np.zeros(NUISANCE_MODEL_COUNT, np.int64),
        scale_gains=np.zeros(VARIANCE_MODEL_COUNT),
        term_masks=_find_term_masks(model),
        term_gains=np.zeros(model.parameter_count),
        weight_sums=np.zeros(width),
        residual_sums=np.zeros(width),
        windows=np.zeros((2, 2), np.int64),
        peak_windows=np.zeros((model.parameter_count, 2), np.int64),
        spectrum=allocate_aligned(3, LANES * (MAX_FFT_LENGTH + 1) * (FREQUENCY in model.role)),
        peak_frequencies=np.zeros(PEAK_COUNT + 2),
        peak_powers=np.zeros(PEAK_COUNT),
    )


@lru_cache(maxsize=256)
def _find_term_masks(model: ModelArrays) -> IntMatrix:
    """A term is a set of nonlinear parameters, with the solvable ones that multiply it.

    Nonlinear parameters that no solvable one multiplies make up one more term.
    """
    masks = np.zeros_like(model.parameter_indices[:-1])
    for k, row in enumerate(masks):
        indices = model.parameter_indices[k, : model.block_sizes[k]]
        solvable, nonlinear = np.split(indices, [model.solvable_counts[k]])
        dependencies = model.affects_derivative[np.ix_(nonlinear, solvable)] > 0
        columns = list(map(tuple, dependencies.T))
        terms = dict.fromkeys([tuple(~dependencies.any(axis=1)), *columns])
        for bit, term in enumerate(filter(any, terms)):
            row[: len(indices)] |= np.array([*(column == term for column in columns), *term]) << bit
    return masks
