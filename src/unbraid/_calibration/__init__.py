"""Ridge polynomials for sensor calibration."""
