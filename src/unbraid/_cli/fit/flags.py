"""The flags of ``unbraid fit``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import unbraid
from unbraid._cli.flags import MODEL, OUTPUTS, Column, Curves, Family, ObservationFlags, define_flag
from unbraid._core.errors import InputError
lazy from unbraid._cli import values
lazy from unbraid._model import Curve, Model

_FAMILY_HELP = (
    "The distribution of y: auto (default), gaussian, student_t, skewed, lognormal, gamma, beta, "
    "poisson, negative_binomial or binomial."
)
_HELD_OUT = Group("Validation and test", sort_key=2)
_SetPath = Annotated[str | None, define_flag("FILE", _HELD_OUT, allow_leading_hyphen=True)]
_Choice = Annotated[str | None, define_flag("HOW", MODEL)]
_Settings = Annotated[tuple[str, ...], define_flag("NAME=V", MODEL)]
_Bounds = Annotated[tuple[str, ...], define_flag("NAME=LOW:HIGH", MODEL, allow_leading_hyphen=True)]
_Output = Annotated[Path | None, define_flag("FILE", OUTPUTS)]
_TableOutput = Annotated[Path | None, define_flag("FILE", OUTPUTS, allow_leading_hyphen=True)]
_Text = Annotated[str | None, define_flag("TEXT", OUTPUTS, allow_leading_hyphen=True)]
_Scale = Annotated[
    Literal["auto", "linear", "log"], define_flag("SCALE", OUTPUTS, show_choices=False)
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    curve: Curves = ()
    """A built-in name or a formula. Repeat it for more; omit it to discover them."""
    sum: Annotated[bool, Parameter(group=MODEL)] = False
    """Fit the sum of the curves as one curve, such as peaks on a baseline."""
    k: Annotated[str | None, define_flag("N|auto", MODEL, name=["-k", "--k"])] = None
    """The number of copies of the curve."""
    model: Annotated[Path | None, define_flag("FILE", MODEL)] = None
    """A model file, instead of --curve. Other flags override it."""
    family: Annotated[Family, Parameter(help=_FAMILY_HELP)] = None
    noise: _Choice = None
    """auto (default), shared, separate, varying, proportional, or a known standard deviation."""
    shares: _Choice = None
    """auto (default), constant, varying, equal, or known shares such as 0.7,0.3."""
    share_variable: Annotated[tuple[str, ...], define_flag("COL", MODEL)] = ()
    """A column on which the shares depend. Repeat it for more."""
    random_effects: _Choice = None
    """With --subject: auto (default), none, intercept or slope."""
    outliers: Annotated[bool | None, Parameter(group=MODEL, negative="--no-outliers")] = None
    """A component for points on no curve. By default it is chosen from the data."""
    estimate: _Choice = None
    """best (default), or mean: the posterior mean, which needs bounds on every parameter."""
    bounds: _Bounds = ()
    """Keep a parameter in a range. An empty end is unbounded."""
    fix: _Settings = ()
    """Fix a parameter at a value."""
    start: _Settings = ()
    """An optional start value for the search."""
    tie: Annotated[tuple[str, ...], define_flag("NAME", MODEL)] = ()
    """A parameter that all curves have in common."""
    shared_param: Annotated[tuple[str, ...], define_flag("NAME", MODEL)] = ()
    """A parameter that all groups have in common: a global fit."""
    order: _Choice = None
    """Of the copies of a curve: position (default; the lowest first) or share (largest first)."""

    def load_curves(self) -> Model | list[str] | None:
        if self.sum and not self.curve:
            raise InputError("--sum adds the curves given with --curve. Give one --curve per term.")
        if self.model is None:
            return list(self.curve) or None
        if self.curve:
            raise InputError("--model and --curve both specify the curves. Give only one.")
        return Model.load(self.model)

    def build_sum(self) -> Curve:
        return unbraid.sum_curves(list(self.curve))

    def parse_options(self) -> dict[str, Any]:
        """Return the keywords of `fit` that were given."""
        options = {
            "k": None if self.k is None else values.parse_curve_count(self.k),
            "family": values.parse_choice(self.family),
            "noise": None if self.noise is None else values.parse_noise(self.noise),
            "shares": None if self.shares is None else values.parse_shares(self.shares),
            "share_variables": list(self.share_variable) or None,
            "random_effects": values.parse_choice(self.random_effects),
            "outliers": self.outliers,
            "estimate": self.estimate,
            "bounds": values.parse_bounds(self.bounds) or None,
            "fix": values.parse_settings(self.fix, "--fix") or None,
            "start": values.parse_settings(self.start, "--start") or None,
            "order": values.parse_choice(self.order),
            "tie": values.parse_names(self.tie) or None,
            "shared_params": values.parse_names(self.shared_param) or None,
        }
        return {name: value for name, value in options.items() if value is not None}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ColumnFlags(ObservationFlags):
    weights: Column = None
    """The repeat count of each row."""
    labels: Column = None
    """Known curves, as names or as indices from 0; blank or -1 where unknown."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class HeldOutFlags:
    validation: _SetPath = None
    """Choose the curves on these points instead of by BIC, then fit them to both sets."""
    test: _SetPath = None
    """Evaluate the fit on these points, once. A ledger beside the file records it."""
    bootstrap: Annotated[int | None, define_flag("N", _HELD_OUT)] = None
    """Test -k copies of the curve against one more, with N bootstrap replicates, such as 199."""
    reopen: Annotated[str | None, define_flag("REASON", _HELD_OUT)] = None
    """Open a test set again for a different analysis. The reason is recorded."""

    @property
    def has_files(self) -> bool:
        return self.validation is not None or self.test is not None

    def check_combinations(self) -> None:
        if self.bootstrap is not None and self.has_files:
            raise InputError(
                "--bootstrap cannot be combined with --validation or --test. Drop one."
            )
        if self.reopen is not None and self.test is None:
            raise InputError("--reopen opens a test set again, so it needs --test FILE.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    output: Annotated[_TableOutput, Parameter(alias="-o")] = None
    """The parameters, one row per group. A table's extension selects its format."""
    derive: Annotated[tuple[str, ...], define_flag("NAME=FORMULA", OUTPUTS)] = ()
    """Also report this function of the parameters, with its interval. Repeat it for more."""
    points: _TableOutput = None
    """The input rows, with each one's curve and probability."""
    details: _TableOutput = None
    """One row per parameter: estimate, sd, 95% interval, status, warnings and family."""
    save: _Output = None
    """The whole fit as JSON, for unbraid predict."""
    json: Annotated[bool, Parameter(group=OUTPUTS)] = False
    """Print one JSON object instead of the summary."""
    report: _Output = None
    """One HTML page with the figures, tables and warnings."""
    plot: _Output = None
    """The points by curve, as .png, .svg or .pdf."""
    plot_residuals: _Output = None
    """The residuals of each curve."""
    plot_posterior: _Output = None
    """The joint posterior of two parameters."""
    plot_ranking: _Output = None
    """The score against the number of curves, where that was chosen from the data."""
    pair: Annotated[str | None, define_flag("A,B", OUTPUTS)] = None
    """The posterior's two parameters. By default, the most correlated."""
    x_scale: _Scale = "auto"
    """Of the figures: auto (default; logarithmic where x spans decades), linear or log."""
    y_scale: _Scale = "linear"
    """Of the figures: linear (default), log or auto."""
    x_label: _Text = None
    """The x axis label, instead of the column's name."""
    y_label: _Text = None
    """The y axis label, instead of the column's name."""
    title: _Text = None
    """Of the figures and the report."""

    @property
    def tables(self) -> list[Path | None]:
        return [self.output, self.points, self.details]

    @property
    def diagnostics(self) -> list[Path | None]:
        return [self.plot_residuals, self.plot_posterior, self.plot_ranking]

    @property
    def figures(self) -> list[Path | None]:
        return [self.plot, *self.diagnostics]

    @property
    def prints_summary(self) -> bool:
        """JSON, or a table on standard output, replaces the summary."""
        return not self.json and "-" not in map(str, self.tables)

    def parse_pair(self) -> tuple[str, str] | None:
        if self.pair is None:
            return None
        if len(names := values.parse_names([self.pair])) != 2:
            raise InputError(f"--pair needs two parameters, such as a,b, not {self.pair[:60]!r}.")
        return names[0], names[1]
