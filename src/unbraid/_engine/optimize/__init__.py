"""Local optimization: least squares, EM and Newton's method."""
