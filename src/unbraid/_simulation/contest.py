"""The model behind the contest "Mixed Functions Parameter Regression" (USAAIO 2026)."""

import math

from unbraid._model import Curve, Model

CONTEST = Model(
    [
        Curve(
            "a_0*exp(a_1*x) + a_2",
            name="exp",
            x_range=(0.5, 5),
            bounds={"a_0": (0.5, 3), "a_1": (0.1, 0.8), "a_2": (-0.5, 0.5)},
        ),
        Curve(
            "b_0*log(x) + b_1",
            name="log",
            x_range=(1.1, 10),
            bounds={"b_0": (0.5, 3), "b_1": (-1, 1)},
        ),
        Curve(
            "c_0*sin(c_1*x + c_2) + c_3",
            name="sine",
            x_range=(0, 4 * math.pi),
            bounds={"c_0": (1, 3), "c_1": (0.5, 2), "c_2": (-1, 1), "c_3": (0, 2)},
        ),
        Curve(
            "d_0*x + d_1", name="line", x_range=(-3, 5), bounds={"d_0": (0.3, 1.5), "d_1": (-2, 2)}
        ),
    ],
    noise=0.12,
    shares="equal",
    estimate="mean",
)
