"""Which noise models the options allow, and the engine's tables of them."""

import math
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from unbraid._core.errors import InputError
from unbraid._core.levels import EXTRA_COMPLEXITY_PENALTY
from unbraid._engine.records.constants import FUSED
from unbraid._engine.records.noise import NoiseTables
from unbraid._families.definitions import Support, get_family
from unbraid._families.noise_model import (
    CONSTANT_CV,
    FAMILY_VARIANTS,
    FIRST_SHAPE,
    KNOWN,
    LOG_LINEAR,
    LOG_QUADRATIC,
    POWER,
    PREDICTOR_NAMES,
    SEPARATE,
    SHARED,
    TREND,
    VARIANCE_MODEL_COUNT,
    NoiseModel,
    get_noise_model,
)
from unbraid._families.program import Program, load_program
from unbraid._fitting.curve_compilation import stack_padded
from unbraid._model.description import Model

_CONSTANT = (KNOWN, SHARED, SEPARATE)
_VARIANCE_MODELS = {
    "auto": (SHARED, SEPARATE, CONSTANT_CV, POWER, LOG_LINEAR, LOG_QUADRATIC),
    "shared": (SHARED,),
    "separate": (SEPARATE,),
    "proportional": (POWER, CONSTANT_CV),
    "varying": (LOG_LINEAR, LOG_QUADRATIC),
}
_RANDOM_EFFECT_COUNTS = {"auto": (0, 1, 2), "none": (0,), "intercept": (1,), "slope": (2,)}
# The families that "auto" may choose, and the log-likelihood that each must gain beyond BIC's
# penalty. The lognormal has the most, because its curve is not the mean.
_FAMILY_PENALTIES = {
    "gaussian": 0.0,
    "binomial": 0.0,
    "poisson": 0.0,
    "negative_binomial": 0.0,
    "student_t": 1.0,
    "skewed": 0.0,
    "gamma": EXTRA_COMPLEXITY_PENALTY + 1,
    "lognormal": EXTRA_COMPLEXITY_PENALTY + 2,
}


_POWER_PENALTY = 0.5  # over a constant coefficient of variation


class NoiseOptions(NamedTuple):
    """All that decides which noise models are allowed."""

    family: str
    noise: str  # a choice of `Model.noise`, or "known"
    random_effects: str
    row_options: frozenset[str]
    is_mixture: bool
    has_ridge: bool


def resolve_noise_options(
    model: Model, row_options: frozenset[str], has_ridge: bool, allows_any_family: bool
) -> NoiseOptions:
    """Naming the noise, or the random effects, without a family keeps the Gaussian likelihood.

    ``allows_any_family`` lifts that rule for the noise, as the choice of a curve count requires.
    """
    has_errors, family = "y_error" in row_options, model.family
    if has_errors and not isinstance(model.noise, str):
        raise InputError(
            "y_error and a known noise both give the standard deviation. Drop one, or use "
            "noise='shared' to rescale y_error."
        )
    if model.random_effects in ("intercept", "slope") and "subjects" not in row_options:
        raise InputError(
            f"random_effects={model.random_effects!r} needs subjects. Give each row's subject."
        )
    noise = (
        model.noise
        if isinstance(model.noise, str) and (model.noise, has_errors) != ("auto", True)
        else "known"
    )
    if family == "auto" and "trials" in row_options:
        family = "binomial"
    elif family == "auto" and (
        (noise != "auto" and not allows_any_family)
        or model.random_effects in ("intercept", "slope")
    ):
        family = "gaussian"
    random_effects = model.random_effects if "subjects" in row_options else "none"
    return NoiseOptions(
        family, noise, random_effects, row_options, len(model.curves) > 1, has_ridge
    )


@lru_cache(maxsize=256)
def build_noise_tables(options: NoiseOptions) -> NoiseTables:
    noise_models = _list_noise_models(options)
    shape = (len(FAMILY_VARIANTS), VARIANCE_MODEL_COUNT)
    is_allowed, requirements = np.zeros((2, *shape), np.int64)
    program_indices, extra_penalties = np.full(shape, FUSED), np.zeros(shape)
    shape_counts, is_location_scale = np.zeros((2, len(FAMILY_VARIANTS)), np.int64)
    programs: list[Program] = []
    for noise_model in noise_models:
        at = index, variance_model = _locate_noise_model(noise_model)
        is_allowed[at], requirements[at] = True, _find_requirements(noise_model, options)
        is_location_scale[index] = noise_model.family.is_location_scale
        extra_penalties[at] = _POWER_PENALTY * (variance_model == POWER)
        extra_penalties[at] += _FAMILY_PENALTIES.get(
            noise_model.family_name, 0
        ) + EXTRA_COMPLEXITY_PENALTY * (variance_model > SEPARATE)
        if noise_model != get_noise_model("gaussian", min(variance_model, SEPARATE)):
            program_indices[at] = len(programs)
            programs.append(load_program(noise_model))
            shape_counts[index] = sum(FIRST_SHAPE <= p < TREND for p in programs[-1].predictors)
    base_family, base_variance_model = _locate_noise_model(noise_models[0])
    return NoiseTables(
        is_allowed=is_allowed,
        program_indices=program_indices,
        requirements=requirements,
        extra_penalties=extra_penalties,
        shape_counts=shape_counts,
        random_effect_counts=np.array([count for _, count in FAMILY_VARIANTS]),
        is_location_scale=is_location_scale,
        **_stack_programs(programs),
        base_family=base_family,
        base_variance_model=base_variance_model,
        has_family_choice=options.family == "auto",
        # A Gaussian with half a step is a probability on the grid to 1.5%. The other value is the
        # standard deviation of rounding itself.
        min_scale_in_steps=0.5 if options.family == "auto" else 1 / math.sqrt(12),
    )


def _list_noise_models(options: NoiseOptions) -> list[NoiseModel]:
    """The simplest comes first. If the options leave none, the first conflict is an error."""
    names = list(_FAMILY_PENALTIES) if options.family == "auto" else [options.family]
    allowed, conflicts = [], []
    for name, effect_count in product(names, _RANDOM_EFFECT_COUNTS[options.random_effects]):
        for variance_model in _list_variance_models(name, options):
            noise_model = get_noise_model(
                name,
                variance_model,
                effect_count,
                "censored" in options.row_options,
                "x_error" in options.row_options,
            )
            if conflict := _find_conflict(noise_model, options):
                conflicts.append(conflict)
            elif options.family != "auto" or _is_automatic(noise_model, options):
                allowed.append(noise_model)
    if not allowed:
        raise InputError(
            "{} cannot be combined with {}. Drop one of the two.".format(*conflicts[0])
        )
    return allowed


def _list_variance_models(family_name: str, options: NoiseOptions) -> list[int]:
    if options.noise == "known" or not get_family(family_name).has_scale:
        return [KNOWN]
    listed = _VARIANCE_MODELS[options.noise]
    return list(
        dict.fromkeys(SHARED if m == SEPARATE and not options.is_mixture else m for m in listed)
    )


def _find_conflict(noise_model: NoiseModel, options: NoiseOptions) -> tuple[str, str] | None:
    """Two options that the noise model cannot serve together."""
    family, given = noise_model.family, options.row_options
    family_text, noise_text = f"family={noise_model.family_name!r}", f"noise={options.noise!r}"
    effects_text = f"random_effects={options.random_effects!r}"
    has_effects = noise_model.random_effect_count > 0
    is_constant = noise_model.variance_model in _CONSTANT
    rules = (
        ("trials" in given and noise_model.family_name != "binomial", family_text, "trials"),
        ("y_error" in given and not family.is_location_scale, family_text, "y_error"),
        ("x_error" in given and not family.is_location_scale, family_text, "x_error"),
        ("censored" in given and family.log_tails is None, family_text, "censored"),
        (options.noise == "known" and not family.is_location_scale, family_text, "a known noise"),
        (
            noise_model.variance_model in (CONSTANT_CV, POWER) and not family.is_location_scale,
            family_text,
            noise_text,
        ),
        (
            options.noise in ("proportional", "varying") and not family.has_scale,
            family_text,
            noise_text,
        ),
        ("x_error" in given and not is_constant, "x_error", noise_text),
        ("x_error" in given and "censored" in given, "x_error", "censored"),
        (has_effects and noise_model.family_name != "gaussian", family_text, effects_text),
        (has_effects and not is_constant, noise_text, effects_text),
        (has_effects and "censored" in given, "censored", effects_text),
        (has_effects and "x_error" in given, "x_error", effects_text),
    )
    return next(((first, second) for is_violated, first, second in rules if is_violated), None)


def _is_automatic(noise_model: NoiseModel, options: NoiseOptions) -> bool:
    """Whether ``family="auto"`` tries the noise model.

    A ridge penalty is relative to a scale in the units of y. Errors in x, and censoring, make the
    residuals' shape a poor guide to the tails.
    """
    family, is_constant = noise_model.family, noise_model.variance_model in _CONSTANT
    if options.has_ridge and (
        not family.is_location_scale or noise_model.variance_model in (CONSTANT_CV, POWER)
    ):
        return False
    if family.shapes and options.row_options & {"censored", "x_error"}:
        return False
    return family.is_location_scale or is_constant


def _find_requirements(noise_model: NoiseModel, options: NoiseOptions) -> Support:
    family, required = noise_model.family, noise_model.family.support
    if noise_model.variance_model == CONSTANT_CV:
        required |= Support.ONE_SIGN
    if (
        options.family == "auto"
        and noise_model.family_name != "gaussian"
        and not family.is_discrete
    ):
        required |= Support.CONTINUOUS  # A shape could otherwise fit the grid of rounded values.
    return required


def _locate_noise_model(noise_model: NoiseModel) -> tuple[int, int]:
    return FAMILY_VARIANTS.index(
        (noise_model.family_name, noise_model.random_effect_count)
    ), noise_model.variance_model


def _stack_programs(programs: list[Program]) -> dict[str, Any]:
    tapes = [program.tape for program in programs]
    starts = np.cumsum([0, *(len(tape.instructions) for tape in tapes)])
    priors = np.zeros((len(programs), len(PREDICTOR_NAMES), 2))
    for table, program in zip(priors, programs, strict=True):
        for predictor, (mean, sd) in program.priors.items():
            table[predictor] = mean, sd**-2
    return {
        "instructions": np.concatenate(
            [tape.instructions for tape in tapes] or [np.zeros((0, 0), np.int64)]
        ),
        "section_starts": stack_padded(
            [np.add(t.section_starts, s) for t, s in zip(tapes, starts, strict=False)], np.int64
        ),
        "scalars": stack_padded([tape.scalars for tape in tapes], np.float64),
        "scalar_counts": np.array([len(tape.scalars) for tape in tapes], np.int64),
        "predictors": stack_padded([program.predictors for program in programs], np.int64),
        "predictor_counts": np.array([len(program.predictors) for program in programs], np.int64),
        "priors": priors,
        "register_count": max((tape.register_count for tape in tapes), default=0),
    }
