"""`fit`, `fit_groups` and `select_curves`."""
