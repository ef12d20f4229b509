"""The table of a fit's noise model, shares model and criteria."""

from unbraid._display.blocks import Table
from unbraid._display.numbers import format_count, format_number, format_percent
from unbraid._results import FitResult

_NOISE_DESCRIPTIONS = {
    "known": "known",
    "shared": "shared by all curves",
    "separate": "separate for each curve",
    "varying": "varying along x",
    "proportional": "growing with the curve's value",
}
_RANDOM_EFFECT_PARAMETERS = ("intercept_sd", "slope_sd", "correlation")
_ADDITIVE_FAMILIES = ("gaussian", "student_t", "skewed")
_SHARES_DESCRIPTIONS = {"known": "known", "constant": "constant", "varying": "varying along x"}


def build_model_table(fit: FitResult) -> Table:
    model, shapes = fit.model, fit.shape_parameters
    effects = {name: shapes.pop(name) for name in _RANDOM_EFFECT_PARAMETERS if name in shapes}
    choices = {"family": _append_values(fit.family, shapes), "noise": _describe_noise(fit)}
    if fit.subjects:
        name = ("none", "intercept", "slope")[fit.mixing.random_effect_count]
        choices["random_effects"] = _append_values(name, effects)
    if len(fit.curves) > 1:
        choices["shares"] = _describe_shares(fit)
    choices["outliers"] = _describe_outliers(fit)
    automatic = {option for option in choices if getattr(model, option) == "auto"}
    if fit.family == "gaussian" and (model.noise != "auto" or "y_error" in fit.row_options):
        automatic.discard("family")
    if fit.noise_model == "known":
        automatic.discard("noise")
    if model.share_variables:
        automatic.discard("shares")
    rows = [
        [option, choice + " (chosen by auto)" * (option in automatic)]
        for option, choice in choices.items()
    ]
    if fit.shared_params:
        rows.append(["shared by all groups", ", ".join(fit.shared_params)])
    rows.append(["log-likelihood", f"{fit.log_likelihood:.2f}"])
    rows.append(
        ["BIC", f"{fit.bic:.2f}, with {format_count(fit.free_parameters, 'free parameter')}"]
    )
    return Table([], rows, text_columns=(0, 1))


def _append_values(name: str, values: dict[str, float]) -> str:
    return ", ".join([name, *(f"{key} {format_number(value, 3)}" for key, value in values.items())])


def _describe_noise(fit: FitResult) -> str:
    mixing = fit.mixing
    if mixing.scale_form == "constant_cv":
        return "proportional to the curve's value"
    if mixing.power is not None:
        powers = ", ".join(dict.fromkeys(format_number(power, 2) for power in mixing.power))
        return f"proportional to the curve's value to the power {powers}, above a floor"
    if fit.noise_model == "known" and fit.family in ("poisson", "binomial"):
        return "set by the family"
    if len(fit.curves) == 1 and fit.noise_model in ("shared", "separate"):
        return "constant" if fit.family in _ADDITIVE_FAMILIES else "constant dispersion"
    return _NOISE_DESCRIPTIONS[fit.noise_model]


def _describe_shares(fit: FitResult) -> str:
    if fit.model.share_variables:
        return f"logit in {', '.join(fit.model.share_variables)}"
    return "equal" if fit.model.shares == "equal" else _SHARES_DESCRIPTIONS[fit.shares_model]


def _describe_outliers(fit: FitResult) -> str:
    if fit.outlier_share is None:
        return "none"
    count_text = format_count(int(fit.is_outlier.sum()), "point")
    return f"{count_text}, share {format_percent(fit.outlier_share)}"
