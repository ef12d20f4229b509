"""A fit's noise model and mixing weights, as functions of x and of the curves' values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
lazy from scipy import special

from unbraid._core.columns import Array, Floats, Integers
from unbraid._core.errors import InputError
from unbraid._core.levels import CENSORED_OUTLIER_PROBABILITY, MARGIN_DENSITY
from unbraid._families.definitions import MEAN
from unbraid._families.noise_model import (
    CONSTANT_CV,
    FIRST_SHAPE,
    KNOWN,
    LOG_QUADRATIC,
    POWER,
    PREDICTOR_NAMES,
    SHAPE_COUNT,
    TREND,
    NoiseModel,
    get_noise_model,
)
from unbraid._families.random_effects import SCALED_X, SUM_NAMES, build_covariance
from unbraid._formula.expression import Node, evaluate_expression

_VARIANCE_MODELS = {"polynomial": LOG_QUADRATIC, "constant_cv": CONSTANT_CV, "power": POWER}
_FORMAT_1_KEYS = (
    "x_limits",
    "log_noise",
    "log_share",
    "x_ranges",
    "margin",
    "outlier_density",
    "typical_error",
    "least_noise",
)
_FORMAT_2_KEYS = (
    "family",
    "scale_form",
    "log_floor",
    "power",
    "shapes",
    "random_effect_count",
    "y_size",
    "min_variance",
)
# Standardized residuals at which a density without closed-form tails is integrated.
_INTEGRATION_GRID = np.sinh(np.linspace(-4.5, 4.5, 20001))


@dataclass(frozen=True, eq=False)
class Mixing:
    """Log scales and log weights are polynomials in each variable, scaled to [-1, 1].

    Their terms are 1, then each variable, then each square. Beyond the data they are constant.
    In the methods, x is (points, variables) and ``values`` is (points, curves). For the binomial
    family, y counts successes, while values and standard deviations are proportions.
    """

    # Field name -> key in a saved fit. A missing key reads as the field's default.
    STORED_KEYS: ClassVar[dict[str, str]] = {
        key: key for key in (*_FORMAT_1_KEYS, *_FORMAT_2_KEYS, "share_sd")
    }

    x_limits: Floats  # (variables, low and high)
    log_noise: Floats  # (curves, terms); relative to y_error, if that was given
    log_share: Floats  # (curves + 1, terms), before normalizing; the last row is the outliers'
    x_ranges: Floats  # (curves, low and high), infinite where a curve has none
    margin: float
    outlier_density: float  # along y; 0 without an outlier component
    typical_error: float  # of y_error; 1 without it
    least_noise: float = 0.0  # a lower limit of the scale
    # `_families.noise_model` defines how these give the scale and the density.
    family: str = "gaussian"
    scale_form: str = "polynomial"
    log_floor: Floats | None = None  # (curves,)
    power: Floats | None = None  # (curves,)
    shapes: tuple[float, ...] = (0.0,) * SHAPE_COUNT
    random_effect_count: int = 0
    y_size: float = 1.0
    min_variance: float = 0.0
    share_sd: Floats | None = None  # of `share_coefficients`, with share variables

    @property
    def format_version(self) -> int:
        """The oldest stored format whose readers would compute the same densities."""
        is_plain = self.family == "gaussian" and self.scale_form == "polynomial"
        return 1 if is_plain and self.log_floor is None and not self.random_effect_count else 2

    @property
    def share_coefficients(self) -> Floats:
        """(curves, 1 + variables): the log odds against the first curve, in the data's units."""
        return convert_share_coefficients(self.log_share, self.x_limits)

    @property
    def shape_parameters(self) -> dict[str, float]:
        """The family's shape, and the random effects, under their usual names."""
        shapes = dict(zip(PREDICTOR_NAMES[FIRST_SHAPE:TREND], self.shapes, strict=True))
        named = {
            name: float(evaluate_expression(node, shapes))
            for name, node in self._get_noise_model().family.shapes
        }
        if self.random_effect_count:
            d00, d01, d11 = (
                float(evaluate_expression(entry, shapes))
                for entry in build_covariance(self.random_effect_count)
            )
            low, high = self.x_limits[0].tolist()
            gradient = 2 / ((high - low) or 1)
            at_zero = -gradient * (low + high) / 2
            named["intercept_sd"] = math.sqrt(
                max(d00 + 2 * at_zero * d01 + at_zero**2 * d11, 1e-300)
            )
            if self.random_effect_count == 2:
                named["slope_sd"] = gradient * math.sqrt(d11)
                named["correlation"] = (
                    (d01 + at_zero * d11) / named["intercept_sd"] / math.sqrt(d11)
                )
        return named

    def compute_noise(self, x: Floats, values: Floats, trials: Floats | None = None) -> Floats:
        """(points, curves): the standard deviation of one new measurement, of a new subject.

        For Student's t it is the scale.
        """
        noise_model = self._get_noise_model()
        variance = noise_model.insert_scale(noise_model.family.variance)
        if self.random_effect_count:
            d00, d01, d11 = build_covariance(self.random_effect_count)
            variance += d00 + (2 * d01 + d11 * SCALED_X) * SCALED_X
        return np.sqrt(
            evaluate_expression(variance, self._build_inputs(x, values, trials=trials))
            + np.zeros(values.shape)
        )

    def compute_shares(self, x: Floats, is_defined: Array) -> Floats:
        """(points, curves + 1) probabilities before y is seen. A row without a component is 0."""
        log_share = self._build_design(x) @ self.log_share.T
        weight = np.exp(np.maximum(log_share - log_share.max(axis=1, keepdims=True), -600))
        weight[:, :-1] *= self._compute_range_density(x[:, :1]) * is_defined
        weight[:, -1] *= self.outlier_density > 0
        total = weight.sum(axis=1, keepdims=True)
        return np.divide(weight, total, out=np.zeros_like(weight), where=total > 0)

    @np.errstate(all="ignore")
    def compute_log_joint(
        self,
        x: Floats,
        values: Floats,
        y: Floats,
        subjects: Integers | None = None,
        **row_options: Floats | None,
    ) -> Floats:
        """(points, curves + 1): log p(component and y | x).

        ``subjects`` are indices from 0. With them, each row holds the value of its whole subject.
        The row options are y_error, trials, censored, and x_variance (points, curves), which is
        the square of x_error times each curve's slope.
        """
        inputs = self._build_inputs(x, values, y, **row_options)
        is_usable = np.isfinite(
            inputs["y"]
            + inputs["relative_error"]
            + inputs["censored"]
            + x.sum(axis=1, keepdims=True)
        )
        units = np.arange(len(y)) if subjects is None else subjects

        def sum_by_unit(columns: Any) -> Floats:
            columns = np.where(is_usable, columns, 0.0)
            return (
                columns
                if subjects is None
                else np.column_stack([np.bincount(units, c)[units] for c in columns.T])
            )

        inputs["unit_fraction"] = 1 / sum_by_unit(1.0)
        if self.random_effect_count:
            weight = inputs["relative_error"] ** -2.0
            u = inputs["scaled_x"]
            residual = inputs["y"] - values
            terms = weight, weight * u, weight * u * u, weight * residual, weight * residual * u
            inputs |= dict(zip(SUM_NAMES, map(sum_by_unit, terms), strict=True))
        noise_model = self._get_noise_model(row_options)
        on_curves = evaluate_expression(noise_model.log_density, inputs) + 0 * values
        outlier = (
            1 / (inputs["trials"] + 1)
            if row_options.get("trials") is not None
            else np.where(
                inputs["censored"] == 0, self.outlier_density, CENSORED_OUTLIER_PROBABILITY
            )
        )
        outlier = np.log(outlier) + np.zeros((len(y), 1))
        densities = sum_by_unit(np.hstack([on_curves, outlier]))
        shares = self.compute_shares(
            sum_by_unit(x) * inputs["unit_fraction"],
            np.isfinite(densities[:, :-1]) | np.isfinite(values),
        )
        log_joint = densities + np.log(shares)
        return np.where(np.isnan(log_joint) | ~is_usable, -np.inf, log_joint)

    @np.errstate(all="ignore")
    def compute_quantile_residuals(
        self,
        x: Floats,
        values: Floats,
        y: Floats,
        fractions: Floats | float = 0.5,
        **row_options: Floats | None,
    ) -> Floats:
        """(points, curves): the normal quantile of each y's cumulative probability.

        A discrete or censored y covers an interval of probabilities, and is placed that fraction
        of the way through it. Uniform random ``fractions`` make the result exactly normal.
        """
        noise_model = self._get_noise_model(row_options)
        inputs = self._build_inputs(x, values, y, **row_options)
        family, fraction = noise_model.family, np.reshape(fractions, (-1, 1))
        if self.random_effect_count:
            return (inputs["y"] - values) / self.compute_noise(x, values)
        if family.log_tails is None:
            z = (inputs["y"] - values) / evaluate_expression(noise_model.scale, inputs)
            at_most, at_least = self._integrate_tails(z)
        else:
            at_most, at_least = (
                np.exp(evaluate_expression(noise_model.insert_scale(tail), inputs) + 0 * values)
                for tail in family.log_tails
            )
        at_most = np.where(inputs["censored"] > 0, 1, at_most)
        at_least = np.where(inputs["censored"] < 0, 1, at_least)
        mass = np.where(
            family.is_discrete | (inputs["censored"] != 0), np.maximum(at_most + at_least - 1, 0), 0
        )
        lower, upper = at_most - (1 - fraction) * mass, at_least - fraction * mass
        return np.where(lower < upper, 1, -1) * special.ndtri(
            np.maximum(np.minimum(lower, upper), 1e-300)
        )

    def draw_responses(
        self,
        x: Floats,
        values: Floats,
        labels: Integers,
        rng: np.random.Generator,
        trials: Floats | None = None,
    ) -> Floats:
        """One y for each point, from the curve ``labels`` gives. Each point is a new subject."""
        rows = np.arange(len(labels))
        noise_model = self._get_noise_model()
        inputs = self._build_inputs(x, values, trials=trials)
        if self.random_effect_count:
            return rng.normal(values, self.compute_noise(x, values))[rows, labels]

        def evaluate(expression: Node) -> Floats:
            return np.broadcast_to(
                evaluate_expression(noise_model.insert_scale(expression), inputs), values.shape
            )[rows, labels]

        y = noise_model.family.draw(rng, evaluate).astype(float)
        return y if trials is None else np.rint(y * trials)

    def _get_noise_model(self, row_options: Mapping[str, Any] | None = None) -> NoiseModel:
        is_censored, has_x_error = (
            (row_options or {}).get(name) is not None for name in ("censored", "x_variance")
        )
        if is_censored and get_noise_model(self.family, KNOWN).family.log_tails is None:
            raise InputError(f"family={self.family!r} cannot be combined with censored.")
        return get_noise_model(
            self.family,
            _VARIANCE_MODELS[self.scale_form],
            self.random_effect_count,
            is_censored,
            has_x_error,
        )

    def _build_inputs(
        self,
        x: Floats,
        values: Floats,
        y: Floats | None = None,
        *,
        y_error: Floats | None = None,
        trials: Floats | None = None,
        censored: Floats | None = None,
        x_variance: Floats | None = None,
    ) -> dict[str, Any]:
        """The value of every name in the noise model's expressions, as (points, curves or 1)."""
        if trials is not None and self.family != "binomial":
            raise InputError(f"family={self.family!r} cannot be combined with trials.")

        def as_column(values: Floats | None, default: float) -> Floats:
            return np.full((len(x), 1), default) if values is None else np.reshape(values, (-1, 1))

        level = self.log_noise[:, 0] + math.log(self.typical_error)
        log_scale = self._build_design(x) @ self.log_noise.T + math.log(self.typical_error)
        inputs = dict[str, Any](
            zip(PREDICTOR_NAMES[FIRST_SHAPE:TREND], self.shapes, strict=True)
        ) | {
            "y": as_column(y, 0.0) / as_column(trials, 1.0),
            "trials": as_column(trials, 1.0),
            "censored": as_column(censored, 0.0),
            "relative_error": as_column(y_error, self.typical_error) / self.typical_error,
            "x_variance": x_variance,
            "scaled_x": self._scale_variables(x)[:, :1],
            "level": level,
            "trend": np.maximum(log_scale, math.log(self.least_noise or 1e-300)) - level,
            "floor": -np.inf if self.log_floor is None else self.log_floor,
            "power": self.power,
            "y_size": self.y_size,
            "min_variance": self.min_variance,
            "mean": values,
        }
        return inputs | {
            "mean": evaluate_expression(self._get_noise_model().clip_mean(MEAN), inputs)
        }

    def _integrate_tails(self, z: Floats) -> tuple[Floats, Floats]:
        grid = _INTEGRATION_GRID
        shapes = dict(zip(PREDICTOR_NAMES[FIRST_SHAPE:TREND], self.shapes, strict=True))
        log_density = evaluate_expression(
            self._get_noise_model().family.log_density,
            shapes | {"y": grid, "mean": 0.0, "scale": 1.0},
        )
        mass = np.exp(log_density) * np.gradient(grid)
        return np.interp(z, grid, mass.cumsum() - mass / 2), np.interp(
            z, grid, mass[::-1].cumsum()[::-1] - mass / 2
        )

    def _scale_variables(self, x: Floats) -> Floats:
        low, high = self.x_limits.T
        return (2 * x - low - high) / np.where(high > low, high - low, 1)

    def _build_design(self, x: Floats) -> Floats:
        scaled = np.clip(self._scale_variables(x), -1, 1)
        return np.hstack([np.ones((len(x), 1)), scaled, scaled**2])

    def _compute_range_density(self, x: Floats) -> Floats:
        """Each curve's density of x, relative to a uniform one over the data."""
        low, high = self.x_ranges.T
        is_limited = np.isfinite(low)
        width = np.where(is_limited, high - low, 1)
        outside = np.maximum(low - x, x - high) / width
        density = np.where(outside <= 0, 1, MARGIN_DENSITY * (outside <= self.margin))
        return density * np.where(is_limited, (np.ptp(self.x_limits[0]) or 1) / width, 1)


def convert_share_coefficients(log_weights: Floats, x_limits: Floats) -> Floats:
    """From (..., curves + 1, terms) in scaled variables to `Mixing.share_coefficients`."""
    low, high = x_limits.T
    log_odds = log_weights[..., :-1, :] - log_weights[..., :1, :]
    slopes = log_odds[..., 1 : 1 + len(low)] * 2 / np.where(high > low, high - low, 1)
    return np.concatenate([log_odds[..., :1] - slopes @ (low + high)[:, None] / 2, slopes], axis=-1)
