"""``unbraid fit``."""

from unbraid._cli.fit.command import run_fit

__all__ = ["run_fit"]
