"""Mixtures of built-in curves and formulas, with no start values."""

import pytest
from datasets import SyntheticDataset, TrueCurve, for_each_seed, make_line


def define_case(*true_curves, outlier_count=0, **options):
    return true_curves, outlier_count, options


CASES = {
    "three waves": define_case(
        *(
            TrueCurve("sine", v, (0, 12), 120, 0.1)
            for v in [(2, 1, 0, 0), (1.5, 2.3, 1, 0.5), (1, 4, -2, -0.5)]
        )
    ),
    "fast wave on a line": define_case(
        TrueCurve("sine", (1, 9, 0.3, 2), (0, 40), 300, 0.1), make_line(0.1, 0, (0, 40), 200, 0.1)
    ),
    "wave past the mean Nyquist limit": define_case(
        TrueCurve("sine", (1, 41, 1, 0), (0, 30), 120, 0.2)
    ),
    "faint wave": define_case(TrueCurve("sine", (0.5, 7, 1, 0), (0, 100), 800, 1.0)),
    "two tones in one formula": define_case(
        TrueCurve("a*sin(b*x + c) + d*sin(e*x + f)", (2, 1.1, 0.3, 0.7, 5.3, -1), (0, 30), 300, 0.1)
    ),
    "damped wave among outliers": define_case(
        TrueCurve("a*exp(-x/t)*cos(2*pi*x/p + f) + c", (5, 8, 2.2, 0.5, 1), (0, 20), 250, 0.1),
        outlier_count=50,
    ),
    "three decays": define_case(
        *(
            TrueCurve("exp", v, (0, 10), 100, 0.05)
            for v in [(8, -0.3, 0), (10, -1.2, 1), (3, -0.5, 3)]
        )
    ),
    "three doses": define_case(
        *(
            TrueCurve("logistic", v, (0, 10), 120, 0.1)
            for v in [(5, 2, 3, 0), (4, 1.5, 6, 1), (-6, 1, 5, 7)]
        )
    ),
    "two peaks that cross": define_case(
        TrueCurve("peak", (5, 3, 0.6, 0), (0, 10), 200, 0.1),
        TrueCurve("peak", (3, 6, 1.5, 1), (0, 10), 200, 0.1),
    ),
    "narrow peak far from zero": define_case(
        TrueCurve("peak", (3, 6562.8, 0.4, 10), (6540, 6590), 400, 0.2)
    ),
    "two hinges": define_case(
        TrueCurve("hinge", (2, 1, 3, -0.5), (0, 10), 150, 0.1),
        TrueCurve("hinge", (0, -0.4, 6, 1.5), (0, 10), 150, 0.1),
    ),
    "three enzymes": define_case(
        *(TrueCurve("saturation", v, (0.05, 20), 100, 0.1) for v in [(10, 0.5), (14, 6), (5, 2)])
    ),
    "powers with proportional noise": define_case(
        TrueCurve("power", (2, 1.5), (1, 100), 200, lambda x: 0.1 * x**1.5),
        TrueCurve("power", (30, 0.5), (1, 100), 200, lambda x: 1.5 * x**0.5),
    ),
    "logarithm undefined on half the data": define_case(
        TrueCurve("log", (2, 1), (0.1, 10), 100, 0.1), make_line(0.5, 0, (-10, 10), 200, 0.1)
    ),
    "two cubics and a parabola": define_case(
        TrueCurve("cubic", (0, -3, 0, 1), (-2, 2), 120, 0.1),
        TrueCurve("cubic", (1, 2, 0, -0.7), (-2, 2), 120, 0.1),
        TrueCurve("quadratic", (-2, 0, 1), (-2, 2), 120, 0.1),
    ),
    "ten lines through one point": define_case(
        *(make_line(j - 4.5, 1, (-5, 5), 60, 0.1) for j in range(10))
    ),
    "as many outliers as points": define_case(
        make_line(1, 0, (0, 10), 100, 0.1), make_line(-1, 9, (0, 10), 100, 0.1), outlier_count=200
    ),
    "a line on a middle interval": define_case(
        make_line(0.2, 0, (0, 30), 300, 0.3), make_line(-1, 20, (12, 18), 80, 0.3)
    ),
    "noise a thousandfold apart": define_case(
        make_line(1, 0, (0, 10), 150, 0.002), make_line(0.5, 2, (0, 10), 150, 2)
    ),
    "tiny and huge units": define_case(
        TrueCurve("exp", (3e12, -4e8, 1e12), (0, 1e-8), 120, 3e10),
        TrueCurve("sine", (8e11, 2e9, 1, 2e12), (0, 1e-8), 120, 3e10),
    ),
    "years as x": define_case(
        TrueCurve("logistic", (80, 0.6, 2008, 5), (1995, 2025), 150, 1),
        TrueCurve("peak", (50, 2012, 4, 20), (1995, 2025), 150, 1),
    ),
    "arrhenius": define_case(
        TrueCurve("A*exp(-E/(8.314*x))", (1e9, 5e4), (300, 400), 100, 2),
        TrueCurve("A*exp(-E/(8.314*x))", (2e6, 3e4), (300, 400), 100, 2),
    ),
    "hill and lorentz": define_case(
        TrueCurve("top*x**n/(k**n + x**n)", (6, 3, 4), (0.1, 12), 150, 0.1),
        TrueCurve("h/(1 + ((x - c)/w)**2) + b", (4, 7, 0.8, 1), (0.1, 12), 150, 0.1),
    ),
    "root, step and kink": define_case(
        TrueCurve("a*sqrt(x - b)", (2, -0.5), (0, 10), 100, 0.08),
        TrueCurve("a*tanh((x - b)/c) + d", (2, 6, 0.7, 3), (0, 10), 100, 0.08),
        TrueCurve("a*abs(x - b) + c", (1, 4, 0.5), (0, 10), 100, 0.08),
    ),
    "one of each of six types": define_case(
        TrueCurve("constant", (7,), (0.5, 10), 80, 0.05),
        TrueCurve("exp", (0.3, 0.3, 0), (0.5, 10), 80, 0.05),
        TrueCurve("sine", (1.5, 1.7, 0, 3), (0.5, 10), 80, 0.05),
        TrueCurve("log", (2, 1), (0.5, 10), 80, 0.05),
        TrueCurve("peak", (5, 5, 1, -1), (0.5, 10), 80, 0.05),
        make_line(-0.8, 9, (0.5, 10), 80, 0.05),
    ),
    "exact wave and decay": define_case(
        TrueCurve("sine", (1, 2, 0.5, 1), (0, 10), 80, 0),
        TrueCurve("exp", (3, -0.4, 0), (0, 10), 80, 0),
    ),
    "tied rate": define_case(
        *(TrueCurve("exp", (a, -0.5, c), (0, 8), 60, 0.05) for a, c in [(5, 0), (-3, 3), (2, 1)]),
        tie="rate",
    ),
}


@for_each_seed
@pytest.mark.parametrize("name", CASES)
def test_fit_recovers_every_curve(name, seed):
    true_curves, outlier_count, options = CASES[name]
    dataset = SyntheticDataset(seed, *true_curves, outlier_count=outlier_count)
    fit = dataset.fit(**options)
    dataset.match_curves(fit, errors=7)
    assert (fit.outlier_share is not None) == (outlier_count > 0)
    assert [message for message in fit.warnings if "are outliers" not in message] == []
