"""A noise model as a tape for the engine: its log density, scores and information at each row."""

import math
from dataclasses import astuple
from functools import cache
from typing import NamedTuple

from unbraid._core.cache import hash_sources, load_or_build
from unbraid._families.definitions import MEAN, TRIALS, Y
from unbraid._families.noise_model import (
    CENSORED,
    PREDICTOR_NAMES,
    RELATIVE_ERROR,
    SHAPE_COUNT,
    NoiseModel,
)
from unbraid._families.random_effects import SUM_NAMES
from unbraid._formula import tape
from unbraid._formula.expression import ZERO, Node, differentiate, make_name, substitute_nodes
from unbraid._formula.operations import OPCODES

_MIN_DISTANCE = 1e-8


def _build_domain_penalty(noise_model: NoiseModel) -> Node:
    """An exact penalty that keeps a count's mean above 0, and a probability within [0, 1]."""
    return TRIALS * (MEAN - _CURVE).apply("abs") if noise_model.family.is_discrete else ZERO


# A program's scalar parameters. All but the last two are predictors, at their own indices.
_SCALAR_NAMES = (*PREDICTOR_NAMES[:-1], "y_size", "min_variance")
Y_SIZE, MIN_VARIANCE = len(_SCALAR_NAMES) - 2, len(_SCALAR_NAMES) - 1

# Input rows. The static ones change only with the data. Row 1 is `tape.Y`.
_STATIC_NAMES = ("trials", "y", "censored", "relative_error", "scaled_x", "unit_fraction")
_INPUT_NAMES = (*_STATIC_NAMES, *SUM_NAMES, "curve", "trend", "x_variance")
TRIALS_ROW, Y_ROW, CENSORED_ROW, ERROR_ROW, SCALED_X_ROW, UNIT_FRACTION_ROW, DESIGN_SUMS = range(7)
RESIDUAL_SUMS = DESIGN_SUMS + 3
CURVE_ROW, TREND_ROW, X_VARIANCE_ROW = range(RESIDUAL_SUMS + 2, len(_INPUT_NAMES))

# Output rows of the E step. The log density lacks the terms that are in `log_density_offset`.
(
    LOG_DENSITY,
    MEAN_INFORMATION,
    WORKING_RESIDUAL,
    STANDARDIZED_RESIDUAL,  # the score of the location, with variance 1 under the model
    INVERSE_SD,
    POSTERIOR_COVARIANCE,  # three rows, with random effects
) = range(len(_INPUT_NAMES), len(_INPUT_NAMES) + 6)
# Output rows of the M step, by position j in `NoiseModel.predictors`. The information between
# positions j and l <= j is at INFORMATION + j(j + 1)/2 + l.
MAX_PREDICTOR_COUNT = 2 + SHAPE_COUNT
MEAN_SCORE = POSTERIOR_COVARIANCE + 3
SCORES = MEAN_SCORE + 1
CROSS_INFORMATION = SCORES + MAX_PREDICTOR_COUNT
INFORMATION = CROSS_INFORMATION + MAX_PREDICTOR_COUNT
_NAMED_ROW_COUNT = INFORMATION + math.comb(MAX_PREDICTOR_COUNT + 1, 2)
E_STEP_SECTION, M_STEP_SECTION = tape.VALUES, tape.DERIVATIVES

# The observed information of a row can be 0, but its working weight must be positive.
_MIN_RELATIVE_INFORMATION = 0.01
_CURVE = make_name("curve")


class Program(NamedTuple):
    tape: tape.Tape
    predictors: tuple[int, ...]
    priors: dict[int, tuple[float, float]]


@cache
def load_program(noise_model: NoiseModel) -> Program:
    """Symbolic differentiation takes up to 0.1 s a program, so the results are kept on disk."""
    if noise_model.is_censored:  # Its tape holds addresses that are valid only in this process.
        return _compile_program(noise_model)
    options = "-".join(map(str, astuple(noise_model)))
    return load_or_build(
        f"noise-{_hash_definitions()}-{options}", lambda: _compile_program(noise_model)
    )


@cache
def _hash_definitions() -> str:
    return hash_sources(("_families", "_formula"))


def _compile_program(noise_model: NoiseModel) -> Program:
    inputs = {name: row for row, name in enumerate(_INPUT_NAMES)}
    static = frozenset({*_STATIC_NAMES, *SUM_NAMES[:3]})
    writer = tape.TapeWriter(_SCALAR_NAMES, inputs, static, _NAMED_ROW_COUNT)
    clipped = {MEAN: noise_model.clip_mean(_CURVE)}
    offset = (math.sqrt(2 * math.pi) * RELATIVE_ERROR).apply("log")
    # Adding two halves stores the value unchanged, even if it is not finite.
    half = (
        substitute_nodes(
            noise_model.log_density + offset - _build_domain_penalty(noise_model), clipped
        )
        / 2
    )
    writer.store(OPCODES["add"], LOG_DENSITY, half, E_STEP_SECTION)
    for row, output in sorted(
        (_build_mean_outputs(noise_model) | _build_nuisance_outputs(noise_model)).items()
    ):
        section = E_STEP_SECTION if row < MEAN_SCORE else M_STEP_SECTION
        writer.store(tape.STORE_DERIVATIVE, row, substitute_nodes(output, clipped), section)
    return Program(writer.finish(), noise_model.predictors, noise_model.priors)


def _build_mean_outputs(noise_model: NoiseModel) -> dict[int, Node]:
    """The quantities of iteratively reweighted least squares."""
    family, insert_scale = noise_model.family, noise_model.insert_scale
    inverse_sd = insert_scale(family.variance) ** -0.5
    if noise_model.random_effect_count:
        effects = noise_model.random_effects
        conditional = (Y - MEAN - effects.offset) * inverse_sd
        return dict(enumerate(effects.posterior_covariance, POSTERIOR_COVARIANCE)) | {
            MEAN_INFORMATION: inverse_sd**2,
            WORKING_RESIDUAL: Y - MEAN,
            STANDARDIZED_RESIDUAL: conditional,
            INVERSE_SD: inverse_sd,
            MEAN_SCORE: conditional * inverse_sd,
        }
    location_score = differentiate(noise_model.row_log_density, "mean")
    observed = (-differentiate(location_score, "mean")).apply("max", 0)
    observed += _MIN_RELATIVE_INFORMATION / family.variance
    information = observed if family.mean_information is None else family.mean_information
    standardized = location_score / information.apply("sqrt")
    if family.mean_information is None:
        standardized = (Y - MEAN) / family.variance.apply("sqrt")
    if noise_model.is_censored:
        information = CENSORED.apply("abs").apply("select", observed, information)
    # A scale that depends on the mean adds the Gaussian's information in the log scale, 2.
    log_scale_slope = differentiate(noise_model.squared_scale, "mean") * (
        0.5 / noise_model.squared_scale
    )
    information = insert_scale(information) + 2 * log_scale_slope**2
    score = insert_scale(noise_model.differentiate_totally(noise_model.row_log_density, "mean"))
    residual = score / information
    if family.mean_limits:
        # Beyond a limit the density is constant, so the row pulls the curve towards its y instead.
        # If y is at the limit, this is the reweighting that minimizes the domain penalty.
        excess, distance = (MEAN - _CURVE).apply("abs"), (Y - _CURVE).apply("abs")
        is_inside = (MEAN - _CURVE) * (Y - MEAN)
        pull = is_inside.apply("select", 10 / distance**2, TRIALS / (distance + _MIN_DISTANCE))
        information = excess.apply("select", pull, information)
        residual = excess.apply("select", Y - _CURVE, residual)
    return {
        MEAN_INFORMATION: information,
        WORKING_RESIDUAL: residual,
        STANDARDIZED_RESIDUAL: insert_scale(standardized),
        INVERSE_SD: inverse_sd,
        MEAN_SCORE: residual * information,
    }


def _build_nuisance_outputs(noise_model: NoiseModel) -> dict[int, Node]:
    """Scores and observed information. Outside location-scale families, and with random effects,
    the information between the mean and a predictor is taken at its expectation, 0.
    """
    names = [PREDICTOR_NAMES[predictor] for predictor in noise_model.predictors]
    is_coupled = noise_model.family.is_location_scale and not noise_model.random_effect_count
    outputs, derive = {}, noise_model.differentiate_totally
    for j, name in enumerate(names):
        score = outputs[SCORES + j] = derive(noise_model.unit_log_density, name)
        outputs[CROSS_INFORMATION + j] = -derive(score, "mean") if is_coupled else ZERO
        for position, other in enumerate(names[: j + 1]):
            outputs[INFORMATION + math.comb(j + 1, 2) + position] = -derive(score, other)
    return {row: noise_model.insert_scale(output) for row, output in outputs.items()}
