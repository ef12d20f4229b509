"""The engine's state vector in Python. No other Python module indexes it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._engine.records import constants
from unbraid._engine.records.job import EngineOutput
from unbraid._engine.records.model import ModelArrays
from unbraid._families.noise_model import (
    CONSTANT_CV,
    FAMILY_VARIANTS,
    POWER,
    SEPARATE,
    SHAPE_COUNT,
    VARIANCE_MODEL_NAMES,
)
from unbraid._fitting.compilation import CompiledModel
from unbraid._formula.expression import evaluate_expression
from unbraid._formula.splines import scale_spline_formula
from unbraid._results.mixing import Mixing, convert_share_coefficients

_SCALE_FORMS = {CONSTANT_CV: "constant_cv", POWER: "power"}


class State(NamedTuple):
    """Views of the parts of one state, or of one in each row. Writing to them changes it."""

    parameters: Floats
    scale_blocks: Floats  # (curves, terms + 3)
    log_weights: Floats  # (curves + 1, terms)
    shapes: Floats
    fields: Floats  # indexed by `FAMILY` to `DEGENERATE_COUNT`

    @property
    def objective(self) -> Floats:
        return self.fields[..., constants.OBJECTIVE]

    @property
    def criterion(self) -> Floats:
        return self.fields[..., constants.CRITERION]

    @property
    def has_outliers(self) -> Floats:
        return self.fields[..., constants.HAS_OUTLIERS]

    @property
    def degenerate_count(self) -> Floats:
        return self.fields[..., constants.DEGENERATE_COUNT]

    @property
    def family(self) -> Integers:
        return self.fields[..., constants.FAMILY].astype(int)

    @property
    def variance_model(self) -> Integers:
        return self.fields[..., constants.VARIANCE_MODEL].astype(int)

    @property
    def weight_degree(self) -> Integers:
        return self.fields[..., constants.WEIGHT_DEGREE].astype(int)

    @property
    def curve_scale_blocks(self) -> Floats:
        """A copy of `scale_blocks` in which a shared block is repeated for every curve."""
        is_separate = (self.variance_model >= SEPARATE)[..., None, None]
        blocks = np.where(is_separate, self.scale_blocks, self.scale_blocks[..., :1, :])
        blocks[..., -1] = self.scale_blocks[..., -1]  # Smoothness is never shared.
        return blocks


def split_state(arrays: ModelArrays, state: Floats) -> State:
    leading, curve_count, first = state.shape[:-1], arrays.curve_count, arrays.parameter_count
    middle = first + curve_count * (arrays.term_count + constants.SCALE_BLOCK_EXTRAS)
    end = arrays.unknown_count - SHAPE_COUNT
    return State(
        state[..., :first],
        state[..., first:middle].reshape(*leading, curve_count, -1),
        state[..., middle:end].reshape(*leading, curve_count + 1, -1),
        state[..., end : arrays.unknown_count],
        state[..., arrays.unknown_count :],
    )


def allocate_state(arrays: ModelArrays) -> Floats:
    return np.zeros(arrays.unknown_count + constants.STATE_FIELD_COUNT)


def build_mixing(compiled: CompiledModel, output: EngineOutput) -> Mixing:
    """Return the noise and mixing-weight model of the first group."""
    arrays, state = compiled.arrays, split_state(compiled.arrays, output.state[0])
    family, effect_count = FAMILY_VARIANTS[state.family]
    blocks = state.curve_scale_blocks
    variance_model = int(state.variance_model)
    min_scale = float(output.min_scale[0])
    blocks[:, 0] -= math.log(output.typical_error[0])
    is_fused = arrays.noise.program_indices[state.family, variance_model] == constants.FUSED
    log_share = state.log_weights.copy()
    if "labels" in compiled.row_options and not (state.weight_degree or len(arrays.known_weights)):
        # The likelihood's weights are those of the unlabelled rows alone.
        log_share[:, 0] = np.log(output.residual_statistics[0, :, constants.COUNT] + 1e-3)
    mixing = Mixing(
        x_limits=output.x_limits[0],
        log_noise=blocks[:, : arrays.term_count].copy(),
        log_share=log_share,
        x_ranges=arrays.x_ranges.copy(),
        margin=arrays.margin,
        outlier_density=float(output.outlier_density[0] * state.has_outliers),
        typical_error=float(output.typical_error[0]),
        least_noise=min_scale * bool(is_fused),
        share_sd=_compute_share_sd(compiled, output) if compiled.model.share_variables else None,
    )
    if is_fused:
        return mixing
    return replace(
        mixing,
        family=family,
        scale_form=_SCALE_FORMS.get(variance_model, "polynomial"),
        log_floor=blocks[:, -3].copy() if variance_model >= POWER else None,
        power=blocks[:, -2].copy() if variance_model == POWER else None,
        shapes=tuple(state.shapes.tolist()),
        random_effect_count=effect_count,
        y_size=float(output.y_size[0]),
        min_variance=min_scale**2,
    )


def get_family_names(compiled: CompiledModel, output: EngineOutput) -> list[str]:
    return [
        FAMILY_VARIANTS[index][0]
        for index in split_state(compiled.arrays, output.state).family.tolist()
    ]


def get_noise_model_names(compiled: CompiledModel, output: EngineOutput) -> list[str]:
    return [
        VARIANCE_MODEL_NAMES[index]
        for index in split_state(compiled.arrays, output.state).variance_model.tolist()
    ]


def get_shares_model_names(compiled: CompiledModel, output: EngineOutput) -> list[str]:
    degrees = split_state(compiled.arrays, output.state).weight_degree.tolist()
    is_known = len(compiled.arrays.known_weights)
    return ["known" if is_known else "varying" if degree else "constant" for degree in degrees]


def get_outlier_flags(compiled: CompiledModel, output: EngineOutput) -> np.ndarray:
    return split_state(compiled.arrays, output.state).has_outliers > 0


@np.errstate(all="ignore")
def compute_curve_noise(compiled: CompiledModel, output: EngineOutput) -> Floats:
    """Return (groups, curves): a constant scale in the units of y, or else the RMS residual."""
    state = split_state(compiled.arrays, output.state)
    is_constant = (state.variance_model <= SEPARATE) & (
        compiled.arrays.noise.is_location_scale[state.family] > 0
    )
    counts, rss = (
        output.residual_statistics[:, :-1, column] for column in (constants.COUNT, constants.RSS)
    )
    scale = np.maximum(np.exp(state.curve_scale_blocks[..., 0]), output.min_scale[:, None])
    return np.where(is_constant[:, None], scale, np.sqrt(rss / np.maximum(counts, 1e-300)))


def compute_typical_noise(compiled: CompiledModel, output: EngineOutput) -> Floats:
    """Return each group's residual standard deviation over the rows assigned to curves."""
    if compiled.arrays.known_scale:
        return compiled.arrays.known_scale * output.typical_error
    totals = output.residual_statistics[:, :-1].sum(axis=1)
    return np.sqrt(totals[:, constants.RSS] / np.maximum(totals[:, constants.COUNT], 1e-300))


def _compute_share_sd(compiled: CompiledModel, output: EngineOutput) -> Floats:
    """Return (curves, 1 + variables): the standard errors of `Mixing.share_coefficients`."""
    arrays, information = compiled.arrays, output.information
    scale = np.sqrt(np.where(np.diag(information) > 0, np.diag(information), np.inf))
    covariance = np.linalg.pinv(
        information / np.outer(scale, scale), 1e-14, hermitian=True
    ) / np.outer(scale, scale)
    unit_vectors = split_state(arrays, np.eye(arrays.unknown_count)).log_weights
    gradient = convert_share_coefficients(unit_vectors, output.x_limits[0])
    return np.sqrt(np.maximum(np.einsum("ikt,ij,jkt->kt", gradient, covariance, gradient), 0))


def count_free_parameters(output: EngineOutput) -> Integers:
    """For each group. A penalized curve counts by its effective degrees of freedom."""
    return np.rint(output.effective_parameter_counts[:, -1]).astype(int) + output.nuisance_count


def get_curve_formula(compiled: CompiledModel, output: EngineOutput, k: int) -> str:
    """The formula of curve k in the first group. A spline's knots depend on the data."""
    definition = compiled.model.curves[k].definition
    return (
        scale_spline_formula(*output.x_limits[0, 0].tolist())
        if definition.is_smooth
        else definition.formula
    )


def evaluate_curve(compiled: CompiledModel, output: EngineOutput, k: int, x: Floats) -> Floats:
    """Evaluate curve k of the first group at x of shape (variables, rows)."""
    arrays, curve, (low, high) = compiled.arrays, compiled.curves[k], output.x_limits[0, 0]
    first = (
        (x[0] - low) / ((high - low) or 1)
        if arrays.is_smooth[k]
        else x[0] - output.origin[0] * arrays.is_shift_invariant[k]
    )
    values = {
        name: split_state(arrays, output.state[0]).parameters[index]
        for name, index in curve.parameter_indices.items()
    }
    return (
        evaluate_expression(
            curve.expression,
            values | dict(zip(compiled.model.variables, [first, *x[1:]], strict=True)),
        )
        + 0 * first
    )
