"""Immutable descriptions of what to fit, and the model file."""

from unbraid._model.curve import Curve
from unbraid._model.description import Model

__all__ = ["Curve", "Model"]
