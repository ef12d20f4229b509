"""The result for one data set."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, Integers, as_column, get_variable_columns
from unbraid._core.groups import encode_groups
from unbraid._model import Model
from unbraid._results.curve import FittedCurve
from unbraid._results.curve_noise import CurveNoise
from unbraid._results.derived import parse_quantity
from unbraid._results.mixing import Mixing
from unbraid._results.row_options import check_row_option
from unbraid._results.uncertainty import (
    ParameterUncertainty,
    Quantity,
    compute_covariance,
    compute_z_value,
    propagate_expression,
)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each array is (points, curves). ``low`` and ``high`` are the curves' confidence band."""

    values: Floats
    low: Floats
    high: Floats
    probabilities: Floats
    noise: Floats


@dataclass(frozen=True)
class Candidate:
    """A set of curves that discovery fitted. A lower ``score`` is better."""

    curves: tuple[str, ...]
    free_parameters: int
    log_likelihood: float
    score: float

    @property
    def name(self) -> str:
        """Such as "2 × line + sine"."""
        counts = Counter(self.curves).items()
        return " + ".join(f"{count} × {curve}" if count > 1 else curve for curve, count in counts)


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """Curves, labels and uncertainty for one data set. Per-row arrays are in input order."""

    model: Model  # as requested, "auto" included
    curves: tuple[FittedCurve, ...]
    noise_model: str  # "known", "shared", "separate", "varying" or "proportional"
    shares_model: str  # "known", "constant" or "varying"
    outlier_share: float | None  # None without an outlier component
    log_likelihood: float
    free_parameters: int  # those of the noise and the shares included
    points: float  # usable rows, each counted by its weight
    best_params: dict[str, float]  # maximum likelihood, whichever estimate was requested
    x: dict[str, Floats]
    y: Floats
    labels: Integers
    probabilities: Floats
    dropped: Integers
    warnings: tuple[str, ...]
    mixing: Mixing
    ranking: tuple[Candidate, ...] = ()  # the selected one first, if the curves were discovered
    criterion: str = ""  # what the ranking's scores are: "BIC" or "validation"
    # Those of y_error, weights, trials, censored and x_error that were given.
    row_options: dict[str, Floats] = field(default_factory=dict)
    rss: float = math.nan  # the minimised sum of squares; NaN unless the fit is least squares
    is_fully_labelled: bool = False
    subjects: list[Any] = field(default_factory=list)  # in order of first appearance
    subject_indices: Integers | None = None  # each row's index into ``subjects``
    # For one group of a global fit: the parameters that it shares with the others, and the
    # unbiased estimate of the noise variance over the fitted one.
    shared_params: tuple[str, ...] = ()
    variance_factor: float | None = None

    def __post_init__(self) -> None:
        curves = tuple(
            replace(curve, measurement_noise=self._build_curve_noise(index))
            for index, curve in enumerate(self.curves)
        )
        object.__setattr__(self, "curves", curves)

    @property
    def params(self) -> dict[str, float]:
        return self._flatten([curve.params for curve in self.curves])

    @property
    def sd(self) -> dict[str, float]:
        return self._flatten([curve.sd for curve in self.curves])

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return each parameter's confidence interval."""
        return self._flatten([curve.interval(level) for curve in self.curves])

    @property
    def family(self) -> str:
        return self.mixing.family

    @property
    def shape_parameters(self) -> dict[str, float]:
        """The shape of the noise family, and the standard deviations of any random effects."""
        return self.mixing.shape_parameters

    @property
    def subject_labels(self) -> Integers:
        """Each subject's curve, or -1 for an outlier or a subject without usable rows."""
        return self.labels[self._find_subject_rows()]

    @property
    def subject_probabilities(self) -> Floats:
        """(subjects, curves): the probability that each subject belongs to each curve."""
        return self.probabilities[self._find_subject_rows()]

    @property
    def sample_size(self) -> float:
        """The number of independent units: the subjects that have usable rows, or ``points``."""
        if self.subject_indices is None:
            return self.points
        return len(np.unique(np.delete(self.subject_indices, self.dropped)))

    @property
    def bic(self) -> float:
        return self.free_parameters * math.log(self.sample_size) - 2 * self.log_likelihood

    @property
    def aic(self) -> float:
        return 2 * self.free_parameters - 2 * self.log_likelihood

    @property
    def covariance(self) -> Floats:
        """The parameters' covariance matrix, in the order of ``params``."""
        uncertainty = self._build_uncertainty(0.95)
        return compute_covariance(uncertainty.covariance_factor, uncertainty.sd)

    @property
    def is_outlier(self) -> np.ndarray:
        """A mask of the rows that were usable and belong to no curve."""
        mask = self.labels < 0
        mask[self.dropped] = False
        return mask

    @property
    def residuals(self) -> Floats:
        """y less the row's curve, or for an outlier the nearest curve. NaN for a dropped row."""
        return self.y - self.compute_fitted_values()[1]

    @property
    def quantile_residuals(self) -> Floats:
        """Each row's residual as a standard normal quantile of its noise distribution.

        A discrete or censored y is placed at random, with a fixed seed, in its interval.
        """
        indices, fitted = self.compute_fitted_values()
        options = {name: v for name, v in self.row_options.items() if name != "weights"}
        matrix, values, options = self._prepare_rows(self.x, options)
        fractions = np.random.default_rng(0).uniform(size=len(self.y))
        z = self.mixing.compute_quantile_residuals(matrix, values, self.y, fractions, **options)
        return np.where(np.isnan(fitted), np.nan, z[np.arange(len(z)), indices])

    @property
    @np.errstate(all="ignore")
    def r_squared(self) -> float:
        """1 - RSS/TSS over the rows assigned to curves, each counted by its weight."""
        rows = self.labels >= 0
        y, weights = self.y[rows], self.row_options.get("weights", np.ones(len(rows)))[rows]
        total = weights @ (y - weights @ y / weights.sum()) ** 2
        return float(1 - weights @ self.residuals[rows] ** 2 / total) if total else math.nan

    def derive_quantity(self, expression: str, level: float = 0.95) -> Quantity[float]:
        """Return a formula in the flat parameter names, such as ``"log(2)*tau"``."""
        # Every parameter may be qualified by its curve's name, even where its flat name is not.
        aliases = {
            f"{curve.name}.{local}": flat
            for curve, names in zip(self.curves, self.model.qualified_names, strict=True)
            for local, flat in names.items()
        }
        node = parse_quantity(expression, self.model.names, aliases=aliases)
        uncertainty = self._build_uncertainty(level)
        return propagate_expression(node, self.model.names, uncertainty).to_floats()

    def compute_share_coefficients(self, level: float = 0.95) -> dict[str, Quantity[float]]:
        """Return the share variables' coefficients in the log odds against the first curve."""
        if (sd := self.mixing.share_sd) is None:
            return {}
        values, z = self.mixing.share_coefficients, compute_z_value(level)
        columns = [0, *(1 + self.model.variables.index(n) for n in self.model.share_variables)]
        table = np.stack([values, sd, values - z * sd, values + z * sd], axis=-1)[1:, columns]
        return {
            f"{curve.name}.{name}": Quantity(*numbers)
            for curve, row in zip(self.curves[1:], table.tolist(), strict=True)
            for name, numbers in zip(("(constant)", *self.model.share_variables), row, strict=True)
        }

    def predict(self, x: Any, level: float = 0.95) -> Prediction:
        """Return each curve's value, band, probability and noise at new x."""
        columns, matrix, values = self.evaluate_curves(x)
        low, high = np.transpose([curve.band(columns, level) for curve in self.curves], (1, 2, 0))
        shares = self.mixing.compute_shares(matrix, np.isfinite(values))[:, :-1]
        return Prediction(values, low, high, shares, self.mixing.compute_noise(matrix, values))

    def classify(self, x: Any, y: Any, y_error: Any = None, **options: Any) -> Integers:
        """Return the most probable curve of each new row, or -1 for an outlier or unusable row.

        The options are those of `log_joint`. All rows of a subject get the same label.
        """
        log_joint = self.log_joint(x, y, y_error, **options)
        labels = log_joint.argmax(axis=1)
        return np.where((labels < len(self.curves)) & (log_joint.max(axis=1) > -np.inf), labels, -1)

    def log_joint(
        self,
        x: Any,
        y: Any,
        y_error: Any = None,
        *,
        trials: Any = None,
        censored: Any = None,
        x_error: Any = None,
        subjects: Any = None,
    ) -> Floats:
        """Return (points, curves + 1): log p(component and y | x), with the outliers last.

        With ``subjects``, each row holds the value for all the rows of its subject together.
        """
        given = {"y_error": y_error, "trials": trials, "censored": censored, "x_error": x_error}
        matrix, values, options = self._prepare_rows(x, given)
        y = as_column(y, "y", len(values))
        indices = None if subjects is None else encode_groups(subjects, len(y), "subjects")[1]
        return self.mixing.compute_log_joint(matrix, values, y, indices, **options)

    def log_density(self, x: Any, y: Any, y_error: Any = None, **options: Any) -> Floats:
        """Return log p(y | x) of each new row. The options are those of `log_joint`.

        A subject's log density is divided equally among its usable rows.
        """
        log_density = np.logaddexp.reduce(self.log_joint(x, y, y_error, **options), axis=1)
        if options.get("subjects") is None:
            return log_density
        indices = encode_groups(options["subjects"], len(log_density), "subjects")[1]
        return log_density / np.bincount(indices, np.isfinite(log_density)).clip(1)[indices]

    def evaluate_curves(self, x: Any) -> tuple[dict[str, Floats], Floats, Floats]:
        """Return x as named columns and as a matrix, and the (points, curves) values."""
        columns = get_variable_columns(x, self.model.variables, self.model.share_variables)
        values = np.column_stack([curve(columns) for curve in self.curves])
        return columns, np.column_stack(list(columns.values())), values

    @np.errstate(all="ignore")
    def compute_fitted_values(self) -> tuple[Integers, Floats]:
        """Return each row's curve (an outlier's nearest), and its value in the units of y."""
        values = self.evaluate_curves(self.x)[2]
        if "trials" in self.row_options:
            values *= self.row_options["trials"][:, None]
        nearest = np.nan_to_num(abs(values - self.y[:, None]), nan=np.inf).argmin(axis=1)
        indices = np.where(self.labels >= 0, self.labels, nearest)
        fitted = values[np.arange(len(values)), indices]
        fitted[self.dropped] = np.nan
        return indices, fitted

    def _prepare_rows(self, x: Any, given: dict[str, Any]) -> tuple[Floats, Floats, dict[str, Any]]:
        """Return x, the curves' values and the row options, as `Mixing` takes them."""
        columns, matrix, values = self.evaluate_curves(x)
        options = {
            name: check_row_option(column, name, len(values))
            for name, column in given.items()
            if column is not None
        }
        if (x_error := options.pop("x_error", None)) is not None:
            slopes = np.column_stack([curve.compute_slope(columns) for curve in self.curves])
            options["x_variance"] = (x_error[:, None] * slopes) ** 2
        return matrix, values, options

    def _find_subject_rows(self) -> Integers:
        """Return one row of each subject: a usable one, if it has any."""
        if self.subject_indices is None:
            return np.zeros(0, dtype=int)
        order = np.argsort(np.isin(np.arange(len(self.y)), self.dropped), kind="stable")
        return order[np.unique(self.subject_indices[order], return_index=True)[1]]

    def _build_curve_noise(self, index: int) -> CurveNoise:
        curve = self.curves[index]
        sd = self.sd if self.noise_model == "shared" else curve.sd
        parameter_count = sum(value != 0 for value in sd.values())
        variance_factor = 1 + parameter_count / curve.distribution.degrees_of_freedom
        return CurveNoise(self.mixing, index, self.variance_factor or variance_factor)

    def _build_uncertainty(self, level: float) -> ParameterUncertainty:
        parts = [curve.build_uncertainty(level) for curve in self.curves]
        # Gaussian factors share their columns. Posterior draws are joint only if there are ties.
        blocks = [
            (0 if self.model.tie else index) if len(curve.distribution.draws) else -1
            for index, curve in enumerate(self.curves)
        ]
        widths = {b: part.covariance_factor.shape[1] for b, part in zip(blocks, parts, strict=True)}
        factors = [
            np.hstack(
                [
                    part.covariance_factor if other == block else np.zeros((len(part.sd), width))
                    for other, width in widths.items()
                ]
            )
            for block, part in zip(blocks, parts, strict=True)
        ]
        joined = ParameterUncertainty(
            *(
                np.vstack(factors) if name == "covariance_factor" else np.hstack(arrays)
                for name, *arrays in zip(ParameterUncertainty._fields, *parts, strict=True)
            )
        )
        names = [flat for own in self.model.qualified_names for flat in own.values()]
        return joined.select(list({name: index for index, name in enumerate(names)}.values()))

    def _flatten(self, by_curve: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            flat: values[local]
            for names, values in zip(self.model.qualified_names, by_curve, strict=True)
            for local, flat in names.items()
        }
