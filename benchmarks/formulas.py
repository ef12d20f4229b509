"""Formulas from common practice, each with a design and ranges of realistic parameter values."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

FUNCTIONS = {
    name: getattr(np, name) for name in ["exp", "log", "sqrt", "sin", "cos", "tanh", "arctan", "pi"]
}
FUNCTIONS |= {"erf": special.erf, "erfc": special.erfc, "voigt": special.voigt_profile}
FUNCTIONS |= {"abs": np.abs, "max": np.maximum}


class Problem(NamedTuple):
    name: str
    formula: str
    ranges: list  # (low, high) of each parameter, in order of appearance
    x_range: tuple
    row_count: int
    spacing: str = "even"  # or "random", "log", or "doses": 8 log-spaced values with replicates
    noise: float = 0.02  # relative to the range of the curve

    def draw(self, rng):
        """Return x, y and the true parameters."""
        x = draw_x(rng, self.x_range, self.row_count, self.spacing)
        parameters = rng.uniform(*np.transpose(self.ranges))
        curve = build_function(self.formula)(x, *parameters)
        return x, curve + rng.normal(0, self.noise * np.ptp(curve), len(x)), parameters


def draw_x(rng, x_range, row_count, spacing):
    if spacing == "random":
        return np.sort(rng.uniform(*x_range, row_count))
    if spacing == "doses":
        return np.geomspace(*x_range, 8).repeat(row_count // 8)
    return (np.geomspace if spacing == "log" else np.linspace)(*x_range, row_count)


@cache
def build_function(formula):
    """The formula as the numpy function that a user of curve_fit would write."""
    names = dict.fromkeys(re.findall(r"\b[A-Za-z]\w*", formula))
    parameters = [name for name in names if name != "x" and name not in FUNCTIONS]
    return eval(f"lambda x, {', '.join(parameters)}: {formula}", dict(FUNCTIONS))


def _sum_terms(term, count):
    return " + ".join(term.replace("#", str(index)) for index in range(count))


_GAUSSIAN, _LORENTZIAN = "a#*exp(-((x - m#)/s#)**2/2)", "a#/(1 + ((x - m#)/s#)**2)"
TUNING_PROBLEMS = [
    Problem("Exponential decay", "a*exp(-b*x) + c", [(2, 6), (0.2, 1), (-1, 1)], (0, 10), 50),
    Problem(
        "Damped sine",
        "a*exp(-b*x)*sin(w*x + p) + c",
        [(1, 5), (0.05, 0.4), (2, 12), (-3, 3), (-1, 1)],
        (0, 10),
        300,
    ),
    Problem(
        "Two exponentials",
        "a*exp(-x/s) + b*exp(-x/t)",
        [(2, 6), (0.2, 0.6), (1, 4), (2, 6)],
        (0, 15),
        200,
        noise=0.01,
    ),
    Problem(
        "Four-parameter logistic",
        "b + (t - b)/(1 + (x/e)**h)",
        [(0, 10), (80, 110), (1e-7, 3e-6), (0.7, 2)],
        (1e-9, 1e-4),
        24,
        "doses",
        0.03,
    ),
    Problem(
        "Two Gaussian peaks",
        _sum_terms(_GAUSSIAN, 2) + " + c",
        [(2, 5), (3, 4.5), (0.3, 0.7), (1, 4), (5.5, 7), (0.3, 0.8), (0, 1)],
        (0, 10),
        200,
    ),
    Problem("Michaelis-Menten", "v*x/(k + x)", [(50, 200), (0.5, 10)], (0.1, 50), 20, "log"),
    Problem(
        "Lorentzian on a line",
        "a/(1 + ((x - m)/s)**2) + b*x + c",
        [(20, 100), (1550, 1650), (2, 15), (0.01, 0.05), (1, 9)],
        (1500, 1700),
        1000,
    ),
    Problem(
        "Logistic growth", "k/(1 + exp(-r*(x - m)))", [(0.5, 2), (0.3, 1), (8, 16)], (0, 24), 48
    ),
    Problem(
        "Power law with offset", "a*x**b + c", [(1, 5), (0.3, 2), (1, 5)], (1, 100), 100, "random"
    ),
    Problem(
        "Sine",
        "a*sin(2*pi*f*x + p) + c",
        [(1, 3), (5, 400), (-3, 3), (-1, 1)],
        (0, 1),
        10_000,
        noise=0.1,
    ),
    Problem(
        "Stretched exponential",
        "a*exp(-(x/t)**b) + c",
        [(1, 3), (5, 30), (0.5, 0.9), (0.1, 0.5)],
        (0.1, 200),
        120,
        "log",
        0.01,
    ),
    Problem(
        "Bateman",
        "a*(exp(-k*x) - exp(-r*x))",
        [(5, 20), (0.08, 0.25), (0.8, 3)],
        (0.1, 24),
        20,
        "log",
    ),
    Problem(
        "Error-function edge",
        "a*erf((x - m)/s) + c",
        [(1, 5), (-2, 2), (0.2, 1), (1, 5)],
        (-5, 5),
        150,
    ),
    Problem(
        "Four Gaussian peaks",
        _sum_terms(_GAUSSIAN, 4) + " + b*x + c",
        [r for m in (20, 40, 60, 80) for r in ((1, 4), (m - 5, m + 5), (2, 5))]
        + [(0.002, 0.01), (0.5, 1)],
        (0, 100),
        1000,
        noise=0.01,
    ),
    Problem(
        "Cubic",
        "a + b*x + c*x**2 + d*x**3",
        [(1, 2), (1, 2), (-1, -0.5), (0.05, 0.1)],
        (0, 10),
        500,
    ),
]
HELD_OUT_PROBLEMS = [
    Problem(
        "Gaussian peak",
        "a*exp(-(x - m)**2/(2*s**2)) + c",
        [(50, 500), (640, 680), (2, 8), (5, 20)],
        (600, 720),
        120,
    ),
    Problem("Gompertz growth", "a*exp(-b*exp(-c*x))", [(50, 100), (3, 8), (0.1, 0.3)], (0, 40), 40),
    Problem(
        "Hill binding",
        "v*x**n/(k**n + x**n)",
        [(0.8, 1.2), (1, 3), (3, 30)],
        (0.1, 1000),
        32,
        "doses",
    ),
    Problem(
        "Arrhenius", "a*exp(-e/(8.314*x))", [(1e6, 1e8), (3e4, 6e4)], (290, 380), 20, noise=0.01
    ),
    Problem(
        "Inversion recovery",
        "m*(1 - 2*f*exp(-x/t))",
        [(500, 2000), (0.8, 1), (0.3, 2)],
        (0.02, 10),
        20,
        "log",
    ),
    Problem(
        "Two-site Langmuir",
        "a*k*x/(1 + k*x) + b*l*x/(1 + l*x)",
        [(1, 3), (2, 10), (2, 5), (0.03, 0.15)],
        (0.01, 200),
        60,
        "log",
        0.005,
    ),
    Problem(
        "Ramsey fringes",
        "a*exp(-(x/t)**2)*cos(2*pi*f*x + p) + c",
        [(0.3, 0.5), (4e-6, 9e-6), (5e5, 3e6), (-1, 1), (0.4, 0.6)],
        (0, 1e-5),
        200,
        noise=0.04,
    ),
    Problem(
        "Three Lorentzian peaks",
        _sum_terms(_LORENTZIAN, 3) + " + c",
        [r for m in (2, 4, 6.5) for r in ((1, 5), (m - 0.6, m + 0.6), (0.08, 0.3))] + [(0.1, 0.5)],
        (0, 9),
        2000,
        noise=0.01,
    ),
    Problem(
        "Voigt peak",
        "a*voigt(x - m, s, g) + c",
        [(50, 200), (27, 29), (0.08, 0.2), (0.05, 0.2), (5, 20)],
        (25, 31),
        300,
        noise=0.01,
    ),
    Problem(
        "Two tones",
        "a*sin(v*x + p) + b*sin(w*x + q) + c",
        [(2, 4), (1, 3), (-3, 3), (0.5, 2), (5, 15), (-3, 3), (-1, 1)],
        (0, 50),
        2000,
        noise=0.03,
    ),
    Problem(
        "Weibull distribution function",
        "1 - exp(-(x/s)**k)",
        [(200, 500), (1, 4)],
        (10, 1000),
        60,
        "random",
    ),
    Problem(
        "Broken stick",
        "a + b*x + c*max(x - k, 0)",
        [(1, 3), (0.1, 0.5), (1, 2), (3, 7)],
        (0, 10),
        80,
        "random",
    ),
    Problem(
        "Fluorescence correlation",
        "g/((1 + x/t)*sqrt(1 + x/(25*t))) + c",
        [(0.1, 1), (1e-4, 2e-3), (0.99, 1.01)],
        (1e-6, 1),
        180,
        "log",
    ),
    Problem(
        "Driven resonance",
        "a/sqrt((w**2 - x**2)**2 + (g*x)**2)",
        [(50, 200), (8, 14), (0.5, 2)],
        (1, 20),
        400,
    ),
    Problem(
        "Lifetime decay",
        "a*exp(-x/t) + c",
        [(1e3, 1e4), (2, 8), (10, 50)],
        (0, 50),
        4096,
        noise=0.01,
    ),
    Problem(
        "Five-parameter logistic",
        "d + (a - d)/(1 + (x/c)**b)**g",
        [(2.5, 3.5), (0.05, 0.2), (30, 300), (0.9, 1.6), (0.6, 1.5)],
        (1, 2e4),
        24,
        "doses",
        0.01,
    ),
]
