"""Compiled kernels over plain arrays. They know no family, file or data frame."""
