"""Data loading, and evaluation of the curves, densities and responsibilities."""
