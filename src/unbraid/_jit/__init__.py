"""SIMD types, records and compiler settings for kernels. Only this package imports numba."""
