"""Errors, limits, arrays, files and threads: what every layer uses."""
