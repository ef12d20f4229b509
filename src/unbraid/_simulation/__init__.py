"""Groups with known parameters: `simulate`, `learn` and `score`."""
