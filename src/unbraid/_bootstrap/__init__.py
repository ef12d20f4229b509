"""The parametric bootstrap test of the number of curves."""
