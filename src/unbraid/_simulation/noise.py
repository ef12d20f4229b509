"""The noise that `simulate` draws: a family with its scale and shape, and random effects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.optimize import least_squares

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._families.definitions import SHAPES, Family, get_family
from unbraid._formula.expression import evaluate_expression
from unbraid._model import Model
from unbraid._model.curve import check_finite, check_mapping

_DEFAULT_SHAPES = {"degrees_of_freedom": 4.0, "skewness": 1.0, "excess_kurtosis": 2.0}
_EFFECT_PARAMETERS = {
    "intercept": ("intercept_sd",),
    "slope": ("intercept_sd", "slope_sd", "correlation"),
}
# The closed interval of a curve's values, for the families that limit it.
_MEAN_RANGES = {"beta": (0, 1), "binomial": (0, 1)}


@dataclass(frozen=True)
class NoiseSampler:
    family_name: str
    values: dict[str, float]  # of the names in the family's expressions, besides the mean
    is_proportional: bool
    effect_factor: Floats  # Cholesky factor of the covariance of a subject's intercept and slope

    @property
    def family(self) -> Family:
        return get_family(self.family_name)

    def draw_additive(self, count: int, rng: np.random.Generator) -> Floats:
        """The noise of a location-scale family, which can be drawn before the means are known."""
        return (
            self._draw(np.zeros(count), rng) if self.family.is_location_scale else np.zeros(count)
        )

    def draw_responses(self, means: Floats, additive: Floats, rng: np.random.Generator) -> Floats:
        if self.family.is_location_scale:
            return means + additive * (abs(means) if self.is_proportional else 1)
        low, high = _MEAN_RANGES.get(
            self.family_name, (0, 1e15 if self.family.is_discrete else 1e300)
        )
        is_inside = (low <= means) & (means <= high)
        if not self.family.is_discrete:
            is_inside &= (means != low) & (means != high)
        if not is_inside.all():
            raise InputError(
                f"A curve has the value {means[~is_inside][0]:g}, which is not a possible mean of "
                f"family={self.family_name!r}. Narrow its x_range or its bounds."
            )
        # The binomial family draws proportions.
        responses = self._draw(means, rng) * self.values["trials"]
        return np.rint(responses) if self.family.is_discrete else responses

    def _draw(self, means: Floats, rng: np.random.Generator) -> Floats:
        values = self.values | {"mean": means}
        return self.family.draw(
            rng, lambda node: np.broadcast_to(evaluate_expression(node, values), means.shape)
        )


def build_noise_sampler(
    model: Model, parameters: Mapping[str, Any], trials: int | None, has_subjects: bool
) -> NoiseSampler:
    name = model.family if model.family != "auto" else "binomial" if trials else "gaussian"
    family, effects = get_family(name), _EFFECT_PARAMETERS.get(model.random_effects, ())
    _check_combination(model, name, trials is not None, has_subjects)
    needs_scale = family.has_scale and isinstance(model.noise, str)
    allowed = [*["scale"] * needs_scale, *dict(family.shapes), *effects]
    given = {
        key: check_finite(value, f"{key} in noise_parameters")
        for key, value in check_mapping(parameters, "noise_parameters").items()
    }
    if unused := given.keys() - set(allowed):
        raise InputError(
            f"noise_parameters names {min(map(str, unused))!r}, which this model does not use. "
            f"It uses {', '.join(allowed) or 'none'}."
        )
    scale = given.get("scale", 1.0) if isinstance(model.noise, str) else model.noise
    if scale <= 0:
        raise InputError(f"scale in noise_parameters is {scale:g}; expected a number above 0.")
    values = {"scale": scale, "trials": trials or 1} | _solve_shapes(family, given)
    factor = _build_effect_factor(effects, given, scale)
    return NoiseSampler(name, values, model.noise == "proportional", factor)


def _check_combination(model: Model, name: str, has_trials: bool, has_subjects: bool) -> None:
    family, has_effects = get_family(name), model.random_effects in _EFFECT_PARAMETERS
    family_text, noise_text = f"family={name!r}", f"noise={model.noise!r}"
    effects_text = f"random_effects={model.random_effects!r}"
    if has_effects and not has_subjects:
        raise InputError(f"{effects_text} needs subjects. Give the number of subjects per group.")
    for is_violated, first, second in (
        (has_trials and name != "binomial", family_text, "trials"),
        (not family.has_scale and not isinstance(model.noise, str), family_text, noise_text),
        (model.noise == "proportional" and not family.is_location_scale, family_text, noise_text),
        (model.noise in ("separate", "varying"), "simulate", noise_text),
        (has_effects and name != "gaussian", family_text, effects_text),
        (model.share_variables, "simulate", "share_variables"),
    ):
        if is_violated:
            raise InputError(f"{first} cannot be combined with {second}. Change the model.")


def _solve_shapes(family: Family, given: dict[str, float]) -> dict[str, float]:
    """The family's unconstrained shapes that give the named ones, such as a skewness.

    The defaults apply only if none is given. Any that is left out stays near its prior's mean.
    """
    if not family.shapes:
        return {}
    nodes = dict(family.shapes)
    targets = {key: given[key] for key in nodes if key in given}
    targets = targets or {key: _DEFAULT_SHAPES[key] for key in nodes}
    names = [shape.value for shape in SHAPES[: len(nodes)]]

    def compute_errors(shapes: Floats) -> list[float]:
        values = dict(zip(names, shapes, strict=True))
        return [
            np.arcsinh(evaluate_expression(nodes[k], values)) - math.asinh(targets[k])
            for k in targets
        ]

    solution = least_squares(compute_errors, [mean for mean, _ in family.shape_priors])
    if not solution.cost < 1e-8:
        raise InputError(f"The family has no distribution with {targets}. Give milder values.")
    return dict(zip(names, solution.x.tolist(), strict=True))


def _build_effect_factor(effects: tuple[str, ...], given: dict[str, float], scale: float) -> Floats:
    """The standard deviations default to the noise's scale, and the correlation to 0."""
    defaults = {"intercept_sd": scale, "slope_sd": scale, "correlation": 0.0}
    intercept_sd, slope_sd, correlation = (
        given.get(key, default) if key in effects else 0.0 for key, default in defaults.items()
    )
    if min(intercept_sd, slope_sd) < 0 or abs(correlation) > 1:
        raise InputError(
            "In noise_parameters, intercept_sd and slope_sd must be 0 or more, and correlation "
            "from -1 to 1."
        )
    return np.array(
        [[intercept_sd, 0], [slope_sd * correlation, slope_sd * math.sqrt(1 - correlation**2)]]
    )
