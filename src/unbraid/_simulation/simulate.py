"""Draw groups of points, with their true parameters, from a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from unbraid._core.columns import Floats, Integers
from unbraid._core.errors import InputError
from unbraid._core.limits import MAX_SIMULATED_ROWS
from unbraid._families.definitions import get_family
from unbraid._model import Model
from unbraid._simulation.noise import build_noise_sampler
from unbraid._simulation.parameters import (
    GROUP_COLUMN,
    ParameterTable,
    evaluate_model_curve,
    format_items,
)

_CHUNK_ROWS = 1 << 16  # keeps the temporary arrays in cache


@dataclass(frozen=True, eq=False)
class Simulation:
    """Each array has one entry per row, and ``truth`` one row per group."""

    x: Floats | dict[str, Floats]  # by variable, unless the only one is x
    y: Floats
    groups: Integers
    labels: Integers  # the index of the curve that each point was drawn from
    truth: ParameterTable
    subjects: Integers | None = None  # numbered through all groups
    trials: Integers | None = None

    def columns(self) -> dict[str, Any]:
        """The points as a mapping of columns, without the labels."""
        x = self.x if isinstance(self.x, dict) else {"x": self.x}
        optional = {"subject": self.subjects, "trials": self.trials}
        extras = {name: column for name, column in optional.items() if column is not None}
        return {GROUP_COLUMN: self.groups, **x, "y": self.y, **extras}


def simulate(
    model: Model,
    groups: int = 1,
    points: int = 400,
    *,
    seed: int = 0,
    family: str | None = None,
    random_effects: str | None = None,
    trials: int | None = None,
    subjects: int | None = None,
    noise_parameters: Mapping[str, float] | None = None,
) -> Simulation:
    """Draw ``groups`` groups of ``points`` shuffled points, divided among the curves by share.

    Parameters are uniform within their bounds, and every variable is uniform within its curve's
    ``x_range``. The margin is not used.

    Args:
        family: overrides the model's. "auto" is Gaussian, or binomial with ``trials``.
        random_effects: overrides the model's. "auto" is none.
        trials: the number of trials in each row, for the binomial family.
        subjects: the number of subjects in each group. All rows of a subject are on one curve.
        noise_parameters: ``scale``, if the model's noise is not a number; ``degrees_of_freedom``,
            ``skewness``, ``excess_kurtosis``, ``intercept_sd``, ``slope_sd`` or ``correlation``.
    """
    _check_counts(groups, points, seed, trials, subjects)
    if not isinstance(model, Model):
        raise InputError(f"simulate needs a Model, such as Model.load(path), not {model!r:.60}.")
    model = replace(
        model, family=family or model.family, random_effects=random_effects or model.random_effects
    )
    noise = build_noise_sampler(model, noise_parameters or {}, trials, subjects is not None)
    _check_complete(model, noise.family_name, noise_parameters or {})
    rng = np.random.default_rng(seed)
    truth = _draw_parameters(model, groups, rng)
    group_of_row = np.repeat(np.arange(groups), points)
    labels, subject_of_row = _draw_labels(model, groups, points, subjects, rng)
    effects = rng.standard_normal((groups * (subjects or 0), 2)) @ noise.effect_factor.T
    x, y = np.empty((len(model.variables), len(labels))), np.empty(len(labels))
    for start in range(0, len(y), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        additive = noise.draw_additive(len(y[rows]), rng)
        x[:, rows], means = _draw_means(model, truth, group_of_row[rows], labels[rows], rng)
        y[rows] = noise.draw_responses(means, additive, rng)
        if subject_of_row is not None:
            intercepts, slopes = effects[subject_of_row[rows]].T
            y[rows] += intercepts + slopes * x[0, rows]
    columns = x[0] if model.variables == ("x",) else dict(zip(model.variables, x, strict=True))
    trial_counts = None if trials is None else np.full(len(y), trials)
    return Simulation(columns, y, group_of_row, labels, truth, subject_of_row, trial_counts)


def _check_counts(groups: Any, points: Any, seed: Any, trials: Any, subjects: Any) -> None:
    optional = {"trials": trials, "subjects": subjects}
    counts = {"groups": groups, "points": points, "seed": seed}
    for option, value in (counts | {k: v for k, v in optional.items() if v is not None}).items():
        minimum = int(option != "seed")
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"{option} must be an integer, {minimum} or more, not {value!r:.40}.")
    if int(groups) * int(points) > MAX_SIMULATED_ROWS:
        raise InputError(
            f"{groups:,} groups of {points:,} points exceed the limit of "
            f"{MAX_SIMULATED_ROWS:,} rows. Draw them in parts, each with its own seed."
        )
    if subjects is not None and subjects > points:
        raise InputError(f"subjects is {subjects}; expected at most points, which is {points}.")


def _check_complete(model: Model, family_name: str, noise_parameters: Mapping[str, Any]) -> None:
    missing = []
    has_scale = not isinstance(model.noise, str) or "scale" in noise_parameters
    if get_family(family_name).has_scale and not has_scale:
        missing.append(
            f"a number for noise, in place of {model.noise!r} (or a scale in noise_parameters)"
        )
    if unlimited := [curve.name for curve in model.curves if curve.x_range is None]:
        missing.append(f"an x_range for {format_items(unlimited)}")
    ranges = _get_parameter_ranges(model)
    if unbounded := [n for n in model.names if not np.isfinite(ranges.get(n, np.inf)).all()]:
        missing.append(f"finite bounds or a fixed value for {format_items(unbounded)}")
    if missing:
        raise InputError(f"To simulate, the model needs {'; '.join(missing)}. Add that to it.")


def _get_parameter_ranges(model: Model) -> dict[str, tuple[float, float]]:
    return model.get_parameter_settings("bounds") | {
        name: (v, v) for name, v in model.get_parameter_settings("fix").items()
    }


def _draw_parameters(model: Model, group_count: int, rng: np.random.Generator) -> ParameterTable:
    ranges = _get_parameter_ranges(model)
    low, high = np.reshape([ranges[name] for name in model.names], (-1, 2)).T
    values = rng.uniform(low, high, (group_count, len(model.names)))
    return ParameterTable(list(range(group_count)), list(model.names), values)


def _draw_labels(
    model: Model, group_count: int, points: int, subjects: int | None, rng: np.random.Generator
) -> tuple[Integers, Integers | None]:
    """Each row's curve and subject. A curve gets its share of the subjects, or else of the rows."""
    shares = np.ones(len(model.curves)) if isinstance(model.shares, str) else model.shares
    edges = np.rint(np.cumsum(shares) / np.sum(shares) * (subjects or points)).astype(int)
    ordered = np.repeat(np.arange(len(model.curves), dtype=np.int8), np.diff(edges, prepend=0))
    labels = rng.permuted(np.tile(ordered, (group_count, 1)), axis=1).ravel()
    if subjects is None:
        return labels, None
    subject_of_row = np.arange(group_count * points) * subjects // points
    return labels[subject_of_row], subject_of_row


def _draw_means(
    model: Model,
    truth: ParameterTable,
    groups: Integers,
    labels: Integers,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Each row's variables, and its curve's value there."""
    x, means = np.empty((len(model.variables), len(labels))), np.empty(len(labels))
    for index, curve in enumerate(model.curves):
        rows = np.flatnonzero(labels == index)
        low, high = np.asarray(curve.x_range)
        x[:, rows] = rng.uniform(low, high, (len(x), len(rows)))
        columns = dict(zip(model.variables, x[:, rows], strict=True))
        params = dict(zip(truth.names, truth.values[groups[rows]].T, strict=True))
        means[rows] = evaluate_model_curve(model, index, columns, params)
        if len(undefined := rows[~np.isfinite(means[rows])]):
            raise InputError(
                f"Curve {curve.name!r} is undefined or infinite at {model.variables[0]} = "
                f"{x[0, undefined[0]]:g}. Narrow its x_range or its bounds."
            )
    return x, means
