"""A scikit-learn estimator around :func:`unbraid.fit`."""

from collections.abc import Collection, Mapping
from typing import Any, Self, Unpack

import numpy as np

import unbraid
from unbraid._api.options import (
    DEFAULTS,
    ObservationOptions,
    SearchOptions,
    check_option_names,
    expand_signature,
)
from unbraid._core.columns import Floats, Integers, as_column, get_named_columns
from unbraid._core.errors import InputError
from unbraid._core.groups import encode_groups
from unbraid._formula.parse import parse_formula
from unbraid._model.description import CurvesLike, Model
from unbraid._results.row_options import check_row_option

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "unbraid.sklearn needs scikit-learn. Run: pip install 'unbraid[sklearn]'"
    ) from error

__all__ = ["CurveMixture"]


class CurveMixture(RegressorMixin, BaseEstimator):
    """A mixture of curves for y given X. The parameters are those of :func:`unbraid.fit`.

    A single column of X is the formulas' ``x``. Several have their data frame's names, or else
    ``x1``, ``x2``, ..., and ``"line"`` is then linear in all but the ``share_variables``. Masked
    rows are dropped. ``fit`` sets ``fit_`` (the :class:`unbraid.Fit`), ``params_``, ``shares_`` and
    ``labels_``. Methods that take y also take the per-row options of :func:`unbraid.fit`.
    """

    seed: int
    share_variables: Any

    @expand_signature
    def __init__(
        self,
        curves: CurvesLike | Model | None = "line",
        k: int | str | None = None,
        **options: Unpack[SearchOptions],
    ) -> None:
        check_option_names("CurveMixture", options, SearchOptions.__annotations__)
        self.curves, self.k = curves, k
        for name in SearchOptions.__annotations__:
            setattr(self, name, options.get(name, DEFAULTS[name]))

    @expand_signature
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        y_error: Any = None,
        labels: Any = None,
        **row_options: Unpack[ObservationOptions],
    ) -> Self:
        """``sample_weight`` is each row's repeat count."""
        check_option_names("CurveMixture.fit", row_options, ObservationOptions.__annotations__)
        x, y = self._validate_xy(X, y, reset=True)
        if sample_weight is not None:
            sample_weight = as_column(sample_weight, "sample_weight", len(y))
            if not sample_weight.any():
                raise InputError("Every sample_weight is zero. Give some rows a positive weight.")
        options = self.get_params(False) | row_options | {"curves": self._expand_lines(x)}
        self.fit_ = unbraid.fit(
            x, y, weights=sample_weight, y_error=y_error, labels=labels, **options
        )
        self.params_ = self.fit_.params
        self.shares_ = np.array([curve.share for curve in self.fit_.curves])
        self.labels_ = self.fit_.labels
        return self

    def predict(self, X: Any, y: Any = None, **row_options: Any) -> Floats | Integers:
        """Return the value of the most probable curve at each X; their mean may lie on none.

        Given y too, return each row's curve index, or -1 for an outlier.
        """
        if y is not None:
            x, y = self._validate_xy(X, y)
            return self.fit_.classify(x, y, **row_options)
        x = self._validate_x(X, row_options)
        prediction = self.fit_.predict(x)
        indices = prediction.probabilities.argmax(axis=1)
        return prediction.values[np.arange(len(indices)), indices]

    def predict_proba(self, X: Any, y: Any = None, **row_options: Any) -> Floats:
        """Return (rows, curves) probabilities, given y if there is one. Outliers have the rest."""
        if y is None:
            x = self._validate_x(X, row_options)
            return self.fit_.predict(x).probabilities
        x, y = self._validate_xy(X, y)
        log_joint = self.fit_.log_joint(x, y, **row_options)
        total = np.logaddexp.reduce(log_joint, axis=1, keepdims=True)
        return np.exp(log_joint[:, :-1] - np.where(np.isfinite(total), total, 0))

    def log_density(self, X: Any, y: Any, **row_options: Any) -> Floats:
        """Return log p(y | X) of each row, or NaN for a masked row."""
        x, y = self._validate_xy(X, y)
        is_masked = np.isnan(np.column_stack([y, *x.values()])).any(axis=1)
        return np.where(is_masked, np.nan, self.fit_.log_density(x, y, **row_options))

    @expand_signature
    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        y_error: Any = None,
        **row_options: Unpack[ObservationOptions],
    ) -> float:
        """Return the mean log-likelihood per row. Higher is better."""
        log_density = self.log_density(X, y, y_error=y_error, **row_options)
        weights = np.ones(len(log_density)) if sample_weight is None else sample_weight
        weights = as_column(weights, "sample_weight", len(log_density))
        is_used = ~np.isnan(log_density + weights) & (weights != 0)
        return float(np.average(log_density[is_used], weights=weights[is_used]))

    def bic(self, X: Any = None, y: Any = None, **row_options: Any) -> float:
        """The Bayesian information criterion, by default on the training data. Lower is better."""
        check_is_fitted(self)
        if X is None and y is None:
            return self.fit_.bic
        log_density = self.log_density(X, y, **row_options)
        is_used, subjects = ~np.isnan(log_density), row_options.get("subjects")
        if subjects is None:
            sample_size = is_used.sum()
        else:
            sample_size = len(set(encode_groups(subjects, len(is_used), "subjects")[1][is_used]))
        return float(self.fit_.free_parameters * np.log(sample_size) - 2 * np.nansum(log_density))

    def aic(self, X: Any = None, y: Any = None, **row_options: Any) -> float:
        """Akaike's information criterion, by default on the training data. Lower is better."""
        check_is_fitted(self)
        if X is None and y is None:
            return self.fit_.aic
        log_likelihood = np.nansum(self.log_density(X, y, **row_options))
        return float(2 * self.fit_.free_parameters - 2 * log_likelihood)

    def sample(
        self, X: Any, random_state: Any = None, trials: Any = None
    ) -> tuple[Floats, Integers]:
        """Draw a y, and the index of its curve, at each X. No outliers are drawn.

        Where no curve is defined, they are NaN and -1. ``random_state`` defaults to ``seed``.
        For the binomial family, y is the number of successes in ``trials``, by default 1.
        """
        x = self._validate_x(X, {})
        prediction = self.fit_.predict(x)
        random = check_random_state(self.seed if random_state is None else random_state)
        cumulative = prediction.probabilities.cumsum(axis=1)
        total = cumulative[:, -1:]
        labels = (cumulative > random.uniform(size=total.shape) * total).argmax(axis=1)
        is_defined, y = total[:, 0] > 0, np.full(len(labels), np.nan)
        if trials is not None:
            trials = check_row_option(trials, "trials", len(y))[is_defined]
        _, matrix, values = self.fit_.evaluate_curves(x)
        generator = np.random.default_rng(random.randint(2**31))
        y[is_defined] = self.fit_.mixing.draw_responses(
            matrix[is_defined], values[is_defined], labels[is_defined], generator, trials
        )
        return y, np.where(is_defined, labels, -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the score is a log-likelihood, not R²
        return tags

    def _validate_x(self, X: Any, row_options: Mapping[str, Any]) -> dict[str, Floats]:
        check_is_fitted(self)
        if row_options:
            raise InputError(
                f"{min(row_options)} describes y, but y is None. Give both, or neither."
            )
        matrix = validate_data(self, self._as_matrix(_fill_masked(X), reset=False), reset=False)
        return self._name_columns(_restore_masked(matrix, X))

    def _validate_xy(self, X: Any, y: Any, reset: bool = False) -> tuple[dict[str, Floats], Floats]:
        if not reset:
            check_is_fitted(self)
        matrix, column = validate_data(
            self,
            self._as_matrix(_fill_masked(X), reset),
            _fill_masked(y),
            reset=reset,
            y_numeric=True,
            ensure_min_samples=2 if reset else 1,
        )
        return self._name_columns(_restore_masked(matrix, X)), _restore_masked(column, y)

    def _as_matrix(self, X: Any, reset: bool) -> Any:
        """Most curves have one variable, so a one-dimensional X is accepted."""
        is_vector = len(X.shape) == 1 if hasattr(X, "shape") else np.asarray(X).ndim == 1
        return np.asarray(X)[:, None] if is_vector and (reset or self.n_features_in_ == 1) else X

    def _name_columns(self, matrix: Floats) -> dict[str, Floats]:
        """A column whose name cannot appear in a formula is named after its position."""
        columns = get_named_columns(matrix)
        names = list(getattr(self, "feature_names_in_", columns))
        for index, positional_name in enumerate(columns):
            if not _is_variable_name(names[index]) and names[index] not in self._get_share_names():
                names[index] = _make_unique(positional_name, names)
        return dict(zip(names, columns.values(), strict=True))

    def _get_share_names(self) -> list[str]:
        names = () if self.share_variables is None else self.share_variables
        return [names] if isinstance(names, str) else list(names)

    def _expand_lines(self, columns: Collection[str]) -> Any:
        """With several variables, replace "line" by a formula that is linear in all of them."""
        variables = [name for name in columns if name not in self._get_share_names()]
        if len(variables) < 2 or not isinstance(self.curves, str | list | tuple):
            return self.curves
        used_names, terms = set(columns), []
        for variable in variables:
            used_names.add(slope := _make_unique(f"slope_{variable}", used_names))
            terms.append(f"{slope}*{variable}")
        plane = " + ".join([*terms, _make_unique("intercept", used_names)])
        curves = [self.curves] if isinstance(self.curves, str) else self.curves
        return [plane if curve == "line" else curve for curve in curves]


def _is_variable_name(name: str) -> bool:
    try:
        return parse_formula(f"1*{name}").names == (name,)
    except InputError:
        return False


def _make_unique(name: str, used_names: Collection[str]) -> str:
    while name in used_names:
        name += "_"
    return name


def _fill_masked(values: Any) -> Any:
    """scikit-learn ignores masks and rejects NaN, so it validates zeros in the masked cells."""
    return values.filled(0) if np.ma.is_masked(values) else values


def _restore_masked(validated: Any, original: Any) -> Floats:
    if not np.ma.is_masked(original):
        return validated
    return np.where(original.mask.reshape(validated.shape), np.nan, validated)
