"""A noise model: a family, a variance model and the row options, combined into expressions."""

from dataclasses import dataclass
from functools import cache, cached_property

from unbraid._families.definitions import DEFINITIONS, MEAN, SCALE, SHAPES, Family, get_family
from unbraid._families.random_effects import (
    RandomEffects,
    build_random_effects,
    build_variance_floor,
)
from unbraid._formula.expression import ZERO, Node, differentiate, make_name, substitute_nodes

# Variance models. From SEPARATE on, each curve has its own parameters. With u = mean/y_size:
#   CONSTANT_CV                 scale = exp(level) |u|
#   POWER                       scale = exp(level) sqrt(exp(2 floor) + |u|^(2 power))
#   LOG_LINEAR, LOG_QUADRATIC   scale = exp(level) sqrt(exp(2 floor) + exp(2 trend(x)))
# A family without a scale has KNOWN.
KNOWN, SHARED, SEPARATE, CONSTANT_CV, POWER, LOG_LINEAR, LOG_QUADRATIC, VARIANCE_MODEL_COUNT = (
    range(8)
)
VARIANCE_MODEL_NAMES = ("known", "shared", "separate", *["proportional"] * 2, *["varying"] * 2)

# The engine's family index selects a family and a number of random effects.
FAMILY_VARIANTS = (*((name, 0) for name in DEFINITIONS), ("gaussian", 1), ("gaussian", 2))

# The nuisance predictors. The trend is a polynomial in x without a constant; the rest are numbers.
PREDICTOR_NAMES = ("level", "floor", "power", "shape0", "shape1", "shape2", "trend")
LEVEL, FLOOR, EXPONENT, FIRST_SHAPE, TREND = 0, 1, 2, 3, 6
SHAPE_COUNT = len(SHAPES)

_LEVEL, _FLOOR, _POWER, *_, _TREND = map(make_name, PREDICTOR_NAMES)
_Y_SIZE, _MIN_VARIANCE, _X_VARIANCE = map(make_name, ("y_size", "min_variance", "x_variance"))
RELATIVE_ERROR, CENSORED = make_name("relative_error"), make_name("censored")


@dataclass(frozen=True)
class NoiseModel:
    """Expressions in `MEAN`, which the caller clips with `clip_mean`, and in the predictors."""

    family_name: str
    variance_model: int
    random_effect_count: int = 0
    is_censored: bool = False
    has_x_error: bool = False

    @property
    def family(self) -> Family:
        return get_family(self.family_name)

    @property
    def _min_variance(self) -> Node:
        if not self.random_effect_count:
            return _MIN_VARIANCE
        return _MIN_VARIANCE + build_variance_floor(self.random_effect_count)

    @cached_property
    def squared_scale(self) -> Node:
        squared_mean = (MEAN / _Y_SIZE) ** 2
        if self.variance_model <= SEPARATE:
            factor: Node | float = 1.0
        elif self.variance_model == CONSTANT_CV:
            factor = squared_mean
        else:
            power_law = _POWER * (squared_mean + 1e-100).apply("log")
            log_term = power_law if self.variance_model == POWER else 2 * _TREND
            factor = (2 * _FLOOR).apply("exp") + log_term.apply("exp")
        variance = (2 * _LEVEL).apply("exp") * factor + self._min_variance
        if self.family.is_location_scale:
            variance *= RELATIVE_ERROR**2
        return variance + (_X_VARIANCE if self.has_x_error else ZERO)

    @cached_property
    def scale(self) -> Node:
        return self.squared_scale.apply("sqrt")

    @cached_property
    def row_log_density(self) -> Node:
        """Of one row without random effects, with `SCALE` left as a name."""
        family = self.family
        if not self.is_censored or family.log_tails is None:
            return family.log_density
        lower, upper = family.log_tails
        return CENSORED.apply(
            "select", upper, (-CENSORED).apply("select", lower, family.log_density)
        )

    @cached_property
    def random_effects(self) -> RandomEffects:
        variance = (2 * _LEVEL).apply("exp") + self._min_variance
        return build_random_effects(self.random_effect_count, variance)

    @cached_property
    def unit_log_density(self) -> Node:
        """`row_log_density` with the row's part of any random effects."""
        correction = self.random_effects.log_density_term if self.random_effect_count else ZERO
        return self.row_log_density + correction

    @cached_property
    def log_density(self) -> Node:
        return self.insert_scale(self.unit_log_density)

    def differentiate_totally(self, expression: Node, name: str) -> Node:
        """The chain rule through `SCALE` lets all predictors share the density's derivatives."""
        scale_derivative = differentiate(self.squared_scale, name) * (0.5 / SCALE)
        return (
            differentiate(expression, name) + differentiate(expression, "scale") * scale_derivative
        )

    @cached_property
    def predictors(self) -> tuple[int, ...]:
        """The indices of the fitted predictors, in rising order."""
        return tuple(
            index
            for index, name in enumerate(PREDICTOR_NAMES)
            if name in self.log_density.names and (index, self.variance_model) != (LEVEL, KNOWN)
        )

    @property
    def priors(self) -> dict[int, tuple[float, float]]:
        """The mean and standard deviation of each predictor's Gaussian prior, if it has one.

        They keep the variance from shrinking onto a few rows, or extrapolating to 0.
        """
        floor = (-4.0, 5.0) if self.variance_model == POWER else (-2.0, 1.5)
        shapes = dict(enumerate(self.family.shape_priors, FIRST_SHAPE))
        return {FLOOR: floor, EXPONENT: (0.8, 0.35), TREND: (0.0, 1.8)} | shapes

    def insert_scale(self, expression: Node) -> Node:
        return substitute_nodes(expression, {SCALE: self.scale})

    def clip_mean(self, mean: Node) -> Node:
        low, high = self.family.mean_limits or (None, None)
        mean = mean if low is None else mean.apply("max", low)
        return mean if high is None else mean.apply("min", high)


get_noise_model = cache(NoiseModel)
