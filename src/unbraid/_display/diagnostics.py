"""Plots about a fit rather than its points: posteriors, rankings and errors."""

import statistics
from collections.abc import Mapping
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from unbraid._core.columns import Floats
from unbraid._core.errors import InputError
from unbraid._display.figures import (
    GREY,
    escape_label,
    finish_axes,
    get_axes,
    get_color,
    get_marker,
)
from unbraid._results import FitResult
lazy from unbraid._results.score import Score

_DRAW_COUNT = 3000
_REGIONS = ((1.0, "#C4C4C4", "other draws"), (0.95, "#56B4E9", "95%"), (0.68, "#0072B2", "68%"))


def plot_posterior(
    fit: FitResult, ax: Axes | None = None, *, pair: tuple[str, str] | None = None, title: str = ""
) -> Axes:
    """The joint distribution of two parameters of one curve, with the best fit and the mean.

    ``pair`` names them as ``fit.params`` does. By default it is the most correlated pair.
    """
    pairs = draw_parameter_pairs(fit)
    pair = _select_pair(pairs, pair)
    draws = pairs[pair]
    ax = get_axes(ax)
    rank = _rank_by_density(draws)
    for mass, color, label in _REGIONS:
        inside = draws[rank <= mass].T
        ax.plot(*inside, "o", color=color, markersize=3, markeredgewidth=0, label=label)
    best = [fit.best_params[name] for name in pair]
    mean = [fit.params[n] for n in pair] if fit.model.estimate == "mean" else draws.mean(axis=0)
    ax.plot(*mean, "o", color="white", markeredgecolor="black", markersize=10, label="mean")
    ax.plot(*best, "X", color=get_color(1), markeredgecolor="white", markersize=9, label="best fit")
    _draw_bounds(ax, fit, pair)
    finish_axes(ax, *pair, title)
    return ax


def draw_parameter_pairs(fit: FitResult) -> dict[tuple[str, str], Floats]:
    """(draws, 2) for each pair of parameters of one curve that have a finite spread."""
    pairs = {}
    for curve, qualified_names in zip(fit.curves, fit.model.qualified_names, strict=True):
        draws = curve.draws(_DRAW_COUNT)
        usable = {
            qualified_names[local]: column
            for local, column in zip(curve.params, draws.T, strict=True)
            if 0 < curve.sd[local] < np.inf and 0 < np.ptp(column) < np.inf
        }
        for first, second in combinations(usable, 2):
            pairs[first, second] = np.column_stack([usable[first], usable[second]])
            pairs[second, first] = pairs[first, second][:, ::-1]
    return pairs


def plot_ranking(fit: FitResult, ax: Axes | None = None, *, title: str = "") -> Axes:
    """The score of each set of curves that was tried, against the number of curves."""
    if not fit.ranking:
        raise InputError("Only one set of curves was tried. For a ranking, let k be 'auto'.")
    ax = get_axes(ax)
    chosen = fit.ranking[0]
    candidates = sorted((len(entry.curves), entry.score - chosen.score) for entry in fit.ranking)
    best = dict(reversed(candidates))
    if others := [(count, score) for count, score in candidates if score > best[count]]:
        ax.plot(*np.transpose(others), "o", color=GREY, markersize=4, label="other kinds")
    ax.plot(list(best), list(best.values()), "o-", color=get_color(0), label="best of that number")
    label = f"chosen: {chosen.name}"
    ax.plot(len(chosen.curves), 0, "*", color=get_color(1), markersize=15, label=label)
    # With too few curves, the gap is hundreds of times that of the closest candidates.
    linear_range, score = (
        (10, "BIC + margins") if fit.criterion == "BIC" else (0.1, "validation error")
    )
    ax.set_yscale("symlog", linthresh=linear_range)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish_axes(ax, "number of curves", f"{score}, less that of the chosen", title)
    return ax


def plot_scores(scores: Mapping[str, Score], ax: Axes | None = None, *, title: str = "") -> Axes:
    """Each parameter's RMSE on a log scale, for each named method."""
    if not scores:
        raise InputError("scores is empty. Map each method's name to its result from score().")
    ax = get_axes(ax)
    names = list(dict.fromkeys(name for score in scores.values() for name in score.per_parameter))
    entries = []
    for index, (method, score) in enumerate(scores.items()):
        errors = np.array([score.per_parameter.get(name, np.nan) for name in names])
        positions = np.arange(len(names)) + 0.5 * ((index + 0.5) / len(scores) - 0.5)
        [line] = ax.plot(positions, errors, get_marker(index), color=get_color(index))
        exact = " (0 is not drawn)" if (errors == 0).any() else ""
        entries.append((line, f"{method}: {score.rmse:.3g}{exact}"))
    if any(score.rmse > 0 for score in scores.values()):
        ax.set_yscale("log", nonpositive="mask")
    is_rotated = sum(map(len, names)) > 40
    ax.set_xticks(
        range(len(names)), [escape_label(name, 24) for name in names], rotation=90 * is_rotated
    )
    ax.set_xticks(np.arange(len(names) + 1) - 0.5, minor=True)
    ax.tick_params(axis="x", which="minor", length=0)
    ax.grid(axis="x", which="minor", color="#E4E4E4")
    ax.set_xlim(-0.5, len(names) - 0.5)
    finish_axes(ax, "parameter", "RMSE", title, entries)
    return ax


def _select_pair(
    pairs: dict[tuple[str, str], Floats], pair: tuple[str, str] | None
) -> tuple[str, str]:
    if not pairs:
        raise InputError("No curve has two uncertain parameters, so there is no joint posterior.")
    if pair is None:
        return max(pairs, key=lambda key: abs(statistics.correlation(*pairs[key].T.tolist())))
    if tuple(pair) not in pairs:
        raise InputError(
            f"Cannot draw the posterior of {pair!r:.80}. Name two uncertain parameters of one "
            f"curve, from {', '.join(dict.fromkeys(first for first, _ in pairs))}."
        )
    return pair[0], pair[1]


def _rank_by_density(draws: Floats) -> Floats:
    """For each draw, the fraction of the draws that lie where they are at least as dense."""
    # Whitened first, so that one round kernel suits a thin diagonal ridge.
    scaled = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    whitened = np.linalg.svd(scaled, full_matrices=False)[0] * np.sqrt(len(draws))
    squares = (whitened**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * whitened @ whitened.T
    bandwidth = len(draws) ** (-1 / 6)  # Scott's rule
    density = np.exp(-distances / (2 * bandwidth**2)).sum(axis=1)
    return (np.argsort(np.argsort(-density)) + 1) / len(draws)


def _draw_bounds(ax: Axes, fit: FitResult, pair: tuple[str, str]) -> None:
    bounds, label = fit.model.get_parameter_settings("bounds"), "bound"
    views = ax.get_xlim(), ax.get_ylim()
    for name, (low, high), draw in zip(pair, views, (ax.axvline, ax.axhline), strict=True):
        for end in bounds.get(name, ()):
            if low < end < high:
                draw(end, color="black", lw=0.8, ls=":", label=label)
                label = ""
